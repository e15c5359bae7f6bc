"""SHA-256 digests in hexadecimal, which name cache entries and tell whether an input has changed.

Digests are stored in run and sweep folders, so the value for a given input must never change.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path


def digest_bytes(content: bytes | memoryview) -> str:
    """Return the digest of bytes, or of a contiguous NumPy array's `data`."""
    return hashlib.sha256(content).hexdigest()


def digest_chunks(chunks: Iterable[bytes]) -> str:
    """Return the digest of the chunks joined together, without holding them all in memory."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def digest_file(path: Path) -> str:
    """Return the digest of a file's content, which is what `sha256sum` prints."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_text(text: str) -> str:
    """Return the digest of the text in UTF-8. A lone surrogate counts as its escape sequence."""
    return digest_bytes(text.encode(errors="backslashreplace"))


def digest_json(value: object) -> str:
    """Return the digest of a value written as JSON, whatever the order of its keys."""
    return digest_text(json.dumps(value, sort_keys=True))


def cache_key(*parts: object) -> str:
    """Return a name for the cache entry that is made from `parts`, by digesting their `repr`."""
    return digest_text(repr(parts))
