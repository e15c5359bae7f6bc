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
from jaxmt.store import migrate
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import leaks
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.data_checks import UNKNOWN
from jaxmt.tasks.given_vocabularies import is_translation_prefix
from jaxmt.tasks.task import Task, task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import paragraphs
from jaxmt.text.lines import MAX_WORDS, Text
from jaxmt.text.tokenizers.unigram import MIN_PIECES
from jaxmt.text.tokenizers.words import RESERVED, UNK

Values = dict[str, Any]
OpenData = Callable[[Config], TrainingData]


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
MOST_HELD_OUT, HELD_OUT_SHARE = 1000, 0.05
LEAST_MAX_LENGTH = 100
MANY_EPOCHS = 10
PARAGRAPH_SHARE = 0.1  # of the training sources, from which a model is given whole lines
SAMPLE = 2000  # lines that show how a corpus is written
LENGTH_SAMPLE = 20_000  # pairs that show how long its translations are

# These have a meaning only for a model of whole words.
_OF_WHOLE_WORDS = matching(
    "data.tokenize data.min_count data.annotation model.embedder model.speller model.tree.file "
    "decode.replace_unk decode.dictionary decode.learn_dictionary"
)
_OF_A_PARENT = matching("model.* data.units data.vocab_size data.min_count data.joint")
# Until the data has been read these stand at 1, since other settings may rule out their fixed 0.
_ABOVE_ZERO = "data.holdout", "train.warmup_steps"
_OUTPUT_LIMITS = "decode.max_length_ratio", "decode.max_length_extra"


def left_to_jaxmt(settings: Flat) -> list[str]:
    """Return the settings that jaxmt is to choose."""
    return [key for key in AUTOMATIC if settings[key] == AUTO]


def describe_choices(values: Flat) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def for_run(config: Config, given: Collection[str], run: RunFolder) -> Config:
    """Return `config` with every choice made, or taken from the `run` if that has begun. `given`
    has the keys that the command's overrides name."""
    settings, kept = flatten(config), {}
    if run.has_begun():
        stored = flatten(run.config())
        settings |= migrate.former_defaults(run.first_format(), stored, settings, given)
        kept = {key: stored[key] for key in run.automatic() if settings[key] == AUTO}
    settings, unmeasured = TableChoices([settings])(settings, kept)
    return resolve(settings, from_data(resolve(settings), unmeasured))


class Choice(NamedTuple):
    settings: Values
    unmeasured: list[str]  # the settings that follow from the data, and have stand-ins so far


class TableChoices:
    """Makes the choices that need no data, for each of a table's rows.

    A choice that one row rules out is ruled out for all, so that the rows differ only in what they
    state. A single run is a table of one row.
    """

    def __init__(self, rows: Sequence[Flat]) -> None:
        self._parents: dict[str, Values] = {}
        self._shared: Values = {}
        if any(map(left_to_jaxmt, rows)):
            self._shared = _shared_choices([self._with_parent(row) for row in rows])

    def __call__(self, row: Flat, kept: Flat) -> Choice:
        """Complete a row. `kept` has the values that were chosen when its run or sweep began."""
        row = self._with_parent({**row, **kept})
        if not (keys := [key for key in left_to_jaxmt(row) if key not in kept]):
            return Choice(row, [])
        fixed = with_fixed_values(row | {k: self._shared[k] for k in keys if k in self._shared})
        chosen = self._shared | _row_choices(task_of(Config.from_flat(fixed)))
        row |= {key: chosen.get(key, SETTINGS[key].default) for key in keys}
        unmeasured = [key for key in keys if row[key] == AUTO]
        stand_ins = {key: 1 for key in _ABOVE_ZERO if key in unmeasured}
        return Choice(with_fixed_values(row | stand_ins), unmeasured)

    def _with_parent(self, row: Flat) -> Values:
        """A run that is fine-tuned has the model and the vocabulary of its parent."""
        if (path := row["train.init_from"]) not in self._parents:
            parent = RunFolder(path) if path else None
            self._parents[path] = flatten(parent.config()) if parent and parent.exists() else {}
        theirs = self._parents[path]
        return {**row, **{x: theirs[x] for x in _OF_A_PARENT if theirs and row[x] == AUTO}}


def _shared_choices(rows: Sequence[Flat]) -> Values:
    """Return a value, or "auto" if the data decides, for each setting whose fixed value will not
    do. The recipe is for models that read text and write text, and are not pretrained."""
    tasks = [task_of(Config.from_flat(with_fixed_values(row))) for row in rows]
    configs = [task.config for task in tasks]
    chosen: Values = {}
    if any(task.learns for task in tasks):
        chosen["data.holdout"] = AUTO
    if any(any(task.needs_unknown_words) or task.config.decode.replace_unk for task in tasks):
        chosen["data.min_count"] = AUTO
    # A batch must have room for the longest pair, in whichever row has the smallest batches.
    room = min(
        (x.train.batch_tokens - 1 for x in configs if x.train.batch_tokens), default=MAX_WORDS
    )
    if all(task.sides[1:] and not task.config.data.test_longer for task in tasks):
        chosen["data.max_length"] = AUTO if room >= MAX_WORDS else min(room, LEAST_MAX_LENGTH)
    if not all(task.links_words and not task.config.model.pretrained for task in tasks):
        return chosen

    def stated(key: str) -> list[Any]:
        return [row[key] for row in rows if row[key] != AUTO]

    chosen |= dict.fromkeys(("train.epochs", "train.batch_size", "train.warmup_steps"), AUTO)
    chosen |= {"train.shapes": 6, "train.dev_beam_size": 0, "decode.length_penalty": 1.0}
    chosen["model.attention.share_last_slot"] = True
    is_length_open = not (stated("train.epochs") or any(x.train.steps for x in configs))
    if is_length_open and all(config.decode.metric == "bleu" for config in configs):
        chosen["train.best_metric"] = AUTO
    if not any(map(_needs_whole_words, configs)):
        chosen["data.units"] = "unigram"
    if not any(config.train.patience for config in configs):
        chosen["train.schedule"] = "linear"
    if sizes := stated("model.hidden_size"):
        chosen["model.embed_size"] = min(sizes)
    has_softmax = all(config.model.output == "softmax" for config in configs)
    if has_softmax:
        chosen["train.label_smoothing"] = 0.1
    if not all(x.model.encoder == x.model.decoder == "recurrent" for x in configs):
        return chosen

    chosen |= dict.fromkeys(("model.num_layers", "model.dropout"), AUTO)
    if all(row["model.dropout"] == AUTO or row["train.init_from"] for row in rows):
        chosen["model.output_dropout"] = AUTO
    if not any(config.model.encoder_size for config in configs):
        chosen = dict.fromkeys(("model.hidden_size", "model.embed_size"), AUTO) | chosen
    if has_softmax:
        chosen["model.tie_embeddings"] = "target"
    is_even = all(encoder_size(config.model) % 2 == 0 for config in configs)
    if is_even and not any(stated("model.reverse_source")) and all(stated("model.bidirectional")):
        chosen |= {"model.bidirectional": True, "model.reverse_source": False}
    is_small = max(sizes, default=0) <= 256 and max(stated("model.num_layers"), default=0) <= 2
    if is_small and all(x.train.optimizer == "adam" and not x.train.init_from for x in configs):
        chosen["train.learning_rate"] = AUTO
    return chosen


def _needs_whole_words(config: Config) -> bool:
    sizes = config.data.vocab_size, config.data.target_vocab_size or MIN_PIECES
    is_plain_text = config.data.target == "text" and config.model.output != "pointer"
    return bool(changed(config, _OF_WHOLE_WORDS)) or min(sizes) < MIN_PIECES or not is_plain_text


def _row_choices(task: Task) -> Values:
    """As `_shared_choices`, for the settings that follow from a row's own corpus or units."""
    data, model = task.config.data, task.config.model
    chosen: Values = {}
    if data.units == "unigram":
        chosen = {"data.vocab_size": AUTO, "data.joint": shares_inputs(model.tie_embeddings)}

    has_pairs = bool(task.sides[1:])
    is_unknown_corpus = bool(data.train) or data.corpus.startswith(tfds.PREFIX)
    if not (has_pairs and is_unknown_corpus):
        chosen["data.holdout"] = 0
    if has_pairs and not task.lacks_training_data:
        chosen["model.attention.slots"] = AUTO
    if task.writes_text and is_unknown_corpus:
        chosen |= dict.fromkeys(_OUTPUT_LIMITS, AUTO)

    is_prompted = model.pretrained and not is_translation_prefix(data.source_prefix)
    if is_prompted and data.source_prefix or not task.translates:
        chosen["decode.split_sentences"] = False
    elif data.train or task.lacks_training_data:
        chosen["decode.split_sentences"] = AUTO
    else:
        chosen["decode.split_sentences"] = data.corpus != "multi30k_joined"

    # jaxmt's other corpora are tokenised already, and are scored as they are.
    is_raw = is_unknown_corpus or data.corpus in ("multi30k_raw", "none")
    is_prose = task.writes_text and data.target == "text"
    chosen["decode.bleu_tokenize"] = AUTO if is_raw and is_prose else "none"
    return chosen


def from_data(config: Config, keys: Collection[str], open_data: OpenData | None = None) -> Values:
    """Return values for `keys`, at which `config` has stand-ins. Each stage reads the data as the
    stages before it have decided."""
    chosen: Values = {}

    def data(**changes: Any) -> TrainingData:
        own = merge(config, chosen, {"data": changes})
        return open_data(own) if open_data else task_of(own).open_data()

    def choose(values: Values) -> None:
        chosen.update({key: value for key, value in values.items() if key in keys})

    def wants(patterns: str) -> bool:
        return not set(matching(patterns)).isdisjoint(keys)

    if wants("data.holdout"):
        choose({"data.holdout": _holdout_size(config)})
    if wants("decode.split_sentences decode.bleu_tokenize"):
        choose(_for_the_script(config))
    if wants(
        "data.max_length data.vocab_size data.min_count model.* -model.attention.slots train.*"
    ):
        choose(_for_the_size(config, data(max_length=MAX_WORDS), keys))
    if wants("model.attention.slots decode.max_length_*"):
        choose(_for_the_lengths(merge(config, chosen), data(), keys))
    return chosen


def _holdout_size(config: Config) -> int:
    """Return a share of the first corpus's sentences, as far as no ancestor was trained on them."""
    task = task_of(config)
    lacking = [name for name in ("dev", "test") if not task.find_split(name)]
    if not (config.train.evaluate and lacking):
        return 0
    corpus = task.find_split("train")
    assert corpus
    # A held-out pair takes all others with its target out of training, so those count once.
    sentences = LineHashes.of_corpus(corpus).as_set(task.matches_targets(corpus))
    count = min(len(sentences.sources), len(sentences.targets) or math.inf)
    size = min(MOST_HELD_OUT, math.floor(HELD_OUT_SHARE * count))
    if size and config.train.init_from and not config.data.keep_overlap:
        places = 2 if "dev" in lacking else 1  # the dev set comes after the test set's place
        return count_unseen(corpus, leaks.seen_by_ancestors(config), places * size) // places
    return size


def _for_the_script(config: Config) -> Values:
    corpus, data = task_of(config).find_split("train"), config.data
    assert corpus
    sources, targets = (_sample(text) for text in corpus.texts[:2])
    several = paragraphs.share_with_several(sources, data.source_lang)
    return {
        "decode.split_sentences": several <= PARAGRAPH_SHARE,
        "decode.bleu_tokenize": choose_tokenizer(AUTO, data.target_lang, targets),
    }


def _sample(text: Text) -> list[str]:
    """Return lines from all over the text, since a corpus may be sorted."""
    return list(itertools.islice(text, 0, None, sum(1 for _ in text) // SAMPLE + 1))


def _for_the_size(config: Config, data: TrainingData, keys: Collection[str]) -> Values:
    """Return the length limit, and the model and recipe that suit so many pairs."""
    train, pairs = config.train, int(data.used.sum())
    longest = math.ceil(1.5 * np.quantile(data.lengths()[data.used], 0.999))

    scale = next(scale for scale in SCALES if pairs <= scale.pairs)
    epochs = min(40, max(3, round(1800 / math.sqrt(data.pairs))))
    batch_size = scale.batch_size if "train.batch_size" in keys else train.batch_size
    length = epochs if "train.epochs" in keys else train.epochs
    steps = train.steps or length * data.pairs / batch_size

    # A script of thousands of characters needs a piece for each, and as many again for words.
    words = [counts for counts, _ in data.counts()]
    alphabet = max(len(set("".join(side))) for side in words)
    has_unknown = all(RESERVED[UNK] in x or 0 < config.data.vocab_size < len(x) for x in words)
    seen_once = max(list(side.values()).count(1) / side.total() for side in words)
    return {
        "data.max_length": min(MAX_WORDS, max(LEAST_MAX_LENGTH, longest)),
        "data.vocab_size": max(scale.vocab_size, min(8000, math.ceil(alphabet / 500) * 1000)),
        "data.min_count": 1 if has_unknown or seen_once > UNKNOWN else 2,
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


def _for_the_lengths(config: Config, data: TrainingData, keys: Collection[str]) -> Values:
    """Return limits that leave room for nearly every training pair, counted as the model does."""
    tokenizers = source, target = data.first_tokenizers(config)
    longest, _ = data.encoded_lengths(tokenizers, data.with_longest_sources(SAMPLE))
    sample = np.arange(0, data.pairs, math.ceil(data.pairs / LENGTH_SAMPLE))
    sources, targets = data.encoded_lengths(tokenizers, sample)
    slots = max(SETTINGS["model.attention.slots"].default, int(longest.max()), int(sources.max()))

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
