"""Time `jaxmt check` with `luong:raw` on synthetic corpora, from an empty cache (Linux only).

python -m experiments.check_cost --pairs 450000 4500000 --output=FILE

Results for other sizes that are already in FILE are kept.
"""

import argparse
import functools
import itertools
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxmt.runtime import files

BLOCK = 50_000  # lines that are drawn at once
TARGETS = "de", "zh"  # checked side by side, each on one core
LATIN = "etaoinshrdlucmfwypvbgk"
HAN = "".join(map(chr, range(0x4E00, 0x4E00 + 2500)))


class Language(NamedTuple):
    letters: str
    longest_word: int
    distinct_words: int
    separator: str


LANGUAGES = {
    "en": Language(LATIN, 10, 1_000_000, " "),
    "de": Language(LATIN, 10, 2_000_000, " "),
    "zh": Language(HAN, 2, 100_000, ""),
}


def write_text(path: Path, language: str, lengths: np.ndarray) -> None:
    """Write lines with these numbers of words. The words are random letters, and as in real text a
    few of them make up most of the tokens."""
    letters, longest, count, space = LANGUAGES[language]
    random = np.random.default_rng(list(language.encode()))
    spelled = np.array(list(letters))[random.integers(len(letters), size=(count, longest))]
    sizes = random.integers(1, longest + 1, count).tolist()
    words = np.array(
        [x[:n] for x, n in zip(spelled.view(f"U{longest}")[:, 0], sizes, strict=True)], object
    )
    with path.open("w", encoding="utf-8") as stream:
        for start in range(0, len(lengths), BLOCK):
            ends = [0, *np.cumsum(lengths[start : start + BLOCK]).tolist()]
            drawn = words[(count ** random.random(ends[-1]) ** 1.5 - 1).astype(int)].tolist()
            stream.writelines(f"{space.join(drawn[a:z])}\n" for a, z in itertools.pairwise(ends))


def measure(folder: Path, target: str) -> dict[str, float]:
    """Return the time and peak memory of checking the corpus from English to `target`."""
    command = [sys.executable, "-m", "jaxmt", "check", "--config=luong:raw", "--only=global-dot"]
    command += [f"--config.data.train={folder / 'train'}", f"--config.data.target_lang={target}"]
    environment = os.environ | {"JAXMT_CACHE_DIR": str(folder / f"cache-{target}")}
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, environment), 0)
    if status:
        sys.exit("jaxmt check failed; its output is above")
    seconds = {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
    }
    return seconds | {"peak_gb": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", required=True, help="the corpus sizes")
    parser.add_argument("--output", type=Path, required=True, help="the JSON file for the results")
    arguments = parser.parse_args()
    runs = files.read_json(arguments.output)["runs"] if arguments.output.exists() else []
    for pairs in arguments.pairs:
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
            lengths = np.random.default_rng(0).integers(3, 48, pairs)
            for language in LANGUAGES:
                write_text(Path(name, f"train.{language}"), language, lengths)
            found = pool.map(functools.partial(measure, Path(name)), TARGETS)
            runs = [run for run in runs if run["pairs"] != pairs]
            runs += [
                {"pairs": pairs, "target": target} | cost
                for target, cost in zip(TARGETS, found, strict=True)
            ]
        files.write_json(arguments.output, {"synthetic": True, "runs": runs})


if __name__ == "__main__":
    main()
