"""From one corpus or several to the training pairs: holding out, filtering and tagging.

The result is written once into the cache folder. Nothing in it depends on a seed.
"""

import collections
import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxmt.data.cache import cached_folder
from jaxmt.data.overlap import LineHashes, SentenceSet, comparable_form, hash_lines, short_hash
from jaxmt.data.splits import DropReason, Location, Part, file_digests
from jaxmt.runtime import files
from jaxmt.runtime.digests import cache_key
from jaxmt.runtime.errors import InputError
from jaxmt.text import scripts
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS, Text, checksum, pair_up, write_parallel

# Part of an entry's name: change it whenever the same corpora would give other texts.
CACHE_VERSION = "selection-2"
SIDES = "sources", "targets"
SAMPLE = 10_000  # pairs from which a corpus's script and mean line lengths are judged

Pair = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Rules:
    """The settings that decide which pairs are held out and which are dropped.

    The `repr` is part of a cache key, so renaming the class or a field makes every entry stale.
    """

    held_out: tuple[str, ...]  # the splits to take from the first corpus: "dev", "test" or both
    size: int  # the number of pairs in each of those
    separate_targets: bool  # whether dev and test must differ in their targets too
    drop_repeats: bool
    max_ratio: float  # of the longer side's length to the shorter's, or 0 for no limit
    drop_copies: bool  # whether to drop a pair whose target repeats its source
    tags: tuple[str, ...]  # for each corpus, a word to put before its sources, or ""


def select(corpora: Sequence[Location], rules: Rules, seen: SentenceSet) -> dict[str, Location]:
    """Hold out dev and test pairs from the first corpus, then filter, tag and join all the corpora
    for training.

    Return the splits by name: "train", and those in `rules.held_out`. They are files in the cache
    folder. `seen` has the sentences that an earlier model was trained on, which are never held out.
    """
    first = corpora[0]
    digests = [text.digest() for corpus in corpora for text in corpus.texts[:2]]
    digests += [checksum(file_digests(first.texts[0]))] if first.of_files else []
    key = cache_key(CACHE_VERSION, digests, rules, seen.key())
    folder = cached_folder(key, functools.partial(_write_selection, corpora, rules, seen))

    def split(name: str, label: str, sources: Sequence[Location]) -> Location:
        """Return the location of a split that was written, to be shown as `label`."""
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


def _write_selection(
    corpora: Sequence[Location], rules: Rules, seen: SentenceSet, folder: Path
) -> None:
    """Hold out and filter pairs by the `rules`, and write each resulting split into `folder`.

    Also write which lines of each corpus were kept for training, and how many pairs each rule
    dropped. `seen` has the sentences that an earlier model was trained on, which are never held
    out.
    """
    held = _hold_out(corpora[0], rules, seen) if rules.held_out else {}
    for name, pairs in held.items():
        _write_pairs(folder, name, (_tagged(pair, rules.tags[0]) for pair in pairs.values()))
    held_sources = {source for pairs in held.values() for source in pairs}
    earlier_pairs, dropped = set[bytes](), collections.Counter[DropReason]()
    kept: list[list[bool]] = [[] for _ in corpora]

    def reason_to_drop(
        pair: Pair, is_held_out: bool, mean_lengths: tuple[float, float] | None
    ) -> DropReason | None:
        """Return the first rule that drops the pair, or None. A pair that is kept is remembered, so
        that its repeats can be dropped."""
        if not all(line.strip() for line in pair):
            return None  # such a pair is dropped and counted later, with the long ones
        if is_held_out:
            return DropReason.HELD_OUT
        if rules.drop_copies and comparable_form(pair[0]) == comparable_form(pair[1]):
            return DropReason.COPIES
        if rules.max_ratio and _length_ratio(pair, mean_lengths) > rules.max_ratio:
            return DropReason.RATIO
        if rules.drop_repeats:
            key = short_hash("\t".join(" ".join(line.split()) for line in pair))
            if key in earlier_pairs:
                return DropReason.REPEATS
            earlier_pairs.add(key)
        return None

    def training_pairs() -> Iterator[Pair]:
        """Yield the tagged pairs that no rule drops, filling in `kept` and `dropped` on the way."""
        for corpus, tag, is_kept in zip(corpora, rules.tags, kept, strict=True):
            mean_lengths = _mean_line_lengths(corpus) if rules.max_ratio else None
            sources = LineHashes.of_corpus(corpus).sources if held else None
            for line, pair in enumerate(pair_up(corpus.texts[:2])):
                is_held_out = sources is not None and sources[line] in held_sources
                reason = reason_to_drop(pair, is_held_out, mean_lengths)
                is_kept.append(not reason)
                if reason:
                    dropped[reason] += 1
                else:
                    yield _tagged(pair, tag)

    _write_pairs(folder, "train", training_pairs())
    for corpus, is_kept in zip(corpora, kept, strict=True):
        if not any(is_kept):
            counts = ", ".join(f"{reason} {count:,}" for reason, count in dropped.items()) or "none"
            raise InputError(
                f"{corpus.name} has no pair left (dropped: {counts}); check its files, or relax "
                "data.holdout, data.max_ratio, data.drop_copies or data.drop_repeats"
            )
    is_applied = {
        DropReason.HELD_OUT: bool(held),
        DropReason.COPIES: rules.drop_copies,
        DropReason.RATIO: bool(rules.max_ratio),
        DropReason.REPEATS: rules.drop_repeats,
    }
    applied = [reason for reason in is_applied if is_applied[reason]]
    files.write_json(folder / "dropped.json", {reason: dropped[reason] for reason in applied})
    np.savez_compressed(folder / "kept.npz", *map(np.array, kept))


def _hold_out(corpus: Location, rules: Rules, seen: SentenceSet) -> dict[str, dict[int, Pair]]:
    """Choose the dev and test pairs of a corpus, and return them as {split: {source's hash: pair}}.

    The sources with the smallest hashes go to the test set and the next ones to the dev set,
    whether or not both are wanted. So neither a seed, the order of the lines nor a filter changes
    them. `seen` has the sentences that an earlier model was trained on, which are skipped.
    """
    size, hashes = rules.size, LineHashes.of_corpus(corpus)
    needed = size * (2 if "dev" in rules.held_out else 1)
    # The surplus replaces dev pairs whose targets are in the test set.
    ordered = _smallest_hashes(corpus, hashes.sources, ~hashes.found_in(seen), needed + size)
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
    """Count the corpus's distinct sources that could go into a dev or test set, up to `limit`.
    Pairs that are blank, too long, or among the sentences `seen` by an earlier model do not
    count."""
    hashes = LineHashes.of_corpus(corpus)
    return len(_smallest_hashes(corpus, hashes.sources, ~hashes.found_in(seen), limit))


def _smallest_hashes(
    corpus: Location, sources: np.ndarray, is_allowed: np.ndarray, count: int
) -> list[tuple[int, Pair]]:
    """Return (hash, pair) for the `count` distinct sources with the smallest hashes, in that order.
    This is a repeatable random sample of the corpus.

    `sources` has each line's source hash, and `is_allowed` whether the line may be chosen. Blank
    and over-long pairs are skipped. Of pairs that share a source, the one whose own hash is
    smallest is taken.
    """
    chosen: dict[int, Pair] = {}
    largest: list[int] = []  # a heap of the negated keys of `chosen`
    # A file may move, so its path is left out of a pair's hash.
    compared_sides = slice(1 if corpus.of_files else 0, None)
    for line, pair in enumerate(pair_up(corpus.texts[:2])):
        key = int(sources[line])
        is_too_large = len(chosen) == count and key > -largest[0]
        if is_too_large or not (is_allowed[line] and _can_be_scored(pair)):
            continue
        if key in chosen:
            chosen[key] = min(
                chosen[key],
                pair,
                key=lambda candidate: short_hash("\t".join(candidate[compared_sides])),
            )
        else:
            chosen[key] = pair
            heapq.heappush(largest, -key)
            if len(chosen) > count:
                del chosen[-heapq.heappop(largest)]
    return sorted(chosen.items())


def _can_be_scored(pair: Pair) -> bool:
    """Return True if both sides have text, and are short enough for any tokenizer. Bytes are
    counted in place of subwords, since a subword is at least one byte."""
    return all(
        0 < len(line.split()) <= MAX_WORDS and len(line.encode()) < MAX_PIECES for line in pair
    )


def _mean_line_lengths(corpus: Location) -> tuple[float, float] | None:
    """Return the mean number of characters in a source and in a target, from the corpus's first
    pairs. Return None unless a side is written without spaces, since lengths can otherwise be
    compared in words."""
    sides = list(zip(*itertools.islice(pair_up(corpus.texts[:2]), SAMPLE), strict=True))
    if not any(map(scripts.unspaced_script, sides)):
        return None
    source, target = (sum(map(len, side)) / len(side) or 1 for side in sides)
    return source, target


def _length_ratio(pair: Pair, mean_lengths: tuple[float, float] | None) -> float:
    """Return the longer side's length over the shorter's. Lengths are in words or, given
    `mean_lengths`, in characters relative to that side's mean."""
    if mean_lengths:
        lengths = [len(line) / mean for line, mean in zip(pair, mean_lengths, strict=True)]
    else:
        lengths = [len(line.split()) for line in pair]
    return max(lengths) / min(lengths)


def _tagged(pair: Pair, tag: str) -> Pair:
    """Return the pair with `tag` before its source, unless the tag or the source is blank."""
    return (f"{tag} {pair[0]}", pair[1]) if tag and pair[0].strip() else pair


def _write_pairs(folder: Path, split: str, pairs: Iterable[Pair]) -> None:
    """Write the pairs as the files SPLIT.sources and SPLIT.targets."""
    write_parallel([folder / f"{split}.{side}" for side in SIDES], pairs)
