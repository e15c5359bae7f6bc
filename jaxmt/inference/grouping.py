"""Sentences of like length, in batches of a few shapes."""

import itertools
from collections.abc import Iterator, Sequence

# Batches are padded to this width or a doubling of it: ordinary sentences compile one shape.
BASE_WIDTH = 48


def group(
    lengths: Sequence[int], batch_size: int, width: int = BASE_WIDTH
) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """The indices of the non-empty items, in batches of like length, each with its shape."""

    def doublings(index: int) -> int:
        return ((lengths[index] - 1) // width).bit_length()

    order = sorted((i for i, length in enumerate(lengths) if length), key=lengths.__getitem__)
    for doubled, alike in itertools.groupby(order, doublings):
        members = list(alike)
        rows = max(1, min(batch_size >> doubled, 1 << (len(members) - 1).bit_length()))
        for start in range(0, len(members), rows):
            yield members[start : start + rows], (rows, width << doubled)
