"""A folder's record of the files that jaxmt wrote into it.

Reports, figures and held-out sets have names that a user could well choose too, such as table.tex.
Such a file is replaced or deleted only if it still has content that jaxmt gave it. The record has a
line for each content, with its SHA-256 and its path. A line is appended before its file is written,
so a kill leaves no file unrecorded, and two commands that write at once need no lock.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_bytes, digest_file
from jaxmt.runtime.errors import InputError

RECORD = ".written-by-jaxmt"
_FOLDER = "folder"  # takes the place of a checksum


class WrittenFiles:
    """Writes and deletes files in one folder without touching the user's, by keeping the digests of
    jaxmt's files in .written-by-jaxmt. Every `name` is a relative path with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, folder / RECORD

    def has(self, name: str) -> bool:
        """Return True if jaxmt wrote what is now at that path."""
        path = self.folder / name
        return (path.is_file() or path.is_dir()) and self._entry(name) in self._entries()

    def names(self) -> set[str]:
        """Return every path that jaxmt has written, whatever is there now."""
        return {name for _, name in self._entries()}

    def check(self, names: Iterable[str]) -> None:
        """Refuse if writing any of these files would replace one of the user's."""
        for name in names:
            if os.path.lexists(path := self.folder / name) and not self.has(name):
                fault = "has changed since jaxmt wrote it"
                fault = fault if name in self.names() else "is not a file that jaxmt wrote"
                raise InputError(f"{path} {fault}, and it would be replaced; move it away")

    def write(self, name: str, content: bytes) -> None:
        """Write a file and record it. Refuse if it would replace one of the user's."""
        self.check([name])
        self._add([(digest_bytes(content), name)])
        files.write_bytes(self.folder / name, content)

    def delete(self, pattern: str, keep: Iterable[str] = ()) -> None:
        """Delete the files that jaxmt wrote whose names match the regular expression, except
        `keep`. A file that the user has changed stays. Subfolders that become empty are removed."""
        for name in self.names() - set(keep):
            if re.fullmatch(pattern, name) and self.has(name):
                (self.folder / name).unlink(missing_ok=True)
                files.remove_if_empty(self.folder / x for x in Path(name).parents[:-1])

    def adopt(self, names: Iterable[str]) -> None:
        """Record files or folders that are known to be jaxmt's, as they are now."""
        self._add(list(map(self._entry, names)))

    def _entry(self, name: str) -> tuple[str, str]:
        """Return the digest of what is now at that path, and the name."""
        path = self.folder / name
        return _FOLDER if path.is_dir() else digest_file(path), name

    def _entries(self) -> set[tuple[str, str]]:
        """Return the (digest, name) of each line in the folder's .written-by-jaxmt."""
        lines = self.record.read_bytes().splitlines() if self.record.is_file() else []
        parts = (os.fsdecode(line).partition("  ") for line in lines)
        return {(checksum, name) for checksum, _, name in parts if name}

    def _add(self, entries: list[tuple[str, str]]) -> None:
        """Append to .written-by-jaxmt those (digest, name) pairs that it lacks."""
        known = self._entries()
        text = "".join(
            f"\n{digest}  {name}" for digest, name in entries if (digest, name) not in known
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        # Each line begins with its break, so one that a full disk cut short spoils no other.
        with files.naming(self.record), self.record.open("ab") as stream:
            stream.write(os.fsencode(text))
            stream.flush()
            os.fsync(stream.fileno())
