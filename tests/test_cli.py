"""The command line, its config and its output folder."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from tiny import command, reviews, run

import fedinspect
from fedinspect import InputError, cli
from fedinspect.config.loading import load_config, parse_overrides
from fedinspect.results.folder import claimed

CONFIG = '[data]\nsource = "breast-cancer"\n\n[federation]\nclients = 3\n\n[contribution]\n'


@pytest.fixture
def main(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedinspect", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_a_run_prints_its_summary_and_no_noise_and_writes_its_files(tmp_path):
    (tmp_path / "three.toml").write_text(CONFIG)
    done = command("run", "three.toml", "--set", "federation.rounds=2", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "3 clients trained for 2 rounds" in done.stdout
    stored = json.loads((tmp_path / "runs/three/result.json").read_text())
    assert stored["format"] == 2
    assert stored["config"]["training"]["learning_rate"] == 0.1
    assert [client["rows"] for client in stored["clients"]] == [152, 152, 151]
    assert stored["rounds"][0]["loss"] == pytest.approx(0.6931, abs=1e-4)
    assert len(stored["contribution"]["shapley"]["values"]) == len(stored["rounds"]) == 3
    assert {"report.html", "model.keras", "clients.csv"} <= {
        p.name for p in (tmp_path / "runs/three").iterdir()
    }


def test_help_and_a_bad_config_do_not_import_tensorflow(tmp_path):
    (tmp_path / "bad.toml").write_text('[data]\nsource = "absent.csv"')
    for arguments in (["--help"], ["run", "bad.toml"]):
        line = [sys.executable, "-X", "importtime", "-m", "fedinspect", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
        assert "typer" in done.stderr
        assert "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONFIG.replace("clients", "client_s"), "unknown key 'client_s'. Did you mean 'clients'?"),
        (CONFIG.replace("[federation]", "[Federation]"), "Did you mean 'federation'?"),
        (CONFIG + "rounds = 3", "belongs under [federation]"),
        (CONFIG.replace("3", "0"), "federation.clients: 0 won't do"),
        (CONFIG.replace("3", "true"), "must be a number"),
        (CONFIG.replace("3", "3000000"), "100000"),
        (CONFIG.replace('"', ""), "line 2"),
        (CONFIG.replace("breast-cancer", "breast_cancer"), "Did you mean 'breast-cancer'?"),
        (CONFIG.replace("breast-cancer", "absent.csv"), "no file absent.csv"),
        ("", "data.source is missing"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(main, tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    status, _, error = main("run", "bad.toml", "--out", "out")
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert not (tmp_path / "out").exists()


def test_a_config_as_windows_saves_it_and_a_file_beside_it(tmp_path):
    (tmp_path / "rows.csv").touch()
    text = "\ufeff" + CONFIG.replace("breast-cancer", "rows.csv").replace("\n", "\r\n")
    (tmp_path / "a.toml").write_bytes(text.encode())
    assert load_config(tmp_path / "a.toml").data.source == str(tmp_path / "rows.csv")


def test_overrides_are_toml_or_text():
    given = ["a.b=2", "c=../x y.csv", "d=[0.1, 0.2]", "e=[path,peer]", "f=false"]
    assert parse_overrides(given) == {
        "a.b": 2,
        "c": "../x y.csv",
        "d": [0.1, 0.2],
        "e": ["path", "peer"],
        "f": False,
    }


def test_a_folder_that_holds_a_run_is_never_overwritten(main, tmp_path):
    result = run([], out=tmp_path / "out")
    (tmp_path / "a.toml").write_text(CONFIG)
    status, _, error = main("run", "a.toml", "--out", "out")
    assert status == 2
    assert "already holds a run" in error
    assert fedinspect.load(tmp_path / "out") == result
    with (
        claimed(tmp_path / "busy", False),
        pytest.raises(InputError, match="Another run"),
    ):
        run(out=tmp_path / "busy")


def test_report_writes_the_page_again(main, tmp_path):
    run([], out=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    (tmp_path / "out/report.html").unlink()
    assert main("report", "out")[0] == 0
    assert (tmp_path / "out/report.html").read_text() == page
    assert main("report", "absent")[0] == 2
    (tmp_path / "out/result.json").write_text('{"format": 99}')
    assert "newer fedinspect" in main("report", "out")[2]


def test_inspect_takes_its_columns_and_refuses_an_origin_on_both_sides(main, tmp_path, tiny_bert):
    frame = reviews().rename(columns={"text": "Review", "origin": "shop"})
    frame[:120].to_csv(tmp_path / "candidates.csv", index=False, sep=";")
    frame[120:1200].to_parquet(tmp_path / "proxy.parquet")
    frame[100:200].to_parquet(tmp_path / "overlap.parquet")
    common = [
        "inspect",
        tiny_bert,
        "--base",
        tiny_bert,
        "--candidates",
        "candidates.csv",
        "--text",
        "review",
        "--origin",
        "shop",
    ]
    status, output, _ = main(*common, "--proxy", "proxy.parquet", "--out", "a", "--max-tokens", 32)
    assert status == 0
    assert output.startswith("The inspection is blind")
    origins = pd.read_csv(tmp_path / "a/origins.csv")
    assert list(origins.columns[:4]) == ["origin", "score", "p_value", "verdict"]
    assert set(origins.verdict) == {"undecided"}
    assert origins.score.notna().all()
    status, _, error = main(*common, "--proxy", "overlap.parquet", "--out", "b")
    assert status == 2
    assert "'generated-0008' is in both" in error


def test_a_sweep_gives_a_tidy_table_and_resumes(main, tmp_path):
    sweep = '[sweep]\nseed = [0, 1, 2]\nfederation.strategy = ["fedavg", "fedadam"]\n'
    (tmp_path / "a.toml").write_text(CONFIG + sweep)
    assert main("run", "a.toml", "--out", "out")[0] == 0
    table = pd.read_csv(tmp_path / "out/sweep.csv")
    losses = table[(table.measure == "loss") & (table["federation.strategy"] == "fedadam")].value
    alone = run(clients=3, rounds=4, strategy="fedadam", settings={"seed": 2})
    assert losses.iloc[2] == pytest.approx(alone.rounds[-1].loss)
    summary = fedinspect.load_sweep(tmp_path / "out").summary()
    row = summary.query("setting == 'strategy=fedadam' and measure == 'loss'").iloc[0]
    assert row.high == pytest.approx(losses.mean() + 4.3027 * losses.sem(), rel=1e-4)
    for name in ("sweep.json", "sweep.csv", "checkpoint/run-4.json.gz"):
        (tmp_path / "out" / name).unlink()
    assert main("run", "a.toml", "--out", "out", "--resume")[0] == 0
    assert pd.read_csv(tmp_path / "out/sweep.csv").equals(table)


def test_a_sweep_with_a_bad_setting_is_refused_before_any_run(tmp_path):
    config = {"data": {"source": "digits"}, "sweep": {"federation.strategy": ["fedavg", "krum"]}}
    with pytest.raises(InputError, match="Krum needs"):
        fedinspect.sweep(config, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
