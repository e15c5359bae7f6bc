"""Word alignments in Pharaoh format: a line of `i-j` links for each sentence pair."""

import bisect
import itertools
import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxmt.errors import InputError

Link = tuple[int, int]  # the places of a source word and a target word, from 0

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")
# In this many sentences, some first word has a link.
_ENOUGH_LINES = 20

log = logging.getLogger(__name__)


class Links(NamedTuple):
    sure: set[Link]
    possible: set[Link]  # the sure ones too


class Gold(NamedTuple):
    """True links, and the lines whose words they count."""

    links: list[Links]
    sources: list[str]
    targets: list[str]


def parse(lines: Iterable[str], name: str, base: int = 0, reverse: bool = False) -> list[Links]:
    """`ipj` and `i?j` are only possible. The file counts from `base`, and with `reverse` it names
    the target word first."""
    parsed = []
    for number, line in enumerate(lines, 1):
        links = Links(set(), set())
        for word in line.split():
            if not (match := _LINK.fullmatch(word)):
                raise InputError(
                    f"{name}, line {number}: {word[:40]!r} is not a link such as 3-4, 3p4 or 3?4"
                )
            i, j = int(match[1]) - base, int(match[3]) - base
            if min(i, j) < 0:
                raise InputError(f"{name}, line {number}: {word} cannot count from {base}")
            for kind in links if match[2] == "-" else [links.possible]:
                kind.add((j, i) if reverse else (i, j))
        parsed.append(links)
    firsts = [min(map(min, links.possible)) for links in parsed if links.possible]
    if not base and len(firsts) >= _ENOUGH_LINES and min(firsts) > 0:
        log.warning("%s is read as counting from 0 but holds no 0. Does it count from 1?", name)
    return parsed


def parse_gold(lines: Iterable[str], name: str, base: int, reverse: bool) -> list[Links]:
    gold = parse(lines, name, base, reverse)
    if not any(links.sure for links in gold):
        raise InputError(f"{name} has no sure link, such as 3-4, to score against")
    return gold


def as_line(links: Iterable[Link]) -> str:
    return " ".join(f"{i}-{j}" for i, j in links)


def check_range(gold: Gold, name: str, advice: str) -> None:
    for number, (links, *pair) in enumerate(zip(*gold, strict=True), 1):
        source, target = (len(line.split()) for line in pair)
        if any(i >= source or j >= target for i, j in links.possible):
            raise InputError(
                f"{name}, line {number}: a link points past the pair's {source} source and "
                f"{target} target words; {advice}"
            )


def between_words(links: Iterable[Link], typed: Sequence[str], split: Sequence[str]) -> list[Link]:
    """Links between the tokens of the pair `split`, as links between the words of `typed`, the
    same pair before it was tokenised."""
    source, target = map(_owners, typed, split)
    return sorted({(source[i], target[j]) for i, j in links})


def _owners(typed: str, split: str) -> list[int]:
    """The word that each token ends in. Tokenising adds spaces and drops control characters."""

    def ends(line: str) -> list[int]:
        return list(itertools.accumulate(sum(c > " " for c in word) for word in line.split()))

    words = ends(typed)
    if typed.split() == split.split():
        return list(range(len(words)))
    return [min(bisect.bisect_left(words, end), len(words) - 1) for end in ends(split)]
