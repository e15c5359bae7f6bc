"""What a sweep would run, and what each trial would cost."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.config.settings import matching
from jaxmt.models.costs import Cost
from jaxmt.runtime.memory import UNKNOWN, Room
from jaxmt.store.sweep_folder import Plan, SweepFolder
from jaxmt.sweeps import row_names
from jaxmt.sweeps.automatic_rows import with_choices_from_data
from jaxmt.sweeps.planning import schedule
from jaxmt.sweeps.trials import Trial, make_trials, trial_name
from jaxmt.sweeps.work import Corpora
from jaxmt.tasks import sizing
from jaxmt.tasks.checks import settled
from jaxmt.tasks.held_out import load_held_out, needs_download
from jaxmt.training.preflight import only_scores
from jaxmt.training.schedules import total_steps

# Settings that a grid often varies, and that change neither an update's cost nor their number in
# an epoch. Rows that differ in no others have their model's shapes worked out once.
COSTLESS = frozenset(
    matching(
        "model.*dropout model.weight_noise model.init model.init_range train.learning_rate "
        "train.adam_* train.schedule train.warmup_steps train.decay_* train.clip_norm "
        "train.weight_decay train.label_smoothing train.patience train.lora.alpha"
    )
)

log = logging.getLogger(__name__)


def dry_run(
    folder: SweepFolder,
    plan: Plan,
    retry: bool,
    plugin: str,
    room: Room = UNKNOWN,
    together: int = 1,
) -> dict[str, Any]:
    """The `trials` that would train or be scored again, and those whose runs would be `reused`.
    Checks all that a sweep would, except a TFDS corpus that is yet to be fetched."""
    corpora = Corpora()
    plan = with_choices_from_data(plan, plugin, corpora, download=False)
    renames = row_names.changed_in_config(folder.plan(), plan) if folder.exists() else {}
    asked = [row.name for row in plan.rows]
    plan = row_names.renamed(plan, {new: old for old, new in renames.items()})
    shown = dict(zip((row.name for row in plan.rows), asked, strict=True))
    trained = [row for row in plan.rows if not row.reuses]
    unread = {row.config["data.corpus"] for row in trained if needs_download(row.config)}
    for corpus in sorted(unread):
        log.warning("%s has not been fetched, so it is unchecked and its size assumed", corpus)
    if unread:
        trials = [trial for row in trained for trial in make_trials(folder, row, plugin)]
        whole = plan
    else:
        whole, trials = schedule(folder, plan, retry, corpora, plugin)
        trials = [trial for trial in trials if not trial.reuses]

    known: dict[str, tuple[Cost, int]] = {}
    counts = Counter(trial.kin for trial in trials)

    def cost_of(trial: Trial) -> dict[str, Any]:
        config = settled(trial.config, None if trial.damage else trial.run)
        if (key := _cost_key(config)) not in known:
            if needs_download(config):
                load_held_out(config, own_only=True)
            known[key] = sizing.cost(config, None if needs_download(config) else corpora.of(config))
        cost, per_epoch = known[key]
        steps = cost.parameters and total_steps(config.train, per_epoch) or None
        flops = steps and cost.flops_per_update and steps * cost.flops_per_update
        refusal = sizing.refusal(config, cost, room, min(together, counts[trial.kin]))
        return {**cost._asdict(), "steps": steps, "flops": flops, "refusal": refusal}

    def name(trial: str) -> str:
        row, _, rest = trial.partition("/")
        return f"{shown.get(row, row)}/{rest}"

    costs = {key: cost_of(trial) for key, trial in {x.kin: x for x in trials}.items()}
    listed = [{"trial": name(x.name), **_action(x), **costs[x.kin]} for x in trials]
    seeds, busy = {row.name: row.seeds for row in plan.rows}, {trial.name for trial in trials}
    reused = [
        {"trial": name(own), "runs": [f"{x}/seed-{seed}" for x in row.reuses] or [own]}
        for row in whole.rows
        for seed in seeds.get(row.name, ())
        if (own := trial_name(row, seed)) not in busy
        and (row.reuses or folder.run(row, seed).result())
    ]
    return {"trials": listed, "reused": reused, "later": _later(whole, seeds)}


def _action(trial: Trial) -> dict[str, Any]:
    run = trial.run
    if trial.damage or not run.has_begun():
        return {"action": "start", "from_step": 0}
    if only_scores(run, settled(trial.config, run)):
        return {"action": "score", "from_step": None}
    return {"action": "resume", "from_step": max(run.checkpoints.steps(), default=0)}


def _later(plan: Plan, seeds: Mapping[str, Sequence[int]]) -> int:
    """How many trials cannot be listed, since a search has yet to choose their settings."""
    rows = (row for row in plan.rows if row.name in seeds and row.search and not row.tuned)
    return sum(plan.tuning["budget"] - len(row.search) + len(seeds[row.name]) for row in rows)


def _cost_key(config: Config) -> str:
    """Equal for configs whose updates cost the same. A plugin may make anything of a setting."""
    free = () if plugins.in_use(config) else COSTLESS
    return str([item for item in flatten(config).items() if item[0] not in free])
