"""Rewriting ordinary text to follow a corpus that came lower-cased or tokenised.

A model that is trained on such a corpus writes as its references do. Another system's ordinary text
would lose matches for its capitals and its attached punctuation alone.
"""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.text import pretokenize, scripts

# French puts a space before "?" and "!" in ordinary text, so only these two marks tell.
_ATTACHED_MARK = re.compile(r"\w[.,](?!\S)")
_DETACHED_MARK = re.compile(r"\S [.,](?!\S)")
_CLOSING_MARKS = re.compile(r"[.,;:!?]+(?!\S)")
_MOSES_ESCAPES = str.maketrans(
    {"&": "&amp;", "'": "&apos;", '"': "&quot;", "<": "&lt;", ">": "&gt;"}
    | {"|": "&#124;", "[": "&#91;", "]": "&#93;"}
)
_SAMPLE = 300  # the number of references from which their tokenizer is recognised
_MOSES_SHARE = 0.9  # Moses's rules must reproduce this share of those references.


class Rewritten(NamedTuple):
    """Lines of text, and what was done to them, in words such as "lower-cased"."""

    lines: list[str]
    changes: list[str]


def is_tokenized(lines: Sequence[str]) -> bool:
    """Return True if nearly all full stops and commas stand apart from their words."""
    return _count(_DETACHED_MARK, lines) > 4 * _count(_ATTACHED_MARK, lines)


def written_like(references: Sequence[str], lines: Sequence[str], language: str) -> Rewritten:
    """Return `lines` with the tokenisation, punctuation and letter case of the references.

    Lines that already agree with the references are unchanged. Refuse a difference that cannot be
    removed faithfully: an unknown tokenizer, or truecasing.
    """
    references, changes = scripts.plain(references), []
    if not _count(_CLOSING_MARKS, references) and _count(_CLOSING_MARKS, lines):
        lines = [" ".join(_CLOSING_MARKS.sub("", line).split()) for line in lines]
        changes.append("stripped of punctuation")
    if is_tokenized(references) and _count(_ATTACHED_MARK, lines) and not is_tokenized(lines):
        lines = _tokenized_like(references, lines, language)
        changes.append("tokenised by Moses's rules")
    if _has_no_capitals(references):
        if not _has_no_capitals(lines):
            lines = [line.lower() for line in lines]
            changes.append("lower-cased")
    elif _share_of_capital_starts(lines) - _share_of_capital_starts(references) > 0.5:
        raise InputError(
            "its lines begin with capitals, but the references are truecased, so it would lose "
            "unfairly; apply the corpus's truecaser to it"
        )
    return Rewritten(list(lines), changes)


def _tokenized_like(references: Sequence[str], lines: Sequence[str], language: str) -> list[str]:
    """Tokenise the lines by Moses's rules, with the references' way of treating hyphens and quotes.
    Refuse if the references were tokenised by other rules."""
    splits_hyphens = any("@-@" in line for line in references)
    escapes = any("&apos;" in line or "&quot;" in line for line in references)

    def tokenized(text: Sequence[str]) -> list[str]:
        text = pretokenize.moses_tokenize(text, language, splits_hyphens, compose=True)
        return [line.translate(_MOSES_ESCAPES) for line in text] if escapes else text

    sample = references[:: len(references) // _SAMPLE + 1]
    restored = [pretokenize.moses_detokenize(html.unescape(line), language) for line in sample]
    again = zip(sample, tokenized(restored), strict=True)
    if sum(old.split() == new.split() for old, new in again) < _MOSES_SHARE * len(sample):
        raise InputError(
            "it is ordinary text, but the references were tokenised by other rules than Moses's, "
            "so it would lose unfairly; apply the corpus's tokenizer to it"
        )
    return tokenized(lines)


def _count(pattern: re.Pattern[str], lines: Sequence[str]) -> int:
    """Return how often the pattern occurs in all the lines together."""
    return sum(len(pattern.findall(line)) for line in lines)


def _has_no_capitals(lines: Sequence[str]) -> bool:
    return all(line == line.lower() for line in lines)


def _share_of_capital_starts(lines: Sequence[str]) -> float:
    """Return the share of capitals among the lines' first characters that have a letter case."""
    firsts = [line[0] for line in lines if line[:1].isupper() or line[:1].islower()]
    return sum(map(str.isupper, firsts)) / max(1, len(firsts))
