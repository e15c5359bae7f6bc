"""N-best lists: keeping their texts distinct, and combining the lists of a line's sentences."""

from collections.abc import Callable, Sequence

from jaxmt.inference.results import Hypothesis
from jaxmt.text import paragraphs, scripts

NBestLists = list[list[Hypothesis]]

# A list with repeated texts is searched again with beams this many times as wide as the first.
_WIDENING_FACTORS = 4, 16


def distinct(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Return the hypotheses in order, without any whose text repeats an earlier one's.

    Subwords are joined before comparing, so "sun@@ flower" repeats "sunflower".
    """
    texts = scripts.plain([hypothesis.text for hypothesis in hypotheses])
    first: dict[str, Hypothesis] = {}
    for text, hypothesis in zip(texts, hypotheses, strict=True):
        first.setdefault(text, hypothesis)
    return list(first.values())


def replace_repeats(
    lists: NBestLists,
    n: int,
    beam_size: int,
    max_beam_size: int,
    search: Callable[[list[int], int], NBestLists],
) -> NBestLists:
    """Return the n-best lists without repeated texts, refilled up to `n` from wider searches.

    A model that was trained on sampled subwords can fill a beam with one text, split in several
    ways. A list that loses such repeats is searched again, with beams from above the original
    `beam_size` up to `max_beam_size`. `search(indices, beam_size)` must return all the hypotheses
    of such a beam, for the lists with those indices. A list's first hypothesis never changes, so it
    stays what `translate` gives.
    """
    results = list(map(distinct, lists))
    too_short = [index for index, result in enumerate(results) if len(result) < len(lists[index])]
    wider_beams = {min(factor * beam_size, max_beam_size) for factor in _WIDENING_FACTORS}
    for wider in sorted(wider_beams - {beam_size}):
        if not too_short:
            break
        for index, more in zip(too_short, search(too_short, wider), strict=True):
            best, *others = results[index]
            others += [hypothesis for hypothesis in more if hypothesis.score <= best.score]
            others.sort(key=lambda hypothesis: -hypothesis.score)
            results[index] = distinct([best, *others])[:n]
        too_short = [index for index in too_short if len(results[index]) < n]
    return results


def join_sentences(sentences: Sequence[Hypothesis]) -> Hypothesis:
    """Join the translations of a line's sentences into one hypothesis, summing their scores and
    their log-probabilities."""
    return Hypothesis(
        text=paragraphs.joined([sentence.text for sentence in sentences]),
        score=sum(sentence.score for sentence in sentences),
        log_prob=sum(sentence.log_prob for sentence in sentences),
        reached_limit=any(sentence.reached_limit for sentence in sentences),
    )


def best_combinations(lists: NBestLists, n: int) -> list[Hypothesis]:
    """Return a line's `n` best translations, given an n-best list for each of its sentences."""
    if len(lists) == 1:
        return lists[0]
    combinations: list[list[Hypothesis]] = [[]]
    for hypotheses in lists:
        # At least (i + 1)(j + 1) - 1 other combinations are as good as that of the i-th beginning
        # and the j-th hypothesis, so only those with (i + 1)(j + 1) <= n can be among the best n.
        combinations = [
            [*beginning, hypothesis]
            for i, beginning in enumerate(combinations)
            for hypothesis in hypotheses[: n // (i + 1)]
        ]
        combinations.sort(key=lambda sentences: -sum(sentence.score for sentence in sentences))
        del combinations[n:]
    return distinct(list(map(join_sentences, combinations)))
