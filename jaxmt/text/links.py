"""Word alignments in Pharaoh format: a line of `i-j` links for each sentence pair."""

import bisect
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError

Link = tuple[int, int]  # the places of a source word and a target word, from 0

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")
# With this many aligned sentences, a file that counts from 0 should link some first word.
_ENOUGH_LINES = 20

log = logging.getLogger(__name__)


class Links(NamedTuple):
    sure: set[Link]
    possible: set[Link]  # the sure ones too


class Gold(NamedTuple):
    """Gold alignments, and the sentences whose words they index."""

    links: list[Links]
    sources: list[str]
    targets: list[str]


def parse(lines: Iterable[str], name: str, base: int = 0, reverse: bool = False) -> list[Links]:
    """Parse links: `i-j` is sure, and `ipj` and `i?j` are possible. Positions count from `base`,
    and with `reverse` the target word comes first."""
    parsed = [parse_line(x, f"{name}, line {n}", base, reverse) for n, x in enumerate(lines, 1)]
    firsts = [min(map(min, links.possible)) for links in parsed if links.possible]
    if not base and len(firsts) >= _ENOUGH_LINES and min(firsts) > 0:
        log.warning("%s is read as counting from 0 but holds no 0. Does it count from 1?", name)
    return parsed


def parse_line(line: str, where: str, base: int, reverse: bool) -> Links:
    links = Links(set(), set())
    for word in line.split():
        if not (match := _LINK.fullmatch(word)):
            raise InputError(f"{where}: {word[:40]!r} is not a link such as 3-4, 3p4 or 3?4")
        i, j = int(match[1]) - base, int(match[3]) - base
        if min(i, j) < 0:
            raise InputError(f"{where}: {word} cannot count from {base}")
        for kind in links if match[2] == "-" else [links.possible]:
            kind.add((j, i) if reverse else (i, j))
    return links


def parse_gold(lines: Iterable[str], name: str, base: int, reverse: bool) -> list[Links]:
    gold = parse(lines, name, base, reverse)
    if not any(links.sure for links in gold):
        raise InputError(f"{name} has no sure link, such as 3-4, to score against")
    return gold


def as_line(links: Iterable[Link]) -> str:
    return " ".join(f"{i}-{j}" for i, j in links)


def check_range(links: Iterable[Link], pair: Sequence[str], where: str) -> None:
    source, target = (len(line.split()) for line in pair)
    if any(i >= source or j >= target for i, j in links):
        raise InputError(
            f"{where}: a link points past the pair's {source} source and {target} target words; "
            "check data.links_base and data.links_reversed"
        )


def between_words(links: Iterable[Link], typed: Sequence[str], split: Sequence[str]) -> list[Link]:
    """Links between the tokens of the pair `split`, as links between the words of `typed`, the
    same pair before it was tokenised."""
    source, target = map(_owners, typed, split)
    return sorted({(source[i], target[j]) for i, j in links})


def between_tokens(links: Iterable[Link], typed: Sequence[str], split: Sequence[str]) -> list[Link]:
    """The inverse of `between_words`. A word that was split is linked by its longest token."""

    def longest(typed: str, split: str) -> dict[int, int]:
        tokens, owners = _tokens(split), _owners(typed, split)
        return {owners[x]: x for x in sorted(range(len(tokens)), key=lambda x: len(tokens[x]))}

    source, target = map(longest, typed, split)
    return [(source[i], target[j]) for i, j in links if i in source and j in target]


def _owners(typed: str, split: str) -> list[int]:
    """The word that each token ends in. Tokenising adds spaces and drops control characters."""

    def ends(words: list[str]) -> list[int]:
        return list(itertools.accumulate(sum(c > " " for c in _apart(x)) for x in words))

    if typed.split() == split.split():
        return list(range(len(typed.split())))
    words = ends(typed.split())
    return [min(bisect.bisect_left(words, end), len(words) - 1) for end in ends(_tokens(split))]


def _apart(word: str) -> str:
    """Decomposed, so that it is as long whether or not its accents were composed."""
    return unicodedata.normalize("NFD", word)


def _tokens(split: str) -> list[str]:
    """The tokens of a line, with Moses's `@-@` turned back into a hyphen."""
    return ["-" if token == "@-@" else token for token in split.split()]
