"""Finding the rows of a table that cross some settings in full."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# Past this many choices of levels, the emptiest level is dropped until the block is full.
EXHAUSTIVE = 4096

Point = tuple[Any, ...]  # a row's value of each setting, or None where that has no effect


class Block(NamedTuple):
    axes: tuple[int, ...]  # the settings that it crosses. Its rows agree in all the others.
    levels: tuple[tuple[Any, ...], ...]  # two or more for each of them
    rows: tuple[int, ...]  # in the order of the levels' product


def largest_blocks(points: Sequence[Point]) -> dict[int, Block]:
    """For each setting that has one, the block with the most rows, and then the most settings."""
    count = len(points[0]) if points else 0
    whole = next(_blocks(points, tuple(range(count))), None) if count else None
    if whole and len(whole.rows) == len(set(points)):
        return dict.fromkeys(whole.axes, whole)
    best: dict[int, Block] = {}
    crossed: list[tuple[int, ...]] = [(axis,) for axis in range(count)]
    while crossed:
        found = {axes: list(_blocks(points, axes)) for axes in crossed}
        for block in itertools.chain(*found.values()):
            for axis in block.axes:
                best[axis] = max(best.get(axis, block), block, key=_size)
        # Settings can be crossed only if every fewer of them are.
        kept = [axes for axes, blocks in found.items() if blocks]
        wider = ((*axes, axis) for axes in kept for axis in range(axes[-1] + 1, count))
        crossed = [x for x in wider if set(itertools.combinations(x, len(x) - 1)) <= set(kept)]
    return dict(sorted(best.items()))


def _size(block: Block) -> tuple[int, int]:
    return len(block.rows), len(block.axes)


def _blocks(points: Sequence[Point], axes: tuple[int, ...]) -> Iterator[Block]:
    """The largest one among each set of rows that agree in the other settings."""
    groups: dict[Point, dict[Point, int]] = collections.defaultdict(dict)
    for row, point in enumerate(points):
        if None not in (cell := tuple(point[axis] for axis in axes)):
            rest = tuple(value for axis, value in enumerate(point) if axis not in axes)
            groups[rest].setdefault(cell, row)
    for cells in groups.values():
        if len(cells) >= 2 ** len(axes) and (levels := _fullest(list(cells))):
            yield Block(axes, levels, tuple(cells[cell] for cell in itertools.product(*levels)))


def _fullest(cells: list[Point]) -> tuple[tuple[Any, ...], ...] | None:
    """Two or more levels on each axis, with as many combinations as can be, all among the cells."""
    present = set(cells)
    levels = [tuple(dict.fromkeys(column)) for column in zip(*cells, strict=True)]
    levels = [tuple(sorted(x)) if isinstance(x[0], int | float) else x for x in levels]
    if min(map(len, levels)) < 2:
        return None
    if math.prod(map(len, levels)) == len(cells):
        return tuple(levels)
    last = max(range(len(levels)), key=lambda axis: len(levels[axis]))
    others = levels[:last] + levels[last + 1 :]
    if 2 ** sum(map(len, others)) > EXHAUSTIVE:
        counts = collections.Counter(item for cell in cells for item in enumerate(cell))
        axis, level = min(counts, key=lambda item: counts[item] * len(levels[item[0]]))
        return _fullest([cell for cell in cells if cell[axis] != level])

    def completed(chosen: tuple[tuple[Any, ...], ...]) -> tuple[tuple[Any, ...], ...]:
        rests = list(itertools.product(*chosen))
        full = (x for x in levels[last] if all((*r[:last], x, *r[last:]) in present for r in rests))
        return *chosen[:last], tuple(full), *chosen[last:]

    subsets = (
        [x for n in range(2, len(own) + 1) for x in itertools.combinations(own, n)]
        for own in others
    )
    blocks = (x for x in map(completed, itertools.product(*subsets)) if len(x[last]) > 1)
    return max(blocks, key=lambda block: math.prod(map(len, block)), default=None)
