"""A small real sweep: its report's views, and both pages in a browser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from selenium.webdriver import Keys

import jaxmt
from tests.analysis.browser import start
from tests.helpers import TINY, WORDS, read_json, write_corpus, write_pair

pytestmark = [pytest.mark.pages, pytest.mark.slow]

MARKUP = "</script><script>window.ran=1</script> <img/src=x/onerror=window.ran=1> $a_b$ &amp; =1 猫"
CONFIG = """
def get_config(): return {"model.attention.radius": 1, "sweep.baseline": "plain"}
def sweep(add):
    add("plain", {"model.attention.window": "none"})
    add("local", {"model.attention.window": "local_m"})
"""


@pytest.fixture(scope="module")
def browser():
    with start() as started:
        yield started


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Its data is deleted, and one planned seed has not begun."""
    folder, data = tmp_path_factory.mktemp("sweep"), tmp_path_factory.mktemp("data")
    settings = TINY | write_corpus(data, pairs=1000)
    sources = [" ".join((WORDS * 2)[n : n + 1 + n % 7]) for n in range(12)] + [MARKUP + " see" * 4]
    write_pair(data / "test", sources, [x if "<" in x else x.upper() for x in sources])
    links = (" ".join(f"{i}-{i}" for i in range(len(line.split()))) for line in sources)
    (data / "test.links").write_text("\n".join(links))
    (data / "rows.py").write_text(CONFIG)
    settings |= {"train.steps": 300, "train.checkpoint_every": 100, "train.keep_every": 100}
    jaxmt.sweep(data / "rows.py", folder, settings, seeds=[1])
    plan = (folder / "sweep.json").read_text()
    (folder / "sweep.json").write_text(re.sub(r'"seeds": \[\s*1', r"\g<0>, 2", plan, count=1))
    references = (data / "test.de").read_text("utf-8").splitlines()
    shutil.rmtree(data)
    return folder, sources, references


def hypotheses(folder, row):
    return (folder / row / "seed-1/eval/test.txt").read_text("utf-8").splitlines()


def alpha(colour):
    parts = re.findall(r"[\d.]+", colour)
    return float(parts[3]) if parts[3:] else float(bool(parts))


def test_bleu_by_length_and_differences_agree_with_sacrebleu(swept):
    folder, sources, references = swept
    report = jaxmt.report(folder)
    for row in report.data["rows"]:
        assert sum(bucket["sentences"] for bucket in row["by_length"]) == len(sources)
        for bucket in row["by_length"]:
            lines = zip(sources, hypotheses(folder, row["name"]), references, strict=True)
            kept = [x for s, *x in lines if bucket["from"] <= len(s.split()) <= bucket["to"]]
            ours, theirs = zip(*kept, strict=True)
            expected = sacrebleu.corpus_bleu(ours, [theirs], tokenize="none").score
            assert bucket["bleu"]["mean"] == pytest.approx(expected)

    def each(row):
        pairs = zip(hypotheses(folder, row), references, strict=True)
        return np.array([sacrebleu.sentence_bleu(a, [b], tokenize="none").score for a, b in pairs])

    gaps = abs(each("local") - each("plain"))
    found = report.differences("local", "plain", count=3)
    assert [gaps[x["line"] - 1] for x in found] == pytest.approx(sorted(gaps)[:-4:-1])
    plain, local = report.data["rows"]
    assert local["versus_baseline"]["bootstrap"]["difference"] == pytest.approx(
        local["bleu"]["mean"] - plain["bleu"]["mean"]
    )


def test_aer_and_attention_are_the_models_own(swept):
    folder, sources, references = swept
    report, model = jaxmt.report(folder), jaxmt.load(folder / "local/seed-1")
    true = [[(i, i) for i in range(len(line.split()))] for line in sources]
    expected = jaxmt.alignment_scores(model.align(sources, references), true)["aer"]
    assert [row["aer"]["mean"] for row in report.data["rows"]] == [None, pytest.approx(expected)]
    assert "| AER " in (folder / "report.md").read_text("utf-8")
    for asked, line in (None, 12), (4, 3):
        (trace,) = model.trace([sources[line]], [references[line]])
        assert report.traces(asked)["local"].attention == pytest.approx(trace.attention, abs=2e-4)
    with pytest.raises(jaxmt.InputError, match="from 1 to 13"):
        report.traces(14)
    with pytest.raises(jaxmt.InputError, match="has none"):
        jaxmt.load(folder / "plain/seed-1").align(["cats"], ["CATS"])


def test_the_report_page(swept, browser, printed):
    folder = swept[0]
    printed("sweep", "report", folder, "--baseline=local")
    for name in "scores", "lengths", "dev_perplexity", "loss", "cost", "attention":
        assert (folder / f"report.figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / f"report.figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    plain = read_json(folder / "report.json")["rows"][0]
    with browser.showing(folder / "report.html"):
        assert browser.each("#missing li") == ["plain: seed 2 not finished."]
        browser.point_at(".seeds circle")
        assert browser.one("#tip").text == f"seed 1: {plain['bleu']['mean']:.2f}"
        assert browser.each("#comparisons td")[:2] == ["plain", "local"]
        assert [x.split()[0] for x in browser.each("#maps h3")] == ["local"]
        assert browser.each("#maps thead span")[:6] == MARKUP.split()
        shown = [f"Line {x['line']}" for x in jaxmt.report(folder).differences("plain", "local")]
        assert shown and browser.each("#differences dt:first-child") == shown[:5]
        assert browser.execute_script("return window.ran") is None
        assert not browser.is_wider_than(360)


def test_the_run_page(swept, browser, printed, tmp_path):
    run, lines = swept[0] / "local/seed-1", ["the dogs see Zorblat eat fish", MARKUP]
    (tmp_path / "in").write_text("\n\n".join(lines), "utf-8")
    printed("inspect", run, f"--html={tmp_path}/page.html", f"--input={tmp_path}/in", "--nbest=3")
    model = jaxmt.load(run)
    shift = int(model.trace(lines)[0].alignment == "read")

    def drawn():
        colours = browser.each("#map td:not(.probability)", "x.style.backgroundColor")
        return np.array(list(map(alpha, colours))).reshape(-1, 6)[: -1 if shift else None]

    with browser.showing(tmp_path / "page.html"):
        trace = model.trace(lines)[0]
        assert drawn() == pytest.approx(trace.attention[shift:], abs=0.005)
        outside = browser.each("#map td:not(.probability)", "x.matches('.outside')")
        assert outside[: 6 * 6] == (~trace.visible()[shift:]).ravel().tolist()[: 6 * 6]
        assert len(browser.each("#map .centre")) == len(trace.target) - shift
        assert browser.each("#nbest td:first-child") == [x.text for x in model.nbest(lines, 3)[0]]
        replaced = model.translate(lines, replace_unk=True)[0].split()[3]
        assert browser.each("#target .unknown") == [f"<unk> → {replaced}"]

        browser.point_at("#target span:nth-child(2)")
        lit = list(map(alpha, browser.each("#source span", "x.style.backgroundColor")))
        assert lit == pytest.approx(trace.attention[1 + shift], abs=0.005)

        browser.one("#checkpoint").send_keys(Keys.HOME)
        assert browser.one("#step").text == "step 100"
        early = model.trace(lines, checkpoint=100)[0].attention
        assert drawn() == pytest.approx(early[shift:], abs=0.005)
        assert abs(early - trace.attention).max() > 0.02

        browser.one("#alignment").send_keys(Keys.HOME if shift else Keys.END)
        shift = 1 - shift
        assert drawn() == pytest.approx(early[shift:], abs=0.005)

        browser.one("#sentence").send_keys(Keys.END)
        assert browser.each("#source span") == MARKUP.split()
        browser.point_at("#points circle:last-child")
        assert browser.one("#tip").text == MARKUP
        assert browser.execute_script("return window.ran") is None
        assert not browser.is_wider_than(360)
    assert str(swept[0].parent) not in (tmp_path / "page.html").read_text("utf-8")


def test_a_forced_page_without_attention(swept, browser, tmp_path):
    page = jaxmt.inspect(swept[0] / "plain/seed-1").html(["cats eat"], ["DOGS Quux"])
    (tmp_path / "page.html").write_text(page, "utf-8")
    with browser.showing(tmp_path / "page.html"):
        assert browser.each("#target span") == ["DOGS", "Quux", "</s>"]
        assert browser.each("#target .unknown") == ["Quux"]
        assert "no attention" in browser.one("#attention .note").text


def test_runs_that_stored_no_sentences_still_get_a_page(browser, tmp_path):
    folder = shutil.copytree(Path("tests/runs/format_1/sweep"), tmp_path / "sweep")
    jaxmt.report(folder).write()
    with browser.showing(folder / "report.html"):
        assert "jaxmt sweep evaluate" in browser.one("#missing").text


def test_damaged_sentences_cost_only_their_own_views(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "sweep")
    (folder / "local/seed-1/eval/test.json").write_text('{"sour')
    plain, local = jaxmt.report(folder).data["rows"]
    assert plain["by_length"] and not local["by_length"] and local["bleu"]["mean"]
