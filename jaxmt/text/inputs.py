"""Opening a user's file as sources, references or a system's output.

From WMT's XML, the side that is asked for is taken. A table is refused, since its rows are not
sentences.
"""

import dataclasses
import itertools
import logging
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.text import file_formats
from jaxmt.text.file_formats import Markup
from jaxmt.text.lines import Text

_SAMPLE = 20  # lines in which tabs are looked for

log = logging.getLogger(__name__)


def sources(path: Path) -> Text:
    """Open a user's file of sentences to translate. WMT's XML gives its sources, and a table is
    refused."""
    return _checked_sentences(Text.file(path, side="source"))


def targets(path: Path) -> Text:
    """Open a user's file of translations to score or align. WMT's XML gives its first reference or,
    without one, its system's output. A table is refused."""
    return _checked_sentences(Text.file(path, side="target"))


def hypotheses(path: Path) -> Text:
    """Open a user's file of one system's translations. WMT's XML gives its `<hyp>` elements, and a
    table is refused."""
    return _checked_sentences(Text.file(path, side="output"))


def references(*paths: Path, has_columns: bool = False) -> list[Text]:
    """Open a user's files of reference translations, and return one text for each reference.

    A file in WMT's XML may hold several. Lines are not split at tabs, which sacreBLEU puts between
    references. A table's extension, such as .tsv, is refused unless `has_columns` is set.
    """
    found = []
    for text in (Text.file(path, side="references") for path in paths):
        if not has_columns:
            _check_name(text)
        is_test_set = text.markup() is Markup.TEST_SET
        found += _as_texts(text, read_test_set(text).all_references()) if is_test_set else [text]
    return found


def monolingual(file: Text, language: str) -> Text:
    """Return a file's text for a language model, refusing a table.

    From WMT's XML with both sources and references, the text in `language` is taken. Such a file
    cannot be read if `language` is "".
    """
    if not language or (file.markup() is Markup.TEST_SET and not read_test_set(file).references):
        return _checked_sentences(file)
    return _refuse_columns(in_language(file, language)[0])


def in_language(text: Text, language: str) -> list[Text]:
    """Return the texts that a file holds in that language. WMT's XML gives its sources or all its
    references. Any other file is taken to be in that language, and is the only item."""
    if not text.is_stored:
        return [text]
    if text.inner_name().endswith(f".{language}"):  # which may be json or xml, if a model writes it
        return [dataclasses.replace(text, reads_markup=language != "xml")]
    _check_name(text)
    if text.markup() is not Markup.TEST_SET:
        return [text]
    return _as_texts(text, read_test_set(text).in_language(language), language)


def read_test_set(text: Text) -> file_formats.WmtTestSet:
    """Parse a file that is in WMT's XML."""
    return file_formats.read_wmt_xml(text.verbatim(), text.origin)


def _check_name(text: Text) -> None:
    """Refuse a file whose extension says that its lines are not sentences. A TSV file with a
    single column is a plain file."""
    if not text.is_stored:
        return
    file_formats.check_extension(name := text.inner_name(), text.origin)
    if (form := file_formats.table_format(name)) and (form != "tsv" or any(_has_tabs(text))):
        raise InputError(
            f"{text.origin} is named as a table, but a file with one sentence on each line is "
            "needed here; save one column as plain text, or rename it to .txt if it is no table"
        )


def _checked_sentences(text: Text) -> Text:
    """Return the text, after refusing a file whose name or first lines show that it is a table."""
    _check_name(text)
    if text.markup() is Markup.TEST_SET:
        log.info("Reading %s as %s", text.origin, read_test_set(text).describe())
    return _refuse_columns(text)


def _refuse_columns(text: Text) -> Text:
    """Return the text, unless its first lines all have tabs. Then it is a table that is not named
    as one, such as Tatoeba's deu.txt, and is refused."""
    if text.is_stored and len(tabs := _has_tabs(text)) > 2 and all(tabs):
        raise InputError(
            f"{text.origin} has a tab in each of its first {len(tabs)} lines, like a table, but "
            "one sentence on each line is needed here; take out a column, as with `cut -f1`, or "
            "replace the tabs with spaces if they are part of the text"
        )
    return text


def _has_tabs(text: Text) -> list[bool]:
    """Return, for each of the first `_SAMPLE` lines that are not blank, whether it has a tab
    inside."""
    lines = filter(None, map(str.strip, text.verbatim()))
    return ["\t" in line for line in itertools.islice(lines, _SAMPLE)]


def _as_texts(file: Text, columns: list[list[str]], label: str = "reference") -> list[Text]:
    """Wrap each list of lines in `columns` as a `Text`. Messages name it after the `file` that it
    came from, as in "test.xml (its reference text 2)", where "reference" is the `label`."""
    return [
        Text(f"{file.origin} (its {label} text {n})", lines) for n, lines in enumerate(columns, 1)
    ]
