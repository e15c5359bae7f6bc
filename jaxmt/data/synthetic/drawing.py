"""Drawing a corpus's splits at random, and keeping those that are files in the cache."""

import functools
import logging
import random
from collections.abc import Callable, Mapping
from pathlib import Path

from jaxmt.data.cache import filled
from jaxmt.data.formats import Pair

Splits = dict[str, list[Pair]]

# Part of a folder's name: change it whenever a generator would write other files.
LAYOUT = 2

log = logging.getLogger(__name__)


@functools.cache
def distinct(draw: Callable[[random.Random], Pair], train: int, held_out: int) -> Splits:
    """Pairs with different sources, shuffled so that common ones do not gather in one split."""
    chance, found = random.Random(0), dict[str, str]()
    while len(found) < train + 2 * held_out:
        found.setdefault(*draw(chance))
    pairs = chance.sample(list(found.items()), len(found))
    return {"train": pairs[:train], "dev": pairs[train:][:held_out], "test": pairs[-held_out:]}


def as_files(
    name: str,
    splits: Callable[[], Mapping[str, list[Pair]]],
    write: Callable[[str, str, random.Random, Path], None],
    suffix: str,
) -> Path:
    """A folder with SPLIT.tsv, whose files `write(split, source, chance, path)` makes."""

    def fill(folder: Path) -> None:
        log.info("Generating the corpus %s, once", name)
        for split, pairs in splits().items():
            (folder / split).mkdir()
            lines = []
            for number, (source, target) in enumerate(pairs):
                path = f"{split}/{number}.{suffix}"
                write(split, source, random.Random(path), folder / path)
                lines.append(f"{path}\t{target}\n")
            (folder / f"{split}.tsv").write_text("".join(lines), "utf-8")

    return filled(f"{name}-{LAYOUT}", fill)
