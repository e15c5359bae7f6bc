"""Fetching one URL into a file, over as many connections and processes as it takes.

Requests speaks HTTP, and urllib3's `Retry` counts and spaces the attempts. Neither goes on with a
body that broke off, so this asks for the rest with `Range`."""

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
AT_FIRST = urllib3.Retry(total=3, backoff_factor=0.5)
UNDER_WAY = urllib3.Retry(total=8, backoff_factor=0.5, backoff_max=30)
PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
BLOCK_BYTES = 2**14

log = logging.getLogger(__name__)


class DownloadError(InputError):
    """The server cannot be reached, or does not give the file."""


class _TryAgain(Exception):
    """An unusable response, after which a retry may succeed."""


def fetch(
    url: str,
    part: Path,
    check: Callable[[Path], None] | None,
    *,
    verify: bool | str = True,
    decode: bool = False,
) -> requests.Response:
    """Completes `part`, which an earlier call may have begun, and returns the last response. The
    caller keeps other processes away from the file, and removes it afterwards.

    `check` raises `InputError` for the wrong content. `verify` is as in Requests, and `decode`
    undoes a `Content-Encoding`."""
    transfer = _Transfer(url, part, check is not None, verify, decode)
    for last in False, True:
        response = transfer.complete()
        try:
            if check:
                check(part)
            break
        except InputError:
            transfer.discard()
            if last or not transfer.doubtful:
                raise
            log.warning("%s arrived damaged; downloading it anew", url)
    transfer.note.unlink(missing_ok=True)
    return response


class _Transfer:
    """One resumable download. The file `note` records which version of the file `part` holds."""

    def __init__(
        self, url: str, part: Path, checked: bool, verify: bool | str, decode: bool
    ) -> None:
        self.url, self.part, self.note = url, part, part.with_name(f"{part.name}.edition")
        self.checked, self.verify, self.decode = checked, verify, decode
        # Whether a wrong checksum may be the transfer's fault: it was in pieces or had no length.
        self.doubtful = False
        self.reached = 0

    def discard(self) -> None:
        self.note.unlink(missing_ok=True)
        self.part.unlink(missing_ok=True)

    def complete(self) -> requests.Response:
        retry, self.reached = AT_FIRST, 0
        while True:
            before = self.reached
            try:
                return self._attempt()
            except (requests.RequestException, urllib3.exceptions.HTTPError, _TryAgain) as error:
                if self.reached > before:
                    retry = UNDER_WAY
                # The system has been repeating its call for all of the time-out.
                unreachable = isinstance(error, requests.ConnectTimeout) and not self.reached
                if unreachable or not retry.total:
                    raise self._failure(_reason(error)) from None
                if self.reached:
                    log.warning("%s: %s; trying again", self.url, _reason(error))
            retry = retry.increment()
            retry.sleep()

    def _attempt(self) -> requests.Response:
        held = self.part.stat().st_size if self.part.exists() and self.note.exists() else 0
        # One byte again, since the range after a whole file would be refused.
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
            if response.status_code in PASSING_STATUSES:
                raise _TryAgain(status)
            if response.status_code == 200:
                start = 0
                self._begin(response)
            elif not start or response.status_code not in (206, 416):
                raise self._failure(status)
            elif not self._continues(response, start):
                self.discard()
                raise _TryAgain("the file has changed")
            self._receive(response, start)
        return response

    def _begin(self, response: requests.Response) -> None:
        """Start afresh. Allow resuming only if a change is detectable and nothing is decoded."""
        self.discard()
        told_apart = self.checked or _validator(response)
        if told_apart and not self._decodes(response):
            files.write_text(self.note, _edition(response))

    def _continues(self, response: requests.Response, start: int) -> bool:
        fits = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        return fits and self.note.read_bytes() == _edition(response).encode()

    def _decodes(self, response: requests.Response) -> bool:
        return self.decode and response.headers.get("Content-Encoding", "identity") != "identity"

    def _receive(self, response: requests.Response, start: int) -> None:
        size = None if self._decodes(response) else _size(response)
        self.doubtful = start > 0 or size is None
        bar = tqdm(
            total=size, initial=start, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        )
        with bar, files.naming(self.part), self.part.open("r+b" if start else "wb") as stream:
            stream.seek(start)
            for block in response.raw.stream(BLOCK_BYTES, decode_content=self.decode):
                stream.write(block)
                bar.update(len(block))
                self.reached = max(self.reached, stream.tell())
            if size is not None and stream.tell() < size:
                raise _TryAgain("the server sent only a part")
            stream.flush()
            os.fsync(stream.fileno())

    def _failure(self, reason: str) -> DownloadError:
        held = self.part.stat().st_size if self.part.exists() else 0
        if not (held and self.note.exists()):
            self.discard()
            return DownloadError(f"cannot download {self.url}: {reason}")
        return DownloadError(
            f"cannot download {self.url}: {reason}. "
            f"The {held:,} bytes so far are kept for when you repeat the command"
        )


def _validator(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _size(response: requests.Response) -> int | None:
    """The size of the whole file, if the server gives it."""
    header = "Content-Length" if response.status_code == 200 else "Content-Range"
    found = re.fullmatch(r"(?:bytes \d+-\d+/)?(\d+)", response.headers.get(header, ""))
    return int(found[1]) if found else None


def _edition(response: requests.Response) -> str:
    """The file's size and validator. Compared locally, since a server may ignore `If-Range`."""
    return f"{_size(response)} {_validator(response)}"


def _reason(error: BaseException) -> str:
    """The innermost error, such as `Connection refused`, without the libraries' wrappings."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    if isinstance(error, urllib3.exceptions.IncompleteRead):
        return "the connection broke off"
    return " ".join(str(getattr(error, "strerror", None) or error).split())
