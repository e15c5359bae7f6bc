"""What is costly to trace, kept in the cache folder between commands.

An entry is found by an identity that its maker gives, which must cover everything that the entry
depends on besides jaxmt's code, the libraries' versions and their variables. A user's program may
have changed any function, so only jaxmt's own processes keep entries.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from jaxmt.runtime import cache_use, files

T = TypeVar("T")

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")

_code = ""  # a checksum, if entries are kept


def turn_on() -> None:
    """Call this as a process starts, before it imports the code that it will trace."""
    global _code
    _code = checksum_of_code()


def turn_off() -> None:
    global _code
    _code = ""


def is_wanted() -> bool:
    return bool(_code)


def kept(identity: Any, make: Callable[[], T]) -> T:
    """`make()`, unless an earlier command has left its result. `identity` is compared by `repr`."""
    if identity is None or not _code:
        return make()
    path = files.cache_folder() / "traced" / _digest((identity, _code, _surroundings()))
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            cache_use.touch(path)
            return pickle.loads(content[32:])
    made = make()
    if _code == checksum_of_code():  # or this process may have imported some of either version
        content = pickle.dumps(made)
        with contextlib.suppress(OSError):  # a cache that is full or read-only only costs time
            files.write_bytes(path, hashlib.sha256(content).digest() + content)
    return made


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def checksum_of_code() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with contextlib.suppress(OSError):  # an editor's lock is a link to nowhere
            digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()


def _surroundings() -> Any:
    variables = sorted(x for x in os.environ.items() if x[0].startswith(("FLAX_", "JAX_")))
    return sys.version, _versions(), variables


@functools.cache
def _versions() -> list[str]:
    return list(map(importlib.metadata.version, LIBRARIES))
