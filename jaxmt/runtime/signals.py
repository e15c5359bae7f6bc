"""Handling the signals that ask a process to stop, so that the work in hand can be saved first."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

# Slurm sends SIGUSR2 ahead of a job's time limit.
_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"
STOPS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """The equivalent of `KeyboardInterrupt` for any signal that asks a process to end."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


def raise_on_stop() -> None:
    """Make every stop signal raise `Stopped`, so that it unwinds the stack as Ctrl-C does."""

    def stop(number: int, _: FrameType | None) -> None:
        raise Stopped(number)

    for number in _catchable():
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, stop)


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Postpone stop signals until the block ends, and yield the list of those received so far.

    They are then passed to their usual handlers, and `Stopped` is raised if no handler raises. A
    second Ctrl-C interrupts at once.
    """
    received: list[int] = []

    def record(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    usual = {number: signal.signal(number, record) for number in _catchable()}
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    for number in dict.fromkeys(received):
        signal.raise_signal(number)
    if received:
        raise Stopped(received[0])


def _catchable() -> list[int]:
    """Return the stop signals that may be handled here. There are none outside the main thread, and
    signals that are ignored or have a handler outside Python are left out."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [number for number in STOPS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
