"""A config file's rows, crossed with a grid of other settings."""

import collections
import dataclasses
import fnmatch
import functools
import glob
import itertools
import logging
import math
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from jaxmt.config.active_settings import effective, has_effect
from jaxmt.config.config_files import Experiment, RowDefinition
from jaxmt.config.merging import convert, flatten, merge_unresolved
from jaxmt.config.schema import Config
from jaxmt.config.settings import PATHS, short_paths, with_fixed_values
from jaxmt.models.architecture import shares_inputs
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import run_settings
from jaxmt.store.sweep_folder import Row
from jaxmt.sweeps.automatic_rows import SweepChoices
from jaxmt.sweeps.merge_rows import lead
from jaxmt.tasks.automatic import left_to_jaxmt
from jaxmt.tasks.checks import resolve

Grid = Mapping[str, Sequence[Any]]

MAX_GRID_POINTS = 1000
_RESERVED = r"slurm|(sweep|choices)\.json|report[.-].*|table\.(md|tex)"

log = logging.getLogger(__name__)


def folder_name(text: str) -> str:
    """`text` without the characters that a file system or a shell would read as something else."""
    return re.sub(r"[^\w.,=+-]|^[.]", "_", text)


def labels(settings: Mapping[str, Any], grid: Grid | None = None) -> list[str]:
    """Short forms such as "radius=3", for names. A path has as many of its last parts as tell it
    from the others in the `grid`."""
    own = {k: short_paths(k, [x, *(grid or {}).get(k, ())])[0] for k, x in settings.items()}
    return [f"{key.rpartition('.')[2]}={value}" for key, value in own.items()]


def expand(
    experiment: Experiment,
    config: Config,
    grid: Grid,
    only: str = "*",
    stored: Sequence[Row] = (),
    begun: Sequence[Row] = (),
) -> list[Row]:
    """Every row at every grid point, once: a point that changes nothing for a row adds no row.

    `only` is a glob for a row's name, as the config file has it or as the grid makes it. The rows
    whose runs those reuse come along. A `stored` row keeps its name, whatever has an effect now.
    Settings that are left to jaxmt keep the values that the `begun` rows have.
    """
    definitions = experiment.rows or [RowDefinition("default", {}, {})]
    _check_names(definitions)
    points = _points(grid, config)
    axes = {key: list(dict.fromkeys(x[key] for x in points)) for key in grid if key in PATHS}
    base = flatten(config)
    stated = [definition.overrides | point for definition in definitions for point in points]
    make_row = functools.partial(_row, base, SweepChoices(base, stated, begun), axes)
    crossed, needed = [], set()
    for definition, row in reversed(_cross(definitions, points, make_row, stored, axes)):
        aliases = definition.name, row.group, row.name
        if row.name in needed or any(fnmatch.fnmatchcase(name, only) for name in aliases):
            needed.update(row.reuses)
            as_defined = row.overrides == definition.overrides or bool(definition.reuses)
            crossed.append((row, as_defined or row.name in needed))
    crossed.reverse()

    # A row that the grid has turned into another row's model would only repeat that row.
    models = {_model(row) for row, as_defined in crossed if as_defined}
    rows: dict[str, Row] = {}
    for row, as_defined in crossed:
        if (model := _model(row)) not in models or as_defined:
            models.add(model)
            if rows.setdefault(row.name, row).config != row.config:
                raise InputError(f"the grid gives two different rows the name {row.name}")
    if not rows:
        names = ", ".join(definition.name for definition in definitions)
        raise InputError(f"no row matches {only!r}; there are {names}")
    for row in rows.values():
        _check(row, rows)
    used = {key for row in rows.values() for key in (*row.grid, *row.overrides)}
    for key in (key for key in grid if key not in used):
        log.warning("The grid's %s has no effect on any row, so it adds none", key)
    return list(rows.values())


def _cross(
    definitions: Sequence[RowDefinition],
    points: Sequence[dict[str, Any]],
    make_row: Callable[..., Row],
    stored: Sequence[Row],
    paths: Grid,
) -> list[tuple[RowDefinition, Row]]:
    made: dict[tuple[str, int], tuple[RowDefinition, Row]] = {}
    names = _Names(stored)
    for definition, (number, point) in itertools.product(definitions, enumerate(points)):
        members = [made[name, number][1] for name in definition.reuses]
        if members:
            row = _reusing(definition, point, members, paths)
        else:
            row = make_row(definition, point)
        for old in stored if not members else ():
            has_more = old.grid.keys() > row.grid.keys() and old.grid.items() <= point.items()
            if has_more and old.group == row.group:
                row = make_row(definition, point, old.grid)
        made[definition.name, number] = definition, names.distinct(row)
    return list(made.values())


class _Names:
    """Keeps apart the grid points whose values read alike in a folder's name."""

    def __init__(self, stored: Sequence[Row]) -> None:
        self._given = {_place(row): row.name for row in stored}
        self._taken: set[str] = set()
        self._stored = {row.name.lower(): row for row in stored}

    def distinct(self, row: Row) -> Row:
        if (place := _place(row)) not in self._given:
            numbered = (f"{row.name}-{number}" for number in itertools.count(2))
            self._given[place] = next(filter(self._is_free, itertools.chain([row.name], numbered)))
        self._taken.add(self._given[place].lower())
        return dataclasses.replace(row, name=self._given[place]) if row.grid else row

    def _is_free(self, name: str) -> bool:
        """A stored row whose file has moved may be this one, which its content will show."""
        old = self._stored.get(name.lower())
        paths = [x for key, x in old.grid.items() if key in PATHS] if old else []
        has_moved = any(not glob.glob(f"{glob.escape(path)}*") for path in paths)
        return name.lower() not in self._taken and (not old or has_moved)


def _place(row: Row) -> tuple:
    return row.group, *sorted(row.grid.items())


def _reusing(
    definition: RowDefinition, point: dict[str, Any], members: Sequence[Row], paths: Grid
) -> Row:
    def is_used(key: str) -> bool:
        return any(has_effect(key, x.config | definition.overrides | point) for x in members)

    grid = {key: value for key, value in point.items() if is_used(key)}
    decoding = {key: value for key, value in grid.items() if key.startswith("decode.")}
    first, stated = lead(members), definition.overrides | decoding
    return Row(
        name=folder_name(",".join([definition.name, *labels(grid, paths)])),
        group=definition.name,
        overrides=definition.overrides,
        grid=grid,
        seeds=members[0].seeds,
        published=definition.published,
        config=with_fixed_values(first.config | stated),
        automatic=[key for key in first.automatic if key not in stated],
        unmeasured=[key for key in first.unmeasured if key not in stated],
        reuses=[member.name for member in members],
    )


def _check(row: Row, rows: Mapping[str, Row]) -> None:
    try:
        resolve(row.config)
    except InputError as error:
        raise InputError(f"the row {row.name}: {error}") from None

    def reading(settings: Mapping[str, Any]) -> dict[str, Any]:
        joint = {"model.tie_embeddings": shares_inputs(settings["model.tie_embeddings"])}
        joint["model.speller"] = settings["model.speller"] != "none"
        return {key: value for key, value in settings.items() if key.startswith("data.")} | joint

    _check_alphabets(row, [rows[name] for name in row.reuses])
    for name in row.reuses:
        if unlike := reading(rows[name].config).items() - reading(row.config).items():
            raise InputError(
                f"the row {row.name} needs one corpus and vocabulary, but {name} differs from "
                f"another member in {min(unlike)[0]}"
            )


def _check_alphabets(row: Row, members: Sequence[Row]) -> None:
    for key in "model.characters.vocab_size", "model.characters.max_length":
        if len({x.config[key] for x in members if has_effect(key, x.config)}) > 1:
            raise InputError(
                f"the row {row.name} needs one alphabet, but its members' {key} differ"
            )


def _model(row: Row) -> tuple:
    return *effective(row.config).items(), *(("reuses", name) for name in row.reuses)


def check_name(name: str) -> None:
    if not name or folder_name(name) != name:
        raise InputError(f"the row name {name!r} may hold only letters, digits and _ . , = + -")
    if re.fullmatch(_RESERVED, name.lower()):
        raise InputError(f"the row name {name!r} is kept for the sweep's own files")


def _check_names(definitions: Sequence[RowDefinition]) -> None:
    for name, count in collections.Counter(row.name for row in definitions).items():
        if count > 1:
            raise InputError(f"the config file adds the row {name} {count} times")
        check_name(name)
    for number, row in enumerate(definitions):
        _check_keys(row.overrides, f"the row {row.name}")
        if unknown := set(row.reuses) - {earlier.name for earlier in definitions[:number]}:
            raise InputError(f"the row {row.name} reuses {min(unknown)}, which is no earlier row")
        if row.reuses and (keys := [x for x in row.overrides if not x.startswith("decode.")]):
            raise InputError(f"the row {row.name} reuses trained runs, so it cannot set {keys[0]}")


def _check_keys(settings: Mapping[str, Any], owner: str) -> None:
    for key in settings:
        if key == "seed" or key.startswith("sweep."):
            raise InputError(f"{owner} cannot set {key}: all rows share the seeds and the baseline")
        if key == "plugin":
            raise InputError(
                f"{owner} cannot set {key}: all rows take their parts from the same files"
            )
        if key.startswith("slurm."):
            raise InputError(f"{owner} cannot set {key}: all rows are one job array")


def _points(grid: Grid, config: Config) -> list[dict[str, Any]]:
    _check_keys(grid, "a grid")
    axes = []
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
        axes.append(dict.fromkeys(convert(key, value, config) for value in values))
    if (size := math.prod(map(len, axes))) > MAX_GRID_POINTS:
        raise InputError(f"the grid has {size} points, and the limit is {MAX_GRID_POINTS}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]


def _row(
    base: Mapping[str, Any],
    choose: SweepChoices,
    paths: Grid,
    definition: RowDefinition,
    point: dict[str, Any],
    kept: Container[str] = (),
) -> Row:
    """A grid value that replaces one of the row's own makes another row: global-dot with the
    score concat is global-concat. Any other value is a setting of the same row, in its group."""
    settings = choose(definition.overrides | point).settings
    point = {key: value for key, value in point.items() if key in kept or has_effect(key, settings)}
    overrides, parts, replaced = dict(definition.overrides), definition.name.split("-"), {}
    for key in [key for key in point if key in overrides]:
        old, overrides[key] = overrides[key], point.pop(key)
        if str(old) in parts:
            parts[parts.index(str(old))] = str(overrides[key])
        elif old != overrides[key]:
            replaced[key] = overrides[key]
    group = folder_name(",".join(["-".join(parts), *labels(replaced, paths)]))
    settings, unmeasured = choose(overrides | point)
    resolved = flatten(run_settings(merge_unresolved(settings)))
    del resolved["seed"]
    return Row(
        name=folder_name(",".join([group, *labels(point, paths)])),
        group=group,
        overrides=overrides,
        grid=point,
        seeds=list(dict.fromkeys(base["sweep.seeds"])),
        published=definition.published if overrides == definition.overrides else {},
        config=resolved,
        automatic=left_to_jaxmt({**base, **overrides, **point}),
        unmeasured=unmeasured,
    )
