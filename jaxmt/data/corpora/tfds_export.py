"""The process that fetches a TFDS translation set and writes `SPLIT.LANGUAGE` files."""

import contextlib
import importlib
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxmt.data.cache import locked
from jaxmt.data.corpora.tfds import SPLITS
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError


def export(name: str, folder: Path, languages: Sequence[str]) -> None:
    sources = _sources(name)
    if "train" not in sources:
        raise InputError(f"it has no train split, only {', '.join(sources)}")
    for split in set(SPLITS.values()) & set(sources):
        with contextlib.ExitStack() as stack:
            paths = (folder / f"{split}.{language}" for language in languages)
            streams = [stack.enter_context(files.replacing(path)) for path in paths]
            for pair in _pairs(sources[split], languages):
                for stream, text in zip(streams, pair, strict=True):
                    stream.write(" ".join(text.replace("\0", " ").split()).encode() + b"\n")


def _sources(name: str) -> dict[str, Any]:
    """The set's splits, which are downloaded and prepared if need be."""
    import tensorflow_datasets as tfds

    from jaxmt.data.corpora import tfds_downloads

    # TFDS does not find its translation sets by name until their package has been imported.
    importlib.import_module("tensorflow_datasets.translate")
    data_dir = os.path.expanduser(os.environ.get("TFDS_DATA_DIR", "")) or None
    builder = tfds.builder(name, data_dir=data_dir)
    if builder.data_path.exists() and builder.is_prepared():
        if not builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access():
            raise InputError(
                f"the copy in {builder.data_dir} is in the {builder.info.file_format.value} "
                "format, and jaxmt reads array_record. To have it prepared anew, move that folder "
                "away, which reuses TFDS's downloads, or set TFDS_DATA_DIR to another folder"
            )
        return builder.as_data_source()

    # One set at a time: several share archives, and TFDS has no locks.
    parts = files.cache_folder() / "tfds" / "downloads"
    with locked(parts), tfds_downloads.taken_over(parts):
        try:
            format_ = {"file_format": "array_record"}
            return tfds.data_source(name, data_dir=data_dir, builder_kwargs=format_)
        except OSError as error:  # which `locked` would blame on the cache folder
            raise InputError(_reason(error)) from None


def _pairs(source: Any, languages: Sequence[str]) -> Iterator[list[str]]:
    """Yield the sentence pairs. If languages vary by example, those lacking one are skipped."""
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


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    cause: BaseException | None = error
    while cause:  # TFDS wraps whatever goes wrong while it unpacks
        if isinstance(cause, ImportError) and re.search(r"\btensorflow\b", str(cause)):
            return 'unpacking it needs TensorFlow: in a clone, pip install ".[tfds]"'
        cause = cause.__cause__
    return " ".join(str(error).strip().partition("\n")[0].split())[:300] or type(error).__name__


def main(name: str, folder: str, *languages: str) -> int:
    try:
        export(name, Path(folder), languages)
    except KeyboardInterrupt:
        return 1
    except Exception as error:  # TFDS has no common class for them
        files.write_text(Path(folder, "error.txt"), _reason(error))
        return 1
    return 0


if __name__ == "__main__":
    if code := main(*sys.argv[1:]):
        os._exit(code)  # Python would first wait for TFDS's other downloads
