"""The jaxmt programs that part 1 times. Each runs in a process of its own until it is killed."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import jaxmt
from jaxmt.runtime import process
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.lines import Text
from jaxmt.training.run import train_seeds


def train(settings: dict[str, Any], folders: list[str]) -> None:
    """Train one seed in each folder. Several seeds train as under `sweep run --together`."""
    train_seeds(merge_and_check(settings), dict(enumerate(map(RunFolder, folders), 1)))


def translate(settings: dict[str, Any], folder: str, sentences: int) -> None:
    """Train a model, and then translate the first training sentences again and again, with a line
    of output each time."""
    jaxmt.train(settings, folder)
    sources = Text.file(Path(settings["data.train"] + ".en"))
    lines = list(sources)[:sentences]
    translator = jaxmt.load(folder)
    while True:
        started = time.perf_counter()
        words = sum(len(line.split()) for line in translator.translate(lines))
        seconds = time.perf_counter() - started
        print(f"{len(lines)} sentences, {words} words, {seconds:.3f} seconds", flush=True)


if __name__ == "__main__":
    process.set_up()
    name, *arguments = json.loads(sys.argv[1])
    {"train": train, "translate": translate}[name](*arguments)  # type: ignore[operator]
