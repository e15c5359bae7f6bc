"""What a sweep would run, and what each trial would cost."""

import logging
import math
from typing import Any

from jaxmt.data import tfds
from jaxmt.runs.run_folder import RunFolder
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.planning import Corpora, schedule
from jaxmt.sweeps.trials import Trial, make_trial
from jaxmt.tasks.costs import CorpusSize, estimate, guessed_size, mean_rows, measured_size
from jaxmt.tasks.held_out import load_held_out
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

    def size_of(trial: Trial) -> CorpusSize:
        if _unread(trial):
            load_held_out(trial.config, own_only=True)
            return guessed_size(trial.config.data)
        data, parent = corpora.of(trial.config), trial.config.train.init_from
        tokenizers = (
            RunFolder(parent).tokenizers() if parent else data.learn_tokenizers(trial.config)
        )
        return measured_size(data, tokenizers)

    costs: dict[Any, dict[str, Any]] = {}
    for trial in trials:
        if (row := trial.run.path.parent) not in costs:
            size, train = size_of(trial), trial.config.train
            per_epoch = math.ceil(size.pairs / mean_rows(train, size))
            steps = total_steps(train, per_epoch) or None
            cost = estimate(trial.config, size)
            flops = steps and steps * cost.flops_per_update
            costs[row] = {**cost._asdict(), "steps": steps, "flops": flops}
    return [{"trial": trial.name, **costs[trial.run.path.parent]} for trial in trials]


def _unread(trial: Trial) -> bool:
    data = trial.config.data
    if data.train or not data.corpus.startswith(tfds.PREFIX):
        return False
    return not tfds.is_exported(data.corpus, (data.source_lang, data.target_lang))
