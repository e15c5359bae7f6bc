"""Choosing the settings that a config leaves at "auto". docs/defaults.md gives the rules.

Some choices follow from the other settings, and the rest from the data. All are made once, before
anything trains. A run or a sweep stores the values, and keeps them when it is carried on.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmt.config.merging import Flat, flatten, merge
from jaxmt.config.schema import AUTO, Config
from jaxmt.config.settings import AUTOMATIC, SETTINGS, changed, matching, with_fixed_values
from jaxmt.data.corpora import tfds
from jaxmt.data.overlap import LineHashes
from jaxmt.data.selection import count_unseen
from jaxmt.metrics.translation import choose_tokenizer
from jaxmt.models.architecture import encoder_size, shares_inputs
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import splits, traits
from jaxmt.tasks.data_checks import MOST_UNKNOWN, is_translation_prefix
from jaxmt.tasks.task import open_data, seen_by_ancestors
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import paragraphs
from jaxmt.text.lines import MAX_WORDS, Text
from jaxmt.text.tokenizers.sentencepieces import MIN_PIECES
from jaxmt.text.tokenizers.words import RESERVED, UNK

DataOpener = Callable[[Config], TrainingData]


class Scale(NamedTuple):
    """The model and the recipe for a corpus of up to so many pairs."""

    pairs: float
    vocab_size: int
    hidden_size: int
    num_layers: int
    dropout: float
    output_dropout: float
    batch_size: int


SCALES = (
    Scale(10_000, 1000, 192, 1, 0.4, 0.3, 32),
    Scale(100_000, 4000, 192, 1, 0.2, 0.0, 64),
    Scale(1_000_000, 4000, 192, 1, 0.1, 0.0, 128),
    Scale(math.inf, 16_000, 512, 2, 0.1, 0.0, 128),
)
MOST_HELD_OUT, HELD_OUT_SHARE = 1000, 0.05  # the size of a dev or test set that is held out
LEAST_MAX_LENGTH = 100
MANY_EPOCHS = 10
# If more than this share of the training sources have several sentences, lines are not split.
PARAGRAPH_SHARE = 0.1
SAMPLE_LINES = 2000  # enough to show how a corpus is written
SAMPLE_PAIRS = 20_000  # enough to show how long its translations are

# These have a meaning only for a model of whole words.
_WHOLE_WORD_SETTINGS = matching(
    "data.tokenize data.min_count data.annotation model.embedder model.speller model.tree.file "
    "decode.replace_unk decode.dictionary decode.learn_dictionary"
)
# A fine-tuned run takes these from train.init_from, unless it states them.
_INHERITED_SETTINGS = matching("model.* data.units data.vocab_size data.min_count data.joint")
# Until the data has been read these stand at 1, since other settings may rule out their fixed 0.
_SETTINGS_WITH_STAND_IN_ONE = "data.holdout", "train.warmup_steps"
_OUTPUT_LIMITS = "decode.max_length_ratio", "decode.max_length_extra"


def automatic_keys(settings: Flat) -> list[str]:
    """Return the keys of the settings that are "auto", and so are left for jaxmt to choose."""
    return [key for key in AUTOMATIC if settings[key] == AUTO]


def describe_choices(values: Flat) -> str:
    """Return the chosen settings as a list of KEY=VALUE, for a message."""
    return ", ".join(f"{key}={value}" for key, value in values.items())


# The choices that need no data


class Choice(NamedTuple):
    """A row's settings after the choices that need no data."""

    settings: dict[str, Any]
    unmeasured: list[str]  # the keys that the data must decide, which have stand-in values so far


class TableChoices:
    """Makes the choices that need no data, for each of a table's rows.

    A choice that one row rules out is ruled out for all, so that the rows differ only in what they
    state. A single run is a table of one row.
    """

    def __init__(self, rows: Sequence[Flat]) -> None:
        self._parent_settings: dict[str, Flat] = {}  # by the value of train.init_from
        self._shared: Flat = {}
        if any(map(automatic_keys, rows)):
            self._shared = _shared_choices([self._with_inherited(row) for row in rows])

    def __call__(self, row: Flat, kept: Flat) -> Choice:
        """Complete a row. `kept` has the values that were chosen when its run or sweep began."""
        row = self._with_inherited({**row, **kept})
        if not (keys := [key for key in automatic_keys(row) if key not in kept]):
            return Choice(row, [])
        shared = {key: self._shared[key] for key in keys if key in self._shared}
        chosen = {**self._shared, **_row_choices(Config.from_flat(with_fixed_values(row | shared)))}
        row |= {key: chosen.get(key, SETTINGS[key].default) for key in keys}
        unmeasured = [key for key in keys if row[key] == AUTO]
        stand_ins = {key: 1 for key in _SETTINGS_WITH_STAND_IN_ONE if key in unmeasured}
        return Choice(with_fixed_values(row | stand_ins), unmeasured)

    def _with_inherited(self, row: Flat) -> dict[str, Any]:
        """Return the row with the model and vocabulary settings of train.init_from, if it has such
        a parent, in place of those that are "auto"."""
        if (path := row["train.init_from"]) not in self._parent_settings:
            has_parent = path and RunFolder(path).exists()
            self._parent_settings[path] = flatten(RunFolder(path).config()) if has_parent else {}
        parent = self._parent_settings[path]
        inherited = {key: parent[key] for key in _INHERITED_SETTINGS if parent and row[key] == AUTO}
        return {**row, **inherited}


def _shared_choices(rows: Sequence[Flat]) -> Flat:
    """Return the choices for all rows of a table alike.

    Each setting gets a value, or "auto" if the data is to decide. A setting that is missing keeps
    its fixed value. The recipe is only for models that read and write words, and are not
    pretrained.
    """
    configs = [Config.from_flat(with_fixed_values(row)) for row in rows]
    chosen = _data_choices(configs)
    if all(traits.aligns_words(config) and not config.model.pretrained for config in configs):
        chosen |= _recipe_choices(rows, configs)
        if all(config.model.encoder == config.model.decoder == "recurrent" for config in configs):
            # The recipe's embedding size, which follows a stated hidden size, takes precedence.
            chosen = _recurrent_choices(rows, configs) | chosen
    return chosen


def _stated_values(rows: Sequence[Flat], key: str) -> list[Any]:
    """Return a setting's value in each row that does not leave it at "auto"."""
    return [row[key] for row in rows if row[key] != AUTO]


def _data_choices(configs: Sequence[Config]) -> dict[str, Any]:
    """Return the shared choices of which pairs and words to train on, which suit every task."""
    chosen: dict[str, Any] = {}
    if any(map(traits.learns_from_data, configs)):
        chosen["data.holdout"] = AUTO
    needs_unknown_words = any(any(traits.needs_unknown_words(config)) for config in configs)
    if needs_unknown_words or any(config.decode.replace_unk for config in configs):
        chosen["data.min_count"] = AUTO
    if all(traits.has_source(config) and not config.data.test_longer for config in configs):
        # A batch must have room for the longest pair, in whichever row has the smallest batches.
        budgets = [config.train.batch_tokens for config in configs if config.train.batch_tokens]
        room = min(budgets) - 1 if budgets else MAX_WORDS
        chosen["data.max_length"] = AUTO if room >= MAX_WORDS else min(room, LEAST_MAX_LENGTH)
    return chosen


def _recipe_choices(rows: Sequence[Flat], configs: Sequence[Config]) -> dict[str, Any]:
    """Return the shared choices of how to train and decode any model that reads and writes words.
    `configs` are the `rows` with fixed values in place of "auto"."""
    chosen: dict[str, Any] = {
        "train.epochs": AUTO,
        "train.batch_size": AUTO,
        "train.warmup_steps": AUTO,
        "train.shapes": 6,
        "train.dev_beam_size": 0,
        "decode.length_penalty": 1.0,
        "model.attention.share_last_slot": True,
    }
    states_steps = any(config.train.steps for config in configs)
    states_length = states_steps or _stated_values(rows, "train.epochs")
    if not states_length and all(config.decode.metric == "bleu" for config in configs):
        chosen["train.best_metric"] = AUTO
    if not any(map(_needs_whole_words, configs)):
        chosen["data.units"] = "unigram"
    if not any(config.train.patience for config in configs):
        chosen["train.schedule"] = "linear"
    if hidden_sizes := _stated_values(rows, "model.hidden_size"):
        chosen["model.embed_size"] = min(hidden_sizes)
    if all(config.model.output == "softmax" for config in configs):
        chosen["train.label_smoothing"] = 0.1
    return chosen


def _recurrent_choices(rows: Sequence[Flat], configs: Sequence[Config]) -> dict[str, Any]:
    """Return the shared choices of the model's size and wiring, if every row is recurrent.
    `configs` are the `rows` with fixed values in place of "auto"."""
    chosen: dict[str, Any] = {"model.num_layers": AUTO, "model.dropout": AUTO}
    if all(row["model.dropout"] == AUTO or row["train.init_from"] for row in rows):
        chosen["model.output_dropout"] = AUTO
    if not any(config.model.encoder_size for config in configs):
        chosen |= {"model.hidden_size": AUTO, "model.embed_size": AUTO}
    if all(config.model.output == "softmax" for config in configs):
        chosen["model.tie_embeddings"] = "target"
    can_be_bidirectional = (
        all(encoder_size(config.model) % 2 == 0 for config in configs)
        and all(_stated_values(rows, "model.bidirectional"))
        and not any(_stated_values(rows, "model.reverse_source"))
    )
    if can_be_bidirectional:
        chosen |= {"model.bidirectional": True, "model.reverse_source": False}
    widest = max(_stated_values(rows, "model.hidden_size"), default=0)
    deepest = max(_stated_values(rows, "model.num_layers"), default=0)
    is_fresh_adam = all(
        config.train.optimizer == "adam" and not config.train.init_from for config in configs
    )
    if widest <= 256 and deepest <= 2 and is_fresh_adam:
        chosen["train.learning_rate"] = AUTO
    return chosen


def _needs_whole_words(config: Config) -> bool:
    """Return True if the config's other settings rule out a unigram model's subwords."""
    smallest_vocabulary = min(config.data.vocab_size, config.data.target_vocab_size or MIN_PIECES)
    return (
        bool(changed(config, _WHOLE_WORD_SETTINGS))
        or smallest_vocabulary < MIN_PIECES
        or config.data.target != "text"
        or config.model.output == "pointer"
    )


def _row_choices(config: Config) -> Flat:
    """Return the choices that follow from one row's own corpus or units. Each setting gets a value,
    or "auto" if the data is to decide."""
    data, model = config.data, config.model
    chosen: dict[str, Any] = {}
    if data.units == "unigram":
        chosen = {"data.vocab_size": AUTO, "data.joint": shares_inputs(model.tie_embeddings)}

    has_pairs, writes_text = traits.has_source(config), traits.is_encoder_decoder(config)
    is_unknown_corpus = bool(data.train) or data.corpus.startswith(tfds.PREFIX)
    if not (has_pairs and is_unknown_corpus):
        chosen["data.holdout"] = 0
    if has_pairs and not traits.lacks_training_data(config):
        chosen["model.attention.slots"] = AUTO
    if writes_text and is_unknown_corpus:
        chosen |= dict.fromkeys(_OUTPUT_LIMITS, AUTO)

    has_prompt = model.pretrained and data.source_prefix
    if (
        not traits.translates(config)
        or has_prompt
        and not is_translation_prefix(data.source_prefix)
    ):
        chosen["decode.split_sentences"] = False
    elif data.train or traits.lacks_training_data(config):
        chosen["decode.split_sentences"] = AUTO
    else:
        chosen["decode.split_sentences"] = data.corpus != "multi30k_joined"

    # jaxmt's other corpora are tokenised already, and are scored as they are.
    is_raw = is_unknown_corpus or data.corpus in ("multi30k_raw", "none")
    is_prose = writes_text and data.target == "text"
    chosen["decode.bleu_tokenize"] = AUTO if is_raw and is_prose else "none"
    return chosen


# The choices that the data decides


def choose_from_data(
    config: Config, keys: Collection[str], open_data: DataOpener = open_data
) -> dict[str, Any]:
    """Return values for the settings in `keys`, at which `config` has stand-ins.

    The choices are made in stages, and each stage reads the data as the earlier ones have decided.
    A sweep passes an `open_data` that shares the data between its rows.
    """
    chosen: dict[str, Any] = {}

    def choose(values: Flat) -> None:
        chosen.update({key: value for key, value in values.items() if key in keys})

    def wants_any(patterns: str) -> bool:
        return not set(matching(patterns)).isdisjoint(keys)

    if wants_any("data.holdout"):
        choose({"data.holdout": _holdout_size(config)})
    if wants_any("decode.split_sentences decode.bleu_tokenize"):
        choose(_choices_by_writing(config))
    if wants_any(
        "data.max_length data.vocab_size data.min_count model.* -model.attention.slots train.*"
    ):
        all_pairs = open_data(merge(config, chosen, {"data.max_length": MAX_WORDS}))
        choose(_choices_by_size(config, all_pairs, keys))
    if wants_any("model.attention.slots decode.max_length_*"):
        config = merge(config, chosen)
        choose(_choices_by_length(config, open_data(config), keys))
    return chosen


def _holdout_size(config: Config) -> int:
    """Return how many pairs to hold out for a missing dev or test set. It is a share of the first
    corpus, but no more than the pairs that train.init_from has not been trained on."""
    missing = [name for name in ("dev", "test") if not splits.find_split(config, name)]
    if not (config.train.evaluate and missing):
        return 0
    corpus = splits.find_split(config, "train")
    assert corpus
    # A held-out pair takes all others with its target out of training, so those count once.
    sentences = LineHashes.of_corpus(corpus).as_set(splits.leaks_by_target(config, corpus))
    distinct = min(len(sentences.sources), len(sentences.targets) or math.inf)
    size = min(MOST_HELD_OUT, math.floor(HELD_OUT_SHARE * distinct))
    if size and config.train.init_from and not config.data.keep_overlap:
        # The dev set is taken from after the test set's place, even if a test set is given.
        sets = 2 if "dev" in missing else 1
        return count_unseen(corpus, seen_by_ancestors(config), sets * size) // sets
    return size


def _choices_by_writing(config: Config) -> Flat:
    """Return the settings that follow from how the corpus is written: whether its lines are single
    sentences, and which BLEU tokenizer suits the script of its targets."""
    corpus, data = splits.find_split(config, "train"), config.data
    assert corpus
    sources, targets = (_spread_sample(text) for text in corpus.texts[:2])
    paragraph_share = paragraphs.share_with_several(sources, data.source_lang)
    return {
        "decode.split_sentences": paragraph_share <= PARAGRAPH_SHARE,
        "decode.bleu_tokenize": choose_tokenizer(AUTO, data.target_lang, targets),
    }


def _spread_sample(text: Text) -> list[str]:
    """Return lines from all over the text, since a corpus may be sorted."""
    step = sum(1 for _ in text) // SAMPLE_LINES + 1
    return list(itertools.islice(text, 0, None, step))


def _choices_by_size(config: Config, data: TrainingData, keys: Collection[str]) -> Flat:
    """Return the length limit, and the model and recipe that suit a corpus of this size. `keys`
    names the settings that are being chosen; the others keep their values in `config`."""
    train, pairs = config.train, int(data.used.sum())
    longest = math.ceil(1.5 * np.quantile(data.lengths()[data.used], 0.999))

    scale = next(scale for scale in SCALES if pairs <= scale.pairs)
    epochs = min(40, max(3, round(1800 / math.sqrt(data.pairs))))
    batch_size = scale.batch_size if "train.batch_size" in keys else train.batch_size
    actual_epochs = epochs if "train.epochs" in keys else train.epochs
    steps = train.steps or actual_epochs * data.pairs / batch_size

    # A script of thousands of characters needs a subword for each, and as many again for words.
    sides = [counts.words for counts in data.vocabulary_counts()]
    alphabet = max(len(set("".join(words))) for words in sides)
    has_unknown = all(
        RESERVED[UNK] in words or 0 < config.data.vocab_size < len(words) for words in sides
    )
    share_seen_once = max(list(words.values()).count(1) / words.total() for words in sides)
    return {
        "data.max_length": min(MAX_WORDS, max(LEAST_MAX_LENGTH, longest)),
        "data.vocab_size": max(scale.vocab_size, min(8000, math.ceil(alphabet / 500) * 1000)),
        "data.min_count": 1 if has_unknown or share_seen_once > MOST_UNKNOWN else 2,
        "model.hidden_size": scale.hidden_size,
        "model.embed_size": scale.hidden_size,
        "model.num_layers": scale.num_layers,
        "model.dropout": scale.dropout,
        "model.output_dropout": scale.output_dropout,
        "train.batch_size": scale.batch_size,
        "train.epochs": epochs,
        # Over many epochs, dev perplexity is often least long before the translations are best.
        "train.best_metric": "chrf" if epochs > MANY_EPOCHS else "perplexity",
        "train.warmup_steps": min(200, math.ceil(steps / 10)),
        "train.learning_rate": 0.004 if scale.hidden_size <= 256 else 0.001,
    }


def _choices_by_length(config: Config, data: TrainingData, keys: Collection[str]) -> Flat:
    """Return limits on sources and outputs that leave room for nearly every training pair, counted
    in the model's own tokens. `keys` names the settings that are being chosen."""
    tokenizers = source, target = data.initial_tokenizers(config)
    longest, _ = data.encoded_lengths(tokenizers, data.longest_source_indices(SAMPLE_LINES))
    sample = np.arange(0, data.pairs, math.ceil(data.pairs / SAMPLE_PAIRS))
    sources, targets = data.encoded_lengths(tokenizers, sample)
    slots = max(SETTINGS["model.attention.slots"].default, int(longest.max()), int(sources.max()))

    # The output limit counts neither a source's prefix and end, nor the marks among target ids.
    sources, targets = sources - sum(map(len, source.frame)), targets / target.ids_per_unit
    ratio = config.decode.max_length_ratio
    if "decode.max_length_ratio" in keys:
        ratio = min(10, max(ratio, round(1.5 * targets.sum() / sources.sum())))
    shortfall = math.ceil(1.25 * np.quantile(targets - ratio * sources, 0.995))
    return {
        "model.attention.slots": slots,
        "decode.max_length_ratio": ratio,
        "decode.max_length_extra": min(1000, max(config.decode.max_length_extra, shortfall)),
    }
