"""Makes tests/data/format-N.zip: runs that every later release must open or resume."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from tiny import TESTS, reviews, save_tiny_bert

import fedinspect
from fedinspect.results.run import FORMAT
from fedinspect.simulation.federation import Federation

CONFIG = """[data]
source = "breast-cancer"
[federation]
clients = 3
strategy = "fedadam"
[contribution]
"""
play = Federation.play


def play_two(federation):
    if len(federation.scored.history) > 2:
        raise KeyboardInterrupt
    return play(federation)


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    Path("config.toml").write_text(CONFIG)
    fedinspect.run("config.toml", out="finished")
    with patch.object(Federation, "play", play_two), contextlib.suppress(KeyboardInterrupt):
        fedinspect.run("config.toml", out="stopped")
    fedinspect.sweep("config.toml", settings={"sweep": {"seed": [0, 1]}}, out="swept")
    config = {
        "data": {"text": "text", "origin": "origin"},
        "model": {"max_tokens": 32},
        "inspection": {"origins": 10},
    }
    save_tiny_bert(Path("tiny"))
    with patch.object(Path, "resolve", lambda path: path):  # no trace of this folder
        fedinspect.run(config, data=reviews()[:1200], model="./tiny", out="inspected")
    for unneeded in ("tiny", "inspected/checkpoint"):
        shutil.rmtree(unneeded)
    for page in Path().rglob("*.html"):
        page.unlink()
    shutil.make_archive(str(TESTS / f"data/format-{FORMAT}"), "zip")
