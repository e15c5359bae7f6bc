"""Generated English in which a verb agrees with a distant subject: a probe, and a toy corpus.

    the bank (of the lawyers) (with the company) (also) has a plan

Every word is common in the Penn Treebank. Only `random.random` is used, whose sequence Python
promises to keep.
"""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_REGULAR = ["analyst", "bank", "buyer", "customer", "dealer", "director", "executive", "firm"]
_REGULAR += ["group", "investor", "lawyer", "leader", "maker", "manager", "official", "owner"]
_REGULAR += ["trader", "worker"]
NOUNS = [("agency", "agencies"), ("company", "companies"), *((x, f"{x}s") for x in _REGULAR)]
# A verb's singular and plural, and the rest of the sentence.
PREDICATES = [
    ("is", "are", "in trouble"),
    ("is", "are", "still there"),
    ("was", "were", "not available"),
    ("was", "were", "very active"),
    ("has", "have", "a plan"),
    ("has", "have", "been sold"),
    ("does", "do", "not agree"),
    ("wants", "want", "more money"),
    ("expects", "expect", "a loss"),
    ("needs", "need", "more time"),
]
PREPOSITIONS = ["of", "for", "with", "from", "at", "behind"]
ADVERBS = ["also", "now", "still", "often"]
# From the subject to the verb: each phrase between them adds 3, and an adverb 1.
DISTANCES = (1, 2, 4, 7, 10, 13)
SENTENCES_PER_DISTANCE = 100  # each in the singular and in the plural
SIZES = {"test": 500, "dev": 500, "train": 8000}


class MinimalPair(NamedTuple):
    """A sentence with the right form of its verb and with the wrong one, `distance` words after the
    subject."""

    distance: int
    right: str
    wrong: str


def _draw_minimal_pairs(distance: int, rng: random.Random) -> list[MinimalPair]:
    """Draw a sentence whose verb is `distance` words after its subject. Return its minimal pair
    with a singular subject, and that with a plural subject."""

    def pick(options: Sequence[T]) -> T:
        return options[int(rng.random() * len(options))]

    subjects, (*verbs, rest) = pick(NOUNS), pick(PREDICATES)
    phrases, adverbs = divmod(distance - 1, 3)
    others = [noun for noun in NOUNS if noun != subjects]
    between = [f"{pick(PREPOSITIONS)} the {pick(pick(others))}" for _ in range(phrases)]
    between += [pick(ADVERBS)] * adverbs
    return [
        MinimalPair(distance, *(" ".join(["the", subject, *between, verb, rest]) for verb in order))
        for subject, order in zip(subjects, (verbs, verbs[::-1]), strict=True)
    ]


@functools.cache
def pairs() -> list[MinimalPair]:
    """Return the test sentences for subject-verb agreement, each with its right and its wrong verb.
    Each comes in the singular and in the plural, so a model that ignores the subject scores 50%."""
    rng, found = random.Random(0), list[MinimalPair]()
    for distance in DISTANCES:
        distinct: dict[MinimalPair, None] = {}
        while len(distinct) < 2 * SENTENCES_PER_DISTANCE:
            distinct.update(dict.fromkeys(_draw_minimal_pairs(distance, rng)))
        found += distinct
    return found


@functools.cache
def corpus() -> dict[str, list[str]]:
    """Return the generated corpus for subject-verb agreement, as grammatical sentences by split
    name. None occurs twice, or among the test sentences of `pairs`."""
    rng, seen = random.Random(1), {pair.right for pair in pairs()}
    lines: list[str] = []
    while len(lines) < sum(SIZES.values()):
        distance = DISTANCES[int(rng.random() * len(DISTANCES))]
        line = _draw_minimal_pairs(distance, rng)[rng.random() < 0.5].right
        lines += [] if line in seen else [line]
        seen.add(line)
    lines.sort(key=lambda _: rng.random())  # shuffle, since the short sentences run out early
    splits, start = {}, 0
    for name, size in SIZES.items():
        splits[name], start = lines[start : start + size], start + size
    return splits
