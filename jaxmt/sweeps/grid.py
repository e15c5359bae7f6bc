"""A config file's rows, crossed with a grid of other settings."""

import collections
import fnmatch
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config.config_files import Experiment, RowDefinition
from jaxmt.config.resolve import convert, flatten, resolve
from jaxmt.config.settings import PATHS, has_effect
from jaxmt.errors import InputError
from jaxmt.runs.run_folder import run_settings
from jaxmt.runs.sweep_folder import Row

Grid = Mapping[str, Sequence[Any]]

MAX_GRID_POINTS = 1000


def folder_name(text: str) -> str:
    """`text` without the characters that a file system or a shell would read as something else."""
    return re.sub(r"[^\w.,=+-]|^[.]", "_", text)


def labels(settings: Mapping[str, Any]) -> list[str]:
    """Short forms such as "radius=3", for names."""
    return [
        f"{key.rpartition('.')[2]}={Path(value).name if key in PATHS else value}"
        for key, value in settings.items()
    ]


def expand(experiment: Experiment, config: ConfigDict, grid: Grid, only: str = "*") -> list[Row]:
    """Every row at every grid point, once: a point that changes nothing for a row adds no row.

    `only` is a glob for a row's name, as the config file has it or as the grid makes it.
    """
    definitions = experiment.rows or [RowDefinition("default", {}, {})]
    _check_names(definitions)
    points = _points(grid)
    crossed = []
    for definition, point in itertools.product(definitions, points):
        row = _row(definition, point, config)
        if any(fnmatch.fnmatchcase(name, only) for name in (definition.name, row.group, row.name)):
            crossed.append((row, row.overrides == definition.overrides))

    # A row that the grid has turned into another row's model would only repeat that row.
    models = {_model(row) for row, as_defined in crossed if as_defined}
    rows: dict[str, Row] = {}
    for row, as_defined in crossed:
        if as_defined or _model(row) not in models:
            models.add(_model(row))
            if rows.setdefault(row.name, row).config != row.config:
                raise InputError(f"the grid gives two different rows the name {row.name}")
    if not rows:
        names = ", ".join(definition.name for definition in definitions)
        raise InputError(f"no row matches {only!r}; there are {names}")
    return list(rows.values())


def _model(row: Row) -> tuple:
    return tuple(item for item in row.config.items() if has_effect(item[0], row.config))


def _check_names(definitions: Sequence[RowDefinition]) -> None:
    for name, count in collections.Counter(row.name for row in definitions).items():
        if count > 1:
            raise InputError(f"the config file adds the row {name} {count} times")
        if not name or folder_name(name) != name:
            raise InputError(f"the row name {name!r} may hold only letters, digits and _ . , = + -")
        if name.lower() in ("slurm", "sweep.json") or name.lower().startswith(
            ("report.", "report-")
        ):
            raise InputError(f"the row name {name!r} is kept for the sweep's own files")
    for row in definitions:
        _check_keys(row.overrides, f"the row {row.name}")


def _check_keys(settings: Mapping[str, Any], owner: str) -> None:
    for key in settings:
        if key == "seed" or key.startswith("sweep."):
            raise InputError(f"{owner} cannot set {key}: all rows share the seeds and the baseline")
        if key.startswith("slurm."):
            raise InputError(f"{owner} cannot set {key}: all rows are one job array")


def _points(grid: Grid) -> list[dict[str, Any]]:
    _check_keys(grid, "a grid")
    axes = []
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
        axes.append(dict.fromkeys(convert(key, value) for value in values))
    if (size := math.prod(map(len, axes))) > MAX_GRID_POINTS:
        raise InputError(f"the grid has {size} points, and the limit is {MAX_GRID_POINTS}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]


def _row(definition: RowDefinition, point: dict[str, Any], config: ConfigDict) -> Row:
    """A grid value that replaces one of the row's own makes another row: global-dot with the
    score concat is global-concat. Any other value is a setting of the same row, in its group."""
    settings = {**flatten(config), **definition.overrides, **point}
    point = {key: value for key, value in point.items() if has_effect(key, settings)}
    overrides, parts, replaced = dict(definition.overrides), definition.name.split("-"), {}
    for key in [key for key in point if key in overrides]:
        old, overrides[key] = overrides[key], point.pop(key)
        if str(old) in parts:
            parts[parts.index(str(old))] = str(overrides[key])
        elif old != overrides[key]:
            replaced[key] = overrides[key]
    group = folder_name(",".join(["-".join(parts), *labels(replaced)]))
    resolved = flatten(run_settings(resolve(config, overrides, point)))
    del resolved["seed"]
    return Row(
        name=folder_name(",".join([group, *labels(point)])),
        group=group,
        overrides=overrides,
        grid=point,
        seeds=list(dict.fromkeys(config.sweep.seeds)),
        published=definition.published if overrides == definition.overrides else {},
        config=resolved,
    )
