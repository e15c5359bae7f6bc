"""Checkpoints: one folder per step, written by Orbax and made visible by a rename."""

import shutil
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxmt import files
from jaxmt.errors import InputError

# Orbax numbers its operations process-wide, and two that overlap take each other's signals.
_ORBAX = threading.Lock()


class Checkpoints:
    """Each holds `weights`, `optimizer` (unless it has no state) and `progress`, which is JSON.

    Orbax, and with it JAX, is imported only to read or write arrays.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def steps(self) -> list[int]:
        return sorted(int(item.name) for item in self.path.glob("*") if item.name.isdecimal())

    def progress(self, step: int) -> dict[str, Any]:
        return files.read_json(self.path / str(step) / "progress" / "metadata")

    def find(self, which: str | int) -> int:
        """The step that "best", "latest" or a number stands for."""
        if not (steps := self.steps()):
            raise InputError(f"{self.path.parent} has no checkpoint yet")
        if which == "latest":
            return steps[-1]
        if which == "best":
            return self.progress(steps[-1])["best_step"]
        if str(which) not in map(str, steps):
            kept = ", ".join(map(str, steps))
            raise InputError(
                f"{self.path.parent} has no checkpoint {which}: use best, latest, {kept}"
            )
        return int(which)

    def save(self, step: int, weights: Any, optimizer: Any, progress: dict[str, Any]) -> None:
        import orbax.checkpoint as ocp

        trees = {"weights": weights, "optimizer": optimizer}
        items = ocp.args.Composite(
            **{name: ocp.args.PyTreeSave(tree) for name, tree in trees.items() if tree},
            progress=ocp.args.JsonSave(progress),
        )
        self.path.mkdir(exist_ok=True)
        with _ORBAX, ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            checkpointer.save(self.path / str(step), items)

    def restore(self, step: int, item: str, like: Any) -> Any:
        """One item, in the structure of `like`, as NumPy arrays that belong to no device."""
        import jax
        import numpy as np
        import orbax.checkpoint as ocp

        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
        path = self.path / str(step) / item
        try:
            with _ORBAX, ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
                return checkpointer.restore(path, ocp.args.PyTreeRestore(like, as_numpy))
        except Exception as error:  # Orbax and TensorStore report damage in many classes
            reason = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"cannot read the checkpoint {path}: {reason}") from error

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes the others, and what an interrupted save or deletion left behind."""
        for step in set(self.steps()) - set(steps):
            (self.path / str(step)).rename(self.path / f"{step}.deleted")
        for pattern in "*.deleted", "*.orbax-checkpoint-tmp*":
            for leftover in self.path.glob(pattern):
                shutil.rmtree(leftover)
