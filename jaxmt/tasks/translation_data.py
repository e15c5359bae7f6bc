"""From a config to checked text and vocabularies. No JAX, so bad input is refused at once."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from jaxmt.data import corpora
from jaxmt.data.batches import Sentences, TrainingBatches
from jaxmt.data.corpora import Split
from jaxmt.errors import InputError
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text.lines import check_lengths
from jaxmt.text.words import WordTokenizer


def load_split(config: ConfigDict, name: str) -> Split | None:
    """With training files of the user's own, the named corpus supplies nothing."""
    data = config.data
    languages = data.source_lang, data.target_lang
    if data[name]:
        split = corpora.from_files(data[name], languages)
    elif data.train:
        return None
    else:
        split = corpora.from_name(data.corpus, name, languages)
    if name != "train":
        for origin, lines in split.texts():
            check_lengths(lines, origin)
    return split


def load_held_out(config: ConfigDict) -> dict[str, Split]:
    return {name: split for name in ("dev", "test") if (split := load_split(config, name))}


def describe(split: Split) -> dict[str, Any]:
    return {
        "name": split.name,
        "synthetic": split.synthetic,
        "lines": len(split.sources),
        "sha256": split.checksums(),
    }


@dataclasses.dataclass(frozen=True)
class TranslationData:
    splits: dict[str, Split]
    pairs: list[tuple[str, str]]  # the training pairs that are used
    dropped: dict[str, int]

    @classmethod
    def load(cls, config: ConfigDict) -> "TranslationData":
        train = load_split(config, "train")
        assert train
        pairs, dropped = [], {"empty": 0, "too_long": 0}
        for pair in zip(train.sources, train.targets, strict=True):
            lengths = [len(WordTokenizer.split(side)) for side in pair]
            if min(lengths) == 0:
                dropped["empty"] += 1
            elif max(lengths) > config.data.max_length:
                dropped["too_long"] += 1
            else:
                pairs.append(pair)
        if not pairs:
            raise InputError(
                f"{' and '.join(train.origins[:2])} leave nothing to train on: "
                f"{dropped['empty']} pairs have an empty side and {dropped['too_long']} are "
                f"longer than data.max_length ({config.data.max_length})"
            )
        held_out = load_held_out(config) if config.train.evaluate else {}
        return cls({"train": train, **held_out}, pairs, dropped)

    def describe(self) -> dict[str, Any]:
        facts = {name: describe(split) for name, split in self.splits.items()}
        facts["train"]["dropped"] = self.dropped
        return facts

    def learn_tokenizers(self, config: ConfigDict) -> Tokenizers:
        source, target = (
            WordTokenizer.learn(lines, config.data.vocab_size, config.data.min_count)
            for lines in zip(*self.pairs, strict=True)
        )
        return source, target

    def batches(self, config: ConfigDict, tokenizers: Tokenizers) -> TrainingBatches:
        return TrainingBatches(
            Sentences(tokenizers[0].encode(source) for source, _ in self.pairs),
            Sentences(tokenizers[1].encode(target) for _, target in self.pairs),
            batch_size=config.train.batch_size,
            shapes=config.train.shapes,
            seed=config.seed,
        )
