"""A user's files of sentences, by the part that they play. WMT's XML gives the side that is asked
for, and a table is refused, since its rows are not sentences."""

import dataclasses
import itertools
import logging
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.text import file_kinds, wmt_xml
from jaxmt.text.file_kinds import Markup
from jaxmt.text.lines import Text

_SAMPLE = 20  # lines

log = logging.getLogger(__name__)


def sources(path: Path) -> Text:
    """Return the sentences to translate."""
    return _sentences(Text.file(path, side="source"))


def targets(path: Path) -> Text:
    """Return the translations to score or align. Of several references, they are the first."""
    return _sentences(Text.file(path, side="target"))


def hypotheses(path: Path) -> Text:
    """Return one system's output."""
    return _sentences(Text.file(path, side="output"))


def references(*paths: Path, has_columns: bool = False) -> list[Text]:
    """Return every reference in the files. Tabs in a plain file are left to the caller, since
    sacreBLEU puts them between references. With `has_columns`, a file may be named as a table."""
    found = []
    for text in (Text.file(path, side="references") for path in paths):
        if not has_columns:
            _check_name(text)
        is_test_set = text.markup() is Markup.TEST_SET
        found += _texts(text, read_test_set(text).all_references()) if is_test_set else [text]
    return found


def monolingual(file: Text, language: str) -> Text:
    """Return the text for a language model. Of WMT's XML with both sides, it is the one in that
    language, and the file is refused if the language is empty."""
    if not language or file.markup() is Markup.TEST_SET and not read_test_set(file).references:
        return _sentences(file)
    return _without_columns(in_language(file, language)[0])


def in_language(text: Text, language: str) -> list[Text]:
    """Return a plain file as it is, or else the texts in that language that WMT's XML holds."""
    if not text.is_stored:
        return [text]
    if text.inner_name().endswith(f".{language}"):  # which may be json or xml, if a model writes it
        return [dataclasses.replace(text, reads_markup=language != "xml")]
    _check_name(text)
    if text.markup() is not Markup.TEST_SET:
        return [text]
    return _texts(text, read_test_set(text).in_language(language), language)


def read_test_set(text: Text) -> wmt_xml.TestSet:
    return wmt_xml.read(text.verbatim(), text.origin)


def _check_name(text: Text) -> None:
    """Refuse a file whose extension says that its lines are not sentences. A TSV file with a
    single column is a plain file."""
    if not text.is_stored:
        return
    file_kinds.check_is_read(name := text.inner_name(), text.origin)
    if (form := file_kinds.table_format(name)) and (form != "tsv" or any(_has_tabs(text))):
        raise InputError(
            f"{text.origin} is named as a table, but a file with one sentence on each line is "
            "needed here; save one column as plain text, or rename it to .txt if it is no table"
        )


def _sentences(text: Text) -> Text:
    _check_name(text)
    if text.markup() is Markup.TEST_SET:
        log.info("Reading %s as %s", text.origin, read_test_set(text).describe())
    return _without_columns(text)


def _without_columns(text: Text) -> Text:
    """Refuse a table that is not named as one, such as Tatoeba's deu.txt."""
    if text.is_stored and len(tabs := _has_tabs(text)) > 2 and all(tabs):
        raise InputError(
            f"{text.origin} has a tab in each of its first {len(tabs)} lines, like a table, but "
            "one sentence on each line is needed here; take out a column, as with `cut -f1`, or "
            "replace the tabs with spaces if they are part of the text"
        )
    return text


def _has_tabs(text: Text) -> list[bool]:
    """Return, for each of the first lines that are not blank, whether a tab divides it."""
    lines = filter(None, map(str.strip, text.verbatim()))
    return ["\t" in line for line in itertools.islice(lines, _SAMPLE)]


def _texts(file: Text, columns: list[list[str]], label: str = "reference") -> list[Text]:
    return [Text(f"{file.origin} (its {label} text {n})", x) for n, x in enumerate(columns, 1)]
