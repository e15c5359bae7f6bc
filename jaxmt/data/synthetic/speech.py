"""Strings of digits: joined from the Free Spoken Digit Dataset's recordings, or made of tones."""

import functools
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxmt.data import formats
from jaxmt.data.corpora import downloads
from jaxmt.data.synthetic.drawing import as_files, distinct
from jaxmt.media import audio
from jaxmt.runtime.errors import InputError

RATE = 8000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SPEAKERS = ["george", "jackson", "lucas", "nicolas", "theo", "yweweler"]
# Each speaker's recordings of a digit. The corpus's own rule gives the test set.
TAKES = {"test": range(5), "dev": range(5, 6), "train": range(6, 15)}
ORIGIN = "https://github.com/Jakobovski/free-spoken-digit-dataset"


def _string(chance: random.Random) -> formats.Pair:
    digits = chance.choices(range(10), k=chance.randint(2, 5))
    return "".join(map(str, digits)), " ".join(DIGITS[digit] for digit in digits)


def _join(sounds: list[np.ndarray], chance: random.Random, path: Path) -> None:
    """Write the sounds to one file, with pauses of up to 0.15 s and faint noise."""
    parts = [np.pad(sound, (0, chance.randint(RATE // 50, RATE * 3 // 20))) for sound in sounds]
    samples = np.concatenate(parts)
    noise = np.random.default_rng(chance.getrandbits(32)).normal(size=len(samples))
    samples = 0.8 * samples / abs(samples).max() + noise * 10 ** chance.uniform(-3.5, -2.5)
    audio.library().write(path, samples, RATE)


def spoken() -> Path:
    """One speaker says a string. Training varies each recording's speed and loudness."""
    found = downloads.supplied(["fsdd/recordings", "fsdd/fsdd.tar.gz"], ORIGIN)
    folder = found if found.is_dir() else formats.unpacked(found) / "fsdd"
    read: Callable = functools.cache(lambda name: audio.read(_recording(folder, name), RATE))

    def write(split: str, digits: str, chance: random.Random, path: Path) -> None:
        speaker = chance.choice(SPEAKERS)
        sounds = [read(f"{digit}_{speaker}_{chance.choice(TAKES[split])}.wav") for digit in digits]
        if split == "train":
            sounds = [audio.resampled(x, 40, chance.randint(35, 46)) for x in sounds]
            sounds = [sound * 2 ** chance.uniform(-1, 1) for sound in sounds]
        _join(sounds, chance, path)

    return as_files("fsdd", lambda: distinct(_string, 8000, 500), write, "wav")


def _recording(folder: Path, name: str) -> str:
    if not (folder / name).is_file():
        raise InputError(f"{folder} lacks {name}. It comes from {ORIGIN}")
    return str(folder / name)


def tones() -> Path:
    """Each digit is a pitch."""

    def write(split: str, digits: str, chance: random.Random, path: Path) -> None:
        times = (np.arange(chance.randint(RATE // 8, RATE // 4)) / RATE for _ in digits)
        each = zip(digits, times, strict=True)
        _join([np.sin(2 * np.pi * 400 * 1.25 ** int(x) * t) for x, t in each], chance, path)

    return as_files("toy_speech", lambda: distinct(_string, 1500, 100), write, "wav")
