"""How text is written: its accents, its spaces, and the marks that a subword tool leaves."""

import re
import unicodedata
from collections.abc import Sequence

import regex

# The scripts that put no spaces between words, and the most characters that a word has on average
# once someone has put them in. Hangul has spaces.
_UNSPACED = {
    "ja": (r"\p{Hiragana}\p{Katakana}", 3.5),
    "zh": (r"\p{Han}", 3.5),
    "th": (r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}", 9),
}
_NOT_CONTENT = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# A mark of subword-nmt, SentencePiece or WordPiece, and the `sed` script that undoes it.
_PIECE_MARKS = {
    "@@": (re.compile(r"\S@@ \S"), r"s/@@( |$)//g"),
    "▁": (re.compile(r"(^| )▁\S+ "), r"s/ //g; s/▁/ /g; s/^ //"),
    "##": (re.compile(r"\S ##\w"), r"s/ ##//g"),
}
_SAMPLE = 2000  # lines


def compose(text: str) -> str:
    """Unicode's NFC: a letter and its accents as one character, wherever there is one."""
    return unicodedata.normalize("NFC", text)


def decomposed_lines(lines: Sequence[str]) -> int:
    return sum(not unicodedata.is_normalized("NFC", line) for line in lines)


def gist(line: str) -> str:
    """Equal for lines that differ only in case, punctuation, spacing or Unicode form."""
    return _NOT_CONTENT.sub("", compose(line.casefold()))


def unspaced_script(lines: Sequence[str]) -> str | None:
    """Gives "ja", "zh" or "th" (for Thai and its like) if most letters are of such a script, and
    no one has split the words."""
    text = " ".join(lines[:: len(lines) // _SAMPLE + 1])
    counts = {x: len(regex.findall(f"[{own}]", text)) for x, (own, _) in _UNSPACED.items()}
    if 2 * sum(counts.values()) <= len(regex.findall(r"[\p{L}\p{M}]", text)):
        return None
    script = max(counts, key=counts.__getitem__)
    if script == "zh" and 10 * counts["ja"] > counts["zh"]:
        script = "ja"
    words = text.split()
    return script if sum(map(len, words)) > _UNSPACED[script][1] * len(words) else None


def piece_mark(lines: Sequence[str]) -> tuple[str, str] | None:
    """The mark, and how to undo it, if over one line in fifty is cut into subwords."""
    for mark, (pattern, remedy) in _PIECE_MARKS.items():
        if 50 * sum(bool(pattern.search(x)) for x in lines if mark in x) > len(lines):
            return mark, remedy
    return None
