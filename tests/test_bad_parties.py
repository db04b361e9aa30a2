"""Clients that send anything at all, and servers that ask for too much, on the deployed halves."""

import os
import random
from unittest.mock import patch

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedinspect.clients import ScoreMod, SecureMod
from fedinspect.contribution import Objective
from fedinspect.messages.checksum import checksum
from fedinspect.messages.flower_internals import FIRST_NODE, acting_as_server, with_mods
from fedinspect.secagg import keys
from fedinspect.seeds import seeded_globals
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.strategies import Scored, SecureAggregation
from fedinspect.workers import LocalPool

SIZE = 64
START = ArrayRecord([np.zeros(SIZE)])


@pytest.fixture(autouse=True, scope="module")
def _as_server():
    with acting_as_server():
        yield


class Linear(Objective):
    """For which every score is an update's product with `slope`."""

    differentiable = True

    def __init__(self, slope, rows=10):
        self.slope, self.rows = slope, rows

    def values(self, weights):
        return weights @ self.slope

    def gradient(self, weights, power=0.0):
        return self.slope


class Federation:
    """Nodes with fixed updates. `reply` and `request` may change any message on its way."""

    cohort, threads = 1, False

    def __init__(self, count=7, reply=None, request=None, configs=None, mods=None):
        self.updates, self.slopes = np.random.default_rng(count).normal(size=(2, count, SIZE))
        self.rows, self.shared = np.arange(10, 10 + count), Linear(np.linspace(-1, 1, SIZE))
        self.reply, self.request, self.configs = reply, request, configs or {}
        mods = mods or [SecureMod(), ScoreMod(self.shared, self.own)]
        self.app, self.grid = with_mods(self.train, mods), SimulationGrid(self, count, LocalPool(1))

    def own(self, context):
        return Linear(self.slopes[context.node_id - FIRST_NODE], rows=10**9)

    def train(self, message, context):
        at = context.node_id - FIRST_NODE
        model = ArrayRecord([message.content["arrays"]["0"].numpy() + self.updates[at]])
        metrics = MetricRecord({"num-examples": int(self.rows[at]), "loss": 1.0})
        return Message(RecordDict({"arrays": model, "metrics": metrics}), reply_to=message)

    def answer(self, calls):
        ((message, context),) = calls
        self.at = at = context.node_id - FIRST_NODE
        context.node_config.update(self.configs.get(at, {}))
        question = message.content.get("fedinspect.query", {}).get("question", "")
        step = f"{question} {message.content.get('secagg', {}).get('stage', '')}".strip()
        if self.request:
            self.request(at, step, message.content)
        reply = self.app(message, context)
        if self.reply and reply.has_content() and (why := self.reply(at, step, reply.content)):
            return [Message(Error(0, why), reply_to=message)]
        return [reply]

    def play(self, scores=("path",), rounds=1, secure=True):
        inner = FedAvg(fraction_evaluate=0.0)
        strategy = Scored(SecureAggregation(inner) if secure else inner, self.shared, scores=scores)
        strategy.start(self.grid, START.copy(), rounds)
        self.result = strategy.result()
        self.round = self.result.rounds[-1]
        return self.result

    def mean(self, among):
        return np.average(self.updates[among], 0, self.rows[among])

    def path(self, among=slice(None)):
        return self.updates @ self.shared.slope * self.rows / self.rows[among].sum()

    def holds(self):
        kept = ("fedinspect.update", "fedinspect.gradient")
        return [key for state in self.grid.states.values() for key in state if key.startswith(kept)]


def on_purpose(change):
    """A change that the client makes itself, so that its checksum fits."""

    def reply(at, step, content):
        why = change(at, step, content)
        if "secagg" in content:
            content["secagg"]["checksum"] = checksum(content)
        return why

    return reply


def shifted(content, rows=slice(None)):
    products = content["arrays"]["0"].numpy()
    products[rows] += np.uint64(2**45)
    content["arrays"] = ArrayRecord([products])


def test_a_liar_about_its_masks_is_told_from_its_neighbours_who_keep_their_scores():
    nodes = Federation(reply=on_purpose(lambda *it: it[:2] == (2, "project") and shifted(it[2])))
    path = nodes.play().contribution["path"]
    assert path.values == pytest.approx(nodes.path(), abs=1e-5)
    assert path.unverified_rounds == [0, 0, 1, 0, 0, 0, 0]
    assert all("2" in pair for pair in nodes.round.disputes)


def test_a_lie_about_a_neighbour_that_left_touches_only_that_pair():
    def change(at, step, content):
        if step == "project":
            return "gone" if at == 5 else at == 2 and shifted(content)

    nodes, others = Federation(reply=on_purpose(change)), [0, 1, 3, 4, 6]
    path = nodes.play().contribution["path"]
    assert [path.values[at] for at in others] == pytest.approx(nodes.path()[others], abs=1e-5)
    assert (path.values[2], path.values[5]) == (None, None)
    assert np.flatnonzero(path.unverified_rounds).tolist() == [2, 5]


def test_a_leaver_marks_only_those_whose_mask_with_it_goes_unchecked():
    nodes = Federation(120, lambda at, step, _: (at, step) == (0, "project") and "gone")
    path = nodes.play().contribution["path"]
    assert path.values == pytest.approx(nodes.path(), abs=1e-5)
    assert 1 < sum(path.unverified_rounds) < 80


def changed(field, change):
    return lambda content: content["secagg"].update({field: change(content["secagg"][field])})


@pytest.mark.parametrize(
    ("step", "change", "counted"),
    [
        ("keys", changed("keys", lambda _: bytes(64)), False),
        ("keys", changed("keys", lambda _: 2 * keys.public_key(keys.new_secret())), False),
        ("shares", changed("shares", lambda shares: shares[1:]), False),
        ("shares", changed("shares", lambda shares: [box[::-1] for box in shares]), False),
        ("shares", changed("shares", lambda all: [all[0][::-1], all[1][1:], *all[2:]]), False),
        ("check", changed("sound", lambda sound: [at == 3 for at in range(7)]), False),
        ("unmask", changed("shares", lambda shares: shares[1:]), True),
        ("project", lambda content: content.update(arrays=ArrayRecord([np.zeros(2, "u8")])), True),
    ],
)
def test_a_malformed_reply_makes_its_sender_a_named_dropout(step, change, counted):
    nodes = Federation(reply=on_purpose(lambda *it: it[:2] == (3, step) and change(it[2])))
    result, among = nodes.play(), np.flatnonzero((np.arange(7) != 3) | counted)
    assert list(nodes.round.later_faults if counted else nodes.round.faults) == ["3"]
    assert result.model["0"] == pytest.approx(nodes.mean(among), abs=1e-7)
    found = [result.contribution["path"].values[at] for at in among]
    assert found == pytest.approx(nodes.path(among)[among], abs=1e-5)
    assert not nodes.holds()


def test_one_false_complaint_costs_nobody_the_round():
    lie = changed("sound", lambda sound: [False, *sound[1:]])
    nodes = Federation(reply=on_purpose(lambda *it: it[:2] == (3, "check") and lie(it[2])))
    result = nodes.play()
    assert result.contribution["path"].values == pytest.approx(nodes.path(), abs=1e-5)
    assert nodes.round.disputes == [("0", "3")]


@pytest.mark.parametrize("lies", [False, True])
def test_a_gradient_weighs_what_its_client_trained_on(lies):
    def change(at, step, content):
        if lies and (at, step) == (0, "gradient keys"):
            content["metrics"]["num-examples"], content["secagg"]["weight"] = 10**9, 1e9

    nodes = Federation(8, on_purpose(change))
    half = [0, 2, 4, 6][lies:]
    slope = np.average(nodes.slopes[half], 0, nodes.rows[half])
    expected = nodes.updates[1] @ slope * nodes.rows[1] / nodes.rows.sum()
    assert nodes.play(["peer"]).contribution["peer"].values[1] == pytest.approx(expected, abs=1e-5)
    assert ("enrolled" in nodes.round.later_faults.get("0", "")) == lies


ODD = [
    0,
    -1,
    2**63 - 1,
    1e308,
    -1e308,
    float("nan"),
    True,
    "",
    "x",
    b"",
    bytes(64),
    [],
    [1, 2],
    [b""],
]


def spoiled(value, luck):
    if isinstance(value, bytes) and value and luck.random() < 0.7:
        at = luck.randrange(len(value))
        return luck.choice([value[:at], value[:at] + bytes([value[at] ^ 4]) + value[at + 1 :]])
    if isinstance(value, list) and value and luck.random() < 0.8:
        at = luck.randrange(len(value))
        one = not value[at] if isinstance(value[at], bool) else spoiled(value[at], luck)
        same = [one] if type(one) is type(value[at]) else []
        return luck.choice([value[:at], value * 2, value[:at] + same + value[at + 1 :]])
    return luck.choice(ODD)


def corrupt(content, luck):
    """Change or remove any record or field, add one, or fail."""
    name = luck.choice(sorted(content))
    record, kind = content[name], luck.random()
    strangers = [MetricRecord({"version": 3, "loss": [1.0]}), ConfigRecord(), START.copy()]
    if kind < 0.04:
        return luck.choice([" ", "\n", "dropped"])
    if kind < 0.1 or not record:
        del content[name]
    elif kind < 0.22:
        names = [name, "other", "arrays", "privacy.spent", "fedinspect.answer"]
        content[luck.choice(names)] = luck.choice(strangers)
    elif kind < 0.3:
        del record[luck.choice(sorted(record))]
    elif isinstance(record, ArrayRecord):
        old = record["0"]
        data = spoiled(old.data, luck)
        arrays = [Array(np.array(["a"])), Array(old.numpy()[1:]), Array(old.numpy() / 3)]
        if isinstance(data, bytes):
            arrays += [Array(old.dtype, old.shape, old.stype, data)] * 4
        record["0"] = luck.choice(arrays)
    else:
        key = luck.choice(sorted(record))
        try:
            record[key] = spoiled(record[key], luck)
        except TypeError:  # Flower can't send it
            del record[key]


STEPS = ["keys", "shares", "check", "upload", "unmask"]
STEPS += [*(f"gradient {step}" for step in STEPS), "project", "report", "end", "keys", "upload"]


@pytest.mark.parametrize("chunk", range(4))
def test_no_corruption_of_any_reply_crashes_the_server_or_costs_another_its_round(chunk):
    """FUZZ_CASES=20000 runs it for longer."""
    for seed in range(chunk, int(os.environ.get("FUZZ_CASES", 200)), 4):
        luck = random.Random(seed)
        bad, when, how = luck.randrange(8), luck.choice(STEPS), luck.random()
        secure, deliberate = how > 0.15, how > 0.7

        def change(at, step, content, luck=luck, aim=(bad, when), deliberate=deliberate):
            if (at, step or "keys") != aim:
                return None
            why = corrupt(content, luck)
            if deliberate and isinstance(content.get("secagg"), ConfigRecord):
                try:
                    content["secagg"]["checksum"] = checksum(content)
                except Exception:  # it can't be read even by its sender
                    return why
            return why

        nodes = Federation(8, change)
        with np.errstate(all="ignore"):
            result = nodes.play(["path", "peer", "i1i", "eee"], secure=secure)
        assert str(result), seed
        if deliberate or not secure:  # a sound message with false values can't be told from a true
            continue
        among = [at for at in range(8) if at != bad or nodes.round.participants == 8]
        assert result.model["0"] == pytest.approx(nodes.mean(among), abs=1e-7), seed
        assert len(nodes.round.faults) == 8 - len(among), seed
        assert len({*nodes.round.faults, *nodes.round.later_faults}) <= 1, seed
        for name in ("path", "i1i"):
            values = result.contribution[name].values
            by_name = dict(zip((one.name for one in result.clients), values, strict=True))
            for at in set(range(8)) - {bad}:
                assert by_name[str(at)] == pytest.approx(nodes.path(among)[at], abs=1e-5), seed


def asking(stage, **fields):
    def request(at, step, content):
        if step == stage:
            content["secagg"].update({k: v(at) if callable(v) else v for k, v in fields.items()})

    return request


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (asking("shares", share=lambda at: float(at == 0)), "share of the examples"),
        (asking("shares", share=lambda at: 0.999 if at == 0 else 1e-9), "would be its own"),
        (asking("shares", neighbourhood=lambda at: [FIRST_NODE + at] * 2), "each once"),
        (asking("shares", threshold=2), "threshold of 2 among 40"),
        (asking("shares", **{"weighted-by": lambda at: "loss" * bool(at)}), "don't fit"),
        (asking("upload", present=[True] * 2 + [False] * 38), "too few"),
    ],
)
def test_a_client_refuses_a_request_that_would_expose_it(request_, cause):
    nodes = Federation(40, request=request_)
    nodes.play()
    assert cause in nodes.round.faults["0"]
    assert not nodes.holds()


def test_a_client_keeps_to_the_limits_of_its_own_mod():
    nodes = Federation(4, mods=[SecureMod(fewest=5), ScoreMod()])
    nodes.play()
    assert "needs 5 clients" in nodes.round.faults["0"]


def test_a_client_takes_part_in_a_round_once():
    nodes = Federation()
    assert nodes.play().rounds[1].participants == 7
    nodes.play()
    assert ["already" in why for why in nodes.round.faults.values()] == [True] * 7


@pytest.mark.parametrize("scores", [[], ["path"], ["i1i"], ["peer"]])
@pytest.mark.parametrize("leaving", [None, *STEPS[:10]])
def test_secrets_and_updates_are_dropped_however_a_round_ends(scores, leaving):
    nodes = Federation(6, lambda at, step, _: step == leaving and at < 4 and "gone")
    nodes.play(scores)
    assert not nodes.holds()


def test_a_node_counts_every_number_and_stops_at_its_limit():
    shared = Linear(np.linspace(-1, 1, SIZE))
    nodes = Federation(mods=[SecureMod(), ScoreMod(shared, most_numbers=9)])
    found = nodes.play(["path", "i1i", "l1o"], rounds=4).contribution
    # A round takes its loss, one projection and two reports.
    assert [found[name].missing_rounds[0] for name in ("path", "i1i", "l1o")] == [2, 2, 2]
    assert "all the numbers" in nodes.round.later_faults["0"]
    assert nodes.round.participants == 7


@pytest.fixture
def configs(tmp_path):
    """Seven members' node configs, and one for an outsider with a roster of its own."""
    private = [Ed25519PrivateKey.generate() for _ in range(8)]
    lines = [
        key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        for key in private
    ]
    found = {}
    for at, key in enumerate(private):
        own, roster = tmp_path / f"key{at}", tmp_path / f"roster{at}"
        how = forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
        own.write_bytes(key.private_bytes(*how))
        roster.write_bytes(b" a comment\r\n\n".join(lines[: max(7, at + 1)]))
        found[at] = {"signing-key": str(own), "roster": str(roster)}
    return found


@pytest.mark.parametrize("outsider", ["signs", "has no key"])
def test_with_a_roster_an_outsider_is_left_out(configs, outsider):
    nodes = Federation(8, configs=configs | ({} if outsider == "signs" else {7: {}}))
    assert nodes.play().model["0"] == pytest.approx(nodes.mean(slice(7)), abs=1e-7)
    assert "roster" in nodes.round.faults["7"]


def test_with_a_roster_a_server_cannot_put_its_keys_between_clients(configs):
    def request(at, step, content):
        if (at, step) == (0, "shares"):
            own = content["secagg"]["keys"]
            content["secagg"]["keys"] = [own[0], *[2 * keys.public_key(bytes(32))] * 6]

    with patch.object(keys, "seal", wraps=keys.seal) as seal:
        nodes = Federation(request=request, configs=configs)
        nodes.play()
    assert "roster vouches" in nodes.round.faults["0"]
    assert FIRST_NODE not in {call.args[1] for call in seal.call_args_list}


def test_one_member_cannot_pass_for_several(configs):
    nodes = Federation(configs=configs | {5: configs[6]})
    assert nodes.play().model["0"] == pytest.approx(nodes.mean(slice(5)), abs=1e-7)


def test_a_run_of_two_says_what_each_learns():
    assert "each can work out the other's update" in str(Federation(2).play([]))


def test_peers_halves_stay_the_same():
    halves = {}

    def request(at, step, content):
        if step == "gradient shares":
            halves.setdefault(at, set()).add(tuple(content["secagg"]["neighbourhood"]))

    Federation(8, request=request).play(["peer"], rounds=4)
    assert [len(seen) for seen in halves.values()] == [1] * 8


def test_changing_participants_give_a_word_away():
    nodes, moved, present = Federation(6), [], []
    nodes.updates = np.eye(6, SIZE)
    strategy, model = SecureAggregation(FedAvg(0.5, 0.0)), START
    with seeded_globals(0):
        for number in range(1, 13):
            asked = strategy.configure_train(number, model.copy(), ConfigRecord(), nodes.grid)
            new, _ = strategy.aggregate_train(number, nodes.grid.send_and_receive(asked))
            moved.append(new["0"].numpy()[:6] - model["0"].numpy()[:6] > 0)
            present.append([FIRST_NODE + at in strategy.sum.replies for at in range(6)])
            model = new
    fits = (np.array(moved)[:, :, None] == np.array(present)[:, None]).all(axis=0)
    assert (fits == np.eye(6)).all()
