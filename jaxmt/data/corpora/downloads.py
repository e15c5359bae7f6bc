"""Finding a named corpus's files on disk, or fetching them."""

import contextlib
import logging
import os
import ssl
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data.cache import claim_entry, locked
from jaxmt.runtime import disk_cache, files
from jaxmt.runtime.digests import digest_bytes
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression
from jaxmt.text.lines import Text, checksum_line

log = logging.getLogger(__name__)


def locate(name: str, url: str, sha256: str, *, member: str = "", other_sha256: str = "") -> Path:
    """Return the published file `name`, after checking it against `sha256`.

    It is looked for under `$JAXMT_DATA_DIR`, where it may also be compressed as `name`.gz.
    Otherwise it is downloaded from `url` into the cache folder, unless an intact copy is there
    already. If `member` is given, `url` is a tar archive, and holds the file under that name. A
    copy under `$JAXMT_DATA_DIR` may also have the checksum `other_sha256`.
    """
    cached = files.cache_folder() / "data" / name
    folder = files.path_from_environment("JAXMT_DATA_DIR")
    for path in [folder / name, folder / f"{name}.gz"] if folder else []:
        if path.is_file() and path != cached:
            content = path.read_bytes() if path.name == cached.name else _unpacked_text(path)
            _check_checksum(content, sha256, str(path), name, other_sha256)
            return path

    if disk_cache.is_users_file(cached):
        _check_checksum(cached.read_bytes(), sha256, str(cached), name)
        return cached
    claim_entry(cached)
    if not _has_checksum(cached, sha256):
        with locked(cached):
            if not _has_checksum(cached, sha256):
                if cached.is_file():
                    log.warning("%s is damaged, so it is downloaded anew", cached)
                _download(name, url, member, sha256, cached)
    return cached


def _has_checksum(path: Path, sha256: str) -> bool:
    """Return True if the file can be read and has this SHA-256."""
    try:
        _check_checksum(path.read_bytes(), sha256, str(path), path.name)
    except (OSError, InputError):
        return False
    return True


def find_supplied(names: Sequence[str], origin: str) -> Path:
    """Return the first of these files that is under `$JAXMT_DATA_DIR`, for a corpus that jaxmt does
    not download. If none is, the error names `origin` as the place to get it."""
    folder = files.path_from_environment("JAXMT_DATA_DIR")
    found = (compression.find(os.path.join(folder, name)) for name in names) if folder else ()
    if not (path := next(filter(None, found), None)):
        raise InputError(
            f"no {names[0]} under JAXMT_DATA_DIR (now {folder or 'unset'}). It comes from {origin}"
        )
    return path


def _download(name: str, url: str, member: str, sha256: str, cached: Path) -> None:
    """Download the published file `name` from `url` to the path `cached`, and check it."""
    from jaxmt.data.corpora import fetching

    def content(path: Path) -> bytes:
        return _read_member(path, member, url) if member else path.read_bytes()

    def check(path: Path) -> None:
        _check_checksum(content(path), sha256, url, name)

    log.info("Downloading %s", url)
    part = cached.with_name(f"{cached.name}.part")
    try:
        fetching.fetch(url, part, check, verify=_certificates())
    except fetching.DownloadError as error:
        folder = files.path_from_environment("JAXMT_DATA_DIR")
        wanted = f"its file {member}" if member else "it"
        raise InputError(
            f"{error}. To do without a download, save {wanted} as {name} under a folder, and set "
            f"JAXMT_DATA_DIR to that folder (it is now {folder or 'unset'})"
        ) from None
    if member:
        files.write_bytes(cached, content(part))
        part.unlink()
    else:
        part.replace(cached)


def _read_member(archive: Path, member: str, origin: str) -> bytes:
    """Return the content of the file `member` in a tar archive that came from `origin`."""
    unreadable = tarfile.TarError, KeyError, EOFError, zlib.error
    with contextlib.suppress(*unreadable), tarfile.open(archive) as opened:
        if file := opened.extractfile(member):
            return file.read()
    raise InputError(f"{origin} is not the published archive: {member} cannot be read from it")


def _certificates() -> str | bool:
    """Return the path of the system's CA certificates, which include any proxy's, or True to use
    those that come with Requests if the system has none."""
    system = ssl.get_default_verify_paths()
    if "SSL_CERT_DIR" in os.environ and "SSL_CERT_FILE" not in os.environ:
        return system.capath or system.cafile or True
    return system.cafile or system.capath or True


def _unpacked_text(path: Path) -> bytes:
    """Return a compressed text file's content, with LF line ends."""
    return b"".join(map(checksum_line, Text.file(path)))


def _check_checksum(content: bytes, expected: str, origin: str, name: str, other: str = "") -> None:
    """Refuse content whose SHA-256 is neither `expected` nor `other`. Unless `name` ends in .gz,
    the content is text, and CRLF counts as LF."""
    content = content if name.endswith(".gz") else content.replace(b"\r\n", b"\n")
    if (found := digest_bytes(content)) not in (expected, other):
        raise InputError(
            f"{origin} is not the published file: SHA-256 {found}, not {expected}. Get an "
            f"unchanged copy of {name}"
        )
