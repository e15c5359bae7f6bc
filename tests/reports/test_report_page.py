"""report.html in a browser: of real results, of outside systems alone, and of over thirty rows with
made-up scores and with failed and pending trials."""

import dataclasses
import math
import re
import shutil

import pypdfium2
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import jaxmt
from jaxmt.store.results import TrialResult
from jaxmt.store.run_folder import RunFolder
from tests.reports.test_display import FROZEN
from tests.reports.test_findings import make
from tests.reports.test_outside_systems import damaged, sentences, write

pytestmark = [pytest.mark.pages, pytest.mark.slow]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    grid = {"train.learning_rate": [0.01, 0.02, 0.03, 0.04]}
    folder = make(tmp_path_factory.mktemp("large"), grid=grid)
    for path in folder.glob("*/seed-*"):
        stored = RunFolder(path).scored_sentences("test")
        own = [f"{path.parent.name} {line}" for line in range(1, len(stored.sources) + 1)]
        RunFolder(path).write_sentences("test", dataclasses.replace(stored, hypotheses=own))
    pending, failed = sorted(folder.glob("global-dot*/seed-3"))[:2]
    shutil.rmtree(pending)
    RunFolder(failed).write_result(TrialResult.failure("the disk was full"))
    return jaxmt.report(folder)


@pytest.fixture(scope="module")
def page(report):
    return report.write() / "report.html"


@pytest.fixture(scope="module")
def tuned_page(tmp_path_factory):
    report = jaxmt.report(FROZEN / "luong_tuned.results.json.gz")
    return report.write(output=tmp_path_factory.mktemp("tuned") / "report") / "report.html"


def test_the_first_screen_has_the_answer_and_the_contents_name_every_section(tuned_page, browser):
    bottom = "x.getBoundingClientRect().bottom"
    with browser.showing(tuned_page):
        with browser.narrowed(1280):
            assert max(browser.each("#lead, #findings, #contents", bottom)) < 800
        with browser.narrowed(390):
            assert browser.each("#lead", bottom)[0] < 800
        assert browser.each("#contents a", "x.hash.slice(1)") == browser.each(
            "h2", "x.parentNode.id"
        )


def test_outside_systems_alone_have_a_page_and_can_be_compared(browser, printed, tmp_path):
    references = sentences(60, seed=1)
    outputs = {"good": damaged(references, 0.1), "bad": damaged(references, 0.6)}
    files = [write(tmp_path / f"{name}.txt", lines) for name, lines in outputs.items()]
    reference, folder = write(tmp_path / "ref.txt", references), tmp_path / "out"
    shown = printed("evaluate", "--hyp", *files, f"--ref={reference}", f"--output={folder}")
    with browser.showing(folder / "report.html"):
        assert not re.search("[Ss]eeds|±", shown + browser.one("#table").text)
        assert "95% interval" in browser.one("#verdict").text and browser.each("#lead img")
        line = int(browser.each("#differences dt")[0].removeprefix("Line ")) - 1
        expected = [references[line], outputs["good"][line], outputs["bad"][line]]
        assert browser.each("#differences dd")[1:4] == expected


def test_findings_and_warnings_come_first_and_unfolded(page, report, browser):
    with browser.showing(page):
        assert browser.each("section", "x.id")[:4] == ["findings", "warnings", "table", "grid"]
        assert browser.each("#findings p") == report.data["findings"]
        assert "seed 3 failed: the disk was full" in browser.one("#warnings").text
        assert "seed 3 not finished" in browser.one("#missing").text
        assert not browser.each("details") and len(browser.each("#table tbody tr")) == 32
        browser.tab_to(".seeds circle")
        browser.press(Keys.DOWN, Keys.RIGHT)
        assert browser.tip() == f"seed 2: {report.data['rows'][1]['bleu']['values'][1]:.2f}"


def test_any_two_rows_can_be_compared_and_back_keeps_them(page, report, browser):
    names = [report.data["rows"][number]["name"] for number in (29, 5)]
    expected = report.differences(*names, count=5)
    pair = report.table.pair(*names)
    with browser.showing(page):
        for control, name in zip(("#first", "#second"), names, strict=True):
            Select(browser.one(control)).select_by_value(name)
        browser.get("about:blank")
        browser.back()
        assert browser.each("#first, #second", "x.value") == names
        verdict = browser.one("#verdict").text
        assert all(f"{abs(x):.1f}" in verdict for x in (pair.difference, pair.low, pair.high))
        texts = [(x["source"], x["reference"], *x["translations"]) for x in expected]
        assert browser.each("#differences dd") == [text for own in texts for text in own]
        Select(browser.one("#first")).select_by_value(names[1])
        assert "two different" in browser.one("#verdict").text
        assert not browser.each("#differences dd")


def test_on_a_phone_a_rows_name_stays_beside_its_scores(page, browser):
    edges = "[x.getBoundingClientRect().left, x.getBoundingClientRect().right]"
    with browser.showing(page), browser.narrowed():
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        browser.each(".scroll", "x.scrollLeft = 300")
        assert browser.each("#table .scroll", "x.scrollLeft") == [300]
        for left, right in browser.each(".figures tr > :first-child", edges):
            assert 0 <= left < right < 390 / 2


# Whether each cell that can be read shows all of its text, beside the names and within the table.
IS_WHOLE = """
const range = document.createRange(), name = x.parentNode.cells[0].getBoundingClientRect();
range.selectNodeContents(x);
const { left, right } = range.getBoundingClientRect();
const edge = x.closest(".scroll").getBoundingClientRect().right;
const isUnseen = getComputedStyle(x).opacity === "0" || right <= name.right || left >= edge;
return isUnseen ? null : left >= name.right - 1 && right <= edge + 1;
"""


def test_on_a_phone_no_cell_is_partly_shown_and_each_can_be_reached(tuned_page, browser):
    cells, seen = "#table td:not(:first-child), #pairs td:not(:first-child)", set()
    with browser.showing(tuned_page), browser.narrowed():
        for left in range(0, 1000, 15):
            browser.each(".scroll", f"x.scrollLeft = {left}")
            browser.settle()
            browser.settle()
            whole = browser.each(cells, f"{{{IS_WHOLE}}}")
            assert False not in whole
            seen |= {place for place, is_whole in enumerate(whole) if is_whole}
        assert len(seen) == len(whole) and browser.one("#table .more").is_displayed()


def test_print_has_whole_tables_in_type_of_8_points_or_more(tuned_page, browser):
    with browser.showing(tuned_page):
        document = browser.on_paper()
        assert len(browser.each("#table table")) == 1
    text = " ".join(sheet.get_textpage().get_text_range() for sheet in document)
    assert "5.9 / 19.0 / 20.9" in text and "37.0 ± 0.2" in text and "Minus" in text
    for sheet in document:
        letters = sheet.get_textpage()
        rights = (letters.get_rect(number)[2] for number in range(letters.count_rects()))
        assert max(rights, default=0) < sheet.get_width() - 25
        for words in sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_TEXT], max_depth=1):
            matrix = words.get_matrix()
            assert words.get_font_size() * math.hypot(matrix.a, matrix.b) >= 8
