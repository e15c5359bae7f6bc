"""The process that fetches a TFDS translation set and writes `SPLIT.LANGUAGE` files."""

import contextlib
import functools
import importlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import requests

from jaxmt import files
from jaxmt.data import downloads
from jaxmt.data.tfds import SPLITS
from jaxmt.errors import InputError

# TFDS's own ten, with their pauses, keep a machine that is offline waiting for minutes.
RETRIES = 2


def export(name: str, folder: Path, languages: Sequence[str]) -> None:
    import tensorflow_datasets as tfds

    # TFDS does not find its translation sets by name until their package has been imported.
    importlib.import_module("tensorflow_datasets.translate")
    # It checks a download's checksum and keeps no part of one, but would wait for ever.
    downloader = importlib.import_module("tensorflow_datasets.core.download.downloader")
    request = functools.partialmethod(requests.Session.request, timeout=downloads.TIMEOUT_SECONDS)
    retries = mock.patch.object(downloader, "MAX_RETRIES", RETRIES, create=True)
    with mock.patch.object(requests.Session, "request", request), retries:
        sources = tfds.data_source(
            name,
            data_dir=os.environ.get("TFDS_DATA_DIR"),
            builder_kwargs={"file_format": "array_record"},
        )
    if "train" not in sources:
        raise InputError(f"it has no train split, only {', '.join(sources)}")
    for split in set(SPLITS.values()) & set(sources):
        with contextlib.ExitStack() as stack:
            paths = (folder / f"{split}.{language}" for language in languages)
            streams = [stack.enter_context(files.replacing(path)) for path in paths]
            for pair in _pairs(sources[split], languages):
                for stream, text in zip(streams, pair, strict=True):
                    stream.write(" ".join(text.replace("\0", " ").split()).encode() + b"\n")


def _pairs(source: Any, languages: Sequence[str]) -> Iterator[list[str]]:
    """Of a set in which each example has its own languages, the examples that have both."""
    for example in _examples(source):
        if "translations" in example:
            several = example["translations"]
            texts = dict(zip(map(_text, several["language"]), several["translation"], strict=True))
        elif set(languages) <= set(example):
            texts = example
        else:
            raise InputError(f"it has {', '.join(example)}, not {' and '.join(languages)}")
        if set(languages) <= set(texts):
            yield [_text(texts[language]) for language in languages]


def _examples(source: Any) -> Iterator[dict[str, Any]]:
    indices = iter(range(len(source)))
    while block := list(itertools.islice(indices, 10_000)):
        yield from source.__getitems__(block)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def main(name: str, folder: str, *languages: str) -> int:
    try:
        export(name, Path(folder), languages)
    except KeyboardInterrupt:
        return 1
    except Exception as error:  # TFDS has no common class for them
        reason = " ".join(str(error).strip().partition("\n")[0].split())[:300]
        if isinstance(error, ImportError) and "tensorflow" in str(error):
            reason = 'unpacking it needs TensorFlow: in a clone, pip install ".[tfds]"'
        files.write_text(Path(folder, "error.txt"), reason or type(error).__name__)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
