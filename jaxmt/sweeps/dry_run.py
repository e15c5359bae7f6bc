"""What a sweep would run, and what each trial would cost."""

import logging
import math
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config import language
from jaxmt.data import tfds
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.runs.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps.planning import Corpora, schedule
from jaxmt.sweeps.trials import Trial, make_trial
from jaxmt.tasks import language_costs
from jaxmt.tasks.costs import CorpusSize, Cost, estimate, guessed_size, mean_rows, measured_size
from jaxmt.tasks.held_out import load_held_out
from jaxmt.tasks.pretrained import settled
from jaxmt.tasks.translation_data import TranslationData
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
        data = corpora.of(trial.config)
        return measured_size(data, _tokenizers(trial.config, data))

    def cost_of(trial: Trial) -> dict[str, Any]:
        config = settled(trial.config, trial.run)
        if config.model.decoder == "counts" or language.is_model(config) and _unread(trial):
            return dict.fromkeys([*Cost._fields, "steps", "flops"])
        if language.is_model(config):
            data = corpora.of(config)
            tokenizers = _tokenizers(config, data)
            per_epoch = data.batches(data.encoded(tokenizers), config).steps_per_epoch
            cost = language_costs.estimate(config, tokenizers)
        else:
            size = size_of(trial)
            per_epoch = math.ceil(size.pairs / mean_rows(config.train, size))
            cost = estimate(config, size)
        steps = total_steps(config.train, per_epoch) or None
        return {**cost._asdict(), "steps": steps, "flops": steps and steps * cost.flops_per_update}

    rows = {trial.run.path.parent: trial for trial in trials}
    costs = {row: cost_of(trial) for row, trial in rows.items()}
    return [{"trial": trial.name, **costs[trial.run.path.parent]} for trial in trials]


def _tokenizers(config: ConfigDict, data: TranslationData) -> Tokenizers:
    parent = config.train.init_from
    return RunFolder(parent).tokenizers() if parent else data.learn_tokenizers(config)


def _unread(trial: Trial) -> bool:
    data = trial.config.data
    if data.train or not data.corpus.startswith(tfds.PREFIX):
        return False
    return not tfds.is_exported(data.corpus, (data.source_lang, data.target_lang))
