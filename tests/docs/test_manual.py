"""The tutorial, run as a notebook, and the site."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import read_json, wait_until

DOCS = Path("docs").resolve()


def test_the_notebook_is_the_tutorial():
    made = runpy.run_path(str(DOCS / "site/notebook.py"))["notebook"]
    expected = made((DOCS / "tutorial.md").read_text("utf-8"))
    assert (DOCS / "tutorial.ipynb").read_text("utf-8") == expected, "`make docs` renews it"


@pytest.mark.slow
def test_the_tutorial_runs_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(DOCS / "tutorial.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    def printed(command):
        cells = [x for x in notebook.cells if x.cell_type == "code" and command in x.source]
        return ["".join(output.get("text", "") for output in cell.outputs) for cell in cells]

    clean, limited = printed("jaxmt check")
    assert "Warning" not in clean and "data.max_length" in limited
    assert " Uhr " in printed("jaxmt translate")[0]
    assert "Running 3 trials" in printed("jaxmt sweep run")[1]
    rows = {x["name"]: x for x in read_json(tmp_path / "table/report.json")["rows"]}
    assert [len(row["seeds"]) for row in rows.values()] == [3, 3, 3]
    assert rows["cosine"]["bleu"]["mean"] > rows["no-attention"]["bleu"]["mean"]
    assert "Cosine (ours)" in (tmp_path / "table/table.tex").read_text("utf-8")
    assert (tmp_path / "cosine.html").is_file()
    assert any(
        "image/png" in x.get("data", ()) for y in notebook.cells for x in y.get("outputs", ())
    )


def build(source, site):
    """By the Makefile's own command."""
    (line,) = (x for x in Path("Makefile").read_text().splitlines() if "sphinx-build" in x)
    options = [x for x in line.split() if x.startswith("--")]
    command = [sys.executable, "-m", "sphinx", *options, source, site]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    built = build(DOCS, folder := tmp_path_factory.mktemp("site"))
    assert built.returncode == 0, built.stderr
    return folder


@pytest.mark.slow
def test_a_search_for_a_settings_words_leads_to_the_setting(site, browser):
    wanted = {"beam size": "decode.beam_size", "learning rate": "train.learning_rate"}
    wanted |= {"Dropout": "model.dropout", "decode.beam_size": "decode.beam_size"}
    for query, setting in wanted.items():
        browser.get(f"{(site / 'search.html').as_uri()}?q={quote(query)}")
        wait_until(lambda: browser.each("ul.search a"))
        assert browser.each("ul.search a")[0] == setting
        browser.get(browser.each("ul.search a", "x.href")[0])
        assert browser.each(":target > h3 code") == [setting]


@pytest.mark.slow
def test_the_site_has_search_equations_and_the_api(site):
    assert "perplex" in (site / "searchindex.js").read_text("utf-8")
    assert 'id="jaxmt.Translator.translate"' in (site / "reference.html").read_text("utf-8")
    for page in site.glob("*.html"):
        text = page.read_text("utf-8")
        assert 'src="http' not in text and "<mi>\\" not in text, page.name
        assert all((site / x).is_file() for x in re.findall(r'<img[^>]* src="([^"]*)"', text))
    assert "<mfrac>" in (site / "attention.html").read_text("utf-8")


@pytest.mark.slow
def test_a_broken_link_is_an_error(tmp_path):
    (source := tmp_path / "docs").mkdir()
    shutil.copy(DOCS / "attention/toy_one.png", source)
    targets = "gone.md", "index.md#nowhere", "gone.py", "gone.png"
    links = "[a](gone.md) [b](index.md#nowhere) [c](gone.py) ![d](gone.png) ![e](toy_one.png)"
    (source / "index.md").write_text(f"# Title\n\n{links}\n")
    built = build(source, tmp_path / "site")
    assert built.returncode and "toy_one" not in built.stderr
    assert all(x.removeprefix("index.md#").removesuffix(".md") in built.stderr for x in targets)
    assert built.stderr.count("WARNING") == len(targets)
