"""Maintaining a mirror during a command: restore first, then upload periodically and at the end."""

import contextlib
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime import signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import NeedsNewFolder, exclusive
from jaxmt.store.mirror.local import RESULT, ROOT, WORK_FOLDER
from jaxmt.store.mirror.remote import Unreachable
from jaxmt.store.mirror.transfer import UPLOAD_STAGE_PREFIX, Mirror, Uploader, restore
from jaxmt.store.ownership import claims, names, outputs

POLL_SECONDS = 2.0
MOST_POLLS_APART = 32  # between attempts during an outage
PATIENCE_SECONDS = 2.0  # A last upload that takes longer is announced.
SLOW_SECONDS = 600.0  # Any upload that takes longer gets a warning, since it may hang for good.

log = logging.getLogger(__name__)


class MirrorBehind(OSError):
    """The work has ended, and its last upload failed."""


@contextlib.contextmanager
def mirrored(
    path: Path, url: str | os.PathLike[str] | None, sweep: str | None = None
) -> Iterator[None]:
    """Restore whatever the folder lacks from the mirror at `url`, and upload it during the block.

    `sweep` is the name of the sweep, if the folder is one. Without a URL, this does nothing. It
    raises `MirrorBehind` if the block ends well and the last upload fails.
    """
    if url is None:
        yield
        return
    mirror = Mirror(path, url, sweep)
    (claims.check_run if sweep is None else claims.check_sweep)(path)
    if mirror.remote.path:
        outputs.check_is_free(mirror.remote.path / names.MIRROR_FOLDER)
    with contextlib.ExitStack() as stack:
        # The folder's own lock is for training. If it has none, nothing trains there.
        with exclusive(path) if (path / names.LOCK).exists() else contextlib.nullcontext():
            stack.enter_context(exclusive(path / WORK_FOLDER))
        for leftover in (path / WORK_FOLDER).glob(f"{UPLOAD_STAGE_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        is_reachable = _connect(mirror, writing=True)
        try:
            has_restored = is_reachable and restore(mirror)
        except Unreachable as error:
            raise InputError(f"{error}; the same command finishes the restore") from None
        stack.enter_context(_unwinding_on_stop())
        stack.push(_BackgroundUploads(mirror, begins_in_outage=not is_reachable).finish)
        try:
            yield
        except NeedsNewFolder as error:
            if has_restored:  # The same mirror would restore the same run into a new folder.
                raise NeedsNewFolder(f"{error}, with another mirror than {mirror.remote}") from None
            raise


def preview(path: Path, url: str | os.PathLike[str], sweep: str) -> None:
    """For a dry run of the sweep named `sweep`: check the mirror at `url`, and log how many trials
    it would restore to `path`. Nothing is written."""
    mirror = Mirror(path, url, sweep)
    if not _connect(mirror, writing=False):
        return
    if not mirror.copies:
        log.warning("The mirror %s is empty or new: it has nothing to restore", mirror.remote)
    if trials := set(mirror.missing()) - {ROOT}:
        ended = sum(RESULT in mirror.copies[name] for name in trials)
        log.warning(
            "Trials to restore from %s: %d, of which %d have ended. This list ignores them.",
            *(mirror.remote, len(trials), ended),
        )


def _connect(mirror: Mirror, writing: bool) -> bool:
    """Read the mirror's index and check it against the local folder. With `writing`, create the
    mirror if it is new.

    If it is unreachable, warn and return False. Refuse instead if it may hold work that is missing
    here, which would otherwise be trained again.
    """
    try:
        mirror.read()
        mirror.check_all()
        if writing:
            mirror.create_if_new()
    except Unreachable as error:
        if missing := mirror.possibly_missing():
            raise InputError(
                f"{error}. It may have {missing[0]}, which is not here, so nothing is trained"
            ) from None
        _warn_falling_behind(str(error))
        return False
    return True


def _warn_falling_behind(problem: str) -> None:
    log.warning(
        "The mirror is falling behind: %s. Training goes on, and it is tried again.", problem
    )


class _Attempt(NamedTuple):
    """What kept one attempt from bringing the mirror up to date."""

    problems: list[str]
    is_outage: bool = False  # The mirror could not be used at all, as opposed to single folders.


class _BackgroundUploads:
    """A thread that uploads until `finish` is called. It warns once of a problem that lasts."""

    def __init__(self, mirror: Mirror, begins_in_outage: bool) -> None:
        self._remote, self._path, self._uploader = mirror.remote, mirror.path, Uploader(mirror)
        self._has_warned_of_outage = begins_in_outage
        self._warned_problems: set[str] = set()
        self._ending = threading.Event()
        self._last_problems = ["the last upload was interrupted"]
        self._thread = threading.Thread(target=self._keep_uploading, name="mirror", daemon=True)
        self._thread.start()

    def finish(self, failure: type[BaseException] | None, *_: object) -> None:
        """Stop the thread after one last upload. Ctrl-C ends the wait, but a further SIGTERM does
        not.

        Raise `MirrorBehind` if that upload fails. Only warn if the command is already ending with a
        signal or an exception, whose type is `failure`.
        """
        with signals.deferred() as stops:
            self._ending.set()
            self._thread.join(PATIENCE_SECONDS)
            if self._thread.is_alive():
                log.info("Uploading the rest to %s. Ctrl-C gives up.", self._remote)
            while self._thread.is_alive() and signal.SIGINT not in stops:
                self._thread.join(0.1)
            if not (problems := "; ".join(self._last_problems)):
                return
            advice = f"Keep {self._path}, and give the same command again to upload the rest."
            if not failure and not stops:
                raise MirrorBehind(f"the mirror is NOT up to date: {problems}. {advice}")
            log.warning("The mirror is NOT up to date: %s. %s", problems, advice)

    def _keep_uploading(self) -> None:
        """Upload at every poll, or ever more rarely during an outage, and once more at the end."""
        polls = 1
        while not self._ending.wait(POLL_SECONDS * polls):
            attempt = self._try_upload()
            self._log_changes(attempt)
            polls = min(2 * polls, MOST_POLLS_APART) if attempt.is_outage else 1
        self._last_problems = self._try_upload(last=True).problems

    def _log_changes(self, attempt: _Attempt) -> None:
        """Warn of the attempt's problems that are new, or say that the earlier ones are over."""
        if attempt.is_outage:
            if not self._has_warned_of_outage:
                _warn_falling_behind(attempt.problems[0])
            self._has_warned_of_outage = True
        elif attempt.problems:
            for problem in set(attempt.problems) - self._warned_problems:
                _warn_falling_behind(problem)
            self._warned_problems.update(attempt.problems)
        elif self._has_warned_of_outage or self._warned_problems:
            log.info("The mirror %s has caught up", self._remote)
            self._has_warned_of_outage, self._warned_problems = False, set()

    def _try_upload(self, last: bool = False) -> _Attempt:
        """Upload once, and return what went wrong instead of raising it."""
        slow = f"An upload to {self._remote} has not ended in {SLOW_SECONDS / 60:.0f} minutes"
        alarm = threading.Timer(SLOW_SECONDS, log.warning, ["%s. The mirror is behind.", slow])
        alarm.start()
        try:
            return _Attempt(self._uploader.upload(last))
        except InputError as error:
            return _Attempt([str(error)])
        except Exception as error:  # Whatever it is, training must go on, and the user must know.
            return _Attempt([str(error) if isinstance(error, OSError) else repr(error)], True)
        finally:
            alarm.cancel()


@contextlib.contextmanager
def _unwinding_on_stop() -> Iterator[None]:
    """Turn a stop signal that has no handler, as in a user's own program, into an exception, so
    that the last upload happens. The signal is raised again afterwards, and ends the process."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise signals.Stopped(number)

    catchable = signals.STOPS if threading.current_thread() is threading.main_thread() else []
    unhandled = [number for number in catchable if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
