"""Partitions, splits, encoding and noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import reviews

import fedinspect
from fedinspect import InputError
from fedinspect.config.loading import load_config
from fedinspect.data import corruption, partitions
from fedinspect.data.encoding import encode_columns, fit_columns
from fedinspect.data.generated import generate_reviews
from fedinspect.data.objects import table_from_object
from fedinspect.data.split import split_table


def split(frame, **sections):
    config = load_config(sections)
    return split_table(table_from_object(frame, config.data), config)


@given(st.integers(1, 40), st.sampled_from([1e-9, 1e-3, 0.5, 1e3]), st.integers(0, 9))
def test_no_partition_leaves_a_client_empty(clients, alpha, seed):
    random, labels = np.random.default_rng(seed), np.arange(80) % 3
    for owners in (
        partitions.even(80, clients, random),
        partitions.dirichlet(labels, clients, alpha, random),
        partitions.by_origin(np.arange(80) // 2, clients, random),
    ):
        assert len(owners) == 80
        assert set(owners) == set(range(clients))


def test_alpha_sets_the_skew_and_origins_stay_together():
    random, labels = np.random.default_rng(0), np.arange(3000) % 3
    largest = [
        pd.crosstab(partitions.dirichlet(labels, 5, alpha, random), labels).max().mean()
        for alpha in (0.01, 100)
    ]
    assert largest[0] > 900
    assert largest[1] < 280
    owners = partitions.by_origin(np.arange(100) // 4, 3, random)
    assert (np.ptp(owners.reshape(25, 4), axis=1) == 0).all()


def test_the_membership_experiment_is_sound():
    frame = pd.concat([reviews(), reviews()[:50].assign(origin="copies")])
    parts = split(frame, data={"text": "text", "origin": "origin"}, inspection={"origins": 30})
    rows, origins = parts.origins, parts.table.origins
    everything = np.concatenate(
        [rows.train, rows.shown, rows.held_out, rows.calibration, rows.proxy]
    )
    assert sorted(everything) == list(range(len(parts.table)))
    assert len(set(parts.table.texts)) == len(parts.table)
    assert parts.table.skipped["repeated texts"] >= 50
    assert pd.Series(origins[rows.shown]).value_counts().tolist() == [6] * 60
    members = set(origins[parts.train])
    assert len(members & set(origins[rows.shown])) == len(members) == 30
    assert not members & set(origins[np.r_[parts.validation, rows.calibration, rows.proxy]])


def test_every_natural_client_keeps_a_row():
    frame = pd.DataFrame(
        {"x": range(30), "label": np.arange(30) % 2, "site": [*range(20)] + [0] * 10}
    )
    parts = split(frame, data={"client": "site"})
    assert parts.names == [str(site) for site in range(20)]
    assert len(parts.validation) == 6


def test_encoding_by_hand():
    frame = pd.DataFrame(
        {"n": [1.0, 3.0, np.nan, 100.0], "c": pd.Categorical(["b", "a", "a", "new"])}
    )
    x = encode_columns(frame, fit_columns(frame[:3]))
    assert x.tolist() == [[-1, 0, 0, 1], [1, 0, 1, 0], [0, 1, 1, 0], [98, 0, 0, 0]]


def test_nothing_is_fitted_on_validation_rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": random.normal(size=60), "c": list("ab") * 30, "label": np.arange(60) % 2}
    )
    wild = frame[:10].assign(x=[np.nan, *range(900, 909)], c="new")
    models = [fedinspect.run(data=frame, validation=rows).model for rows in (frame[:10], wild)]
    assert (models[0].get_weights()[0] == models[1].get_weights()[0]).all()


def test_noise_has_its_stated_size():
    random = np.random.default_rng(0)
    assert (corruption.noisy_labels(np.zeros(200, int), 0.3, 4, random) != 0).sum() == 60
    assert corruption.noisy_features(np.zeros((100, 100)), 0.5, random).std() == pytest.approx(
        0.5, 0.03
    )
    noisy = corruption.noisy_tokens(np.array([[101, 200, 200, 102, -1]]), 1.0, 50, random)[0]
    assert noisy[[0, 3, 4]].tolist() == [101, 102, -1]
    assert noisy[1:3].max() < 50


def test_generated_reviews_follow_their_seed():
    assert generate_reviews(5, 3, seed=1).equals(generate_reviews(5, 3, seed=1))
    assert not generate_reviews(5, 3, seed=1).equals(generate_reviews(5, 3, seed=2))


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        ((np.ones((9, 2)), np.ones(9)), {}, "two or more classes"),
        ((np.ones((9, 2)), np.arange(8) % 2), {}, "9 rows and y has 8"),
        ((np.full((9, 2), np.nan), np.arange(9) % 2), {}, "NaN"),
        ((np.ones((9, 2)), np.arange(9) % 2), {"federation.clients": 20}, "20 clients can't share"),
        ((np.ones((9, 2)), np.arange(9) % 2), {"federation.label_noise": [0.1]}, "one for each"),
        ((np.ones((9, 2)), np.arange(9) % 2), {"inspection.origins": 2}, "texts with origins"),
        ("a string", {}, "can't be read from a str"),
    ],
)
def test_unusable_data_is_refused(data, settings, cause):
    with pytest.raises(InputError, match=cause):
        fedinspect.run(data=data, settings=settings)
