"""Checkpoints: one folder per step, written by Orbax, checksummed, and made visible by a rename.

An export's single set of weights is read through the same interface.
"""

import contextlib
import dataclasses
import errno
import functools
import io
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxmt.runtime import files, hosts
from jaxmt.runtime.digests import digest_bytes, digest_file, digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.store.progress import ModuleHistory, Progress
from jaxmt.store.results import AlignmentStep

CHECKSUMS = "checksums.json"
DIVERGED = "diverged"  # names the weights that a diverged run had before its last update
EXPORT_WEIGHTS, EXPORT_RECORD = "weights.safetensors", "export.json"

# Orbax numbers its operations process-wide, and two that overlap take each other's signals.
_ORBAX = threading.Lock()
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_READ_ATTEMPTS = 10
_ITEMS = "weights", "optimizer", "progress"
_HISTORY, _BATCH = "history.json", "batch.npz"  # of a diverged run
_OTHER_FILES = "_CHECKPOINT_METADATA", "commit_success.txt", CHECKSUMS, _HISTORY, _BATCH

T = TypeVar("T")
Arrays = Mapping[str, Any]

log = logging.getLogger(__name__)


class NoneIntact(InputError):
    """Every checkpoint of a run is damaged."""


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array on the disk, whose values are read only by `read`."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], np.ndarray]


class Checkpoints:
    """A run's checkpoints. Each has three items: `weights`, `optimizer` (unless the optimizer has
    no state) and `progress`, which is JSON.

    Orbax, and with it JAX, is imported only to read or write arrays. `finished_at` gives the step
    at which the run's result was made, if it has one. Later steps belong to a longer run that is
    not yet complete.
    """

    def __init__(self, path: Path, finished_at: Callable[[], int | None] = lambda: None) -> None:
        self.path, self.finished_at = path, finished_at
        self._reported_damage: set[str] = set()

    def steps(self) -> list[int]:
        """Return the training steps that have a checkpoint, in ascending order."""
        return sorted(int(item.name) for item in self.path.glob("*") if item.name.isdecimal())

    def diverged_step(self) -> int | None:
        """Return the update at which the run diverged, if it has kept the weights from before it.
        That step is not among `steps`, so nothing resumes from it."""
        stems = (item.stem for item in self.path.glob(f"*.{DIVERGED}"))
        return max((int(stem) for stem in stems if stem.isdecimal()), default=None)

    def _folder(self, step: int) -> Path:
        diverged = self.path / f"{step}.{DIVERGED}"
        return diverged if diverged.exists() else self.path / str(step)

    def finished_steps(self) -> list[int]:
        """Return the checkpoints' steps up to the one at which the run's result was made. Return
        all of them if the run has no result, or no checkpoint that early."""
        steps, end = self.steps(), self.finished_at()
        return [step for step in steps if end is None or step <= end] or steps

    def progress(self, step: int) -> Progress:
        """Read the training loop's counters from the checkpoint of this step."""
        return files.read_record(self._folder(step) / "progress" / "metadata", Progress)

    def intact_progress(self, steps: Collection[int]) -> dict[int, Progress]:
        """Return the training loop's counters by step, skipping checkpoints where they are
        damaged."""
        return {step: self.progress(step) for step in steps if not self.damage(step, "progress")}

    def best_steps(self, steps: Collection[int]) -> set[int]:
        """Return the steps that these checkpoints record as having had the best dev score so
        far."""
        return {progress.best_step for progress in self.intact_progress(steps).values()}

    def unscored(self) -> set[int]:
        """Return the steps of the snapshots and temporary checkpoints, which have no dev score."""
        return {step for step, x in self.intact_progress(self.steps()).items() if x.is_unscored}

    def find(self, which: str | int, within: str = "", so_far: bool = False) -> int:
        """Return the step of the checkpoint that `which` names: "best", "latest", "diverged" or a
        step.

        If the best or latest checkpoint is damaged, the next in order takes its place, with a
        warning. `within` limits the check for damage to one item, such as "weights". "best" ignores
        checkpoints that were saved after the run's result was made, unless `so_far` is set.
        """
        steps, diverged = self.steps(), self.diverged_step()
        if which == DIVERGED and diverged is None:
            raise InputError(f"{self.path.parent} has kept no weights from a divergence")
        if diverged is not None and str(which) in (DIVERGED, str(diverged)):
            steps, which = [diverged], diverged
        if not steps:
            hint = f", but only the weights of --checkpoint={DIVERGED}" if diverged else " yet"
            raise InputError(f"{self.path.parent} has no checkpoint{hint}")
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
            for fault in set(faults) - self._reported_damage:
                log.warning("%s. Using the checkpoint of step %d instead.", fault, step)
            self._reported_damage.update(faults)
            return step
        raise NoneIntact(
            f"{self.path.parent} has no intact checkpoint: {faults[0]}. Restore it from a copy, "
            "or delete the run's folder to start again"
        )

    def check_any_intact(self) -> None:
        """Raise `NoneIntact`, which names a damaged file, unless some checkpoint can be read."""
        self.find("latest")

    def retry_if_pruned(self, read: Callable[[], T]) -> T:
        """Call `read`, retrying if a run in progress deleted a checkpoint meanwhile."""
        for _ in range(_READ_ATTEMPTS):
            before = self.steps()
            try:
                return read()
            except (InputError, OSError):
                if self.steps() == before:
                    raise
        return read()

    def _best_first(self, steps: list[int]) -> list[int]:
        """Return the steps in the order in which `find` tries them as the best checkpoint.

        Steps whose progress file is damaged lead, so that `find` warns of them. Next is the step
        that the latest checkpoint records as the best. The others follow by dev score, and those
        without a score come last, latest first.
        """
        known = self.intact_progress(steps)
        scored = [progress for progress in known.values() if progress.best_cost is not None]
        costs = {step: x.cost for step, x in known.items() if x.cost is not None}
        recorded = [scored[-1].best_step] if scored else []
        unknown = [step for step in reversed(steps) if step not in known]
        ranked = [*unknown, *recorded, *sorted(costs, key=costs.__getitem__), *reversed(steps)]
        return list(dict.fromkeys(ranked))

    def damage(self, step: int, within: str = "") -> str:
        """Return what is wrong with a checkpoint, or with one of its items, or "" if nothing is."""
        return _find_damage(self._folder(step), within)

    def weights(self, step: int) -> dict[str, StoredArray]:
        """Return the weights by dotted name, without reading their values."""
        return _open_arrays(self._weights_path(step))

    def weights_digest(self, step: int) -> str:
        """Return a digest of the weights' values, which is the same for a copy or an export."""
        listing = self._weights_path(step).with_name(CHECKSUMS)
        known, key = _weight_digests(), digest_file(listing)
        if key not in known:
            arrays = self.weights(step).items()
            known[key] = digest_json({k: digest_bytes(x.read().tobytes()) for k, x in arrays})
        return known[key]

    def save(self, step: int, weights: Any, optimizer: Any, progress: Progress) -> None:
        """Write a checkpoint. Every process of a run must call this, since Orbax shares the arrays
        out between them."""
        self._save(step, str(step), {"weights": weights, "optimizer": optimizer}, progress, {})

    def save_diverged(
        self, weights: Any, progress: Progress, history: ModuleHistory, batch: Arrays | None
    ) -> None:
        """Keep a diverged run's last weights, with its modules' `history` and the arrays of any
        `batch` that broke it. Every process of a run must call this."""
        step, others = progress.step, {_HISTORY: files.json_file(history)}
        if batch:
            np.savez(stream := io.BytesIO(), allow_pickle=False, **batch)
            others[_BATCH] = stream.getvalue()
        self._save(step, f"{step}.{DIVERGED}", {"weights": weights}, progress, others)

    def read_diverged(self) -> tuple[ModuleHistory, Arrays | None]:
        """Return the history and any batch that `save_diverged` has kept."""
        folder = self._folder(self.find(DIVERGED, _HISTORY))
        history = files.read_record(folder / _HISTORY, ModuleHistory)
        if not (folder / _BATCH).exists():
            return history, None
        self.find(DIVERGED, _BATCH)  # This refuses a damaged file.
        with np.load(folder / _BATCH) as arrays:
            return history, dict(arrays)

    def delete_diverged(self) -> None:
        """Delete what an earlier divergence left, because the run is about to train again."""
        while (step := self.diverged_step()) is not None:
            self._folder(step).rename(self.path / f"{step}.deleted")
            self._delete_leftovers()

    def _save(
        self, step: int, name: str, trees: Arrays, progress: Progress, others: Mapping[str, bytes]
    ) -> None:
        """Write the folder `name`, with an Orbax item for each of the `trees` that is not empty,
        and the `others` as plain files."""
        import orbax.checkpoint as ocp

        items = ocp.args.Composite(
            **{item: ocp.args.PyTreeSave(tree) for item, tree in trees.items() if tree},
            progress=ocp.args.JsonSave(progress.to_json()),
        )
        partial = self.path / f"{step}.partial"

        def publish() -> None:
            for file, content in others.items():
                files.write_bytes(partial / file, content)
            write_checksums(partial)
            partial.rename(self.path / name)
            files.sync_folder(self.path)

        with self._naming_a_full_disk(step):
            hosts.on_first(self._delete_leftovers)
            checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
            with _ORBAX, self._refreshing(), checkpointer:
                checkpointer.save(partial, items)
            hosts.on_first(publish)

    @contextlib.contextmanager
    def _refreshing(self) -> Iterator[None]:
        """Keep this host's view of the folder fresh during the block.

        Orbax has the other hosts poll for a folder that the first makes. On NFS, a host that asks
        too early would otherwise go on finding it missing for up to a minute.
        """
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
        """Clean up after a failed save, and turn a lack of room into a plain `OSError`."""
        try:
            yield
        except Exception as error:  # TensorStore reports the system's errors as a ValueError
            if hosts.is_first():
                with contextlib.suppress(OSError):
                    self._delete_leftovers()
            causes = "|".join(re.escape(os.strerror(number)) for number in _NO_ROOM)
            if not (cause := re.search(causes, f"{error} {error.__cause__}")):
                raise
            kept = f"step {max(self.steps())}" if self.steps() else "the start"
            raise OSError(
                f"cannot save step {step} in {self.path}: {cause[0]}. Make room, and the same "
                f"command goes on from {kept}"
            ) from error

    def restore(self, step: int, item: str, like: Any) -> Any:
        """Read a checkpoint's `item`, "weights" or "optimizer", as NumPy arrays. `like` is a tree
        with the structure and shapes that the result must have."""
        if item == "weights":
            return self._restore_weights(step, like)
        import jax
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
        """Read the weights into a tree shaped as `like`, and refuse other names or shapes. This
        avoids Orbax, which takes longer to import than the weights take to read."""
        wanted = {name: x.shape for name, x in by_name(like).items()}
        stored = self.weights(step)
        if wanted != {name: array.shape for name, array in stored.items()}:
            path = self._weights_path(step)
            raise InputError(f"{path} does not fit the run's config.json and tokenizers")
        return as_tree({name: array.read() for name, array in stored.items()}, like)

    def _weights_path(self, step: int) -> Path:
        return self._folder(step) / "weights"

    def set_aside_after(self, step: int, why: str = "damaged") -> None:
        """Rename the later checkpoints to STEP.why, so that training can write their steps anew."""
        for later in [number for number in self.steps() if number > step]:
            _delete(self.path / f"{later}.{why}")
            (self.path / str(later)).rename(self.path / f"{later}.{why}")

    def keep_only(self, steps: Collection[int]) -> None:
        """Delete all checkpoints but those of `steps`. Each is renamed first, so that no reader
        sees a half-deleted one."""
        for step in set(self.steps()) - set(steps):
            (self.path / str(step)).rename(self.path / f"{step}.deleted")
        self._delete_leftovers()

    def _delete_leftovers(self) -> None:
        """Delete what an interrupted save or deletion left behind."""
        self.path.mkdir(exist_ok=True)
        for leftover in sorted(self.path.iterdir()):
            if re.fullmatch(r"[0-9]+\.partial(\.orbax-checkpoint-tmp.*)?", leftover.name):
                shutil.rmtree(leftover)
            elif re.fullmatch(r"[0-9]+\.deleted", leftover.name):
                _delete(leftover)


def _delete(checkpoint: Path) -> None:
    """Delete a checkpoint's own files. Any that the user has put beside them stay, in STEP.kept.
    If the checkpoint is a link, only the link is deleted."""
    if checkpoint.is_symlink():
        checkpoint.unlink()
    if not checkpoint.exists():
        return
    for name in *_ITEMS, *_OTHER_FILES:
        files.delete(checkpoint / name)
    if any(checkpoint.iterdir()):
        files.move_aside(checkpoint, checkpoint.with_suffix(".kept"))
    else:
        checkpoint.rmdir()


@dataclasses.dataclass(frozen=True)
class ExportRecord:
    """The content of export.json."""

    steps: list[int]  # the checkpoints that were averaged
    alignment: AlignmentStep | None = None
    link_alignment: AlignmentStep | None = None
    edited: bool = False  # whether the user changed the weights afterwards


def write_export(folder: Path, weights: Mapping[str, np.ndarray], record: ExportRecord) -> None:
    """Write an export. The folder must be empty, so that the checksums cover only these files."""
    from safetensors.numpy import save

    files.write_bytes(folder / EXPORT_WEIGHTS, save(dict(weights)))
    files.write_json(folder / EXPORT_RECORD, record)
    write_checksums(folder)


class Exported(Checkpoints):
    """An export's weights, presented as a single checkpoint. Its step is the last of those that
    were averaged into the export."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / EXPORT_WEIGHTS)

    def read_record(self) -> ExportRecord:
        return files.read_record(self.path.with_name(EXPORT_RECORD), ExportRecord)

    def steps(self) -> list[int]:
        """Return a list of one step: the last of those that were averaged into the export."""
        return [max(self.read_record().steps)]

    def _best_first(self, steps: list[int]) -> list[int]:
        """Return the steps unchanged, since an export has only one checkpoint to rank."""
        return steps

    def damage(self, step: int, within: str = "") -> str:
        """Return what is wrong with the export's files whose names begin with `within`, or "" if
        nothing is. `step` is ignored."""
        return _find_damage(self.path.parent, within)

    def weights(self, step: int) -> dict[str, StoredArray]:
        """Return the export's weights by dotted name, to be read on demand. `step` is ignored."""
        from safetensors import SafetensorError, safe_open

        try:
            opened = safe_open(self.path, "numpy")
        except (SafetensorError, OSError) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

        def stored(name: str) -> StoredArray:
            part = opened.get_slice(name)
            shape = tuple(part.get_shape())
            return StoredArray(shape, part[:1].dtype.name, lambda: opened.get_tensor(name))

        return {name: stored(name) for name in sorted(opened.keys())}

    def _weights_path(self, step: int) -> Path:
        return self.path


def write_checksums(folder: Path) -> None:
    """Wait until the folder's files are on the disk, and list their digests in checksums.json.
    Orbax alone reads some damaged files without noticing."""
    sums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("r+b") as stream:
                os.fsync(stream.fileno())
            sums[path.relative_to(folder).as_posix()] = digest_file(path)
    files.write_json(folder / CHECKSUMS, sums)


def _find_damage(folder: Path, within: str = "") -> str:
    """Check the folder's files against its checksums.json, and describe the first fault, or return
    "". Only files whose names begin with `within` are checked. A file that exists but cannot be
    read is no proof of damage, so that raises an error."""
    listing = folder / CHECKSUMS
    if not listing.exists():
        return f"{listing} is missing"
    try:
        sums = files.read_json(listing)
    except InputError as error:
        if not os.access(listing, os.R_OK):
            raise
        return str(error)
    for name, expected in sums.items():
        if not name.startswith(within):
            continue
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
        if digest_file(folder / name) != expected:
            return f"{folder / name} is damaged: it is not what was saved"
    return ""


@functools.cache
def _weight_digests() -> dict[str, str]:
    """Return the process-wide cache from the digest of a checkpoint's checksums.json to that of its
    weights. Trials that are fine-tuned from one run thus read its weights only once."""
    return {}


def _open_arrays(item: Path) -> dict[str, StoredArray]:
    """Open an Orbax item's arrays by dotted name, such as "decoder.combine.kernel", without reading
    values. This uses TensorStore alone, since importing Orbax and JAX takes seconds."""
    import tensorstore

    metadata = files.read_json(item / "_METADATA", "tree_metadata")
    database = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{item}/"}}
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"

    def wait_for(future: Any) -> Any:
        try:
            return future.result()
        except ValueError as error:
            raise InputError(f"cannot read the checkpoint {item}: {str(error)[:200]}") from error

    def stored(opening: Any) -> StoredArray:
        array = wait_for(opening)
        return StoredArray(array.shape, array.dtype.name, lambda: wait_for(array.read()))

    leaves, shared = metadata["tree_metadata"].values(), tensorstore.Context()
    names = (".".join(part["key"] for part in leaf["key_metadata"]) for leaf in leaves)
    places = {name: {"driver": driver, "kvstore": database | {"path": name}} for name in names}
    opening = {k: tensorstore.open(x, read=True, context=shared) for k, x in places.items()}
    return {name: stored(future) for name, future in opening.items()}
