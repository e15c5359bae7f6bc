"""`sweep run` and `sweep evaluate`: training a sweep, and scoring its finished runs again."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Flat, Settings, convert_all, flatten, merge
from jaxmt.config.schema import AUTO, Config
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.reports.report import write_report
from jaxmt.reports.selection import check_scored
from jaxmt.runtime import hosts, signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.copies import Copies, Request
from jaxmt.store.folders import exclusive
from jaxmt.store.mirror.sync import mirrored
from jaxmt.store.results import Cause
from jaxmt.store.run_folder import MemberChange, change_of_members
from jaxmt.store.sweep_folder import MAX_NAME_BYTES, Layout, Plan, SweepFolder, folder_name
from jaxmt.sweeps import again, edit, slurm, tune
from jaxmt.sweeps.grid import Grid, labels
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.perform import perform
from jaxmt.sweeps.plan import make_plan, with_choices_from_data
from jaxmt.sweeps.request import gather_request
from jaxmt.sweeps.resources import Executor, check_memory, group_for_devices, slots_for
from jaxmt.sweeps.schedule import schedule
from jaxmt.sweeps.trials import Corpora, Group, Trial, forget_resolved, group_seeds, make_trials
from jaxmt.tasks.data_checks import scoring_notices
from jaxmt.tasks.dictionary import check_dictionary, keeps_its_dictionary
from jaxmt.tasks.rescoring_checks import check_new_tests
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.tracking.sending import tracked_sweep
from jaxmt.training.next_action import check_data

# The prefixes of the keys that `sweep evaluate` can change.
_SCORING_KEYS = "decode.", "data.links_", "data.dev", "data.test", "data.keep_overlap", "plugin"
_NO_DICTIONARY = {"decode.dictionary": "", "decode.learn_dictionary": False}

log = logging.getLogger(__name__)


def sweep(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    seeds: Sequence[int] | None = None,
    only: str = "*",
    grid: Grid | None = None,
    select: str | None = None,
    jobs: int | None = None,
    together: int | None = None,
    retry: bool = False,
    executor: str = "local",
    wait: bool = True,
    mirror: str | os.PathLike[str] | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    budget: int | None = None,
) -> dict[str, Any]:
    """Train every unfinished row and seed in `workdir`, and return the content of its report.json.

    `only` is a glob for row names. `grid` maps further keys to values that each row is crossed
    with, and `select` ("bleu" or "perplexity") then reports each row at its best on dev data.
    `jobs` limits how many trials run at once. `together` trains up to that many seeds of a row
    as one job, under `vmap`; by default, small models do so on an accelerator. `retry` takes up
    diverged trials too. `executor` is "local" or "slurm", which can return without waiting for its
    jobs. `mirror` is a URL that keeps a copy of the sweep, from which a missing folder is restored.
    `tune` maps keys to (low, high), and each row first gets `budget` search trials in those ranges.

    To train a stored sweep again, give its folder "sweep.copies" as the `config`. That runs its
    copies of the plugin files. Its "sweep.json" gives the same table, and runs none of them.
    """
    check_mirror(mirror, executor)
    options = _checked_options(jobs, together, retry, executor, wait)
    folder = SweepFolder(workdir)
    given = with_tuning(overrides or {}, tune, budget)
    plan = functools.partial(make_plan, config, given, seeds, only, grid or {}, folder, select)
    wanted, settings = plan()
    if options.executor is Executor.SLURM:
        slurm.submitit_parameters(settings.slurm)  # Refuse bad options before reading any data.
    for row in wanted.rows:
        check_scored(select, row.config)

    existed = folder.exists()
    with mirrored(folder.path, mirror, sweep=wanted.name):
        if folder.exists() and not existed:  # It has been restored, with its names and its tuning.
            wanted, settings = plan()
        request = gather_request(config, given, only, grid or {}, select, wanted, settings)
        wanted = with_choices_from_data(wanted, settings.plugin, Corpora())
        choices = {} if folder.exists() else again.report_choices(config)
        if select:
            choices["select"] = select
        if "sweep.baseline" in given:
            choices["baseline"] = wanted.baseline
        # Slurm's jobs may outlast this command, so each sends its own trials while they train.
        ended_only = options.executor is Executor.SLURM
        with tracked_sweep(settings.tracker, folder.path, ended_only):
            _Rounds(folder, wanted, settings, choices, options, request).run()
            return hosts.on_first(lambda: write_report(folder, plugin=settings.plugin))


@dataclasses.dataclass(frozen=True)
class _Options:
    """How a command runs its trials. See `sweep`."""

    jobs: int | None
    together: int | None
    retry: bool
    executor: Executor
    wait: bool

    @property
    def uses_workers(self) -> bool:
        """Whether the trials run in worker processes on this machine."""
        return self.executor is Executor.LOCAL and hosts.count() == 1


def _checked_options(
    jobs: int | None, together: int | None, retry: bool, executor: str, wait: bool
) -> _Options:
    """Return the options as a record, and refuse any that cannot work on this machine."""
    _check_positive("jobs", jobs)
    _check_positive("together", together)
    if executor not in list(Executor):
        raise InputError(f"the executor must be local or slurm, not {executor!r}")
    if executor == Executor.LOCAL and not wait:
        raise InputError("only the slurm executor can leave its trials running")
    if executor == Executor.SLURM:
        if hosts.count() > 1:
            raise InputError(
                "only one process can submit to Slurm; to spread a trial over several hosts, set "
                "slurm.nodes"
            )
        slurm.check_available()
    return _Options(jobs, together, retry, Executor(executor), wait)


def _check_positive(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{name} must be at least 1, not {value}")


def check_mirror(mirror: str | os.PathLike[str] | None, executor: str) -> None:
    """Refuse a mirror with Slurm, whose jobs write from other hosts and outlast the command."""
    if mirror is not None and executor == Executor.SLURM:
        raise InputError("a mirror works with the local executor only, not with Slurm's jobs")


def with_tuning(
    overrides: Settings, tune: Mapping[str, Sequence[Any]] | None, budget: int | None
) -> dict[str, Any]:
    """Return the overrides by dotted key, with `tune` and `budget` turned into the settings
    sweep.tune and sweep.budget."""
    given, ranges = flatten(overrides), []
    for key, span in (tune or {}).items():
        if isinstance(span, str) or not isinstance(span, Sequence):
            raise InputError(f"tune needs (low, high) for {key}, not {span!r}")
        ranges.append(f"{key}={':'.join(map(str, span))}")
    if ranges:
        given["sweep.tune"] = ",".join(ranges)
    if budget is not None:
        given["sweep.budget"] = budget
    return given


@dataclasses.dataclass
class _Rounds:
    """One `sweep run`, which works in rounds: a search's waves, then the seeds, and then the rows
    that reuse them. It tries each trial once, or twice if its folder is deleted meanwhile."""

    folder: SweepFolder
    wanted: Plan
    settings: Config
    # The report's options, to store once the command has passed its checks.
    choices: Mapping[str, str | Layout]
    options: _Options
    request: Request  # the command and its files, of which the sweep then keeps a copy
    attempts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def run(self) -> None:
        """Run one round of trials after another, until this command has none left to try."""
        while trials := self._run_round():
            rows = self.folder.plan().rows
            has_later_rounds = self.wanted.tuning or any(row.reuses for row in rows)
            if not (has_later_rounds or any(map(_was_deleted, trials))):
                return

    def _run_round(self) -> list[Trial]:
        """Store the plan, run the trials that can run now, and return them."""
        folder, options = self.folder, self.options
        on_slurm = options.executor is Executor.SLURM
        with edit.locked_sweep(folder, alongside_slurm=on_slurm) as queued:
            self._follow_renames_in_config(queued)
            plan, trials, groups = self._checked_schedule(self.wanted, queued, not self.attempts)
            slots = slots_for(groups, options.jobs) if options.uses_workers else []
            hosts.anywhere(False)  # Every host has read the folder before the first one changes it.
            _reopen(groups)
            hosts.on_first(lambda: self._store(plan, groups))
            if not trials:
                level = logging.DEBUG if self.attempts else logging.INFO
                log.log(level, "Nothing is left to train")
            elif options.uses_workers:
                run_trials(groups, slots, folder.cancel_path.exists)
            elif on_slurm:
                slurm.submit(
                    folder, groups, self.settings.slurm, options.jobs, self.settings.tracker
                )
            else:
                _run_on_joined_hosts(folder, groups)
        self.attempts.update(trial.name for trial in trials)
        if on_slurm and options.wait and trials:
            slurm.wait(folder, trials)
        return trials

    def _checked_schedule(
        self, wanted: Plan, queued: Collection[str], warns: bool
    ) -> tuple[Plan, list[Trial], list[Group]]:
        """Return the plan to store, this round's trials, and those trials grouped into jobs.

        The jobs leave out the trials whose names are `queued` on Slurm already. Whatever cannot run
        is refused, and nothing is written. With `warns`, warnings about the data are logged.
        """
        folder, options, plugin = self.folder, self.options, self.settings.plugin
        corpora = Corpora()  # These are dropped on return, since the workers need the memory.
        plan, trials = schedule(folder, wanted, options.retry, corpora, plugin, warns)
        trials = list(filter(self._may_try, trials))
        # Trials that reuse runs wait until no training is left.
        trials = [trial for trial in trials if not trial.reuses] or trials
        _check_queued_jobs_agree(folder, plan, queued)
        new_trials = [trial for trial in trials if trial.name not in queued]
        if options.uses_workers and not options.together:
            groups = group_for_devices(new_trials, corpora, options.jobs)
        else:
            groups = group_seeds(new_trials, lambda _: options.together or 1)
        sized = [*groups, *([trial] for trial in tune.extreme_trials(folder, plan, plugin))]
        hosts.on_first(lambda: check_memory(sized, corpora, options.executor, self.settings.slurm))
        return plan, trials, groups

    def _may_try(self, trial: Trial) -> bool:
        """Return True if this command has not tried the trial yet, or tried it once and its folder
        was deleted meanwhile."""
        attempts = self.attempts[trial.name]
        return attempts == 0 or (attempts == 1 and _was_deleted(trial))

    def _follow_renames_in_config(self, queued: Collection[str]) -> None:
        """Move the folders of rows that the config file has renamed. The command is first checked
        under the old names, so that a refused one changes nothing."""
        folder = self.folder
        if not (renames := edit.renames_in_config(folder, self.wanted, self.settings.plugin)):
            return
        if queued:
            raise InputError(
                f"Slurm has jobs of {folder.path}, so no row can be renamed now; wait, or cancel "
                "the sweep"
            )
        under_old_names = edit.with_renames(self.wanted, edit.reversed_renames(renames))
        plan, _, _ = self._checked_schedule(under_old_names, queued, warns=False)
        hosts.anywhere(False)

        def store() -> None:
            edit.store_plan(folder, plan, renames=renames, choices=self.choices)

        hosts.on_first(store)
        for old, new in renames.items():
            log.info("%s has the settings of %s, so it takes over its runs", new, old)

    def _store(self, plan: Plan, groups: Sequence[Group]) -> None:
        """Store the plan, the report's options and the copies of the command's files, and set aside
        the folders of the trials that start afresh."""
        afresh = [trial for trial in itertools.chain(*groups) if trial.starts_afresh]
        moves = edit.store_plan(self.folder, plan, choices=self.choices, afresh=afresh)
        Copies(self.folder).keep(self.request)
        for trial in afresh:
            reason = trial.damage or "the runs that it decodes with are new ones"
            log.warning(
                "%s starts again, because %s. Its files are now in %s",
                *(trial.name, reason, moves[trial.run.path]),
            )


def _was_deleted(trial: Trial) -> bool:
    """Return True if the trial failed because its folder was deleted while it ran."""

    def read() -> bool:
        result = trial.run.read_result()
        return result is not None and result.cause is Cause.FOLDER_DELETED

    return hosts.on_first(read)


def _check_queued_jobs_agree(folder: SweepFolder, plan: Plan, queued: Collection[str]) -> None:
    """Refuse a plan that changes the settings of trials which Slurm has `queued`, since a job keeps
    the settings that it was submitted with."""
    if not queued:
        return
    stored = folder.plan()
    if plan.tuning != stored.tuning:
        raise InputError(f"Slurm has jobs of {folder.path} with other tuning; wait, or cancel them")
    busy_rows = {name.partition("/")[0] for name in queued}
    stored_settings = {row.name: row.config for row in stored.rows if row.name in busy_rows}
    for row in plan.rows:
        old = stored_settings.get(row.name, row.config)
        changed = [key for key, value in row.config.items() if old.get(key) != value]
        if changed := [key for key in changed if key not in row.tuned]:
            raise InputError(
                f"Slurm has jobs of {row.name} with another {', '.join(changed)}; "
                "wait, or cancel the sweep"
            )


def _reopen(groups: Sequence[Group]) -> None:
    """Record in each existing trial's folder that it is about to be trained or scored again.

    This is done for all trials before any runs, so that an interrupted sweep knows which results
    are outdated. A folder that another command has locked is refused.
    """
    for trial in itertools.chain(*groups):
        if hosts.on_first(trial.run.path.exists):
            with exclusive(trial.run.path):
                if not trial.starts_afresh:
                    reopen = functools.partial(trial.run.reopen, trial.config, trial.evaluation)
                    hosts.on_first(reopen)


def _run_on_joined_hosts(folder: SweepFolder, groups: Sequence[Group]) -> None:
    """Run the groups of trials in turn in this process, without workers. This is for a command that
    was started on several hosts, which all work on each group together."""
    for group in groups:
        if hosts.on_first(folder.cancel_path.exists):
            raise signals.Stopped
        perform(group)
        for trial in group if hosts.is_first() else ():
            log.info("%s", trial.describe_outcome(trial.run.path))


def evaluate_sweep(
    workdir: str | os.PathLike[str],
    overrides: Settings,
    *,
    name: str | None = None,
    select: str | None = None,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Score every finished run with other decoding settings or held-out files, and return the
    report. The scores and the report are stored under `name`, beside those from training."""
    given = convert_all(overrides)
    _check_only_scoring(given)
    plugin = given.pop("plugin", "")
    plugins.read.cache_clear()
    forget_resolved()
    evaluation = folder_name(name or ",".join(labels(given)) or "again")
    if len(f"report-{evaluation}".encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"the evaluation's name {evaluation!r} is too long for a folder; give a shorter --name"
        )
    folder = SweepFolder(workdir)
    folder.plan()  # This refuses a folder that is no sweep, before a lock is left in it.
    _check_positive("jobs", jobs)
    with edit.locked_sweep(folder):
        trials = [
            dataclasses.replace(
                trial, config=_scoring_config(trial, given, plugin), evaluation=evaluation
            )
            for row in folder.plan().rows
            for trial in make_trials(folder, row, plugin)
            if _can_be_scored(trial)
        ]
        if not trials:
            raise InputError(f"{folder.path} has no finished run to score")
        _check_evaluation(trials, given, may_overwrite=bool(name))
        groups = [[trial] for trial in trials]
        slots = slots_for(groups, jobs)
        _reopen(groups)
        run_trials(groups, slots, folder.cancel_path.exists)
        return write_report(folder, select=select, evaluation=evaluation, plugin=plugin)


def _check_only_scoring(given: Flat) -> None:
    """Refuse overrides of `sweep evaluate` that would need training, or whose value is "auto"
    (except for decode.bleu_tokenize)."""
    for key, value in given.items():
        if not key.startswith(_SCORING_KEYS):
            raise InputError(
                "only decode.*, data.dev, data.test, data.tests, data.keep_overlap and "
                f"data.links_* can change after training, not {key}"
            )
        if value == AUTO and key != "decode.bleu_tokenize":
            raise InputError(f"{key} was chosen when the runs began; give a value, or leave it out")


def _can_be_scored(trial: Trial) -> bool:
    """Return True if the trial has finished and is intact. One that reuses other runs must also
    have been scored with those runs as they are now."""
    if not (result := trial.run.finished_result()) or trial.run.damage():
        return False
    return change_of_members(result, trial.members(), trial.config.seed) is MemberChange.NONE


def _scoring_config(trial: Trial, given: Flat, plugin: str) -> Config:
    """Return the config with which `sweep evaluate` scores a trial: its own, with `given` on top. A
    given dictionary for unknown words replaces the row's, but only rows of whole words get it."""
    # A new metric may name an option that the run does not have.
    config = merge(plugins.declared_options(plugin) | flatten(trial.with_architecture().config))
    if not any(given.get(key) for key in _NO_DICTIONARY):
        return merge_and_check(config, given)
    if config.data.units != "words":
        return merge_and_check(config, given, _NO_DICTIONARY)
    return merge_and_check(config, _NO_DICTIONARY, given)


def _check_evaluation(trials: Sequence[Trial], given: Flat, may_overwrite: bool) -> None:
    """Refuse a `sweep evaluate` whose plugins, data or dictionary any of the trials cannot use.

    `given` has the command's overrides. `may_overwrite` lets it replace scores that were stored
    under the same name for other data.
    """
    for trial in trials:
        used = plugins.in_use(trial.config)
        plugins.check(trial.config, [key for key in used if not key.startswith("train.")])
        trial.run.warn_of_changed_code(trial.config)
    by_data = {
        (repr(trial.config.data), trial.config.decode.bleu_tokenize): trial for trial in trials
    }
    for trial in by_data.values():
        _check_held_out(trial, given, may_overwrite)
    for trial in {repr(trial.config.decode): trial for trial in trials}.values():
        if not keeps_its_dictionary(trial.run, trial.config):
            check_dictionary(trial.config, task_of(trial.config).data.open)


def _check_held_out(trial: Trial, given: Flat, may_overwrite: bool) -> None:
    """Refuse dev or test data on which `sweep evaluate` cannot fairly score this trial.

    The data must exist, and a new test set must not have been trained on. A split that the
    overrides `given` do not name must be unchanged since training. Unless `may_overwrite` is set,
    scores already stored under this evaluation's name must be for the same data.
    """
    splits = load_held_out_again(trial.config, trial.run)
    if not splits:
        raise InputError("these runs have no dev or test data; give a test set")
    scoring_notices(trial.config, splits)  # This refuses a tokenizer that is not installed.
    identities = {name: split.identity() for name, split in splits.items()}

    def is_given(name: str) -> bool:
        return ("data.tests" if name.startswith(TEST_PREFIX) else f"data.{name}") in given

    check_data(trial.run, {name: x for name, x in identities.items() if not is_given(name)})
    if not given.get("data.keep_overlap"):
        strict = merge(trial.config, {"data.keep_overlap": False})
        check_new_tests(strict, trial.run, splits, trial.name)
    earlier = None if may_overwrite else trial.run.read_result(trial.evaluation)
    for name, scores in earlier.splits.items() if earlier else ():
        if name in identities and scores.data.sha256 != identities[name].sha256:
            raise InputError(
                f"{trial.evaluation} holds scores on other {name} data; give a name with --name"
            )
