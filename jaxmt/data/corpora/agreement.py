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
FRAMES = 100  # at each distance
SIZES = {"test": 500, "dev": 500, "train": 8000}


class Pair(NamedTuple):
    distance: int
    right: str
    wrong: str


def _frame(distance: int, chance: random.Random) -> list[Pair]:
    """One sentence with a singular and with a plural subject."""

    def pick(options: Sequence[T]) -> T:
        return options[int(chance.random() * len(options))]

    subjects, (*verbs, rest) = pick(NOUNS), pick(PREDICATES)
    phrases, adverbs = divmod(distance - 1, 3)
    others = [noun for noun in NOUNS if noun != subjects]
    between = [f"{pick(PREPOSITIONS)} the {pick(pick(others))}" for _ in range(phrases)]
    between += [pick(ADVERBS)] * adverbs
    return [
        Pair(distance, *(" ".join(["the", subject, *between, verb, rest]) for verb in order))
        for subject, order in zip(subjects, (verbs, verbs[::-1]), strict=True)
    ]


@functools.cache
def pairs() -> list[Pair]:
    """Minimal pairs, each in singular and plural, so a model blind to the subject scores 50%."""
    chance, found = random.Random(0), list[Pair]()
    for distance in DISTANCES:
        own: dict[Pair, None] = {}
        while len(own) < 2 * FRAMES:
            own.update(dict.fromkeys(_frame(distance, chance)))
        found += own
    return found


@functools.cache
def corpus() -> dict[str, list[str]]:
    """No sentence occurs twice, or in the probe."""
    chance, seen = random.Random(1), {pair.right for pair in pairs()}
    lines: list[str] = []
    while len(lines) < sum(SIZES.values()):
        distance = DISTANCES[int(chance.random() * len(DISTANCES))]
        line = _frame(distance, chance)[chance.random() < 0.5].right
        lines += [] if line in seen else [line]
        seen.add(line)
    lines.sort(key=lambda _: chance.random())  # short sentences run out early
    splits, start = {}, 0
    for name, size in SIZES.items():
        splits[name], start = lines[start : start + size], start + size
    return splits
