"""Tables of pairs and compressed files, as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from jaxmt.system.errors import InputError
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.held_out import given, load_held_out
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


def zipped(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return stream.getvalue()


def nested(x, y):
    return {"id": 1, "translation": {"de": y, "en": x}}


SWAPPED = [pair[::-1] for pair in PAIRS]
NUMBERED = [(str(n), x, str(n + 7), y) for n, (x, y) in enumerate(PAIRS)]


@pytest.fixture
def read(tmp_path):
    def table(name, content, split="train", **settings):
        (path := tmp_path / name).write_bytes(getattr(content, "encode", lambda: content)())
        place = given(resolve({"data": {split: path, **settings}}), split)
        found = place.read()
        return list(zip(found.sources, found.targets, strict=True)), place.notices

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
    "quoted": ("a.tsv", as_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL), {"quoted": True}),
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
    "zip": ("a.zip", zipped(about_txt="Hello", a_csv=as_csv(PAIRS)), {}),
}


@pytest.mark.parametrize("case", CLEAN)
def test_a_table_gives_its_pairs(case, read):
    name, content, settings = CLEAN[case]
    assert read(name, content, **settings) == (PAIRS, [])


REFUSED = {
    "title": ("a.tsv", "My pairs\n" + tsv(PAIRS), r"a.tsv, line 1: one cell.*data.skip_rows=1"),
    "one cell": ("a.tsv", tsv([*PAIRS, ("x",)]), "line 5: one cell.*data.skip_incomplete"),
    "semicolons": ("a.csv", "en;de\nGo.;Geh!\n", "line 1.*semicolons.*data.delimiter"),
    "loose comma": ("a.csv", "Go.,Geh!\nYes, do.,Ja.\n", "line 2: more than the first row's 2"),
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
    "array": ("a.json", "[\n{}\n]", "line 1: expected one JSON object"),
    "two regions": ("a.tsv", "en-US\ten-GB\tde\na\tb\tc\n", "both 'en-US' and 'en-GB'"),
    "cut tmx": ("a.tmx", tmx()[:-20], "not well-formed TMX"),
    "cut parquet": ("a.parquet", parquet(nested)[:-20], "not a whole Parquet file"),
    "cut xz": ("a.xz", lzma.compress(tsv(PAIRS).encode())[:-20], "cannot read .*a.xz"),
    "no zip": ("a.zip", b"text", "cannot read .*a.zip"),
    "member": ("a.zip", zipped(deu_txt=b"a\tb\n\xff"), "'deu.txt' in .*a.zip, line 2: not UTF-8"),
    "spreadsheet": ("a.xlsx", zipped(), "save it as one of tsv"),
    "empty": ("a.tsv", "en\tde\n", "has no examples"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_table_is_refused_with_the_cause(case, read):
    name, content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (tsv([('"Go."', '"Geh!"')] * 3), "Nearly every field.*data.quoted=True"),
        (as_csv(PAIRS, delimiter="\t"), "2 fields .* as a spreadsheet.*data.quoted=True"),
        (tsv([("日本語", "English words"), *PAIRS]), "looks like a header"),
        (tsv([("fr", "es"), *PAIRS]), "looks like a header"),
        (tsv([*PAIRS, ("a", "b", "c")]), "1 rows .* more cells .* from line 5"),
    ],
)
def test_a_table_that_may_be_misread_gets_a_warning(content, words, read):
    (notice,) = read("a.tsv", content)[1]
    assert re.search(words, notice["message"])


def test_an_open_quote_and_a_skipped_pair_get_a_warning(read):
    (notice,) = read("a.csv", 'a,b\n"Look,Schau\nA 6",Ein\n')[1]
    assert "from line 2 on. A quote may have been left open" in notice["message"]
    (notice,) = read("a.tsv", tsv(PAIRS), skip_rows=1)[1]
    assert "passes over line 1" in notice["message"]


def test_an_incomplete_row_is_dropped_from_training_but_never_scored(read, tmp_path):
    content = tsv([*PAIRS, ("Stop.", "")])
    with pytest.raises(InputError, match="line 5: a side is missing"):
        read("a.tsv", content, "test")
    assert TrainingData(resolve({"data.train": tmp_path / "a.tsv"})).dropped["empty"] == 1
    pairs, (notice,) = read("a.tsv", content + "alone\n", "test", skip_incomplete=True)
    assert pairs == PAIRS and notice["message"].startswith("2 rows of a.tsv lack a side")


def test_the_first_releases_runs_still_read_a_header_as_a_pair(read):
    rows = [("en", "de"), *PAIRS]
    assert read("a.tsv", tsv(rows), format="tsv", reading=1)[0] == rows


def test_a_path_may_have_the_language_anywhere_and_a_prefix_goes_before_a_table(tmp_path):
    (tmp_path / "en.train.xz").write_bytes(lzma.compress(b"Go.\n"))
    for name, line in {"de.train": "Geh!", "de.train.2": "Los!", "x.en": "a", "x.de": "b"}.items():
        (tmp_path / name).write_text(line)
    (tmp_path / "x").write_text("c\td")
    (tmp_path / "x.zip").write_bytes(zipped(x="e\tf"))
    splits = load_held_out(
        resolve({"data": {"dev": tmp_path / "{lang}.train", "test": tmp_path / "x"}})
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
        TrainingData(resolve(tiny, {f"data.{split}": tmp_path / "pipe"}))
    with pytest.raises(InputError, match="cannot be a stream"):
        resolve({f"data.{split}": "-"})
