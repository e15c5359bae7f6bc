"""Checks that find common faults in a corpus. Each takes time linear in the size of the corpus."""

import collections
import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.text import pretokenize, scripts
from jaxmt.text.tokenizers.words import UNK, WordTokenizer

NamedTexts = Mapping[str, Sequence[str]]  # by a name such as "dev targets"

SHIFT_BLOCK = 200  # pairs in which a shift is looked for
SHIFTS = (-3, -2, -1, 1, 2, 3)
MIN_PAIRS = 50  # with fewer pairs, their lengths say nothing about misalignment
CLEARLY_SHIFTED = 0.05  # the share of the blocks that leaves no doubt
MOSES_SAMPLE = 500  # lines that are tokenised and detokenised as a test
GARBLED_SHARE = 0.001  # the share of the lines from which double encoding is reported

# The first byte of a UTF-8 sequence, read as a letter, and then a character outside ASCII.
_GARBLED_START = re.compile(r"[Â-ô][^\x00-\x7f]")


class Misalignment(NamedTuple):
    """A sign that the sources and the targets of a split do not match line for line."""

    notice: Notice
    is_clear: bool  # whether so much is shifted that chance cannot explain it


class LostCharacters(NamedTuple):
    """The characters of a text that a tokenizer cannot write, commonest first."""

    letters: list[str]  # the letters that it has no subword for
    letters_share: float  # the share of the lines that have one of them
    characters: list[str]  # also punctuation, symbols, and all that it writes in another form
    share: float  # the share of the lines that have one of those


def unknown_share(tokenizer: WordTokenizer, lines: Iterable[str]) -> float:
    """Return the share of the text that the vocabulary lacks, as a mean over its running words."""
    counts = collections.Counter(itertools.chain.from_iterable(map(str.split, lines)))
    unknown = sum(count * tokenizer.unknown_share(word) for word, count in counts.items())
    return unknown / (counts.total() or 1)


def unspaced_text_notices(texts: NamedTexts) -> list[Notice]:
    """Return a warning if a text has no spaces between its words, which defeats a word-level
    model."""
    if not (names := [name for name, lines in texts.items() if scripts.unspaced_script(lines)]):
        return []
    message = (
        f"The {_join_with_and(names)} have no spaces between their words, so the model takes a "
        "whole sentence for a word. Set data.units=unigram or characters."
    )
    return [Notice(kind=NoticeKind.UNSPACED_TEXT, message=message)]


def double_encoding_notices(texts: NamedTexts) -> list[Notice]:
    """Return a warning about the texts in which UTF-8 was once misread as a Western code page and
    then saved as UTF-8 again, if there are any."""
    shares, example = [], ""
    for name, lines in texts.items():
        words = [word for line in lines if (word := _garbled_word(line))]
        if words and len(words) >= GARBLED_SHARE * len(lines):
            shares.append(f"{len(words) / len(lines):.1%} of the {name}")
            example = (
                example or f"{words[0][:40]!r} stands for {_undo_double_encoding(words[0])[:40]!r}"
            )
    if not shares:
        return []
    message = (
        f"In {_join_with_and(shares)}, text was encoded twice: {example}. A model would learn and "
        "be scored on those letters, so repair the files, for example with ftfy."
    )
    return [Notice(kind=NoticeKind.ENCODED_TWICE, message=message)]


def _garbled_word(line: str) -> str | None:
    """Return the line's first word that was encoded twice, such as "cafÃ©", or None."""
    if line.isascii() or not _GARBLED_START.search(line):
        return None
    return next((word for word in line.split(" ") if _undo_double_encoding(word) != word), None)


def _undo_double_encoding(word: str) -> str:
    """Return the word that was meant, or the word itself if it was not encoded twice."""
    for code_page in "cp1252", "latin-1":
        with contextlib.suppress(UnicodeError):
            return word.encode(code_page).decode()
    return word


def lost_characters(tokenizer: WordTokenizer, lines: Sequence[str]) -> LostCharacters:
    """Find the characters of these lines that are lost or changed by encoding and then decoding."""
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
        """Return the share of the lines that have one of these characters."""
        return sum(map(bool, map(set(characters).intersection, lines))) / len(lines)

    letters = list(filter(str.isalpha, missing))
    return LostCharacters(letters, share(letters), missing + changed, share(missing + changed))


def moses_damage_notices(name: str, lines: Sequence[str], language: str) -> list[Notice]:
    """Return a warning if tokenising with Moses and detokenising again changes over 5% of a sample
    of the raw `lines`. `name` describes them in the message."""
    sample = [
        " ".join(scripts.compose(line).split()) for line in lines[:: len(lines) // MOSES_SAMPLE + 1]
    ]
    back = [
        pretokenize.moses_detokenize(line, language)
        for line in pretokenize.moses_tokenize(sample, language)
    ]
    changed = [pair for pair in zip(sample, back, strict=True) if pair[0] != pair[1]]
    if 20 * len(changed) <= len(sample):
        return []
    before, after = min(changed, key=lambda pair: len(pair[0]))
    message = (
        f"Tokenising with Moses and detokenising again changes {len(changed) / len(sample):.0%} of "
        f"the {name}: {before[:60]!r} becomes {after[:60]!r}. To keep the text exact, set "
        "data.tokenize=none and data.units=unigram."
    )
    return [Notice(kind=NoticeKind.MOSES_DAMAGE, message=message)]


def find_misalignment(name: str, sources: np.ndarray, targets: np.ndarray) -> Misalignment | None:
    """Return a warning if a split's sources and targets seem not to match line for line, or None.

    `sources` and `targets` hold each line's length in characters, and `name` names the split. A
    sentence and its translation are alike in length. So it is a bad sign if a block's lengths
    correlate far better when one side is shifted, or if they do not correlate at all.
    """
    if len(sources) < MIN_PAIRS:
        return None
    x, y = np.log1p(sources, dtype=np.float32), np.log1p(targets, dtype=np.float32)
    size, reach = min(SHIFT_BLOCK, len(x) - 2 * max(SHIFTS)), max(SHIFTS)
    end = reach + (len(x) - 2 * reach) // size * size

    def agreement(shift: int) -> np.ndarray:
        """Return each block's correlation of lengths, with the targets shifted by that many
        lines."""
        blocks = x[reach:end], y[reach + shift : end + shift]
        return _row_correlations(*(side.reshape(-1, size) for side in blocks))

    shifted = np.max([agreement(shift) for shift in SHIFTS], axis=0)
    gain = shifted - agreement(0)
    slipped = np.flatnonzero((shifted > 0.55) & (gain > 0.35))
    # A large corpus may have a few bad blocks by chance, or from its aligner.
    is_clear = np.mean((shifted > 0.6) & (gain > 0.45)) >= CLEARLY_SHIFTED
    if len(slipped):
        # A slip late in the block before would not have shown there.
        first, last = max(1, (slipped[0] - 1) * size + 1), (slipped[0] + 1) * size + reach
        evidence = (
            f"from somewhere between pairs {first:,} and {last:,}, each source's length fits a "
            "neighbour's target"
        )
    elif min(x.std(), y.std()) > 0.15 and _row_correlations(x[None], y[None])[0] < 0.2:
        evidence = "a source's length says nothing about its target's"
    else:
        return None
    message = (
        f"The sides of the {name} look misaligned: {evidence}. Look for a lost or broken line."
    )
    return Misalignment(Notice(kind=NoticeKind.MISALIGNED, message=message), bool(is_clear))


def _row_correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the correlation of each row of `x` with that row of `y`. It is near 0 for a constant
    row."""
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    return (x * y).mean(1) / (x.std(1) * y.std(1) + 1e-3)


def _join_with_and(names: Iterable[str]) -> str:
    """Return the names as "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
