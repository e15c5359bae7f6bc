"""The run pages of Transformers, language models, recordings and images, in a browser. The runs
are those that the first release stored."""

import re

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import jaxmt
from jaxmt.config.merging import merge
from jaxmt.inspection.pages import heads, run_page
from tests.helpers import read_json
from tests.release import outputs
from tests.release.test_folders import unpack

pytestmark = pytest.mark.slow


def written(run, *sentences):
    (page := run.parent / "page.html").write_text(jaxmt.inspect(run).html(*sentences), "utf-8")
    return page


def case(name):
    return read_json(outputs.FOLDERS / f"{name}.json")


def head_map(browser, shape):
    return np.reshape(browser.opacities("#head-map td"), shape)


def test_every_layer_and_head_of_a_transformer(browser, tmp_path, monkeypatch):
    run, sources = unpack("transformer", tmp_path), case("transformer")["sources"][:2]
    trace = jaxmt.load(run).trace(sources, heads=True)[0]
    kinds = {"Encoder": "encoder.{}.self", "Decoder": "decoder.{}.self"}
    kinds["Decoder to source"] = "decoder.{}.source"
    monkeypatch.setattr(heads, "MOST_WEIGHTS", sum(x.size for x in trace.heads.values()))
    with browser.showing(written(run, sources)):
        names = browser.each("#layers button", "x.ariaLabel")
        assert len(names) == sum(map(len, trace.heads.values()))
        assert names == browser.each("#head option")
        for number, name in enumerate(names):
            kind, layer, head = re.fullmatch(r"(.*), layer (\d+), head (\d+)", name).groups()
            module = kinds[kind].format(f"layers.{int(layer) - 1}") + "_attention"
            expected = trace.heads[module][int(head) - 1]
            browser.find_elements("css selector", "#layers button")[number].click()
            assert head_map(browser, expected.shape) == pytest.approx(expected, abs=0.005)
        assert not browser.is_wider_than(390) and not browser.one("#no-heads").is_displayed()
        Select(browser.one("#sentence")).select_by_index(1)
        assert browser.one("#no-heads").is_displayed() and not browser.each("#head-map td")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_chosen_heads_map_is_named_and_in_view_beside_its_thumbnail(width, browser, tmp_path):
    run, words = unpack("transformer", tmp_path), " ".join(case("transformer")["sources"]).split()
    page = written(run, [" ".join((words * 60)[:60])], [" ".join((words * 9)[:9])])
    with browser.showing(page), browser.narrowed(width):
        browser.tab_to("#layers button")
        browser.reach("#by-head #layers")
        for move in *[Keys.DOWN] * 5, Keys.RIGHT, *[Keys.UP] * 5:
            browser.press(move)
            before = browser.each(":focus", "x.getBoundingClientRect().top")[0]
            browser.press(Keys.ENTER)
            assert browser.each("#head-name") == browser.each(":focus", "x.ariaLabel")
            assert browser.sees(":focus, #head-name") == [True, True]
            assert browser.sees("#head-map td")[0]
            assert abs(browser.each(":focus", "x.getBoundingClientRect().top")[0] - before) < 200


def test_a_language_models_tokens_and_heads(browser, tmp_path):
    run, known = unpack("lm_transformer", tmp_path), case("lm_transformer")["targets"][0].split()[0]
    lines, model = [f"{known} Zorblat {known}", "שלום עולם"], jaxmt.load(run)
    scored = model.token_log_probs(lines, independent=True)[0]
    last = list(model.heads(lines)[0].values())[-1][-1]
    assert last.sum(axis=1) == pytest.approx(1, abs=1e-5) and not np.triu(last, 1).any()
    with browser.showing(written(run, lines)):
        browser.tab_to("#tokens .sentence > span")
        assert browser.tip() == f"p = {np.exp(scored[0][1]):.2g}"
        browser.press(Keys.RIGHT)
        assert browser.tip().startswith(f"p(<unk>) = {np.exp(scored[1][1]):.2g}")
        assert np.argsort(browser.lefts("#tokens p:nth-of-type(2) > span")).tolist() == [2, 1, 0]
        assert len(browser.each("#samples p")) == 5
        browser.one("#head").send_keys(Keys.END)
        assert head_map(browser, (4, 4)) == pytest.approx(last, abs=0.005)
        assert browser.each("#head-map thead span") == ["</s>", *lines[0].split()]
        is_absent = browser.each("#head-map td", "x.matches('.absent')")
        assert is_absent == np.triu(np.ones((4, 4), bool), 1).ravel().tolist()
        assert not browser.is_wider_than(390)


def test_heads_past_the_limit_are_left_out_and_the_score_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "MOST_WEIGHTS", 10)
    page = jaxmt.inspect(unpack("transformer", tmp_path)).html(case("transformer")["sources"][:1])
    assert heads.TOO_LONG in page and '"layers"' not in page.partition("<script>")[0]
    config = jaxmt.default_config()
    config.decode.update(length_penalty=0.6, coverage_penalty=0.2)
    assert "log p / ((5 + length) / 6)^0.6 + 0.2 × Σ" in run_page._explain_nbest_score(config)
    config = merge(config, {"decode.mbr": "beam"})
    assert "chrF" in run_page._explain_nbest_score(config)


@pytest.mark.parametrize("name", ["speech", "captioning"])
def test_recordings_and_images(name, browser, tmp_path):
    run, inputs = unpack(name, tmp_path), unpack("inputs", tmp_path).parent
    sources = outputs.moved(case(name)["sources"][:3], inputs)
    with browser.showing(written(run, sources)), browser.in_the_dark():
        assert browser.each("#pictures summary bdi:last-child") == jaxmt.load(run).translate(
            sources
        )
        assert set(browser.each(".picture", "getComputedStyle(x).filter")) == {"none"}
        browser.tab_to("#pictures details:last-child summary")
        browser.press(Keys.ENTER)
        assert all(browser.each("#pictures details", "x.open")) and not browser.is_wider_than(390)
