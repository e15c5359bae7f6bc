"""How well single words are translated, by how often they occur in the training text."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

from jaxmt.metrics.preparation import prepare, split_units
from jaxmt.text import scripts
from jaxmt.text.tokenizers.words import RESERVED, UNK

# The least count in the training text of each bucket's words. The first bucket is for unseen words.
BUCKETS = (0, 1, 5, 20, 100, 1000)


# The scores of the words that occur `from` to `to` times in the training text. `words` is how often
# the references have such a word. "from" is a keyword, so this cannot be written as a class.
FrequencyBucket = TypedDict(
    "FrequencyBucket", {"from": int, "to": int | None, "words": int, "recall": float, "f1": float}
)


class WordScores(TypedDict):
    """The scores of single words, as result.json stores them."""

    unknown_share: float  # the share of the output's words or characters that are or contain <unk>
    by_frequency: list[FrequencyBucket]
    frequency_unit: str  # what `by_frequency` counts: "word", "character" or "subword"


def word_scores(
    hypotheses: Sequence[str], references: Sequence[str], counts: Mapping[str, int]
) -> WordScores:
    """Return the share of unknown words, and the recall and F1 of words by their frequency.

    `counts` has how often each space-separated word occurs in the training targets. The counts of
    characters follow from those. The counts of whole words do not follow from those of subwords, so
    a text that was split into subwords beforehand is scored by the frequency of its subwords.
    """
    text, mark = prepare(hypotheses, [references]), scripts.piece_mark(references)
    output_words = [x for line in text.hypotheses for x in split_units(line, text.unit)]
    unknown = sum(RESERVED[UNK] in x for x in output_words) / max(1, len(output_words))
    counts_subwords = bool(mark) and text.unit == "word"
    sides = (hypotheses, references) if counts_subwords else (text.hypotheses, text.targets)
    output_units, reference_units = (
        [split_units(scripts.compose(x), text.unit) for x in side] for side in sides
    )
    frequencies = Counter[str]()
    for word, count in counts.items():
        whole = word if counts_subwords else scripts.join_pieces(word, mark)
        for unit in split_units(scripts.compose(whole), text.unit):
            frequencies[unit] += count
    # A model of subwords has no counts for the whole words of references that were not split.
    is_mismatched = text.unit == "word" and not mark and scripts.piece_mark(hypotheses)
    return WordScores(
        unknown_share=unknown,
        by_frequency=_by_frequency(output_units, reference_units, frequencies)
        if frequencies and not is_mismatched
        else [],
        frequency_unit="subword" if counts_subwords else text.unit,
    )


def _by_frequency(
    hypotheses: Sequence[list[str]], references: Sequence[list[str]], counts: Mapping[str, int]
) -> list[FrequencyBucket]:
    """Return the recall and F1 of words in each range of training frequency, which `counts` gives.

    A range without reference words is left out. A word of a hypothesis can match each word of that
    sentence's reference only once. `<unk>` does not count as a word.
    """
    matched, in_output, in_reference = (Counter[int]() for _ in range(3))
    for pair in zip(hypotheses, references, strict=True):
        output, reference = (Counter(x for x in line if x != RESERVED[UNK]) for line in pair)
        for total, words in (
            (matched, output & reference),
            (in_output, output),
            (in_reference, reference),
        ):
            for word, times in words.items():
                total[bisect.bisect_right(BUCKETS, counts.get(word, 0)) - 1] += times
    return [
        {
            "from": BUCKETS[bucket],
            "to": BUCKETS[bucket + 1] - 1 if BUCKETS[bucket + 1 :] else None,
            "words": in_reference[bucket],
            "recall": matched[bucket] / in_reference[bucket],
            "f1": 2 * matched[bucket] / (in_output[bucket] + in_reference[bucket]),
        }
        for bucket in sorted(in_reference)
    ]
