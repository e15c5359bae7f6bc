"""Alignment error rate (Och and Ney 2003)."""

from collections.abc import Iterable, Sequence

from jaxmt.errors import InputError
from jaxmt.text.links import Link

Alignments = Sequence[Iterable[Link]]


def alignment_scores(
    alignments: Alignments, sure: Alignments, possible: Alignments | None = None
) -> dict[str, float]:
    """AER = 1 - (|A∩S| + |A∩P|) / (|A| + |S|), precision and recall, with each count summed over
    the corpus. Each argument has the links of each pair; a sure link is also a possible one."""
    corpora = alignments, sure, sure if possible is None else possible
    if len(set(map(len, corpora))) > 1:
        raise InputError("the alignments and the true links must be for equally many pairs")
    given, needed, allowed = (
        {(line, *link) for line, links in enumerate(corpus) for link in links} for corpus in corpora
    )
    if not needed:
        raise InputError("there is no sure link to score against")
    found, right = len(given & needed), len(given & (allowed | needed))
    return {
        "aer": 1 - (found + right) / (len(given) + len(needed)),
        "precision": right / len(given) if given else 0.0,
        "recall": found / len(needed),
    }
