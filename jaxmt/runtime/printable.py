"""Text that is safe to show. A word or a file name may hold codes that a terminal would obey, or
that reorder what a reader sees. They are written out as Python would, such as `\\x1b`."""

import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

# Besides C0: DEL and C1; line separators and bidirectional overrides, embeddings and isolates; and
# surrogates, which stand for a file name's bytes that are not UTF-8.
_BEYOND_C0 = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f{_BEYOND_C0}]")
_LEFT_BY_JSON = re.compile(f"[{_BEYOND_C0}]")
_OF_A_PROGRESS_BAR = re.compile(r"\r|(\x1b\[A)+\Z|")


def printable(text: str) -> str:
    """Tabs and line feeds stay."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Tabs and line feeds become spaces."""
    return printable(text).replace("\t", " ").replace("\n", " ")


def printable_json(text: str) -> str:
    """JSON text with the same value."""
    return _LEFT_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Guarded:
    """A text stream that writes only what is printable. Its `buffer` takes data as it is."""

    def __init__(self, stream: Any, has_bars: bool) -> None:
        self._stream, self._has_bars = stream, has_bars

    def write(self, text: str) -> int:
        own = _OF_A_PROGRESS_BAR.match(text) if self._has_bars else None
        start = own.end() if own else 0
        self._stream.write(text[:start] + printable(text[start:]))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def guard_output() -> None:
    """From now on, whatever this process prints is printable."""
    os.environ["PYTHON_COLORS"] = "0"  # or the codes in Python's own help would be written out
    if sys.stdout and not isinstance(sys.stdout, _Guarded):
        sys.stdout = _Guarded(sys.stdout, has_bars=False)
    if sys.stderr and not isinstance(sys.stderr, _Guarded):
        sys.stderr = _Guarded(sys.stderr, has_bars=True)


class MessageGuard(logging.Handler):
    """Makes messages printable on their way to a user's own handlers. A logger's filters would
    not see the messages of the loggers below it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if (shown := printable(message)) != message:
            record.msg, record.args = shown, ()
        # Python's last resort is for messages that meet no handler, and this one shows nothing.
        own, last = logging.getLogger("jaxmt"), logging.lastResort
        is_alone = own.handlers == [self] and not (own.propagate and logging.root.handlers)
        if is_alone and last and record.levelno >= last.level:
            last.handle(record)
