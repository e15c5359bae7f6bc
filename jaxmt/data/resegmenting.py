"""Batches whose words are cut at random: subword sampling and BPE-dropout.

A pair's cut follows from the seed, the step and the pair's number, so a resumed run gets the same,
on any number of hosts. Batches keep a few fixed shapes, so each pair is given room to grow.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmt.data.batches import Layout, TrainingBatches
from jaxmt.data.encoded import EncodedPairs

MEASURED = 1000  # pairs that tell how much longer a random cut is
DEVIATIONS = 3  # of room, beyond the mean growth


class ResegmentedBatches(TrainingBatches):
    """A side that outgrows its room keeps its usual cut at that step."""

    def __init__(
        self,
        pairs: EncodedPairs,
        layout: Callable[[Sequence[np.ndarray]], Layout],
        seed: int,
        rate: float,
    ) -> None:
        self._encoded, self._rate = pairs, rate
        usual, sample, chance = pairs.lengths(), pairs.sample(MEASURED), random.Random(0)
        drawn = np.array([list(map(len, pairs.resegmented(x, chance, rate))) for x in sample])
        self._room = [_room(own, own[sample], drawn[:, n]) for n, own in enumerate(usual)]
        super().__init__(pairs, layout(self._room), seed)
        self.target_tokens = int(usual[1].sum()) + len(usual[1])

    def _take(self, indices: np.ndarray, step: int) -> tuple[Sequence[Any], Sequence[Any]]:
        sources, targets = map(list, self._encoded.take(indices))
        for row, index in enumerate(indices.tolist()):
            chance = random.Random(f"{self._seed} {step} {index}")
            cuts = self._encoded.resegmented(index, chance, self._rate)
            for side, cut, room in zip((sources, targets), cuts, self._room, strict=True):
                if len(cut) <= room[index]:
                    side[row] = cut
        return sources, targets


def _room(lengths: np.ndarray, usual: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Words are cut independently, so the growth's mean and variance rise with the length."""
    growth = max(1.0, drawn.sum() / usual.sum())
    variance = ((drawn - growth * usual) ** 2).sum() / usual.sum()
    return np.ceil(growth * lengths + DEVIATIONS * np.sqrt(variance * lengths)).astype(np.int64)
