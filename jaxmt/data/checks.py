"""What a careful reader would notice in a corpus. Each check's cost is linear in its size."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxmt.data.prepared import Side
from jaxmt.system.notices import Notice
from jaxmt.text import moses, scripts
from jaxmt.text.tokenizers.words import WordTokenizer

Texts = Mapping[str, Sequence[str]]  # by a name such as "dev targets"

BLOCK = 200  # pairs in which a shift is looked for
SHIFTS = (-3, -2, -1, 1, 2, 3)
FEWEST = 50  # pairs whose lengths say anything
MOSES_SAMPLE = 500


def in_training(side: Side, used: np.ndarray, splits: Texts, tags: Sequence[str]) -> dict[str, int]:
    """How many lines of each split are among the `used` lines of `side`, whatever their case,
    punctuation or tag.

    A line's characters are hashed as a sum, which the arrays give without any text being built.
    Only the lines whose sum is wanted are then compared.
    """

    def summed(gists: Iterable[str]) -> np.ndarray:
        return np.fromiter((sum(map(hash, x)) % 2**64 for x in gists), np.uint64).view(np.int64)

    def forms(line: str) -> set[str]:
        gist, starts = scripts.gist(line), ["", *map(scripts.gist, tags)]
        return {new + bare for x in starts if (bare := gist.removeprefix(x)) for new in starts}

    wanted = {name: list(map(forms, lines)) for name, lines in splits.items()}
    every = {form for lines in wanted.values() for own in lines for form in own}
    values = summed(map(scripts.gist, side.each_word()))
    candidates = np.flatnonzero(used & np.isin(side.sums(values, values), summed(every)))
    found: set[str] = set()
    for block in np.array_split(candidates, len(candidates) // 200_000 + 1):
        found |= every.intersection(map(scripts.gist, side.lines(block)))
    return {name: sum(not found.isdisjoint(x) for x in lines) for name, lines in wanted.items()}


def unknown_share(tokenizer: WordTokenizer, lines: Iterable[str]) -> float:
    """The mean over the words of how much of each the vocabulary lacks."""
    counts = collections.Counter(itertools.chain.from_iterable(map(str.split, lines)))
    unknown = sum(count * tokenizer.unknown_share(word) for word, count in counts.items())
    return unknown / (counts.total() or 1)


def segmented(texts: Texts) -> list[Notice]:
    if not (
        marked := {name: x for name, lines in texts.items() if (x := scripts.piece_mark(lines))}
    ):
        return []
    mark, remedy = next(iter(marked.values()))
    message = (
        f"The {_listed(marked)} are cut into subwords already, with {mark}, so scores count pieces "
        f"as words. Join them with sed -E '{remedy}'; data.units can cut them again."
    )
    return [Notice(kind="segmented_text", message=message)]


def unspaced(texts: Texts) -> list[Notice]:
    """For a model of whole words."""
    if not (names := [name for name, lines in texts.items() if scripts.unspaced_script(lines)]):
        return []
    message = (
        f"The {_listed(names)} have no spaces between their words, so the model takes a whole "
        "sentence for a word. Set data.units=unigram or characters."
    )
    return [Notice(kind="unspaced_text", message=message)]


def decomposed(texts: Texts) -> list[Notice]:
    shares = {name: scripts.decomposed_lines(x) / len(x) for name, x in texts.items() if x}
    if not (found := [f"{x:.1%} of the {name}" for name, x in shares.items() if x >= 0.001]):
        return []
    message = (
        f"Accents are decomposed (not NFC) in {_listed(found)}. A model that composes them reads "
        "both forms alike, but BLEU compares its output with the references as they are."
    )
    return [Notice(kind="unicode_forms", message=message)]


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


def misaligned(name: str, sources: np.ndarray, targets: np.ndarray) -> list[Notice]:
    """From each line's characters. A sentence and its translation are alike in length, so the
    sides have slipped if a block's lengths agree far better when one side is shifted."""
    if len(sources) < FEWEST:
        return []
    x, y = np.log1p(sources, dtype=np.float32), np.log1p(targets, dtype=np.float32)
    size, reach = min(BLOCK, len(x) - 2 * max(SHIFTS)), max(SHIFTS)
    end = reach + (len(x) - 2 * reach) // size * size

    def agreement(shift: int) -> np.ndarray:
        blocks = x[reach:end], y[reach + shift : end + shift]
        return _correlation(*(side.reshape(-1, size) for side in blocks))

    shifted = np.max([agreement(shift) for shift in SHIFTS], axis=0)
    slipped = np.flatnonzero((shifted > 0.55) & (shifted > agreement(0) + 0.35))
    if len(slipped):
        sign = (
            f"by pair {(slipped[0] + 1) * size:,}, each source's length fits a neighbour's target"
        )
    elif min(x.std(), y.std()) > 0.15 and _correlation(x[None], y[None])[0] < 0.2:
        sign = "a source's length says nothing about its target's"
    else:
        return []
    message = f"The sides of the {name} look misaligned: {sign}. Look for a lost or broken line."
    return [Notice(kind="misaligned", message=message)]


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each row with its partner. It is near 0 where a row hardly varies."""
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    return (x * y).mean(1) / (x.std(1) * y.std(1) + 1e-3)


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
