"""Raw text, Moses-tokenised once into the cache folder, under a hash of its content."""

import hashlib
import importlib.metadata
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxmt.data.cache import is_whole, locked, seal, use
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import moses
from jaxmt.text.lines import Text, pair_up

BLOCK = 10_000  # lines per piece of work
PARALLEL_FROM = 5 * BLOCK

log = logging.getLogger(__name__)


def tokenized(
    texts: Sequence[Text], languages: Sequence[str], split_hyphens: bool = False
) -> list[Text]:
    """Compose the accents of parallel texts and tokenise them, line for line. Messages still name
    the user's files."""
    paths = [_path(*each, split_hyphens) for each in zip(texts, languages, strict=True)]
    for path in paths:
        use(path)
    if not all(map(is_whole, paths)):
        lines = sum(1 for _ in pair_up(texts))  # bad input is refused before the slow part
        for text, language, path in zip(texts, languages, paths, strict=True):
            with locked(path):
                if not is_whole(path):
                    _write(text, language, split_hyphens, path, lines)
                    seal(path)
    return [Text(text.origin, path) for text, path in zip(texts, paths, strict=True)]


def _path(text: Text, language: str, split_hyphens: bool) -> Path:
    key = " ".join([importlib.metadata.version("sacremoses"), language, text.digest()])
    key += " split hyphens" * split_hyphens + " composed"
    return files.cache_folder() / "tokenized" / f"{hashlib.sha256(key.encode()).hexdigest()}.txt"


def _write(text: Text, language: str, split_hyphens: bool, path: Path, count: int) -> None:
    import joblib
    from joblib.externals.loky import get_reusable_executor

    def blocks() -> Iterator[list[str]]:
        lines = iter(text)
        while block := list(itertools.islice(lines, BLOCK)):
            yield block

    if large := count >= PARALLEL_FROM:
        log.info("Tokenising %s lines of %s", f"{count:,}", text.origin)
    parallel = joblib.Parallel(-1 if large else 1, return_as="generator")
    tokenize = joblib.delayed(moses.tokenize)
    try:
        with files.replacing(path) as stream:
            for block in parallel(tokenize(x, language, split_hyphens, True) for x in blocks()):
                stream.write("".join(f"{line}\n" for line in block).encode())
            if _path(text, language, split_hyphens) != path:
                raise InputError(f"{text.origin} changed while being read")
    finally:
        if large:
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)
