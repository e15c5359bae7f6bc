"""The few things that a mirror asks of a file system, through fsspec.

Nothing at the URL is read, written or deleted outside the folder jaxmt-mirror.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.paths import expanded
from jaxmt.store.ownership.names import MIRROR_FOLDER

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


class Unreachable(OSError):
    """The mirror did not answer, or refused."""


class Remote:
    """Making one checks the URL and contacts nothing. As a string it has no credentials."""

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
            raise InputError(f"fsspec knows no {protocol}://, so it cannot be a mirror") from None
        except ImportError as error:
            extra = f" (jaxmt's extra [{_EXTRAS[protocol]}])" if protocol in _EXTRAS else ""
            raise InputError(f"a mirror at {protocol}:// lacks a package: {error}{extra}") from None
        self.path = expanded(place).resolve() if is_local else None
        self._url = str(self.path or text)
        public = re.sub(r"^([^/]*:.*|[^/]*)@|\?.*", "", place)
        self._name = str(self.path or f"{protocol}://{public}")

    def __str__(self) -> str:
        return self._name

    def read(self, name: str) -> bytes | None:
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
        with self._using(folder) as (system, path), contextlib.suppress(FileNotFoundError):
            found = system.ls(path, detail=True)
            return {x["name"].rpartition("/")[2]: x["size"] for x in found if x["type"] == "file"}
        return {}

    def put(self, source: Path, name: str) -> None:
        with self._using(name, writing=True) as (system, path):
            system.put_file(str(source), path)
            if self.path:
                sync_file(Path(path))
                files.sync_folder(Path(path).parent)

    def get(self, name: str, target: Path) -> bool:
        """False if the mirror has no such file."""
        with self._using(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.get_file(path, str(target))
            return True
        return False

    def delete(self, name: str) -> None:
        with self._using(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.rm_file(path)

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        from fsspec import url_to_fs

        return url_to_fs(self._url, skip_instance_cache=True)

    @contextlib.contextmanager
    def _using(self, name: str, writing: bool = False) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._opened
            system.invalidate_cache()
            path = f"{root.rstrip('/')}/{MIRROR_FOLDER}/{name}"
            # Object stores need no folders, and would make a bucket of a mistyped name.
            if writing and not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield system, path
        except Exception as error:  # the backends' errors have no common class
            # They may also quote any part of the URL.
            text = str(error).strip().partition("\n")[0][:200] if self._name == self._url else ""
            reason = text or type(error).__name__
            raise Unreachable(f"cannot use the mirror {self} ({reason})") from None


def sync_file(path: Path) -> None:
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())
