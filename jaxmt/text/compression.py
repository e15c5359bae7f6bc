"""Reading and writing a file through the compression that its extension names."""

import bz2
import contextlib
import functools
import gzip
import logging
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxmt.system.errors import InputError

STREAM = Path("-")  # standard input or output
CODECS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SUFFIXES = (*CODECS, ".zip")
# Text packs to a third or, as XML, a twentieth. A small file may unpack to FREE_BYTES anyway.
MAX_RATIO = 200
FREE_BYTES = 64 * 2**20
# What the libraries raise for a damaged file. A zip's encryption or unknown method is the last.
DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError

log = logging.getLogger(__name__)


def find(name: str) -> Path | None:
    """The file of that name, plain or compressed."""
    paths = (Path(name + suffix) for suffix in ("", *SUFFIXES))
    return next((path for path in paths if path.exists()), None)


def inner_name(path: Path) -> str:
    """The name of what `reading` gives: deu.txt for deu.txt.gz, or for a zip that holds it."""
    if path.suffix.lower() != ".zip":
        return path.stem if path.suffix.lower() in CODECS else path.name
    with zipfile.ZipFile(path) as archive:
        return _largest(archive, path).filename


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The unpacked bytes. Of a zip, they are its largest member's."""
    suffix = path.suffix.lower()
    if path == STREAM:
        yield sys.stdin.buffer
    elif suffix == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(_largest(archive, path)) as stream:
            yield stream
    else:
        if suffix in CODECS and path.is_file():
            _measure(path, path.stat().st_mtime_ns)
        with CODECS.get(suffix, open)(path, "rb") as stream:
            yield stream


@contextlib.contextmanager
def packing(stream: BinaryIO, path: Path) -> Iterator[Any]:
    """A stream that writes to `stream` in the form that `path` names."""
    if (suffix := path.suffix.lower()) == ".zip":
        with (
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(path.stem, "w", force_zip64=True) as member,
        ):
            yield member
    elif suffix == ".gz":  # or the header would name the temporary file
        with gzip.GzipFile(path.stem, "wb", 6, fileobj=stream, mtime=0) as packed:
            yield packed
    elif suffix in CODECS:
        with CODECS[suffix](stream, "wb") as packed:
            yield packed
    else:
        yield stream


def _largest(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    if not (members := [x for x in archive.infolist() if not x.is_dir()]):
        raise InputError(f"{path} holds no file")
    member = max(members, key=lambda x: x.file_size)
    _check_size(path, member.file_size)  # the library reads no more than is declared
    _announce(path, member.filename)
    return member


@functools.cache
def _announce(path: Path, member: str) -> None:
    log.info("Reading %r, the largest file in %s", member, path.name)


@functools.cache
def _measure(path: Path, version: int) -> None:
    """These formats do not declare their size, and unpacking is far quicker than reading lines."""
    size = 0
    with CODECS[path.suffix.lower()](path, "rb") as stream:
        while block := stream.read(2**20):
            _check_size(path, size := size + len(block))


def _check_size(path: Path, size: int) -> None:
    if size > max(FREE_BYTES, MAX_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks past the limit of {MAX_RATIO} times its size and "
            f"{FREE_BYTES >> 20} MiB; if it is really text, unpack it yourself"
        )
