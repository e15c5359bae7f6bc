"""N-best lists: keeping their texts distinct, and joining those of a line's sentences."""

import functools
from collections.abc import Callable, Sequence

from jaxmt.inference.results import Hypothesis
from jaxmt.text import paragraphs, scripts

Lists = list[list[Hypothesis]]

_WIDENING = 4, 16  # times the first beam


def distinct(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Return the first hypothesis of each text. Two ways to cut a text into subwords are one text,
    even if the model writes their marks."""
    first: dict[str, Hypothesis] = {}
    for text, each in zip(scripts.plain([x.text for x in hypotheses]), hypotheses, strict=True):
        first.setdefault(text, each)
    return list(first.values())


def filled(
    lists: Lists, n: int, beam: int, widest: int, search: Callable[[list[int], int], Lists]
) -> Lists:
    """Return the n-best lists with distinct texts, filling the places of any repeated ones.

    A model that was trained on sampled subwords can fill a beam with one text, cut in several ways.
    Such lines are searched again: `search(lines, width)` gives all that a beam of that width finds
    for the lines with those numbers. It only adds hypotheses below a list's first, which therefore
    stays what `translate` gives.
    """
    found = list(map(distinct, lists))
    short = [number for number, own in enumerate(found) if len(own) < len(lists[number])]
    for width in sorted({min(factor * beam, widest) for factor in _WIDENING} - {beam}):
        if not short:
            break
        for number, more in zip(short, search(short, width), strict=True):
            best, *others = found[number]
            others += [x for x in more if x.score <= best.score]
            found[number] = distinct([best, *sorted(others, key=lambda x: -x.score)])[:n]
        short = [number for number in short if len(found[number]) < n]
    return found


def joined(sentences: Sequence[Hypothesis]) -> Hypothesis:
    """Return one hypothesis for a line. Its score and log-probability are its sentences' sums."""
    return Hypothesis(
        paragraphs.joined([x.text for x in sentences]),
        sum(x.score for x in sentences),
        sum(x.log_prob for x in sentences),
        any(x.reached_limit for x in sentences),
    )


def best_combinations(lists: Lists, n: int) -> list[Hypothesis]:
    """Return a line's `n` best translations, given a list for each of its sentences."""
    if len(lists) == 1:
        return lists[0]

    def extend(begun: Lists, options: list[Hypothesis]) -> Lists:
        # At least (i + 1)(j + 1) - 1 combinations are as good as that of the i-th and the j-th.
        longer = [[*own, x] for i, own in enumerate(begun) for x in options[: n // (i + 1)]]
        return sorted(longer, key=lambda own: -sum(x.score for x in own))[:n]

    start: Lists = [[]]
    return distinct(list(map(joined, functools.reduce(extend, lists, start))))
