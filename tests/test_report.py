"""The page, the terminal and the CSV files."""

import csv
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from tiny import reviews

import fedinspect
from fedinspect import cli
from fedinspect.report.terminal import print_summary

NAMES = ["<script>document.title='x'</script>", "=1+1", "[bold]$a_$\x1b[2J"]


@pytest.fixture(scope="module")
def folder(tiny_bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    frame = reviews().assign(
        site=np.resize(NAMES, len(reviews())), origin="=<b>" + reviews().origin
    )
    config = {
        "data": {"text": "text", "origin": "origin", "client": "site"},
        "model": {"name": str(tiny_bert), "max_tokens": 48},
        "federation": {"rounds": 2},
        "contribution": {},
        "inspection": {"origins": 40},
    }
    fedinspect.run(config, data=frame, out=out)
    return out


def test_names_stay_text_in_files_and_in_the_terminal(folder, capsys):
    result = fedinspect.load(folder)
    assert [client.name for client in result.clients] == NAMES
    for name in ("clients.csv", "origins.csv"):
        with (folder / name).open(newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    print_summary(result, folder)
    printed = capsys.readouterr().out
    assert "[bold]$a_$\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_the_page_quotes_no_text_and_can_leave_out_tokens(folder, tmp_path):
    shutil.copy(folder / "result.json", tmp_path)
    page, tokens = (
        (folder / "report.html").read_text(),
        pd.read_csv(folder / "origins.csv").tokens.dropna(),
    )
    assert not any(text[:30] in page for text in reviews().text)
    assert all(token in page for token in tokens)
    cli.app(["report", str(tmp_path), "--no-tokens"], standalone_mode=False)
    assert max(tokens, key=len) not in (tmp_path / "report.html").read_text()


def test_a_saved_run_loads_whole_and_plots(folder):
    result = fedinspect.load(folder)
    assert result.to_frame("rounds").shape[0] == 3
    assert result.model(result.model.encode(["a superb film"])).shape == (1, 2)
    for name in ("training", "scores", "rounds", "roc", "p-values", "spread"):
        assert result.plot(name)._repr_svg_().startswith("<svg")


def test_in_a_browser_with_a_thousand_origins(folder, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not browser:
        pytest.skip("needs Chromium")
    result = fedinspect.load(folder)
    result.inspection.origins = (result.inspection.origins * 13)[:1000]
    result.save(tmp_path)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser, args=["--disable-quic"]).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "report.html").as_uri())
        assert (page.title(), len(requests), errors) == ("fedinspect report", 1, [])
        assert page.locator("#clients td:first-child").first.text_content() == NAMES[0]
        assert page.locator("#origins td:first-child").first.text_content().startswith("=<b>")
        page.locator("#origins th", has_text="score").click()
        scores = list(map(float, page.locator("#origins td:nth-child(2)").all_text_contents()))
        assert len(scores) == 1000
        assert scores == sorted(scores)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("#origins tbody tr").first.bounding_box()["height"] < 60
        assert len(re.findall(rb"/Type /Page\b", page.pdf())) > 10
