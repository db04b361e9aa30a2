"""The secure strategy and its mod, talking to each other over a Grid."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from hypothesis import given
from hypothesis import strategies as st

import fedinspect
from fedinspect import InputError
from fedinspect.clients import secure_mod
from fedinspect.messages.checksum import checksum
from fedinspect.messages.flower_internals import FIRST_NODE, acting_as_server
from fedinspect.messages.names import Stage
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.strategies import Scored, SecureAggregation
from fedinspect.workers import LocalPool

STAGES = list(Stage)[:-1]


@pytest.fixture(autouse=True, scope="module")
def _as_server():
    with acting_as_server():
        yield


class Nodes:
    """Clients that send fixed models, and leave at the given stages. It records every reply."""

    cohort, threads = 1, False

    def __init__(self, models, examples, leave=(), tamper=None):
        self.models, self.examples = np.asarray(models), examples
        self.leave, self.tamper = dict(leave), tamper
        self.sent, self.stages = [], []

    def train(self, message, context):
        at = context.node_id - FIRST_NODE
        metrics = MetricRecord({"num-examples": self.examples[at]})
        content = RecordDict({"arrays": ArrayRecord([self.models[at]]), "metrics": metrics})
        return Message(content, reply_to=message)

    def answer(self, calls):
        ((message, context),) = calls
        at, stage = context.node_id - FIRST_NODE, message.content.get("secagg", {}).get("stage")
        self.stages.append(stage)
        if at in self.leave and list(Stage).index(stage) >= STAGES.index(self.leave[at]):
            return [Message(Error(0, "gone"), reply_to=message)]
        reply = secure_mod(message, context, self.train)
        if self.tamper:
            self.tamper(at, stage, reply)
            reply.content["secagg"]["checksum"] = checksum(reply.content)
        if reply.has_content():
            self.sent.append((stage, RecordDict(dict(reply.content))))
        return [reply]

    def play(self, strategy=None, keep_uploads=True, **options):
        grid = SimulationGrid(self, len(self.models), LocalPool(1))
        self.secure = SecureAggregation(
            strategy or flower.FedAvg(), keep_uploads=keep_uploads, **options
        )
        start = ArrayRecord([np.zeros_like(self.models[0])])
        replies = grid.send_and_receive(self.secure.configure_train(1, start, ConfigRecord(), grid))
        arrays, _ = self.secure.aggregate_train(1, replies)
        return None if arrays is None else arrays["0"].numpy()


def random_models(count, size=40):
    return np.random.default_rng(count).normal(size=(count, size))


@pytest.mark.parametrize(
    ("models", "examples"),
    [
        pytest.param([[20.0], [20.0], [20.0]], [50] * 3, id="a weight of 20"),
        pytest.param([[2.0], [2.0], [2.0]], [6000, 10, 10], id="6,000 examples"),
        pytest.param([[1e-4], [2e-4], [4e-4]], [10] * 3, id="10 examples a client"),
        pytest.param([[3.0], [1.0], [7.0]], [10**9, 2 * 10**9, 10**6], id="billions of examples"),
    ],
)
def test_cases_that_flowers_secagg_plus_gets_wrong(models, examples):
    expected = np.average(models, axis=0, weights=examples)
    assert Nodes(models, examples).play() == pytest.approx(expected, abs=2e-9)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e11, "beyond")])
def test_an_update_that_cannot_be_carried_is_named_and_left_out(value, cause):
    nodes = Nodes([[1.0], [value], [3.0], [5.0]], [1] * 4)
    assert nodes.play() == pytest.approx([3.0])
    assert cause in nodes.secure.sum.rejected[FIRST_NODE + 1]


def test_the_server_never_receives_a_plain_update():
    models, handed = random_models(4, 4000), []

    class Recording(flower.FedAvg):
        sum_only = True

        def aggregate_train(self, server_round, replies):
            handed.extend(reply.content["arrays"]["0"].numpy() for reply in replies)
            return super().aggregate_train(server_round, replies)

    nodes = Nodes(models, [1] * 4)
    nodes.play(Recording())
    nodes.secure.project(np.ones((1, 4000)))
    assert np.allclose(handed, [models.mean(axis=0)])
    uploads = []
    for stage, content in nodes.sent:
        arrays = [a.numpy() for record in content.array_records.values() for a in record.values()]
        others = sum(record.count_bytes() for record in content.config_records.values())
        assert others < 1000
        assert all(array.dtype == np.uint64 for array in arrays)
        if stage == Stage.UPLOAD:
            uploads += arrays
        else:
            assert sum(array.size for array in arrays) <= 3
    assert len(uploads) == 4
    for upload, model in zip(uploads, models, strict=True):
        assert abs(np.corrcoef(upload.view(np.int64)[:-1], model)[0, 1]) < 0.1
        assert np.unpackbits(upload.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)


def test_a_client_refuses_to_train_in_the_clear():
    nodes = Nodes(random_models(2), [1, 1])
    grid = SimulationGrid(nodes, 2, LocalPool(1))
    asked = flower.FedAvg().configure_train(1, ArrayRecord([np.zeros(40)]), ConfigRecord(), grid)
    assert all("in the clear" in reply.error.reason for reply in grid.send_and_receive(asked))


@given(st.dictionaries(st.integers(0, 6), st.sampled_from(STAGES), max_size=3))
def test_dropouts_at_any_stage_leave_the_sum_and_the_projections_exact(leave):
    models, examples = random_models(7), np.arange(1, 8)
    nodes = Nodes(models, examples.tolist(), leave)
    late = {at for at, stage in leave.items() if stage in (Stage.UNMASK, Stage.PROJECT)}
    counted = np.array([at not in leave or at in late for at in range(7)])
    shares = examples * counted / examples[counted].sum()
    assert nodes.play() == pytest.approx(shares @ models, abs=1e-7)

    direction = random_models(2)
    projection = nodes.secure.project(direction)
    missing = late if len(late) > 1 else set()
    assert {node - FIRST_NODE for node in projection.values} == set(
        np.flatnonzero(counted)
    ) - missing
    for node, values in projection.values.items():
        at = node - FIRST_NODE
        assert values == pytest.approx(shares[at] * direction @ models[at], abs=2e-5)
    assert bool(projection.unverified) == bool(late)
    assert not projection.disputes


@pytest.mark.parametrize("stage", STAGES[:5])
def test_below_the_threshold_nothing_is_unmasked(stage):
    nodes = Nodes(random_models(5), [1] * 5, dict.fromkeys([0, 1, 2], stage))
    assert nodes.play() is None
    assert "only 2" in nodes.secure.failure
    assert stage == Stage.UNMASK or Stage.UNMASK not in nodes.stages


def test_two_of_three_are_not_summed():
    nodes = Nodes(random_models(3), [1] * 3, {0: Stage.UPLOAD})
    assert nodes.play() is None
    assert Stage.UNMASK not in nodes.stages


def test_a_sparse_graph_with_dropouts_is_exact():
    models = random_models(70)
    leave = {at: STAGES[at % 4] for at in range(0, 70, 4)}
    stay = [at for at in range(70) if at not in leave]
    nodes = Nodes(models, [1] * 70, leave)
    assert nodes.play() == pytest.approx(models[stay].mean(axis=0), abs=1e-7)
    assert max(len(c["secagg"]["shares"]) for s, c in nodes.sent if s == Stage.SHARES) < 60


@given(st.integers(0, 4), st.integers(0, 3), st.integers(1, 2**64 - 1))
def test_a_lone_liar_about_a_mask_is_always_noticed(liar, mask, error):
    def tamper(at, stage, reply):
        if (at, stage) == (liar, Stage.PROJECT):
            products = reply.content["arrays"]["0"].numpy()
            products[mask] += np.uint64(error)
            reply.content["arrays"] = ArrayRecord([products])

    nodes = Nodes(random_models(5), [1] * 5, tamper=tamper)
    nodes.play()
    projection = nodes.secure.project(random_models(1))
    (pair,) = projection.disputes
    assert FIRST_NODE + liar in pair
    assert not set(pair) & projection.values.keys()


def test_masks_that_do_not_cancel_never_reach_the_model():
    def tamper(at, stage, reply):
        if (at, stage) == (0, Stage.UPLOAD):
            reply.content["arrays"] = ArrayRecord([np.zeros(41, np.uint64)])

    nodes = Nodes(random_models(3), [1] * 3, tamper=tamper)
    assert nodes.play() is None
    assert "don't cancel" in nodes.secure.failure


def test_row_counts_are_fixed_at_enrolment():
    nodes = Nodes([[1.0], [1.0], [9.0], [1.0]], [10, 10, 30, 10])
    assert nodes.play(rows=dict.fromkeys(range(FIRST_NODE, FIRST_NODE + 4), 10)) == pytest.approx(
        [1]
    )
    assert "enrolled with 10" in nodes.secure.sum.rejected[FIRST_NODE + 2]


def test_only_strategies_that_need_the_sum_get_one():
    class Mine(flower.FedAvg):
        sum_only = True

    class Child(Mine):
        pass

    assert SecureAggregation(Mine()).strategy.sum_only
    with pytest.raises(InputError, match="Child hasn't said"):
        SecureAggregation(Child())
    clipping = flower.DifferentialPrivacyClientSideFixedClipping(flower.Krum(), 0.1, 1.0, 3)
    for needy in (flower.FedMedian(), flower.QFedAvg(0.1), flower.Bulyan(), clipping):
        with pytest.raises(InputError, match="needs each client's update"):
            SecureAggregation(needy, sum_only=True)


def test_large_uploads_that_are_kept_stay_whole():
    models = random_models(5, 2**18)
    nodes = Nodes(models, [1] * 5)
    for _ in range(2):
        assert np.abs(nodes.play() - models.mean(axis=0)).max() < 1e-8
        found = nodes.secure.project(np.ones((1, 2**18))).values
        assert np.concatenate(list(found.values())) == pytest.approx(models.sum(axis=1) / 5)


@pytest.mark.parametrize(("rows", "mean"), [(10**4, pytest.approx([0.3], abs=5e-6)), (10**9, None)])
def test_rounding_is_never_blown_up_when_the_largest_client_leaves(rows, mean):
    nodes = Nodes([[0.3]] * 5, [rows, 1, 1, 1, 1], {0: Stage.UPLOAD})
    assert nodes.play() == mean
    assert (Stage.UNMASK in nodes.stages) == (mean is not None)


def test_an_upload_that_is_delivered_twice_counts_once(monkeypatch):
    stream = SimulationGrid.stream

    def twice(grid, messages, timeout):
        replies = list(stream(grid, messages))
        return replies * (2 if nodes.stages[-1] == Stage.UPLOAD else 1)

    monkeypatch.setattr(SimulationGrid, "stream", twice)
    nodes = Nodes([[1.0], [2.0], [6.0]], [1] * 3)
    assert nodes.play() == pytest.approx([3.0])


def test_nodes_that_are_silent_outdated_or_without_the_mod_are_named_and_left_out():
    class Mixed(Nodes):
        def answer(self, calls):
            ((message, context),) = calls
            at = context.node_id - FIRST_NODE
            if at == 0:
                return [self.train(message, context)]
            (reply,) = super().answer(calls)
            if at == 1:
                reply.content["secagg"]["version"] = 1
            return [reply]

    class Lossy(SimulationGrid):
        def stream(self, messages, timeout=None):
            replies = super().stream(messages, timeout=timeout)
            return (one for one in replies if one.metadata.src_node_id != FIRST_NODE + 2)

    models, objective = random_models(7), fedinspect.objective(lambda arrays: arrays["0"].sum())
    averaging = SecureAggregation(flower.FedAvg(fraction_evaluate=0.0))
    strategy = Scored(averaging, objective, scores=[])
    grid = Lossy(Mixed(models, [1] * 7), 7, LocalPool(1))
    strategy.start(grid, ArrayRecord([np.zeros(40)]), 1, timeout=1)
    result = strategy.result()
    assert result.model["0"] == pytest.approx(models[3:].mean(axis=0))
    for cause, fault in zip(
        ("in the clear", "version 1", "in time"), result.rounds[1].faults.values(), strict=True
    ):
        assert cause in fault
    assert str(result).startswith("4 of 7 clients trained")
