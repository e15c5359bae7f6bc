"""Tuning: every row gets a search with the same budget, and its seeds then train with the winner.

A search goes in waves. The trials of one wave learn only from earlier waves, so they can run at
once, and the outcome depends neither on the executor nor on which trial ends first. No Optuna study
is stored: each is rebuilt from the trials that the plan lists.
"""

import contextlib
import dataclasses
import math
import re
import warnings
from collections.abc import Container, Hashable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Flat, convert
from jaxmt.config.schema import Config
from jaxmt.config.settings import LENGTH_KEYS, PATHS
from jaxmt.reports.selection import NO_SELECTION, check_scored, eases_prediction
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import NeedsNewFolder
from jaxmt.store.provenance import Provenance, describe_changes
from jaxmt.store.results import Status
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import (
    Plan,
    Row,
    Scale,
    SearchRange,
    SearchStatus,
    SearchTrial,
    SweepFolder,
    Tuning,
)
from jaxmt.sweeps.trials import Trial, resolved

Ranges = Mapping[str, SearchRange]
Values = dict[str, int | float]  # a point of a search: a value for each tuned setting

# The seed of all search trials. No row may use it, so a winner's luck is not reported as its merit.
SEARCH_SEED = 2**31 - 1
# A range that spans this factor is searched on a logarithmic scale, unless it says otherwise.
LOG_RATIO = 10
WAVES = 4  # A search has about this many.
GRACE = 1 / 3  # No trial is pruned within this share of a finished trial's checkpoints.


def parse_tuning(config: Config) -> Tuning:
    """Return the search ranges and budget that sweep.tune and sweep.budget ask for, and refuse
    invalid ones. `with_metric` adds the dev metric later."""
    sweep = config.sweep
    if not sweep.tune:
        if sweep.budget:
            raise InputError("a budget needs something to tune: give --tune=KEY=LOW:HIGH")
        return Tuning()
    if sweep.budget < 2:
        raise InputError("tuning needs --budget=N, the search trials for each row: at least 2")
    if SEARCH_SEED in sweep.seeds:
        raise InputError(f"the seed {SEARCH_SEED} is kept for the search; choose another")
    items = [_parse_range(item.strip(), config) for item in sweep.tune.split(",")]
    if len(ranges := dict(items)) < len(items):
        raise InputError("a key can be tuned over only one range")
    return Tuning(ranges, sweep.budget, sweep.search_share)


def _parse_range(text: str, config: Config) -> tuple[str, SearchRange]:
    """Return the key and the range of a text such as "train.learning_rate=0.001:0.1:log"."""
    if not (found := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)(?::(log|linear))?", text)):
        raise InputError(f"--tune takes KEY=LOW:HIGH, and then :log or :linear, not {text!r}")
    key, *ends, scale = found.groups()
    if key == "seed" or key.startswith(("sweep.", "slurm.", "tracker.")):
        raise InputError(f"{key} cannot be tuned: it is no setting of a row")
    if key.startswith("decode."):
        raise InputError(f"{key} needs no training: use --grid={key}=A,B with --select")
    if type(config.flat.get(key, 0)) not in (int, float):
        raise InputError(f"{key} is not a number, so it has no range; use --grid={key}=A,B")
    low, high = (convert(key, end, config) for end in ends)
    if not low < high:
        raise InputError(f"the range of {key} must go from low to high, not {low}:{high}")
    if scale == Scale.LOG and low <= 0:
        raise InputError(f"a logarithmic range of {key} must begin above 0")
    is_wide = low > 0 and high / low >= LOG_RATIO * (1 - 1e-9)
    return key, SearchRange(low, high, Scale(scale or (Scale.LOG if is_wide else Scale.LINEAR)))


def keep_stored_tuning(asked: Tuning, stored: Tuning, folder: SweepFolder) -> Tuning:
    """Return the `stored` search ranges and budget of a sweep that has begun. Refuse a command that
    has `asked` for different ones."""
    if not asked:
        return stored
    if not stored:
        raise NeedsNewFolder(
            f"{folder.path} has rows that were not tuned; tune in a new folder (--workdir)"
        )
    if asked.ranges != stored.ranges:
        ranges = (f"{key}={x.low}:{x.high}:{x.scale}" for key, x in stored.ranges.items())
        began_with = f"the ranges {', '.join(ranges)}"
    elif asked.budget != stored.budget:
        began_with = f"the budget {stored.budget}"
    elif asked.share != stored.share:
        began_with = f"sweep.search_share={stored.share}"
    else:
        return stored
    raise NeedsNewFolder(
        f"every row gets the same search, and {folder.path} began with {began_with}; "
        "use a new folder (--workdir)"
    )


def check_ranges(tuning: Tuning, rows: Sequence[Row], fixed: Container[str], plugin: str) -> None:
    """Refuse to tune a setting that no row uses, or that is `fixed` by the command line or the
    grid. Empty `rows` skip the first check, for a command that selects only some rows."""
    for key in tuning.ranges:
        if key in fixed:
            raise InputError(f"{key} is tuned, so it cannot also be given or be in the grid")
        if rows and not any(has_effect(key, row.config | {"plugin": plugin}) for row in rows):
            raise InputError(f"{key} has no effect on any row, so there is nothing to tune")


def with_metric(tuning: Tuning, select: str | None, row: Row) -> Tuning:
    """Return the tuning with the dev metric that ranks its search trials, unless it has one. That
    is `select` if it names a metric, and otherwise the row's train.best_metric."""
    if not tuning or tuning.metric:
        return tuning
    metric = select if select and select != NO_SELECTION else row.config["train.best_metric"]
    check_scored(metric, row.config)
    vocabulary_keys = [key for key in tuning.ranges if eases_prediction(key, row.config)]
    if vocabulary_keys and metric == "perplexity":
        raise InputError(
            "the smallest vocabulary has the lowest perplexity, so perplexity cannot tune "
            f"{vocabulary_keys[0]}; select by another score"
        )
    return dataclasses.replace(tuning, metric=metric)


class Searches(NamedTuple):
    rows: list[Row]  # each with its search so far and, once it has one, its winner's values
    waiting: set[str]  # the names of the rows that have no winner yet


def advance_searches(folder: SweepFolder, plan: Plan, plugin: str) -> Searches:
    """Return the plan's rows with their hyperparameter searches brought up to date, and the names
    of those still searching.

    Once a row's search trials have all ended, it gets the next wave of them or, if the budget is
    spent, the best one's values. Rows with the same training settings share one search.
    """
    if not (tuning := plan.tuning):
        return Searches(plan.rows, set())
    stored = folder.plan().rows if folder.exists() else []
    begun = {row.name: row for row in stored if folder.has_begun(row)}

    def search_key(row: Row) -> Hashable:
        return Provenance.planned(row.config).training_key(without=tuning.ranges)

    searchers = {search_key(row): row for row in begun.values() if row.search and row.tuned}
    rows, waiting = [], set()
    for row in plan.rows:
        settings = row.config | {"plugin": plugin}
        ranges = {key: span for key, span in tuning.ranges.items() if has_effect(key, settings)}
        if ranges and not row.reuses:
            old = begun.get(row.name)
            if old and old.tuned and not old.search:  # It has the winner of a row that it reuses.
                row = _with_winner(row, old.tuned)
            elif (old and old.search) or search_key(row) not in searchers:
                if old:
                    _check_settings_unchanged(row, old, tuning)
                row = _continue_search(folder, row, old.search if old else [], ranges, tuning)
                searchers.setdefault(search_key(row), row)
            else:
                row = _with_winner(row, searchers[search_key(row)].tuned)
            if not row.tuned:
                waiting.add(row.name)
        rows.append(row)
    return Searches(rows, waiting)


def _check_settings_unchanged(row: Row, old: Row, tuning: Tuning) -> None:
    """Refuse other settings than the row's search began with. A search that has ended also holds
    for a longer run and for other decoding. Files are compared by their content, elsewhere."""
    changes = [
        change
        for change in Provenance.planned(old.config).conflicts(Provenance.planned(row.config))
        if change.name not in (*tuning.ranges, *PATHS) and (change.is_lasting or not old.tuned)
    ]
    if changes:
        raise NeedsNewFolder(
            f"the row {row.name} was tuned with other settings ({describe_changes(changes)}); "
            "use a new folder (--workdir)"
        )


def _continue_search(
    folder: SweepFolder, row: Row, earlier: Sequence[SearchTrial], ranges: Ranges, tuning: Tuning
) -> Row:
    """Return the row with the outcomes of its `earlier` search trials read from their folders. Once
    they have all ended, it also gets the next wave of trials or, if the budget is spent, the best
    trial's values."""

    def with_outcome(number: int, trial: SearchTrial) -> SearchTrial:
        if trial.has_ended:
            return trial
        return _with_outcome(trial, folder.search_run(row, number), row, tuning.metric)

    trials = [with_outcome(number, trial) for number, trial in enumerate(earlier, 1)]
    while all(trial.has_ended for trial in trials) and (left := tuning.budget - len(trials)):
        for values in propose(ranges, trials, min(left, wave_size(tuning.budget))):
            trials.append(with_outcome(len(trials) + 1, _new_trial(row, values)))
    row = dataclasses.replace(row, search=trials)
    costs = {index: trial.cost for index, trial in enumerate(trials) if trial.cost is not None}
    if costs and all(trial.has_ended for trial in trials):
        return _with_winner(row, trials[min(costs, key=costs.__getitem__)].values)
    return row


def _with_winner(row: Row, values: Values) -> Row:
    """Return the row with these values as its tuned settings."""
    return dataclasses.replace(row, config=row.config | values, tuned=values)


def _new_trial(row: Row, values: Values) -> SearchTrial:
    """Return a pending search trial for these hyperparameter `values`, or a refused one if they are
    invalid with the row's other settings."""
    try:
        resolved(row.config | values)
    except InputError as error:
        return SearchTrial(values, SearchStatus.REFUSED, str(error))
    return SearchTrial(values)


_SEARCH_STATUS = {
    Status.DONE: SearchStatus.DONE,
    Status.DIVERGED: SearchStatus.DIVERGED,
    Status.PRUNED: SearchStatus.PRUNED,
}


def _with_outcome(trial: SearchTrial, run: RunFolder, row: Row, metric: str) -> SearchTrial:
    """Return the trial with its run's outcome, if that run has ended with the trial's values. A
    crash says nothing about the values, so such a trial stays pending and is tried again."""
    result = run.read_result()
    if not result or result.status not in _SEARCH_STATUS or not run.exists() or run.damage():
        return trial
    written = run.settings_as_written()
    if any(written.get(key) != value for key, value in trial.values.items()):
        return trial
    return SearchTrial(
        values=trial.values,
        status=_SEARCH_STATUS[result.status],
        reason=result.reason or None,
        steps=result.steps,
        score=result.dev_figure(metric) if result.is_done else None,
        cost=result.dev_cost(metric, row.config["decode.metric"]) if result.is_done else None,
        dev_costs=result.dev_costs or [],
    )


def pending_search_trials(folder: SweepFolder, row: Row, plan: Plan, plugin: str) -> list[Trial]:
    """Return a runnable `Trial` for each unfinished point of the row's hyperparameter search. Each
    is shortened to sweep.search_share of the row's length."""
    size = wave_size(plan.tuning.budget)
    # Other vocabularies have other perplexities per token, and other lengths other checkpoints.
    can_prune = not any(key.startswith(("data.", *LENGTH_KEYS)) for key in plan.tuning.ranges)
    trials = []
    for index, point in enumerate(row.search):
        if point.has_ended:
            continue
        earlier_waves = row.search[: index - index % size] if can_prune else []
        finished = [earlier for earlier in earlier_waves if earlier.status is SearchStatus.DONE]
        settings = _shortened(row.config | point.values, plan.tuning.share)
        trial = Trial(
            name=row.search_trial_name(index + 1),
            run=folder.search_run(row, index + 1),
            config=dataclasses.replace(resolved(settings, plugin), seed=SEARCH_SEED),
            rivals=[earlier.dev_costs for earlier in finished if earlier.dev_costs],
        )
        trials.append(trial)
    return trials


def _shortened(settings: Flat, share: float) -> Flat:
    """Return the settings with train.epochs and train.steps scaled by `share`, and no
    train.extra_epochs."""
    return {
        **settings,
        "train.epochs": share * settings["train.epochs"],
        "train.extra_epochs": "",
        "train.steps": math.ceil(share * settings["train.steps"]),
    }


def extreme_trials(folder: SweepFolder, plan: Plan, plugin: str) -> list[Trial]:
    """Return two trials for each row whose search goes on: with every range at its low end, and at
    its high end. They are only checked for size, since a search cannot be narrowed once begun."""
    ends = {
        "low": {key: span.low for key, span in plan.tuning.ranges.items()},
        "high": {key: span.high for key, span in plan.tuning.ranges.items()},
    }
    trials = []
    for row in plan.rows:
        for end, values in ends.items() if row.search and not row.tuned else ():
            with contextlib.suppress(InputError):  # Such a trial would only be refused.
                run = RunFolder(folder.path / row.name / end)
                trial = Trial(row.name, run, resolved(row.config | values, plugin), rivals=[])
                trials.append(trial.with_architecture())
    return trials


def wave_size(budget: int) -> int:
    """Return how many search trials are proposed at a time, out of `budget` in all. It is at least
    three, since fewer say too little about a range."""
    return max(3, math.ceil(budget / WAVES))


def propose(ranges: Ranges, ended: Sequence[SearchTrial], count: int) -> list[Values]:
    """Return `count` sets of hyperparameter values to try next, given the search trials that have
    `ended`. The first ones are a Latin hypercube, the same for every row. Later ones come from
    Optuna's tree-structured Parzen estimator."""
    if not ended:
        from scipy.stats import qmc

        points = qmc.LatinHypercube(len(ranges), scramble=False, seed=0).random(count).tolist()
        return [
            dict(zip(ranges, map(_value_at, ranges.values(), point), strict=True))
            for point in points
        ]
    optuna = _optuna()
    space = {}
    for key, span in ranges.items():
        kinds = optuna.distributions
        kind = kinds.IntDistribution if isinstance(span.low, int) else kinds.FloatDistribution
        space[key] = kind(span.low, span.high, log=span.scale is Scale.LOG)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=1, seed=len(ended), constant_liar=True
        )
    study, states = optuna.create_study(sampler=sampler), optuna.trial.TrialState
    for trial in ended:
        # A trial without a cost is ranked below the finished ones, by how far it came.
        known = optuna.trial.create_trial(
            state=states.PRUNED if trial.cost is None else states.COMPLETE,
            value=trial.cost,
            params=trial.values,
            distributions=space,
            intermediate_values=dict(enumerate(trial.dev_costs)),
        )
        study.add_trial(known)
    proposals = (study.ask(space).params for _ in range(count))
    return [{key: _rounded(ranges[key], values[key]) for key in ranges} for values in proposals]


def _value_at(span: SearchRange, share: float) -> int | float:
    """Return the value that lies this share of the way through the range, on its scale."""
    if span.scale is Scale.LOG:
        return _rounded(span, span.low * (span.high / span.low) ** share)
    return _rounded(span, span.low + share * (span.high - span.low))


def _rounded(span: SearchRange, value: float) -> int | float:
    """Return the value with few enough digits to be copied from a table, and within the range. A
    narrow range gets more digits."""
    if isinstance(span.low, int):
        return round(value)
    narrowness = math.ceil(math.log10(abs(span.high or 1) / (span.high - span.low)))
    digits = 2 + max(narrowness, 1)
    return min(max(float(f"{value:.{digits}g}"), span.low), span.high)


def should_prune(finished: Sequence[Sequence[float]], costs: Sequence[float]) -> bool:
    """Return True if a trial's best dev cost so far is worse than the median of the `finished`
    trials at the same checkpoint. Each sequence has one cost for each checkpoint."""
    if not (finished and costs):
        return False
    optuna = _optuna()
    grace = max(1, math.ceil(GRACE * min(map(len, finished))))
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=grace))
    for curve in finished:
        study.add_trial(
            optuna.trial.create_trial(value=0, intermediate_values=dict(enumerate(curve, 1)))
        )
    trial = study.ask()
    for number, cost in enumerate(costs, 1):
        trial.report(cost, number)
    return bool(trial.should_prune())


def _optuna() -> ModuleType:
    """Return Optuna with its logging turned down. Only a sweep that tunes has to import it."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
