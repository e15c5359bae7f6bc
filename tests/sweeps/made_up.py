"""Sweeps whose trials write made-up results at once, for testing all that surrounds training."""

import dataclasses
import math

from jaxmt.runtime import files
from jaxmt.store.checkpoints import write_checksums
from jaxmt.store.results import Evaluation, SplitScores, Status, TrialResult
from jaxmt.store.run_folder import digest_members, member_steps
from jaxmt.sweeps import tune
from jaxmt.sweeps.perform import set_up_reusing_run
from jaxmt.tasks.task import task_of
from jaxmt.training.new_run import set_up
from jaxmt.training.next_action import current_provenance
from jaxmt.training.run import _check_expected

ROWS = """
def get_config(): return {}
def sweep(add):
    add("plain", {"model.attention.window": "none"})
    add("attends", {})
"""
BEST_RATES = {"none": 0.001, "global": 0.03}
CHECKPOINTS = 6


def perplexity(config):
    """Least at the row's best learning rate, and lower for a longer run."""
    best = BEST_RATES.get(config.model.attention.window, 0.01)
    distance = math.log10(config.train.learning_rate / best)
    return 3 + distance**2 + config.seed % 7 / 100 + 10 / config.train.steps


class Executor:
    """Stands in for `run_trials`. `ran` has the names of the trials, and `before` is called with
    each one first."""

    def __init__(self):
        self.ran, self.before = [], lambda trial: None

    def __call__(self, groups, *_):
        for trial in (trial for group in groups for trial in group):
            self.before(trial)
            self.ran.append(trial.name)
            finish(trial)


def no_report(*_, **__):
    """Stands in for `write_report`, whose figures would take most of a test's time."""


def finish(trial, final=None):
    """Write what a real trial would. `final` is its perplexity, if that is not to follow from its
    settings."""
    run, config = trial.run, trial.config
    if trial.reuses:
        set_up_reusing_run(trial)
        members = trial.members()
        of_members = {"members": member_steps(members), "member_digests": digest_members(members)}
        result = members[0].read_result()
        evaluation = dataclasses.replace(result.evaluation, decode=config.decode.to_dict())
        result = dataclasses.replace(result, evaluation=evaluation)
        run.write_result(dataclasses.replace(result, **of_members), config=config)
        return
    data = task_of(config).data.open()
    if trial.expected:
        _check_expected(trial.expected, current_provenance(config, data, run, fetch=True))
    set_up(run, config, data, devices="CPU")
    steps, final = config.train.steps, final or perplexity(config)
    folder = run.checkpoints.path / str(steps)
    progress = {"best_step": steps, "best_cost": final, "cost": final}
    files.write_json(folder / "progress" / "metadata", progress)
    write_checksums(folder)
    costs = [final + 1 / number for number in range(1, CHECKPOINTS + 1)]
    ended = {"steps": steps, "best_step": steps, "dev_costs": costs}
    if config.train.learning_rate > 10:
        run.write_result(TrialResult(status=Status.DIVERGED, reason="the loss is nan", **ended))
    elif trial.rivals and any(tune.should_prune(trial.rivals, costs[:n]) for n in (1, 2, 3)):
        run.write_result(TrialResult(status=Status.PRUNED, reason="at step 3", **ended))
    else:
        figures = {"perplexity": final, "word_perplexity": final, "bleu": 100 / final}
        records = run.read_manifest().data
        names = ["dev", "test"] if trial.rivals is None else ["dev"]
        splits = {name: SplitScores(data=records[name], **figures) for name in names}
        evaluation = Evaluation(splits=splits, decode=config.decode.to_dict())
        result = TrialResult(status=Status.DONE, evaluation=evaluation, **ended)
        run.write_result(result, config=config)
