"""The arithmetic of secure aggregation."""

import itertools

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from fedinspect.secagg import fixed_point, keys, masks, shamir
from fedinspect.secagg.graph import FAILURE_TARGET, Graph, plan
from fedinspect.secagg.masks import apply_masks, mask_products
from fedinspect.secagg.participant import Limits, Participant, RefusedError
from fedinspect.secagg.unmasking import RoundFailedError, Unmasker


@given(st.binary(min_size=32, max_size=32), st.integers(2, 6), st.randoms())
def test_a_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, threshold, random):
    shares = list(enumerate(shamir.split(secret, 8, threshold)))
    chosen = random.sample(shares, threshold)
    assert shamir.combine(dict(chosen)) == secret
    assert shamir.combine(dict(chosen[1:])) != secret


@given(st.lists(st.floats(-1000, 1000), min_size=1, max_size=10))
def test_fixed_point_is_within_half_a_unit(values):
    decoded = fixed_point.decode(fixed_point.encode(np.array(values)))
    assert np.abs(decoded - values).max() <= fixed_point.UNIT / 2


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "NaN"), (5e9, "beyond")])
def test_fixed_point_refuses_what_it_cannot_carry(value, cause):
    with pytest.raises(fixed_point.NotRepresentableError, match=cause):
        fixed_point.encode(np.array([0.0, value]))


@pytest.mark.parametrize("size", [1, 49_152, 100_001])
@pytest.mark.parametrize("mode", masks._MODES, ids=lambda mode: mode.name)
def test_masks_in_blocks_are_the_plain_aes_stream(size, mode, monkeypatch):
    monkeypatch.setattr(masks, "_faster_mode", lambda: mode)
    seed = keys.new_secret()
    stream = (
        Cipher(algorithms.AES(seed), modes.CTR((2).to_bytes(16)))
        .encryptor()
        .update(bytes(8 * size))
    )
    plain, words = np.frombuffer(stream, "<u8"), np.zeros(size, np.uint64)
    apply_masks(words, [(seed, 1)])
    assert (words == plain).all()
    direction = np.random.default_rng(0).integers(-99, 99, size)
    exact = sum(a * b for a, b in zip(plain.tolist(), direction.tolist(), strict=True)) % 2**64
    assert mask_products([seed], direction[None]).item() == exact


def test_a_large_federation_gets_a_sparse_graph_that_survives_its_quorum():
    reach, threshold, failure = plan(1000, 501, 100)
    assert reach < 100
    assert failure <= FAILURE_TARGET
    graph = Graph.draw(range(1000), 501, seed=1)
    assert all(
        node in graph.neighbourhoods[other]
        for node in range(1000)
        for other in graph.neighbourhoods[node]
    )
    staying = set(np.random.default_rng(0).permutation(1000)[:501].tolist())
    assert graph.connects(staying)
    assert (
        min(
            len(staying.intersection(neighbourhood))
            for neighbourhood in graph.neighbourhoods.values()
        )
        >= threshold
    )


@pytest.mark.parametrize("count", [41, 100, 1000])
def test_colluders_expose_nobody_though_others_leave(count):
    random = np.random.default_rng(0)
    for seed in range(20):
        graph = Graph.draw(range(count), count // 2 + 1, seed)
        corrupt, _, honest = map(
            set, np.split(random.permutation(count), [count // 10, count * 4 // 10])
        )
        assert (
            max(len(corrupt.intersection(own)) for own in graph.neighbourhoods.values())
            < graph.threshold
        )
        assert graph.connects(honest)


def test_the_plans_tails_are_hypergeometric():
    reach, threshold, failure = plan(300, 200, 30)
    exposed = hypergeom.sf(threshold - 1, 299, 30, 2 * reach)
    short = hypergeom.cdf(threshold - 1, 299, 199, 2 * reach)
    assert failure == pytest.approx(300 * (exposed + short), rel=0.01)


@pytest.mark.parametrize(
    ("neighbourhood", "threshold"), [([0, 0], 2), ([1, 2], 2), (list(range(40)), 2)]
)
def test_a_client_refuses_a_neighbourhood_that_would_not_hide_it(neighbourhood, threshold):
    people = {node: Participant(node) for node in [0, *neighbourhood]}
    public = [people[node].public_keys() for node in neighbourhood]
    with pytest.raises(RefusedError, match=r"neighbourhood|threshold"):
        people[0].deal(neighbourhood, public, [True] * len(public), threshold, 0.5, "", Limits())


def test_a_client_refuses_a_direction_that_packs_several_weights():
    client = masked_participant(65)
    client.directions = 1
    client.reveal([True] * 3)
    with pytest.raises(RefusedError, match="several weights"):
        client.project(np.array([[1, 2**30] + [0] * 62], np.int32))


def test_groups_that_share_no_masks_are_not_unmasked():
    graph = Graph({1: [1, 2], 2: [1, 2], 3: [3, 4], 4: [3, 4]}, threshold=2)
    with pytest.raises(RoundFailedError, match="groups"):
        Unmasker(graph, {}, [1, 2, 3, 4], [1, 2, 3, 4])


def masked_participant(size):
    people = [Participant(node) for node in range(3)]
    public = [person.public_keys() for person in people]
    dealt = [one.deal([0, 1, 2], public, [True] * 3, 2, 1 / 3, "", Limits()) for one in people]
    people[0].open([shares[0] for shares in dealt])
    people[0].mask(np.zeros(size, np.uint64), [True] * 3, Limits())
    return people[0]


def test_a_client_never_reveals_both_secrets_of_another():
    client = masked_participant(64)
    assert all(len(share) == shamir.SHARE_BYTES for share in client.reveal([True, True, True]))
    with pytest.raises(RefusedError, match="once"):
        client.reveal([True, True, False])


def test_a_client_will_not_help_to_unmask_a_sum_of_one():
    with pytest.raises(RefusedError, match="too few"):
        masked_participant(64).reveal([True, False, False])


@pytest.mark.parametrize(("size", "count"), [(64, 4), (7, 1), (16, 3)])
def test_a_client_answers_only_a_few_projections(size, count):
    client = masked_participant(size)
    client.reveal([True] * 3)
    with pytest.raises(RefusedError, match="projections"):
        client.project(np.ones((count, size), np.int32))


def test_secrets_do_not_come_from_any_seed():
    secrets = []
    for _ in range(2):
        np.random.seed(0)
        secrets.append(Participant(1))
    pairs = itertools.product(secrets, ("mask_secret", "seal_secret", "self_seed"))
    assert len({getattr(person, name) for person, name in pairs}) == 6


@pytest.mark.parametrize("size", [5, 200_001])
def test_masks_on_threads_are_the_masks_in_turn(size):
    masks = [(keys.new_secret(), sign) for sign in (1, -1, -1, 1, 1)]
    in_turn, together = np.zeros((2, size), np.uint64)
    for mask in masks:
        apply_masks(in_turn, [mask])
    apply_masks(together, masks, side_by_side=True)
    assert (together == in_turn).all()


def test_fixed_point_in_blocks_is_plain_rounding():
    values = np.random.default_rng(0).normal(size=150_000).astype(np.float32)
    plain = np.rint(values.astype(float) * (0.3 / fixed_point.UNIT)).astype(np.int64)
    words = fixed_point.encode(values, 0.3)
    assert (words.view(np.int64)[:-1] == plain).all()
    assert (fixed_point.decode(words) == plain * fixed_point.UNIT).all()
