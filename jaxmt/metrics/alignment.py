"""Alignment error rate (Och and Ney 2003)."""

import itertools
from collections.abc import Iterable, Sequence

from jaxmt.runtime.errors import InputError
from jaxmt.text.links import Link

Alignments = Sequence[Iterable[Link]]

# To be suggested, another link convention must match this many times as many gold links.
_FAR_BETTER = 1.5


def alignment_scores(
    alignments: Alignments, sure: Alignments, possible: Alignments | None = None
) -> dict[str, float]:
    """`AER = 1 - (|A∩S| + |A∩P|) / (|A| + |S|)`, precision and recall, with each count summed over
    the corpus. Each argument has the links of each pair; a sure link is also a possible one."""
    corpora = alignments, sure, sure if possible is None else possible
    if len(set(map(len, corpora))) > 1:
        raise InputError("the alignments and the true links must be for equally many pairs")
    if any(isinstance(links, str) for corpus in corpora for links in corpus):
        raise InputError("give each pair's links as (i, j) pairs of numbers, not as text")
    given, needed, allowed = map(_numbered, corpora)
    if not needed:
        raise InputError("there is no sure link to score against")
    found, right = len(given & needed), len(given & (allowed | needed))
    return {
        "aer": 1 - (found + right) / (len(given) + len(needed)),
        "precision": right / len(given) if given else 0.0,
        "recall": found / len(needed),
    }


def likelier_reading(alignments: Alignments, gold: Alignments) -> str | None:
    """Describe a link convention (reversed, other base) that fits the gold far better, if any."""
    ours, theirs = _numbered(alignments), _numbered(gold)

    def right(reading: tuple[bool, int]) -> int:
        swap, shift = reading
        turned = ((line, j, i) if swap else (line, i, j) for line, i, j in ours)
        return sum((line, i + shift, j + shift) in theirs for line, i, j in turned)

    swap, shift = best = max(itertools.product((False, True), (0, 1, -1)), key=right)
    if right(best) <= _FAR_BETTER * right((False, 0)):
        return None
    changes = (["is reversed"] if swap else []) + (["counts from another base"] if shift else [])
    return f"one of them {' and '.join(changes)}"


def _numbered(corpus: Alignments) -> set[tuple[int, int, int]]:
    return {(line, i, j) for line, links in enumerate(corpus) for i, j in links}
