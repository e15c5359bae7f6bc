"""The trials that a report is made from, and the check that a row's seeds belong together.

Folders can be copied and files edited, so a trial's place proves nothing. Whatever is read, from a
sweep's folder or from a file of results, passes through `checked_row`. It goes by each trial's own
`Provenance`, and leaves a result only to the seeds that may be averaged.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import field
from pathlib import Path

from jaxmt.config.merging import Flat
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import PATHS, matching, portable
from jaxmt.metrics.metric import SentenceStatistics
from jaxmt.reports.table import Failure, FailureKind
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.store.manifest import Manifest
from jaxmt.store.metrics_log import MetricsLine
from jaxmt.store.provenance import Conflict, Input, Provenance, name_conflicts
from jaxmt.store.results import ScoredSentences, Status, TrialResult
from jaxmt.store.run_folder import MemberChange, RunFolder, change_of_members, check_stored_settings
from jaxmt.store.sweep_folder import Choices, Plan, Row, SweepFolder, Tuning
from jaxmt.store.systems import System

_PRETRAINED_KEYS = frozenset(matching(OF_PRETRAINED))


@dataclasses.dataclass(frozen=True)
class SentenceCounts:
    """What the scores need of each scored sentence of a split, without the sentences' text."""

    text_sha256: str  # of the sources and references
    lengths: list[int]  # of each source, in words
    bleu_counts: list[list[int]]
    statistics: dict[str, SentenceStatistics] = field(default_factory=dict)  # as in eval/SPLIT.json


@dataclasses.dataclass(frozen=True, kw_only=True)
class Seed:
    """One trial of a row. Unless it is a `FinishedSeed` or has a failure, it is pending."""

    number: int
    failure: Failure | None = None  # In a finished seed, the work to replace its result failed.
    provenance: Provenance | None = None  # known if it finished or diverged
    metrics: list[MetricsLine] = field(default_factory=list)
    run: RunFolder | None = None  # None if it comes from a file of results
    sweep: str = ""  # the name of the sweep or file that it was read from

    def training_fingerprint(self) -> str | None:
        """Return what tells this training run from any other, even one with the same provenance.

        It is the first line of training metrics, whose measured speed no other run repeats. It
        stays when the trial is renamed, trained longer or scored again. It is None if there
        was no training.
        """
        first = next((line for line in self.metrics if "target_tokens_per_second" in line), None)
        return repr((self.number, sorted(first.items()))) if first else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinishedSeed(Seed):
    """A trial that has scores."""

    result: TrialResult
    manifest: Manifest
    provenance: Provenance
    trained_with_seed: int | None  # by its own record; None if that is missing
    is_being_replaced: bool = False  # whether newer scores have been asked for
    sentence_counts: dict[str, SentenceCounts] = field(default_factory=dict)  # if `run` is None
    sentences: dict[str, ScoredSentences] = field(default_factory=dict)  # of an outside system
    parts: Sequence["FinishedSeed"] = ()  # the bilingual trials that it stands for, if any


@dataclasses.dataclass(frozen=True)
class RowResults:
    """A row with its trials. Its finished seeds agree in their provenance."""

    row: Row  # with the settings that its results were made with
    seeds: list[Seed]
    tuning: Tuning  # that of the sweep which it comes from
    search_failures: list[str] = field(default_factory=list)
    # If its results are about to be replaced, these are the settings asked for, which may be none.
    awaited: Flat | None = None
    held_back: list[int] = field(default_factory=list)  # seeds of another length or decoding
    join_notices: list[Notice] = field(default_factory=list)
    # True for another system's translations. Such a row has one finished seed, numbered 0, that
    # has only test scores. Its settings are those of the row that it was scored like.
    is_outside: bool = False

    @property
    def name(self) -> str:
        return self.row.name

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs that its finished seeds were made from, such as data, code and parent runs."""
        return next((seed.provenance.inputs for seed in self.finished), ())

    @property
    def finished(self) -> list[FinishedSeed]:
        return [seed for seed in self.seeds if isinstance(seed, FinishedSeed)]


@dataclasses.dataclass(frozen=True)
class Results:
    """All that a report is made from."""

    plan: Plan  # without its rows
    rows: list[RowResults]
    evaluation: str  # the name of a `sweep evaluate`, or "" for the scores from training
    choices: Choices
    new_systems: list[System] = field(default_factory=list)  # those that no sweep remembers yet
    # Those sweeps of a folder of many that have another task or metric than these rows.
    other_tables: list["Results"] = field(default_factory=list)

    def name_in_config(self, row: Row) -> str:
        """Return the name that the row had before any `sweep rename`."""
        original = {new: old for old, new in self.plan.renamed.items()}
        if row.name not in original and row.group in original:
            return original[row.group] + row.name.removeprefix(row.group)
        return original.get(row.name, row.name)


def outside_row(
    name: str,
    settings: Flat,
    result: TrialResult,
    sentences: dict[str, ScoredSentences],
    counts: dict[str, SentenceCounts] | None = None,
) -> RowResults:
    """Return the row of another system, which was scored like a row with these `settings`.

    `sentences` has its text by split. A file of results has only the `counts` instead.
    """
    config = {key: value for key, value in settings.items() if key != "seed"}
    seed = FinishedSeed(
        number=0,
        result=result,
        manifest=Manifest(),
        provenance=Provenance.planned(config),
        trained_with_seed=None,
        sentences=sentences,
        sentence_counts=counts or {},
    )
    row = Row(name, name, overrides={}, grid={}, seeds=[seed.number], published={}, config=config)
    return RowResults(row, [seed], Tuning(), is_outside=True)


def with_moved_files_alike(results: Results) -> Results:
    """Return the results with one path for each file or parent run that several rows have under
    the same name and with the same content, as they do if the project has moved meanwhile."""
    first_paths: dict[Hashable, object] = {}

    def unified(row_results: RowResults) -> RowResults:
        row, paths = row_results.row, {}
        for source in row_results.inputs:
            if (key := source.setting) and (path := row.config[key]):
                content = key, portable({key: path})[key], source.digests
                paths[key] = first_paths.setdefault(content, path)

        def replaced(settings: Flat) -> dict[str, object]:
            return {**settings, **{key: paths[key] for key in paths if key in settings}}

        row = dataclasses.replace(
            row,
            config=replaced(row.config),
            overrides=replaced(row.overrides),
            grid=replaced(row.grid),
        )
        return dataclasses.replace(row_results, row=row)

    return dataclasses.replace(results, rows=list(map(unified, results.rows)))


def shared_settings(configs: Sequence[Flat]) -> dict[str, object]:
    """Return the settings that have the same value in all these configs."""
    first = configs[0]
    return {key: first[key] for key in first if all(x.get(key) == first[key] for x in configs)}


# Reading a sweep's folder.


def read_sweep(folder: SweepFolder, evaluation: str = "") -> Results:
    """Read a sweep's trials, with the scores from training or those of the named evaluation."""

    def read(plan: Plan) -> Results:
        rows = [_read_row(folder, row, plan, evaluation) for row in plan.rows]
        if evaluation:
            rows = _with_metric_of_evaluation(rows, evaluation, folder.path)
        choices = folder.stored_choices()
        return Results(dataclasses.replace(plan, rows=[]), rows, evaluation, choices)

    return folder.read_between_edits(read)


def _with_metric_of_evaluation(
    rows: Sequence[RowResults], evaluation: str, sweep: Path
) -> list[RowResults]:
    """Give the rows the decode.metric that a later evaluation used, which may be another than in
    training. Refuse a name that no trial has an evaluation of."""
    runs = (seed.run for results in rows for seed in results.seeds if seed.run)
    if not any(run.read_result(evaluation) for run in runs):
        raise InputError(f"{sweep} has no evaluation named {evaluation}")
    first = next((seed for results in rows for seed in results.finished), None)
    metric = first and first.result.evaluation.decode.get("metric")
    return [_with_settings(row, {"decode.metric": metric} if metric else {}) for row in rows]


def _with_settings(results: RowResults, changes: Flat) -> RowResults:
    """Return the row's results with these changes to the row's settings."""
    row = dataclasses.replace(results.row, config={**results.row.config, **changes})
    return dataclasses.replace(results, row=row)


def _read_row(folder: SweepFolder, row: Row, plan: Plan, evaluation: str) -> RowResults:
    """Read and check a row's trials. A trial whose files cannot be read counts as failed."""
    seeds = []
    for number in row.seeds:
        try:
            seeds.append(_read_seed(folder, row, number, evaluation))
        except InputError as error:
            reason = str(error).replace(f"{folder.run(row, number).path}/", "its ")
            seeds.append(Seed(number=number, failure=Failure(number, FailureKind.FAILED, reason)))
    crashes = []
    for number, trial in enumerate(row.search, 1):
        result = None if trial.has_ended else folder.search_run(row, number).read_result()
        if result and result.status is Status.FAILED:
            crashes.append(f"{number}: {result.reason}")
    remedy = (
        f"move any trial that does not belong out of the folder {row.name}, and `jaxmt sweep run` "
        "will train that seed again"
    )
    return checked_row(RowResults(row, seeds, plan.tuning, crashes), plan.rows, evaluation, remedy)


def _read_seed(folder: SweepFolder, row: Row, number: int, evaluation: str) -> Seed:
    """Read one trial's folder, without asking whether it belongs to the row."""
    run = folder.run(row, number)
    metrics, trained = run.metrics(), run.finished_result()
    if not trained and (damage := run.damage()):
        raise InputError(damage)
    outcome = run.outcome_for(row.config, evaluation if trained else "")
    diverged = outcome is not None and outcome.status is Status.DIVERGED
    failure = None
    if outcome and not outcome.is_done:
        kind = FailureKind.DIVERGED if diverged else FailureKind.FAILED
        failure = Failure(number, kind, outcome.reason)

    result = run.finished_result(evaluation) if trained and evaluation else trained
    if not (trained and result):
        provenance = None
        if diverged and run.exists():
            provenance = Provenance.begun(_settings_of(run, row), run.read_manifest())
        return Seed(number=number, failure=failure, provenance=provenance, metrics=metrics, run=run)

    settings, manifest = _settings_of(run, row), run.read_manifest()
    member_change = change_of_members(trained, folder.members(row, number), number)
    last_step = math.inf if trained.steps is None else trained.steps
    return FinishedSeed(
        number=number,
        failure=failure,
        provenance=Provenance.scored(settings, manifest, result),
        metrics=[line for line in metrics if line["step"] <= last_step],
        run=run,
        result=result,
        manifest=manifest,
        trained_with_seed=settings.get("seed"),
        is_being_replaced=not (outcome and outcome.is_done)
        or member_change in (MemberChange.TRAINED_ON, MemberChange.REPLACED),
    )


def _settings_of(run: RunFolder, row: Row) -> Flat:
    """Return the run's own settings. If its config.json is lost, its scores are kept by taking it
    to have the row's."""
    planned = {key: value for key, value in row.config.items() if key != "seed"}
    try:
        written = run.settings_as_written()
    except InputError:
        return planned
    # The row's own values have been checked already.
    unlike = {key: value for key, value in written.items() if planned.get(key) != value}
    check_stored_settings(unlike, run.path / "config.json")
    return planned | written


# Checking that a row's seeds belong together.


def checked_row(
    results: RowResults, rows: Sequence[Row], evaluation: str, remedy: str
) -> RowResults:
    """Return the row with results only in those seeds that may be averaged.

    A trial of another seed or with other settings is excluded. While the row is being trained
    longer or scored again, only one generation of results is kept. If the remaining seeds still
    differ, as in their data, code or parent, the minority is excluded. Without a majority the row
    is refused. A seed that diverged as another experiment than the row now is counts as pending.
    `rows` has all rows of the sweep, and `remedy` says how to get rid of a misplaced trial.
    """
    row = results.row
    if len({seed.number for seed in results.seeds}) < len(results.seeds):
        raise InputError(f"the row {row.name} has one seed twice; {remedy}")
    planned = Provenance.planned(row.config)
    excluded: dict[int, str] = {}
    # The key is None for current results, and otherwise has the settings that they were made with.
    generations: dict[tuple | None, list[FinishedSeed]] = collections.defaultdict(list)
    for seed in results.finished:
        departures = _departures_from_plan(seed.provenance, row, planned, evaluation)
        swapped = _settings_of_twin(seed.provenance, planned, row, rows)
        if reason := _why_misplaced(seed, row, departures + swapped):
            excluded[seed.number] = f"{reason}; {remedy}"
        else:
            earlier = tuple(sorted((conflict.name, conflict.new) for conflict in departures))
            generations[earlier if earlier or seed.is_being_replaced else None].append(seed)

    shown = None
    if generations and None not in generations:
        shown = max(generations, key=lambda key: len(generations[key]))
    current = generations.pop(shown, [])
    excluded |= _minority(current, row.name, evaluation, remedy)
    averaged = [seed for seed in current if seed.number not in excluded]
    held_back = [seed.number for others in generations.values() for seed in others]

    def checked(seed: Seed) -> Seed:
        number = seed.number
        if number in excluded:
            return excluded_seed(number, excluded[number])
        if number in held_back:
            return Seed(number=number, failure=seed.failure, metrics=seed.metrics, run=seed.run)
        if seed.provenance and not isinstance(seed, FinishedSeed):
            departures = _departures_from_plan(seed.provenance, row, planned, evaluation)
            if any(x.is_lasting for x in departures + conflicts(averaged, [seed])):
                return Seed(number=number, run=seed.run)
        return seed

    return dataclasses.replace(
        _with_settings(results, dict(shown or ())),
        seeds=[checked(seed) for seed in results.seeds],
        awaited=results.awaited if shown is None else {key: row.config[key] for key, _ in shown},
        held_back=results.held_back + held_back,
    )


def excluded_seed(number: int, reason: str) -> Seed:
    """Return a seed of which nothing is kept but the reason why it is left out."""
    return Seed(number=number, failure=Failure(number, FailureKind.EXCLUDED, reason))


def _departures_from_plan(
    trial: Provenance, row: Row, planned: Provenance, evaluation: str
) -> list[Conflict]:
    """Return the settings in which a trial differs from its row, with the row's values as `old`."""

    def counts(conflict: Conflict) -> bool:
        key = conflict.name
        if conflict.old in (None, AUTO) and key not in row.grid or key in row.unmeasured:
            return False  # The plan leaves the value to the trial.
        if key in (*PATHS, "model.pretrained") and conflict.old and conflict.new:
            return False  # Files may move. The seeds are compared by their content instead.
        if key in _PRETRAINED_KEYS and row.config["model.pretrained"]:
            return False  # The plan does not have the pretrained model's architecture.
        return not (evaluation and key == "decode.metric")

    return [conflict for conflict in planned.conflicts(trial) if counts(conflict)]


def _settings_of_twin(
    trial: Provenance, planned: Provenance, row: Row, rows: Sequence[Row]
) -> list[Conflict]:
    """Return the free settings which show that a trial is of another row than the `planned` one.

    A row's free settings, such as train.accumulate, may change from seed to seed. One counts only
    if it is in the row's grid, or if the trial has the value of a twin: a row that differs from
    this one in nothing but free settings.
    """
    unlike = planned.free_conflicts(trial)
    candidates = (other for other in rows if any(other.config[x.name] == x.new for x in unlike))
    twins = (Provenance.planned(other.config) for other in candidates)
    of_twins = [
        x for twin in twins if not planned.conflicts(twin) for x in planned.free_conflicts(twin)
    ]
    return [x for x in unlike if x.name in row.grid or x in of_twins]


def _why_misplaced(seed: FinishedSeed, row: Row, departures: Sequence[Conflict]) -> str:
    """Return why a trial cannot be this seed of this row, or "" if it can.

    A row's length and decoding may have been changed since the trial finished, unless they are part
    of its grid point. No other setting can have.
    """
    if seed.trained_with_seed not in (None, seed.number):
        return f"it was trained with seed {seed.trained_with_seed}"
    fixed = [x for x in departures if x.name in row.grid or x.is_lasting]
    if values := ", ".join(f"{x.name}={x.new} (the row has {x.old})" for x in fixed):
        return f"it was trained with {values}"
    return ""


def _minority(
    seeds: Sequence[FinishedSeed], row_name: str, evaluation: str, remedy: str
) -> dict[int, str]:
    """Return why each seed that lacks the majority's provenance is excluded, by its number.

    Refuse the row if no more than half of its seeds agree, since then none is clearly the odd one.
    """
    groups: list[list[FinishedSeed]] = []
    for seed in seeds:
        if group := next((group for group in groups if not conflicts(group, [seed])), None):
            group.append(seed)
        else:
            groups.append([seed])
    if len(groups) < 2:
        return {}
    largest, *others = sorted(groups, key=len, reverse=True)
    outside = [seed for group in others for seed in group]

    def explain(odd: Sequence[Seed]) -> str:
        differences = conflicts(largest, odd)
        advice = remedy
        if all(conflict.is_scoring for conflict in differences):
            command = "evaluate" if evaluation else "run"
            advice = f"repeat `jaxmt sweep {command}`, which scores them alike without training"
        return f"in {name_conflicts(differences)}, so they cannot be averaged; {advice}"

    majority = _seed_names(largest)
    if len(largest) <= len(outside):
        raise InputError(
            f"{majority} and {_seed_names(outside)} of the row {row_name} differ {explain(outside)}"
        )
    return {seed.number: f"it differs from {majority} {explain([seed])}" for seed in outside}


def conflicts(ours: Sequence[Seed], theirs: Sequence[Seed]) -> list[Conflict]:
    """Return everything in which the provenance of one of `ours` and one of `theirs` differs."""
    return [
        conflict
        for first in ours
        for second in theirs
        if first.provenance and second.provenance
        for conflict in first.provenance.conflicts(second.provenance)
    ]


def _seed_names(seeds: Sequence[Seed]) -> str:
    """Return the seeds' folder names for a message, as in "seed-1, seed-3"."""
    return ", ".join(f"seed-{seed.number}" for seed in seeds)
