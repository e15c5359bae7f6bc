"""Paths as a user types them. A shell leaves the `~` of `--flag=~/x` alone, and so does Python."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` or `~user` as that home folder. Expanding the result again changes nothing."""
    return literal(os.path.expanduser(path))


def literal(text: str) -> Path:
    """`Path` drops the "./" that tells a file named `~` from the home folder."""
    path = Path(text)
    return path.absolute() if str(path).startswith("~") and not text.startswith("~") else path


def from_environment(variable: str) -> Path | None:
    return expanded(text) if (text := os.environ.get(variable)) else None
