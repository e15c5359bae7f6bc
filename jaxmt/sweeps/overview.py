"""`sweep status` for a folder of many sweeps, and for the trials that pass a filter."""

import collections
import dataclasses
from collections.abc import Mapping

from jaxmt.config.merging import Flat
from jaxmt.config.run_filter import RunFilter
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.status import TrialState, TrialStatus, trial_statuses
from jaxmt.sweeps.tune import SEARCH_SEED


@dataclasses.dataclass(frozen=True)
class SweepStatus:
    """One line of the overview, with the trials that it counts."""

    sweep: str  # its path within the folder
    config: str = ""  # the name of its config, with any variant
    states: dict[TrialState, int] = dataclasses.field(default_factory=dict)  # trials in each
    trials: list[TrialStatus] = dataclasses.field(default_factory=list)
    error: str | None = None  # why it cannot be read


def matching_trials(folder: SweepFolder, run_filter: RunFilter) -> list[TrialStatus]:
    """Return the status of each of a sweep's trials that passes the filter. Refuse if none does."""
    if run_filter:
        run_filter.check_matches(list(_settings_of_trials(folder.plan()).values()))
    return _passing(folder, run_filter)


def overview(sweeps: Mapping[str, SweepFolder], run_filter: RunFilter) -> list[SweepStatus]:
    """Return the status of each of these named sweeps that has trials which pass the filter. A
    sweep that cannot be read is listed with the reason, so that it hides no other."""
    found, runs = [], list[Flat]()
    for name, folder in sweeps.items():
        try:
            plan, trials = folder.plan(), _passing(folder, run_filter)
        except InputError as error:
            found.append(SweepStatus(name, error=str(error)))
            continue
        if run_filter:
            runs += _settings_of_trials(plan).values()
        if counts := collections.Counter(trial.status for trial in trials):
            states = {state: counts[state] for state in TrialState if counts[state]}
            found.append(SweepStatus(name, plan.name, states, trials))
    if runs:
        run_filter.check_matches(runs)
    return found


def _passing(folder: SweepFolder, run_filter: RunFilter) -> list[TrialStatus]:
    """Return the status of the trials that pass the filter, which may be none."""
    if not run_filter:
        return trial_statuses(folder)
    settings = _settings_of_trials(folder.plan())
    passing = {trial for trial, run in settings.items() if run_filter.accepts(run)}
    statuses = trial_statuses(folder) if passing else []
    return [x for x in statuses if (x.row, x.seed, x.search) in passing]


def _settings_of_trials(plan: Plan) -> dict[tuple[str, int | None, int | None], Flat]:
    """Return each trial's settings, by the `row`, `seed` and `search` of its status."""
    settings: dict[tuple[str, int | None, int | None], Flat] = {}
    for row in plan.rows:
        for number, point in enumerate(row.search, 1):
            settings[row.name, None, number] = row.config | point.values | {"seed": SEARCH_SEED}
        for seed in row.seeds:
            settings[row.name, seed, None] = row.config | {"seed": seed}
    return settings
