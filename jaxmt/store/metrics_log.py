"""`metrics.jsonl`: one object per line, appended as training goes."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxmt.runtime import files, hosts
from jaxmt.store.tensorboard import EventFile

# Any other key of a line is a loss term's name.
KEYS = {"step", "epoch", "learning_rate", "loss", "gradient_norm", "skipped_updates"}
KEYS |= {"target_tokens", "target_tokens_per_second", "dev_perplexity", "dev_bleu", "dev_score"}
KEYS |= {"dev_chrf", "dev_chrf++", "dev_ter"}

log = logging.getLogger(__name__)


def read(path: Path) -> list[dict[str, Any]]:
    """The lines, without the half of one that a killed process may have left at the end. Any
    other damaged line is named and passed over."""
    raw = path.read_bytes().split(b"\n") if path.exists() else []
    lines, damaged = [], []
    for number, text in enumerate(raw, 1):
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if isinstance(line, dict) and isinstance(line.get("step"), int):
            lines.append(line)
        elif text.strip() and number < len(raw):
            damaged.append(number)
    if damaged:
        _warn_once(f"{path}, line {damaged[0]}: damaged, and left out")
    return lines


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


class MetricsLog:
    """Drops the lines after `step`, which training is about to write again, and appends. Every
    line also goes to TensorBoard. Only a run's first process writes."""

    def __init__(self, path: Path, step: int) -> None:
        self._path, self._events = path, None
        if hosts.is_first():
            kept = [line for line in read(path) if line["step"] <= step]
            files.write_text(path, "".join(json.dumps(line) + "\n" for line in kept))
            with files.naming(path):
                self._events = EventFile(path.with_name("tensorboard"), kept)

    def add(self, line: Mapping[str, Any]) -> None:
        """Append a line and sync it, so that no later checkpoint lacks the lines before it."""
        if not self._events:
            return
        with files.naming(self._path), self._path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(line) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
            self._events.add(line)

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # `add` has reported it
                self._events.close()
