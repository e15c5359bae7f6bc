"""From one corpus or several to the training pairs: holding out, filtering and tagging.

The result is written once into the cache folder. Nothing in it depends on a seed.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxmt.data.cache import filled, key_of
from jaxmt.data.splits import Location
from jaxmt.system import files
from jaxmt.system.errors import InputError
from jaxmt.text import scripts
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS, Text, pair_up

# Part of an entry's name: change it whenever the same corpora would give other texts.
LAYOUT = "selection-1"
SIDES = "sources", "targets"
SAMPLE = 10_000  # pairs that tell how a corpus is written

Pair = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Rules:
    held_out: tuple[str, ...]  # the splits to take from the first corpus
    size: int  # of each
    drop_repeats: bool
    max_ratio: float
    drop_copies: bool
    tags: tuple[str, ...]  # for each corpus, a word to put before its sources, or ""


def select(corpora: Sequence[Location], rules: Rules) -> dict[str, Location]:
    """The split "train", and those that are held out."""
    digests = [text.digest() for corpus in corpora for text in corpus.texts[:2]]
    folder = filled(key_of(LAYOUT, digests, rules), functools.partial(_write, corpora, rules))
    facts, first = files.read_json(folder / "facts.json", "sizes", "dropped"), corpora[0]

    def split(name: str, label: str, sources: Sequence[Location]) -> Location:
        origin = " and ".join(x.texts[0].origin.partition(" (its")[0] for x in sources)
        texts = [Text(f"{origin} (its {name} {x})", folder / f"{name}.{x}") for x in SIDES]
        return Location(label, any(x.synthetic for x in sources), texts)

    train = dataclasses.replace(
        split("train", " + ".join(x.name for x in corpora), corpora),
        notices=[notice for x in corpora for notice in x.notices],
        how="; ".join(x.how for x in corpora if x.how),
        **facts,
    )
    held = {x: split(x, f"{first.name} (held out for {x})", [first]) for x in rules.held_out}
    return {"train": train, **held}


def _write(corpora: Sequence[Location], rules: Rules, folder: Path) -> None:
    # Each split has its own place in the order, whether or not the other is wanted.
    starts = {name: rules.size * (name == "dev") for name in rules.held_out}
    ordered = _hold_out(corpora[0], max(starts.values()) + rules.size) if starts else []
    held = []
    for name, start in starts.items():
        held += (own := ordered[start : start + rules.size])
        _write_pairs(folder, name, (_tagged(pair, rules.tags[0]) for pair in own))

    excluded, seen = {_sentence(source) for source, _ in held}, set[bytes]()
    sizes, dropped = [0] * len(corpora), collections.Counter[str]()

    def reason(pair: Pair, units: tuple[float, float] | None) -> str | None:
        if not all(line.strip() for line in pair):
            return None  # such a pair is dropped and counted with the long ones
        if excluded and _sentence(pair[0]) in excluded:
            return "held_out"
        if rules.drop_copies and _sentence(pair[0]) == _sentence(pair[1]):
            return "copies"
        if rules.max_ratio and _ratio(pair, units) > rules.max_ratio:
            return "ratio"
        if rules.drop_repeats:
            if (key := _hash("\t".join(" ".join(x.split()) for x in pair))) in seen:
                return "repeats"
            seen.add(key)
        return None

    def kept() -> Iterator[Pair]:
        for number, (corpus, tag) in enumerate(zip(corpora, rules.tags, strict=True)):
            units = _units(corpus) if rules.max_ratio else None
            for pair in pair_up(corpus.texts[:2]):
                if why := reason(pair, units):
                    dropped[why] += 1
                else:
                    sizes[number] += 1
                    yield _tagged(pair, tag)

    _write_pairs(folder, "train", kept())
    if 0 in sizes:
        counts = ", ".join(f"{why} {count:,}" for why, count in dropped.items()) or "none"
        raise InputError(f"{corpora[sizes.index(0)].name} has no pair left (dropped: {counts})")
    applied = {"held_out": held, "copies": rules.drop_copies, "ratio": rules.max_ratio}
    names = [why for why, is_on in (applied | {"repeats": rules.drop_repeats}).items() if is_on]
    facts = {"sizes": sizes, "dropped": {why: dropped[why] for why in names}}
    files.write_json(folder / "facts.json", facts)


def _hold_out(corpus: Location, count: int) -> list[Pair]:
    """A pair for each of the source sentences whose hashes are least, so that neither the order of
    the lines nor a filter changes them. Of a source's pairs, the one with the least hash is it."""
    chosen: dict[int, Pair] = {}
    largest: list[int] = []  # a heap of the negated keys of `chosen`
    has_more = False
    for pair in filter(_can_be_scored, pair_up(corpus.texts[:2])):
        key = int.from_bytes(_hash(_sentence(pair[0])))
        if key in chosen:
            chosen[key] = min(chosen[key], pair, key=lambda x: _hash("\t".join(x)))
        elif len(chosen) < count:
            chosen[key] = pair
            heapq.heappush(largest, -key)
        else:
            chosen[key], has_more = pair, True
            del chosen[-heapq.heappushpop(largest, -key)]
    if not has_more:
        raise InputError(
            f"{corpus.name} has {len(chosen):,} different source sentences, so none is left to "
            f"train on once {count:,} are held out: lower data.holdout"
        )
    return [chosen[key] for key in sorted(chosen)]


def _can_be_scored(pair: Pair) -> bool:
    """A byte is the least that a piece can be."""
    return all(0 < len(x.split()) <= MAX_WORDS and len(x.encode()) < MAX_PIECES for x in pair)


def _sentence(line: str) -> str:
    return scripts.gist(line) or "".join(line.split())


def _hash(text: str) -> bytes:
    return hashlib.blake2b(scripts.compose(text).encode(), digest_size=12).digest()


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


def _write_pairs(folder: Path, name: str, pairs: Iterator[Pair]) -> None:
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(files.replacing(folder / f"{name}.{x}")) for x in SIDES]
        for pair in pairs:
            for stream, line in zip(streams, pair, strict=True):
                stream.write(f"{line}\n".encode())
