"""Detecting how text is written: its accents, its spaces, and the marks that a subword tool
leaves."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

# The scripts that put no spaces between words, and the most characters that a word has on average
# once someone has put them in. Hangul has spaces.
_UNSPACED = {
    "ja": (r"\p{Hiragana}\p{Katakana}", 3.5),
    "zh": (r"\p{Han}", 3.5),
    "th": (r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}", 9),
}
_NOT_CONTENT = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_SAMPLE = 2000  # lines


class PieceMark(NamedTuple):
    """How one subword tool marks the subwords that it has split a text into."""

    name: str
    sign: re.Pattern[str]  # matches within a line that the tool has split
    least_share: float  # if the tool has split a text, more than this share of its lines match
    glue: re.Pattern[str]  # what must be deleted to join the subwords


# SentencePiece marks every word, and the others only the words that they split.
PIECE_MARKS = {
    "▁": PieceMark("sentencepiece", re.compile(r"(^| )▁"), 0.5, re.compile(" ")),
    "@@": PieceMark("bpe", re.compile(r"\S@@ \S"), 0.02, re.compile(r"(?<=\S)@@(?: |$)")),
    "##": PieceMark("wordpiece", re.compile(r"\S ##\w"), 0.02, re.compile(r"(?:^| )##(?=\S)")),
}
# WordPiece sets all punctuation apart, so a text that has this was not split by it.
_ATTACHED_PUNCTUATION = re.compile(r"\w[.,!?;:]")


def compose(text: str) -> str:
    """Return the text in Unicode's NFC, where a letter and its accents are one character if
    possible."""
    return unicodedata.normalize("NFC", text)


def decomposed_lines(lines: Sequence[str]) -> int:
    """Count the lines that `compose` would change."""
    return sum(not unicodedata.is_normalized("NFC", line) for line in lines)


def letters_and_digits(line: str) -> str:
    """Return the line's letters and digits in lower case. The result is equal for lines that differ
    only in case, punctuation, spacing or Unicode form."""
    return _NOT_CONTENT.sub("", compose(line.casefold()))


def unspaced_script(lines: Sequence[str]) -> str | None:
    """Detect text that has no spaces between its words. Return its script as "ja", "zh" or "th"
    (Thai and its like), or None if it is in another script or has been split into words."""
    text = " ".join(lines[:: len(lines) // _SAMPLE + 1])
    counts = {
        code: len(regex.findall(f"[{letters}]", text)) for code, (letters, _) in _UNSPACED.items()
    }
    if 2 * sum(counts.values()) <= len(regex.findall(r"[\p{L}\p{M}]", text)):
        return None
    script = max(counts, key=counts.__getitem__)
    if script == "zh" and 10 * counts["ja"] > counts["zh"]:
        script = "ja"
    words = text.split()
    return script if sum(map(len, words)) > _UNSPACED[script][1] * len(words) else None


def piece_mark(lines: Sequence[str]) -> str | None:
    """Detect text that is already split into subwords. Return the marker that shows it ("@@", "##"
    or "▁"), or None. Markers in only a few lines are taken for ordinary text."""
    total = sum(bool(line.strip()) for line in lines)
    for mark, tool in PIECE_MARKS.items():
        marked = [line for line in lines if mark in line and tool.sign.search(line)]
        if mark == "##":
            marked = [line for line in marked if not _ATTACHED_PUNCTUATION.search(line)]
        if len(marked) > tool.least_share * total:
            return mark
    return None


def join_pieces(line: str, mark: str | None) -> str:
    """Join a line's subwords into words. `mark` is their marker ("@@", "##" or "▁"), or None to
    leave the line as it is."""
    if mark is None:
        return line
    joined = PIECE_MARKS[mark].glue.sub("", line)
    return joined.replace("▁", " ").strip() if mark == "▁" else joined


def plain(lines: Sequence[str]) -> list[str]:
    """Return the lines with any subwords joined into words, and with their accents composed."""
    mark = piece_mark(lines)
    return [compose(join_pieces(line, mark)) for line in lines]
