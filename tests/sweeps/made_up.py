"""Sweeps whose trials write made-up results at once, for testing all that surrounds training."""

import math

from jaxmt.runtime import files
from jaxmt.store import checksums
from jaxmt.sweeps import tune
from jaxmt.tasks.task import task_of
from jaxmt.training import inputs
from jaxmt.training.init_run import set_up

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


def finish(trial):
    run, config = trial.run, trial.config
    if trial.reuses:
        member = trial.members()[0]
        paths = [f"../../{name}/{run.path.name}" for name in trial.reuses]
        run.create(config, member.manifest() | {"reuses": paths}, member.tokenizers())
        run.write_result(member.result() | {"members": [member.result()["steps"]]}, config=config)
        return
    data = task_of(config).open_data()
    inputs.check(config, data, trial.expected, not run.has_begun())
    set_up(run, config, data, devices="CPU")
    steps, final = config.train.steps, perplexity(config)
    folder = run.checkpoints.path / str(steps)
    progress = {"best_step": steps, "best_cost": final, "cost": final}
    files.write_json(folder / "progress" / "metadata", progress)
    checksums.seal(folder)
    costs = [final + 1 / number for number in range(1, CHECKPOINTS + 1)]
    result = {"steps": steps, "best_step": steps, "dev_costs": costs}
    if config.train.learning_rate > 10:
        run.write_result(result | {"status": "diverged", "reason": "the loss is nan"})
    elif trial.rivals and any(tune.should_prune(trial.rivals, costs[:n]) for n in (1, 2, 3)):
        run.write_result(result | {"status": "pruned", "reason": "at step 3"})
    else:
        figures = {"perplexity": final, "word_perplexity": final, "bleu": 100 / final}
        result |= {x: figures | {"data": data.describe()[x]} for x in ("dev", "test")}
        result |= {"test": {}} if trial.rivals is not None else {}
        decode = config.decode.to_dict()
        run.write_result(result | {"status": "done", "decode": decode}, config=config)
