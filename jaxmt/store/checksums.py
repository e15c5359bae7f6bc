"""A list of a folder's files with their SHA-256. Orbax reads some damage without noticing."""

import os
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

NAME = "checksums.json"


def seal(folder: Path) -> None:
    """Lists the files, and waits until they are on the disk."""
    sums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("r+b") as stream:
                os.fsync(stream.fileno())
            sums[path.relative_to(folder).as_posix()] = files.sha256(path)
    files.write_json(folder / NAME, sums)


def damage(folder: Path, within: str = "") -> str:
    """What is wrong with the first bad file whose name begins with `within`, if there is one.
    A file that is there but cannot be read now is no proof of damage, and raises."""
    listing = folder / NAME
    if not listing.exists():
        return f"{listing} is missing"
    try:
        sums = files.read_json(listing)
    except InputError as error:
        if not os.access(listing, os.R_OK):
            raise
        return str(error)
    for name, expected in sums.items():
        if not name.startswith(within):
            continue
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
        if files.sha256(folder / name) != expected:
            return f"{folder / name} is damaged: it is not what was saved"
    return ""
