"""Finding one's way in a run's page and a sweep's report. The run is from Hebrew to English, and
so briefly trained that a wider beam finds other translations."""

import random
import shlex
import shutil

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import jaxmt
from tests.helpers import TINY
from tests.reports.browser import editing_data

pytestmark = [pytest.mark.pages, pytest.mark.slow]

ENGLISH = {"כלב": "dog", "חתול": "cat", "רואה": "sees", "דג": "fish", "גדול": "big", "אדום": "red"}
NAMED = "John Smith רואה", "דוד בן sees"  # Each begins with a name in the other script.
URL = "https://example.org/" + "a-long-path/" * 12
LONG = " ".join([*ENGLISH] * 4)
SOURCES = [NAMED[0], LONG, f"כלב {URL} Café", f"{URL} " + "see " * 23]
TARGETS = [NAMED[1], "big dog", f"dog {URL}", f"dog {URL}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The sweep's folder. Every test sentence begins with a foreign name."""
    folder, data = tmp_path_factory.mktemp("hebrew"), tmp_path_factory.mktemp("data")
    settings, rng = {"data.source_lang": "he", "data.target_lang": "en"}, random.Random(0)
    for split, count in ("train", 200), ("dev", 14), ("test", 6):
        lines = [rng.sample([*ENGLISH], rng.randint(2, 5)) for _ in range(count)]
        names = [f"{x} " for x in NAMED] if split == "test" else ["", ""]
        for language, name, words in ("he", names[0], str), ("en", names[1], ENGLISH.get):
            text = "".join(f"{name}{' '.join(map(words, line))}\n" for line in lines)
            (data / f"{split}.{language}").write_text(text, "utf-8")
        settings[f"data.{split}"] = str(data / split)
    (data / "rows.py").write_text("def get_config(): return {}\ndef sweep(add): add('only', {})")
    settings |= {"train.steps": 25, "decode.beam_size": 1}
    jaxmt.sweep(data / "rows.py", folder, TINY | settings)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return jaxmt.inspect(folder / "only/seed-1")


def written(html, tmp_path_factory):
    (page := tmp_path_factory.mktemp("page") / "page.html").write_text(html, "utf-8")
    return page


@pytest.fixture(scope="module")
def forced_page(run, tmp_path_factory):
    return written(run.html(SOURCES, TARGETS, nbest=1), tmp_path_factory)


@pytest.fixture(scope="module")
def dev_page(run, tmp_path_factory):
    return written(run.html(nbest=2), tmp_path_factory)


@pytest.fixture(scope="module")
def report_page(folder, tmp_path_factory):
    """It has a row of another system, and lies outside the sweep's folder."""
    output = tmp_path_factory.mktemp("report")
    (output / "other.txt").write_text(f"{NAMED[1]} dog cat\n" * 6, "utf-8")
    report = jaxmt.report(folder, systems={"other": output / "other.txt"})
    return report.write(output=output / "report") / "report.html"


def directions(browser, selector):
    return browser.each(selector, "getComputedStyle(x).direction")


def test_the_runs_languages_set_the_direction_of_its_page(forced_page, browser):
    with browser.showing(forced_page):
        assert np.argsort(browser.lefts("#source > span")).tolist() == [2, 0, 1]
        assert np.argsort(browser.lefts("#map thead span")).tolist() == [2, 1, 0]
        assert np.argsort(browser.lefts("#target > span")).tolist() == [1, 0, 2, 3]
        assert browser.each("#sentence option")[0] == f"1: \u2067{NAMED[0]}\u2069"
        browser.each("#points .own", "x.ariaLabel.startsWith('John') && x.focus()")
        assert directions(browser, "#tip div")[0] == "rtl"


def test_they_set_the_direction_of_the_report_and_the_figures(report_page, run, browser):
    with browser.showing(report_page):
        assert directions(browser, ".map") == ["rtl", "rtl"]
        assert directions(browser, "#example dd") == ["rtl", "ltr", "ltr", "ltr"]
        assert directions(browser, "#differences dd")[:4] == ["rtl", "ltr", "ltr", "ltr"]
    with browser.showing(report_page.parent / "report.runs/only/seed-1.html"):
        assert directions(browser, "#source, #target") == ["rtl", "ltr"]
    assert run.plot_attention(*NAMED).axes[0].xaxis_inverted()


@pytest.mark.parametrize(
    ("sentence", "forwards", "back"),
    [(1, Keys.LEFT, Keys.RIGHT), (3, Keys.RIGHT, Keys.LEFT)],
    ids=["rtl", "ltr"],
)
def test_the_focus_stays_in_view_in_a_wide_map(sentence, forwards, back, forced_page, browser):
    with browser.showing(forced_page), browser.narrowed():
        Select(browser.one("#sentence")).select_by_index(sentence)
        browser.tab_to("#map th")
        browser.press(Keys.DOWN, *[forwards] * 23)
        assert browser.each("#map .scroll", "Math.abs(x.scrollLeft)")[0] > 100
        for _ in range(24):
            assert browser.sees(":focus") == [True]
            browser.press(back)


def test_the_focus_stays_in_view_in_a_wide_table(report_page, browser):
    with browser.showing(report_page), browser.narrowed():
        browser.tab_to(".runs a")
        browser.execute_script("document.querySelector('.seeds circle').focus()")
        browser.settle()
        assert browser.sees(":focus") == [True] and not browser.each(".cut :focus")


def test_a_very_long_word_leaves_room_for_the_cells(forced_page, browser):
    with browser.showing(forced_page), browser.narrowed():
        Select(browser.one("#sentence")).select_by_index(2)
        browser.reach("#map")
        assert all(browser.sees("#map td")) and browser.each("#map", "x.offsetHeight")[0] < 300
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        tips = {"thead th:nth-child(3)": URL, "tbody tr:nth-child(2) th": URL, "tbody th": ""}
        for word, tip in tips.items():
            browser.point_at(f"#map {word}")
            assert browser.tip() == tip


def test_the_mapped_translation_is_marked_in_a_list_from_a_wider_beam(dev_page, browser):
    places = set()
    with browser.showing(dev_page):
        for number in range(10):
            Select(browser.one("#sentence")).select_by_index(number)
            mapped = browser.each("#target > span")[:-1]
            listed = browser.each("#nbest td:first-child")
            assert browser.each("#nbest .mapped") == [" ".join(mapped)]
            places.add(place := listed.index(" ".join(mapped)))
            assert len(listed) == max(2, place + 1)
            assert ("beam of 1" in browser.one("#not-first").text) == bool(place)
    assert {0, 2} <= places


def test_a_given_translation_is_not_taken_for_the_models_best(forced_page, browser):
    with browser.showing(forced_page):
        assert len(browser.each("#nbest tr")) == 1 and not browser.each("#nbest .mapped")
        assert "the given translation" in browser.one("#not-first").text


def test_a_step_that_does_not_exist_has_no_weights(forced_page, report_page, browser, tmp_path):
    last = "tbody tr:last-child td:not(.probability)"
    with browser.showing(forced_page):
        for step, count in ("emit", 0), ("read", 3):
            Select(browser.one("#alignment")).select_by_value(step)
            assert len(browser.each("#map .absent")) == count
        browser.point_at(f"#map {last}")
        assert browser.tip() == "</s> ← John: no step reads this word"
    with editing_data(report_page, tmp_path / "report.html") as data:
        data["maps"][0]["shift"] = 1
    with browser.showing(tmp_path / "report.html"):
        browser.point_at(f"#two-maps {last}")
        assert browser.tip() == "</s> ← John: no step reads this word"


def test_a_brief_pages_command_works_and_both_pages_link_to_the_report(
    folder, browser, printed, tmp_path, monkeypatch
):
    moved = shutil.copytree(folder, tmp_path / "moved")
    report = jaxmt.report(moved).write() / "report.html"
    page = moved / "report.runs/only/seed-1.html"

    def follow_the_link():
        browser.one("nav a").click()
        browser.one("#table")
        assert browser.current_url == report.as_uri()

    with browser.showing(page, report):
        assert "in the sweep's folder" in browser.one("p.notice").text
        program, *arguments = shlex.split(browser.one("p.notice code").text)
        follow_the_link()
    monkeypatch.chdir(moved)
    printed(*arguments)
    with browser.showing(page, report):
        assert program == "jaxmt" and len(browser.each("#sentence option")) == 10
        follow_the_link()


def test_the_advice_does_not_lead_to_another_report(report_page):
    page = (report_page.parent / "report.runs/only/seed-1.html").read_text("utf-8")
    assert "add <code>--pages</code> to the" in page and "sweep report ." not in page


@pytest.mark.parametrize(("page", "where"), [("forced_page", "#map"), ("report_page", "#maps")])
def test_a_lit_word_is_cleared_by_escape_or_a_second_tap(page, where, browser, request):
    first, second = (f"{where} tbody tr:nth-child({row}) th" for row in (1, 2))

    def lit():
        tinted = browser.each(f"{where} thead th", "x.style.backgroundColor")
        assert any(tinted) == bool(words := browser.each(f"{where} .pointed"))
        return words

    with browser.showing(request.getfixturevalue(page)):
        for word, expected in (first, ["דוד"]), (first, []), (first, ["דוד"]), (second, ["בן"]):
            browser.tap(word)
            assert lit() == expected
        browser.execute_script("document.querySelector('select').focus({preventScroll: true})")
        browser.press(Keys.ESCAPE)
        assert not lit()
        for expected in ["דוד"], []:
            browser.reach(first).click()
            assert lit() == expected
        browser.press(Keys.ENTER)
        assert lit() == ["דוד"]


def test_dots_with_a_map_stand_out_lie_on_top_and_can_be_chosen(dev_page, browser):
    with browser.showing(dev_page), browser.narrowed():
        mapped = {x.partition("\u2067")[2][:-1] for x in browser.each("#sentence option")}
        looks = "[x.ariaLabel, x.role, x.r.baseVal.value, getComputedStyle(x).cursor]"
        dots = browser.each("#points .dot", looks)
        plain, choosable = dots[: -len(mapped)], dots[-len(mapped) :]
        assert {text for text, *_ in choosable} == mapped
        assert {tuple(x[1:]) for x in choosable} == {("button", 5.5, "pointer")}
        assert {tuple(x[1:]) for x in plain} == {("img", 3.5, "auto")}
        browser.tap("#points .dot:nth-last-child(2)")
        assert browser.each("#source > span") == dots[-1][0].split()
        assert browser.sees("#points .dot")[-1]


def test_the_dots_can_be_searched_by_text(forced_page, browser):
    def search(text):
        browser.one("#search").send_keys(Keys.ESCAPE, text)
        return browser.each("#points .dot:not(.faded)", "x.ariaLabel")

    with browser.showing(forced_page):
        everything = search("")
        assert not browser.each("#found li") and not search("<b>.*")
        assert browser.one("#found-count").text == f"0 of {len(everything)}"
        assert search("CAFE כֶּלֶב") == [SOURCES[2]] == browser.each("#found button")
        browser.one("#found button").click()
        assert browser.each("#source > span") == SOURCES[2].split()
        assert browser.one("#chosen-line").text == "3" and not browser.is_wider_than(390)

        found = search("דג")
        assert found == [x for x in everything if "דג" in x] and len(found) < len(everything)
        assert browser.each("#found button") == [LONG] == browser.each("#found li")[:1]
        reached = set()
        for key in Keys.TAB, *[Keys.RIGHT] * len(found):
            browser.press(key)
            reached.update(browser.each(".dot:focus", "x.ariaLabel"))
        assert reached == set(found) and search("") == everything
