"""A sweep's results as tidy records: one for each trial, all with the same keys."""

from typing import Any

from jaxmt.analysis.report import METRICS
from jaxmt.config.settings import FURTHER_SCORES, TEST_PREFIX
from jaxmt.runs.sweep_folder import SweepFolder

_OF_A_RUN = "steps", "best_step", "epochs", "seconds", "parameters"


def records(folder: SweepFolder, report: dict[str, Any]) -> list[dict[str, Any]]:
    """Each has the settings in which the rows differ. A figure that a trial lacks is None."""
    planned, found = {row.name: row for row in folder.plan().rows}, []
    for entry in report["rows"]:
        row, failed = planned[entry["name"]], {x["seed"]: x["status"] for x in entry["failures"]}
        for seed in row.seeds:
            done = seed in entry["seeds"]
            result = done and folder.run(row, seed).result(report["evaluation"]) or {}
            record = {"row": row.name, "group": row.group, "seed": seed, **entry["settings"]}
            record["status"] = "done" if done else failed.get(seed, "pending")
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
