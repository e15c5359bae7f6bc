"""The sweep folder: a plan, and one run folder per row and seed."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxmt import files
from jaxmt.errors import InputError
from jaxmt.runs.folders import FORMAT_VERSION, read_versioned
from jaxmt.runs.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Row:
    name: str  # also the name of its folder
    group: str  # the name without the grid point: a report may pick the best row of each group
    overrides: dict[str, Any]  # what the config file sets for this row
    grid: dict[str, Any]  # what the grid sets
    seeds: list[int]
    published: dict[str, Any]
    config: dict[str, Any]  # every setting but the seed, with dotted keys


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    baseline: str
    published_label: str
    rows: list[Row]
    published_settings: dict[str, Any] = dataclasses.field(default_factory=dict)


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def exists(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def plan(self) -> Plan:
        if not self.exists():
            raise InputError(f"{self.path} is not a sweep folder: it has no sweep.json")
        content = read_versioned(self.path / "sweep.json")
        del content["format_version"]
        return Plan(**{**content, "rows": [Row(**row) for row in content["rows"]]})

    def write_plan(self, plan: Plan) -> None:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(plan)}
        files.write_json(self.path / "sweep.json", content)

    def run(self, row: Row, seed: int) -> RunFolder:
        return RunFolder(self.path / row.name / f"seed-{seed}")

    def status(self) -> list[dict[str, Any]]:
        """Each planned trial's state: pending, started, done, diverged or failed."""
        trials = []
        for row in self.plan().rows:
            for seed in row.seeds:
                run = self.run(row, seed)
                result = run.result() or {"status": "started" if run.exists() else "pending"}
                step = max((line["step"] for line in run.metrics()), default=0)
                trials.append(
                    {
                        "row": row.name,
                        "seed": seed,
                        "status": result["status"],
                        "step": result.get("steps", step),
                        "reason": result.get("reason"),
                    }
                )
        return trials
