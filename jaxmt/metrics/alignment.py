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
    """Return the "aer", "precision" and "recall" of alignments A against the true links.

    ``AER = 1 - (|A∩S| + |A∩P|) / (|A| + |S|)``

    Each argument has the links of each sentence pair, and each count is summed over the corpus. A
    sure link (S) is also a possible one (P).
    """
    corpora = alignments, sure, sure if possible is None else possible
    if len(set(map(len, corpora))) > 1:
        raise InputError("the alignments and the true links must be for equally many pairs")
    if any(isinstance(links, str) for corpus in corpora for links in corpus):
        raise InputError("give each pair's links as (i, j) pairs of numbers, not as text")
    predicted, sure_links, possible_links = map(_all_links, corpora)
    if not sure_links:
        raise InputError("there is no sure link to score against")
    sure_matches, possible_matches = (
        len(predicted & sure_links),
        len(predicted & (possible_links | sure_links)),
    )
    return {
        "aer": 1 - (sure_matches + possible_matches) / (len(predicted) + len(sure_links)),
        "precision": possible_matches / len(predicted) if predicted else 0.0,
        "recall": sure_matches / len(sure_links),
    }


def likelier_convention(alignments: Alignments, gold: Alignments) -> str | None:
    """Return a phrase for a warning, such as "one of them is reversed", if the alignments match the
    gold links far better with source and target swapped or positions shifted by one. Otherwise
    return None."""
    predicted, gold_links = _all_links(alignments), _all_links(gold)

    def matches(convention: tuple[bool, int]) -> int:
        swap, shift = convention
        links = ((line, j, i) if swap else (line, i, j) for line, i, j in predicted)
        return sum((line, i + shift, j + shift) in gold_links for line, i, j in links)

    swap, shift = best = max(itertools.product((False, True), (0, 1, -1)), key=matches)
    if matches(best) <= _FAR_BETTER * matches((False, 0)):
        return None
    changes = (["is reversed"] if swap else []) + (["counts from another base"] if shift else [])
    return f"one of them {' and '.join(changes)}"


def _all_links(corpus: Alignments) -> set[tuple[int, int, int]]:
    """Return every link of the corpus as (the pair's index, i, j)."""
    return {(line, i, j) for line, links in enumerate(corpus) for i, j in links}
