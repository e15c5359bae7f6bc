"""Making text safe to show.

A word or a file name may hold control codes that a terminal would obey, or that reorder what a
reader sees. They are written out as Python would write them, such as `\\x1b`.
"""

import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

# What is escaped besides the C0 control codes: DEL and the C1 codes; line separators; bidirectional
# overrides, embeddings and isolates; and surrogates, which stand for the bytes of a file name that
# are not UTF-8.
_BEYOND_C0 = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_CONTROL = re.compile(rf"[\x00-\x08\x0b-\x1f{_BEYOND_C0}]")
_LEFT_BY_JSON = re.compile(f"[{_BEYOND_C0}]")
# The cursor movements with which a progress bar begins a write. They are let through.
_PROGRESS_BAR_CODES = re.compile(r"\r|(\x1b\[A)+\Z|")


def printable(text: str) -> str:
    """Return the text with its control codes escaped, except for tabs and line feeds."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """Return `printable(text)`, with tabs and line feeds replaced by spaces."""
    return printable(text).replace("\t", " ").replace("\n", " ")


def printable_json(text: str) -> str:
    """Escape the control codes that `json.dumps` leaves in its output, such as DEL and the
    bidirectional overrides. The text still parses to the same value."""
    return _LEFT_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _EscapingStream:
    """A text stream that escapes whatever is written to it. Its `buffer` takes data unchanged."""

    def __init__(self, stream: Any, has_progress_bars: bool) -> None:
        self._stream, self._has_progress_bars = stream, has_progress_bars

    def write(self, text: str) -> int:
        """Write the text with its control codes escaped, except a progress bar's cursor
        movements."""
        codes = _PROGRESS_BAR_CODES.match(text) if self._has_progress_bars else None
        start = codes.end() if codes else 0
        self._stream.write(text[:start] + printable(text[start:]))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def guard_output() -> None:
    """Escape the control codes in whatever this process prints from now on."""
    os.environ["PYTHON_COLORS"] = "0"  # or the codes in Python's own help would be written out
    if sys.stdout and not isinstance(sys.stdout, _EscapingStream):
        sys.stdout = _EscapingStream(sys.stdout, has_progress_bars=False)
    if sys.stderr and not isinstance(sys.stderr, _EscapingStream):
        sys.stderr = _EscapingStream(sys.stderr, has_progress_bars=True)


class MessageGuard(logging.Handler):
    """A handler that escapes log messages on their way to a user's handlers, and shows nothing
    itself.

    It is not a filter, since a logger's filters do not see the messages of the loggers below it.
    """

    def emit(self, record: logging.LogRecord) -> None:
        """Escape the record's message in place. Print it only if no other handler is there to do
        so."""
        message = record.getMessage()
        if (shown := printable(message)) != message:
            record.msg, record.args = shown, ()
        # Python's last resort is for messages that meet no handler, and this one shows nothing.
        logger, last_resort = logging.getLogger("jaxmt"), logging.lastResort
        is_alone = logger.handlers == [self] and not (logger.propagate and logging.root.handlers)
        if is_alone and last_resort and record.levelno >= last_resort.level:
            last_resort.handle(record)
