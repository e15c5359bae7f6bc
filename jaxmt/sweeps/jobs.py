"""Doing a group of trials in this process."""

import functools
from collections.abc import Sequence

from jaxmt.store.folders import exclusive
from jaxmt.sweeps import reuse, studies
from jaxmt.sweeps.trials import Trial
from jaxmt.training.rescoring import score_again
from jaxmt.training.run import Search, train_seeds


def perform(trials: Sequence[Trial]) -> None:
    """Only trials that train come several at a time."""
    first = trials[0]
    if first.evaluation:
        with exclusive(first.run.path):
            score_again(first.run, first.config, first.evaluation)
    elif first.reuses:
        reuse.score(first)
    else:
        rivals, runs = first.rivals, {trial.config.seed: trial.run for trial in trials}
        search = None if rivals is None else Search(functools.partial(studies.should_prune, rivals))
        train_seeds(first.config, runs, False, first.expected, search)
