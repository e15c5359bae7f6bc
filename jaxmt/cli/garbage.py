"""Less work for Python's cycle collector, in commands that keep most of what they make."""

import atexit
import contextlib
import gc
from collections.abc import Iterator

NEW_OBJECTS = 50_000  # between two collections


@contextlib.contextmanager
def seldom_collected() -> Iterator[None]:
    """By default, libraries' modules are searched again and again, and once more at the exit."""
    before = gc.get_threshold()
    gc.set_threshold(NEW_OBJECTS, *before[1:])
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)
