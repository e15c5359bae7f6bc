"""What jaxmt changes in TFDS's downloading, which has no settings for any of it.

TFDS waits for ever, starts a broken download from nothing, and imports TensorFlow only once it has
an archive to unpack. It still names, checks and keeps the files, so other programs find them."""

import collections
import contextlib
import functools
import hashlib
import importlib
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import requests
from tensorflow_datasets.core.download import download_manager, downloader, resource
from tensorflow_datasets.core.utils.lazy_imports_utils import tree

from jaxmt.data.corpora import fetching
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

# For URLs that TFDS still opens itself. Its default of ten stalls an offline machine for minutes.
RETRIES = 2


@contextlib.contextmanager
def taken_over(parts: Path) -> Iterator[None]:
    """Patch TFDS's downloader. Partial downloads go in `parts`, which the caller must lock."""
    manager_class = download_manager.DownloadManager
    unpack, download = manager_class.download_and_extract, manager_class._download
    open_url = downloader._open_with_requests
    published: dict[str, Any] = {}
    turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)

    def unpack_if_possible(manager: Any, url_or_urls: Any) -> Any:
        if any(_must_be_unpacked(manager, each) for each in tree.flatten(url_or_urls)):
            importlib.import_module("tensorflow")
        return unpack(manager, url_or_urls)

    def download_noting_checksum(manager: Any, item: Any) -> Any:
        published[item.url] = manager._url_infos.get(item.url)
        return download(manager, item)

    @contextlib.contextmanager
    def open_resuming(url: str, verify: bool = True) -> Iterator[Any]:
        if downloader._DRIVE_URL.match(url):  # it has a page to be confirmed first
            opened = open_url(url, verify=verify)
        else:
            opened = _fetched(url, parts, published.get(url), verify)
        with turns[url], opened as answer:
            yield answer

    request = functools.partialmethod(requests.Session.request, timeout=fetching.SILENCE_SECONDS)
    with (
        mock.patch.object(manager_class, "download_and_extract", unpack_if_possible),
        mock.patch.object(manager_class, "_download", download_noting_checksum),
        mock.patch.object(downloader, "_open_with_requests", open_resuming),
        mock.patch.object(downloader, "MAX_RETRIES", RETRIES, create=True),
        mock.patch.object(requests.Session, "request", request),
    ):
        yield


def _must_be_unpacked(manager: Any, item: Any) -> bool:
    """Whether this URL or resource is an archive that TFDS has not unpacked before."""
    url = item if isinstance(item, str) else item.url
    info = manager._url_infos.get(url)
    name = (info and info.filename) or urllib.parse.urlparse(url).path
    method = getattr(item, "_extract_method", None) or resource.guess_extract_method(name)
    if method == resource.ExtractMethod.NO_EXTRACT:
        return False
    # An archive keeps its own name if the user put it into TFDS's `manual` folder.
    stored = resource.get_dl_fname(url, info and info.checksum), Path(name).name
    return not any((manager._extract_dir / f"{method.name}.{each}").exists() for each in stored)


@contextlib.contextmanager
def _fetched(
    url: str, parts: Path, info: Any, verify: bool
) -> Iterator[tuple[requests.Response, Iterator[bytes]]]:
    """A finished download in the form in which TFDS reads a connection."""

    def check(path: Path) -> None:
        if (found := files.sha256(path)) != info.checksum:
            raise InputError(
                f"{url} is not the published file: SHA-256 {found}, not {info.checksum}"
            )

    parts.mkdir(parents=True, exist_ok=True)
    part = parts / f"{hashlib.sha256(url.encode()).hexdigest()}.part"
    response = fetching.fetch(url, part, check if info else None, verify=verify, decode=True)
    with part.open("rb") as stream:
        yield response, iter(functools.partial(stream.read, 2**20), b"")
    part.unlink()
