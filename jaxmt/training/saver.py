"""Writing checkpoints while training goes on, and deleting those no longer needed."""

import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Any

from jaxmt.config.schema import TrainConfig
from jaxmt.config.settings import snapshots
from jaxmt.runtime import hosts, process
from jaxmt.store.checkpoints import SNAPSHOT, TEMPORARY, Checkpoints
from jaxmt.training.progress import Progress


class Saver:
    def __init__(self, checkpoints: Checkpoints, train: TrainConfig, step: int) -> None:
        self._checkpoints, self._train = checkpoints, train
        self.step = step  # of the last checkpoint begun
        self._last_saved = monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future | None = None

    def is_overdue(self) -> bool:
        """Return True if train.checkpoint_minutes have passed on this host since the last save."""
        return monotonic() - self._last_saved >= 60 * self._train.checkpoint_minutes

    def restart_clock(self) -> None:
        self._last_saved = monotonic()

    def save(self, weights: Any, optimizer: list, progress: Progress, mark: str) -> None:
        """`mark` is `SNAPSHOT`, `TEMPORARY`, or "" for a checkpoint that has been scored."""
        self.step = progress.step
        record = dataclasses.asdict(progress) | ({mark: True} if mark else {})
        arguments = progress.step, weights, optimizer, record
        if hosts.count() > 1:  # processes meet through their devices, which one thread may use
            self._write(*arguments)
        else:
            self._saving = self._thread.submit(self._write, *arguments)
        self.restart_clock()

    def poll(self) -> None:
        """Raises if the save that is under way has failed."""
        if self._saving:
            # Its buffers break up the block that updates reuse, which then take another.
            process.release_memory()
            if self._saving.done():
                self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()

    def _write(self, *arguments: Any) -> None:
        self._checkpoints.save(*arguments)
        self.prune()

    def prune(self) -> None:
        hosts.on_first(self._prune)

    def _prune(self) -> None:
        """The latest few stay, each with the checkpoint that was best in its time: a run that
        falls back on one of them needs that too. So do those of a result that still stands.
        A temporary checkpoint does not count among them, and stays only while it is the newest."""
        checkpoints, every, count = self._checkpoints, self._train.keep_every, self._train.keep_last
        saved, unscored = checkpoints.steps(), checkpoints.unscored()
        lists = (
            [x for x in own if x not in unscored] for own in (saved, checkpoints.finished_steps())
        )
        latest = {step for steps in lists for step in steps[-count:]}
        asked = {step for step in saved if every and step % every == 0} | snapshots(self._train)
        kept = latest | checkpoints.best_steps(latest) | asked | checkpoints.marked(SNAPSHOT)
        checkpoints.keep_only((kept - checkpoints.marked(TEMPORARY)) | set(saved[-1:]))
