"""How well single words are translated, by how often the training text has them."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

from jaxmt.metrics.preparation import prepare, split_units
from jaxmt.text import scripts
from jaxmt.text.tokenizers.words import RESERVED, UNK

# The least count of each bucket. The first is for unseen words.
BUCKETS = (0, 1, 5, 20, 100, 1000)


# "from" is a keyword, so this cannot be written as a class. `words` is the references' count.
Bucket = TypedDict(
    "Bucket", {"from": int, "to": int | None, "words": int, "recall": float, "f1": float}
)


class WordScores(TypedDict):
    unknown_share: float  # of the output's words or characters, those that are or contain <unk>
    by_frequency: list[Bucket]
    frequency_unit: str  # what `by_frequency` counts: "word", "character" or "subword"


def word_scores(
    hypotheses: Sequence[str], references: Sequence[str], counts: Mapping[str, int]
) -> WordScores:
    """`counts` has how often the training targets have each word, as white space separates them.

    Counts of characters follow from those. Counts of whole words do not follow from counts of
    subwords, so a text that was cut beforehand has its F1 by the frequency of its subwords.
    """
    text, mark = prepare(hypotheses, [references]), scripts.piece_mark(references)
    written = [x for line in text.hypotheses for x in split_units(line, text.unit)]
    unknown = sum(RESERVED[UNK] in x for x in written) / max(1, len(written))
    counts_pieces = bool(mark) and text.unit == "word"
    sides = (hypotheses, references) if counts_pieces else (text.hypotheses, text.targets)
    made, wanted = ([split_units(scripts.compose(x), text.unit) for x in side] for side in sides)
    known = Counter[str]()
    for word, count in counts.items():
        whole = word if counts_pieces else scripts.join_pieces(word, mark)
        for each in split_units(scripts.compose(whole), text.unit):
            known[each] += count
    # A model of subwords has no counts for the whole words of references that were not cut.
    is_mismatched = text.unit == "word" and not mark and scripts.piece_mark(hypotheses)
    return WordScores(
        unknown_share=unknown,
        by_frequency=_by_frequency(made, wanted, known) if known and not is_mismatched else [],
        frequency_unit="subword" if counts_pieces else text.unit,
    )


def _by_frequency(
    hypotheses: Sequence[list[str]], references: Sequence[list[str]], counts: Mapping[str, int]
) -> list[Bucket]:
    """Return the buckets that the references have. A word of the output matches one of its own
    reference at most once. `<unk>` is no word."""
    matched, made, wanted = (Counter[int]() for _ in range(3))
    for pair in zip(hypotheses, references, strict=True):
        ours, theirs = (Counter(x for x in line if x != RESERVED[UNK]) for line in pair)
        for total, words in (matched, ours & theirs), (made, ours), (wanted, theirs):
            for word, times in words.items():
                total[bisect.bisect_right(BUCKETS, counts.get(word, 0)) - 1] += times
    return [
        {
            "from": BUCKETS[bucket],
            "to": BUCKETS[bucket + 1] - 1 if BUCKETS[bucket + 1 :] else None,
            "words": wanted[bucket],
            "recall": matched[bucket] / wanted[bucket],
            "f1": 2 * matched[bucket] / (made[bucket] + wanted[bucket]),
        }
        for bucket in sorted(wanted)
    ]
