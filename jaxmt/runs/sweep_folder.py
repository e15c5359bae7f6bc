"""The sweep folder: a plan, and one run folder per row and seed."""

import dataclasses
import os
from typing import Any

from jaxmt.config.merging import default_config, flatten
from jaxmt.runs.folders import FORMAT_VERSION, folder_path, read_versioned
from jaxmt.runs.run_folder import RunFolder, run_settings
from jaxmt.system import files
from jaxmt.system.errors import InputError


@dataclasses.dataclass(frozen=True)
class Row:
    name: str  # also the name of its folder
    group: str  # the name without the grid point: a report may pick the best row of each group
    overrides: dict[str, Any]  # what the config file sets for this row
    grid: dict[str, Any]  # what the grid sets
    seeds: list[int]
    published: dict[str, Any]
    config: dict[str, Any]  # every setting but the seed, with dotted keys
    reuses: list[str] = dataclasses.field(default_factory=list)  # rows whose runs it decodes with


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    baseline: str
    published_label: str
    rows: list[Row]
    published_settings: dict[str, Any] = dataclasses.field(default_factory=dict)


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_path(path)
        self.cancel_path = self.path / ".cancel"  # asks the command that runs the sweep to stop

    def exists(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def plan(self) -> Plan:
        if not self.exists():
            raise InputError(f"{self.path} is not a sweep folder: it has no sweep.json")
        content = read_versioned(self.path / "sweep.json", "rows")
        del content["format_version"]
        try:
            plan = Plan(**{**content, "rows": [Row(**row) for row in content["rows"]]})
        except TypeError as error:
            raise InputError(f"{self.path / 'sweep.json'} is damaged: {error}") from None
        # A setting that is newer than the sweep has its default, as in the sweep's runs.
        defaults = flatten(run_settings(default_config()))
        del defaults["seed"]
        defaults["data.reading"] = 1
        rows = [dataclasses.replace(row, config=defaults | row.config) for row in plan.rows]
        return dataclasses.replace(plan, rows=rows)

    def write_plan(self, plan: Plan) -> None:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(plan)}
        files.write_json(self.path / "sweep.json", content)

    def run(self, row: Row, seed: int) -> RunFolder:
        return RunFolder(self.path / row.name / f"seed-{seed}")
