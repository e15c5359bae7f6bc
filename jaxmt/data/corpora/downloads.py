"""Finding a named corpus's files on disk, or fetching them."""

import hashlib
import logging
import os
import ssl
from collections.abc import Sequence
from pathlib import Path

from jaxmt.data.cache import locked, use
from jaxmt.runtime import cache_use, files, paths
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression
from jaxmt.text.lines import Text, checksum_line

log = logging.getLogger(__name__)


def locate(name: str, url: str, sha256: str) -> Path:
    """The file `name` under `$JAXMT_DATA_DIR`, else in the cache, to which it is downloaded.
    There it may also be packed, as `name`.gz. The checksum of a text is with LF line ends."""
    cached = files.cache_folder() / "data" / name
    folder = paths.from_environment("JAXMT_DATA_DIR")
    for path in [folder / name, folder / f"{name}.gz"] if folder else []:
        if path.is_file() and path != cached:
            content = path.read_bytes() if path.name == cached.name else _unpacked(path)
            _verify(content, sha256, str(path), name)
            return path

    if cache_use.is_users_file(cached):
        _verify(cached.read_bytes(), sha256, str(cached), name)
        return cached
    use(cached)
    if not _is_published(cached, sha256):
        with locked(cached):
            if not _is_published(cached, sha256):
                if cached.is_file():
                    log.warning("%s is damaged, so it is downloaded anew", cached)
                _download(name, url, sha256, cached)
    return cached


def _is_published(path: Path, sha256: str) -> bool:
    try:
        _verify(path.read_bytes(), sha256, str(path), path.name)
    except (OSError, InputError):
        return False
    return True


def supplied(names: Sequence[str], origin: str) -> Path:
    """The first of these that is under `$JAXMT_DATA_DIR`, for a corpus that is not downloaded."""
    folder = paths.from_environment("JAXMT_DATA_DIR")
    found = (compression.find(os.path.join(folder, name)) for name in names) if folder else ()
    if not (path := next(filter(None, found), None)):
        raise InputError(
            f"no {names[0]} under JAXMT_DATA_DIR (now {folder or 'unset'}). It comes from {origin}"
        )
    return path


def _download(name: str, url: str, sha256: str, cached: Path) -> None:
    from jaxmt.data.corpora import fetching

    def check(path: Path) -> None:
        _verify(path.read_bytes(), sha256, url, name)

    log.info("Downloading %s", url)
    part = cached.with_name(f"{cached.name}.part")
    try:
        fetching.fetch(url, part, check, verify=_certificates())
    except fetching.DownloadError as error:
        folder = paths.from_environment("JAXMT_DATA_DIR")
        raise InputError(
            f"{error}. To do without a download, save it as {name} under a folder, and set "
            f"JAXMT_DATA_DIR to that folder (it is now {folder or 'unset'})"
        ) from None
    part.replace(cached)


def _certificates() -> str | bool:
    """The system's CA certificates, which include any proxy's. Requests would use only its own."""
    system = ssl.get_default_verify_paths()
    if "SSL_CERT_DIR" in os.environ and "SSL_CERT_FILE" not in os.environ:
        return system.capath or system.cafile or True
    return system.cafile or system.capath or True


def _unpacked(path: Path) -> bytes:
    return b"".join(map(checksum_line, Text.file(path)))


def _verify(content: bytes, expected: str, origin: str, name: str) -> None:
    content = content if name.endswith(".gz") else content.replace(b"\r\n", b"\n")
    if (found := hashlib.sha256(content).hexdigest()) != expected:
        raise InputError(f"{origin} is not the published file: SHA-256 {found}, not {expected}")
