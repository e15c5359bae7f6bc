"""A trial: one row at one seed, in its run folder."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmt.config.merging import convert
from jaxmt.config.schema import Config
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import Row, SweepFolder
from jaxmt.tasks.checks import resolve
from jaxmt.training.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class Trial:
    name: str
    run: RunFolder
    config: Config
    evaluation: str = ""  # if set, the run is only scored again, under this name
    reuses: Sequence[str] = ()  # if set, it is not trained but scored with these rows' runs
    # If set, it is a search's trial, and is pruned by these dev costs of earlier ones.
    rivals: Sequence[Sequence[float]] | None = None
    expected: Inputs = dataclasses.field(default_factory=dict)  # as when the sweep scheduled it
    damage: str = ""  # if set, why its folder must be set aside first

    @property
    def kin(self) -> Path:
        """The same for trials that differ only in their seed."""
        return self.run.path.parent if self.rivals is None else self.run.path

    def outcome(self) -> dict[str, Any] | None:
        return self.run.outcome(self.config, self.evaluation)

    def members(self) -> list[RunFolder]:
        row, seed = self.run.path.parent, self.run.path.name
        return [RunFolder(row.with_name(name) / seed) for name in self.reuses]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"run": str(self.run.path), "config": self.config.to_dict()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Trial":
        parts: dict[str, Any] = {
            "run": RunFolder(content["run"]),
            "config": resolve(content["config"]),
        }
        return cls(**content | parts)


def trial_name(row: Row, seed: int) -> str:
    return f"{row.name}/seed-{seed}"


def make_trials(folder: SweepFolder, row: Row, plugin: str = "") -> list[Trial]:
    """One for each of the row's seeds. Their configs are resolved once and share their
    sections, so `merge` one to change it."""
    config, trials = resolve(row.config, {"plugin": plugin}), []
    for seed in row.seeds:
        own = dataclasses.replace(config, seed=convert("seed", seed))
        trials.append(Trial(trial_name(row, seed), folder.run(row, seed), own, reuses=row.reuses))
    return trials


def group_seeds(trials: Sequence[Trial], size: int) -> list[list[Trial]]:
    """The trials in their order, with up to `size` seeds of a row in each group."""
    groups: list[list[Trial]] = []
    filling: dict[Path, list[Trial]] = {}
    for trial in trials:
        row = trial.kin
        if row not in filling or len(filling[row]) == size or trial.reuses:
            groups.append([])
            filling[row] = groups[-1]
        filling[row].append(trial)
    return groups
