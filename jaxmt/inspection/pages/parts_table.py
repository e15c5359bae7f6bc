"""The page's table of heads and blocks, which joins their statistics with any ablation."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxmt.inspection import part_names
from jaxmt.inspection.ablation import Ablation, ScoreChange
from jaxmt.inspection.head_statistics import HeadStatistics
from jaxmt.inspection.views import View
from jaxmt.metrics.tables import HUGE, NOTHING, interval, number


class Cell(NamedTuple):
    """A cell's text, and the number by which parts.js sorts it."""

    text: str = NOTHING
    value: float | None = None


@dataclasses.dataclass(frozen=True)
class PartsTable:
    """A row for each part, by its title, with a cell under each of the `headers`."""

    headers: list[str]
    rows: dict[str, list[Cell]]
    notes: list[str]


def parts_table(views: Sequence[View]) -> PartsTable | None:
    """Return the table of the ablation and the heads' statistics among the `views`, or None if
    there is neither."""
    columns: dict[str, dict[tuple[str, int | None], Cell]] = {}
    notes: list[str] = []

    def put(header: str, module: str, head: int | None, cell: Cell) -> None:
        # A recurrent decoder's attention is both a head and a whole block.
        part = module, head if part_names.block_of(module) else None
        if cell.value is not None:
            columns.setdefault(header, {})[part] = cell

    for view in views:
        if isinstance(view, Ablation):
            for part in view.parts:
                put("BLEU lost", part.module, part.head, _change_cell(part.bleu_lost, ".1f"))
                gained = _change_cell(part.perplexity_gained, ".2f")
                put("Perplexity gained", part.module, part.head, gained)
        elif isinstance(view, HeadStatistics):
            for x in view.heads:
                put("Entropy", x.module, x.head, Cell(f"{x.entropy:.2f}", x.entropy))
                put("Mean offset", x.module, x.head, Cell(f"{x.offset:+.2f}", x.offset))
                put("AER", x.module, x.head, Cell(f"{number(x.aer, '.3f')} ({x.alignment})", x.aer))
        else:
            continue
        notes += view.tables()[0].notes
    parts = sorted(
        {part for column in columns.values() for part in column},
        key=lambda part: (part_names.place(part[0]), -1 if part[1] is None else part[1]),
    )
    rows = {part_names.title(*x): [y.get(x, Cell()) for y in columns.values()] for x in parts}
    return PartsTable(list(columns), rows, notes) if rows else None


def _change_cell(change: ScoreChange | None, style: str) -> Cell:
    """Return the cell of a score's change, with its interval in brackets."""
    if not change:
        return Cell()
    bounds = f" ({interval(change.low, change.high, style)})" if change.high < HUGE else ""
    return Cell(number(change.value, style) + bounds, change.value)
