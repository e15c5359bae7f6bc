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
    """Return the path `name` if it exists, or else `name` plus .gz, .bz2, .xz or .zip, or None."""
    paths = (Path(name + suffix) for suffix in ("", *SUFFIXES))
    return next((path for path in paths if path.exists()), None)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def members(path: Path) -> list[str]:
    """Return the names of the files in a zip."""
    with zipfile.ZipFile(path) as archive:
        return [x.filename for x in archive.infolist() if not x.is_dir()]


def data_members(path: Path) -> list[str]:
    """Return the names of the files in a zip, apart from a README, a licence and the like. If that
    leaves none, return them all."""
    every = members(path)
    data = [name for name in every if not _NOT_DATA.fullmatch(PurePosixPath(name).name)]
    return data or every


def inner_name(path: Path) -> str:
    """Return the name of the file inside a compressed file, such as deu.txt for deu.txt.gz. A plain
    file gives its own name. A zip must hold exactly one file that could be the data."""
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
    """Open a file for reading bytes, decompressing it as its extension says.

    `member` is the file to read within a zip, by default its one data file. A file that would
    unpack to an implausible size is refused.
    """
    if path.suffix.lower() in CODECS and path.is_file():
        _check_unpacked_size(path, path.stat().st_mtime_ns)
    with _unpacking(path, member) as stream:
        yield stream


def head(path: Path, member: str = "") -> bytes:
    """Return a file's first kilobyte after decompression. `member` is the file to read in a zip."""
    with _unpacking(path, member) as stream:
        return stream.read(1024)


@contextlib.contextmanager
def _unpacking(path: Path, member: str) -> Iterator[Any]:
    """Open a file, or standard input for "-", as a stream of decompressed bytes. `member` is the
    file to read within a zip. Only a zip has its size checked here."""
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
    elif suffix == ".gz":  # give the name, or gzip's header would name the temporary file
        with gzip.GzipFile(path.stem, "wb", 6, fileobj=stream, mtime=0) as packed:
            yield packed
    elif suffix in CODECS:
        with CODECS[suffix](stream, "wb") as packed:
            yield packed
    else:
        yield stream


@functools.cache
def _check_unpacked_size(path: Path, modified: int) -> None:
    """Refuse a .gz, .bz2 or .xz file that unpacks to an implausible size.

    These formats do not declare their size, so the file is unpacked to measure it. The check is
    remembered, and is repeated only if the modification time `modified` changes.
    """
    size = 0
    with CODECS[path.suffix.lower()](path, "rb") as stream:
        while block := stream.read(2**20):
            _check_size(path, size := size + len(block))


def _check_size(path: Path, size: int) -> None:
    """Refuse a compressed file if its unpacked `size` in bytes exceeds both `FREE_BYTES` and
    `MAX_RATIO` times its size on disk."""
    if size > max(FREE_BYTES, MAX_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks past the limit of {MAX_RATIO} times its size and "
            f"{FREE_BYTES >> 20} MiB; if it is really text, unpack it yourself"
        )
