"""The manual's examples run, and it names every setting."""

import doctest
import re
import shlex
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from tiny import ROOT, isolated, reviews, save_tiny_bert

import fedinspect
import fedinspect.clients
import fedinspect.contribution
import fedinspect.strategies
from fedinspect.config import settings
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
    shutil.copytree(ROOT / "experiments/apps", folder / "experiments/apps")
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, folder, monkeypatch):
    """A block with a title is a file, and `console` lines are commands."""
    program, commands = [], 0
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (folder / title).write_text(text)
        elif kind == "python":
            program.append(text)
        elif kind == "console":
            for line in text.replace("\\\n", "").splitlines():
                commands += line.split()[2] != "report" and "--resume" not in line
                program.append(f"command({shlex.split(line)[2:]}, standalone_mode=False)")
    code = "\n".join(["from fedinspect.cli import app as command", *program])

    def results():
        return {*folder.rglob("result.json"), *folder.rglob("sweep.json")}

    before = results()
    if '"ray"' in page.read_text():
        isolated([sys.executable, "-c", code], cwd=folder)
    else:
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        exec(code, {})
    assert len(results() - before) == commands


PUBLIC = [fedinspect, fedinspect.clients, fedinspect.contribution, fedinspect.strategies]


@pytest.mark.parametrize(
    "thing",
    [getattr(module, name) for module in PUBLIC for name in module.__all__],
    ids=lambda thing: getattr(thing, "__name__", "secure_mod"),
)
def test_every_public_name_has_an_example_that_runs(thing, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {name: getattr(module, name) for module in PUBLIC for name in module.__all__}
    names |= {"fedinspect": fedinspect, "np": np}
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, "example", None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert (failed, tried > 0) == (0, True)


def test_every_setting_is_documented():
    text = (ROOT / "docs/configuration.md").read_text()
    sections = [
        kind
        for kind in vars(settings).values()
        if isinstance(kind, type) and issubclass(kind, settings.Section)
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


def test_the_tests_that_the_manual_names_exist():
    code = "".join(path.read_text() for path in (ROOT / "tests").glob("test_*.py"))
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
