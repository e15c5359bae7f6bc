"""A report of over thirty rows in a browser, with several seeds and with failed and pending trials.
Its scores and translations are made up."""

import dataclasses
import re
import shutil

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import jaxmt
from jaxmt.store.results import TrialResult
from jaxmt.store.run_folder import RunFolder
from tests.reports.test_findings import make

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


def test_findings_and_warnings_come_first_and_unfolded(page, report, browser):
    with browser.showing(page):
        assert browser.each("section", "x.id")[:4] == ["findings", "warnings", "missing", "table"]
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
    (test,) = (x for x in report.data["pairs"] if set(x["rows"]) == set(names))
    with browser.showing(page):
        for control, name in zip(("#first", "#second"), names, strict=True):
            Select(browser.one(control)).select_by_value(name)
        browser.get("about:blank")
        browser.back()
        assert browser.each("#first, #second", "x.value") == names
        assert (
            f"{names[0]} minus {names[1]}: {-test['difference']:+.1f} BLEU"
            in browser.one("#verdict").text
        )
        assert "After correcting for 496 pairs" in browser.one("#verdict").text
        texts = [(x["source"], x["reference"], *x["translations"]) for x in expected]
        assert browser.each("#differences dd") == [text for own in texts for text in own]
        Select(browser.one("#first")).select_by_value(names[1])
        assert "two different" in browser.one("#verdict").text
        assert not browser.each("#differences dd")


def test_on_a_phone_a_rows_name_stays_beside_its_scores(page, browser):
    edges = "[x.getBoundingClientRect().left, x.getBoundingClientRect().right]"
    with browser.showing(page), browser.narrowed():
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        browser.execute_script("every('.scroll').forEach((x) => (x.scrollLeft = 300))")
        assert browser.each("#table .scroll", "x.scrollLeft") == [300]
        for left, right in browser.each(".figures tr > :first-child", edges):
            assert 0 <= left < right < 390 / 2


def test_print_has_whole_tables(page, report, browser):
    with browser.showing(page):
        document = browser.on_paper()
    text = " ".join(sheet.get_textpage().get_text_range() for sheet in document)
    assert "Verdict: by BLEU" in text and "Minus" in text
    assert len(re.findall(r"5\.9 / 19\.0 / 20\.9 (?:may be best|best|worse)", text)) == 4
    for sheet in document:
        letters = sheet.get_textpage()
        rights = (letters.get_rect(number)[2] for number in range(letters.count_rects()))
        assert max(rights, default=0) < sheet.get_width() - 25
