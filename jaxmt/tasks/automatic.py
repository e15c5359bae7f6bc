"""Choosing the settings that a config leaves at "auto". docs/defaults.md gives the rules.

Some choices follow from the other settings, and the rest from the data. All are made once, before
anything trains. A run or a sweep stores the values, and keeps them when it is resumed. A setting
for which no rule applies gets its fixed default.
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
from jaxmt.tasks import multilingual, splits, traits
from jaxmt.tasks.data_checks import MOST_UNKNOWN, is_translation_prefix
from jaxmt.tasks.task import open_data, seen_by_ancestors
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import paragraphs, scripts
from jaxmt.text.lines import MAX_WORDS, Text
from jaxmt.text.tokenizers.sentencepieces import MIN_PIECES
from jaxmt.text.tokenizers.words import RESERVED, UNK

DataOpener = Callable[[Config], TrainingData]


class Scale(NamedTuple):
    """The model's size and training settings that suit a corpus of up to `pairs` pairs."""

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
# Until the data has been read these are set to 1, since other settings may rule out a default of 0.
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
    """A row's settings, with every "auto" resolved that can be without reading the data."""

    settings: dict[str, Any]
    unmeasured: list[str]  # the keys that the data must decide, which have stand-in values so far


class TableChoices:
    """Resolves the "auto" settings of a table's rows, as far as it can without reading the data.

    A value that one row rules out is ruled out for all, so that the rows differ only in what they
    state. A single run is a table of one row.
    """

    def __init__(self, rows: Sequence[Flat]) -> None:
        self._parent_settings: dict[str, Flat] = {}  # by the value of train.init_from
        self._shared: Flat = {}
        if any(map(automatic_keys, rows)):
            self._shared = _shared_choices([self._with_inherited(row) for row in rows])

    def __call__(self, row: Flat, kept: Flat) -> Choice:
        """Return one row's settings with a value in place of each "auto", and the keys whose values
        are only stand-ins until the data is read.

        `kept` has the values that were chosen when the run or sweep was first started, which take
        precedence.
        """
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
        """Return the row with its "auto" model and vocabulary settings copied from the parent run
        that train.init_from names. Without such a run, the copy is unchanged."""
        if (path := row["train.init_from"]) not in self._parent_settings:
            has_parent = path and RunFolder(path).exists()
            self._parent_settings[path] = flatten(RunFolder(path).config()) if has_parent else {}
        parent = self._parent_settings[path]
        inherited = {key: parent[key] for key in _INHERITED_SETTINGS if parent and row[key] == AUTO}
        return {**row, **inherited}


def _shared_choices(rows: Sequence[Flat]) -> Flat:
    """Return the values that "auto" settings take in every row of a table.

    A value is itself "auto" if the data is to decide. A setting that is not in the result keeps its
    fixed default. Model and training settings are chosen only if every row maps words to words, and
    none is pretrained.
    """
    configs = [Config.from_flat(with_fixed_values(row)) for row in rows]
    chosen = dict(_data_choices(configs))
    if all(traits.aligns_words(config) and not config.model.pretrained for config in configs):
        chosen |= _recipe_choices(rows, configs)
        if all(config.model.encoder == config.model.decoder == "recurrent" for config in configs):
            # The recipe's embedding size, which follows a stated hidden size, takes precedence.
            chosen = {**_recurrent_choices(rows, configs), **chosen}
    return chosen


def _stated_values(rows: Sequence[Flat], key: str) -> list[Any]:
    """Return a setting's value in each row that does not leave it at "auto"."""
    return [row[key] for row in rows if row[key] != AUTO]


def _data_choices(configs: Sequence[Config]) -> Flat:
    """Return the values of data.holdout, data.min_count and data.max_length for the rows of a table
    that leave them at "auto".

    "auto" here leaves the choice to the data. A key that is left out keeps its fixed default.
    """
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


def _recipe_choices(rows: Sequence[Flat], configs: Sequence[Config]) -> Flat:
    """Return the values for "auto" training and decoding settings that suit every row of a table of
    word-to-word models. "auto" in the result leaves the choice to the data.

    `configs` are the `rows` with fixed defaults in place of "auto".
    """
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


def _recurrent_choices(rows: Sequence[Flat], configs: Sequence[Config]) -> Flat:
    """Return the values for "auto" sizes, dropout, encoder direction and learning rate that suit
    every row of a table of recurrent models. "auto" in the result leaves the choice to the data.

    `configs` are the `rows` with fixed defaults in place of "auto".
    """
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
    """Return True if the config's other settings rule out data.units=unigram, and so subwords."""
    smallest_vocabulary = min(config.data.vocab_size, config.data.target_vocab_size or MIN_PIECES)
    return (
        bool(changed(config, _WHOLE_WORD_SETTINGS))
        or smallest_vocabulary < MIN_PIECES
        or config.data.target != "text"
        or config.model.output == "pointer"
    )


def _row_choices(config: Config) -> Flat:
    """Return the values for "auto" settings that depend on one row's corpus or data.units, and so
    may differ between a table's rows. "auto" in the result leaves the choice to the data."""
    data, model = config.data, config.model
    chosen: dict[str, Any] = {}
    if data.units == "unigram":
        chosen = {"data.vocab_size": AUTO, "data.joint": shares_inputs(model.tie_embeddings)}

    has_pairs, writes_text = traits.has_source(config), traits.is_encoder_decoder(config)
    is_outside_corpus = bool(data.train) or data.corpus.startswith(tfds.PREFIX)  # not built in
    if not (has_pairs and is_outside_corpus):
        chosen["data.holdout"] = 0
    if has_pairs and not traits.lacks_training_data(config):
        chosen["model.attention.slots"] = AUTO
        if data.units != "words" and traits.aligns_words(config):
            chosen["model.attention.radius"] = AUTO
    if writes_text and is_outside_corpus:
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
        chosen["decode.split_sentences"] = data.corpus not in ("multi30k_joined", "iwslt15_en_vi")

    # jaxmt's other corpora are tokenised already, and are scored as they are.
    is_raw = is_outside_corpus or data.corpus in ("multi30k_raw", "none")
    is_prose = writes_text and data.target == "text"
    chosen["decode.bleu_tokenize"] = AUTO if is_raw and is_prose else "none"
    return chosen


# The choices that the data decides


def choose_from_data(
    config: Config, keys: Collection[str], open_data: DataOpener = open_data
) -> Flat:
    """Read the training data, and return values for the "auto" settings in `keys`.

    `config` has stand-in values at those keys. The choices are made in stages, and each stage reads
    the data with the values chosen before it. A sweep passes an `open_data` that shares the data
    between its rows.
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
        "data.max_length data.vocab_size data.min_count model.* train.* "
        "-model.attention.slots -model.attention.radius"
    ):
        all_pairs = open_data(merge(config, chosen, {"data.max_length": MAX_WORDS}))
        choose(_choices_by_size(config, all_pairs, keys))
    if wants_any("model.attention.slots model.attention.radius decode.max_length_*"):
        config = merge(config, chosen, {"data.limit": 0})
        choose(_choices_by_length(config, open_data(config), keys))
    return chosen


def _holdout_size(config: Config) -> int:
    """Return how many training pairs to hold out for each missing dev or test set, or 0 if none is
    needed.

    It is a share of the first corpus's distinct pairs, up to `MOST_HELD_OUT`. In fine-tuning, it is
    also limited by the number of pairs that the parent run was not trained on.
    """
    if configs := multilingual.pair_configs(config):
        return min(map(_holdout_size, configs.values()))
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
        # The first `size` candidates are reserved for a test set, even if the user gives one.
        sets = 2 if "dev" in missing else 1
        return count_unseen(corpus, seen_by_ancestors(config), sets * size) // sets
    return size


def _choices_by_writing(config: Config) -> Flat:
    """Return decode.split_sentences and decode.bleu_tokenize, chosen from a sample of the corpus.

    Lines are split if the training sources are mostly single sentences. The BLEU tokenizer suits
    the script of the targets, so a multilingual run chooses it as it scores each pair.
    """
    if configs := multilingual.pair_configs(config):
        may_split = all(_choices_by_writing(x)["decode.split_sentences"] for x in configs.values())
        return {"decode.split_sentences": may_split, "decode.bleu_tokenize": AUTO}
    corpus, data = splits.find_split(config, "train"), config.data
    assert corpus
    sources, targets = (_spread_sample(text) for text in corpus.texts[:2])
    paragraph_share = paragraphs.share_with_several(sources, data.source_lang)
    return {
        "decode.split_sentences": paragraph_share <= PARAGRAPH_SHARE,
        "decode.bleu_tokenize": choose_tokenizer(AUTO, data.target_lang, targets),
    }


def _spread_sample(text: Text) -> list[str]:
    """Return up to `SAMPLE_LINES` evenly spaced lines, since a corpus may be sorted."""
    step = sum(1 for _ in text) // SAMPLE_LINES + 1
    return list(itertools.islice(text, 0, None, step))


def _choices_by_size(config: Config, data: TrainingData, keys: Collection[str]) -> Flat:
    """Return data.max_length, and the vocabulary, model and training settings that suit a corpus of
    this size.

    Only the length of training and what follows from it depend on data.limit. `keys` names the
    settings that are "auto". The result may have others, which the caller must ignore.
    """
    train, pairs = config.train, int(data.usable.sum())
    longest = math.ceil(1.5 * np.quantile(data.lengths()[data.usable], 0.999))

    scale = next(scale for scale in SCALES if pairs <= scale.pairs)
    epochs = min(40, max(3, round(1800 / math.sqrt(data.pair_count))))
    batch_size = scale.batch_size if "train.batch_size" in keys else train.batch_size
    actual_epochs = epochs if "train.epochs" in keys else train.epochs
    steps = train.steps or actual_epochs * data.pair_count / batch_size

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
    """Return model.attention.slots and the two decode.max_length_* settings, large enough for
    nearly every training pair in the model's own tokens. Return model.attention.radius too.

    `keys` names the settings that are "auto". The result may have others, which the caller must
    ignore.
    """
    tokenizers = source, target = data.initial_tokenizers(config)
    longest, _ = data.encoded_lengths(tokenizers, data.longest_source_indices(SAMPLE_LINES))
    sample = np.arange(0, data.pair_count, math.ceil(data.pair_count / SAMPLE_PAIRS))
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
        "model.attention.radius": _radius_in_tokens(data.lines(sample)[0], int(sources.sum())),
        "decode.max_length_ratio": ratio,
        "decode.max_length_extra": min(1000, max(config.decode.max_length_extra, shortfall)),
    }


def _radius_in_tokens(sources: Sequence[str], tokens: int) -> int:
    """Return how many tokens span Luong et al.'s radius, which is in words, given that these
    `sources` have so many `tokens`. In a script without spaces, a token counts as a word."""
    radius: int = SETTINGS["model.attention.radius"].default
    if scripts.unspaced_script(sources):
        return radius
    return max(radius, round(radius * tokens / sum(len(line.split()) for line in sources)))
