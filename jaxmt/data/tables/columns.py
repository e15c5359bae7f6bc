"""Deciding which two columns of a table hold the source and the target."""

import enum
import re
from collections.abc import Callable, Sequence

from jaxmt.data.tables.rows import NEARLY_ALL
from jaxmt.runtime.errors import InputError
from jaxmt.text import languages

ColumnPair = tuple[int, int]  # the indices of the source's and of the target's column


class NonText(enum.StrEnum):
    """The kinds of value that a column may hold in place of sentences, as messages name them."""

    NUMBERS = "numbers"
    URLS = "URLs"
    LANGUAGE_CODES = "language codes"
    IDS = "ids"
    LABELS = "a few labels"


_SOURCE_NAMES, _TARGET_NAMES = ("source", "src", "input"), ("target", "tgt", "trg", "output")
# The names of a source and of a target, in the order in which they are looked for.
_ROLES = (
    (_SOURCE_NAMES, _TARGET_NAMES),
    ((*_SOURCE_NAMES, "original", "text", "sentence"), ("translation", "reference", "ref")),
)
_TEXT_WORDS = {"text", "sentence", "string", "segment"}  # as in source_text
_LANGUAGE_WORDS = {"lang", "language", "locale", "code"}  # as in source_lang
_USUAL_WORDS = {
    *(name for roles in _ROLES for names in roles for name in names),
    *_TEXT_WORDS,
    *_LANGUAGE_WORDS,
    *("id", "key", "column", "word", "phrase", "translated", "label", "question", "answer"),
    *("prompt", "response", "completion", "article", "summary", "path", "file", "audio", "image"),
    *("filename", "caption", "transcript", "transcription"),
}
_NOT_TEXT: dict[NonText, Callable[[str], object]] = {
    NonText.NUMBERS: re.compile(r"[-+]?(\d+([.,]\d+)?|[.,]\d+)([eE][-+]?\d+)?").fullmatch,
    NonText.URLS: re.compile(r"([a-z]+://|www\.)\S+", re.IGNORECASE).fullmatch,
    NonText.LANGUAGE_CODES: languages.is_known,
    NonText.IDS: re.compile(r"(?=\D*\d)[\w.:/#-]+|[\d/-]+ [\d:]+", re.ASCII).fullmatch,
}


def by_number(columns: str) -> ColumnPair | None:
    """Parse a value of data.columns such as "2,3" into indices from 0, here (1, 2). Return None
    unless it is two numbers."""
    if not (match := re.fullmatch(r" *([1-9]\d*) *, *([1-9]\d*) *", columns)):
        return None
    return int(match[1]) - 1, int(match[2]) - 1


def by_name(
    header: Sequence[str], columns: str, pair: tuple[str, str], place: str
) -> ColumnPair | None:
    """Return the indices of the source's and the target's column in a header, or None if it lacks
    them.

    `columns` is data.columns, such as "en,de". If it is empty, the header is searched for the two
    languages in `pair`, and then for names such as "source" and "target". Two columns that fit the
    same side are refused, with `place` naming the header in the message.
    """
    labels = [cell.strip().strip('"') for cell in header]
    short = list(map(_last_name, labels))
    if columns:
        names = map(str.strip, columns.split(","))
        found = [_columns_named(name, labels) or _columns_named(name, short) for name in names]
    else:
        found = [languages.matches(language, short, *pair) for language in pair]
        if not all(found) or found[0] == found[1]:
            by_role = ([_columns_with_role(short, names) for names in roles] for roles in _ROLES)
            found = next(filter(all, by_role), [[], []])
    if not all(found):
        return None
    if several := next((matches for matches in found if len(matches) > 1), None):
        listed = " and ".join(repr(labels[column]) for column in several[:2])
        raise InputError(
            f"{place}: both {listed} fit the same side of a pair; choose with "
            "data.columns=SOURCE,TARGET"
        )
    return None if found[0] == found[1] else (found[0][0], found[1][0])


def language_columns(header: Sequence[str], pick: ColumnPair) -> list[tuple[int, int]]:
    """Find the columns that state the language of the source or the target, as sourceLang does for
    sourceString.

    `pick` has the indices of the source's and the target's column. Each result is (side, index),
    where the side is 0 for the source and 1 for the target.
    """
    words = [set(_words(_last_name(label))) for label in header]
    return [
        (side, column)
        for side, picked in enumerate(pick)
        for role in (_SOURCE_NAMES, _TARGET_NAMES)
        if words[picked].intersection(role)
        for column, name in enumerate(words)
        if column not in pick and name.intersection(role) and name & (_LANGUAGE_WORDS - {"code"})
    ]


def has_usual_names(cells: Sequence[str]) -> bool:
    """Return True if the cells all differ, and consist of words that are usual in column names."""
    names = [[word.removesuffix("s") for word in _words(cell)] for cell in cells]
    is_usual = all(words and _USUAL_WORDS.issuperset(words) for words in names)
    return is_usual and len({cell.casefold() for cell in cells}) == len(cells)


def looks_like_header(cells: Sequence[str], pick: ColumnPair, pair: tuple[str, str]) -> bool:
    """Return True if a row's cells read like column names, and not like sentences.

    `pick` has the source's and the target's column, and `pair` their languages. It is enough that
    one of those two cells names a language of the pair. Otherwise, two different cells must each
    consist of a language or of words that are usual in column names.
    """
    labels = [cell.strip().strip('"') for cell in cells]
    names = {name for language in pair for name in languages.names(language, *pair)}

    def unusual_words(label: str) -> set[str]:
        return {word for word in _words(label) if word.removesuffix("s") not in _USUAL_WORDS}

    def is_column_name(label: str) -> bool:
        """Return True if the label is made of a language and of words that are usual in column
        names."""
        if languages.is_known(label):
            return True
        unusual = unusual_words(label)
        if not _words(label) or len(unusual) > 1:
            return False
        return all(word in names or languages.is_known(word) for word in unusual)

    for column, language in zip(pick, pair, strict=True):
        unusual = unusual_words(labels[column])
        if (unusual and unusual <= names) or labels[column].casefold() == language.casefold():
            return True
    return len({label.casefold() for label in labels if is_column_name(label)}) > 1


def non_text_kind(cells: Sequence[str]) -> NonText | None:
    """Return what nearly all of a column's cells hold if they are not text, such as URLs, or else
    None."""
    if len(cells := [cell.strip() for cell in cells if cell.strip()]) < 2:
        return None
    for kind, fits in _NOT_TEXT.items():
        if sum(bool(fits(cell)) for cell in cells) >= NEARLY_ALL * len(cells):
            return kind
    is_few = len(set(cells)) * 10 <= len(cells) and not any(" " in cell for cell in cells)
    return NonText.LABELS if is_few else None


def format_cells(cells: Sequence[object]) -> str:
    """Return a row's first cells for a message, numbered as in "1: 'id', 2: 'text'"."""
    return ", ".join(f"{n}: {str(x).strip()[:40]!r}" for n, x in enumerate(cells[:12], 1))


def _last_name(label: str) -> str:
    """Return a nested field's own name: "en" for "translation.en"."""
    return re.sub(r"^(\w+\.)+(?=\w)", "", label)


def _words(label: str) -> list[str]:
    """Return the lower-case words of a column's name, such as sourceLang or source_lang. A label
    that looks like a sentence gives none."""
    if len(label) > 40 or re.search("[.,!?]", label):
        return []
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def _columns_with_role(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of the column `labels` that are one of the `names`, such as "source".
    Failing that, a name followed by a word for text counts, as in source_text."""
    exact = [column for column, label in enumerate(labels) if label.lower() in names]
    return exact or [
        column
        for column, words in enumerate(map(_words, labels))
        if len(words) == 2 and words[0] in names and words[1] in _TEXT_WORDS
    ]


def _columns_named(name: str, labels: Sequence[str]) -> list[int]:
    """Return the columns with exactly this name or, if there are none, with it in another case."""
    exact = [n for n, label in enumerate(labels) if label == name]
    return exact or [n for n, label in enumerate(labels) if label.casefold() == name.casefold()]
