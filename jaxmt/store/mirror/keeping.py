"""Maintaining a mirror during a command: restore first, then upload periodically and at the end."""

import contextlib
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime import signals
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import exclusive
from jaxmt.store.mirror.contents import RESULT, TOP
from jaxmt.store.mirror.local import OWN
from jaxmt.store.mirror.pairing import Pair
from jaxmt.store.mirror.remote import Unreachable
from jaxmt.store.mirror.restoring import restore
from jaxmt.store.mirror.uploading import STAGE, Uploader
from jaxmt.store.ownership import claims, names, outputs

POLL_SECONDS = 2.0
MOST_POLLS_APART = 32  # between attempts in an outage
PATIENCE_SECONDS = 2.0  # a last upload that takes longer is announced
SLOW_SECONDS = 600.0  # any upload that takes longer gets a warning, since it may hang for good

log = logging.getLogger(__name__)


class MirrorBehind(OSError):
    """The work has ended, and its last upload failed."""


@contextlib.contextmanager
def mirrored(
    path: Path, url: str | os.PathLike[str] | None, sweep: str | None = None
) -> Iterator[None]:
    """`sweep` is the name of the sweep, if the folder is one. Without a URL, this does nothing.
    Raises `MirrorBehind` if the block ends well and the last upload fails."""
    if url is None:
        yield
        return
    pair = Pair(path, url, sweep)
    (claims.check_run if sweep is None else claims.check_sweep)(path)
    if pair.remote.path:
        outputs.check_is_free(pair.remote.path / names.MIRROR_FOLDER)
    with contextlib.ExitStack() as stack:
        # The folder's own lock is for training. If it has none, nothing trains there.
        with exclusive(path) if (path / names.LOCK).exists() else contextlib.nullcontext():
            stack.enter_context(exclusive(path / OWN))
        for leftover in (path / OWN).glob(f"{STAGE}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        answers = _contact(pair, writing=True)
        try:
            restored = answers and restore(pair)
        except Unreachable as error:
            raise InputError(f"{error}; the same command finishes the restore") from None
        stack.enter_context(_unwinding_on_stop())
        stack.push(_Background(pair, warned=not answers).finish)
        try:
            yield
        except InputError as error:
            if restored and "new folder" in str(error):
                raise InputError(f"{error}, with another mirror than {pair.remote}") from None
            raise


def preview(path: Path, url: str | os.PathLike[str], sweep: str) -> None:
    """For a dry run: refuses as `mirrored` would, and writes nothing."""
    pair = Pair(path, url, sweep)
    if not _contact(pair, writing=False):
        return
    if not pair.store.folders:
        log.warning("The mirror %s is empty or new: it has nothing to restore", pair.remote)
    if trials := set(pair.missing()) - {TOP}:
        ended = sum(RESULT in pair.store.folders[name] for name in trials)
        log.warning(
            "Trials to restore from %s: %d, of which %d have ended. This list ignores them.",
            *(pair.remote, len(trials), ended),
        )


def _contact(pair: Pair, writing: bool) -> bool:
    """Read and check the mirror. False if it is unreachable but training can go on without it."""
    try:
        pair.store.read()
        pair.check_all()
        if writing:
            pair.begin()
    except Unreachable as error:
        if lost := pair.lost():
            raise InputError(
                f"{error}. It may have {lost[0]}, which is not here, so nothing is trained"
            ) from None
        _warn_of(str(error))
        return False
    return True


def _warn_of(fault: str) -> None:
    log.warning("The mirror is falling behind: %s. Training goes on, and it is tried again.", fault)


class _Background:
    def __init__(self, pair: Pair, warned: bool) -> None:
        self._remote, self._path, self._uploader = pair.remote, pair.path, Uploader(pair)
        self._warned = {""} if warned else set()  # of faults that last; "" is an outage
        self._ending = threading.Event()
        self._unsent = "the last upload was interrupted"
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)
        self._thread.start()

    def finish(self, failure: type[BaseException] | None, *_: object) -> None:
        """Wait for the last upload. Ctrl-C ends the wait, but a further SIGTERM does not.
        If the command is ending with a `failure` of its own, that one stays the error."""
        with signals.deferred() as stops:
            self._ending.set()
            self._thread.join(PATIENCE_SECONDS)
            if self._thread.is_alive():
                log.info("Uploading the rest to %s. Ctrl-C gives up.", self._remote)
            while self._thread.is_alive() and signal.SIGINT not in stops:
                self._thread.join(0.1)
            if not self._unsent:
                return
            advice = f"Keep {self._path}, and give the same command again to upload the rest."
            if not failure and not stops:
                raise MirrorBehind(f"the mirror is NOT up to date: {self._unsent}. {advice}")
            log.warning("The mirror is NOT up to date: %s. %s", self._unsent, advice)

    def _work(self) -> None:
        polls = 1
        while not self._ending.wait(POLL_SECONDS * polls):
            faults = self._attempt()
            for key in faults.keys() - self._warned:
                _warn_of(faults[key])
            if self._warned and not faults:
                log.info("The mirror %s has caught up", self._remote)
            self._warned = self._warned | faults.keys() if faults else set()
            polls = min(2 * polls, MOST_POLLS_APART) if "" in faults else 1
        self._unsent = "; ".join(self._attempt(last=True).values())

    def _attempt(self, last: bool = False) -> dict[str, str]:
        slow = f"An upload to {self._remote} has not ended in {SLOW_SECONDS / 60:.0f} minutes"
        alarm = threading.Timer(SLOW_SECONDS, log.warning, ["%s. The mirror is behind.", slow])
        alarm.start()
        try:
            return {fault: fault for fault in self._uploader.upload(last)}
        except InputError as error:
            return {str(error): str(error)}
        except Exception as error:  # whatever it is, training must go on, and the user must know
            return {"": str(error) if isinstance(error, OSError) else repr(error)}
        finally:
            alarm.cancel()


@contextlib.contextmanager
def _unwinding_on_stop() -> Iterator[None]:
    """Upload before an unhandled stop signal (as in a user's own program) ends the process."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise signals.Stopped(number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [x for x in signals.STOPS if is_main and signal.getsignal(x) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
