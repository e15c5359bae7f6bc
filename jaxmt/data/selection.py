"""From one corpus or several to the training pairs: holding out, filtering and tagging.

The result is written once into the cache folder. Nothing in it depends on a seed.
"""

import collections
import contextlib
import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxmt.data.cache import filled, key_of
from jaxmt.data.overlap import LineHashes, SentenceSet, bare, digest, hash_lines
from jaxmt.data.splits import Location, Part, contents
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import scripts
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS, Text, checksum, pair_up

# Part of an entry's name: change it whenever the same corpora would give other texts.
LAYOUT = "selection-2"
SIDES = "sources", "targets"
SAMPLE = 10_000  # pairs that tell how a corpus is written

Pair = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Rules:
    held_out: tuple[str, ...]  # the splits to take from the first corpus
    size: int  # of each
    separate_targets: bool  # whether the two must differ in their targets as in their sources
    drop_repeats: bool
    max_ratio: float
    drop_copies: bool
    tags: tuple[str, ...]  # for each corpus, a word to put before its sources, or ""


def select(corpora: Sequence[Location], rules: Rules, seen: SentenceSet) -> dict[str, Location]:
    """Return the split "train", and those that are held out. None of `seen` is held out."""
    first = corpora[0]
    digests = [text.digest() for corpus in corpora for text in corpus.texts[:2]]
    digests += [checksum(contents(first.texts[0]))] if first.of_files else []
    key = key_of(LAYOUT, digests, rules, seen.key())
    folder = filled(key, functools.partial(_write, corpora, rules, seen))

    def split(name: str, label: str, sources: Sequence[Location]) -> Location:
        origin = " and ".join(x.texts[0].origin.partition(" (its")[0] for x in sources)
        texts = [Text(f"{origin} (its {name} {x})", folder / f"{name}.{x}") for x in SIDES]
        return Location(label, any(x.synthetic for x in sources), texts, of_files=first.of_files)

    with np.load(folder / "kept.npz") as kept:
        parts = list(map(Part, corpora, kept.values(), rules.tags))
    train = dataclasses.replace(
        split("train", " + ".join(x.name for x in corpora), corpora),
        notices=[notice for x in corpora for notice in x.notices],
        how="; ".join(x.how for x in corpora if x.how),
        parts=parts,
        dropped=files.read_json(folder / "dropped.json"),
    )
    held = {x: split(x, f"{first.name} (held out for {x})", [first]) for x in rules.held_out}
    return {"train": train, **held}


def _write(corpora: Sequence[Location], rules: Rules, seen: SentenceSet, folder: Path) -> None:
    held = _hold_out(corpora[0], rules, seen) if rules.held_out else {}
    for name, pairs in held.items():
        _write_pairs(folder, name, (_tagged(pair, rules.tags[0]) for pair in pairs.values()))
    held_sources = {source for pairs in held.values() for source in pairs}
    earlier_pairs, dropped = set[bytes](), collections.Counter[str]()
    kept: list[list[bool]] = [[] for _ in corpora]

    def reason(pair: Pair, is_held_out: bool, units: tuple[float, float] | None) -> str | None:
        if not all(line.strip() for line in pair):
            return None  # such a pair is dropped and counted with the long ones
        if is_held_out:
            return "held_out"
        if rules.drop_copies and bare(pair[0]) == bare(pair[1]):
            return "copies"
        if rules.max_ratio and _ratio(pair, units) > rules.max_ratio:
            return "ratio"
        if rules.drop_repeats:
            if (key := digest("\t".join(" ".join(x.split()) for x in pair))) in earlier_pairs:
                return "repeats"
            earlier_pairs.add(key)
        return None

    def training_pairs() -> Iterator[Pair]:
        for corpus, tag, is_kept in zip(corpora, rules.tags, kept, strict=True):
            units = _units(corpus) if rules.max_ratio else None
            sources = LineHashes.of_corpus(corpus).sources if held else None
            for line, pair in enumerate(pair_up(corpus.texts[:2])):
                why = reason(pair, sources is not None and sources[line] in held_sources, units)
                is_kept.append(not why)
                if why:
                    dropped[why] += 1
                else:
                    yield _tagged(pair, tag)

    _write_pairs(folder, "train", training_pairs())
    for corpus, is_kept in zip(corpora, kept, strict=True):
        if not any(is_kept):
            counts = ", ".join(f"{why} {count:,}" for why, count in dropped.items()) or "none"
            raise InputError(f"{corpus.name} has no pair left (dropped: {counts})")
    applied = {"held_out": held, "copies": rules.drop_copies, "ratio": rules.max_ratio}
    names = [why for why, is_on in (applied | {"repeats": rules.drop_repeats}).items() if is_on]
    files.write_json(folder / "dropped.json", {why: dropped[why] for why in names})
    np.savez_compressed(folder / "kept.npz", *map(np.array, kept))


def _hold_out(corpus: Location, rules: Rules, seen: SentenceSet) -> dict[str, dict[int, Pair]]:
    """Return each held-out split's pairs, by the hashes of their sources.

    The sentences with the least hashes go to the test set and the next ones to the dev set, whether
    or not both are wanted. So neither a seed, the order of the lines nor a filter changes them.
    """
    size, hashes = rules.size, LineHashes.of_corpus(corpus)
    needed = size * (2 if "dev" in rules.held_out else 1)
    # The surplus replaces dev pairs whose targets are in the test set.
    ordered = _least(corpus, hashes.sources, ~hashes.found_in(seen), needed + size)
    is_anything_left = len(ordered) > needed or len(seen.sources)
    if len(ordered) < needed or not is_anything_left:
        unseen = " that train.init_from was not trained on" if len(seen.sources) else ""
        raise InputError(
            f"{corpus.name} has {len(ordered):,} different source sentences{unseen}, which is too "
            f"few to hold out {needed:,}: lower data.holdout, or give data.dev and data.test"
        )
    test, dev = ordered[:size], ordered[size:]
    if rules.separate_targets and "test" in rules.held_out and "dev" in rules.held_out:
        targets = hash_lines(pair[1] for _, pair in ordered)
        dev = list(itertools.compress(dev, ~np.isin(targets[size:], targets[:size]))) or dev
    splits = {"test": test, "dev": dev[:size]}
    return {name: dict(splits[name]) for name in rules.held_out}


def count_unseen(corpus: Location, seen: SentenceSet, limit: int) -> int:
    """Return how many different sources could be held out, or `limit` if there are more."""
    hashes = LineHashes.of_corpus(corpus)
    return len(_least(corpus, hashes.sources, ~hashes.found_in(seen), limit))


def _least(
    corpus: Location, sources: np.ndarray, is_allowed: np.ndarray, count: int
) -> list[tuple[int, Pair]]:
    """Return the `count` least of the allowed sources' hashes, in order, each with one of its
    pairs: the one whose own hash is least."""
    chosen: dict[int, Pair] = {}
    largest: list[int] = []  # a heap of the negated keys of `chosen`
    ranked = slice(1 if corpus.of_files else 0, None)  # a file may move, so its path is left out
    for line, pair in enumerate(pair_up(corpus.texts[:2])):
        key = int(sources[line])
        is_too_large = len(chosen) == count and key > -largest[0]
        if is_too_large or not (is_allowed[line] and _can_be_scored(pair)):
            continue
        if key in chosen:
            chosen[key] = min(chosen[key], pair, key=lambda x: digest("\t".join(x[ranked])))
        else:
            chosen[key] = pair
            heapq.heappush(largest, -key)
            if len(chosen) > count:
                del chosen[-heapq.heappop(largest)]
    return sorted(chosen.items())


def _can_be_scored(pair: Pair) -> bool:
    """A byte is the least that a piece can be."""
    return all(0 < len(x.split()) <= MAX_WORDS and len(x.encode()) < MAX_PIECES for x in pair)


def _units(corpus: Location) -> tuple[float, float] | None:
    """If a side has no spaces, so that words cannot be counted: each side's mean characters."""
    sides = list(zip(*itertools.islice(pair_up(corpus.texts[:2]), SAMPLE), strict=True))
    if not any(map(scripts.unspaced_script, sides)):
        return None
    source, target = (sum(map(len, side)) / len(side) or 1 for side in sides)
    return source, target


def _ratio(pair: Pair, units: tuple[float, float] | None) -> float:
    lengths = [len(x) / units[n] if units else len(x.split()) for n, x in enumerate(pair)]
    return max(lengths) / min(lengths)


def _tagged(pair: Pair, tag: str) -> Pair:
    return (f"{tag} {pair[0]}", pair[1]) if tag and pair[0].strip() else pair


def _write_pairs(folder: Path, name: str, pairs: Iterable[Pair]) -> None:
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(files.replacing(folder / f"{name}.{x}")) for x in SIDES]
        for pair in pairs:
            for stream, line in zip(streams, pair, strict=True):
                stream.write(f"{line}\n".encode())
