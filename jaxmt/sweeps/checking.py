"""`jaxmt check`: what the checks before training find in a config's data."""

from typing import Any

from jaxmt.config import plugins
from jaxmt.config.active_settings import has_effect
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Settings
from jaxmt.reports import caveats
from jaxmt.sweeps.automatic_rows import with_choices_from_data
from jaxmt.sweeps.planning import make_plan
from jaxmt.sweeps.work import Corpora
from jaxmt.tasks.checks import resolve, settled
from jaxmt.training.preflight import check_parent


def check(source: ConfigSource, overrides: Settings, only: str = "*") -> tuple[dict[str, Any], str]:
    """The findings, with one entry for all rows whose figures agree; and why training would be
    refused, if it would."""
    plan, shared = make_plan(source, overrides, None, only, {})
    corpora, refusal = Corpora(), ""
    entries: dict[str, dict[str, Any]] = {}
    rows = []
    for row in (
        row for row in with_choices_from_data(plan, shared.plugin, corpora).rows if not row.reuses
    ):
        config = settled(resolve(row.config, {"plugin": shared.plugin}))
        plugins.check(config)
        check_parent(config)
        found = corpora.of(config).check(config)
        chosen = {key: config[key] for key in row.automatic if has_effect(key, config)}
        facts = {"splits": found.splits, "chosen": chosen}
        entry = entries.setdefault(str(facts), {"rows": [], **facts})
        entry["rows"].append(row.name)
        rows.append({"name": row.name, "seeds": row.seeds, "warnings": found.warnings})
        refusal = refusal or found.refusal
    return {"data": list(entries.values()), "warnings": caveats.of_rows(rows)}, refusal
