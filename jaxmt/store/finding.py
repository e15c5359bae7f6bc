"""Finding the sweeps in a folder that holds many."""

import collections
import contextlib
import os
from pathlib import Path

from jaxmt.store.ownership import names
from jaxmt.store.sweep_folder import SweepFolder

MAX_DEPTH = 8  # how many levels below the folder a sweep may lie


def sweeps_within(folder: SweepFolder) -> dict[str, SweepFolder]:
    """Return the sweeps below a folder that is no sweep itself, by their sorted relative paths.

    Links are followed, and a sweep that several paths lead to is found once. Runs, and hidden or
    unreadable folders, are not searched.
    """
    if folder.exists():
        return {}
    found, visited = {}, set[str]()
    waiting = collections.deque([folder.path])
    while waiting:
        path = waiting.popleft()
        if (real := os.path.realpath(path)) in visited:
            continue
        visited.add(real)
        relative = path.relative_to(folder.path)
        with contextlib.suppress(OSError):
            # Other programs write a sweep.json too.
            if (sweep := SweepFolder(path)).exists() and names.is_sweep(path):
                found[relative.as_posix()] = sweep
            if len(relative.parts) < MAX_DEPTH and not names.is_run(path):
                waiting += _folders_to_search(path)
    return dict(sorted(found.items()))


def _folders_to_search(path: Path) -> list[Path]:
    """Return the visible subfolders, with links last, so that a sweep is found by its own name. The
    folders that a sweep owns are left out."""
    rows = names.planned_trials(path)
    owned = {*rows, *names.SWEEP} if rows else set()
    with os.scandir(path) as entries:
        visible = (x for x in entries if not x.name.startswith(".") and x.name not in owned)
        folders = [Path(entry) for entry in visible if os.path.isdir(entry)]
    return sorted(folders, key=lambda folder: (folder.is_symlink(), folder))
