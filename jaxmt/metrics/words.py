"""How well single words are translated, by how often the training text has them."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.text.tokenizers.words import RESERVED, UNK

# The least count of each bucket. The first is for unseen words.
BUCKETS = (0, 1, 5, 20, 100, 1000)


def unknown_share(hypotheses: Sequence[str]) -> float:
    """The fraction of output words that are or contain `<unk>`."""
    words = [word for line in hypotheses for word in line.split()]
    return sum(RESERVED[UNK] in word for word in words) / max(1, len(words))


def by_frequency(
    hypotheses: Sequence[str], references: Sequence[str], counts: Mapping[str, int]
) -> list[dict[str, Any]]:
    """Per bucket that the references have: their number of `words`, and the output's `recall` and
    `f1`. A word of the output matches one of its own reference at most once. `<unk>` is no word."""
    matched, made, wanted = (Counter[int]() for _ in range(3))
    for pair in zip(hypotheses, references, strict=True):
        ours, theirs = (Counter(x for x in line.split() if x != RESERVED[UNK]) for line in pair)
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
