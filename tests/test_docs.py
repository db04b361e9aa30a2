"""The manual's examples run, and it names every setting."""

import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from tiny import ROOT, isolated, reviews, save_tiny_bert

import fedinspect
from fedinspect import config
from fedinspect.config.loading import load_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(python|toml|console)(?: title=(\S+))?\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the examples speak of."""
    folder, random = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    patients = {
        "hospital": list("abcd") * 30,
        "age": random.normal(size=120),
        "disease": [0, 1, 1] * 40,
    }
    pd.DataFrame(patients).to_csv(folder / "heart.csv", index=False)
    reviews()[:120].to_csv(folder / "candidates.csv", index=False)
    reviews()[120:1200].to_csv(folder / "proxy.csv", index=False)
    save_tiny_bert(folder / "vendor-model", head=True)
    save_tiny_bert(folder / "base-model")
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, folder, monkeypatch):
    """A block with a title is a file, and `console` lines are commands."""
    program = []
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (folder / title).write_text(text)
        elif kind == "python":
            program.append(text)
        elif kind == "console":
            for line in text.replace("\\\n", "").splitlines():
                program.append(f"command({shlex.split(line)[2:]}, standalone_mode=False)")
    code = "\n".join(["from fedinspect.cli import app as command", *program])
    before = set(folder.rglob("result.json")) | set(folder.rglob("sweep.json"))
    if '"ray"' in page.read_text():
        isolated([sys.executable, "-c", code], cwd=folder)
    else:
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        exec(code, {})
    assert "$ fedinspect" not in page.read_text() or set(folder.rglob("*.json")) - before


def test_every_setting_is_documented():
    text = (ROOT / "docs/configuration.md").read_text()
    sections = [
        kind
        for kind in vars(config).values()
        if isinstance(kind, type) and issubclass(kind, config.Section)
    ]
    names = {name for section in sections for name in section.model_fields}
    assert sorted(name for name in names if not re.search(rf"[`.\[{{ ]{name}[`\] ]", text)) == []


@pytest.mark.parametrize(
    "path", [*ROOT.glob("experiments/*.toml"), ROOT / "fedinspect/demo.toml"], ids=lambda p: p.name
)
def test_shipped_configs_are_valid(path):
    assert load_config(path).data.source


def test_the_demo_gives_what_it_is_there_to_show(small_bert):
    smaller = {
        "federation.rounds": 2,
        "contribution.scores": ["path"],
        "data.rows": 6000,
        "inspection.origins": 30,
    }
    result = fedinspect.run(ROOT / "fedinspect/demo.toml", settings=smaller)
    assert "generated" in str(result).splitlines()[0]
    assert np.argmin(result.contribution["path"].values) == 4
    assert result.inspection.membership.auc > 0.8


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
