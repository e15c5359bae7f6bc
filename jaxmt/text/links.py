"""Word alignments in Pharaoh format, and bilingual dictionaries for replacing unknown words.

A Pharaoh file has one line for each sentence pair, with a link `i-j` from source word i to target
word j.
"""

import bisect
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

Link = tuple[int, int]  # the positions of a source word and a target word, from 0

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")
# With this many aligned sentences, a file that counts from 0 should link some first word.
_ENOUGH_LINES = 20

log = logging.getLogger(__name__)

Dictionary = dict[str, str]  # each source word's translation


class Links(NamedTuple):
    """The word alignment of one sentence pair: its sure links and its possible ones."""

    sure: set[Link]
    possible: set[Link]  # which include the sure ones


class Gold(NamedTuple):
    """Gold alignments, and the sentences whose words they index."""

    links: list[Links]
    sources: list[str]
    targets: list[str]


def parse(lines: Iterable[str], name: str, base: int = 0, reverse: bool = False) -> list[Links]:
    """Parse word alignments in Pharaoh format, and return the links of each line's sentence pair.

    `i-j` is a sure link, and `ipj` and `i?j` are possible ones. The file counts words from `base`,
    and with `reverse` it names the target word first. The result is always (source, target), from
    0. `name` names the file in messages.
    """
    parsed = [
        parse_line(line, f"{name}, line {number}", base, reverse)
        for number, line in enumerate(lines, 1)
    ]
    firsts = [min(map(min, links.possible)) for links in parsed if links.possible]
    if not base and len(firsts) >= _ENOUGH_LINES and min(firsts) > 0:
        log.warning("%s is read as counting from 0 but holds no 0. Does it count from 1?", name)
    return parsed


def parse_line(line: str, where: str, base: int, reverse: bool) -> Links:
    """Parse one sentence pair's word alignment, such as "0-0 1?2", into (source, target) positions
    from 0.

    The line counts words from `base`, and with `reverse` it names the target word first. `where`
    names the line in messages.
    """
    links = Links(set(), set())
    for word in line.split():
        if not (match := _LINK.fullmatch(word)):
            raise InputError(f"{where}: {word[:40]!r} is not a link such as 3-4, 3p4 or 3?4")
        i, j = int(match[1]) - base, int(match[3]) - base
        if min(i, j) < 0:
            raise InputError(f"{where}: {word} cannot count from {base}; this file counts from 0")
        for kind in links if match[2] == "-" else [links.possible]:
            kind.add((j, i) if reverse else (i, j))
    return links


def parse_gold(lines: Iterable[str], name: str, base: int, reverse: bool) -> list[Links]:
    """Parse gold word alignments in Pharaoh format, refusing a file that has no sure link. The file
    counts words from `base`, and with `reverse` it names the target word first."""
    gold = parse(lines, name, base, reverse)
    if not any(links.sure for links in gold):
        raise InputError(f"{name} has no sure link, such as 3-4, to score against")
    return gold


def as_line(links: Iterable[Link]) -> str:
    """Return one sentence pair's word alignment in Pharaoh format, such as "0-0 1-2"."""
    return " ".join(f"{i}-{j}" for i, j in links)


def check_range(
    links: Iterable[Link],
    pair: Sequence[str],
    where: str,
    suspects: str = "data.links_base and data.links_reversed",
) -> None:
    """Refuse alignment links that point past the last word of the source or the target sentence in
    `pair`. `where` names the line in the message, and `suspects` the settings to check."""
    source, target = (len(line.split()) for line in pair)
    if any(i >= source or j >= target for i, j in links):
        raise InputError(
            f"{where}: a link points past the pair's {source} source and {target} target words; "
            f"check {suspects}"
        )


def between_words(links: Iterable[Link], typed: Sequence[str], split: Sequence[str]) -> list[Link]:
    """Convert links between the tokens of the tokenised pair `split` into links between the words
    of `typed`, which is the same pair before it was tokenised."""
    source, target = map(_word_of_each_token, typed, split)
    return sorted({(source[i], target[j]) for i, j in links})


def between_tokens(links: Iterable[Link], typed: Sequence[str], split: Sequence[str]) -> list[Link]:
    """Convert links between the words of the pair `typed` into links between the tokens of `split`,
    its tokenised form. A word that was split is linked by its longest token."""

    def longest(typed: str, split: str) -> dict[int, int]:
        """Map each word's index to that of its longest token."""
        tokens, words = _tokens(split), _word_of_each_token(typed, split)
        return {
            words[index]: index
            for index in sorted(range(len(tokens)), key=lambda index: len(tokens[index]))
        }

    source, target = map(longest, typed, split)
    return [(source[i], target[j]) for i, j in links if i in source and j in target]


def _word_of_each_token(typed: str, split: str) -> list[int]:
    """Return, for each token of the tokenised line `split`, the index of the word of `typed` that
    it ends in. This counts characters, since tokenising only adds spaces and drops control
    characters."""

    def ends(words: list[str]) -> list[int]:
        """Return the number of visible characters up to the end of each word."""
        return list(
            itertools.accumulate(
                sum(character > " " for character in _decomposed(word)) for word in words
            )
        )

    if typed.split() == split.split():
        return list(range(len(typed.split())))
    words = ends(typed.split())
    return [min(bisect.bisect_left(words, end), len(words) - 1) for end in ends(_tokens(split))]


def _decomposed(word: str) -> str:
    """Return the word in NFD, so that it has the same length whether or not its accents were
    composed."""
    return unicodedata.normalize("NFD", word)


def _tokens(split: str) -> list[str]:
    """Return the tokens of a tokenised line, with Moses's `@-@` turned back into a hyphen."""
    return ["-" if token == "@-@" else token for token in split.split()]


def read_dictionary(text: Text) -> Dictionary:
    """Read a dictionary whose lines each have a source word, its translation and an optional
    weight. Tabs between them allow a translation of several words. Of a word's several
    translations, the one with the greatest weight is kept, and of equal ones the first."""
    best: dict[str, tuple[float, str]] = {}
    for number, line in enumerate(text, 1):
        if not (line := line.strip()):
            continue
        fields = [field.split() for field in line.split("\t" if "\t" in line else None)]
        if len(fields) == 2 and fields[1][1:] and re.fullmatch(r"\d*\.\d+", fields[1][-1]):
            fields[1:] = fields[1][:-1], fields[1][-1:]
        try:
            (word,), translation, (written_weight,) = (
                [*fields, ["0"]] if len(fields) == 2 else fields
            )
            weight = float(written_weight)
        except ValueError:
            weight = math.nan
        if math.isnan(weight) or not translation:
            raise InputError(
                f"{text.origin}, line {number}: {line[:60]!r} is not a word, its translation and "
                "perhaps a number; a tab goes before a translation of several words"
            )
        if word not in best or weight > best[word][0]:
            best[word] = weight, " ".join(translation)
    if not best:
        raise InputError(
            f"{text.origin} has no entries; each line needs a word and its translation"
        )
    return {word: translation for word, (_, translation) in best.items()}
