"""What a careful reader would notice in a corpus. Each check's cost is linear in its size."""

import collections
import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxmt.runtime.notices import Notice
from jaxmt.text import moses, scripts
from jaxmt.text.tokenizers.words import UNK, WordTokenizer

Texts = Mapping[str, Sequence[str]]  # by a name such as "dev targets"

BLOCK = 200  # pairs in which a shift is looked for
SHIFTS = (-3, -2, -1, 1, 2, 3)
FEWEST = 50  # pairs whose lengths say anything
CLEARLY_SHIFTED = 0.05  # the share of the blocks that leaves no doubt
MOSES_SAMPLE = 500
GARBLED = 0.001  # the share of the lines from which double encoding is reported

# The first byte of a UTF-8 sequence, read as a letter, and then a character outside ASCII.
_GARBLED_START = re.compile(r"[Â-ô][^\x00-\x7f]")


class Misalignment(NamedTuple):
    notice: Notice
    is_clear: bool


class LostCharacters(NamedTuple):
    """What a tokenizer cannot write, commonest first, and the shares of the lines that have it."""

    letters: list[str]  # those that it has no piece for
    letters_share: float
    characters: list[str]  # also punctuation, symbols, and all that it writes in another form
    share: float


def unknown_share(tokenizer: WordTokenizer, lines: Iterable[str]) -> float:
    """The mean over the words of how much of each the vocabulary lacks."""
    counts = collections.Counter(itertools.chain.from_iterable(map(str.split, lines)))
    unknown = sum(count * tokenizer.unknown_share(word) for word, count in counts.items())
    return unknown / (counts.total() or 1)


def unspaced(texts: Texts) -> list[Notice]:
    """For a model of whole words."""
    if not (names := [name for name, lines in texts.items() if scripts.unspaced_script(lines)]):
        return []
    message = (
        f"The {_listed(names)} have no spaces between their words, so the model takes a whole "
        "sentence for a word. Set data.units=unigram or characters."
    )
    return [Notice(kind="unspaced_text", message=message)]


def encoded_twice(texts: Texts) -> list[Notice]:
    """Name the texts in which UTF-8 was once misread as a Western code page and saved again."""
    shares, example = [], ""
    for name, lines in texts.items():
        words = [word for line in lines if (word := _garbled_word(line))]
        if words and len(words) >= GARBLED * len(lines):
            shares.append(f"{len(words) / len(lines):.1%} of the {name}")
            example = example or f"{words[0][:40]!r} stands for {_repaired(words[0])[:40]!r}"
    if not shares:
        return []
    message = (
        f"In {_listed(shares)}, text was encoded twice: {example}. A model would learn and be "
        "scored on those letters, so repair the files, for example with ftfy."
    )
    return [Notice(kind="encoded_twice", message=message)]


def _garbled_word(line: str) -> str | None:
    if line.isascii() or not _GARBLED_START.search(line):
        return None
    return next((word for word in line.split(" ") if _repaired(word) != word), None)


def _repaired(word: str) -> str:
    for code_page in "cp1252", "latin-1":
        with contextlib.suppress(UnicodeError):
            return word.encode(code_page).decode()
    return word


def lost_characters(tokenizer: WordTokenizer, lines: Sequence[str]) -> LostCharacters:
    """Find the characters of these lines that do not come back from a trip through the ids."""
    lines = list(map(scripts.compose, lines))
    missing, changed = [], []
    for character, _ in collections.Counter("".join(lines)).most_common():
        if unicodedata.category(character)[0] in "CZ":  # spaces and invisible marks
            continue
        if UNK in (ids := tokenizer.encode(character)):
            missing.append(character)
        elif character.casefold() not in scripts.compose(tokenizer.decode(ids)).casefold():
            changed.append(character)

    def share(characters: list[str]) -> float:
        return sum(map(bool, map(set(characters).intersection, lines))) / len(lines)

    letters = list(filter(str.isalpha, missing))
    return LostCharacters(letters, share(letters), missing + changed, share(missing + changed))


def damaged_by_moses(name: str, lines: Sequence[str], language: str) -> list[Notice]:
    """`lines` are as the user gave them."""
    typed = [" ".join(scripts.compose(x).split()) for x in lines[:: len(lines) // MOSES_SAMPLE + 1]]
    back = [moses.detokenize(line, language) for line in moses.tokenize(typed, language)]
    changed = [pair for pair in zip(typed, back, strict=True) if pair[0] != pair[1]]
    if 20 * len(changed) <= len(typed):
        return []
    before, after = min(changed, key=lambda pair: len(pair[0]))
    message = (
        f"Moses does not give back {len(changed) / len(typed):.0%} of the {name}: {before[:60]!r} "
        f"becomes {after[:60]!r}. data.tokenize=none with data.units=unigram loses nothing."
    )
    return [Notice(kind="moses_damage", message=message)]


def misaligned(name: str, sources: np.ndarray, targets: np.ndarray) -> Misalignment | None:
    """Judge a split by the number of characters in each of its lines.

    A sentence and its translation are alike in length, so the sides have slipped if a block's
    lengths agree far better when one side is shifted.
    """
    if len(sources) < FEWEST:
        return None
    x, y = np.log1p(sources, dtype=np.float32), np.log1p(targets, dtype=np.float32)
    size, reach = min(BLOCK, len(x) - 2 * max(SHIFTS)), max(SHIFTS)
    end = reach + (len(x) - 2 * reach) // size * size

    def agreement(shift: int) -> np.ndarray:
        blocks = x[reach:end], y[reach + shift : end + shift]
        return _correlation(*(side.reshape(-1, size) for side in blocks))

    shifted = np.max([agreement(shift) for shift in SHIFTS], axis=0)
    gain = shifted - agreement(0)
    slipped = np.flatnonzero((shifted > 0.55) & (gain > 0.35))
    # A large corpus may have a few bad blocks by chance, or from its aligner.
    is_clear = np.mean((shifted > 0.6) & (gain > 0.45)) >= CLEARLY_SHIFTED
    if len(slipped):
        # A slip late in the block before would not have shown there.
        first, last = max(1, (slipped[0] - 1) * size + 1), (slipped[0] + 1) * size + reach
        sign = (
            f"from somewhere between pairs {first:,} and {last:,}, each source's length fits a "
            "neighbour's target"
        )
    elif min(x.std(), y.std()) > 0.15 and _correlation(x[None], y[None])[0] < 0.2:
        sign = "a source's length says nothing about its target's"
    else:
        return None
    message = f"The sides of the {name} look misaligned: {sign}. Look for a lost or broken line."
    return Misalignment(Notice(kind="misaligned", message=message), bool(is_clear))


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each row with its partner. It is near 0 where a row hardly varies."""
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    return (x * y).mean(1) / (x.std(1) * y.std(1) + 1e-3)


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
