"""The sweep folder: a plan, and one run folder per row and seed."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.folders import folder_path
from jaxmt.store.run_folder import RunFolder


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
    # Its search's trials: their `values` and, once they have ended, their `status` and scores.
    search: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    tuned: dict[str, Any] = dataclasses.field(default_factory=dict)  # the winner, now in `config`
    automatic: list[str] = dataclasses.field(default_factory=list)  # settings that jaxmt chooses
    # Those that follow from the data. Until that has been read, `config` has stand-ins for them.
    unmeasured: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    baseline: str
    published_label: str
    rows: list[Row]
    published_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    defined: list[str] = dataclasses.field(default_factory=list)  # the config's rows, asked or not
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # by the config's names
    tuning: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # ranges, budget, share, metric
    first_format: int = migrate.FORMAT_VERSION  # the format in which the sweep was begun

    @classmethod
    def from_json(cls, content: dict[str, Any], origin: Path) -> "Plan":
        try:
            content = migrate.plan(content)
            return dataclasses.replace(cls(**content), rows=[Row(**x) for x in content["rows"]])
        except (TypeError, KeyError) as error:
            raise InputError(f"{origin} is damaged: {error}") from None


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_path(path)
        self.cancel_path = self.path / ".cancel"  # asks the command that runs the sweep to stop
        self.removed_path = self.path / ".removed"  # no row's name begins with a dot
        self._choices_path = self.path / "choices.json"

    def exists(self) -> bool:
        return (self.path / "sweep.json").is_file()

    def plan(self) -> Plan:
        if not self.exists():
            raise InputError(f"{self.path} is not a sweep folder: it has no sweep.json")
        content = migrate.read_versioned(self.path / "sweep.json", "rows")
        del content["format_version"]
        return Plan.from_json(content, self.path / "sweep.json")

    def write_plan(self, plan: Plan) -> None:
        content = {"format_version": migrate.FORMAT_VERSION, **dataclasses.asdict(plan)}
        files.write_json(self.path / "sweep.json", content)

    def run(self, row: Row, seed: int) -> RunFolder:
        return RunFolder(self.path / row.name / f"seed-{seed}")

    def search_run(self, row: Row, number: int) -> RunFolder:
        """Counting from 1."""
        return RunFolder(self.path / row.name / f"search-{number}")

    def runs(self, row: Row) -> list[RunFolder]:
        """Its seeds' folders and then its search's, whether or not they exist."""
        searched = (self.search_run(row, number + 1) for number in range(len(row.search)))
        return [*(self.run(row, seed) for seed in row.seeds), *searched]

    def has_begun(self, row: Row) -> bool:
        """Whether the row has anything to lose."""
        has_tried = any(trial.get("steps") is not None for trial in row.search)
        return has_tried or any(run.has_begun() for run in self.runs(row))

    def choices(self) -> dict[str, Any]:
        """How the user last asked for the report: its `baseline`, `select` and `layout`. They are
        kept apart from the plan, which only a command that holds the sweep may write."""
        try:
            return files.read_json(self._choices_path) if self._choices_path.is_file() else {}
        except InputError as error:
            raise InputError(f"{error}. It has only the report's options, so delete it") from None

    def choose(self, **choices: Any) -> None:
        if (changed := self.choices() | choices) != self.choices():
            files.write_json(self._choices_path, changed)

    def rename_choices(self, names: Mapping[str, str]) -> None:
        old = self.choices()
        if old.get("baseline") in names:
            self.choose(baseline=names[old["baseline"]])
        if rows := old.get("layout", {}).get("rows"):
            renamed = [[names.get(name, name), shown] for name, shown in rows]
            self.choose(layout=old["layout"] | {"rows": renamed})
