"""A trial: one row at one seed, or one point of a row's search, with its run folder."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Self, TypeAlias

from jaxmt.config.merging import Flat, convert, merge
from jaxmt.config.schema import Config
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.provenance import Conflict, Provenance
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import Row, SweepFolder
from jaxmt.tasks.resolution import with_pretrained_architecture
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.next_action import Action, current_provenance


@dataclasses.dataclass(frozen=True)
class Trial:
    """One piece of a sweep's work. It trains its run, unless `evaluation` or `reuses` is set."""

    name: str  # ROW/seed-N or ROW/search-N
    run: RunFolder
    config: Config
    evaluation: str = ""  # If set, the finished run is only scored again, under this name.
    reuses: Sequence[str] = ()  # If set, it is scored with these rows' runs at its seed.
    # Only a search's trial has this: the dev costs of earlier trials, by which it may be pruned.
    rivals: Sequence[Sequence[float]] | None = None
    # Its inputs when it was scheduled. A worker refuses to train if they have changed.
    expected: Provenance | None = None
    action: Action = Action.START  # what its folder needed when it was scheduled
    damage: str = ""  # for `Action.RESTART`: what is wrong with its folder

    @property
    def trains(self) -> bool:
        """True if the trial trains a model, rather than only scoring finished runs."""
        return not (self.evaluation or self.reuses)

    @property
    def starts_afresh(self) -> bool:
        """True if the trial's folder must be moved away before it runs, because it is damaged or
        was scored with runs that have since been replaced."""
        return self.action in (Action.RESTART, Action.SCORE_AFRESH)

    @property
    def model_key(self) -> Path:
        """A value that is the same for trials which differ only in their seed."""
        return self.run.path.parent if self.rivals is None else self.run.path

    def with_architecture(self) -> Self:
        """Return the trial with the architecture of model.pretrained, such as its layer sizes,
        filled into its config. Without a pretrained model it is unchanged.

        The values are read from the trial's run or a run that it reuses, if one has begun.
        Otherwise they may need a download.
        """
        if not self.config.model.pretrained:
            return self
        runs = self.run, *self.members()
        begun = next((run for run in runs if run.has_begun() and not run.damage()), None)
        return dataclasses.replace(self, config=with_pretrained_architecture(self.config, begun))

    def members(self) -> list[RunFolder]:
        """Return the runs that this trial decodes with: one for each row in `reuses`, at the same
        seed."""
        sweep = self.run.path.parents[1]
        return [RunFolder(sweep / row / self.run.path.name) for row in self.reuses]

    def outcome(self) -> TrialResult | None:
        """Return the stored result of this trial's training or scoring, or None if that has not
        ended."""
        return self.run.outcome_for(self.config.flat, self.evaluation)

    def record_failure_if_lost(self, reason: str) -> None:
        """Write a failure with this `reason` if the trial ended without a result, as when its
        process was killed. Do nothing if another command has locked its folder."""
        if self.outcome() is None:
            with contextlib.suppress(InputError, OSError), exclusive(self.run.path):
                if self.outcome() is None:
                    self.run.write_result(TrialResult.failure(reason), self.evaluation)

    def describe_outcome(self, log_path: Path) -> str:
        """Return a line for the sweep's log, with the trial's dev scores or why it has none."""
        if (result := self.outcome()) is None:
            return f"{self.name}: no result (see {log_path})"
        if result.status is Status.PRUNED:
            return f"{self.name}: pruned {result.reason}"
        if not result.is_done:
            return f"{self.name}: {result.status}: {result.reason} (see {log_path})"
        return f"{self.name}: {result.dev.line('dev', brief=True) if result.dev else 'done'}"

    def pack(self) -> "PackedTrial":
        """Return the trial in the form that is sent to a worker."""
        return PackedTrial(
            name=self.name,
            path=str(self.run.path),
            settings=dict(self.config.flat),
            evaluation=self.evaluation,
            reuses=self.reuses,
            rivals=self.rivals,
            expected=self.expected,
        )


# The trials of one job: a single trial, or seeds of one row that train together under `vmap`.
Group: TypeAlias = Sequence[Trial]


@dataclasses.dataclass(frozen=True)
class PackedTrial:
    """A `Trial` in plain values, as it is sent to another process."""

    name: str
    path: str
    settings: Flat
    evaluation: str
    reuses: Sequence[str]
    rivals: Sequence[Sequence[float]] | None
    expected: Provenance | None

    def unpack(self) -> Trial:
        run, config = RunFolder(self.path), merge(self.settings)
        return Trial(
            self.name, run, config, self.evaluation, self.reuses, self.rivals, self.expected
        )


@dataclasses.dataclass(frozen=True)
class HostPlace:
    """One host's place among those that train a trial together."""

    coordinator: str  # the HOST:PORT at which they meet
    processes: int
    rank: int


@dataclasses.dataclass(frozen=True)
class WorkerJob:
    """The message that gives a worker process its next group of trials."""

    trials: list[PackedTrial]
    log_path: str
    is_last: bool  # If true, the process ends after this job.
    host: HostPlace | None


def make_trials(folder: SweepFolder, row: Row, plugin: str = "") -> list[Trial]:
    """Return a trial for each of the row's seeds."""
    config = resolved(row.config, plugin)
    return [
        Trial(
            name=row.trial_name(seed),
            run=folder.run(row, seed),
            config=dataclasses.replace(config, seed=convert("seed", seed)),
            reuses=row.reuses,
        )
        for seed in row.seeds
    ]


def group_seeds(trials: Sequence[Trial], size: Callable[[Trial], int]) -> list[Group]:
    """Return the trials in their order, with up to `size(trial)` seeds of one row in each group."""
    groups: list[Group] = []
    open_groups: dict[Path, list[Trial]] = {}
    for trial in trials:
        group = open_groups.get(trial.model_key)
        if group is None or trial.reuses or len(group) == size(trial):
            group = open_groups[trial.model_key] = []
            groups.append(group)
        group.append(trial)
    return groups


def member_paths(rows: Sequence[str], run: RunFolder) -> list[str]:
    """Return the relative paths from a run to the runs of these rows at the same seed."""
    return [str(Path("..", "..", row, run.path.name)) for row in rows]


def leading_member(members: Sequence[Row]) -> Row:
    """Return the row whose settings an ensemble of these rows inherits: the first with attention,
    or else the first."""
    attending = (row for row in members if row.config["model.attention.window"] != "none")
    return next(attending, members[0])


def resolved(settings: Flat, plugin: str = "") -> Config:
    """Return a row's settings as a checked `Config`, which is cached until `forget_resolved`."""
    return _resolved(tuple(settings.items()), plugin)


@functools.cache
def _resolved(settings: tuple[tuple[str, Hashable], ...], plugin: str) -> Config:
    return merge_and_check(dict(settings), {"plugin": plugin})


def forget_resolved() -> None:
    """Clear the cache of checked configs, since files and plugins may change between commands."""
    _resolved.cache_clear()


class Corpora:
    """Opens each distinct corpus once."""

    def __init__(self) -> None:
        self._opened: dict[Hashable, TrainingData] = {}

    def open(self, config: Config, run: RunFolder | None = None) -> TrainingData:
        """Return the config's training data, which is opened only once. If `run` is a fine-tuning
        run that has begun, its record of its parent's data is used, so the parent may be gone."""
        task = task_of(config)
        knows_parent = bool(config.train.init_from and run and run.has_begun())
        if (key := (task.data.key(), knows_parent)) not in self._opened:
            self._opened[key] = task.data.open(run)
        return self._opened[key]

    def changed_inputs(self, config: Config, run: RunFolder) -> Sequence[Conflict]:
        """Return the data, code, files and weights that `config` would now read, where they differ
        from those that the `run` began with."""
        config = with_pretrained_architecture(config, run)
        now = current_provenance(config, self.open(config, run), run)
        return run.provenance().input_conflicts(now)
