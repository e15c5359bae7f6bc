"""From a config to checked text and vocabularies. No JAX, so bad input is refused at once."""

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.data import corpora
from jaxmt.data.batches import Layout, TrainingBatches
from jaxmt.data.corpora import Location, Split
from jaxmt.data.prepared import Side, prepare
from jaxmt.data.tokenized import tokenized
from jaxmt.errors import InputError
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text import links
from jaxmt.text.casing import Casing
from jaxmt.text.lines import check_lengths, read_parallel
from jaxmt.text.words import EOS, WordTokenizer


def locate(config: ConfigDict, name: str) -> Location | None:
    data, place = config.data, _as_given(config.data, name)
    if place and data.tokenize == "moses":
        each = [data.source_lang] + [data.target_lang] * (len(place.texts) - 1)
        return dataclasses.replace(place, texts=tokenized(place.texts, each))
    return place


def _as_given(data: ConfigDict, name: str) -> Location | None:
    """With training files of the user's own, the named corpus supplies nothing."""
    languages = data.source_lang, data.target_lang
    if data[name]:
        return corpora.from_files(data[name], languages)
    return None if data.train else corpora.from_name(data.corpus, name, languages)


def load_held_out(
    config: ConfigDict, own_only: bool = False, forms: dict[str, ConfigDict] | None = None
) -> dict[str, Split]:
    """The user's own files come first, so that a mistake in them does not wait for a download."""
    own = [name for name in ("dev", "test") if config.data[name]]
    splits = {}
    for name in dict.fromkeys(own if own_only else [*own, "dev", "test"]):
        if place := locate(config, name):
            split = place.read()
            for origin, lines in split.texts():
                check_lengths(lines, origin)
            form = (forms or {}).get(name, config.data)
            gold = _gold(form, name, len(split.sources)) if place.links else None
            splits[name] = dataclasses.replace(split, gold=gold)
    return splits


def load_held_out_again(config: ConfigDict, trained: ConfigDict) -> dict[str, Split]:
    """Given one new split, data.links_* describe that one. The other is read as in training."""
    kept = [name for name in ("dev", "test") if config.data[name] == trained.data[name]]
    return load_held_out(config, forms={kept[0]: trained.data} if len(kept) == 1 else {})


def _gold(data: ConfigDict, name: str, pairs: int) -> links.Gold:
    """Links count the words of the files as given, before any tokenising."""
    place = _as_given(data, name)
    assert place and place.links
    columns = read_parallel([*place.texts[:2], place.links])
    sources, targets, lines = ((column + [""] * pairs)[:pairs] for column in columns)
    form = (data.links_base, data.links_reversed) if data[name] else (0, False)
    gold = links.Gold(links.parse_gold(lines, place.links.origin, *form), sources, targets)
    links.check_range(gold, place.links.origin, "check data.links_base and data.links_reversed")
    return gold


class TranslationData:
    """The training pairs, on disk, and the held-out splits, in memory."""

    def __init__(self, config: ConfigDict) -> None:
        self.held_out = load_held_out(config) if config.train.evaluate else {}
        location = locate(config, "train")
        assert location
        texts = location.texts[:2]
        self._sides = source, target = prepare(texts)
        self.identity = corpora.Identity(
            location.name,
            location.synthetic,
            len(source.lengths),
            [source.sha256, target.sha256],
            [text.origin for text in texts],
        )

        empty = np.minimum(source.lengths, target.lengths) == 0
        too_long = ~empty & (np.maximum(source.lengths, target.lengths) > config.data.max_length)
        self._used = ~empty & ~too_long
        self.pairs = int(self._used.sum())
        self.dropped = {"empty": int(empty.sum()), "too_long": int(too_long.sum())}
        if not self.pairs:
            raise InputError(
                f"{' and '.join(self.identity.origins)} leave nothing to train on: "
                f"{self.dropped['empty']} pairs have an empty side and {self.dropped['too_long']} "
                f"are longer than data.max_length ({config.data.max_length})"
            )

    def lengths(self) -> list[np.ndarray]:
        """Of the sources and the targets that are trained on."""
        return [side.lengths[self._used] for side in self._sides]

    def identities(self) -> dict[str, corpora.Identity]:
        return {"train": self.identity} | {
            k: split.identity() for k, split in self.held_out.items()
        }

    def describe(self) -> dict[str, Any]:
        facts = {name: identity.describe() for name, identity in self.identities().items()}
        facts["train"]["dropped"] = self.dropped
        return facts

    def learn_tokenizers(self, config: ConfigDict) -> Tokenizers:
        """If all embeddings are tied, both have the commonest words of the two sides together."""
        data, casings, counts = config.data, [], []
        for side in self._sides:
            words = side.words()
            every, first = (
                dict(zip(words, side.counts(self._used, x).tolist(), strict=True))
                for x in (False, True)
            )
            casings.append(Casing.learn(data.case, every, first))
            counts.append(casings[-1].stripped_counts(every, first))
        if config.model.tie_embeddings == "all":
            counts = [counts[0] + counts[1]] * 2
        sizes = data.vocab_size, data.target_vocab_size or data.vocab_size
        source, target = (
            WordTokenizer.learn(own, size, data.min_count).with_casing(casing)
            for own, size, casing in zip(counts, sizes, casings, strict=True)
        )
        return source, target

    def target_counts(self, tokenizer: WordTokenizer) -> np.ndarray:
        """How often each id is predicted in an epoch."""
        side, size = self._sides[1], len(tokenizer)
        words, first = side.words(), side.counts(self._used, first=True)
        counts = np.bincount(tokenizer.ids(words), side.counts(self._used) - first, size)
        counts += np.bincount(tokenizer.ids(words, first=True), first, size)
        counts[EOS] = self.pairs
        return counts.astype(np.float32)

    def layout(self, train: ConfigDict) -> Layout:
        return Layout(self.lengths(), train.batch_size, train.batch_tokens, train.shapes)

    def batches(self, config: ConfigDict, tokenizers: Tokenizers) -> TrainingBatches:
        lines = np.flatnonzero(self._used)
        source, target = (
            _Encoded(side, lines, own) for side, own in zip(self._sides, tokenizers, strict=True)
        )
        return TrainingBatches(source, target, self.layout(config.train), config.seed)


class _Encoded:
    """Some lines of a prepared side, in a tokenizer's ids."""

    def __init__(self, side: Side, lines: np.ndarray, tokenizer: WordTokenizer) -> None:
        self._side, self._lines, words = side, lines, side.words()
        self._ids = np.array([tokenizer.ids(words, first) for first in (False, True)], np.int32)

    def take(self, indices: np.ndarray) -> list[np.ndarray]:
        lines = self._side.take(self._lines[indices])
        return [np.concatenate([self._ids[1, x[:1]], self._ids[0, x[1:]]]) for x in lines]
