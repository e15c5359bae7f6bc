"""The sweep folder: a plan in sweep.json, and one run folder for each row and seed.

An edit, such as removing or renaming a row, changes several files and must be all or nothing. It
first writes the new files under hidden names. It then writes a journal of the renames that put
everything in place, and from that moment the edit counts. Whoever reads the plan first finishes a
journal that a killed command left behind, so no reader sees half an edit.
"""

import contextlib
import dataclasses
import enum
import itertools
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from jaxmt.config.merging import Flat
from jaxmt.runtime import files, locks
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.folders import folder_path
from jaxmt.store.ownership import names
from jaxmt.store.run_folder import RunFolder, check_stored_settings
from jaxmt.store.systems import StoredSystems, System, check_name_is_free, with_systems

T = TypeVar("T")

MAX_NAME_BYTES = 255  # the longest name of a folder on the usual file systems
# A folder with a config.json would pass for a single run.
_RESERVED_NAMES = {
    *(path.partition("/")[0] for path in names.SWEEP),
    *("config.json", "table.md", "table.tex", names.MIRROR_FOLDER),
}
_RESERVED_PREFIXES = "report.", "report-"


class Scale(enum.StrEnum):
    """Whether a hyperparameter search samples a range evenly or logarithmically."""

    LINEAR = "linear"
    LOG = "log"


@dataclasses.dataclass(frozen=True)
class SearchRange:
    """The values that a search may try for one setting. Whole-number ends give whole numbers."""

    low: int | float
    high: int | float
    scale: Scale


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The hyperparameter search that every row of a sweep gets. It is false if nothing is tuned."""

    ranges: dict[str, SearchRange] = field(default_factory=dict)  # by the setting's dotted key
    budget: int = 0  # the number of search trials for each row
    share: float = 1.0  # a search trial's length, as a share of a full run's
    metric: str = ""  # the dev score that picks the winner

    def __bool__(self) -> bool:
        return bool(self.ranges)


class SearchStatus(enum.StrEnum):
    """The outcome so far of one trial of a hyperparameter search."""

    PENDING = "pending"  # A trial that crashed is still pending, because it is tried again.
    DONE = "done"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    REFUSED = "refused"  # Its values do not go together, or the user gave it up.


@dataclasses.dataclass(frozen=True)
class SearchTrial:
    """One point that a row's search has proposed and, once it has ended, its outcome."""

    values: dict[str, int | float]  # by the setting's dotted key
    status: SearchStatus = SearchStatus.PENDING
    reason: str | None = None
    steps: int | None = None
    score: float | None = None  # the dev score, as a report shows it
    cost: float | None = None  # the dev score, with its sign chosen so that lower is better
    dev_costs: list[float] = field(default_factory=list)  # the cost at each checkpoint

    @property
    def has_ended(self) -> bool:
        return self.status is not SearchStatus.PENDING


@dataclasses.dataclass(frozen=True)
class Row:
    """One line of the table: a model that is trained once for each seed."""

    name: str  # also the name of its folder
    group: str  # the name without the grid point: a report may pick the best row of each group
    overrides: Flat  # what the config file sets for this row
    grid: Flat  # what the grid sets
    seeds: list[int]
    published: dict[str, Any]  # a paper's figures, under whatever names the config file gives
    config: dict[str, Any]  # every setting but the seed, by dotted key
    reuses: list[str] = field(default_factory=list)  # the rows whose runs it decodes with
    search: list[SearchTrial] = field(default_factory=list)
    tuned: dict[str, int | float] = field(default_factory=dict)  # the winner, also in `config`
    automatic: list[str] = field(default_factory=list)  # the settings that jaxmt chooses
    # The automatic settings that follow from the data. Until the data has been read, `config` has
    # placeholders for them.
    unmeasured: list[str] = field(default_factory=list)
    # For one of a set of bilingual models, the group under which a report shows the whole set.
    part_of: str = ""

    @property
    def name_in_table(self) -> str:
        """The name of the table's row that shows this one."""
        return self.part_of + self.name.removeprefix(self.group) if self.part_of else self.name

    @property
    def aliases(self) -> list[str]:
        """Every name by which a user may select this row, from the widest to the narrowest."""
        names = self.part_of or self.group, self.name_in_table, self.group, self.name
        return list(dict.fromkeys(names))

    def trial_name(self, seed: int) -> str:
        """Return "ROW/seed-N", the path of that seed's folder within the sweep."""
        return f"{self.name}/seed-{seed}"

    def search_trial_name(self, number: int) -> str:
        """Return the name of the row's search trial with this number, counting from 1."""
        return f"{self.name}/search-{number}"

    def trial_names(self) -> list[str]:
        """Return "ROW/seed-N" for each seed, then "ROW/search-N" for each search trial, started or
        not."""
        numbers = range(1, len(self.search) + 1)
        return [*map(self.trial_name, self.seeds), *map(self.search_trial_name, numbers)]


@dataclasses.dataclass(frozen=True)
class Plan:
    """The rows of a sweep, and what they have in common."""

    name: str
    baseline: str
    published_label: str
    rows: list[Row]
    published_settings: Flat = field(default_factory=dict)
    defined: list[str] = field(default_factory=list)  # the config file's rows, asked for or not
    # The names that `sweep rename` gave, by the names that the config file has.
    renamed: dict[str, str] = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)
    first_format: int = migrate.FORMAT_VERSION  # the format in which the sweep was begun

    def row_names(self) -> set[str]:
        """Return the names of the rows, with and without their grid points."""
        return {name for row in self.rows for name in row.aliases}

    @classmethod
    def from_json(cls, content: dict[str, Any], origin: Path) -> "Plan":
        """Return the plan for a sweep.json's `content`, upgrading an older format. `origin` names
        the file in errors."""
        try:
            plan = msgspec.convert(migrate.plan(content), cls)
        except (msgspec.ValidationError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{origin} is damaged: {error}") from None
        for row in plan.rows:
            check_stored_settings(row.config, origin)
            row.config.pop("plugin", None)  # A folder must not be able to name code to run.
        return plan


@dataclasses.dataclass(frozen=True)
class Edit:
    """What one edit did to the trials' folders. sweep.json lists every edit, so that a mirror can
    do the same to its copies, however much later it is next used."""

    removed: list[str] = field(default_factory=list)  # names of rows and of single trials
    renamed: dict[str, str] = field(default_factory=dict)  # the rows' new names, by their old ones
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def name_afterwards(self, trial: str) -> str | None:
        """Return the name that a trial has after this edit, or None if the edit removed it."""
        row, _, run = trial.partition("/")
        if row in self.removed or trial in self.removed:
            return None
        return f"{self.renamed.get(row, row)}/{run}"


@dataclasses.dataclass(frozen=True)
class StoredPlan:
    """The content of sweep.json."""

    plan: Plan
    edits: list[Edit]


class Spread(enum.StrEnum):
    """How a paper's table shows the variation between seeds beside each mean."""

    DEVIATION = "deviation"
    INTERVAL = "interval"
    NONE = "none"


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the user lays the table out for a paper. Rows and columns are (name, label or "")."""

    rows: list[tuple[str, str]] = field(default_factory=list)
    columns: list[tuple[str, str]] = field(default_factory=list)
    bold: bool = False
    spread: Spread = Spread.DEVIATION


class Choices(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options of the report that a sweep remembers."""

    baseline: str | None = None
    select: str | None = None
    layout: Layout | None = None
    metrics: list[str] = []  # those added to the finished runs' scores

    def with_renames(self, renames: Mapping[str, str]) -> "Choices":
        """Return the options with new names for the baseline and for the layout's rows."""
        layout = self.layout
        if layout:
            rows = [(renames.get(name, name), label) for name, label in layout.rows]
            layout = dataclasses.replace(layout, rows=rows)
        baseline = self.baseline and renames.get(self.baseline, self.baseline)
        return msgspec.structs.replace(self, baseline=baseline, layout=layout)


@dataclasses.dataclass(frozen=True)
class _Journal:
    """The renames that complete an edit. All paths are relative to the sweep's folder."""

    folders: dict[str, str]  # where each folder goes, by its present path
    new_files: list[str]  # the files that their staged copies replace, once the folders have moved


def folder_name(text: str) -> str:
    """Return `text` with an underscore for each character that is unsafe in a folder's name."""
    return re.sub(r"[^\w.,=+-]|^[.]", "_", text)


def check_row_name(name: str) -> None:
    """Refuse a name that a row's folder cannot have. Letter case is ignored when it is compared
    with the sweep's own files, since some file systems ignore it."""
    if not name or folder_name(name) != name:
        raise InputError(
            f"the row name {name!r} may hold only letters, digits and _ . , = + -, and may not "
            "begin with a dot"
        )
    if name.casefold() in _RESERVED_NAMES or name.casefold().startswith(_RESERVED_PREFIXES):
        raise InputError(
            f"the row name {name!r} is kept for the sweep's own files; choose another name"
        )
    if (size := len(name.encode())) > MAX_NAME_BYTES:
        raise InputError(
            f"the row name {name!r} is too long for a folder: it has {size} bytes, and the limit "
            f"is {MAX_NAME_BYTES}; choose a shorter name, or a grid of fewer settings"
        )


class SweepFolder:
    """The files of one sweep. Only a command that holds the folder's lock may write its plan."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_path(path)
        self.cancel_path = self.path / ".cancel"  # asks the command that runs the sweep to stop
        self.removed_path = self.path / ".removed"  # no row's name begins with a dot
        self.choices_path = self.path / "choices.json"
        self._systems_path = self.path / "systems.json"
        self._plan_path = self.path / "sweep.json"
        self._journal_path = self.path / ".edit.json"
        self._journal_lock = self.path / ".edit.lock"
        self._last_read: tuple[bytes, StoredPlan] | None = None

    def exists(self) -> bool:
        """Return True if the folder has a plan, or an edit that has yet to put one in place."""
        return os.path.exists(self._journal_path) or self._plan_path.is_file()

    def plan(self) -> Plan:
        return self.stored_plan().plan

    def stored_plan(self) -> StoredPlan:
        """Return the plan and the list of edits, after finishing any edit that is under way.
        sweep.json is parsed again only if it changed."""
        self.finish_edit()
        if not self.exists():
            raise InputError(f"{self.path} is not a sweep folder: it has no sweep.json")
        try:
            text = self._plan_path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self._plan_path}: {error.strerror}") from None
        if not self._last_read or self._last_read[0] != text:
            self._last_read = text, self._parse_plan()
        return self._last_read[1]

    def _parse_plan(self) -> StoredPlan:
        """Read sweep.json, and refuse one that is damaged or whose rows' names are unsafe paths."""
        content = migrate.read_versioned(self._plan_path, "rows")
        plan = Plan.from_json(content, self._plan_path)
        try:
            edits = msgspec.convert(content.get("edits", []), list[Edit])
        except msgspec.ValidationError as error:
            raise InputError(f"{self._plan_path} is damaged: {error}") from None
        for row in plan.rows:
            if not row.name or folder_name(row.name) != row.name:
                raise InputError(f"{self._plan_path} is damaged: no row can be named {row.name!r}")
        return StoredPlan(plan, edits)

    def read_between_edits(self, read: Callable[[Plan], T]) -> T:
        """Return `read(plan)`, which is repeated if another command edits the sweep meanwhile."""
        while True:
            before = self.stored_plan()
            try:
                result = read(before.plan)
            except (InputError, FileNotFoundError):
                if self.stored_plan().edits == before.edits:
                    raise
            else:
                if self.stored_plan().edits == before.edits:
                    return result

    def write_plan(
        self,
        plan: Plan,
        edit: Edit | None = None,
        moves: Mapping[Path, Path] | None = None,
        new_files: Mapping[Path, Any] | None = None,
    ) -> None:
        """Store the plan, move folders and replace JSON files: all of that, or none of it.

        `moves` maps folders to their new places, and `edit` describes those moves for a mirror.
        `new_files` maps each file's path before the moves to its new content.
        """
        edits = self.stored_plan().edits if self.exists() else []
        if new_names := plan.row_names() - (self.plan().row_names() if self.exists() else set()):
            taken = [system.name for system in self.systems()]
            for name in new_names:
                check_name_is_free(name, taken, "an outside system")
        content = {"format_version": migrate.FORMAT_VERSION, **msgspec.to_builtins(plan)}
        content["edits"] = [*edits, edit] if edit else edits
        if moves or new_files:
            self._commit(moves or {}, {**(new_files or {}), self._plan_path: content})
        else:
            files.write_json(self._plan_path, content)

    def _commit(self, moves: Mapping[Path, Path], new_files: Mapping[Path, Any]) -> None:
        """Move folders and replace JSON files, all or nothing, through a journal of renames.
        Everything that needs disk space is written first, so a full disk leaves the sweep as it
        was."""

        def relative(path: Path) -> str:
            return path.relative_to(self.path).as_posix()

        def after_moves(path: Path) -> Path:
            moved = next((folder for folder in path.parents if folder in moves), None)
            return moves[moved] / path.relative_to(moved) if moved else path

        for target in moves.values():
            target.parent.mkdir(parents=True, exist_ok=True)
        for path, content in new_files.items():
            files.write_json(_staged(path), content)
            files.sync_folder(path.parent)
        journal = _Journal(
            folders={relative(source): relative(target) for source, target in moves.items()},
            new_files=[relative(after_moves(path)) for path in new_files],
        )
        with locks.holding(self._journal_lock):
            files.write_json(self._journal_path, journal)
            files.sync_folder(self.path)
            self._carry_out(journal)

    def finish_edit(self) -> None:
        """Wait for an edit, such as renaming a row, that another command is making. If that command
        was killed, complete the edit from its journal."""
        if not os.path.exists(self._journal_path):
            return
        try:
            with locks.holding(self._journal_lock):
                if self._journal_path.exists():
                    self._carry_out(self._read_journal())
        except OSError as error:
            raise InputError(
                f"an edit of {self.path} was interrupted, and finishing it failed ({error}); give "
                "the command again as a user who may write there, on a disk that has room"
            ) from None

    def _read_journal(self) -> _Journal:
        """Read the renames of an unfinished edit, and refuse any path outside the sweep."""
        journal = files.read_record(self._journal_path, _Journal)
        for path in *journal.folders, *journal.folders.values(), *journal.new_files:
            if Path(path).is_absolute() or ".." in Path(path).parts:
                raise InputError(f"{self._journal_path} is damaged: {path} is outside the sweep")
        return journal

    def _carry_out(self, journal: _Journal) -> None:
        """Do those of the journal's renames that are still to do, and delete it. If a folder cannot
        move, as from one disk to another, the whole edit is undone instead."""
        moves = [(self.path / old, self.path / new) for old, new in journal.folders.items()]
        try:
            for source, target in moves:
                _rename_if_present(source, target)
        except OSError:
            for source, target in moves:
                if not os.path.lexists(source):
                    _rename_if_present(target, source)
            self._journal_path.unlink()
            raise
        for name in journal.new_files:
            _rename_if_present(_staged(self.path / name), self.path / name)
        self._journal_path.unlink()
        files.sync_folder(self.path)

    def run(self, row: Row, seed: int) -> RunFolder:
        """Return the folder of the row's trial with this seed, whether or not it exists."""
        return RunFolder(self.path / row.trial_name(seed))

    def search_run(self, row: Row, number: int) -> RunFolder:
        """Return the folder of the row's search trial with this number, counting from 1."""
        return RunFolder(self.path / row.search_trial_name(number))

    def members(self, row: Row, seed: int) -> list[RunFolder]:
        """Return the runs of other rows whose weights this row decodes with at this seed, such as
        an ensemble's members. The list is empty for a row that trains its own."""
        return [self.run(dataclasses.replace(row, name=name), seed) for name in row.reuses]

    def runs(self, row: Row) -> list[RunFolder]:
        """Return the folders of the row's seeds and then of its search, existing or not."""
        return [RunFolder(self.path / name) for name in row.trial_names()]

    def has_begun(self, row: Row) -> bool:
        """Return True if any trial of the row has a checkpoint or a result."""
        has_searched = any(trial.steps is not None for trial in row.search)
        return has_searched or any(run.has_begun() for run in self.runs(row))

    def stored_choices(self) -> Choices:
        """Return how the user last asked for the report. These options are kept apart from the
        plan, which only a command that holds the lock may write."""
        self.finish_edit()
        path = self.choices_path
        try:
            return files.read_record(path, Choices) if path.is_file() else Choices()
        except InputError as error:
            raise InputError(f"{error}. It has only the report's options, so delete it") from None

    def choose(self, **choices: str | Layout | list[str]) -> None:
        """Remember these fields of `Choices` in choices.json, and keep the others."""
        stored = self.stored_choices()
        if (changed := msgspec.structs.replace(stored, **choices)) != stored:
            files.write_json(self.choices_path, msgspec.to_builtins(changed))

    def systems(self) -> list[System]:
        """Return the outside systems that the sweep remembers."""
        path = self._systems_path
        try:
            return files.read_record(path, StoredSystems).systems if path.is_file() else []
        except InputError as error:
            raise InputError(f"{error}. Delete it, and give each --system again") from None

    @contextlib.contextmanager
    def _editing_systems(self) -> Iterator[list[System]]:
        """Yield the systems for the block to change, and store them. This has a lock of its own,
        so that it works while the sweep trains."""
        with locks.holding(self.path / ".systems.lock"):
            yield (systems := self.systems())
            text = files.json_text(msgspec.to_builtins(StoredSystems(systems)), ensure_ascii=False)
            files.write_text(self._systems_path, text)

    def add_systems(self, new: Sequence[System]) -> None:
        """Remember these systems, each in place of any that has its name and its test set."""
        with self._editing_systems() as systems:
            systems[:] = with_systems(systems, new)

    def keep_scores_of(self, scored: System) -> None:
        """Store a system's new scores, unless it was replaced or the folder is read-only."""
        with contextlib.suppress(OSError), self._editing_systems() as systems:
            systems[:] = [
                scored if scored.replaces(x) and scored.lines == x.lines else x for x in systems
            ]

    def remove_system(self, name: str) -> list[Path]:
        """Forget a system, and return the files in .removed/ that now have its translations."""
        places: list[Path] = []
        with self._editing_systems() as systems:
            for system in (x for x in systems if x.name == name):
                places += free_places({self.path: self.removed_path / f"{name}.txt"}).values()
                files.write_text(places[-1], "".join(f"{line}\n" for line in system.lines))
            systems[:] = [system for system in systems if system.name != name]
        return places

    def rename_system(self, old: str, new: str) -> None:
        """Rename a system, also where it is the baseline or a row of the paper's table."""
        check_row_name(new)
        check_name_is_free(new, [*self.plan().row_names(), *self.plan().defined], "a row")
        with self._editing_systems() as systems:
            check_name_is_free(new, {x.name for x in systems} - {old}, "an outside system")
            systems[:] = [dataclasses.replace(x, name=new) if x.name == old else x for x in systems]
        self.choose(**msgspec.structs.asdict(self.stored_choices().with_renames({old: new})))


def free_places(wanted: Mapping[Path, Path]) -> dict[Path, Path]:
    """Return the same moves of folders, with a number added to each target that is taken."""
    taken = {target.parent for target in wanted.values()}
    moves = {}
    for source, first_choice in wanted.items():
        # The name is shortened if need be, to leave room for the number.
        stem = first_choice.name.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
        numbered = (first_choice.with_name(f"{stem}-{number}") for number in itertools.count(2))
        candidates = itertools.chain([first_choice], numbered)
        moves[source] = next(x for x in candidates if x not in taken and not os.path.lexists(x))
        taken.add(moves[source])
    return moves


def _staged(path: Path) -> Path:
    """Return the hidden path where a file's new content waits until a sweep's edit is committed. It
    lies beside the file, because a row's folder may be a link to another disk."""
    return path.with_name(f".{path.name}.edited")


def _rename_if_present(source: Path, target: Path) -> None:
    if os.path.lexists(source):
        source.replace(target)
        files.sync_folder(target.parent)
