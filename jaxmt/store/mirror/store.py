"""The remote side of a mirror: objects named by SHA-256, and an index from files to objects.

Only indexed objects count. The index is written after its objects and before others are deleted.
"""

import json
import re
from pathlib import Path
from typing import Any

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror import contents
from jaxmt.store.mirror.contents import TOP, Contents
from jaxmt.store.mirror.remote import Remote, Unreachable
from jaxmt.store.ownership.names import MIRROR_FOLDER

FORMAT_VERSION = 1  # of the index. The files that it lists have versions of their own.
# Written in this order, so one is whole even where a write can be torn.
INDEXES = "index.json", "index.copy.json"
_DIGEST = re.compile("[0-9a-f]{64}")


class Store:
    """The attributes are as of the last `read`."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.holds = ""  # "a run" or "the sweep NAME"
        self.folders: dict[str, Contents] = {}
        self.objects: set[str] = set()  # those that are whole, as far as is known
        self._sizes: dict[str, int] = {}  # of each object that was sent to its end
        self._listed: dict[str, int] = {}
        self._damaged: set[str] = set()
        self._has_index = False

    def read(self) -> None:
        texts = (self.remote.read(name) for name in INDEXES)
        index = next(filter(None, map(self._parse, texts)), None)
        self._listed = {
            name: size
            for name, size in self.remote.sizes("objects").items()
            if _DIGEST.fullmatch(name)
        }
        if not index and self._has_index:  # as when a disk is unmounted, and leaves a bare folder
            raise Unreachable(f"the mirror {self.remote} has lost its index, or is not mounted")
        if not index and (self._listed or self.remote.sizes("").keys() & INDEXES):
            raise InputError(
                f"the mirror {self.remote} has no intact index; restore "
                f"{MIRROR_FOLDER}/{INDEXES[0]} from a copy, or use another mirror"
            )
        self._has_index = bool(index)
        self.holds, self.folders = (index["holds"], index["folders"]) if index else ("", {})
        self._sizes |= index["sizes"] if index else {}
        whole = {name for name, size in self._listed.items() if self._sizes.get(name) == size}
        self.objects = whole - self._damaged

    def begin(self) -> bool:
        """Write an empty index if there is none, which tests write access before any object is
        sent. Returns whether the mirror is new."""
        if is_new := not self._has_index:
            self._write("", {})
        return is_new

    def send(self, source: Path, digest: str) -> None:
        self.remote.put(source, f"objects/{digest}")
        self._sizes[digest] = source.stat().st_size
        self._damaged.discard(digest)
        self.objects.add(digest)

    def fetch(self, digest: str, target: Path) -> bool:
        """False, and no file, if the object is missing or damaged."""
        if self.remote.get(f"objects/{digest}", target) and files.sha256(target) == digest:
            return True
        target.unlink(missing_ok=True)
        self._damaged.add(digest)
        return False

    def offer(self, holds: str, name: str, own: Contents) -> None:
        known = self.folders.get(name, {})
        if any(x not in self.objects and known.get(file) != x for file, x in own.items()):
            raise Unreachable(f"the mirror {self.remote} lacks files that it was sent")
        self._write(holds, self.folders | {name: own})

    def delete_unused(self) -> None:
        for digest in self._listed.keys() - _used(self.folders):
            self.objects.discard(digest)
            self._sizes.pop(digest, None)
            self.remote.delete(f"objects/{digest}")

    def _write(self, holds: str, folders: dict[str, Contents]) -> None:
        sizes = {digest: self._sizes[digest] for digest in _used(folders)}
        index = {"format_version": FORMAT_VERSION, "holds": holds, "folders": folders}
        index["sizes"] = sizes
        text = json.dumps(index | {"sha256": contents.fingerprint(index)}, sort_keys=True)
        for name in INDEXES:
            self.remote.write(name, text.encode())
        self.holds, self.folders, self._has_index = holds, folders, True

    def _parse(self, text: bytes | None) -> dict[str, Any] | None:
        """None if it is missing or damaged."""
        try:
            index = json.loads(text or b"")
            if index.pop("sha256") != contents.fingerprint(index):
                return None
            version = index["format_version"]
            faults = _faults(index) if version == FORMAT_VERSION else []
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        if version != FORMAT_VERSION:
            raise InputError(
                f"the mirror {self.remote} has format version {version}, and this jaxmt reads "
                f"version {FORMAT_VERSION}"
            )
        if faults:
            raise InputError(
                f"the index of the mirror {self.remote} names {faults[0]!r}, which is no part of "
                "a run or sweep; use another mirror"
            )
        return index


def _used(folders: dict[str, Contents]) -> set[str]:
    return {digest for own in folders.values() for digest in own.values()}


def _faults(index: dict[str, Any]) -> list[str]:
    folders, sizes = index["folders"], index["sizes"]
    is_sweep = index["holds"].startswith("the sweep")
    return [
        *(x for x in folders if x != TOP and not (is_sweep and contents.is_trial_name(x))),
        *(x for own in folders.values() for x in own if not contents.is_file_name(x)),
        *(x for x in _used(folders) if not (_DIGEST.fullmatch(x) and sizes.get(x, -1) >= 0)),
    ]
