"""What a sweep would run, and what each trial would cost."""

import logging
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config import plugins
from jaxmt.config.merging import Settings, flatten
from jaxmt.config.settings import matching
from jaxmt.data.corpora import tfds
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.planning import Corpora, schedule
from jaxmt.sweeps.trials import Trial, make_trials
from jaxmt.tasks.checks import settled
from jaxmt.tasks.costs import Cost
from jaxmt.tasks.held_out import load_held_out
from jaxmt.tasks.task import task_of
from jaxmt.training.schedules import total_steps

# Settings that a grid often varies, and that change neither an update's cost nor their number in
# an epoch. Rows that differ in no others have their model's shapes worked out once.
COSTLESS = frozenset(
    matching(
        "model.*dropout model.weight_noise model.init model.init_range train.learning_rate "
        "train.adam_* train.schedule train.warmup_steps train.decay_* train.clip_norm "
        "train.weight_decay train.label_smoothing train.patience"
    )
)

log = logging.getLogger(__name__)


def dry_run(folder: SweepFolder, plan: Plan, retry: bool, plugin: str) -> list[dict[str, Any]]:
    """Checks all that a sweep would, except a TFDS corpus that is yet to be fetched."""
    corpora = Corpora()
    trained = [row for row in plan.rows if not row.reuses]
    unread = {row.config["data.corpus"] for row in trained if _unread(row.config)}
    for corpus in sorted(unread):
        log.warning("%s has not been fetched, so it is unchecked and its size assumed", corpus)
    if unread:
        trials = [trial for row in trained for trial in make_trials(folder, row, plugin)]
    else:
        trials = [x for x in schedule(folder, plan, retry, corpora, plugin)[1] if not x.reuses]

    known: dict[str, tuple[Cost, int]] = {}

    def cost_of(trial: Trial) -> dict[str, Any]:
        config = settled(trial.config, trial.run)
        if (key := _cost_key(config)) not in known:
            if _unread(config):
                load_held_out(config, own_only=True)
            known[key] = task_of(config).cost(None if _unread(config) else corpora.of(config))
        cost, per_epoch = known[key]
        steps = cost.parameters and total_steps(config.train, per_epoch) or None
        flops = steps and cost.flops_per_update and steps * cost.flops_per_update
        return {**cost._asdict(), "steps": steps, "flops": flops}

    rows = {trial.run.path.parent: trial for trial in trials}
    costs = {row: cost_of(trial) for row, trial in rows.items()}
    return [{"trial": trial.name, **costs[trial.run.path.parent]} for trial in trials]


def _cost_key(config: ConfigDict) -> str:
    """Equal for configs whose updates cost the same. A plugin may make anything of a setting."""
    free = () if plugins.in_use(config) else COSTLESS
    return str([item for item in flatten(config).items() if item[0] not in free])


def _unread(settings: Settings) -> bool:
    corpus = settings["data.corpus"]
    if settings["data.train"] or not corpus.startswith(tfds.PREFIX):
        return False
    return not tfds.is_exported(
        corpus, (settings["data.source_lang"], settings["data.target_lang"])
    )
