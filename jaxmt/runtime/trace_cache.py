"""Traced programs, and other results of tracing, kept in the cache folder between commands.

An entry is found by an *identity* that the caller gives. It must cover everything that the entry
depends on, apart from jaxmt's code, the libraries' versions and their environment variables. A
user's program may have changed any function, so the cache is on only in jaxmt's own processes.
"""

import contextlib
import functools
import importlib.metadata
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from jaxmt.runtime import disk_cache, files
from jaxmt.runtime.digests import cache_key, digest_bytes, digest_chunks

T = TypeVar("T")

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")

_code_digest = ""  # of jaxmt's code as this process started; empty while the cache is off


def turn_on() -> None:
    """Start caching JAX traces on disk. Call this before importing the code that will be traced."""
    global _code_digest
    _code_digest = checksum_of_code()


def turn_off() -> None:
    """Stop caching JAX traces on disk, as a process must once it has run any of a user's code."""
    global _code_digest
    _code_digest = ""


def is_turned_on() -> bool:
    """Return True if this process caches JAX traces on disk."""
    return bool(_code_digest)


def load_or_make(identity: object, make: Callable[[], T]) -> T:
    """Return the result that an earlier command cached under the key `identity`, or else call
    `make` and cache its result on disk.

    Keys are compared by `repr`. Nothing is cached if `identity` is None or the cache is turned off.
    """
    if identity is None or not _code_digest:
        return make()
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("FLAX_", "JAX_")))
    key = cache_key(identity, _code_digest, sys.version, _library_versions(), variables)
    path = files.cache_folder() / "traced" / key
    with contextlib.suppress(OSError):
        digest, _, content = path.read_bytes().partition(b"\n")
        if digest == digest_bytes(content).encode():
            disk_cache.touch(path)
            return pickle.loads(content)
    made = make()
    # If the code was edited meanwhile, this process may have imported some of either version.
    if _code_digest == checksum_of_code():
        content = pickle.dumps(made)
        with contextlib.suppress(OSError):  # a cache that is full or read-only only costs time
            files.write_bytes(path, digest_bytes(content).encode() + b"\n" + content)
    return made


def checksum_of_code() -> str:
    """Return the digest of all of jaxmt's Python files, as they are on the disk now."""
    sources = []
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with contextlib.suppress(OSError):  # an editor's lock is a link to nowhere
            sources.append(path.read_bytes() + b"\0")
    return digest_chunks(sources)


@functools.cache
def _library_versions() -> list[str]:
    """Return the installed versions of the `LIBRARIES`, on which a cached trace depends."""
    return list(map(importlib.metadata.version, LIBRARIES))
