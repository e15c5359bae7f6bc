"""A row's search as an Optuna study. None is stored: each is rebuilt from the trials so far."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from jaxmt.sweeps.search_space import tidy, value_at

# A search goes in about this many waves. A wave's trials learn only from earlier waves, so they
# can run at once, and the outcome does not depend on the executor or on which ends first.
WAVES = 4
# No trial is pruned within this share of a finished one's dev scores.
GRACE = 1 / 3

Ranges = dict[str, dict[str, Any]]


def wave_size(budget: int) -> int:
    """Fewer than three points say too little about a range to learn from."""
    return max(3, math.ceil(budget / WAVES))


def propose(ranges: Ranges, trials: Sequence[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """The next wave's values. The first is a Latin hypercube, the same for every row. The others
    come from TPE."""
    if not trials:
        from scipy.stats import qmc

        points = qmc.LatinHypercube(len(ranges), scramble=False, seed=0).random(count).tolist()
        return [dict(zip(ranges, map(value_at, ranges.values(), x), strict=True)) for x in points]
    optuna = _optuna()
    space = {key: _distribution(span) for key, span in ranges.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=1, seed=len(trials), constant_liar=True
        )
    study = optuna.create_study(sampler=sampler)
    for trial in trials:
        ended = {"value": trial["cost"], "state": optuna.trial.TrialState.COMPLETE}
        if trial["cost"] is None:  # ranked below the finished ones, by how far it came
            ended = {"state": optuna.trial.TrialState.PRUNED}
        curve = dict(enumerate(trial["dev_costs"]))
        study.add_trial(
            optuna.trial.create_trial(
                params=trial["values"], distributions=space, intermediate_values=curve, **ended
            )
        )
    asked = (study.ask(space).params for _ in range(count))
    return [{key: tidy(ranges[key], x[key]) for key in ranges} for x in asked]


def should_prune(finished: Sequence[Sequence[float]], costs: Sequence[float]) -> bool:
    """Whether a trial's best dev cost so far is behind the median of the `finished` trials' at the
    same checkpoint."""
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


def _distribution(span: dict[str, Any]) -> Any:
    kinds = _optuna().distributions
    kind = kinds.IntDistribution if isinstance(span["low"], int) else kinds.FloatDistribution
    return kind(span["low"], span["high"], log=span["scale"] == "log")


def _optuna() -> Any:
    """Imported only by a sweep that tunes."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
