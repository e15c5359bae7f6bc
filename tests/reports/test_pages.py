"""A small real sweep: its report's views, and both pages in a browser."""

import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import jaxmt
from jaxmt.reports import pages as report_pages
from jaxmt.store.ownership.written import WrittenFiles
from tests.helpers import TINY, WORDS, read_json, write_corpus, write_pair
from tests.reports.browser import editing_data

pytestmark = [pytest.mark.pages, pytest.mark.slow]

MARKUP = "</script><script>window.ran=1</script> <img/src=x/onerror=window.ran=1> $a_b$ &amp; =1 猫"
CONFIG = """
def get_config(): return {"model.attention.radius": 1, "sweep.baseline": "plain"}
def sweep(add):
    add("plain", {"model.attention.window": "none"})
    add("local", {"model.attention.window": "local_m"})
"""
LINES = ["the dogs see Zorblat eat fish", MARKUP, "cats see שלום עולם eat 猫", "שלום עולם טוב"]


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
    settings |= {"train.steps": 300, "train.checkpoint_every": 100, "train.snapshots": "20"}
    jaxmt.sweep(data / "rows.py", folder, settings, seeds=[1])
    plan = (folder / "sweep.json").read_text()
    (folder / "sweep.json").write_text(re.sub(r'"seeds": \[\s*1', r"\g<0>, 2", plan, count=1))
    references = (data / "test.de").read_text("utf-8").splitlines()
    shutil.rmtree(data)
    return folder, sources, references


@pytest.fixture(scope="module")
def run_page(swept, tmp_path_factory):
    """The page of LINES, and the model that it shows."""
    page, run = tmp_path_factory.mktemp("page") / "page.html", swept[0] / "local/seed-1"
    page.write_text(jaxmt.inspect(run).html(LINES, nbest=3), "utf-8")
    return page, jaxmt.load(run)


def drawn(browser, columns, where="#map"):
    """A cell outside the window has a pattern and no colour."""
    return np.reshape(browser.opacities(f"{where} td:not(.probability)"), (-1, columns))


def by_word(trace):
    """The weights that stand beside each target word."""
    shift = int(trace.alignment == "read")
    return np.pad(trace.attention[shift:], [(0, shift), (0, 0)])


def hypotheses(folder, row):
    return (folder / row / "seed-1/eval/test.txt").read_text("utf-8").splitlines()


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
    assert local["versus_baseline"]["difference"] == pytest.approx(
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
    names = "differences", "flops", "scores", "lengths", "dev_perplexity", "loss"
    for name in *names, "attention":
        assert (folder / f"report.figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / f"report.figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    plain = read_json(folder / "report.json")["rows"][0]
    with browser.showing(folder / "report.html"):
        assert browser.each("#missing li") == ["plain: seed 2 not finished."]
        browser.point_at(".seeds circle")
        assert browser.one("#tip").text == f"seed 1: {plain['bleu']['mean']:.2f}"
        assert browser.each("#table td:nth-child(4)")[1] == "baseline"
        assert [x.split()[0] for x in browser.each("#maps h3")] == ["local"]
        assert browser.each("#maps thead span")[:6] == MARKUP.split()
        shown = [f"Line {x['line']}" for x in jaxmt.report(folder).differences("plain", "local")]
        assert shown and browser.each("#differences dt:first-child") == shown[:5]
        assert "no intervals" in browser.one("#lead").text
        assert browser.execute_script("return window.ran") is None
        assert not browser.is_wider_than(360)


def test_the_report_compares_attention_and_takes_the_keyboard(swept, browser):
    report = jaxmt.report(swept[0])
    trace = report.traces()["local"]
    with browser.showing(report.write() / "report.html"):
        Select(browser.one("#first")).select_by_value("plain")
        Select(browser.one("#second")).select_by_value("local")
        first, second = browser.each("#two-maps h3")
        assert first == "plain (no attention)" and second.startswith("local")
        weights = drawn(browser, len(trace.source), "#two-maps")
        assert weights == pytest.approx(by_word(trace), abs=0.005)
        own = [hypotheses(swept[0], row)[12] for row in ("plain", "local")]
        assert browser.each("#example dd")[2:] == own

        browser.tab_to("#maps th")
        assert browser.each("#maps .pointed") == trace.source[:1]
        browser.press(Keys.RIGHT, Keys.DOWN)
        assert browser.tip().startswith(f"{trace.target[0]} ← {trace.source[1]}: ")


def test_rows_link_to_brief_pages_or_to_full_ones(swept, browser, printed, tmp_path):
    printed("sweep", "report", swept[0], f"--output={tmp_path}")
    page, trace = (
        tmp_path / "report.runs/local/seed-1.html",
        jaxmt.report(swept[0]).traces()["local"],
    )
    with browser.showing(tmp_path / "report.html", page):
        assert browser.each(".runs a") == ["1", "1"]
        browser.one("#table tbody tr:nth-child(2) a").click()
        assert browser.title == "local/seed-1" and "--pages" in browser.one("p.notice").text
        assert drawn(browser, len(trace.source)) == pytest.approx(by_word(trace), abs=0.005)
    printed("sweep", "report", swept[0], f"--output={tmp_path}", "--pages")
    stale = tmp_path / "report.runs/gone/seed-1.html"
    WrittenFiles(tmp_path).write("report.runs/gone/seed-1.html", b"")
    printed("sweep", "report", swept[0], f"--output={tmp_path}")
    assert not stale.parent.exists()
    with browser.showing(page):
        assert (
            len(browser.each("#sentence option")) == 9 and browser.one("#checkpoint").is_enabled()
        )
    assert str(swept[0].parent) not in page.read_text("utf-8")


def test_a_damaged_run_costs_only_its_page_and_a_map_keeps_its_step(swept, tmp_path, monkeypatch):
    folder = shutil.copytree(swept[0], tmp_path / "sweep", ignore=shutil.ignore_patterns("report*"))
    best = read_json(folder / "local/seed-1/result.json")["best_step"]
    shutil.rmtree(folder / f"local/seed-1/checkpoints/{best}")
    for path in folder.glob("plain/seed-1/checkpoints/*/weights/_METADATA"):
        path.write_text(path.read_text().replace("key_metadata", "key_metadatb"))
    page = (jaxmt.report(folder).write() / "report.html").read_text("utf-8")
    assert "plain: seed 1 has no page" in page and "report.runs/plain" not in page
    assert f'"steps":[{best}]' in (folder / "report.runs/local/seed-1.html").read_text("utf-8")

    monkeypatch.setattr(report_pages, "MOST_BRIEF", 1)
    page = (jaxmt.report(folder).write() / "report.html").read_text("utf-8")
    assert "Past 1 trials" in page and "report.runs/local/seed-1.html" in page


def test_the_run_page(swept, browser, printed, tmp_path):
    run, lines = swept[0] / "local/seed-1", LINES[:2]
    (tmp_path / "in").write_text("\n\n".join(lines), "utf-8")
    printed("inspect", run, f"--html={tmp_path}/page.html", f"--input={tmp_path}/in", "--nbest=3")
    model = jaxmt.load(run)
    trace = model.trace(lines)[0]
    shift = int(trace.alignment == "read")

    with browser.showing(tmp_path / "page.html"):
        assert drawn(browser, 6) == pytest.approx(by_word(trace), abs=0.005)
        outside = browser.each("#map td:not(.probability)", "x.matches('.outside')")
        assert outside[: 6 * 6] == (~trace.visible()[shift:]).ravel().tolist()[: 6 * 6]
        assert len(browser.each("#map .centre")) == len(trace.target) - shift
        assert browser.each("#nbest td:first-child") == [x.text for x in model.nbest(lines, 3)[0]]
        assert "no length penalty" in browser.one("#score").text
        replaced = model.translate(lines, replace_unk=True)[0].split()[3]
        assert browser.each("#target .unknown") == [f"<unk> → {replaced}"]

        browser.point_at("#target > span:nth-child(2)")
        assert browser.opacities("#source > span") == pytest.approx(by_word(trace)[1], abs=0.005)

        browser.one("#checkpoint").send_keys(Keys.HOME)
        assert browser.one("#step").text == "step 20"
        early = model.trace(lines, checkpoint=20)[0]
        assert drawn(browser, 6) == pytest.approx(by_word(early), abs=0.005)
        assert abs(early.attention - trace.attention).max() > 0.02

        browser.one("#alignment").send_keys(Keys.HOME if shift else Keys.END)
        early = dataclasses.replace(early, alignment="emit" if shift else "read")
        assert drawn(browser, 6) == pytest.approx(by_word(early), abs=0.005)

        browser.one("#sentence").send_keys(Keys.END)
        assert browser.each("#source > span") == MARKUP.split()
        browser.point_at("#points .dot:nth-last-child(2)")
        assert browser.tip().splitlines()[0] == MARKUP
        assert browser.execute_script("return window.ran") is None
        assert not browser.is_wider_than(360)
    assert str(swept[0].parent) not in (tmp_path / "page.html").read_text("utf-8")


def test_a_word_that_is_reached_by_tab_or_tapped_stays_lit(run_page, browser):
    page, model = run_page
    weights, early = (by_word(model.trace(LINES, checkpoint=x)[0]) for x in (None, 20))
    with browser.showing(page):
        browser.tab_to("#source > span:nth-child(2)")
        assert browser.opacities("#target > span") == pytest.approx(weights[:, 1], abs=0.005)
        browser.tap("#target > span:nth-child(3)")
        assert browser.opacities("#source > span") == pytest.approx(weights[2], abs=0.005)
        browser.one("#checkpoint").send_keys(Keys.HOME)
        assert browser.opacities("#source > span") == pytest.approx(early[2], abs=0.005)
        browser.tap("#map tbody tr:nth-child(2) td:nth-of-type(2)")
        assert browser.tip().split(";")[0].endswith(f"← dogs: {early[1, 1]:.3f}")
        browser.press(Keys.ESCAPE)
        assert not browser.tip()


def test_a_tooltip_follows_the_slider(run_page, browser):
    page, model = run_page
    weights = [by_word(model.trace(LINES, checkpoint=x)[0])[1, 1] for x in (None, 20)]
    with browser.showing(page):
        browser.point_at("#map tbody tr:nth-child(2) td:nth-of-type(2)")
        before = browser.tip()
        browser.each("#checkpoint", "x.focus({preventScroll: true})")
        browser.press(Keys.HOME)
        shown = [float(re.search(r": ([\d.]+)", tip)[1]) for tip in (before, browser.tip())]
    assert shown == pytest.approx(weights, abs=0.001) and abs(shown[0] - shown[1]) > 0.01


def test_right_to_left_words_are_in_reading_order_and_characters_upright(run_page, browser):
    with browser.showing(run_page[0]):
        Select(browser.one("#sentence")).select_by_index(2)
        assert np.argsort(browser.lefts("#source > span")).tolist() == [0, 1, 3, 2, 4, 5]
        turned = "[getComputedStyle(x).rotate, getComputedStyle(x).transform]"
        assert browser.each("#map thead span", turned)[-1] == ["none", "none"]

        Select(browser.one("#sentence")).select_by_index(3)
        for words in "#source > span", "#map thead span":
            assert np.argsort(browser.lefts(words)).tolist() == [2, 1, 0]
        browser.tab_to("#map thead th")
        browser.press(Keys.LEFT)
        assert browser.each("#source .pointed") == ["עולם"]


def test_figures_follow_a_scripts_direction(swept):
    run = jaxmt.inspect(swept[0] / "local/seed-1")
    mixed, hebrew = (run.plot_attention(line, "CATS").axes[0] for line in LINES[2:])
    assert hebrew.xaxis_inverted() and not mixed.xaxis_inverted()
    assert [x.get_rotation() for x in mixed.get_xticklabels()] == [90] * 5 + [0]


@pytest.mark.parametrize("pieces", [["▁יום", "▁1", "7", "▁טוב"], ["יום", "1@@", "7", "טוב"]])
def test_a_number_in_pieces_runs_left_to_right(pieces, run_page, browser, tmp_path):
    with editing_data(run_page[0], tmp_path / "page.html") as data:
        data["sentences"][3]["source"] = pieces
    with browser.showing(tmp_path / "page.html"):
        Select(browser.one("#sentence")).select_by_index(3)
        assert np.argsort(browser.lefts("#source > span")).tolist() == [3, 1, 2, 0]


def test_back_restores_the_controls_and_the_map_together(run_page, browser, tmp_path):
    (page, model), other = run_page, tmp_path / "other.html"
    other.write_text("<!DOCTYPE html><link rel='icon' href='data:,'><title>Other</title>")
    with browser.showing(page, other):
        browser.one("#sentence").send_keys(Keys.END)
        browser.one("#checkpoint").send_keys(Keys.HOME)
        browser.get(other.as_uri())
        browser.back()
        browser.settle()
        assert browser.each("#sentence, #checkpoint", "x.value") == ["3", "0"]
        assert browser.one("#step").text == "step 20"
        expected = by_word(model.trace(LINES, checkpoint=20)[3])
        assert drawn(browser, 3) == pytest.approx(expected, abs=0.005)


def test_the_chosen_sentence_is_marked_among_the_vectors(run_page, browser, tmp_path):
    place = "[x.cx.baseVal.value, x.cy.baseVal.value]"
    with editing_data(run_page[0], tmp_path / "page.html") as data:
        data["points"][0] = data["points"][-1] | {"text": "under", "sentence": None}
    with browser.showing(tmp_path / "page.html"):
        own = browser.each("#points .own", place)
        for number in 0, 2:
            Select(browser.one("#sentence")).select_by_index(number)
            assert browser.each("#chosen", place) == [own[number]]
        browser.tap("#points .dot:nth-last-child(2)")
        assert browser.each("#source > span") == LINES[3].split()
        assert browser.tip().splitlines()[:2] == [LINES[3], "under"]


def test_print_has_shaded_maps_and_folded_tables_on_white(run_page, browser):
    with browser.showing(run_page[0]), browser.in_the_dark():
        colours = "[getComputedStyle(x).backgroundColor, getComputedStyle(x).color]"
        paper, ink = (int(re.search(r"\d+", x)[0]) for x in browser.each("body", colours)[0])
        assert paper < 40 and ink > 200
        document = browser.on_paper()
        assert "open" not in browser.one("details").get_attribute("outerHTML").split(">")[0]
    pixels = np.array(document[0].render().to_pil().convert("RGB"), int)
    assert (pixels[20, 20] == 255).all()
    is_blue = (pixels[..., 2] - pixels[..., 0] > 70) & (pixels[..., 2] > 150)
    assert is_blue[: len(pixels) // 2].sum() > 300
    assert "train.snapshots 20" in " ".join(x.get_textpage().get_text_range() for x in document)


def test_forced_targets_with_and_without_attention(swept, browser, tmp_path):
    for row in "plain", "local":
        page = jaxmt.inspect(swept[0] / row / "seed-1").html(["שלום עולם"], ["DOGS שלום עולם"])
        (tmp_path / f"{row}.html").write_text(page, "utf-8")
    (trace,) = jaxmt.load(swept[0] / "plain/seed-1").trace(["שלום עולם"], ["DOGS שלום עולם"])
    with browser.showing(tmp_path / "plain.html"):
        assert browser.each("#target > span") == ["DOGS", "שלום", "עולם", "</s>"]
        assert browser.each("#target .unknown") == ["שלום", "עולם"]
        assert "no attention" in browser.one("#attention .note").text
        browser.point_at("#map tbody tr:nth-child(2) .probability")
        assert browser.tip().startswith(f"p(<unk>) = {np.exp(trace.log_probs[1]):.3f}")
        browser.point_at("#map tbody tr:nth-child(1) .probability")
        assert browser.tip().startswith("p(DOGS) = ")
    with browser.showing(tmp_path / "local.html"):
        browser.point_at("#map tbody tr:nth-child(2) td:nth-of-type(2)")
        assert browser.each("#tip bdi")[:2] == ["שלום", "עולם"]
        target, source, _ = browser.lefts("#tip bdi")
        assert target < source  # so the arrow between them still points at the target


def test_runs_that_stored_no_sentences_still_get_a_page(browser, tmp_path):
    folder = shutil.copytree(Path("tests/store/format_1/sweep"), tmp_path / "sweep")
    jaxmt.report(folder).write()
    with browser.showing(folder / "report.html"):
        assert "jaxmt sweep evaluate" in browser.one("#missing").text


def test_damaged_sentences_cost_only_their_own_views(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "sweep")
    (folder / "local/seed-1/eval/test.json").write_text('{"sour')
    plain, local = jaxmt.report(folder).data["rows"]
    assert plain["by_length"] and not local["by_length"] and local["bleu"]["mean"]
