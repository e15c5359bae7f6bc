"""Where JAX keeps compiled programs. Its own store writes in place, so a reader may see a part,
and never replaces an entry, so a damaged one would be warned of for ever."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache  # which has no public way to take another store

from jaxmt.runtime import cache_limit, cache_use, files

_jax_store = getattr(compilation_cache, "get_file_cache", None)


class Store:
    """The same files as JAX's."""

    def __init__(self, folder: Path) -> None:
        self._path = folder  # as JAX names it

    def get(self, key: str) -> bytes | None:
        path = self._path / f"{key}-cache"
        try:
            content = path.read_bytes()
            if not compilation_cache.decompress_executable(content):
                return None
        except Exception:  # each of JAX's compressors has an error of its own
            return None
        cache_use.touch(path)
        return content

    def put(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):  # a cache that is full or read-only only costs time
            files.write_bytes(self._path / f"{key}-cache", value)
        cache_limit.trim_if_due()


def share_compiled() -> None:
    """In the cache folder, unless the user has given JAX another."""
    cache_limit.limit()  # JAX would turn a later refusal into a warning
    if (folder := jax.config.values["jax_compilation_cache_dir"]) is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    elif folder.startswith("~"):
        jax.config.update("jax_compilation_cache_dir", os.path.expanduser(folder))
    if _jax_store:
        vars(compilation_cache)["get_file_cache"] = _store


def _store(folder: str) -> Any:
    """JAX's own for a bucket, and for what only its own can do."""
    settings = jax.config.values
    has_limit = settings.get("jax_compilation_cache_max_size", -1) != -1
    if "://" in folder or has_limit or settings.get("jax_compilation_cache_check_contents"):
        return _jax_store and _jax_store(folder)
    with contextlib.suppress(OSError):  # XLA keeps a GPU's tuning there
        Path(folder).mkdir(parents=True, exist_ok=True)
    return Store(Path(folder)), folder
