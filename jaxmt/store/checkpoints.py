"""Checkpoints: one folder per step, written by Orbax, checksummed, and made visible by a rename."""

import contextlib
import errno
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from jaxmt.runtime import files, hosts
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.store import checksums
from jaxmt.store.stored_arrays import StoredArray, open_arrays

# Orbax numbers its operations process-wide, and two that overlap take each other's signals.
_ORBAX = threading.Lock()
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ATTEMPTS = 10
_ITEMS = "weights", "optimizer", "progress"
_NOTES = "_CHECKPOINT_METADATA", "commit_success.txt", checksums.NAME

# The keys of `progress` that mark a checkpoint which was saved between two dev evaluations.
SNAPSHOT = "is_snapshot"  # train.snapshots named its step, and it stays.
TEMPORARY = (
    "is_temporary"  # The clock or a stop signal asked for it, and the next save replaces it.
)

T = TypeVar("T")

log = logging.getLogger(__name__)


class NoneIntact(InputError):
    """Every checkpoint of a run is damaged."""


class Checkpoints:
    """Each holds `weights`, `optimizer` (unless it has no state) and `progress`, which is JSON.

    Orbax, and with it JAX, is imported only to read or write arrays. `finished_at` gives the step
    at which the run's result was made, if it has one. Later steps are of a longer run that is not
    yet complete.
    """

    def __init__(self, path: Path, finished_at: Callable[[], int | None] = lambda: None) -> None:
        self.path, self.finished_at = path, finished_at
        self._named: set[str] = set()

    def steps(self) -> list[int]:
        return sorted(int(item.name) for item in self.path.glob("*") if item.name.isdecimal())

    def finished_steps(self) -> list[int]:
        """Without those of a longer run that is not yet complete."""
        steps, end = self.steps(), self.finished_at()
        return [step for step in steps if end is None or step <= end] or steps

    def marked(self, *marks: str) -> set[int]:
        """Return the steps whose progress has one of the marks."""
        readable = (step for step in self.steps() if not self.damage(step, "progress"))
        return {step for step in readable if any(map(self.progress(step).get, marks))}

    def unscored(self) -> set[int]:
        """Return the steps that were saved between two dev evaluations."""
        return self.marked(SNAPSHOT, TEMPORARY)

    def progress(self, step: int) -> dict[str, Any]:
        return files.read_json(self.path / str(step) / "progress" / "metadata")

    def find(self, which: str | int, within: str = "", so_far: bool = False) -> int:
        """The step that "best", "latest" or a number stands for. A damaged checkpoint is named,
        and the next best or next latest takes its place. `within` checks only that item. The best
        is that of the run's result or, with `so_far`, of all its training."""
        if not (steps := self.steps()):
            raise InputError(f"{self.path.parent} has no checkpoint yet")
        if which not in ("best", "latest"):
            if str(which) not in map(str, steps):
                kept = ", ".join(map(str, steps))
                raise InputError(
                    f"{self.path.parent} has no checkpoint {which}: use best, latest, {kept}"
                )
            if damage := self.damage(int(which), within):
                raise InputError(damage)
            return int(which)

        faults = []
        ranked = steps[::-1]
        if which == "best":
            ranked = self._best_first(steps if so_far else self.finished_steps())
        for step in ranked:
            if damage := self.damage(step, within):
                faults.append(damage)
                continue
            for fault in set(faults) - self._named:
                log.warning("%s. Using the checkpoint of step %d instead.", fault, step)
            self._named.update(faults)
            return step
        raise NoneIntact(
            f"{self.path.parent} has no intact checkpoint: {faults[0]}. Restore it from a copy, "
            "or delete the run's folder to start again"
        )

    def steadily(self, read: Callable[[], T]) -> T:
        """Call `read`, retrying if a run in progress deleted a checkpoint meanwhile."""
        for _ in range(_ATTEMPTS):
            before = self.steps()
            try:
                return read()
            except (InputError, OSError):
                if self.steps() == before:
                    raise
        return read()

    def _best_first(self, steps: list[int]) -> list[int]:
        """The best as of the last of them; then by dev score, and lacking that, the latest."""
        known = {step: self.progress(step) for step in steps if not self.damage(step, "progress")}
        scored = [p for step, p in known.items() if p["best_cost"] is not None]
        costs = {step: p["cost"] for step, p in known.items() if p["cost"] is not None}
        recorded = [scored[-1]["best_step"]] if scored else []
        unknown = [step for step in reversed(steps) if step not in known]
        ranked = [*unknown, *recorded, *sorted(costs, key=costs.__getitem__), *reversed(steps)]
        return list(dict.fromkeys(ranked))

    def best_steps(self, steps: Collection[int]) -> set[int]:
        """The steps that were best when these were saved."""
        return {self.progress(s)["best_step"] for s in steps if not self.damage(s, "progress")}

    def damage(self, step: int, within: str = "") -> str:
        return checksums.damage(self.path / str(step), within)

    def weights(self, step: int) -> dict[str, StoredArray]:
        return open_arrays(self._weights_path(step))

    def save(self, step: int, weights: Any, optimizer: Any, progress: dict[str, Any]) -> None:
        """Every process of a run calls this, and Orbax shares the arrays out between them."""
        import orbax.checkpoint as ocp

        trees = {"weights": weights, "optimizer": optimizer}
        items = ocp.args.Composite(
            **{name: ocp.args.PyTreeSave(tree) for name, tree in trees.items() if tree},
            progress=ocp.args.JsonSave(progress),
        )
        partial = self.path / f"{step}.partial"

        def publish() -> None:
            checksums.seal(partial)
            partial.rename(self.path / str(step))
            files.sync_folder(self.path)

        with self._naming_a_full_disk(step):
            hosts.on_first(self._tidy)
            checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
            with _ORBAX, self._refreshing(), checkpointer:
                checkpointer.save(partial, items)
            hosts.on_first(publish)

    @contextlib.contextmanager
    def _refreshing(self) -> Iterator[None]:
        """Orbax has the other hosts poll for a folder that the first makes. On NFS, a host that
        asks too early would go on finding it missing for up to a minute."""
        done = threading.Event()

        def refresh() -> None:
            while not done.wait(0.2):
                files.refresh(self.path)

        if not hosts.is_first():
            threading.Thread(target=refresh, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    @contextlib.contextmanager
    def _naming_a_full_disk(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports the system's errors as a ValueError
            if hosts.is_first():
                with contextlib.suppress(OSError):
                    self._tidy()
            causes = "|".join(re.escape(os.strerror(number)) for number in _NO_ROOM)
            if not (cause := re.search(causes, f"{error} {error.__cause__}")):
                raise
            kept = f"step {max(self.steps())}" if self.steps() else "the start"
            raise OSError(
                f"cannot save step {step} in {self.path}: {cause[0]}. Make room, and the same "
                f"command goes on from {kept}"
            ) from error

    def restore(self, step: int, item: str, like: Any) -> Any:
        """One item, in the structure of `like`, as NumPy arrays that belong to no device."""
        if item == "weights":
            return self._restore_weights(step, like)
        import jax
        import numpy as np
        import orbax.checkpoint as ocp

        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
        path = self.path / str(step) / item
        try:
            with _ORBAX, ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
                arrays = checkpointer.restore(path, ocp.args.PyTreeRestore(like, as_numpy))
        except Exception as error:  # Orbax and TensorStore report damage in many classes
            reason = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"cannot read the checkpoint {path}: {reason}") from error
        if jax.tree.map(np.shape, arrays) != jax.tree.map(np.shape, like):
            raise InputError(f"{path} does not fit the run's config.json and tokenizers")
        return arrays

    def _restore_weights(self, step: int, like: Any) -> Any:
        """Without Orbax, which takes longer to import than they take to read."""
        wanted = {name: x.shape for name, x in by_name(like).items()}
        stored = self.weights(step)
        if wanted != {name: array.shape for name, array in stored.items()}:
            path = self._weights_path(step)
            raise InputError(f"{path} does not fit the run's config.json and tokenizers")
        return as_tree({name: array.read() for name, array in stored.items()}, like)

    def _weights_path(self, step: int) -> Path:
        return self.path / str(step) / "weights"

    def set_aside_after(self, step: int, why: str = "damaged") -> None:
        """Renames the later checkpoints, so that training can write those steps again."""
        for later in [number for number in self.steps() if number > step]:
            _delete(self.path / f"{later}.{why}")
            (self.path / str(later)).rename(self.path / f"{later}.{why}")

    def keep_only(self, steps: Collection[int]) -> None:
        for step in set(self.steps()) - set(steps):
            (self.path / str(step)).rename(self.path / f"{step}.deleted")
        self._tidy()

    def _tidy(self) -> None:
        """Deletes what an interrupted save or deletion left behind."""
        self.path.mkdir(exist_ok=True)
        for leftover in sorted(self.path.iterdir()):
            if re.fullmatch(r"[0-9]+\.partial(\.orbax-checkpoint-tmp.*)?", leftover.name):
                shutil.rmtree(leftover)
            elif re.fullmatch(r"[0-9]+\.deleted", leftover.name):
                _delete(leftover)


def _delete(checkpoint: Path) -> None:
    """Delete a checkpoint's own files. Any that the user has put beside them stay, in STEP.kept.
    Of a checkpoint that is a link, only the link goes."""
    if checkpoint.is_symlink():
        checkpoint.unlink()
    if not checkpoint.exists():
        return
    for name in *_ITEMS, *_NOTES:
        files.delete(checkpoint / name)
    if any(checkpoint.iterdir()):
        files.move_aside(checkpoint, checkpoint.with_suffix(".kept"))
    else:
        checkpoint.rmdir()
