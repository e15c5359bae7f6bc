"""Looking before training: `sweep run --dry-run` lists the trials and their costs, and `check`
says what the checks before training find in a config's data."""

import collections
import dataclasses
import enum
import logging
from collections.abc import Hashable, Mapping, Sequence

from jaxmt.config import plugins
from jaxmt.config.active_settings import has_effect
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Flat, Settings
from jaxmt.config.schema import Config
from jaxmt.config.settings import matching
from jaxmt.reports import caveats
from jaxmt.runtime.memory import UNKNOWN, MemoryLimit
from jaxmt.runtime.notices import Notice
from jaxmt.store.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.edit import renames_in_config, reversed_renames, with_renames
from jaxmt.sweeps.plan import make_plan, with_choices_from_data
from jaxmt.sweeps.schedule import Schedule, schedule
from jaxmt.sweeps.trials import Corpora, Trial, make_trials, resolved
from jaxmt.tasks import sizing
from jaxmt.tasks.costs import Cost
from jaxmt.tasks.data_checks import SplitFigures
from jaxmt.tasks.resolution import with_pretrained_architecture
from jaxmt.tasks.splits import load_held_out, needs_download
from jaxmt.training.new_run import check_parent
from jaxmt.training.next_action import Action, likely_action
from jaxmt.training.schedules import total_steps

# Settings that a grid often varies, and that change neither an update's cost nor the number of
# updates in an epoch. Rows that differ in no others have their model's shapes worked out once.
COSTLESS = frozenset(
    matching(
        "model.*dropout model.weight_noise model.init model.init_range train.learning_rate "
        "train.adam_* train.schedule train.warmup_steps train.decay_* train.clip_norm "
        "train.weight_decay train.label_smoothing train.patience train.lora.alpha"
    )
)

log = logging.getLogger(__name__)


class PlannedAction(enum.StrEnum):
    """The action that a dry run lists for a trial."""

    START = "start"
    RESUME = "resume"
    SCORE = "score"


@dataclasses.dataclass(frozen=True)
class PlannedTrial:
    """A trial that would run, and its cost. A figure that is unknown is None."""

    trial: str
    action: PlannedAction
    from_step: int | None
    parameters: int | None
    memory_bytes: int | None
    flops_per_update: float | None
    trained_parameters: int | None
    steps: int | None
    flops: float | None
    refusal: str | None  # why it would be refused for its size, if it would


@dataclasses.dataclass(frozen=True)
class ReusedTrial:
    """A trial that needs no training, and the runs that give its scores."""

    trial: str
    runs: list[str]


@dataclasses.dataclass(frozen=True)
class DryRun:
    """The output of `sweep run --dry-run`."""

    trials: list[PlannedTrial]
    reused: list[ReusedTrial]
    later: int  # how many more cannot be listed, since a search has yet to choose their settings


def preview_trials(
    folder: SweepFolder,
    plan: Plan,
    retry: bool,
    plugin: str,
    room: MemoryLimit = UNKNOWN,
    together: int = 1,
) -> DryRun:
    """Return what `sweep run` would do with this plan, without doing it.

    It makes the command's checks, except on a corpus that has yet to be downloaded. `room` is the
    memory that a trial would have, and `together` how many seeds may train as one job.
    """
    corpora = Corpora()
    plan = with_choices_from_data(plan, plugin, corpora, download=False)
    # Rows that the config file has renamed are still in their old folders, but are shown as asked.
    asked_names = [row.name for row in plan.rows]
    plan = with_renames(plan, reversed_renames(renames_in_config(folder, plan, plugin)))
    shown_names = dict(zip((row.name for row in plan.rows), asked_names, strict=True))

    def shown(trial_name: str) -> str:
        row, _, run = trial_name.partition("/")
        return f"{shown_names.get(row, row)}/{run}"

    whole_plan, trials = _training_trials(folder, plan, retry, corpora, plugin)
    costs = _Costs(corpora, room)
    seeds_of_model = collections.Counter(trial.model_key for trial in trials)
    planned = []
    for trial in trials:
        seeds_at_once = min(together, seeds_of_model[trial.model_key])
        planned.append(costs.planned_trial(trial, shown(trial.name), seeds_at_once))

    asked_seeds = {row.name: row.seeds for row in plan.rows}
    busy = {trial.name for trial in trials}
    reused = []
    for row in whole_plan.rows:
        for seed in asked_seeds.get(row.name, ()):
            name = row.trial_name(seed)
            if name not in busy and (row.reuses or folder.run(row, seed).read_result()):
                runs = [f"{member}/seed-{seed}" for member in row.reuses] or [name]
                reused.append(ReusedTrial(shown(name), runs))
    return DryRun(planned, reused, _count_later_trials(whole_plan, asked_seeds))


def _training_trials(
    folder: SweepFolder, plan: Plan, retry: bool, corpora: Corpora, plugin: str
) -> Schedule:
    """Return the schedule without the trials that reuse runs. If a corpus has yet to be downloaded,
    no run can be compared with it, and so every trial is listed."""
    rows = [row for row in plan.rows if not row.reuses]
    unread = {row.config["data.corpus"] for row in rows if needs_download(row.config)}
    for corpus in sorted(unread):
        log.warning("%s has not been fetched, so it is unchecked and its size assumed", corpus)
    if unread:
        trials = [x.with_architecture() for row in rows for x in make_trials(folder, row, plugin)]
        return Schedule(plan, [dataclasses.replace(x, action=likely_action(x.run)) for x in trials])
    whole_plan, trials = schedule(folder, plan, retry, corpora, plugin)
    return Schedule(whole_plan, [trial for trial in trials if not trial.reuses])


class _Costs:
    """Works out what trials cost, once for all that have the same shapes."""

    def __init__(self, corpora: Corpora, room: MemoryLimit) -> None:
        self._corpora, self._room = corpora, room
        self._by_shapes: dict[Hashable, tuple[Cost, int]] = {}
        self._by_model: dict[Hashable, tuple[Cost, int | None, str | None]] = {}

    def planned_trial(self, trial: Trial, name: str, seeds_at_once: int) -> PlannedTrial:
        """Return the dry run's entry for a trial, listed as `name`: its action, size and cost.
        Memory is checked for a job that trains `seeds_at_once` seeds together."""
        if trial.model_key not in self._by_model:
            config = trial.config
            cost, steps_per_epoch = self._cost_and_steps_per_epoch(config)
            length = total_steps(config.train, steps_per_epoch) if cost.parameters else None
            refusal = sizing.memory_refusal(config, cost, self._room, seeds_at_once)
            self._by_model[trial.model_key] = cost, length or None, refusal
        cost, steps, refusal = self._by_model[trial.model_key]
        action, from_step = _action_and_step(trial)
        return PlannedTrial(
            trial=name,
            action=action,
            from_step=from_step,
            parameters=cost.parameters,
            memory_bytes=cost.memory_bytes,
            flops_per_update=cost.flops_per_update,
            trained_parameters=cost.trained_parameters,
            steps=steps,
            flops=steps and cost.flops_per_update and steps * cost.flops_per_update,
            refusal=refusal,
        )

    def _cost_and_steps_per_epoch(self, config: Config) -> tuple[Cost, int]:
        """Return the cost of one update, and the number of updates in an epoch."""
        # A plugin may make anything of a setting.
        ignored = {"seed"} if plugins.in_use(config) else {"seed", *COSTLESS}
        key = tuple((name, value) for name, value in config.flat.items() if name not in ignored)
        if key not in self._by_shapes:
            if needs_download(config):
                load_held_out(
                    config, user_files_only=True
                )  # The user's own files are still checked.
            data = None if needs_download(config) else self._corpora.open(config)
            self._by_shapes[key] = sizing.estimate_cost(config, data)
        return self._by_shapes[key]


def _action_and_step(trial: Trial) -> tuple[PlannedAction, int | None]:
    """Return what would be done with a scheduled trial, and from which step it would train."""
    if trial.action in (Action.START, Action.RESTART):
        return PlannedAction.START, 0
    if trial.action is Action.SCORE_AGAIN:
        return PlannedAction.SCORE, None
    return PlannedAction.RESUME, max(trial.run.checkpoints.steps(), default=0)


def _count_later_trials(plan: Plan, asked_seeds: Mapping[str, Sequence[int]]) -> int:
    """Return how many trials a dry run cannot list yet: for each row that is still being tuned, the
    search trials not yet proposed and the seeds that will follow."""
    return sum(
        plan.tuning.budget - len(row.search) + len(asked_seeds[row.name])
        for row in plan.rows
        if row.name in asked_seeds and row.search and not row.tuned
    )


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """The data of all rows whose figures agree."""

    rows: list[str]
    splits: dict[str, SplitFigures]
    chosen: Flat  # the values of the settings that were left to jaxmt


@dataclasses.dataclass(frozen=True)
class DataCheck:
    data: list[DataSummary]
    warnings: list[Notice]


def check_data(source: ConfigSource, overrides: Settings, only: str = "*") -> tuple[DataCheck, str]:
    """Return what the checks before training find in the data of a config's rows, and why training
    would be refused, or "" if it would not."""
    plan, settings = make_plan(source, overrides, None, only, {})
    corpora, refusal = Corpora(), ""
    summaries: dict[str, DataSummary] = {}
    warnings_of_rows = {}
    for row in with_choices_from_data(plan, settings.plugin, corpora).rows:
        if row.reuses:
            continue
        config = with_pretrained_architecture(resolved(row.config, settings.plugin))
        plugins.check(config)
        check_parent(config)
        found = corpora.open(config).check(config)
        chosen = {key: config[key] for key in row.automatic if has_effect(key, config)}
        summary = DataSummary([], found.figures, chosen)
        summaries.setdefault(repr(summary), summary).rows.append(row.name)
        warnings_of_rows[row.name] = found.warnings
        refusal = refusal or found.refusal
    warnings = caveats.merge_warnings(warnings_of_rows, everyone=list(warnings_of_rows))
    return DataCheck(list(summaries.values()), warnings), refusal
