"""Translation sets of TensorFlow Datasets, written out once as text files in the cache folder."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from jaxmt.data.cache import drop_if_damaged, locked, seal
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

PREFIX = "tfds:"
SPLITS = {"train": "train", "dev": "validation", "test": "test"}
KNOWN_SPLITS = {"tfds:wmt14_translate/de-en": {"dev": "newstest2013", "test": "newstest2014"}}
# Pairs, and words per sentence, from Luong et al. (2015): 116M English and 110M German words.
PUBLISHED_SIZES = {"tfds:wmt14_translate/de-en": (4_500_000, {"en": 116 / 4.5, "de": 110 / 4.5})}

log = logging.getLogger(__name__)


def split_name(corpus: str, split: str) -> str:
    known = KNOWN_SPLITS.get(corpus, {}).get(split)
    return f"TFDS {corpus.removeprefix(PREFIX)} {SPLITS[split]}" + (f", {known}" if known else "")


def is_exported(corpus: str, languages: tuple[str, str]) -> bool:
    return _entry(corpus, languages).exists()


def paths(corpus: str, split: str, languages: tuple[str, str]) -> list[Path]:
    """The source's and the target's file, or none if the set has no such split."""
    entry = _entry(corpus, languages)
    with locked(entry):
        drop_if_damaged(entry)
        if not entry.exists():
            _export(corpus.removeprefix(PREFIX), languages, entry)
    found = [entry / f"{SPLITS[split]}.{language}" for language in languages]
    return found if any(path.exists() for path in found) else []


def _entry(corpus: str, languages: tuple[str, str]) -> Path:
    key = " ".join([corpus, *sorted(languages), os.environ.get("TFDS_DATA_DIR", "")])
    return files.cache_folder() / "tfds" / hashlib.sha256(key.encode()).hexdigest()


def _export(name: str, languages: tuple[str, str], entry: Path) -> None:
    """Export in a subprocess, since TFDS may import TensorFlow, which would claim the GPUs."""
    log.info("Reading %s through TensorFlow Datasets", name)
    partial = entry.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        command = [
            sys.executable,
            "-P",
            "-m",
            "jaxmt.data.corpora.tfds_export",
            name,
            partial,
            *languages,
        ]
        if code := subprocess.run(list(map(str, command)), stdout=2).returncode:
            complaint = partial / "error.txt"
            reason = complaint.read_text("utf-8") if complaint.exists() else f"exit code {code}"
            raise InputError(f"cannot read the TFDS data set {name}: {reason}")
        seal(entry, partial)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
