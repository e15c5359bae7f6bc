"""JAX's cache of compiled programs, set up so that workers can share it and be killed at any time.

JAX writes an entry in place, so a reader may meet half of one, and a killed process may leave half
of one behind. That does no harm: the entry fails to decompress, and JAX compiles the program again.
But JAX never replaces an entry, so it would compile that program in every later run too. This
module therefore deletes damaged entries, just before JAX first writes one.
"""

import contextlib
import functools
import importlib
import os
import re
import warnings
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from jaxmt.runtime import disk_cache, files, hosts

# This file's modification time says when the folder's entries were last checked for damage.
LAST_CHECK = ".jaxmt-checked"
# Entries from this long before that time are checked again, since they may not have been visible.
_OVERLAP_SECONDS = 60
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
# JAX reports this event when it has compiled a program and is about to store it.
_ABOUT_TO_WRITE = "/jax/compilation_cache/cache_misses"


def set_up() -> None:
    """Cache compiled programs on disk, so trials that differ in seed or learning rate compile once.

    They go to jaxmt's cache folder, unless the user has given JAX another. The cache is off for
    several processes on GPUs: each autotunes a share of the kernels and waits for the others'
    shares, and a process that gets a cache hit would never send its share.
    """
    if hosts.count() > 1 and jax.default_backend() == "gpu":
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # or JAX keeps to what it decided at its first program
        return
    disk_cache.size_limit()  # refuse a bad limit now, since JAX would make it a mere warning later
    if (folder := jax.config.values["jax_compilation_cache_dir"]) is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    elif folder.startswith("~"):
        jax.config.update("jax_compilation_cache_dir", os.path.expanduser(folder))
    # XLA would keep a GPU's autotuning results in the same folder, and a failed write there, such
    # as one that races with another worker's, ends the process.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if _local_folder():
        # An entry that is damaged, or a cache that is full or read-only, costs only time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        _listen_once()


def _local_folder() -> Path | None:
    """Return the folder of JAX's compilation cache, or None if there is none or it is a bucket."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    return Path(folder) if folder and "://" not in folder else None


@functools.cache
def _listen_once() -> None:
    """Register a listener that tidies the compilation cache whenever JAX is about to write to it.
    Tidying deletes damaged entries and keeps the cache within its size limit."""

    def tidy(event: str, **_: object) -> None:
        if event == _ABOUT_TO_WRITE and (folder := _local_folder()):
            _delete_damaged_entries(folder)
            disk_cache.trim_if_due()

    jax.monitoring.register_event_listener(tidy)


@functools.cache
def _delete_damaged_entries(folder: Path) -> None:
    """Delete the compiled programs that fail to decompress, once per process.

    Only those that changed since the last check are read. An entry that another process is still
    writing may be deleted too. That process does not notice, and the next one to compile the
    program stores it again.
    """
    marker = folder / LAST_CHECK
    with contextlib.suppress(OSError):
        if not marker.exists():
            marker.touch()
        since = marker.stat().st_mtime - _OVERLAP_SECONDS
        for path in folder.iterdir():
            with contextlib.suppress(OSError):
                is_entry = re.fullmatch(disk_cache.COMPILED_NAME, path.name)
                if is_entry and path.stat().st_mtime >= since and _is_damaged(path.read_bytes()):
                    path.unlink()
        marker.touch()


def _is_damaged(entry: bytes) -> bool:
    """Return True if the bytes of a compilation cache entry fail to decompress.

    JAX uses Zstandard where that is installed, and zlib otherwise. A Zstandard entry is trusted if
    this Python has no library to read it.
    """
    is_zstandard = entry.startswith(_ZSTANDARD_MAGIC)
    for library in ("compression.zstd", "zstandard") if is_zstandard else ("zlib",):
        try:
            return not importlib.import_module(library).decompress(entry)
        except ImportError:
            continue
        except Exception:  # each library has an error of its own
            return True
    return False
