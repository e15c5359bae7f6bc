"""A sweep's results as tidy records: one for each trial, all with the same keys."""

from typing import Any

from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.reports.report import METRICS
from jaxmt.reports.results import Results

_OF_A_RUN = "steps", "best_step", "epochs", "seconds", "parameters"


def records(results: Results, report: dict[str, Any]) -> list[dict[str, Any]]:
    """Each has the settings in which the rows differ. A figure that a trial lacks is None."""
    rows, found = {own.row.name: own for own in results.rows}, []
    for entry in report["rows"]:
        for seed in rows[entry["name"]].seeds:
            result = seed.result or {}
            record = {"row": entry["name"], "group": entry["group"], "seed": seed.seed}
            record |= entry["settings"]
            record["status"] = (result or seed.failure or {"status": "pending"})["status"]
            record["synthetic"] = report["synthetic"]
            record |= {key: result.get(key) for key in _OF_A_RUN}
            for split in "dev", "test", "longer", *(TEST_PREFIX + x for x in entry["tests"]):
                own = result.get(split, {})
                figures = {key: own.get(key) for key in (*METRICS, *FURTHER_SCORES)}
                figures |= own.get("scores", {})
                record |= {f"{split}_{key}": x for key, x in figures.items() if x is not None}
            found.append(record)
    blank = dict.fromkeys(key for record in found for key in record)
    return [blank | record for record in found]
