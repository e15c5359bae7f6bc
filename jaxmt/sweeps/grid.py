"""A config file's rows, crossed with a grid of other settings."""

import collections
import dataclasses
import fnmatch
import glob
import itertools
import logging
import math
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.config.active_settings import has_effect
from jaxmt.config.config_files import Experiment, RowDefinition
from jaxmt.config.merging import Flat, convert, flatten, merge_unresolved
from jaxmt.config.schema import Config
from jaxmt.config.settings import (
    FOLLOW_THE_LIMIT,
    PATHS,
    listed,
    matching,
    short_paths,
    with_fixed_values,
)
from jaxmt.models.architecture import shares_inputs
from jaxmt.runtime.errors import InputError
from jaxmt.store.provenance import Provenance
from jaxmt.store.run_folder import run_settings
from jaxmt.store.sweep_folder import Row, check_row_name, folder_name
from jaxmt.sweeps.trials import leading_member, resolved
from jaxmt.tasks import automatic

# The values to try for each setting, by its dotted key. A grid point has one value for each key.
Grid = Mapping[str, Sequence[Any]]

MAX_GRID_POINTS = 1000

# Rows that agree in these settings get the same automatic values. A row that only adds data.mix is
# therefore trained as its baseline is.
_CORPUS_KEYS = matching(
    "data.corpus data.train data.dev data.test data.*_lang data.pairs train.init_from"
)
# These automatic values are shared only by rows that also agree in the settings below them.
_DEPENDS_ON_TOKENS = matching(
    "data.vocab_size data.joint model.attention.slots model.attention.radius decode.max_length_*"
)
_TOKEN_KEYS = matching("data.units data.*vocab_size data.merges data.*_codes model.pretrained")

log = logging.getLogger(__name__)


def labels(settings: Flat, grid: Grid | None = None) -> list[str]:
    """Return a short form of each setting for use in a name, such as "radius=3". A path keeps as
    many of its last parts as are needed to tell it from the other values in the `grid`."""
    found = []
    for key, value in settings.items():
        shortened = short_paths(key, [value, *(grid or {}).get(key, ())])[0]
        found.append(f"{key.rpartition('.')[2]}={shortened}")
    return found


def automatic_scope(key: str, stated: Flat) -> Hashable:
    """Return a dictionary key that rows share if they must get the same value for the "auto"
    setting `key`. Those are rows with the same corpus and, for some settings, the same
    tokenization. `stated` has the settings that the row and its grid point set."""
    deciding = *_CORPUS_KEYS, *(_TOKEN_KEYS if key in _DEPENDS_ON_TOKENS else ())
    deciding += ("data.limit",) if key in FOLLOW_THE_LIMIT else ()
    return key, *(stated.get(other) for other in deciding)


class _Candidate(NamedTuple):
    """A row that the grid has made, and the line of the config file that it came from."""

    definition: RowDefinition
    row: Row


def expand(
    experiment: Experiment,
    config: Config,
    grid: Grid,
    only: str = "*",
    stored: Sequence[Row] = (),
    begun: Sequence[Row] = (),
) -> list[Row]:
    """Cross the config file's rows with the grid, and return a `Row` for each combination.

    If a row does not use a setting of the grid, it is not repeated for that setting's values.
    `only` is a glob that selects rows by name, with or without grid values. Any rows whose runs
    they reuse are included too.

    `stored` has the rows already in the sweep's folder, whose names are kept. `begun` has those
    rows if any trial has started, and the values chosen for their "auto" settings are kept.
    """
    definitions = experiment.rows or [RowDefinition("default", {}, {})]
    _check_definitions(definitions)
    definitions = [x for row in definitions for x in _for_each_language_pair(row, config, grid)]
    _check_definitions(definitions)
    points = _grid_points(grid, config)
    maker = _RowMaker(flatten(config), definitions, points, stored, begun)
    rows = _without_repeats(_matching(list(maker.candidates()), only))
    if not rows:
        known = ", ".join(definition.name for definition in definitions)
        raise InputError(f"no row matches {only!r}; there are {known}")
    for row in rows.values():
        try:
            resolved(row.config, config.plugin)
        except InputError as error:
            raise InputError(f"the row {row.name}: {error}") from None
        _check_members(row, [rows[name] for name in row.reuses])
    used = {key for row in rows.values() for key in (*row.grid, *row.overrides)}
    for key in grid:
        if key not in used:
            log.warning("No row uses the grid's %s, so its values add no rows", key)
    return list(rows.values())


def _for_each_language_pair(row: RowDefinition, config: Config, grid: Grid) -> list[RowDefinition]:
    """Return a definition for each language pair if the row is a set of bilingual models, and
    otherwise the row itself."""
    if not row.bilingual:
        return [row]
    pairs = sorted(listed(row.overrides.get("data.pairs", config.data.pairs)))
    if not pairs or row.reuses or "data.pairs" in grid:
        raise InputError(
            f"the row {row.name} trains a bilingual model for each of data.pairs, so it needs that "
            "setting, outside the grid, and cannot reuse other rows"
        )
    return [
        dataclasses.replace(
            row, name=f"{row.name}.{pair}", overrides=row.overrides | {"data.only_pair": pair}
        )
        for pair in pairs
    ]


def _matching(candidates: Sequence[_Candidate], only: str) -> list[_Candidate]:
    """Return the candidate rows whose names match the glob `only`, and those whose runs they
    reuse."""
    chosen, reused = [], set[str]()
    for candidate in reversed(candidates):  # A row can reuse only earlier rows.
        definition, row = candidate
        aliases = definition.name, *row.aliases
        if row.name in reused or any(fnmatch.fnmatchcase(name, only) for name in aliases):
            reused.update(row.reuses)
            chosen.append(candidate)
    return chosen[::-1]


def _without_repeats(candidates: Sequence[_Candidate]) -> dict[str, Row]:
    """Return the rows by name, leaving out any that a grid value has made identical to another. A
    row is always kept if the grid replaced none of its settings, or if another row reuses it."""
    reused = {name for candidate in candidates for name in candidate.row.reuses}

    def is_always_kept(definition: RowDefinition, row: Row) -> bool:
        is_as_defined = row.overrides == definition.overrides or bool(definition.reuses)
        return is_as_defined or row.name in reused

    def model(row: Row) -> Hashable:
        return Provenance.planned(row.config).row_key(), tuple(row.reuses)

    models = {model(row) for definition, row in candidates if is_always_kept(definition, row)}
    rows: dict[str, Row] = {}
    for definition, row in candidates:
        if not is_always_kept(definition, row):
            if (row_model := model(row)) in models:
                continue
            models.add(row_model)
        if rows.setdefault(row.name, row).config != row.config:
            raise InputError(
                f"the grid gives two different rows the name {row.name}; rename one of them in "
                "the config file"
            )
    return rows


class _RowMaker:
    """Makes a `Row` of each definition at each grid point.

    `base` has the table's settings. Those that are left at "auto" are chosen here, as far as that
    needs no data. The values that were chosen for the rows of a `begun` sweep stay, so a row that
    is added later is trained as they were.
    """

    def __init__(
        self,
        base: Flat,
        definitions: Sequence[RowDefinition],
        points: Sequence[Flat],
        stored: Sequence[Row],
        begun: Sequence[Row],
    ) -> None:
        self._base, self._stored = base, stored
        self._definitions, self._points = definitions, points
        self._paths_in_grid = {
            key: list(dict.fromkeys(point[key] for point in points))
            for key in points[0]
            if key in PATHS
        }
        crossed = itertools.product(definitions, points)
        self._table_choices = automatic.TableChoices(
            [{**base, **definition.overrides, **point} for definition, point in crossed]
        )
        self._earlier_choices: dict[Hashable, object] = {}
        for row in begun:
            for key in set(row.automatic) - row.tuned.keys():
                scope = automatic_scope(key, {**row.overrides, **row.grid})
                self._earlier_choices.setdefault(scope, row.config[key])

    def candidates(self) -> Iterator[_Candidate]:
        """Yield every definition at every grid point, in the config file's order."""
        made: dict[tuple[str, int], Row] = {}  # by the definition's name and the point's number
        names = _DistinctNames(self._stored)
        for definition in self._definitions:
            for number, point in enumerate(self._points):
                if members := [made[name, number] for name in definition.reuses]:
                    row = self._reusing_row(definition, point, members)
                else:
                    row = self._row_as_stored(definition, point)
                made[definition.name, number] = names.with_distinct_name(row)
                yield _Candidate(definition, made[definition.name, number])

    def _row_as_stored(self, definition: RowDefinition, point: Flat) -> Row:
        """Return the row at this grid point, under the name that the sweep's folder has for it. A
        grid setting that has no effect on the row is normally dropped, but stays if the stored row
        has it."""
        row = self._trained_row(definition, point)
        for old in self._stored:
            has_more = old.grid.keys() > row.grid.keys() and old.grid.items() <= point.items()
            if has_more and old.group == row.group:
                row = self._trained_row(definition, point, kept_keys=old.grid)
        return row

    def _trained_row(
        self, definition: RowDefinition, point: Flat, kept_keys: Container[str] = ()
    ) -> Row:
        """Return the row for a definition at a grid point, with a model of its own to train.

        Grid settings that have no effect on it are dropped, except for `kept_keys`. A grid value
        that replaces one of the definition's changes the group's name: global-dot with the score
        concat is global-concat. Any other value is appended to the row's name, as in
        "global-dot,dropout=0.2".
        """
        settings = self._choose({**definition.overrides, **point}).settings
        used = {key: point[key] for key in point if key in kept_keys or has_effect(key, settings)}
        grid = {key: value for key, value in used.items() if key not in definition.overrides}
        replacing = {key: value for key, value in used.items() if key in definition.overrides}
        overrides = {**definition.overrides, **replacing}
        group = self._group_name(definition, replacing)
        settings, unmeasured = self._choose(overrides | grid)
        config = flatten(run_settings(merge_unresolved(settings)))
        del config["seed"]
        return Row(
            name=folder_name(",".join([group, *labels(grid, self._paths_in_grid)])),
            group=group,
            overrides=overrides,
            grid=grid,
            seeds=list(dict.fromkeys(self._base["sweep.seeds"])),
            published=definition.published if overrides == definition.overrides else {},
            config=config,
            automatic=automatic.automatic_keys({**self._base, **overrides, **grid}),
            unmeasured=unmeasured,
            part_of=group.replace(f".{config['data.only_pair']}", "", 1)
            if definition.bilingual
            else "",
        )

    def _group_name(self, definition: RowDefinition, replacing: Flat) -> str:
        """Return the definition's name, changed to show the grid values `replacing` its settings.

        If the old value is in the name, the new one takes its place: global-dot becomes
        global-concat. Otherwise ",key=value" is appended.
        """
        parts, appended = definition.name.split("-"), {}
        for key, new in replacing.items():
            old = definition.overrides[key]
            if str(old) in parts:
                parts[parts.index(str(old))] = str(new)
            elif old != new:
                appended[key] = new
        return folder_name(",".join(["-".join(parts), *labels(appended, self._paths_in_grid)]))

    def _reusing_row(self, definition: RowDefinition, point: Flat, members: Sequence[Row]) -> Row:
        """Return a row that trains nothing at this grid point. It decodes with the runs of the rows
        `members`, as an ensemble if there are several."""
        settings = [{**member.config, **definition.overrides, **point} for member in members]
        grid = {key: point[key] for key in point if any(has_effect(key, x) for x in settings)}
        decoding = {key: value for key, value in grid.items() if key.startswith("decode.")}
        leader, stated = leading_member(members), {**definition.overrides, **decoding}
        return Row(
            name=folder_name(",".join([definition.name, *labels(grid, self._paths_in_grid)])),
            group=definition.name,
            overrides=definition.overrides,
            grid=grid,
            seeds=members[0].seeds,
            published=definition.published,
            config=with_fixed_values(leader.config | stated),
            automatic=[key for key in leader.automatic if key not in stated],
            unmeasured=[key for key in leader.unmeasured if key not in stated],
            reuses=[member.name for member in members],
        )

    def _choose(self, stated: Flat) -> automatic.Choice:
        """Return a row's full settings: the table's with `stated` on top, and values in place of
        "auto". The result also lists the keys whose values must still be measured on the data."""
        settings, earlier = {**self._base, **stated}, self._earlier_choices
        scopes = {key: automatic_scope(key, stated) for key in automatic.automatic_keys(settings)}
        kept = {key: earlier[scope] for key, scope in scopes.items() if scope in earlier}
        return self._table_choices(settings, kept)


class _DistinctNames:
    """Keeps rows' folder names distinct, by appending -2, -3 and so on where grid points
    collide."""

    def __init__(self, stored: Sequence[Row]) -> None:
        self._names = {_place_in_grid(row): row.name for row in stored}
        self._taken: set[str] = set()
        self._stored = {row.name.lower(): row for row in stored}

    def with_distinct_name(self, row: Row) -> Row:
        """Return the row with a name that no other grid point has, and reserve that name. A stored
        row keeps its name, and a new one gets -2, -3 and so on if its own is taken."""
        if (place := _place_in_grid(row)) not in self._names:
            numbered = (f"{row.name}-{number}" for number in itertools.count(2))
            self._names[place] = next(filter(self._is_free, itertools.chain([row.name], numbered)))
        self._taken.add(self._names[place].lower())
        return dataclasses.replace(row, name=self._names[place]) if row.grid else row

    def _is_free(self, name: str) -> bool:
        """Return True if no other row has the name. A stored row whose grid names a file that is
        gone does not count: the file may have moved, and its content will show if it did."""
        old = self._stored.get(name.lower())
        paths = [value for key, value in old.grid.items() if key in PATHS] if old else []
        has_moved = any(not glob.glob(f"{glob.escape(path)}*") for path in paths)
        return name.lower() not in self._taken and (not old or has_moved)


def _place_in_grid(row: Row) -> Hashable:
    """Return the row's group and grid point, which identify it whatever its name."""
    return row.group, *sorted(row.grid.items())


def _check_members(row: Row, members: Sequence[Row]) -> None:
    """Refuse an ensemble `row` if the rows that it combines, its `members`, differ in data or
    vocabulary."""

    def vocabulary_settings(settings: Flat) -> Flat:
        return {key: value for key, value in settings.items() if key.startswith("data.")} | {
            "model.tie_embeddings": shares_inputs(settings["model.tie_embeddings"]),
            "model.speller": settings["model.speller"] != "none",
        }

    for key in "model.characters.vocab_size", "model.characters.max_length":
        if len({member.config[key] for member in members if has_effect(key, member.config)}) > 1:
            raise InputError(
                f"the row {row.name} needs one alphabet, but its members' {key} differ"
            )
    for member in members:
        wanted = vocabulary_settings(row.config)
        if unlike := vocabulary_settings(member.config).items() - wanted.items():
            raise InputError(
                f"the row {row.name} needs one corpus and vocabulary, but {member.name} differs "
                f"from another member in {min(unlike)[0]}"
            )


def _check_definitions(definitions: Sequence[RowDefinition]) -> None:
    """Refuse a config file's rows if a name is repeated or unusable, or a row changes a sweep-wide
    setting. A row that reuses others must come after them, and may set only decode.*."""
    for name, count in collections.Counter(row.name for row in definitions).items():
        if count > 1:
            raise InputError(
                f"the config file adds the row {name} {count} times; give each row its own name"
            )
        check_row_name(name)
    for number, row in enumerate(definitions):
        _check_row_can_set(row.overrides, f"the row {row.name}")
        if unknown := set(row.reuses) - {earlier.name for earlier in definitions[:number]}:
            raise InputError(f"the row {row.name} reuses {min(unknown)}, which is no earlier row")
        training_keys = [key for key in row.overrides if not key.startswith("decode.")]
        if row.reuses and training_keys:
            raise InputError(
                f"the row {row.name} reuses trained runs, so it cannot set {training_keys[0]}"
            )


def _check_row_can_set(settings: Flat, who: str) -> None:
    """Refuse settings that all rows of a sweep must share. `who` names the row or the grid."""
    for key in settings:
        if key == "seed" or key.startswith("sweep."):
            raise InputError(f"{who} cannot set {key}: all rows share the seeds and the baseline")
        if key == "plugin":
            raise InputError(f"{who} cannot set {key}: all rows take parts from the same files")
        if key.startswith("slurm."):
            raise InputError(f"{who} cannot set {key}: all rows are one job array")
        if key.startswith("tracker."):
            raise InputError(f"{who} cannot set {key}: all rows go to the same tracker")


def _grid_points(grid: Grid, config: Config) -> list[Flat]:
    """Return every combination of the grid's values, each checked and in its setting's type."""
    _check_row_can_set(grid, "a grid")
    axes = []
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}")
        axes.append(dict.fromkeys(convert(key, value, config) for value in values))
    if (size := math.prod(map(len, axes))) > MAX_GRID_POINTS:
        raise InputError(
            f"the grid has {size} points, and the limit is {MAX_GRID_POINTS}; give fewer values, "
            "or search the ranges with --tune"
        )
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
