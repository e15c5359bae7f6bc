"""Downloading one URL into a file, resuming after a broken connection or a killed process.

Requests speaks HTTP, and urllib3's `Retry` counts and spaces the attempts. Neither resumes a body
that broke off, so this module asks for the rest with a `Range` header.
"""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
# Until a byte has come the machine may be offline, so the pauses add up to 3 seconds. Afterwards
# they add up to 91, and start afresh whenever the file has grown.
RETRIES_AT_FIRST = urllib3.Retry(total=3, backoff_factor=0.5)
RETRIES_UNDER_WAY = urllib3.Retry(total=8, backoff_factor=0.5, backoff_max=30)
TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}
BLOCK_BYTES = 2**14

log = logging.getLogger(__name__)


class DownloadError(InputError):
    """The server cannot be reached, or does not give the file."""


class _TryAgain(Exception):
    """An unusable response, after which a retry may succeed."""


def fetch(
    url: str, part: Path, check: Callable[[Path], None], *, verify: bool | str = True
) -> None:
    """Download `url` into the partial file `part`, resuming where an earlier call stopped.

    `check` must raise `InputError` if the finished file has the wrong content. If the transfer may
    be to blame, the file is then fetched once more. `verify` is a path to CA certificates, or True
    for Requests' own. The caller keeps other processes away from `part`, and moves or deletes it
    afterwards.
    """
    transfer = _Transfer(url, part, verify)
    for is_last_try in False, True:
        transfer.complete()
        try:
            check(part)
            break
        except InputError:
            transfer.discard()
            if is_last_try or not transfer.may_be_damaged:
                raise
            log.warning("%s arrived damaged; downloading it anew", url)
    transfer.version_file.unlink(missing_ok=True)


class _Transfer:
    """One resumable download. `version_file` records which version of the server's file `part`
    holds the beginning of, so that two versions are never joined."""

    def __init__(self, url: str, part: Path, verify: bool | str) -> None:
        self.url, self.part, self.verify = url, part, verify
        self.version_file = part.with_name(f"{part.name}.edition")
        # Whether a wrong checksum may be the transfer's fault: it was resumed, or had no length.
        self.may_be_damaged = False
        self.reached = 0  # the most bytes that the file has had

    def discard(self) -> None:
        """Delete what has been downloaded so far."""
        self.version_file.unlink(missing_ok=True)
        self.part.unlink(missing_ok=True)

    def complete(self) -> None:
        """Repeat attempts until the file is whole, or raise `DownloadError` when the retries run
        out."""
        retry, self.reached = RETRIES_AT_FIRST, 0
        while True:
            before = self.reached
            try:
                return self._attempt()
            except (requests.RequestException, urllib3.exceptions.HTTPError, _TryAgain) as error:
                if self.reached > before:
                    retry = RETRIES_UNDER_WAY
                # The system has itself retried the connection throughout the time-out.
                unreachable = isinstance(error, requests.ConnectTimeout) and not self.reached
                if unreachable or not retry.total:
                    raise self._failure(_root_cause(error)) from None
                if self.reached:
                    log.warning("%s: %s; trying again", self.url, _root_cause(error))
            retry = retry.increment()
            retry.sleep()

    def _attempt(self) -> None:
        """Make one request for the rest of the file, and write what arrives."""
        held = self.part.stat().st_size if self.part.exists() and self.version_file.exists() else 0
        # Ask for the last byte again, since a range that starts at the file's end is refused.
        start = max(held - 1, 0)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with requests.get(
            self.url,
            headers=headers,
            stream=True,
            timeout=(CONNECT_SECONDS, SILENCE_SECONDS),
            verify=self.verify,
        ) as response:
            status = f"HTTP {response.status_code} {response.reason}"
            if response.status_code in TEMPORARY_STATUSES:
                raise _TryAgain(status)
            if response.status_code == 200:
                start = 0
                self.discard()
                files.write_text(self.version_file, _file_version(response))
            elif not start or response.status_code not in (206, 416):
                raise self._failure(status)
            elif not self._continues(response, start):
                self.discard()
                raise _TryAgain("the file has changed")
            self._receive(response, start)

    def _continues(self, response: requests.Response, start: int) -> bool:
        """Return True if the response can be appended to the partial download: it starts at byte
        `start`, and the server's file has not changed since the download began."""
        fits = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        return fits and self.version_file.read_bytes() == _file_version(response).encode()

    def _receive(self, response: requests.Response, start: int) -> None:
        """Write the response's body into the file from byte `start`, showing a progress bar."""
        size = _total_size(response)
        self.may_be_damaged = start > 0 or size is None
        bar = tqdm(
            total=size, initial=start, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        )
        with bar, files.naming(self.part), self.part.open("r+b" if start else "wb") as stream:
            stream.seek(start)
            for block in response.raw.stream(BLOCK_BYTES, decode_content=False):
                stream.write(block)
                bar.update(len(block))
                self.reached = max(self.reached, stream.tell())
            if size is not None and stream.tell() < size:
                raise _TryAgain("the server sent only a part")
            stream.flush()
            os.fsync(stream.fileno())

    def _failure(self, reason: str) -> DownloadError:
        """Return the error for giving up on the download, and delete the partial file unless it can
        be resumed."""
        held = self.part.stat().st_size if self.part.exists() else 0
        if not (held and self.version_file.exists()):
            self.discard()
            return DownloadError(f"cannot download {self.url}: {reason}")
        return DownloadError(
            f"cannot download {self.url}: {reason}. "
            f"The {held:,} bytes so far are kept for when you repeat the command"
        )


def _total_size(response: requests.Response) -> int | None:
    """Return the size of the whole file, or None if the server does not give it."""
    header = "Content-Length" if response.status_code == 200 else "Content-Range"
    found = re.fullmatch(r"(?:bytes \d+-\d+/)?(\d+)", response.headers.get(header, ""))
    return int(found[1]) if found else None


def _file_version(response: requests.Response) -> str:
    """Return a string that identifies the version of the server's file: its size, and its ETag or
    date. It is compared on resuming, since a server may ignore `If-Range`."""
    validator = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return f"{_total_size(response)} {validator}"


def _root_cause(error: BaseException) -> str:
    """Return the innermost error's text, such as "Connection refused", without the libraries'
    wrappers."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    if isinstance(error, urllib3.exceptions.IncompleteRead):
        return "the connection broke off"
    return " ".join(str(getattr(error, "strerror", None) or error).split())
