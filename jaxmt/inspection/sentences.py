"""The sentences that an inspection looks at."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of

MAX_LINES = 5000
TRACED = 100  # sentences with a heat map
MAX_TRACED_WORDS = 200
DEV_TRACED = 10
DEV_POINTS = 500


class Sentence(NamedTuple):
    line: int
    source: str
    target: str | None = None


def given(
    sources: Iterable[str],
    targets: Iterable[str] | None,
    names: tuple[str, str] = ("the sources", "the targets"),
) -> list[Sentence]:
    """The pairs whose source is not blank. `names` are for messages."""
    if isinstance(sources, str) or isinstance(targets, str):
        raise InputError("give a list of lines, not one string")
    columns = [list(map(os.fspath, side)) for side in (sources, targets) if side is not None]
    if len(columns[0]) != len(columns[-1]):
        raise InputError(f"there are {len(columns[0])} sources but {len(columns[-1])} targets")
    if len(columns[0]) > MAX_LINES:
        raise InputError(f"{names[0]}: more than the {MAX_LINES:,} lines that a page can show")
    pairs = enumerate(zip(*columns, strict=True), 1)
    sentences = [Sentence(line, *pair) for line, pair in pairs if pair[0].strip()]
    if not sentences:
        raise InputError(f"{names[0]}: there is no sentence")
    for line, *pair in sentences[:TRACED]:
        for name, text in zip(names, pair, strict=True):
            if (words := len((text or "").split())) > MAX_TRACED_WORDS:
                raise InputError(
                    f"{name}, line {line}: {words} words, and a heat map's limit is "
                    f"{MAX_TRACED_WORDS}"
                )
    return sentences


def dev_sentences(run: RunFolder) -> list[Sentence]:
    """Those that the run stored when it was scored."""
    lines = enumerate((run.sentences("dev") or {}).get("sources", []), 1)
    fitting = [Sentence(n, text) for n, text in lines if 0 < len(text.split()) <= MAX_TRACED_WORDS]
    if task_of(run.config()).reads_files:
        fitting = [x for x in fitting if os.path.isfile(x.source)]
    return fitting[:DEV_POINTS]
