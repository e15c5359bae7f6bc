"""The sentences that an inspection looks at."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.multilingual import pair_of_line

MAX_LINES = 5000
TRACED = 100  # the most sentences of the user's that get a heat map
MAX_TRACED_WORDS = 200
DEV_TRACED = 10  # the number of dev sentences that get a heat map
DEV_POINTS = 500  # the number of dev sentences in the plot of sentence vectors


class Sentence(NamedTuple):
    """A sentence to inspect, with its line number and any translation that the user gave for it."""

    line: int  # counted from 1
    source: str
    target: str | None = None


def user_sentences(
    sources: Iterable[str],
    targets: Iterable[str] | None,
    names: tuple[str, str] = ("the sources", "the targets"),
) -> list[Sentence]:
    """Return the sentences that the user wants to see, numbered by line and without blank ones.

    Refuse too many lines, or one that is too long for a heat map. `names` are what an error calls
    the sources and the targets.
    """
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
                    f"{name}, line {line}: {words} words, but a heat map can show at most "
                    f"{MAX_TRACED_WORDS}"
                )
    return sentences


def dev_sentences(run: RunFolder, pair: str = "") -> list[Sentence]:
    """Return the first dev sentences that are short enough for a heat map. They come from what the
    run stored when it was scored, so the corpus is not needed. A multilingual run's are those of
    the language `pair`."""
    stored = run.scored_sentences("dev")
    lines = enumerate(stored.sources if stored else [], 1)
    fitting = [Sentence(n, text) for n, text in lines if 0 < len(text.split()) <= MAX_TRACED_WORDS]
    if pair and (result := run.finished_result()) and result.dev:
        pairs = pair_of_line(result.dev)
        fitting = [x for x in fitting if pairs[x.line - 1 : x.line] == [pair]]
    if traits.sources_are_files(run.config()):
        fitting = [x for x in fitting if os.path.isfile(x.source)]
    return fitting[:DEV_POINTS]
