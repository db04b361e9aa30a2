"""Faulty clients, stopped runs, and what peers' users have reported."""

import errno
import gc
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
import toy_app
from tiny import run, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.simulation.federation import Federation


@pytest.mark.parametrize("secure", [False, True])
def test_clients_that_raise_or_send_nan_are_named_and_left_out(secure):
    plans = [{"client": 1, "kind": "nan"}, {"client": 4, "kind": "crash"}]
    result = run([], misbehaviour=plans, secure=secure)
    faults = result.rounds[1].faults
    assert list(faults) == ["client-1", "client-4"]
    assert "NaN" in faults["client-1"]
    assert "RuntimeError" in faults["client-4"]
    assert result.rounds[-1].accuracy > 0.9
    assert "client-4" in str(result)


def test_a_round_below_the_quorum_keeps_the_model_and_says_so():
    result = run(["shapley"], dropout=0.95, quorum=1.0)
    assert not weights_of(result).any()
    assert result.contribution["shapley"].values == [0] * 5
    assert str(result).startswith("2 of 2 rounds made no new model")


def test_a_clients_state_outlasts_the_round_and_its_message_is_its_own():
    result = run(client_app=toy_app.stateful, rounds=3)
    assert [summary.metrics["rounds"] for summary in result.rounds[1:]] == pytest.approx([1, 2, 3])
    assert not any(summary.faults for summary in result.rounds)


def with_batch_norm(shape, classes):
    norm = keras.layers.BatchNormalization(momentum=0.1)
    return keras.Sequential([keras.Input(shape), norm, keras.layers.Dense(classes)])


@pytest.mark.parametrize("secure", [False, True])
def test_a_server_optimiser_cannot_make_a_variance_negative(secure):
    options = {"server_learning_rate": 3.0, "server_momentum": 0.9}
    result = run(
        None, "digits", with_batch_norm, strategy="fedavgm", options=options, secure=secure
    )
    assert np.asarray(result.model.layers[0].moving_variance).min() >= 0
    assert result.rounds[-1].accuracy > 0.5


def test_nothing_of_a_round_is_held_after_it(monkeypatch):
    held, play = [], Federation.play

    def measured(federation):
        record = play(federation)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        return record

    monkeypatch.setattr(Federation, "play", measured)
    settings = {"model.hidden": [1000], "data.rows": 100}
    run(["path"], "digits", "mlp", settings, rounds=1)
    tracemalloc.start()
    run(["path", "i1i"], "digits", "mlp", settings, rounds=14)
    tracemalloc.stop()
    one_update = 4 * 75_000
    assert held[-1] - held[-11] < one_update


def resumable(out, **changes):
    federation = {"rounds": 4, "dropout": 0.1, "misbehaviour": [{"client": 0, "kind": "replay"}]}
    config = {
        "data": {"source": "breast-cancer"},
        "federation": federation | changes,
        "contribution": {},
    }
    return fedinspect.run(config, out=out, resume=out is not None)


def stop_at(monkeypatch, call, error):
    """The `call`th file to be put in place fails."""
    calls, fsync = iter(range(1, 10**6)), fedinspect.results.folder.os.fsync

    def failing(descriptor):
        if next(calls) == call:
            raise error
        fsync(descriptor)

    monkeypatch.setattr("os.fsync", failing)


@pytest.mark.parametrize(
    "federation",
    [
        {"strategy": "fedadam"},
        {"strategy": "fedavgm", "options": {"server_momentum": 0.5}, "secure": False},
        {"strategy": "flwr.server.strategy:FedYogi"},
        {"strategy": "dp-client-adaptive", "options": {"noise_multiplier": 0.1}},
        {"strategy": "toy_app:Damped", "client_app": "toy_app:stateful"},
    ],
    ids=lambda federation: federation["strategy"],
)
def test_a_full_disk_or_ctrl_c_leaves_a_folder_that_resumes(tmp_path, monkeypatch, federation):
    full = OSError(errno.ENOSPC, "No space left on device")
    for call, error in [(2, full), (5, KeyboardInterrupt()), (4, full), (6, KeyboardInterrupt())]:
        with monkeypatch.context() as patch:
            stop_at(patch, call, error)
            with pytest.raises(type(error)):
                resumable(tmp_path, **federation)
    resumed, alone = resumable(tmp_path, **federation), resumable(None, **federation)
    assert timeless(resumed) == timeless(alone)
    assert (weights_of(resumed) == weights_of(alone)).all()
    assert resumable(tmp_path, **federation) == resumed
    assert not list(tmp_path.rglob(".*"))


def test_resuming_refuses_by_name(tmp_path):
    frame = pd.DataFrame({"x": np.arange(40.0), "label": np.arange(40) % 2})
    fedinspect.run(data=frame, out=tmp_path / "a")
    with pytest.raises(InputError, match=r"training\.epochs has changed from 1 to 5"):
        fedinspect.run({"training": {"epochs": 5}}, data=frame, out=tmp_path / "a", resume=True)
    with pytest.raises(InputError, match="the data has changed"):
        fedinspect.run(data=frame.replace(7.0, 8.0), out=tmp_path / "a", resume=True)
    (tmp_path / "a/checkpoint/state.npz").write_text("damaged")
    with pytest.raises(InputError, match="damaged"):
        fedinspect.run(data=frame, out=tmp_path / "a", resume=True)
    fedinspect.run(data=frame, strategy=toy_app.Unsavable, out=tmp_path / "b")
    more = {"federation": {"rounds": 5}}
    again = fedinspect.run(
        more, data=frame, strategy=toy_app.Unsavable, out=tmp_path / "b", resume=True
    )
    assert "Unsavable.lock" in again.notes[-1]


def test_a_checkpoint_holds_no_secret_and_no_update(tmp_path):
    run([], out=tmp_path)
    with np.load(tmp_path / "checkpoint/state.npz") as stored:
        assert len(stored.files) == 5  # the header, and two arrays of each of the last two models
