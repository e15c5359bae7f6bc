"""Tables of pairs and compressed files, as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import time
import tracemalloc
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from jaxmt.data import formats
from jaxmt.data.tables import readers
from jaxmt.data.tables.locate import from_table
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import load_held_out, select_split
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import compression

PAIRS = [
    ("Go.", "Geh!"),
    ('"Look," she said.', "„Schau“, sagte sie."),
    ("Fish & chips; <b>now</b>", "Fisch, Pommes"),
    ('"Hi"', "Grüß dich"),
]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def jsonl(make):
    return "".join(json.dumps(make(*pair)) + "\n" for pair in PAIRS)


def parquet(make):
    table = pyarrow.Table.from_pylist([make(*pair) for pair in PAIRS])
    pyarrow.parquet.write_table(table, stream := io.BytesIO())
    return stream.getvalue()


def tmx(encoding="UTF-8"):
    def variant(language, text):
        text = text.replace("&", "&amp;").replace("<", "&lt;")
        text = text.replace("Fisch, ", "Fisch,<ph>&lt;br/></ph>")
        text = text.replace("she", "<bpt>&lt;i></bpt><hi>she</hi><ept>&lt;/i></ept>")
        return f'<tuv xml:lang="{language}"><note>no</note><seg>{text}</seg></tuv>'

    units = [f"<tu>{variant('DE-de', y)}{variant('en-US', x)}</tu>" for x, y in PAIRS]
    head = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    return f"{head}<tmx><header/><body>{''.join(units)}</body></tmx>".encode(encoding)


def memory(*units):
    """A TMX file. Each unit has its segments, which may hold markup, by language."""
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(f"<tu>{''.join(map(variant, x, x.values()))}</tu>" for x in units)
    return f"<tmx><body>{body}</body></tmx>"


def zipped(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return stream.getvalue()


def nested(x, y):
    return {"id": 1, "translation": {"de": y, "en": x}}


SWAPPED = [pair[::-1] for pair in PAIRS]
NUMBERED = [(str(n), x, str(n + 7), y) for n, (x, y) in enumerate(PAIRS)]
WITH_LANGUAGES = ("sourceLang", "targetLang", "sourceString", "targetString")
OPUS = zipped(
    README="About it",
    LICENSE="Free",
    Books_de="".join(f"{y}\n" for _, y in PAIRS),
    Books_en="".join(f"{x}\n" for x, _ in PAIRS),
    Books_ids="de/1.xml.gz\ten/1.xml.gz\ts1\ts1\n" * 4,
)
ALL_QUOTED = as_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL)


@pytest.fixture
def locate(tmp_path):
    def table(name, content, split="train", **settings):
        if content is not None:
            (tmp_path / name).write_bytes(getattr(content, "encode", lambda: content)())
        return select_split(merge_and_check({"data": {split: tmp_path / name, **settings}}), split)

    return table


def pairs_at(place):
    found = place.read()
    return list(zip(found.sources, found.targets, strict=True))


@pytest.fixture
def read(locate):
    def table(*arguments, **settings):
        place = locate(*arguments, **settings)
        return pairs_at(place), list(place.notices)

    return table


CLEAN = {
    "plain": ("a.txt", tsv(PAIRS), {}),
    "credits": ("a.txt", tsv((*x, "CC-BY 2.0 #1") for x in PAIRS), {}),
    "windows": ("a.TSV", "\ufeff" + tsv(PAIRS).replace("\n", "\r\n\t\r\n").rstrip(), {}),
    "header": ("a.tsv", tsv([("en", "de"), *PAIRS]), {}),
    "swapped": ("a.tsv", tsv([("DE", "EN"), *SWAPPED]), {}),
    "names": ("a.tsv", tsv([("Deutsch", "English"), *SWAPPED]), {}),
    "roles": ("a.tsv", tsv([("target", "source"), *SWAPPED]), {}),
    "title": ("a.tsv", tsv([("My pairs", ""), ("",), ("deu", "eng"), *SWAPPED]), {}),
    "skipped title": ("a.tsv", "My pairs\n" + tsv(PAIRS), {"skip_rows": 1}),
    "numbers": ("a.tsv", tsv(NUMBERED), {"columns": "2,4"}),
    "numbers, header": ("a.tsv", tsv([("de", "en"), *SWAPPED]), {"columns": "2,1"}),
    "numbers against a header": ("a.tsv", tsv([("en", "de"), *PAIRS]), {"columns": "2,1"}),
    "numbers against roles": ("a.tsv", tsv([("src", "tgt"), *SWAPPED]), {"columns": "2,1"}),
    "joined files": ("a.tsv", tsv([("en", "de"), *PAIRS[:2], ("en", "de"), *PAIRS[2:]]), {}),
    "long names": ("a.tsv", tsv([("German sentence", "text_en"), *SWAPPED]), {}),
    "own names": ("a.tsv", tsv([("B", "A"), *SWAPPED]), {"columns": "a, b"}),
    "usual names": ("a.tsv", tsv([("Translation", "Original"), *SWAPPED]), {}),
    "numbers, usual names": ("a.tsv", tsv([("question", "answer"), *PAIRS]), {"columns": "1,2"}),
    "regions": ("a.tsv", tsv([("de-AT", "en_XX"), *SWAPPED]), {}),
    "language columns": ("a.csv", as_csv([WITH_LANGUAGES, *(("en", "de", *x) for x in PAIRS)]), {}),
    "numbers past codes": ("a.tsv", tsv(("en", "de_DE", *x) for x in PAIRS), {"columns": "3,4"}),
    "quoted": ("a.tsv", ALL_QUOTED, {"quoted": True}),
    "every cell in quotes": ("a.tsv", ALL_QUOTED, {}),
    "quotes where needed": ("a.tsv", as_csv(PAIRS, delimiter="\t"), {}),
    "quoted line break": ("a.tsv", ALL_QUOTED.replace("Grüß dich", "Grüß\ndich"), {}),
    "csv with semicolons": ("a.csv", as_csv(PAIRS, delimiter=";"), {}),
    "csv with tabs": ("a.csv", as_csv(PAIRS, delimiter="\t"), {}),
    "csv with tabs and no quoting": ("a.csv", tsv(PAIRS), {}),
    "decimal commas": (
        "a.csv",
        as_csv([("n", "en", "de"), *(("0,5", *x) for x in PAIRS)], delimiter=";"),
        {},
    ),
    "stated separator": ("a.csv", "sep=;\n" + as_csv(PAIRS, delimiter=";"), {}),
    "commas shown by a header": ("a.txt", as_csv([("de", "en"), *SWAPPED]), {}),
    "array": ("a.json", "\ufeff" + json.dumps([nested(*x) for x in PAIRS], indent=1), {}),
    "csv": ("a.csv", as_csv([("id", "en", "n", "de"), *NUMBERED]), {}),
    "semicolons": ("a.csv", as_csv(PAIRS, delimiter=";"), {"delimiter": ";"}),
    "cell of two lines": ("a.csv", as_csv(PAIRS).replace("Grüß dich", '"Grüß\r\ndich"'), {}),
    "format": ("a.txt", as_csv(PAIRS), {"format": "csv"}),
    "jsonl": ("a.jsonl", "\ufeff" + jsonl(lambda x, y: {"de": y, "en": x}) + "\n", {}),
    "nested": ("a.jsonl", jsonl(nested), {}),
    "fields": ("a.jsonl", jsonl(lambda x, y: {"q": x, "a": y}), {"columns": "q,a"}),
    "parquet": ("a.parquet", parquet(nested), {}),
    "tmx": ("a.tmx", tmx(), {}),
    "tmx in UTF-16": ("a.tmx.gz", gzip.compress(tmx("UTF-16"), mtime=0), {}),
    "bz2": ("a.csv.bz2", bz2.compress(as_csv(PAIRS).encode()), {}),
    "xz": ("a.xz", lzma.compress(tsv(PAIRS).encode()), {}),
    "zip": ("a.zip", zipped(about_txt="Hello " * 99, a_csv=as_csv(PAIRS)), {}),
    "zip from a Mac": ("a.zip", zipped(a_tsv=tsv(PAIRS), **{"x/_resources": "\0"}), {}),
    "OPUS": ("a.txt.zip", OPUS, {}),
}


@pytest.mark.parametrize("case", CLEAN)
def test_a_table_gives_its_pairs(case, read):
    name, content, settings = CLEAN[case]
    assert read(name, content, **settings) == (PAIRS, [])


REFUSED = {
    "title": ("a.tsv", "My pairs\n" + tsv(PAIRS), r"a.tsv, line 1: one cell.*data.skip_rows=1"),
    "one cell": ("a.tsv", tsv([*PAIRS, ("x",)]), "line 5: one cell.*data.skip_incomplete"),
    "two separators": ("a.csv", "Yes, do;Ja\nNo, stop;Nein\n", "commas or semicolons.*delimiter"),
    "no separator": ("a.txt", "Yes, do.\nNo, stop.\n", "not read.*If commas.*data.delimiter"),
    "loose comma": ("a.csv", "Go.,Geh!\nYes, do.,Ja.\n", "line 2: 3 cells where the table has 2"),
    "loose commas": ("a.csv", "Yes, do.,Ja.\nNo, go.,Nein.\nGo.,Geh!\n", "line 1: 3 cells where"),
    "stray tab": ("a.tsv", tsv([*PAIRS, ("a", "b", "c")]), "line 5: 3 cells.*skip_incomplete"),
    "stray tab at the top": ("a.tsv", tsv([("a", "b", "c"), *PAIRS]), "line 1: 3 cells"),
    "swallowed rows": ("a.csv", 'a,b\n"Look,Schau\nA 6",Ein\n', "line 2: a quote opens a cell"),
    "undoubled quotes": ("a.tsv", tsv((f'"{x}"', f'"{y}"') for x, y in PAIRS), "line 2: a quoted"),
    "codes": (
        "a.tsv",
        tsv(("en", "de_DE", *x) for x in PAIRS),
        "column 1 holds language codes.*3: .*Look.*data.columns=3,4",
    ),
    "other codes": ("a.tsv", tsv(("en", "fr_XX", *x) for x in PAIRS), "holds language codes"),
    "URLs": (
        "a.tsv",
        tsv(("https://a.org/en/", "www.a.de", *x) for x in PAIRS),
        "column 1 holds URLs.*data.columns=3,4",
    ),
    "keys": ("a.tsv", tsv((f"doc-{n}", x, y) for n, x, _, y in NUMBERED), "column 1 holds ids"),
    "domains": ("a.tsv", tsv(("news", *x) for x in PAIRS * 4), "column 1 holds a few labels"),
    "URL fields": (
        "a.jsonl",
        jsonl(lambda x, y: {"url_en": "http://a", "url_de": "http://b", "src": x, "tgt": y}),
        "'url_en' holds URLs",
    ),
    "reversed languages": (
        "a.tsv",
        tsv([WITH_LANGUAGES, *(("de", "en", *x) for x in SWAPPED)]),
        "line 2: the source is in 'de', but data.source_lang is 'en'",
    ),
    "other languages": ("a.tsv", tsv([("fr", "es"), *PAIRS]), "line 1 looks like a header"),
    "one language": ("a.tsv", tsv([("日本語", "English words"), *PAIRS]), "looks like a header"),
    "names without roles": ("a.csv", as_csv([("label", "text"), *PAIRS]), "looks like a header"),
    "late header": ("a.tsv", tsv([("By", "Ann"), ("de", "en"), *SWAPPED]), "line 2.*skip_rows"),
    "header turned round": (
        "a.tsv",
        tsv([("en", "de"), *PAIRS, ("de", "en"), *SWAPPED]),
        "line 6: the header again",
    ),
    "parts": ("a.zip", zipped(p1_tsv=tsv(PAIRS), p2_tsv="a\tb"), "several.*'p1.tsv', 'p2.tsv'"),
    "splits": (
        "a.zip",
        zipped(train_en="a", train_de="b", test_en="c", test_de="d"),
        "several.*'train.en', 'train.de', 'test.en', 'test.de'",
    ),
    "other members": ("a.zip", zipped(x_en="a", x_fr="b"), "in en and one in de: 'x.en', 'x.fr'"),
    "gettext": ("a.po", 'msgid "Go"\nmsgstr "Geh"\n', r"\.po is not read.*TSV, CSV.*TMX"),
    "XLIFF": ("a.xlf.gz", gzip.compress(b"<xliff/>"), r"\.xlf is not read.*TMX"),
    "XLIFF as XML": ("a.xml", '<?xml version="1.0"?>\n<xliff>\n\t<a/>', "XML is not read.*TMX"),
    "unknown format": ("a.ini", "[en]\ngo = Go\n", "is not read.*TMX"),
    "unknown format with tabs": ("a.ini", "[en]\ngo\t= Go\n", "is not read.*TMX"),
    "open quote": ("a.csv", 'a,b\n"Go,Geh\nc,d\n', "line 2: a quoted field does not end"),
    "ids": ("a.tsv", tsv(NUMBERED), "column 1 holds numbers.*data.columns=2,4"),
    "scores": ("a.tsv", tsv(("1.19", *x) for x in PAIRS), "column 1 holds numbers"),
    "code and name": ("a.tsv", "en\tEnglish\tde\n1\ta\tb\n", "both 'en' and 'English'"),
    "nan": ("a.jsonl", '{"en": "a", "de": NaN}', "line 1: a side is missing"),
    "shift-jis": ("a.tmx", tmx().replace(b"UTF-8", b"Shift_JIS"), "save it as UTF-8"),
    "other fields": ("a.jsonl", jsonl(lambda x, y: {"en": x, "fr": y}), "'en', 'fr'.*data.columns"),
    "missing field": ("a.jsonl", jsonl(nested) + '{"id": 2}', "line 5: a side is missing"),
    "null": ("a.jsonl", '{"en": "a", "de": null}', "line 1: a side is missing"),
    "list": ("a.jsonl", '{"en": "a", "de": ["b"]}', "line 1: expected text"),
    "surrogate": ("a.jsonl", r'{"en": "a", "de": "\ud800"}', "line 1: .*half of a character"),
    "array of lists": ("a.json", '[["a", "b"]]', "item 1: expected one JSON object"),
    "cut array": ("a.json", '[{"en": "a",', "not one JSON array"),
    "two regions": ("a.tsv", "en-US\ten-GB\tde\na\tb\tc\n", "both 'en-US' and 'en-GB'"),
    "cut tmx": ("a.tmx", tmx()[:-20], "not well-formed TMX"),
    "cut parquet": ("a.parquet", parquet(nested)[:-20], "not a whole Parquet file"),
    "cut xz": ("a.xz", lzma.compress(tsv(PAIRS).encode())[:-20], "cannot read .*a.xz"),
    "no zip": ("a.zip", b"text", "cannot read .*a.zip"),
    "member": ("a.zip", zipped(deu_txt=b"a\tb\n\xff"), "'deu.txt' in .*a.zip, line 2: not UTF-8"),
    "spreadsheet": ("a.xlsx", zipped(), r"\.xlsx is not read"),
    "empty": ("a.tsv", "en\tde\n", "has no examples"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_table_is_refused_with_the_cause(case, read):
    name, content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize(
    ("case", "how"),
    [
        ("plain", "a.txt, as tsv (tabs between cells, quotes kept as text), columns 1 and 2, with"),
        ("every cell in quotes", "quotes around cells removed"),
        ("decimal commas", "semicolons between cells"),
        ("swapped", "columns 2 and 1, named 'EN' and 'DE' in line 1"),
        ("nested", "fields 'translation.en' and 'translation.de'"),
        ("zip", "'a.csv' in a.zip, as csv"),
        ("OPUS", "'Books.en' in a.txt.zip; 'Books.de' in a.txt.zip"),
    ],
)
def test_what_was_decided_from_the_file_is_stated(case, how, locate):
    assert how in locate(*CLEAN[case][:2]).how


@pytest.mark.parametrize(
    ("content", "quoted", "pairs"),
    [
        ('"Go."\t"Geh!"\n', False, [('"Go."', '"Geh!"')]),
        ('"Go."\tGeh!\na\tb\n', True, [("Go.", "Geh!"), ("a", "b")]),
        ('"Go."\tGeh!\na\tb\n', None, [('"Go."', "Geh!"), ("a", "b")]),
        ('"Yes, do."\tJa.\na\tb\n', None, [("Yes, do.", "Ja."), ("a", "b")]),  # as Excel writes
        ('"Yes, do."\tJa, los.\na\tb\n', None, [('"Yes, do."', "Ja, los."), ("a", "b")]),
        ('"Go.\tGeh.\nNow."\tJetzt.\n', None, [('"Go.', "Geh."), ('Now."', "Jetzt.")]),
        ('a\t"b\nc"\nd\te\n', None, [("a", "b c"), ("d", "e")]),
    ],
)
def test_quotes_are_text_unless_a_writer_or_the_user_says_otherwise(
    content, quoted, pairs, tmp_path
):
    (path := tmp_path / "a.tsv").write_text(content)
    place = from_table(path, readers.Form("tsv", "", "", quoted, 0, False, ("en", "de"), True))
    assert (pairs_at(place), place.notices) == (pairs, [])


def test_a_cell_with_a_line_break_and_a_comma_is_ordinary(read):
    content = as_csv([*PAIRS, ("Yes, Tom\nhi", "Hallo")])
    assert read("a.csv", content) == ([*PAIRS, ("Yes, Tom hi", "Hallo")], [])


def test_the_users_own_choices_are_reported(read):
    (notice,) = read("a.tsv", tsv(PAIRS), skip_rows=1)[1]
    assert "passes over line 1" in notice.message
    (notice,) = read("a.tsv", tsv(NUMBERED), columns="1,2")[1]
    assert "column 1 of a.tsv, which holds numbers" in notice.message


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b", "c"), *PAIRS, ("d", "e", "f")], "2 rows of a.tsv have too many cells"),
        (
            [WITH_LANGUAGES, ("en", "fr", "Go.", "Va !"), *(("eng", "deu", *x) for x in PAIRS)],
            "1 rows of a.tsv are in other languages",
        ),
    ],
)
def test_rows_that_would_be_refused_can_be_left_out_and_counted(rows, message, read):
    pairs, (notice,) = read("a.tsv", tsv(rows), skip_incomplete=True)
    assert pairs == PAIRS and notice.message.startswith(message)


SPAIN = memory(
    {"en-GB": "dog", "es-ES": "perro", "eu-ES": "txakur"},
    {"en-GB": "cat", "eu-ES": "katu"},
    {"en-GB": "house", "ca-ES": "casa"},
    {"en-US": "water", "ES": "agua"},
)
CHINA = memory(
    {"en": "book", "zh-Hant": "書"},
    {"en": "horse", "zh-Hans": "马"},
    {"en": "door", "zh-TW": "門"},
    {"en": "fish", "zh-CN": "鱼"},
)


@pytest.mark.parametrize(
    ("content", "source", "target", "pairs"),
    [
        (SPAIN, "en", "es", [("dog", "perro"), ("water", "agua")]),
        (SPAIN, "es", "eu", [("perro", "txakur")]),
        (SPAIN, "en-US", "es", [("water", "agua")]),
        (CHINA, "en", "zh-Hans", [("horse", "马"), ("fish", "鱼")]),
        (CHINA, "en", "zh_TW", [("book", "書"), ("door", "門")]),
    ],
)
def test_only_a_tags_first_subtag_is_its_language(content, source, target, pairs, locate):
    place = locate("a.tmx", content, source_lang=source, target_lang=target)
    assert (pairs_at(place), place.notices) == (pairs, [])
    assert f"without {4 - len(pairs)} units that lack" in place.how


@pytest.mark.parametrize(
    ("name", "content", "target", "message"),
    [
        ("a.csv", "en-US,br-FR\ndog,ki\n", "fr", "does not name both en and fr"),
        ("a.csv", "English,Basque (ES)\ndog,txakur\n", "es", "does not name both en and es"),
        ("a.csv", "English,Chinese (Traditional)\nbook,書\n", "zh-Hans", "does not name both"),
        ("a.jsonl", '{"text_en": "dog", "text_eu_ES": "txakur"}', "es", "no fields for en and es"),
        ("a.tmx", memory({"en": "book", "zh-Hant": "書"}), "zh-Hans", "no fields.*'zh-Hant'"),
        ("a.tmx", CHINA, "zh", "different scripts"),
    ],
)
def test_another_language_or_script_is_never_taken(name, content, target, message, read):
    with pytest.raises(InputError, match=message):
        read(name, content, target_lang=target)


def test_a_placeholder_is_a_space_only_if_it_stands_for_a_break(read):
    segments = {
        "Daten<ph>…</ph>bank": "Datenbank",
        "Hund<ph>{1}</ph>, ja": "Hund, ja",
        "ein <ph>&lt;img/></ph> Bild": "ein Bild",
        'eins<ph type="lb"/>zwei': "eins zwei",
        "eins<ph>&lt;w:br/></ph>zwei": "eins zwei",
    }
    pairs, _ = read("a.tmx", memory(*({"en": "a", "de": x} for x in segments)))
    assert [target for _, target in pairs] == list(segments.values())


def test_a_star_joins_tables_in_the_order_of_their_numbers(tmp_path, locate):
    (folder := tmp_path / "data [new]").mkdir()
    for name, (x, y) in zip(("train-1", "train-2", "train-10", "test-1"), PAIRS, strict=True):
        table = pyarrow.Table.from_pylist([nested(x, y)])
        pyarrow.parquet.write_table(table, folder / f"{name}.parquet")
    place = locate("data [new]/train-*.parquet", None)
    assert pairs_at(place) == PAIRS[:3]
    assert place.how.startswith("3 files from train-1.parquet to train-10.parquet, as parquet")
    (folder / "test-1.parquet").rename(folder / "train-11.parquet")
    assert pairs_at(locate("data [new]/train-*.parquet", None)) == PAIRS
    with pytest.raises(InputError, match=r"nor a table .*dev-\*.parquet"):
        locate("data [new]/dev-*.parquet", None)


def test_each_member_of_a_zip_is_cached_as_itself(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(OPUS)
    digests = [
        text.digest() for text in select_split(merge_and_check({"data.train": path}), "train").texts
    ]
    assert digests[0] != digests[1]
    reverse = merge_and_check({"data": {"train": path, "source_lang": "de", "target_lang": "en"}})
    assert [text.digest() for text in select_split(reverse, "train").texts] == digests[::-1]


@pytest.mark.parametrize("filler", [" ", "1"])
@pytest.mark.parametrize(("name", "mark"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_a_huge_cell_takes_linear_time(name, mark, filler, read):
    cell, start = f"1{filler * 900_000}b", time.process_time()
    rows = [(cell, "c", "note"), ("d", "e", "note")]
    assert read(name, as_csv(rows, delimiter=mark))[0] == [row[:2] for row in rows]
    assert time.process_time() - start < 20


def test_a_deep_record_takes_linear_memory(read):
    deep = dict.fromkeys(map(str, range(3000)), 0)
    for _ in range(300):
        deep = {"k" * 100: deep}
    content = json.dumps({"en": "a", "de": "b", "more": deep})
    read("warm.jsonl", jsonl(nested))
    tracemalloc.start()
    try:
        assert read("a.jsonl", content)[0] == [("a", "b")]
        assert tracemalloc.get_traced_memory()[1] < 10e6  # the fields' full names take 90 MB
    finally:
        tracemalloc.stop()


def test_the_applications_tables_may_come_from_a_spreadsheet(tmp_path):
    def pairs(rows, form, **dialect):
        (path := tmp_path / "a.tsv").write_text(as_csv(rows, delimiter="\t", **dialect))
        return pairs_at(formats.from_file(str(path), form, of_files=False))

    (sound := tmp_path / "a.wav").touch()
    assert pairs([("path", "transcript"), ("a.wav", 'Say "a".')], "tsv") == [
        (str(sound), 'Say "a".')
    ]
    header, row = ("Sentence1", "Sentence2", "gold_label"), ("a", "b", "neutral")
    joined = pairs([header, row, header, row], "inference", quoting=csv.QUOTE_ALL)
    assert joined == [("a | b", "neutral")] * 2
    with pytest.raises(InputError, match="line 2: 4 cells where the header has 3"):
        pairs([header, ("a", "stray", "b", "neutral")], "inference")


def test_an_incomplete_row_is_dropped_from_training_but_never_scored(read, tmp_path):
    content = tsv([*PAIRS, ("Stop.", "")])
    with pytest.raises(InputError, match="line 5: a side is missing"):
        read("a.tsv", content, "test")
    assert TrainingData(merge_and_check({"data.train": tmp_path / "a.tsv"})).dropped["empty"] == 1
    pairs, (notice,) = read("a.tsv", content + "alone\n", "test", skip_incomplete=True)
    assert pairs == PAIRS and notice.message.startswith("2 rows of a.tsv lack a side")


def test_a_path_may_have_the_language_anywhere_and_a_prefix_goes_before_a_table(tmp_path):
    (tmp_path / "en.train.xz").write_bytes(lzma.compress(b"Go.\n"))
    for name, line in {"de.train": "Geh!", "de.train.2": "Los!", "x.en": "a", "x.de": "b"}.items():
        (tmp_path / name).write_text(line)
    (tmp_path / "x").write_text("c\td")
    (tmp_path / "x.zip").write_bytes(zipped(x="e\tf"))
    splits = load_held_out(
        merge_and_check({"data": {"dev": tmp_path / "{lang}.train", "test": tmp_path / "x"}})
    )
    assert (splits["dev"].sources, splits["dev"].references) == (["Go."], [["Geh!"], ["Los!"]])
    assert splits["test"].sources == ["a"]


@pytest.mark.parametrize("suffix", [".zip", ".gz"])
def test_a_file_that_unpacks_past_the_limit_is_refused(suffix, read, monkeypatch):
    monkeypatch.setattr(compression, "FREE_BYTES", 2**20)
    content = b"a\tb\n" * 2**19
    with pytest.raises(InputError, match="limit of 200 times its size"):
        read(f"a{suffix}", zipped(a=content) if suffix == ".zip" else gzip.compress(content))


@pytest.mark.parametrize("split", ["train", "dev"])
@pytest.mark.parametrize("name", ["pipe", "pipe.en"])
def test_a_pipe_is_refused_before_it_is_opened(split, name, tmp_path, tiny):
    os.mkfifo(tmp_path / name)
    (tmp_path / "pipe.de").write_text("a\n")
    with pytest.raises(InputError, match="is a pipe"):
        TrainingData(merge_and_check(tiny, {f"data.{split}": tmp_path / "pipe"}))
    with pytest.raises(InputError, match="cannot be a stream"):
        merge_and_check({f"data.{split}": "-"})
