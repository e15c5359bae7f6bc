"""A user's files, and a way to see whether anything in a folder has changed."""

import os

from jaxmt.runtime import files

MINE = '{"mine": "do not lose this"}\n'


def add(folder, *names):
    """Writes a file of the user's under each name, and returns their paths."""
    for name in names:
        files.write_text(folder / name, MINE)
    return [folder / name for name in names]


def are_intact(paths):
    return all(path.is_file() and path.read_text() == MINE for path in paths)


def state(folder):
    """Every name under the folder, hidden ones too, with each file's content or link's target."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
