"""WMT's SGML, and Moses tokenisation."""

import gzip

import pytest

import jaxmt
from jaxmt.data import prepared, user_files
from jaxmt.runtime.errors import InputError
from jaxmt.text import links, pretokenize
from jaxmt.text.lines import MAX_LINE_BYTES, Text
from tests.helpers import newstest, write_pair

SGML = """<srcset setid="mine" srclang="any">
<doc docid="1"><p>
<seg id="1">Fish & chips &amp; "peas" </seg>
</p>

<SEG id=2>1 < 2 &quot;always&quot;</SEG>
</doc></srcset>"""


def test_sgml_gives_its_segments_however_it_was_saved(tmp_path):
    saved = b"\xef\xbb\xbf" + SGML.replace("\n", "\r\n").encode()
    (tmp_path / "mine-src.en.sgm").write_text(SGML)
    (tmp_path / "mine-ref.de.sgm.gz").write_bytes(gzip.compress(saved))
    split = user_files.from_files(str(tmp_path / "mine"), ("en", "de")).read()
    assert split.sources == split.targets == ['Fish & chips & "peas"', '1 < 2 "always"']
    loud = (tmp_path / "mine-ref.de.sgm.gz").rename(tmp_path / "MINE.SGM.GZ")
    assert list(Text.file(loud)) == split.targets


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<doc>\n<seg>cut off\n</seg>", "line 2: expected one whole"),
        ("<seg>a</seg><seg>b</seg>", "line 1: expected one whole"),
        ("plain text", "no <seg> lines"),
        ("<seg>a</seg>\n" + "x" * (MAX_LINE_BYTES + 1), "line 2: longer than the limit"),
    ],
    ids=["open", "two", "none", "long"],
)
def test_what_is_not_a_segment_per_line_is_refused(tmp_path, content, message):
    (tmp_path / "x.sgm").write_text(content)
    with pytest.raises(InputError, match=message):
        list(Text.file(tmp_path / "x.sgm"))


def test_newstest2014s_sgml_equals_its_plain_text():
    sgml, plain = (
        user_files.from_files(str(newstest() / name), ("en", "de")).read()
        for name in ("newstest2014-deen", "newstest2014")
    )
    assert len(sgml.sources) == 3003
    for ours, theirs in (sgml.sources, plain.sources), (sgml.targets, plain.targets):
        assert [line.split() for line in ours] == [line.split() for line in theirs]


@pytest.mark.parametrize("parallel_from", [100, 1])
def test_moses_keeps_case_and_lines_and_follows_the_language(tmp_path, monkeypatch, parallel_from):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(prepared, "MOSES_PARALLEL_FROM", parallel_from)
    monkeypatch.setattr(prepared, "MOSES_BLOCK", 2)
    english = ['"Mr. Li isn\'t in R&D," he said.', "", "It costs $3.50."]
    texts = Text("mine.en", english), Text("mine.de", ["Am 3. Mai, bzw. nie.", "", "Ja!"])
    source, target = prepared.moses_tokenized(texts, ["en", "de"])
    assert list(source) == ['" Mr. Li isn \'t in R & D , " he said .', "", "It costs $ 3.50 ."]
    assert (list(target), target.origin) == (["Am 3. Mai , bzw. nie .", "", "Ja !"], "mine.de")


@pytest.mark.slow
def test_a_moses_run_takes_and_gives_raw_text_and_is_scored_on_tokens(tiny, tmp_path):
    prefix = write_pair(tmp_path / "raw", ["Cats, dogs!"] * 8, ["Katzen, Hunde!"] * 8)
    settings = {"data.train": prefix, "data.dev": "", "data.test": prefix, "data.tokenize": "moses"}
    result = jaxmt.train(tiny | settings, tmp_path / "run", {"train.steps": 40})
    assert (result["test"]["tokens"], result["test"]["bleu"]) == (8 * 5, pytest.approx(100))
    assert (tmp_path / "run/eval/test.txt").read_text().startswith("Katzen , Hunde !\n")
    translator = jaxmt.load(tmp_path / "run")
    assert translator.translate(["Cats, dogs!"]) == ["Katzen, Hunde!"]
    assert translator.score(["Cats, dogs!"], ["Katzen, Hunde!"]).tokens == 5


@pytest.mark.slow
def test_hyphens_are_split_on_request_in_files_and_input_and_joined_in_output(tiny, tmp_path):
    source, target = "A well-known 2-1 - so-", "Ein E-Mail-Text ist da"
    prefix = write_pair(tmp_path / "raw", [source] * 8, [target] * 8)
    for split, tokens in (False, source), (True, "A well @-@ known 2 @-@ 1 - so-"):
        (text,) = prepared.moses_tokenized([Text("x", [source])], ["en"], split)
        assert list(text) == [tokens]

    settings = {"data.train": prefix, "data.dev": "", "data.test": prefix}
    settings |= {"data.split_hyphens": True, "train.steps": 60}
    with pytest.raises(InputError, match="set data.tokenize=moses"):
        jaxmt.train(tiny | settings, tmp_path / "run")
    result = jaxmt.train(tiny | settings, tmp_path / "run", {"data.tokenize": "moses"})
    assert result["test"]["tokens"] == 8 * 9
    translator = jaxmt.load(tmp_path / "run")
    assert translator.translate([source]) == [target]
    scores = translator.score([source], [target])
    assert (scores.tokens, scores.perplexity) == (9, pytest.approx(result["test"]["perplexity"]))


def test_links_keep_their_words_across_split_hyphens():
    typed, split = ["a-b-cd e f g", "x y"], ["a @-@ b @-@ cd e f g", "x y"]
    assert links.between_words([(4, 0), (5, 1), (6, 1)], typed, split) == [(0, 0), (1, 1), (2, 1)]
    assert links.between_tokens([(0, 0), (2, 1)], typed, split) == [(4, 0), (6, 1)]
    for hyphens in False, True:  # a typed @-@ is three characters like any other
        split = [*pretokenize.moses_tokenize(["a @-@ b c"], "en", hyphens), "x"]
        assert links.between_words([(3, 0), (4, 0)], ["a @-@ b c", "x"], split) == [(1, 0), (2, 0)]
