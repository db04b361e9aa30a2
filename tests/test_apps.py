"""Unchanged Flower apps, against Flower's own simulation and against brute force."""

import gzip
import importlib
import itertools
import json
import math
import shutil
import sys

import numpy as np
import pytest
from tiny import ROOT, TESTS, can_isolate, command, isolated

import fedinspect
from fedinspect import InputError

APPS = ROOT / "experiments/apps"
NAMES = ["sklearn", "legacy", "tensorflow", "pytorch"]
only_isolated = pytest.mark.skipif(not can_isolate(), reason="needs a network namespace")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(app, **settings):
    return fedinspect.run(app, settings={"federation.clients": 3} | settings)


def saved(folder):
    """What the app itself wrote."""
    if (file := folder / "final_model.pt").exists():
        arrays = importlib.import_module("torch").load(file).values()
    else:
        arrays = np.load(folder / "final_model.npz").values()
    return np.concatenate([np.ravel(array) for array in arrays])


def changed(tmp_path, name, old, new):
    app = shutil.copytree(APPS / name, tmp_path / "app")
    source = app / f"digits_{name}.py"
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    return app


@only_isolated
def test_each_app_ends_with_the_weights_of_flowers_own_simulation(tmp_path):
    pytest.importorskip("torch")
    program = TESTS / "programs/flower_apps.py"
    isolated([sys.executable, program, tmp_path, 3, *(APPS / name for name in NAMES)])
    for name in NAMES:
        settings = {"federation.secure": False, "contribution.scores": ["i1i"]}
        run(APPS / name, **settings)
        assert np.abs(saved(tmp_path) - saved(tmp_path / name)).max() < 1e-5, name


def test_one_command_scores_an_app_securely_and_leaves_its_own_file_whole(tmp_path):
    done = command("run", APPS / "legacy", "--set", "num-server-rounds=3", "--out", "out")
    assert (done.returncode, done.stderr) == (0, "")
    assert "2 clients trained for 3 rounds with secure aggregation" in done.stdout
    result = fedinspect.load(tmp_path / "out")
    assert list(result.contribution) == ["retrained", "shapley", "i1i", "l1o"]
    assert saved(tmp_path) == pytest.approx(np.ravel(result.model["0"]))


def test_a_file_that_an_app_leaves_open_is_whole_after_the_command(tmp_path):
    log = 'import gzip\nLOG = gzip.open("log.gz", "wt")\nLOG.write("begun")\n\ndef server_fn('
    assert command("run", changed(tmp_path, "legacy", "\ndef server_fn(", log)).returncode == 0
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"begun"


def test_a_file_that_a_library_leaves_open_is_whole_after_the_command(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text(
        'LOG = open("log", "w")\ndef write(text): LOG.write(text)\n'
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    log = 'from library import write\nwrite("begun")\n\ndef server_fn('
    assert command("run", changed(tmp_path, "legacy", "\ndef server_fn(", log)).returncode == 0
    assert (tmp_path / "log").read_text() == "begun"


def test_shapley_is_brute_force_on_the_apps_own_functions(monkeypatch):
    result = run(APPS / "legacy", **{"num-server-rounds": 1, "contribution.scores": ["shapley"]})
    monkeypatch.syspath_prepend(APPS / "legacy")
    app = importlib.import_module("digits_legacy")
    del sys.modules["digits_legacy"]
    fits = [app.Site(site, 3).fit([np.zeros((64, 10))], {"steps": 3}) for site in range(3)]
    updates = np.array([arrays[0] * rows for arrays, rows, _ in fits]) / sum(f[1] for f in fits)
    shapley = np.zeros(3)
    for order in map(list, itertools.permutations(range(3))):
        losses = [app.measure(updates[order[:at]].sum(0), np.arange(300))[0] for at in range(4)]
        shapley[order] -= np.diff(losses) / math.factorial(3)
    assert result.contribution["shapley"].values == pytest.approx(shapley, abs=1e-7)


OBJECTIVE = """
def objective():
    import fedinspect
    return fedinspect.objective(LogisticRegression(), X[1500:], Y[1500:])
client ="""


def test_a_named_objective_gives_path_and_worth(tmp_path):
    app = changed(tmp_path, "sklearn", "\nclient =", OBJECTIVE)
    result = run(app, **{"contribution.objective": "digits_sklearn:objective"})
    assert result.contribution["path"].relative_error < 0.05
    assert result.contribution["worth"].misallocation < 0.05


def test_an_action_of_its_own_is_secured_too(tmp_path):
    app = changed(tmp_path, "sklearn", "@client.train()", '@client.train("tune")')
    source = app / "digits_sklearn.py"
    tuning = """
class Tuning(FedAvg):
    sum_only = True
    def configure_train(self, *arguments):
        asked = super().configure_train(*arguments)
        return [Message(m.content, m.metadata.dst_node_id, "train.tune") for m in asked]
    def aggregate_train(self, number, replies):
        assert len({reply.content["arrays"]["0"].data for reply in replies}) == 1
        return super().aggregate_train(number, replies)
"""
    source.write_text(source.read_text().replace("FedAvg()", "Tuning()") + tuning)
    assert run(app, **{"contribution.scores": ["shapley"]}).rounds[-1].accuracy > 0.9


@pytest.mark.parametrize("strategy", ["FedAvg()", "Scored(FedAvg())"])
def test_an_app_that_stops_early_is_scored_as_the_shorter_run_that_it_was(tmp_path, strategy):
    app = changed(tmp_path, "sklearn", 'rounds"])', 'rounds"], should_stop=lambda n, _: n == 2)')
    source = app / "digits_sklearn.py"
    text = source.read_text().replace("FedAvg()", strategy)
    source.write_text(text + "from fedinspect.strategies import Scored\n")
    settings = {"contribution.scores": ["retrained"], "federation.secure": False}
    stopped = run(app, **settings, **{"num-server-rounds": 6})
    shorter = run(APPS / "sklearn", **settings, **{"num-server-rounds": 2})
    assert stopped.contribution["retrained"].values == shorter.contribution["retrained"].values
    assert "stopped early, with the model of round 2" in " ".join(stopped.notes)


def test_an_apps_own_timeout_leaves_out_a_client_that_hangs(tmp_path):
    app = changed(tmp_path, "sklearn", 'rounds"])', 'rounds"], timeout=2)')
    source = app / "digits_sklearn.py"
    hanging = """    import time
    for _ in range(100 * (context.node_config["partition-id"] == 1)):
        time.sleep(0.1)
    with warnings"""
    source.write_text(source.read_text().replace("    with warnings", hanging))
    settings = {"contribution.scores": ["i1i"], "federation.secure": False, "num-server-rounds": 1}
    assert "within 2 s" in run(app, **settings).rounds[1].faults["1"]


KEEPING = """
import os
import h5py
BEST, calls = [9.0], 0

def evaluate(server_round, parameters, config):
    global calls
    calls += 1
    loss, metrics = measure(parameters[0], np.arange(300))
    os.makedirs(f"rounds/{server_round}")
    with h5py.File("last.h5", "w") as file:
        file["weights"] = parameters[0]
    if loss < BEST[0]:
        BEST[0] = loss
        np.save("partial.npy", parameters[0])
        os.replace("partial.npy", "best.npy")
    return loss, metrics | {"calls": calls}

def server_fn("""


def test_scoring_leaves_an_apps_files_and_variables_as_its_own_run_does(tmp_path):
    import h5py

    result = run(changed(tmp_path, "legacy", "\ndef server_fn(", KEEPING))
    assert [summary.metrics["calls"] for summary in result.rounds] == [1, 2, 3]
    with h5py.File("last.h5") as file:
        assert (file["weights"][:] == np.load("best.npy")).all()
    assert (np.load("best.npy") == result.model["0"]).all()


def test_an_app_that_needs_each_update_runs_and_says_that_it_is_not_secure(tmp_path):
    app = changed(tmp_path, "sklearn", "import FedAvg", "import FedMedian as FedAvg")
    assert "not secure" in str(run(app, **{"contribution.scores": ["shapley"]}))
    with pytest.raises(InputError, match="needs each client's update"):
        run(app, **{"federation.secure": True})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num-server-round": 1}, "Did you mean 'num-server-rounds'"),
        ({"federation.rounds": 9}, "decides that itself"),
        ({"contribution.scores": ["path"]}, "contribution.objective"),
    ],
)
def test_what_an_app_cannot_honour_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        run(APPS / "legacy", **settings)


@only_isolated
def test_a_real_superlink_gives_the_simulators_scores_though_a_node_is_killed():
    pytest.importorskip("torch")
    found = json.loads(
        isolated([sys.executable, ROOT / "experiments/deployment.py", "--rounds=1"]).stdout
    )
    assert (found["participants"], found["left out"]) == ([3], [["3"]])
    assert found["difference"] < 1e-6
    assert found["report"]
    assert [value > 0 for value in found["scores"]["worth"]] == [True, True, True, False]
