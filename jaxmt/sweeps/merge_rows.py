"""Merging a command's rows with those that a sweep has already, and deciding which train."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from jaxmt.config.active_settings import effective
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Row, SweepFolder


def lead(members: Sequence[Row]) -> Row:
    """The member whose settings a row that reuses them has."""
    return next((x for x in members if x.config["model.attention.window"] != "none"), members[0])


def merge_rows(folder: SweepFolder, wanted: Sequence[Row]) -> tuple[list[Row], dict[str, set[int]]]:
    """Every row, with every seed begun earlier; and by row, the seeds that are asked for now."""
    stored = {row.name: row for row in folder.plan().rows} if folder.exists() else {}
    begun = {
        name: seeds
        for name, row in stored.items()
        if (seeds := {seed for seed in row.seeds if folder.run(row, seed).path.exists()})
    }
    given = {row.name: row for row in wanted}
    rows, asked = stored | given, {row.name: set(row.seeds) for row in wanted}
    # The rows that are known to train, and so can be reused.
    trained = [name for name in begun if not stored[name].reuses]

    outlines = {name: _Outline(row) for name, row in rows.items()}

    for row in wanted:
        own = _Outline(row)
        before = list(stored[row.name].reuses) if row.name in begun else None
        reuses = [name for member in row.reuses for name in rows[member].reuses or [member]]
        if not reuses and before is None:
            reuses = [name for name in trained if own.can_reuse(outlines[name])][:1]
        elif not reuses and before and not before[1:]:
            # Whatever has changed is the member's to accept, as a longer run, or to refuse.
            member = rows[before[0]]
            if member.name not in given:
                member = dataclasses.replace(member, config=member.config | dict(own.training))
            if (outline := _Outline(member)).training == own.training:
                rows[member.name], outlines[member.name], reuses = member, outline, before
        if before is not None and before != reuses:
            origin = f"the runs of {' and '.join(before)}" if before else "runs of its own"
            raise InputError(f"the row {row.name} was made from {origin}; give it another name")
        rows[row.name], outlines[row.name] = dataclasses.replace(row, reuses=reuses), own
        trained += [] if reuses else [row.name]
        for name in reuses:
            asked.setdefault(name, set()).update(row.seeds)

    def finished(row: Row) -> Row:
        config, seeds = row.config, set(row.seeds) if row.name not in given else set()
        if row.reuses:
            config = lead([rows[name] for name in row.reuses]).config | _decoding(row)
        seeds |= begun.get(row.name, set()) | asked.get(row.name, set())
        return dataclasses.replace(row, config=config, seeds=sorted(seeds))

    return list(map(finished, rows.values())), asked


class _Outline:
    """A row's settings that have an effect, in a form that is quick to compare with every row's."""

    def __init__(self, row: Row) -> None:
        self._config = row.config

    @functools.cached_property
    def training(self) -> tuple[tuple[str, Any], ...]:
        return tuple(sorted(x for x in effective(self._config).items() if not _decodes(x[0])))

    @functools.cached_property
    def _digest(self) -> int:
        return hash(self.training)

    def can_reuse(self, other: "_Outline") -> bool:
        """If a dev output's score picks the checkpoint, decoding is a part of training."""
        return (
            self._digest == other._digest
            and self.training == other.training
            and (
                self._config["train.best_metric"] == "perplexity"
                or effective(self._config) == effective(other._config)
            )
        )


def _decodes(key: str) -> bool:
    return key.startswith("decode.")


def _decoding(row: Row) -> dict[str, Any]:
    return {key: value for key, value in row.config.items() if _decodes(key)}
