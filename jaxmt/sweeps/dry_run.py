"""What a sweep would run, and what each trial would cost."""

import logging
from typing import Any

from jaxmt.data.corpora import tfds
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.planning import Corpora, schedule
from jaxmt.sweeps.trials import Trial, make_trial
from jaxmt.tasks.checks import settled
from jaxmt.tasks.held_out import load_held_out
from jaxmt.tasks.task import task_of
from jaxmt.training.schedules import total_steps

log = logging.getLogger(__name__)


def dry_run(folder: SweepFolder, plan: Plan, retry: bool, plugin: str) -> list[dict[str, Any]]:
    """Checks all that a sweep would, except a TFDS corpus that is yet to be fetched."""
    corpora = Corpora()
    trained = [row for row in plan.rows if not row.reuses]
    trials = [make_trial(folder, row, seed, plugin) for row in trained for seed in row.seeds]
    unread = {t.config.data.corpus for t in trials if _unread(t)}
    for corpus in sorted(unread):
        log.warning("%s has not been fetched, so it is unchecked and its size assumed", corpus)
    if not unread:
        trials = [x for x in schedule(folder, plan, retry, corpora, plugin)[1] if not x.reuses]

    def cost_of(trial: Trial) -> dict[str, Any]:
        config = settled(trial.config, trial.run)
        if _unread(trial):
            load_held_out(config, own_only=True)
        cost, per_epoch = task_of(config).cost(None if _unread(trial) else corpora.of(config))
        steps = cost.parameters and total_steps(config.train, per_epoch) or None
        flops = steps and cost.flops_per_update and steps * cost.flops_per_update
        return {**cost._asdict(), "steps": steps, "flops": flops}

    rows = {trial.run.path.parent: trial for trial in trials}
    costs = {row: cost_of(trial) for row, trial in rows.items()}
    return [{"trial": trial.name, **costs[trial.run.path.parent]} for trial in trials]


def _unread(trial: Trial) -> bool:
    data = trial.config.data
    if data.train or not data.corpus.startswith(tfds.PREFIX):
        return False
    return not tfds.is_exported(data.corpus, (data.source_lang, data.target_lang))
