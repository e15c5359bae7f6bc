"""A report's `factors` and `pivots`: the effect of each setting that the rows cross."""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmt.config.active_settings import effective
from jaxmt.config.settings import short_paths
from jaxmt.metrics.blocks import Block, largest_blocks
from jaxmt.metrics.comparisons import holm
from jaxmt.metrics.factorial import Factorial
from jaxmt.reports.pairs import Entry, Scored, sign
from jaxmt.store.sweep_folder import Row


def analyse(
    group: Sequence[Scored], rows: Mapping[str, Row], metric: str, uncontrolled: Collection[str]
) -> tuple[list[Entry], list[Entry]]:
    """The factors, and a pivot for each two that share a block. The rows may also differ in
    `uncontrolled` settings, which none of them names, as those of joined sweeps may."""
    group = [row for row in group if not row.entry["reuses"][1:]]  # an ensemble is no one model
    if not group[1:]:
        return [], []
    columns = _varied(group, [rows[row.entry["name"]] for row in group], uncontrolled)
    keys, found = list(columns), largest_blocks(list(zip(*columns.values(), strict=True)))
    analyses = {block: _factorial(group, block) for block in dict.fromkeys(found.values())}
    factors, pivots = [], []
    for axis, block in found.items():
        own, place = analyses[block], block.axes.index(axis)
        means = own.means([place])
        order = np.argsort(-sign(metric, group[0].entry) * means, kind="stable").tolist()
        levels = block.levels[place]
        unpooled = own.difference(place, order[0], order[-1], pooled=False)
        factors.append(
            {
                "key": keys[axis],
                "levels": list(levels),
                "rows": [group[row].entry["name"] for row in sorted(block.rows)],
                "crossed_with": [keys[other] for other in block.axes if other != axis],
                "means": means.tolist(),
                "effects": (means - means.mean()).tolist(),
                "best": levels[order[0]],
                "worst": levels[order[-1]],
                **own.difference(place, order[0], order[-1]),
                **{f"{end}_unpooled": unpooled[end] for end in ("low", "high")},
                "share": own.share([place]),
                "p": own.p([place]),
                "p_unpooled": own.p([place], pooled=False),
            }
        )
    for block, own in analyses.items():
        for places in itertools.combinations(range(len(block.axes)), 2):
            pivots.append(
                {
                    "keys": [keys[block.axes[place]] for place in places],
                    "levels": [list(block.levels[place]) for place in places],
                    "rows": [group[row].entry["name"] for row in sorted(block.rows)],
                    "means": own.means(places).tolist(),
                    "share": own.share(places),
                    "p": own.p(places),
                    "p_unpooled": own.p(places, pooled=False),
                }
            )
    for tests, kind in itertools.product((factors, pivots), ("p", "p_unpooled")):
        for test, p in zip(tests, holm([test[kind] for test in tests]), strict=True):
            test[f"{kind}_adjusted"] = p
    return factors, pivots


def _varied(
    group: Sequence[Scored], rows: Sequence[Row], uncontrolled: Collection[str]
) -> dict[str, list[Any]]:
    """By setting, each row's value, or None where it has no effect. A tuned value follows from the
    row, and settings that always change together are one."""
    tuned = {key for row in rows for key in row.tuned}
    named = [key for row in rows for key in (*row.overrides, *row.grid)]
    keys = dict.fromkeys([*named, *sorted(key for key in uncontrolled if key in rows[0].config)])
    active, columns = [effective(row.config) for row in rows], {}
    for key in (key for key in keys if key not in tuned):
        own = short_paths(key, [row.config.get(key) for row in rows])
        columns[key] = [value if key in x else None for value, x in zip(own, active, strict=True)]
    if "data.train" in uncontrolled:  # it may have one name and other content
        sums = ("/".join(sha[:6] for sha in row.entry["sha256"]["train"]) for row in group)
        columns["data.train"] = [f"SHA-256 {text}" for text in sums]
    alike: dict[tuple, dict[str, list[Any]]] = collections.defaultdict(dict)
    for key, column in columns.items():
        if len(set(column) - {None}) > 1:
            numbers = {value: number for number, value in enumerate(dict.fromkeys(column))}
            alike[tuple(None if x is None else numbers[x] for x in column)][key] = column
    return {" + ".join(own): _joined(list(own.values())) for own in alike.values()}


def _joined(columns: list[list[Any]]) -> list[Any]:
    if not columns[1:]:
        return columns[0]
    return [None if None in x else " + ".join(map(str, x)) for x in zip(*columns, strict=True)]


def _factorial(group: Sequence[Scored], block: Block) -> Factorial:
    cells, shape = [group[row] for row in block.rows], list(map(len, block.levels))
    runs = [name for cell in cells for name in cell.runs]
    common = [x for x in cells[0].entry["seeds"] if all(x in y.entry["seeds"] for y in cells)]
    if len(set(runs)) < len(runs) and common:
        return Factorial([cell.at(common) for cell in cells], shape, paired=True)
    return Factorial([cell.sample for cell in cells], shape)
