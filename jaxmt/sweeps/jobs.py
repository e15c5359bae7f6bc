"""Doing a group of trials in this process."""

from collections.abc import Sequence

from jaxmt.runs.folders import exclusive
from jaxmt.sweeps import reuse
from jaxmt.sweeps.trials import Trial
from jaxmt.training.run import train_seeds


def perform(trials: Sequence[Trial]) -> None:
    """Only trials that train come several at a time."""
    first = trials[0]
    if first.evaluation:
        from jaxmt.inference.evaluation import evaluate_again

        with exclusive(first.run.path):
            evaluate_again(first.run, first.config, first.evaluation)
    elif first.reuses:
        reuse.score(first)
    else:
        train_seeds(first.config, {trial.config.seed: trial.run for trial in trials})
