"""The files of IWSLT and WMT, as a run and each command read them."""

import gzip
import hashlib
import io
import json
import zipfile
from xml.sax.saxutils import escape

import pytest
import sacrebleu
from sacrebleu.dataset.wmt_xml import WMTXMLDataset

import jaxmt
from jaxmt.data import user_files
from jaxmt.inference.reranking import CandidateLists
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import select_split
from jaxmt.text import inputs
from jaxmt.text.compression import STREAM
from jaxmt.text.lines import Text

ENGLISH = ["We like fish & chips very much.", "It is 1 < 2, as you know.", "Thank you all."]
GERMAN = ["Wir mögen Fisch & Pommes sehr.", "Es ist 1 < 2, wie ihr wisst.", "Danke euch allen."]
OTHER = ["Fisch & Pommes mögen wir sehr.", "Wie ihr wisst, ist 1 < 2.", "Vielen Dank an alle."]
OUTPUT = ["Wir mögen Fisch & Pommes.", "Wie ihr wisst, ist 1 < 3.", "Vielen Dank an euch."]
ABOUT = (
    "<url>http://a.org/1</url>\n<keywords>R&D</keywords>\n<talkid>1</talkid>\n<title>T</title>\n"
)
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


def segments(lines):
    return "".join(f'<seg id="{n}"> {escape(x)} </seg>\n' for n, x in enumerate(lines, 1))


def iwslt(lines):
    head = f'{DECLARATION}<mteval>\n<srcset setid="dev">\n<doc docid="1" genre="lectures">\n'
    return f"{head}{ABOUT}{segments(lines).replace('ö', '&#246;')}</doc>\n</srcset>\n</mteval>\n"


def talks(lines):
    return "".join(f"{ABOUT}{escape(line)}\n" for line in lines)


def newer_talks(lines):
    end = '<reviewer></reviewer>\n<translator href="http://a.org">Ann</translator>\n</doc>\n'
    return "".join(f'<doc docid="1" genre="lectures">\n{ABOUT} {x} \n{end}' for x in lines)


def wmt(references=(GERMAN, OTHER), outputs=()):
    def text(tag, attributes, lines):
        return f"<{tag} {attributes}><p>\n{segments(lines)}</p></{tag}>\n"

    texts = [text("src", 'lang="en"', ENGLISH)]
    named = reversed(list(zip("AB", references, strict=False)))
    texts += [text("ref", f'lang="de" translator="{name}"', x) for name, x in named]
    texts += [text("hyp", f'lang="de" system="s{n}"', x) for n, x in enumerate(outputs)]
    suite = text("src", 'lang="en"', ["Not scored."])
    return (
        f'{DECLARATION}<dataset id="mine">\n<doc id="a" origlang="en">\n{"".join(texts)}</doc>\n'
        f'<doc id="b" origlang="en" testsuite="hard">\n{suite}</doc>\n</dataset>\n'
    )


@pytest.fixture
def save(tmp_path):
    def saved(name, content):
        packed = gzip.compress if name.endswith(".gz") else bytes
        (path := tmp_path / name).write_bytes(packed(content.encode()))
        return path

    return saved


def located(path, **settings):
    return select_split(merge_and_check({"data": {"test": path, **settings}}), "test")


@pytest.mark.parametrize(
    ("form", "name", "path", "how"),
    [
        (iwslt, "dev.en-de.{}.xml", "dev.en-de", "<seg>"),
        (iwslt, "dev.en-de.{}.xml.gz", "dev.en-de.{lang}.xml", "<seg>"),
        (iwslt, "renamed.{}", "renamed", "<seg>"),
        (talks, "train.tags.en-de.{}", "train.tags.en-de", "transcripts"),
        (newer_talks, "train.tags.en-de.{}", "train.tags.en-de", "transcripts"),
    ],
)
def test_iwslts_files_give_their_sentences(form, name, path, how, save, tmp_path):
    save(name.format("en"), form(ENGLISH))
    german = save(name.format("de"), "\ufeff" + form(GERMAN).replace("\n", "\r\n"))
    split = located(tmp_path / path).read()
    assert (split.sources, split.references) == (ENGLISH, [GERMAN]) and how in split.how
    assert list(user_files.monolingual_from_file(str(german), "de").texts[0]) == GERMAN


@pytest.mark.parametrize("form", [iwslt(ENGLISH), talks(ENGLISH), wmt()], ids=range(3))
def test_markup_is_read_from_standard_input_too(form, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(form.encode())))
    assert list(inputs.sources(STREAM)) == ENGLISH


@pytest.mark.parametrize(
    "first", ["<url> is a link", '<doc id="12" title="Wiki">', "<b>Bold</b>", "<seg> a", "<unk>"]
)
def test_text_that_begins_with_a_tag_is_still_text(first, save):
    lines = [first, "<title>R &amp; D</title>"]
    path = save("train.tags.en", "\n".join(lines))
    assert list(inputs.sources(path)) == lines
    assert Text.file(path).digest() == hashlib.sha256(path.read_bytes()).hexdigest()


def test_markup_has_another_digest_than_its_bytes_as_plain_lines(save):
    path = save("a.en", talks(ENGLISH))
    assert Text.file(path).digest() != Text("as it is", path).digest()
    assert list(Text("as it is", path)) == talks(ENGLISH).splitlines()


def test_wmts_xml_gives_what_sacrebleu_takes_from_it(save):
    path = save("test.xml", wmt())
    fields = WMTXMLDataset._unwrap_wmt21_or_later(str(path))
    expected = [[x.strip() for x in fields[key]] for key in ("src", "ref:A", "ref:B")]
    split = located(path).read()
    assert [split.sources, *split.references] == expected == [ENGLISH, GERMAN, OTHER]
    assert "2 references, without 1 segments" in split.how
    reverse = located(path, source_lang="de", target_lang="en").read()
    assert (reverse.sources, reverse.references) == (GERMAN, [ENGLISH])
    assert list(user_files.monolingual_from_file(str(path), "en").texts[0]) == ENGLISH
    assert list(inputs.targets(path)) == GERMAN


def test_a_segment_keeps_the_references_that_it_has(save):
    split = located(save("test.xml", wmt([["", GERMAN[1], ""], [*OTHER[:2], ""]]))).read()
    assert (split.sources, split.references) == (
        ENGLISH[:2],
        [[OTHER[0], GERMAN[1]], ["", OTHER[1]]],
    )


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (inputs.hypotheses, wmt(), "no system's output"),
        (inputs.hypotheses, wmt(outputs=[OUTPUT, OTHER]), "several systems: 's0', 's1'"),
        (inputs.hypotheses, wmt(outputs=[OUTPUT[:2]]), "no output for segment 3"),
        (inputs.references, wmt(()), "no references"),
        (inputs.sources, wmt()[:-20], "not well-formed XML"),
        (inputs.sources, f"{DECLARATION}<xliff>\n<seg-source/>\n</xliff>", "XML is not read"),
        (Text.file, wmt(), "several texts"),
        (lambda path: located(path, target_lang="fr"), wmt(), "references in 'de'.*in 'fr'"),
        (located, iwslt(ENGLISH), "one language's sentences.*{lang}"),
    ],
    ids=range(9),
)
def test_xml_that_lacks_what_is_asked_for_is_refused(read, content, message, save):
    with pytest.raises(InputError, match=message):
        list(read(save("a.xml", content)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "Go.\tGeh!\n", "named as a table"),
        ("a.csv.gz", "Go.,Geh!\n", "named as a table"),
        ("a.jsonl", '{"text": "Go."}\n', "named as a table"),
        ("deu.txt", "Go.\tGeh!\n" * 3, "a tab in each of its first 3 lines"),
        ("a.po", 'msgid "Go"\n', "not read"),
    ],
)
def test_a_table_is_not_read_as_sentences(name, content, message, save):
    path = save(name, content)
    for read in inputs.sources, inputs.targets, inputs.hypotheses:
        with pytest.raises(InputError, match=message):
            read(path)
    with pytest.raises(InputError, match=message):
        user_files.monolingual_from_file(str(path), "en")


def test_a_single_column_a_stray_tab_and_a_language_called_xml_are_text(save, tmp_path):
    assert list(inputs.sources(save("a.tsv", "a\nb\n"))) == ["a", "b"]
    assert list(inputs.sources(save("a.tsv.en", "a\nb\tc\nd\n"))) == ["a", "b\tc", "d"]
    save("x.json", '{"a": 1}\n')
    save("x.xml", "<a>1</a>\n")
    split = located(tmp_path / "x", source_lang="json", target_lang="xml").read()
    assert (split.sources, split.targets) == (['{"a": 1}'], ["<a>1</a>"])


def test_a_zip_of_two_languages_is_one_text_only_where_the_language_is_known(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("Books.de-en.de", "Geh!\n")
        archive.writestr("Books.de-en.en", "Go away now.\n")
    assert list(user_files.monolingual_from_file(str(path), "de").texts[0]) == ["Geh!"]
    with pytest.raises(InputError, match="several files.*'Books.de-en.de', 'Books.de-en.en'"):
        inputs.sources(path)


def test_evaluate_scores_the_segments_against_every_reference(save, printed):
    def bleu(hypotheses, references):
        scores = printed("evaluate", f"--hyp={hypotheses}", f"--ref={references}", "--json")
        return pytest.approx(json.loads(scores)["bleu"])

    both = save("both.xml", wmt(outputs=[OUTPUT]))
    assert sacrebleu.corpus_bleu(OUTPUT, [GERMAN, OTHER]).score == bleu(both, both)
    talk = save("out.xml", iwslt(OUTPUT)), save("ref.xml", iwslt(GERMAN))
    assert sacrebleu.corpus_bleu(OUTPUT, [GERMAN]).score == bleu(*talk)


def test_reranking_takes_the_sources_and_every_reference(save):
    path = save("test.xml", wmt())
    candidates = "".join(f"{n} ||| {x} ||| lm= -1 ||| -1\n" for n, x in enumerate(OUTPUT))
    lists = CandidateLists.read(path, save("nbest", candidates), [path])
    assert (lists.sources, lists.references) == (ENGLISH, [GERMAN, OTHER])


@pytest.mark.slow
def test_a_model_trains_on_markup_and_treats_it_as_its_plain_text(tiny, save, tmp_path, printed):
    for language, word in ("en", "cat"), ("de", "Katze"):
        save(f"train.tags.{language}", talks([f"{word} {n}" for n in range(20)]))
    test = save("test.xml", wmt())
    data = {"data.train": tmp_path / "train.tags", "data.dev": "", "data.test": test}
    jaxmt.train(tiny | data, run := tmp_path / "run", {"train.steps": 2})
    facts = json.loads((run / "manifest.json").read_text())["data"]
    assert (facts["train"]["lines"], facts["test"]["lines"]) == (20, 3)
    source, target = save("a.en", "\n".join(ENGLISH)), save("a.de", "\n".join(GERMAN))
    assert printed("translate", run, f"--input={test}") == printed(
        "translate", run, f"--input={source}"
    )
    assert printed("score", run, f"--source={test}", f"--target={test}") == printed(
        "score", run, f"--source={source}", f"--target={target}"
    )
