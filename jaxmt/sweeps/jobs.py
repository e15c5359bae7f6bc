"""Doing a group of trials in this process."""

from collections.abc import Sequence

from jaxmt.config import plugins
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.runs.folders import exclusive
from jaxmt.sweeps import reuse
from jaxmt.sweeps.trials import Trial
from jaxmt.tasks.data_checks import warnings_again
from jaxmt.tasks.held_out import check_held_out, load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.training.run import train_seeds


def perform(trials: Sequence[Trial]) -> None:
    """Only trials that train come several at a time."""
    first = trials[0]
    if first.evaluation:
        with exclusive(first.run.path):
            _evaluate_again(first)
    elif first.reuses:
        reuse.score(first)
    else:
        train_seeds(first.config, {trial.config.seed: trial.run for trial in trials})


def _evaluate_again(trial: Trial) -> None:
    """Scores a finished run's best checkpoint on the trial's held-out data, as it decodes."""
    run, task = trial.run, task_of(trial.config)
    loaded = task.restore([run], "best")
    splits = load_held_out_again(trial.config, run)
    check_held_out(loaded.engine.network.tokenizers, splits)
    scores = task.evaluate(loaded.engine, loaded.weights, splits, run, trial.evaluation)
    scores["warnings"] = warnings_again(run, trial.config, splits, loaded.engine.network.tokenizers)
    outdated = "longer", "lower_is_better", TEST_PREFIX  # other files or metrics may have none
    result = {key: x for key, x in (run.result() or {}).items() if not key.startswith(outdated)}
    if loaded.steps != [(member.result() or {}).get("best_step") for member in loaded.members]:
        result |= {"best_step": loaded.steps[0], "best_was_damaged": True}
    if used := [key for key in plugins.in_use(trial.config) if not key.startswith("train.")]:
        result["plugins"] = plugins.hashes(trial.config, used)
    run.write_result(result | scores, trial.evaluation)
