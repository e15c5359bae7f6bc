"""Running a user's Python file: a config or a plugin."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from jaxmt.runtime import trace_cache
from jaxmt.runtime.errors import InputError


def built_in_folder() -> Path:
    """Return the folder of built-in configs: in the package if installed, else beside it."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


@contextlib.contextmanager
def running(path: Path) -> Iterator[None]:
    """Within the block, let a user's config or plugin file import the files beside it.

    Installed packages come first, so such a file never hides one. These imports are forgotten
    afterwards, so another folder's file of the same name, or an edit, is seen the next time. Any
    exception becomes an `InputError` with its file and line. Unless the file is a built-in config,
    the trace cache is turned off for good.
    """
    if not path.is_relative_to(built_in_folder()):
        trace_cache.turn_off()  # the file may change any of jaxmt's functions
    folder, known, wrote = path.resolve().parent, set(sys.modules), sys.dont_write_bytecode
    sys.path.append(str(folder))
    sys.path_importer_cache.pop(str(folder), None)
    sys.dont_write_bytecode = True
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if x.filename == str(path) or Path(x.filename).parent == folder]
        reason = " ".join(str(error).split())
        if not isinstance(error, ValueError):
            reason = f"{type(error).__name__}: {reason}"
        where = f"{own[-1].filename}, line {own[-1].lineno}" if own else path
        raise InputError(f"{where}: {reason}") from None
    finally:
        sys.dont_write_bytecode = wrote
        for name in sorted(set(sys.modules) - known):
            top, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None) or ""
            if top not in known and file.startswith(tuple(f"{folder / top}{x}" for x in "./")):
                del sys.modules[name]
        sys.path.reverse()
        sys.path.remove(str(folder))
        sys.path.reverse()
