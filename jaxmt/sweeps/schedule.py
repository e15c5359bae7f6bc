"""What a sweep has left to do. Everything is checked here, before any trial starts.

`schedule` writes nothing, so it is also the dry run. Whether a trial has work left is decided by
`training.next_action`, which the worker asks again, and whether two trials may share a table is
decided by their `Provenance`.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from jaxmt.config import plugins
from jaxmt.config.merging import Flat
from jaxmt.runtime import notices
from jaxmt.runtime.errors import InputError
from jaxmt.store.copies import Copies
from jaxmt.store.folders import NeedsNewFolder
from jaxmt.store.manifest import Manifest, different_software
from jaxmt.store.ownership.claims import check_sweep, check_trials
from jaxmt.store.provenance import Input, Kind, Provenance, name_conflicts
from jaxmt.store.run_folder import MemberChange, change_of_members, digest_inputs
from jaxmt.store.sweep_folder import Plan, Row, SweepFolder
from jaxmt.sweeps import tune
from jaxmt.sweeps.trials import (
    Corpora,
    Trial,
    leading_member,
    make_trials,
    member_paths,
)
from jaxmt.tasks.dictionary import check_dictionary
from jaxmt.tasks.task import check_one_table
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training.next_action import Action, current_provenance, next_action, next_reusing_action

log = logging.getLogger(__name__)


class Schedule(NamedTuple):
    plan: Plan  # the one to store, which keeps every row and seed that was begun earlier
    trials: list[Trial]  # those that can run now


def schedule(
    folder: SweepFolder,
    wanted: Plan,
    retry: bool = False,
    corpora: Corpora | None = None,
    plugin: str = "",
    warns: bool = True,
) -> Schedule:
    """Compare the `wanted` plan with the sweep's folder. Return the two merged into one plan, and
    the trials that have work left. Nothing is written.

    With `retry`, diverged trials are among them. With `warns`, warnings about their data are
    logged. A command that would mix different experiments in one table is refused.
    """
    check_sweep(folder.path)
    Copies(folder).commands()  # A damaged record is refused now, before anything is written.
    searches = tune.advance_searches(folder, wanted, plugin)
    rows, asked_seeds = merge_rows(folder, searches.rows)
    rows = _without_departed_rows(folder, wanted, rows, asked_seeds)
    check_trials(folder.path, (run.path for row in rows for run in folder.runs(row)))
    check_one_table([row.config for row in rows])

    finder, trials = _WorkFinder(folder, corpora or Corpora(), retry), []
    for row in rows:
        if row.name in searches.waiting:
            trials += finder.in_search(row, tune.pending_search_trials(folder, row, wanted, plugin))
        elif row.reuses:
            trials += finder.in_reusing_row(make_trials(folder, row, plugin))
        elif row.name in asked_seeds:
            trials += finder.in_seeds(row, make_trials(folder, row, plugin), asked_seeds[row.name])
    if warns and trials:
        finder.show_warnings()
    # Seed by seed: a whole table exists early, and later seeds reuse the compiled code.
    trials.sort(key=lambda trial: trial.config.seed)
    return Schedule(dataclasses.replace(wanted, rows=rows), trials)


class MergedRows(NamedTuple):
    rows: list[Row]  # the stored rows and the wanted ones, each with every seed that has a folder
    asked_seeds: dict[str, set[int]]  # the seeds that this command needs, by the row's name


def merge_rows(folder: SweepFolder, wanted: Sequence[Row]) -> MergedRows:
    """Merge a command's rows with those that the sweep has, and decide which of them train.

    A new row that would train just as another row does reuses that row's runs instead. A row that
    has begun must go on training, or reusing the same rows, as it did.
    """
    stored = {row.name: row for row in folder.plan().rows} if folder.exists() else {}
    begun_seeds = {
        name: seeds
        for name, row in stored.items()
        if (seeds := {seed for seed in row.seeds if (folder.path / row.trial_name(seed)).exists()})
    }
    wanted_names = {row.name for row in wanted}
    rows = stored | {row.name: row for row in wanted}
    asked_seeds = {row.name: set(row.seeds) for row in wanted}
    trainers = _Trainers([rows[name] for name in begun_seeds if not stored[name].reuses])

    for row in wanted:
        before = stored[row.name].reuses if row.name in begun_seeds else None
        reuses = [name for member in row.reuses for name in rows[member].reuses or [member]]
        if not reuses and before is None:
            reuses = trainers.alike(row)
        elif not reuses and before and len(before) == 1:
            # The row was found to train as this member does. Whatever has changed in it since then
            # is the member's to accept, as a longer run, or to refuse.
            member, training = rows[before[0]], Provenance.planned(row.config).training_settings()
            if member.name not in wanted_names:
                member = dataclasses.replace(member, config={**member.config, **training})
            if Provenance.planned(member.config).training_settings() == training:
                rows[member.name], reuses = member, before
                trainers.update(member)
        if before is not None and before != reuses:
            origin = f"the runs of {' and '.join(before)}" if before else "runs of its own"
            raise InputError(f"the row {row.name} was made from {origin}; give it another name")
        rows[row.name] = dataclasses.replace(row, reuses=reuses)
        if not reuses:
            trainers.update(row)
        for name in reuses:
            asked_seeds.setdefault(name, set()).update(row.seeds)

    def completed(row: Row) -> Row:
        config = row.config
        if row.reuses:
            leader = leading_member([rows[name] for name in row.reuses])
            config = {**leader.config, **_decode_settings(row.config)}
        seeds = set() if row.name in wanted_names else set(row.seeds)
        seeds |= begun_seeds.get(row.name, set()) | asked_seeds.get(row.name, set())
        return dataclasses.replace(row, config=config, seeds=sorted(seeds))

    return MergedRows(list(map(completed, rows.values())), asked_seeds)


def _decode_settings(settings: Flat) -> Flat:
    return {key: value for key, value in settings.items() if key.startswith("decode.")}


class _Trainers:
    """The rows that are known to train, and whose runs other rows can therefore reuse."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = {row.name: row for row in rows}
        self._keys: dict[str, Hashable] = {}  # made only when a new row is to be compared

    def update(self, row: Row) -> None:
        """Add a row, or replace the one of that name."""
        self._rows[row.name] = row
        self._keys.pop(row.name, None)

    def alike(self, row: Row) -> list[str]:
        """Return [name] of the first known row with the same training settings as `row`, or [] if
        there is none."""
        wanted = Provenance.planned(row.config).training_key()
        for name, trainer in self._rows.items():
            if name not in self._keys:
                self._keys[name] = Provenance.planned(trainer.config).training_key()
            if hash(self._keys[name]) == hash(wanted) and self._keys[name] == wanted:
                return [name]
        return []


def _without_departed_rows(
    folder: SweepFolder, wanted: Plan, rows: list[Row], asked: Container[str]
) -> list[Row]:
    """Return `rows` without those that have been deleted from both the config file and the disk. A
    row stays if the command has `asked` for it, or if a remaining row reuses its runs."""
    if not folder.exists() or folder.plan().name != wanted.name:
        return rows

    def stays(row: Row) -> bool:
        return row.name in asked or row.group in wanted.defined or (folder.path / row.name).exists()

    reused = {name for row in rows if stays(row) for name in row.reuses}
    return [row for row in rows if stays(row) or row.name in reused]


class _WorkFinder:
    """Picks the trials of each row that have work left, and refuses work that cannot be done.

    A corrupt trial is restarted rather than refused.
    """

    def __init__(self, folder: SweepFolder, corpora: Corpora, retry: bool) -> None:
        self._folder, self._corpora, self._retry = folder, corpora, retry
        self._data_warnings: list[notices.Notice] = []
        # For each corpus, the first row that holds a test set out of it, and that set's digests.
        self._first_holdouts: dict[Hashable, tuple[Row, list[str]]] = {}

    @functools.cached_property
    def _begun_rows(self) -> "_BegunRows":
        """The recorded inputs of the rows that have started training, read on first use."""
        return _BegunRows(self._folder)

    def show_warnings(self) -> None:
        """Log what the checks of the chosen trials' data found, and any change of software."""
        notices.show(self._data_warnings)
        self._begun_rows.warn_of_other_software()

    def in_seeds(self, row: Row, trials: Sequence[Trial], asked: Container[int]) -> list[Trial]:
        """Return those of a row's `trials`, one for each seed, that have work left. `asked` has the
        command's seeds. The others are checked too, so that a new seed cannot differ from them."""
        due: list[Trial] = []
        first_new = None  # Once one seed without a folder has passed the checks, all others would.
        for trial in trials:
            is_asked = trial.config.seed in asked
            is_new = is_asked and not trial.run.path.exists()
            if is_new and first_new:
                config = dataclasses.replace(first_new.config, seed=trial.config.seed)
                due.append(dataclasses.replace(trial, config=config, expected=first_new.expected))
            elif checked := self._if_due(row, trial, is_asked):
                due.append(checked)
                first_new = checked if is_new else first_new
        return due + _scored_otherwise(trials, due)

    def in_search(self, row: Row, trials: Sequence[Trial]) -> list[Trial]:
        """Return those of a row's pending hyperparameter search `trials` that have work left.
        Refuse a search without a dev set."""
        for trial in trials:
            plugins.check(trial.config)
            if "dev" not in self._corpora.open(trial.with_architecture().config).held_out:
                raise InputError("tuning needs dev scores: set data.dev and train.evaluate")
        return [due for trial in trials if (due := self._if_due(row, trial, is_asked=True))]

    def in_reusing_row(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return those `trials` that are to be scored now, for a row that decodes with other rows'
        runs instead of training."""
        due = []
        for trial in trials:
            plugins.check(trial.config)
            if not trial.run.exists():
                check_dictionary(trial.config, functools.partial(self._corpora.open, trial.config))
            if checked := _if_due_for_scoring(trial):
                due.append(checked)
        return due + _scored_otherwise(trials, due)

    def _if_due(self, row: Row, trial: Trial, is_asked: bool) -> Trial | None:
        """Return the trial with its `action` and `expected` inputs filled in, or None if it need
        not run.

        `is_asked` says whether the command names its seed. If not, it runs only if it has begun and
        its row's settings have changed. Warnings about its data are kept for `show_warnings`.
        """
        plugins.check(trial.config)
        trial = trial.with_architecture()
        run, config = trial.run, trial.config
        intact_run = None if run.damage() else run
        data = self._corpora.open(config, intact_run)
        self._check_holdout(row, data)
        try:
            decision = next_action(run, config, data, self._retry)
        except NeedsNewFolder as error:
            _check_trial_belongs(self._folder, row, trial, error)
            raise
        if decision.action is Action.NOTHING:
            return None
        # A row's seeds share their settings, so a change reaches even those that are not asked for.
        is_fresh = decision.action in (Action.START, Action.RESTART)
        if is_fresh and not is_asked:
            return None
        expected = current_provenance(config, data, run)
        if not (is_asked or run.conflicts_with(config, expected)):
            return None

        expected = self._begun_rows.checked(row, expected)
        with contextlib.suppress(InputError):  # With damaged tokenizers it fails alone, saying why.
            self._data_warnings += data.check(config, intact_run).warnings
        return dataclasses.replace(
            trial, action=decision.action, expected=expected, damage=decision.damage
        )

    def _check_holdout(self, row: Row, data: TrainingData) -> None:
        """Refuse a row whose test set, held out of data.train, differs from an earlier row's
        because they are fine-tuned from different runs. The first row of each corpus is remembered
        for this."""
        config = row.config
        if config["data.test"] or not config["data.train"]:
            return
        size = None if "data.holdout" in row.automatic else config["data.holdout"]
        corpus = size, config["data.train"], config["data.source_lang"], config["data.target_lang"]
        digests = data.held_out["test"].identity().sha256 if "test" in data.held_out else []
        first, first_digests = self._first_holdouts.setdefault(corpus, (row, digests))
        has_other_parent = first.config["train.init_from"] != config["train.init_from"]
        if has_other_parent and first_digests != digests:
            raise InputError(
                f"the rows {first.name} and {row.name} would be tested on different sentences, "
                "since a fine-tuned row holds out only what train.init_from was not trained on. "
                "Give data.dev and data.test, such as the parent's holdout/dev and holdout/test"
            )


class _BegunRows:
    """The provenance of the first intact run of each stored row that trains. It keeps a sweep to
    the data, code, files and weights that it began with."""

    def __init__(self, folder: SweepFolder) -> None:
        self._path = folder.path
        self._manifests: list[Manifest] = []
        # Most rows have the same inputs, so each distinct set of them is compared only once.
        self._by_inputs = collections.defaultdict[tuple[Input, ...], dict[str, Provenance]](dict)
        for row in folder.plan().rows if folder.exists() else ():
            intact = (run for run in folder.runs(row) if run.has_begun() and not run.damage())
            if not row.reuses and (run := next(intact, None)):
                self._manifests.append(manifest := run.read_manifest())
                provenance = Provenance.begun({**row.config, **run.settings_as_written()}, manifest)
                self._by_inputs[provenance.inputs][row.name] = provenance

    def checked(self, row: Row, now: Provenance) -> Provenance:
        """Refuse a row whose inputs `now` (data, code, files, weights) differ from those that it
        began with, or that another row read from the same place.

        Return `now`, completed with the row's recorded inputs that only a worker can check, such as
        weights on the Hub.
        """
        expected = now
        for rows in self._by_inputs.values():
            if row.name in rows:
                expected = now.with_inputs_of(rows[row.name])
            if not (changed := next(iter(rows.values())).input_conflicts(now)):
                continue
            for name, then in rows.items():
                if conflicts := changed if name == row.name else then.conflicts_between_rows(now):
                    raise NeedsNewFolder(
                        f"{name_conflicts(conflicts)} changed since the row {name} began, and one "
                        "table cannot mix both; restore it, take that row out with "
                        f"`jaxmt sweep remove {self._path} {name}`, or use a new folder (--workdir)"
                    )
        return expected

    def warn_of_other_software(self) -> None:
        """Warn if jaxmt or a library has changed. An upgrade must not strand a sweep."""
        current = Manifest().with_current_software()
        if differences := different_software([*self._manifests, current]):
            log.warning(
                "This sweep began with other software: %s. It goes on, and its report will say so.",
                "; ".join(differences),
            )


def _check_trial_belongs(folder: SweepFolder, row: Row, trial: Trial, refusal: InputError) -> None:
    """Raise an error that suggests `sweep remove` if a refused trial seems to have been copied in
    by hand: it differs from another seed of its row, or the plan does not list it. Otherwise
    return, so that the caller raises the original `refusal`."""
    remove = f"jaxmt sweep remove {folder.path}"
    seeds = {row.trial_name(seed): folder.run(row, seed) for seed in row.seeds}
    records = {
        x: run.provenance() for x, run in seeds.items() if run.has_begun() and not run.damage()
    }
    for name, record in records.items() if trial.name in records else ():
        if conflicts := record.lasting_conflicts(records[trial.name]):
            raise InputError(
                f"{trial.name} differs from {name} in {name_conflicts(conflicts)}, so one row "
                f"cannot hold both; take out the one that does not belong, as in `{remove} "
                f"{trial.name}`"
            )
    if folder.exists() and not any(trial.name in x.trial_names() for x in folder.plan().rows):
        raise InputError(f"{refusal}. To train it afresh instead, run `{remove} {trial.name}`")


def _if_due_for_scoring(trial: Trial) -> Trial | None:
    """Return a trial that decodes with other rows' runs, with its `action` filled in, or None if it
    is not to be scored now."""
    run, members = trial.run, trial.members()
    if not any(x.has_begun() or x.read_result() for x in (run, *members)):
        return None  # Its architecture might need a download, and cannot matter yet.
    trial = trial.with_architecture()
    decision = next_reusing_action(run, trial.config, members, member_paths(trial.reuses, run))
    if decision.action is Action.NOTHING:
        return None
    _check_members_code(trial)
    return dataclasses.replace(trial, action=decision.action, damage=decision.damage)


def _scored_otherwise(trials: Sequence[Trial], due: Sequence[Trial]) -> list[Trial]:
    """Return those of a row's finished `trials` that need rescoring to be comparable with its other
    seeds. `due` has the trials that are already scheduled.

    An earlier release may have scored a trial differently from what its settings now mean. Such
    scores are kept until they would be averaged with scores of another kind.
    """
    due_names = {trial.name for trial in due}
    finished: list[tuple[Trial, Provenance]] = []
    for trial in trials if len(trials) > 1 else ():
        run = trial.run
        if trial.name in due_names or not (result := run.finished_result()):
            continue
        if change_of_members(result, trial.members(), trial.config.seed) is MemberChange.NONE:
            with contextlib.suppress(InputError):  # A damaged trial is restarted when asked for.
                record = Provenance.scored(run.settings(), run.read_manifest(), result)
                finished.append((trial, record))
    records = (record for _, record in finished)
    conflicts = [x for old, new in itertools.combinations(records, 2) for x in old.conflicts(new)]
    # Seeds that have other lengths or other members stay unlike, however they are scored.
    are_unlike = bool(conflicts) and all(x.is_scoring and x.kind != Kind.MEMBER for x in conflicts)
    if not (due or are_unlike):
        return []
    outdated = [trial for trial, record in finished if not record.is_scored_as(trial.config.flat)]
    if are_unlike and not outdated:  # They differ in data or code, and any may be the odd one.
        outdated = [trial for trial, _ in finished]
    return [dataclasses.replace(x.with_architecture(), action=Action.SCORE_AGAIN) for x in outdated]


def _check_members_code(trial: Trial) -> None:
    """Refuse a trial that decodes with other rows' runs, if their plugin code or the files that it
    declares have changed since they were trained."""
    if not plugins.in_use(trial.config):
        return
    now = Provenance.begun(trial.config.flat, digest_inputs(trial.config, has_begun=True))
    for member in trial.members():
        conflicts = member.provenance().input_conflicts(now) if member.has_begun() else []
        if changed := [x for x in conflicts if x.kind in (Kind.CODE, Kind.DECLARED_FILE)]:
            raise NeedsNewFolder(
                f"{name_conflicts(changed)} changed since {member.path} was trained, so "
                f"{trial.name} cannot decode with it; restore that or use a new folder (--workdir)"
            )
