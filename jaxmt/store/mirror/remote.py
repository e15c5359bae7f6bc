"""The remote side of a mirror: objects named by their SHA-256, and an index from files to objects.

Only the objects that the index names count. It is written after its objects and before any others
are deleted, so the mirror changes from one whole state to the next. Nothing at the URL is read,
written or deleted outside the folder jaxmt-mirror.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jaxmt.runtime import digests, files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.mirror.local import ROOT, Contents, is_mirrored_file, is_trial_name
from jaxmt.store.ownership.names import MIRROR_FOLDER

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

FORMAT_VERSION = 1  # of the index. The files that it lists have versions of their own.
# They are written in this order, so one of them is whole even where a write can be cut short.
INDEX_FILES = "index.json", "index.copy.json"
# An index describes what it holds by the first of these, or by the second and the sweep's name.
HOLDS_RUN, HOLDS_SWEEP = "a run", "the sweep "

_DIGEST = re.compile("[0-9a-f]{64}")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}  # what to install, by protocol


class Unreachable(OSError):
    """The mirror did not answer, or refused a request."""


class Remote:
    """The few operations that a mirror needs of a file system, through fsspec.

    Creating one checks the URL and contacts nothing. As a string it shows no credentials. Every
    `name` is a path within jaxmt-mirror/, and every failure is raised as `Unreachable`.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        from fsspec import get_filesystem_class
        from fsspec.implementations.local import LocalFileSystem

        text = os.fspath(url) if isinstance(url, str | os.PathLike) else ""
        parts = re.fullmatch(r"([a-zA-Z][\w+.-]*)://(.*)", text)
        protocol, place = parts.groups() if parts else ("file", text)
        # A `Path` turns s3://bucket into s3:/bucket, which would be a folder on this machine.
        if not place.strip("/ ") or "::" in text or not parts and re.match(r"\w\w+:", text):
            raise InputError("the mirror must be a path or one URL, such as s3://BUCKET/NAME")
        try:
            is_local = get_filesystem_class(protocol) is LocalFileSystem
        except ValueError:
            raise InputError(
                f"fsspec knows no {protocol}://, so it cannot be a mirror; give a path, or a URL "
                "such as s3://BUCKET/NAME"
            ) from None
        except ImportError as error:
            extra = f" (jaxmt's extra [{_EXTRAS[protocol]}])" if protocol in _EXTRAS else ""
            raise InputError(f"a mirror at {protocol}:// lacks a package: {error}{extra}") from None
        self.path = expand_user(place).resolve() if is_local else None  # only on this machine
        self._url = str(self.path or text)
        without_credentials = re.sub(r"^([^/]*:.*|[^/]*)@|\?.*", "", place)
        self._name = str(self.path or f"{protocol}://{without_credentials}")

    def __str__(self) -> str:
        return self._name

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if the mirror has no such file."""
        with self._using(name) as (system, path), contextlib.suppress(FileNotFoundError):
            return system.cat_file(path)
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._using(name, writing=True) as (system, path):
            if self.path:
                files.write_bytes(Path(path), content)
                files.sync_folder(Path(path).parent)
            else:
                system.pipe_file(path, content)

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of each file that lies directly in the folder, by its name."""
        with self._using(folder) as (system, path), contextlib.suppress(FileNotFoundError):
            entries = [entry for entry in system.ls(path, detail=True) if entry["type"] == "file"]
            return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries}
        return {}

    def put(self, source: Path, name: str) -> None:
        """Upload a local file."""
        with self._using(name, writing=True) as (system, path):
            system.put_file(str(source), path)
            if self.path:
                sync_file(Path(path))
                files.sync_folder(Path(path).parent)

    def get(self, name: str, target: Path) -> bool:
        """Download a file. Return False if the mirror does not have it."""
        with self._using(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.get_file(path, str(target))
            return True
        return False

    def delete(self, name: str) -> None:
        with self._using(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.rm_file(path)

    @functools.cached_property
    def _system_and_root(self) -> tuple["AbstractFileSystem", str]:
        from fsspec import url_to_fs

        return url_to_fs(self._url, skip_instance_cache=True)

    @contextlib.contextmanager
    def _using(
        self, name: str, writing: bool = False
    ) -> Iterator[tuple["AbstractFileSystem", str]]:
        """Yield the file system and the full path of `name`, and turn any error into
        `Unreachable`."""
        try:
            system, root = self._system_and_root
            system.invalidate_cache()
            path = f"{root.rstrip('/')}/{MIRROR_FOLDER}/{name}"
            # Object stores need no folders, and would make a bucket of a mistyped name.
            if writing and not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield system, path
        except Exception as error:  # The backends' errors have no common class.
            # The next request gets a new client. One that gcsfs made while the credentials were
            # briefly missing would stay anonymous.
            vars(self).pop("_system_and_root", None)
            # Their text may quote the URL, so it is left out if the URL has credentials.
            text = str(error).strip().partition("\n")[0][:200] if self._name == self._url else ""
            reason = text or type(error).__name__
            raise Unreachable(f"cannot use the mirror {self} ({reason})") from None


def sync_file(path: Path) -> None:
    """Wait until the file's content is on the disk."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


@dataclasses.dataclass(frozen=True)
class Index:
    """The content of index.json, apart from the digest that protects it."""

    holds: str  # see HOLDS_RUN and HOLDS_SWEEP
    folders: dict[str, Contents]  # by ROOT, or by a trial's name
    sizes: dict[str, int]  # of the objects, by digest
    edits: list[str] = field(default_factory=list)  # the ids of the sweep's edits that it reflects

    def used_objects(self) -> set[str]:
        """Return the digests of all files that the index lists."""
        return _digests_in(self.folders)

    def invalid_entries(self) -> list[str]:
        """Return the names and digests that no run or sweep could have. Restoring one of them
        could write outside the folder."""
        has_trials = self.holds.startswith(HOLDS_SWEEP)
        trials = [name for name in self.folders if name != ROOT]
        paths = [path for contents in self.folders.values() for path in contents]
        return [
            *(name for name in trials if not (has_trials and is_trial_name(name))),
            *(path for path in paths if not is_mirrored_file(path)),
            *(
                digest
                for digest in self.used_objects()
                if not (_DIGEST.fullmatch(digest) and self.sizes.get(digest, -1) >= 0)
            ),
        ]


def _digests_in(folders: dict[str, Contents]) -> set[str]:
    return {digest for contents in folders.values() for digest in contents.values()}


class ObjectStore:
    """A mirror's index and objects. The attributes are as of the last `read` or `publish`."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.index = Index("", {}, {})
        self.objects: set[str] = set()  # the digests of those that are intact, as far as is known
        self._true_sizes: dict[str, int] = {}  # of each object whose upload was completed
        self._listed_sizes: dict[str, int] = {}  # of the objects that are there, complete or not
        self._damaged: set[str] = set()
        self._has_index = False

    def read(self) -> None:
        """Read the index, and find out which objects are there in their full size."""
        copies = (self._parse_index(self.remote.read(name)) for name in INDEX_FILES)
        index = next(filter(None, copies), None)
        listed = self.remote.sizes("objects").items()
        self._listed_sizes = {name: size for name, size in listed if _DIGEST.fullmatch(name)}
        if not index and self._has_index:  # as when a disk is unmounted, and leaves a bare folder
            raise Unreachable(f"the mirror {self.remote} has lost its index, or is not mounted")
        if not index and (self._listed_sizes or self.remote.sizes("").keys() & INDEX_FILES):
            raise InputError(
                f"the mirror {self.remote} has no intact index; restore "
                f"{MIRROR_FOLDER}/{INDEX_FILES[0]} from a copy, or use another mirror"
            )
        self._has_index = bool(index)
        self.index = index or Index("", {}, {})
        self._true_sizes |= self.index.sizes
        complete = self._listed_sizes.items() & self._true_sizes.items()
        self.objects = {digest for digest, _ in complete} - self._damaged

    def create_if_new(self) -> bool:
        """Write an empty index if there is none, which tests write access before any object is
        sent. Return True if the mirror was new."""
        if is_new := not self._has_index:
            self.publish("", {}, [])
        return is_new

    def send(self, source: Path, digest: str) -> None:
        """Upload a file under its digest. It is part of the mirror only once `publish` lists it."""
        self.remote.put(source, f"objects/{digest}")
        self._true_sizes[digest] = source.stat().st_size
        self._damaged.discard(digest)
        self.objects.add(digest)

    def fetch(self, digest: str, target: Path) -> bool:
        """Download an object. Return False, and leave no file, if it is missing or damaged."""
        if self.remote.get(f"objects/{digest}", target) and digests.digest_file(target) == digest:
            return True
        target.unlink(missing_ok=True)
        self._damaged.add(digest)
        return False

    def publish(self, holds: str, folders: dict[str, Contents], edits: list[str]) -> None:
        """Replace the index, which changes the whole mirror in one step.

        `holds` is "a run" or "the sweep NAME". `folders` has each folder's digests by path. `edits`
        has the ids of the sweep's removals and renames that `folders` already reflects.
        """
        sizes = {digest: self._true_sizes[digest] for digest in _digests_in(folders)}
        index = Index(holds, folders, sizes, edits)
        content = {"format_version": FORMAT_VERSION, **vars(index)}
        text = json.dumps(content | {"sha256": digests.digest_json(content)}, sort_keys=True)
        for name in INDEX_FILES:
            self.remote.write(name, text.encode())
        self.index, self._has_index = index, True

    def delete_unused(self) -> None:
        """Delete the objects that the index does not name."""
        for digest in self._listed_sizes.keys() - self.index.used_objects():
            self.objects.discard(digest)
            self._true_sizes.pop(digest, None)
            self.remote.delete(f"objects/{digest}")

    def _parse_index(self, text: bytes | None) -> Index | None:
        """Return the index, or None if it is missing or damaged. Refuse an intact one that has
        another format version or names files that jaxmt does not write."""
        try:
            content = json.loads(text or b"")
            if content.pop("sha256") != digests.digest_json(content):
                return None
            version = content["format_version"]
            index = msgspec.convert(content, Index) if version == FORMAT_VERSION else None
        except (ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError):
            return None
        if not index:
            raise InputError(
                f"the mirror {self.remote} has format version {version}, and this jaxmt reads "
                f"version {FORMAT_VERSION}; upgrade jaxmt, or use another mirror"
            )
        if invalid := index.invalid_entries():
            raise InputError(
                f"the index of the mirror {self.remote} names {invalid[0]!r}, which is no part of "
                "a run or sweep; use another mirror"
            )
        return index
