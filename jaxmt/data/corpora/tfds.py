"""Translation sets of TensorFlow Datasets (TFDS), written once as text files into the cache folder.

TFDS may import TensorFlow, which would claim the GPUs, so it runs in a child process: this module,
run as a program. TFDS itself downloads, checks and keeps a set's files, so other programs find
them.
"""

import importlib
import importlib.util
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.data.cache import building, drop_if_damaged, locked, seal
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_text
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import in_blocks, write_parallel

PREFIX = "tfds:"
SPLITS = {"train": "train", "dev": "validation", "test": "test"}
KNOWN_SPLITS = {"tfds:wmt14_translate/de-en": {"dev": "newstest2013", "test": "newstest2014"}}
# Pairs, and words per sentence, from Luong et al. (2015): 116M English and 110M German words.
PUBLISHED_SIZES = {"tfds:wmt14_translate/de-en": (4_500_000, {"en": 116 / 4.5, "de": 110 / 4.5})}

ARCHIVE_SUFFIXES = ".tar", ".tgz", ".tbz", ".tbz2", ".gz", ".bz2", ".zip"
NEEDS_TENSORFLOW = 'unpacking it needs TensorFlow: in a clone, pip install ".[tfds]"'

log = logging.getLogger(__name__)


def split_name(corpus: str, split: str) -> str:
    """Return the name under which reports show a split, such as "TFDS wmt14_translate/de-en test,
    newstest2014"."""
    known = KNOWN_SPLITS.get(corpus, {}).get(split)
    return f"TFDS {corpus.removeprefix(PREFIX)} {SPLITS[split]}" + (f", {known}" if known else "")


def is_exported(corpus: str, languages: tuple[str, str]) -> bool:
    """Return True if a TFDS data set has already been written as text files into the cache folder,
    so that nothing need be fetched."""
    return _cache_entry(corpus, languages).exists()


def paths(corpus: str, split: str, languages: tuple[str, str]) -> list[Path]:
    """Return the source's and the target's text file for a split of a TFDS data set, fetching it if
    need be. Return [] if it has no such split."""
    entry = _cache_entry(corpus, languages)
    with locked(entry):
        drop_if_damaged(entry)
        if not entry.exists():
            _export(corpus.removeprefix(PREFIX), languages, entry)
    found = [entry / f"{SPLITS[split]}.{language}" for language in languages]
    return found if any(path.exists() for path in found) else []


def _cache_entry(corpus: str, languages: tuple[str, str]) -> Path:
    """Return the cache folder for a TFDS data set's text files. Both directions of a language pair
    share it."""
    key = " ".join([corpus, *sorted(languages), os.environ.get("TFDS_DATA_DIR", "")])
    return files.cache_folder() / "tfds" / digest_text(key)


def _export(name: str, languages: tuple[str, str], entry: Path) -> None:
    """Have a child process write the TFDS data set `name` as text files, into the cache folder
    `entry`."""
    log.info("Reading %s through TensorFlow Datasets", name)
    with building(entry) as partial:
        command = [sys.executable, "-P", "-m", __name__, name, str(partial), *languages]
        if code := subprocess.run(command, stdout=2).returncode:
            error_file = partial / "error.txt"
            reason = error_file.read_text("utf-8") if error_file.exists() else f"exit code {code}"
            raise InputError(f"cannot read the TFDS data set {name}: {reason}")
        seal(entry, partial)


def _write_splits(name: str, folder: Path, languages: Sequence[str]) -> None:
    """Write the train, validation and test splits of the TFDS data set `name` into `folder`, as
    SPLIT.LANGUAGE."""
    sources = _open_splits(name)
    if "train" not in sources:
        raise InputError(f"it has no train split, only {', '.join(sources)}")
    for split in set(SPLITS.values()) & set(sources):
        split_files = [folder / f"{split}.{language}" for language in languages]
        write_parallel(split_files, _pairs(sources[split], languages))


def _open_splits(name: str) -> Mapping[str, Any]:
    """Return TFDS's data source for each split of the set, downloading and preparing it if need
    be. A copy that was prepared in a format that only TensorFlow reads is refused."""
    import tensorflow_datasets as tfds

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

    if not importlib.util.find_spec("tensorflow") and _needs_unpacking(builder):
        raise InputError(NEEDS_TENSORFLOW)
    # One set at a time: several share archives, and TFDS has no locks.
    with locked(files.cache_folder() / "tfds" / "downloads"):
        try:
            options = {"file_format": "array_record"}
            return tfds.data_source(name, data_dir=data_dir, builder_kwargs=options)
        except OSError as error:  # which `locked` would blame on the cache folder
            raise InputError(_describe_error(error)) from None


def _needs_unpacking(builder: Any) -> bool:
    """Return True if a TFDS builder's data is published only as archives, and TFDS has not unpacked
    any yet. Unpacking needs TensorFlow, whose absence TFDS would notice only after hours of
    downloading."""
    names = [info.filename or url for url, info in (builder.url_infos or {}).items()]
    is_archived = bool(names) and all(name.endswith(ARCHIVE_SUFFIXES) for name in names)
    return is_archived and not any(Path(builder.data_dir_root).glob("downloads/extracted/*"))


def _pairs(source: Any, languages: Sequence[str]) -> Iterator[list[str]]:
    """Yield the sentences in these languages from each example of a TFDS data source, with white
    space collapsed. In a set whose languages vary by example, the examples that lack one are
    skipped."""
    for example in _examples(source):
        texts = example
        if "translations" in example:
            codes = map(_as_line, example["translations"]["language"])
            texts = dict(zip(codes, example["translations"]["translation"], strict=True))
        elif not set(languages) <= set(example):
            raise InputError(f"it has {', '.join(example)}, not {' and '.join(languages)}")
        if set(languages) <= set(texts):
            yield [_as_line(texts[language]) for language in languages]


def _examples(source: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the examples of a TFDS data source, reading them in blocks for speed."""
    for indices in in_blocks(range(len(source)), 10_000):
        yield from source.__getitems__(indices)


def _as_line(value: str | bytes) -> str:
    """Return a TFDS string as one line, with single spaces between its words."""
    text = value.decode() if isinstance(value, bytes) else value
    return " ".join(text.replace("\0", " ").split())


def _describe_error(error: Exception) -> str:
    """Return one line that tells the user what went wrong within TFDS."""
    import requests
    import tensorflow_datasets as tfds

    if isinstance(error, InputError):
        return str(error)
    cause: BaseException | None = error
    while cause:  # TFDS wraps whatever goes wrong while it unpacks
        if isinstance(cause, ImportError) and re.search(r"\btensorflow\b", str(cause)):
            return NEEDS_TENSORFLOW
        cause = cause.__cause__
    reason = " ".join(str(error).strip().partition("\n")[0].split())[:300] or type(error).__name__
    if isinstance(error, requests.RequestException | tfds.download.DownloadError):
        return (
            f"a download failed ({reason}). Repeat the command, which keeps the finished files, or "
            "save the file yourself in the folder downloads/manual under TFDS_DATA_DIR"
        )
    return reason


def main(name: str, folder: str, *languages: str) -> int:
    """Run the child process: write the splits of the set `name` into `folder`, and return an exit
    code. The reason for a failure is left in that folder as error.txt."""
    try:
        _write_splits(name, Path(folder), languages)
    except KeyboardInterrupt:
        return 1
    except Exception as error:  # TFDS has no common class for them
        files.write_text(Path(folder, "error.txt"), _describe_error(error))
        return 1
    return 0


if __name__ == "__main__":
    if code := main(*sys.argv[1:]):
        os._exit(code)  # Python would first wait for TFDS's other downloads
