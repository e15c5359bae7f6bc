"""Reading and writing a file through the compression that its extension names."""

import bz2
import contextlib
import functools
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from jaxmt.runtime.errors import InputError
from jaxmt.text.file_formats import quote_first_few

STREAM = Path("-")  # standard input or output
CODECS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SUFFIXES = (*CODECS, ".zip")
# A file that unpacks to over MAX_RATIO times its size is refused, unless that is within FREE_BYTES.
# Real text compresses to about a third, and XML to a twentieth.
MAX_RATIO = 200
FREE_BYTES = 64 * 2**20
# What the libraries raise for a damaged file. RuntimeError is for an encrypted or unsupported zip.
DAMAGE_ERRORS = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError
# The names of a zip's members that describe its data, or that an operating system has added.
_NOT_DATA = re.compile(
    r"_?(about|read_?me|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?"
    r"|\..*|.*\.(md|pdf|bib)|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def find(name: str) -> Path | None:
    """Return the path of the file with that name, plain or with a compression's suffix, or None."""
    paths = (Path(name + suffix) for suffix in ("", *SUFFIXES))
    return next((path for path in paths if path.exists()), None)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def members(path: Path) -> list[str]:
    """Return the names of the files in a zip."""
    with zipfile.ZipFile(path) as archive:
        return [x.filename for x in archive.infolist() if not x.is_dir()]


def data_members(path: Path) -> list[str]:
    """Return the members of a zip that could be its data: all but a README, a licence and such."""
    every = members(path)
    data = [name for name in every if not _NOT_DATA.fullmatch(PurePosixPath(name).name)]
    return data or every


def inner_name(path: Path) -> str:
    """Return the name of what `reading` gives: deu.txt for deu.txt.gz, or for a zip that holds it.
    A zip in which several members could be the data is refused."""
    if not is_zip(path):
        return path.stem if path.suffix.lower() in CODECS else path.name
    if not (found := data_members(path)):
        raise InputError(f"{path} holds no file")
    if found[1:]:
        raise InputError(
            f"{path} has several files that could be the data: {quote_first_few(found)}; unpack it "
            "and name the one to read"
        )
    return found[0]


@contextlib.contextmanager
def reading(path: Path, member: str = "") -> Iterator[Any]:
    """Open a stream of the file's unpacked bytes, refusing a file that would unpack to an
    implausible size. From a zip it reads `member` or, by default, the one member that is data."""
    if path.suffix.lower() in CODECS and path.is_file():
        _check_unpacked_size(path, path.stat().st_mtime_ns)
    with _unpacking(path, member) as stream:
        yield stream


def head(path: Path, member: str = "") -> bytes:
    """Return the first kilobyte of the unpacked bytes, without unpacking the rest."""
    with _unpacking(path, member) as stream:
        return stream.read(1024)


@contextlib.contextmanager
def _unpacking(path: Path, member: str) -> Iterator[Any]:
    """Open a stream as `reading` does, but without first measuring a .gz, .bz2 or .xz file."""
    if path == STREAM:
        yield sys.stdin.buffer
    elif is_zip(path):
        with zipfile.ZipFile(path) as archive:
            chosen = archive.getinfo(member or inner_name(path))
            _check_size(path, chosen.file_size)  # the library reads no more than is declared
            with archive.open(chosen) as stream:
                yield stream
    else:
        with CODECS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream


@contextlib.contextmanager
def packing(stream: BinaryIO, path: Path) -> Iterator[Any]:
    """Wrap `stream` so that what is written is compressed as the extension of `path` demands."""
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


@functools.cache
def _check_unpacked_size(path: Path, modified: int) -> None:
    """Refuse a .gz, .bz2 or .xz file that unpacks past the limit. They do not declare their size,
    so the file is unpacked once, which is far quicker than reading its lines. `modified` only keys
    the cache."""
    size = 0
    with CODECS[path.suffix.lower()](path, "rb") as stream:
        while block := stream.read(2**20):
            _check_size(path, size := size + len(block))


def _check_size(path: Path, size: int) -> None:
    """Refuse a compressed file if `size` unpacked bytes are past the limit for it."""
    if size > max(FREE_BYTES, MAX_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks past the limit of {MAX_RATIO} times its size and "
            f"{FREE_BYTES >> 20} MiB; if it is really text, unpack it yourself"
        )
