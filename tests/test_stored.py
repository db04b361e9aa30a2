"""Run folders: every released format opens and resumes, and nothing in one is lost or leaked."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from tiny import TESTS, run, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.results.record import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def stored(request, tmp_path):
    shutil.unpack_archive(TESTS / f"data/format-{request.param}.zip", tmp_path)
    return tmp_path


def resume(stored, name, **settings):
    return fedinspect.run(stored / "config.toml", settings=settings, out=stored / name, resume=True)


def test_finished_runs_open_whole(stored):
    written = json.loads((stored / "finished/result.json").read_text())
    finished = fedinspect.load(stored / "finished")
    for name, score in written["contribution"].items():
        assert finished.contribution[name].values == score["values"]
    assert [client.finding for client in finished.clients] == [
        client["finding"] for client in written["clients"]
    ]
    finished.save(stored / "again")
    assert fedinspect.load(stored / "again") == finished
    assert timeless(resume(stored, "finished")) == timeless(finished)
    inspected = fedinspect.load(stored / "inspected")
    assert len(inspected.to_frame("origins")) == 20
    assert inspected.model(inspected.model.encode(["a superb film"])).shape == (1, 2)
    assert set(fedinspect.load_sweep(stored / "swept").to_frame().seed) == {0, 1}


def test_a_killed_run_resumes_to_the_finished_one(stored):
    finished, resumed = fedinspect.load(stored / "finished"), resume(stored, "stopped")
    assert weights_of(resumed) == pytest.approx(weights_of(finished), abs=1e-5)
    for name, score in finished.contribution.items():
        assert resumed.contribution[name].values == pytest.approx(score.values, abs=1e-5)


def test_a_finished_run_takes_more_rounds(stored):
    more = {"federation.rounds": 6}
    longer, unbroken = resume(stored, "finished", **more), resume(stored, "new", **more)
    assert weights_of(longer) == pytest.approx(weights_of(unbroken), abs=1e-5)
    assert len(fedinspect.load(stored / "finished").rounds) == 7


def test_a_change_in_a_plug_ins_code_is_said(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    config = {"data": {"source": "digits"}, "contribution": {"scores": ["own_score:size"]}}
    for rounds, factor in ((1, 1), (2, 20)):
        code = f"def size(round):\n    return {factor} * round.shares\n"
        (tmp_path / "own_score.py").write_text(code)
        settings = {"federation.rounds": rounds}
        result = fedinspect.run(config, settings=settings, out=tmp_path / "out", resume=True)
        del sys.modules["own_score"]
    assert "went on from round 1" in str(result)
    assert "the code of size has changed" in result.notes[-1]


def test_a_flipped_bit_in_a_checkpoint_is_noticed(tmp_path):
    run(out=tmp_path)
    state = tmp_path / "checkpoint/state.npz"
    content = bytearray(state.read_bytes())
    content[len(content) // 2] ^= 1
    state.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        fedinspect.run({"data": {"source": "breast-cancer"}}, out=tmp_path, resume=True)


@pytest.mark.parametrize("resuming", [False, True])
@pytest.mark.parametrize("name", ["clients.csv", "model.keras", "report.html", "features.json"])
def test_a_file_that_this_run_did_not_write_is_never_replaced(tmp_path, name, resuming):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        fedinspect.run({"data": {"source": "digits"}}, out=tmp_path, resume=resuming)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_private_values_reach_no_output(tmp_path):
    numbers = np.arange(120)
    frame = pd.DataFrame({"x": numbers % 7, "label": numbers % 2})
    frame["surname"] = [f"Zyxwell{'abcdefghij'[n % 10]}{'klmnopq'[n % 7]}" for n in numbers]
    fedinspect.run({"data": {"categorical": ["surname"]}}, data=frame, out=tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert "features.json" in {path.name for path in files}
    assert [path.name for path in files if b"zyxwell" in path.read_bytes().lower()] == []


def test_the_callers_process_is_left_as_it_was():
    from flwr.supercore.task_identity import TaskIdentity

    before = dict(vars(TaskIdentity)), list(sys.path)
    run([])
    assert (dict(vars(TaskIdentity)), sys.path) == before
