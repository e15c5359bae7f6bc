"""Joining the corpora of several language pairs into one, from which each can still be told."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from jaxmt.data.cache import cached_folder
from jaxmt.data.splits import Location, Part, Split
from jaxmt.runtime import files
from jaxmt.runtime.digests import cache_key
from jaxmt.text.lines import Text, pair_up, write_parallel

# Part of an entry's name: change it whenever the same corpora would give other files.
CACHE_VERSION = "language-pairs-1"
SIDES = "sources", "targets"


def joined_corpus(corpora: Mapping[str, Location]) -> Location:
    """Return the language pairs' corpora one after another, as two files in the cache folder.

    The result has one of its `parts` for each language pair, and the corpora as its `by_pair`.
    """

    def write(folder: Path) -> None:
        sizes = collections.Counter[str]()

        def lines() -> Iterator[tuple[str, ...]]:
            for name, corpus in corpora.items():
                for pair in pair_up(corpus.texts[:2]):
                    sizes[name] += 1
                    yield pair

        write_parallel([folder / side for side in SIDES], lines())
        files.write_json(folder / "sizes.json", {name: sizes[name] for name in corpora})

    digests = {name: [x.digest() for x in corpus.texts[:2]] for name, corpus in corpora.items()}
    folder = cached_folder(cache_key(CACHE_VERSION, digests), write)
    sizes, every = files.read_json(folder / "sizes.json"), corpora.values()
    dropped = collections.Counter[str]()
    for corpus in every:
        dropped.update(corpus.dropped)
    return Location(
        name=_name(corpora),
        synthetic=any(corpus.synthetic for corpus in every),
        texts=[
            Text(" and ".join(dict.fromkeys(x.texts[side].origin for x in every)), folder / name)
            for side, name in enumerate(SIDES)
        ],
        notices=[notice for corpus in every for notice in corpus.notices],
        how="; ".join(dict.fromkeys(corpus.how for corpus in every if corpus.how)),
        parts=[
            corpus.parts[0] if corpus.parts else Part(corpus, np.ones(sizes[name], bool), "")
            for name, corpus in corpora.items()
        ],
        dropped=dropped,
        by_pair=dict(corpora),
    )


def joined_split(splits: Mapping[str, Split]) -> Split:
    """Return the language pairs' dev or test sets one after another, with their first references.
    Each is scored on its own, so the result keeps them whole as its `by_pair`."""
    every, origins = splits.values(), zip(*(x.origins[:2] for x in splits.values()), strict=True)
    joined = Split(
        name=_name(splits),
        synthetic=any(split.synthetic for split in every),
        origins=[" and ".join(dict.fromkeys(side)) for side in origins],
        sources=[line for split in every for line in split.sources],
        references=[[line for split in every for line in split.targets]],
        notices=[notice for split in every for notice in split.notices],
        how="; ".join(dict.fromkeys(split.how for split in every if split.how)),
        by_pair=dict(splits),
    )
    if not any(split.untouched for split in every):
        return joined
    untouched = joined_split({name: split.untouched or split for name, split in splits.items()})
    return dataclasses.replace(joined, untouched=untouched)


def of_one_pair(split: Split, pair: str) -> Split:
    """Return a multilingual split with only one of its language pairs."""
    part = split.by_pair[pair]
    return dataclasses.replace(joined_split({pair: part}), left_out=part.left_out)


def joined_name(names: Mapping[str, str]) -> str:
    """Return a name such as "val (en-de, en-fr)", given each language pair's name for a split."""
    return f"{' + '.join(dict.fromkeys(names.values()))} ({', '.join(names)})"


def _name(splits: Mapping[str, Location | Split]) -> str:
    return joined_name({pair: split.name for pair, split in splits.items()})
