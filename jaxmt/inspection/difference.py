"""How two checkpoints differ: in settings, data, vocabularies and weights."""

import dataclasses

import numpy as np

from jaxmt.config.merging import flatten
from jaxmt.inspection.summary import (
    SIDES,
    cells,
    finite_norm,
    format_shape,
    format_value,
    zero_non_finite,
)
from jaxmt.metrics.tables import TextTable, table_from_columns
from jaxmt.store.checkpoints import StoredArray
from jaxmt.store.run_folder import RunFolder, run_settings


@dataclasses.dataclass(frozen=True)
class WeightChange:
    """How one array changes from checkpoint A to B. The figures are None if its shapes differ."""

    name: str
    shapes: list[list[int] | None]  # in A and in B, or None where the array is absent
    distance: float | None = None  # ‖B − A‖
    relative: float | None = None  # ‖B − A‖ / ‖A‖
    largest: float | None = None  # the greatest change of a single weight
    non_finite: int | None = None  # how many changes are NaN or infinite


@dataclasses.dataclass(frozen=True)
class Difference:
    """The difference between checkpoints A and B. `inspect --diff --json` prints these fields."""

    runs: list[str]
    checkpoints: list[int]
    config: dict[str, list[object]]  # A's and B's value of each setting that differs
    data: list[str]  # the splits that differ
    vocabularies: list[str]  # the sides whose vocabularies differ
    weights: list[WeightChange]

    def tables(self) -> list[TextTable]:
        """Return a table of the settings that differ, and one of the changes in the weights."""
        return [self._config_table(), self._weight_table()]

    def _config_table(self) -> TextTable:
        """Return a table of the settings that differ, with a note for each data split that does."""
        columns = {
            "Setting": list(self.config),
            "A": [format_value(a) for a, _ in self.config.values()],
            "B": [format_value(b) for _, b in self.config.values()],
        }
        notes = [] if self.config else ["The settings are the same."]
        notes += [f"The {split} data differs." for split in self.data]
        return table_from_columns("Config", columns, notes)

    def _weight_table(self) -> TextTable:
        """Return a table of how far each array of weights has moved, or only a note if none has."""
        changes = self.weights
        if all(change.distance == 0 and not change.non_finite for change in changes):
            return table_from_columns("Weights", {}, ["The weights are the same."])
        columns = {
            "Name": [x.name for x in changes],
            "Shape": [" → ".join(dict.fromkeys(map(format_shape, x.shapes))) for x in changes],
            "Distance": cells((x.distance for x in changes), ".4g"),
            "Relative": cells((x.relative for x in changes), ".4g"),
            "Largest": cells((x.largest for x in changes), ".4g"),
            "Non-finite": cells((x.non_finite or None for x in changes), ","),
        }
        notes = [
            "Distance: ‖B − A‖. Relative: ‖B − A‖ / ‖A‖. Largest: the greatest change of one "
            "weight."
        ]
        notes += [
            f"The {side} vocabularies differ, so the same embedding row may be another word."
            for side in self.vocabularies
        ]
        return table_from_columns("Weights", columns, notes)


def compare(run_a: RunFolder, step_a: int, run_b: RunFolder, step_b: int) -> Difference:
    """Return how the checkpoint of `run_b` at `step_b` differs from that of `run_a` at `step_a`."""
    runs = run_a, run_b
    a, b = (flatten(run_settings(run.config())) for run in runs)
    data_a, data_b = (
        {name: split.sha256 for name, split in run.read_manifest().data.items()} for run in runs
    )
    tokenizers = zip(SIDES, run_a.tokenizers(), run_b.tokenizers(), strict=True)
    weights_a, weights_b = run_a.checkpoints.weights(step_a), run_b.checkpoints.weights(step_b)
    return Difference(
        runs=[str(run.path) for run in runs],
        checkpoints=[step_a, step_b],
        config={key: [a.get(key), b.get(key)] for key in a | b if a.get(key) != b.get(key)},
        data=[name for name in data_a | data_b if data_a.get(name) != data_b.get(name)],
        vocabularies=[side for side, one, other in tokenizers if one.names() != other.names()],
        weights=[
            _weight_change(name, weights_a.get(name), weights_b.get(name))
            for name in weights_a | weights_b
        ],
    )


def _weight_change(name: str, a: StoredArray | None, b: StoredArray | None) -> WeightChange:
    """Read an array of weights from two checkpoints, and measure its change from `a` to `b`. If
    either lacks it or the shapes differ, only the shapes are given."""
    shapes = [list(array.shape) if array else None for array in (a, b)]
    if not (a and b and a.shape == b.shape):
        return WeightChange(name, shapes)
    before = a.read()
    with np.errstate(invalid="ignore"):
        change = b.read().astype(np.float64) - before
    distance, size = finite_norm(change), finite_norm(before)
    return WeightChange(
        name,
        shapes,
        distance=distance,
        relative=distance / size if size else None,
        largest=float(abs(zero_non_finite(change)).max()),
        non_finite=int((~np.isfinite(change)).sum()),
    )
