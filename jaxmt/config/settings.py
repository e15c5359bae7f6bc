"""Every setting, with its default and the values it may take. docs/config.md explains them."""

import dataclasses
import fnmatch
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.config.parts import SLOTS
from jaxmt.data.corpora.names import SOURCES
from jaxmt.system.paths import expanded

AUTO = "auto"
MAX_BEAM_SIZE = 1000
OPTIONS = "options"  # the section for the settings that a config file declares itself
BLEU_TOKENIZERS = (AUTO, "none", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab")
FURTHER_SCORES = ("chrf", "chrf++", "ter")
EXPORT_FORMATS = ("jaxmt", "ctranslate2", "transformers")
TEST_PREFIX = "test."  # before a name in data.tests, makes the name of its split


@dataclasses.dataclass(frozen=True)
class Setting:
    """The default also gives the type. A tuple holds whole numbers. For a setting in `AUTOMATIC`,
    the default is the fixed value that it has wherever jaxmt has no reason to choose another."""

    default: Any
    choices: tuple[str, ...] = ()
    form: tuple[str, str] = (r"(?s).*", "")  # a pattern for text, and the same in words
    least: float = -math.inf
    above: float = -math.inf
    most: float = math.inf
    below: float = math.inf
    pluggable: bool = False  # whether it may also be "plugin:NAME"


def _one_of(*choices: str, pluggable: bool = False) -> Setting:
    return Setting(choices[0], choices, pluggable=pluggable)


def _list_of(item: str, words: str) -> Setting:
    """Items have colons between them, since commas separate a grid's values."""
    return Setting("", form=(f"(({item})(:({item}))*)?", words))


SETTINGS: dict[str, Setting] = {
    "seed": Setting(1, least=0, below=2**31),
    "plugin": Setting(""),
    **{key: _one_of(*slot.parts, pluggable=bool(slot.door)) for key, slot in SLOTS.items()},
    "data.corpus": Setting(
        "toy",
        form=(
            r"toy|multi30k(_raw|_joined)?|tfds:\S+|ptb|agreement|none|" + "|".join(SOURCES),
            "toy, multi30k, multi30k_raw, multi30k_joined, tfds:NAME, ptb, agreement or "
            + ", ".join(SOURCES),
        ),
    ),
    "data.train": Setting(""),
    "data.dev": Setting(""),
    "data.test": Setting(""),
    "data.tests": _list_of(r"[A-Za-z0-9_-]+=[^:]+", "like news=data/news:medical=med.tsv"),
    "data.test_longer": Setting(0, least=0, most=100_000),
    "data.holdout": Setting(0, least=0, most=100_000),
    "data.keep_overlap": Setting(False),
    "data.mix": _list_of("[^:]+", "paths with colons between them"),
    "data.weights": _list_of(r"[0-9]*\.?[0-9]+", "a number for each corpus, like 2:1"),
    "data.tags": _list_of(r"[^:\s]*", "a word or nothing for each corpus, like :<bt>"),
    "data.drop_repeats": Setting(False),
    "data.drop_copies": Setting(False),
    "data.max_ratio": Setting(0.0, least=0),
    "data.format": _one_of(
        *("parallel", "tsv", "csv", "jsonl", "parquet", "tmx"),
        *("trees", "babi", "inference", "im2latex"),
    ),
    "data.columns": Setting("", form=("([^,]+,[^,]+)?", "two names or numbers, like 2,3")),
    "data.delimiter": Setting("", form=('([^"\r\n]|tab)?', "one character, or tab")),
    "data.quoted": Setting(AUTO),
    "data.skip_rows": Setting(0, least=0),
    "data.skip_incomplete": Setting(False),
    "data.check_alignment": Setting(True),
    "data.target": _one_of("text", "tree", "latex"),
    "data.reduction": Setting(8, least=1, most=64),
    "data.audio.sample_rate": Setting(16_000, least=4000, most=96_000),
    "data.audio.bands": Setting(40, least=1, most=128),
    "data.image.height": Setting(64, least=1, most=4096),
    "data.image.max_width": Setting(512, least=1, most=8192),
    "data.image.colour": Setting(True),
    "data.image.crop": Setting(False),
    "data.source_lang": Setting("en"),
    "data.target_lang": Setting("de"),
    "data.source_prefix": Setting(
        "", form=(r"[^\r\n]{0,1000}", "at most 1,000 characters, on one line")
    ),
    "data.split_hyphens": Setting(False),
    "data.case": _one_of("keep", "lower", "truecase"),
    "data.detokenize": _one_of("none", "treebank"),
    "data.links_base": Setting(0, least=0, most=1),
    "data.links_reversed": Setting(False),
    "data.max_length": Setting(50, least=1, most=1000),
    "data.vocab_size": Setting(50_000, least=0),
    "data.target_vocab_size": Setting(0, least=0),
    "data.min_count": Setting(1, least=1),
    "data.merges": Setting(8000, least=1, most=1_000_000),
    "data.bpe_dropout": Setting(0.0, least=0, below=1),
    "data.sampling_alpha": Setting(0.0, least=0),
    "data.joint": Setting(True),
    "data.source_codes": Setting(""),
    "data.target_codes": Setting(""),
    "data.links": Setting(""),
    "model.hops": Setting(1, least=1, most=100),
    "model.pretrained": Setting(""),
    "model.order": Setting(5, least=1, most=20),
    "model.add_k": Setting(1.0, above=0),
    "model.feed_forward.activation": _one_of("tanh", "sigmoid", "relu", "none"),
    "model.feed_forward.direct": Setting(False),
    "model.hidden_size": Setting(256, least=1),
    "model.embed_size": Setting(256, least=1),
    "model.num_layers": Setting(2, least=1),
    "model.encoder_size": Setting(0, least=0),
    "model.encoder_layers": Setting(0, least=0),
    "model.dropout": Setting(0.2, least=0, below=1),
    "model.output_dropout": Setting(0.0, least=0, below=1),
    "model.input_dropout": Setting(0.0, least=0, below=1),
    "model.state_dropout": Setting(0.0, least=0, below=1),
    "model.embedding_dropout": Setting(0.0, least=0, below=1),
    "model.weight_dropout": Setting(0.0, least=0, below=1),
    "model.weight_noise": Setting(0.0, least=0),
    "model.variational": Setting(False),
    "model.tie_embeddings": _one_of("none", "target", "all", "inputs"),
    "model.output_bias": Setting(True),
    "model.cap_input_gate": Setting(False),
    "model.clip_state": Setting(0.0, least=0),
    "model.clip_state_gradient": Setting(0.0, least=0),
    "model.mogrifier.rounds": Setting(5, least=0, most=20),
    "model.mogrifier.rank": Setting(0, least=0),
    "model.sum_layers": Setting(False),
    "model.residual": Setting(False),
    "model.layer_norm": Setting(False),
    "model.bidirectional": Setting(False),
    "model.reverse_source": Setting(True),
    "model.input_feeding": Setting(True),
    "model.bridge": _one_of("auto", "copy", "tanh", "backward", "zeros"),
    "model.summary": _one_of("first_state", "readout", "every_step"),
    "model.convolution.width": Setting(3, least=1),
    "model.convolution.slots": Setting(50, least=1),
    "model.grid.filters": Setting(64, least=1),
    "model.grid.extra": Setting(1, least=0),
    "model.grid.slots": Setting(64, least=1),
    "model.grid.read_rows": Setting(False),
    "model.memory.slots": Setting(51, least=1),
    "model.memory.words": Setting(12, least=1, most=1000),
    "model.transformer.heads": Setting(4, least=1),
    "model.transformer.feedforward_size": Setting(0, least=0),
    "model.transformer.pre_norm": Setting(False),
    "model.transformer.key_value_heads": Setting(0, least=0),
    "model.transformer.head_size": Setting(0, least=0),
    "model.transformer.query_key_norm": Setting(False),
    "model.transformer.scale": Setting(True),
    "model.transformer.embedding_scale": _one_of("input", "output", "none"),
    "model.transformer.feedforward_bias": Setting(True),
    "model.transformer.attention_dropout": Setting(0.0, least=0, below=1),
    "model.transformer.activation_dropout": Setting(0.0, least=0, below=1),
    "model.transformer.sliding_window": Setting(0, least=0, most=10**9),
    "model.transformer.slots": Setting(256, least=1),
    "model.transformer.rotary_base": Setting(10_000.0, above=1),
    "model.transformer.buckets": Setting(32, least=4, most=10_000),
    "model.transformer.max_distance": Setting(128, least=3, most=100_000),
    "model.transformer.bias": Setting(False),
    "model.transformer.norm_epsilon": Setting(1e-6, above=0),
    "model.transformer.context": Setting(0, least=0),
    "model.transformer.memory": Setting(64, least=1),
    "model.characters.vocab_size": Setting(200, least=0),
    "model.characters.max_length": Setting(30, least=1, most=100),
    "model.characters.embed_size": Setting(32, least=1),
    "model.characters.hidden_size": Setting(0, least=0),
    "model.characters.num_layers": Setting(1, least=1),
    "model.characters.widths": Setting(6, least=1, most=16),
    "model.characters.filters": Setting(25, least=1),
    "model.characters.highways": Setting(1, least=0),
    "model.tree.file": Setting(""),
    "model.tree.vectors_from": Setting(""),
    "model.init_range": Setting(0.1, above=0),
    "model.attention.radius": Setting(10, least=1),
    "model.attention.gaussian": Setting(True),
    "model.attention.scale": Setting(False),
    "model.attention.slots": Setting(50, least=1),
    "model.attention.share_last_slot": Setting(False),
    "train.adam_beta2": Setting(0.999, least=0, below=1),
    "train.adam_epsilon": Setting(1e-8, above=0),
    "train.learning_rate": Setting(0.001, above=0),
    "train.warmup_steps": Setting(0, least=0),
    "train.decay_share": Setting(0.5, above=0, most=1),
    "train.decay_after": Setting(5, least=0),
    "train.decay_every": Setting(1.0, above=0),
    "train.decay_factor": Setting(0.5, above=0, most=1),
    "train.decay_patience": Setting(1, least=1),
    "train.clip_norm": Setting(5.0, least=0),
    "train.skip_non_finite": Setting(0, least=0),
    "train.weight_decay": Setting(0.0, least=0),
    "train.freeze": _list_of("-?[^:-][^:]*", "patterns with colons between them, like encoder.*"),
    "train.lora.rank": Setting(0, least=0, most=4096),
    "train.lora.alpha": Setting(16.0, above=0),
    "train.lora.targets": Setting(
        "*.query:*.value", form=("[^:]+(:[^:]+)*", "patterns with colons between them")
    ),
    "train.average_after": Setting(0.0, least=0),
    "train.normalize": _one_of("tokens", "sentences"),
    "train.label_smoothing": Setting(0.0, least=0, below=1),
    "train.spelling_weight": Setting(1.0, above=0),
    "train.batch_size": Setting(64, least=1),
    "train.batch_tokens": Setting(0, least=0),
    "train.window": Setting(35, least=1),
    "train.accumulate": Setting(1, least=1),
    "train.precision": _one_of("auto", "float32", "tf32", "bfloat16"),
    "train.deterministic": Setting(False),
    "train.scan": _one_of("fast", "plain"),
    "train.unroll": Setting(7, least=1, most=64),
    "train.cudnn_lstm": Setting(False),
    "train.shapes": Setting(3, least=1, most=64),
    "train.epochs": Setting(10.0, least=0),
    "train.steps": Setting(0, least=0),
    "train.extra_epochs": _list_of(r"(?=[0.]*[1-9])[0-9]*\.?[0-9]+", "epochs, like 5 or 5:10"),
    "train.patience": Setting(0, least=0),
    "train.evaluate": Setting(True),
    "train.dev_beam_size": Setting(1, least=0, most=MAX_BEAM_SIZE),
    "train.best_metric": _one_of("perplexity", "bleu", "score", *FURTHER_SCORES),
    "train.checkpoint_every": Setting(0, least=0),
    "train.checkpoint_minutes": Setting(10.0, above=0),
    "train.keep_last": Setting(2, least=2),
    "train.keep_every": Setting(0, least=0),
    "train.snapshots": _list_of(r"[1-9][0-9]*", "steps, like 50 or 50:100"),
    "train.log_every": Setting(50, least=1),
    "train.profile": Setting(0, least=0),
    "train.init_from": Setting(""),
    "train.check_memory": Setting(True),
    "train.devices": Setting(0, least=0),
    "decode.beam_size": Setting(5, least=1, most=MAX_BEAM_SIZE),
    "decode.length_penalty": Setting(0.0, least=0, most=10),
    "decode.coverage_penalty": Setting(0.0, least=0),
    "decode.max_length_ratio": Setting(2.0, least=0, most=10),
    "decode.max_length_extra": Setting(10, least=1, most=1000),
    "decode.split_sentences": Setting(True),
    "decode.min_length": Setting(0, least=0, most=1000),
    "decode.no_repeat_ngram": Setting(0, least=0, most=20),
    "decode.mbr_samples": Setting(32, least=2, most=MAX_BEAM_SIZE),
    "decode.mbr_epsilon": Setting(0.02, least=0, below=1),
    "decode.replace_unk": Setting(False),
    "decode.dictionary": Setting(""),
    "decode.learn_dictionary": Setting(False),
    "decode.dictionary_min_count": Setting(2, least=1),
    "decode.alignment": _one_of("auto", "emit", "read"),
    "decode.batch_size": Setting(32, least=1),
    "decode.bleu_tokenize": _one_of(*BLEU_TOKENIZERS),
    "decode.scores": _list_of(r"chrf|chrf\+\+|ter", "any of chrf:chrf++:ter"),
    "decode.stride": Setting(0, least=0),
    "decode.probe": Setting(False),
    "sweep.seeds": Setting((1, 2, 3), least=0, below=2**31),
    "sweep.baseline": Setting(""),
    "sweep.tune": Setting(""),
    "sweep.budget": Setting(0, least=0, most=1000),
    "sweep.search_share": Setting(1.0, above=0, most=1),
    "slurm.partition": Setting("", form=(r"\S*", "one word")),
    "slurm.account": Setting("", form=(r"\S*", "one word")),
    "slurm.nodes": Setting(1, least=1),
    "slurm.gpus": Setting(0, least=0),
    "slurm.cpus": Setting(1, least=1),
    "slurm.memory_gb": Setting(0, least=0),
    "slurm.minutes": Setting(240, least=1),
    "slurm.warning_seconds": Setting(120, least=1, most=65_535),
    "slurm.requeues": Setting(100, least=0),
    "slurm.options": Setting(
        "", form=(r"( *--[\w-]+(=\S+)?( +|$))*", "like --qos=long --exclusive")
    ),
}

# A config leaves these at "auto" unless it states them, and `tasks/automatic.py` chooses values.
# Even a config that fixes the first group, its recipe, leaves the second to follow the user's data.
RECIPE = (
    *("data.units", "data.vocab_size", "data.min_count", "data.joint", "data.max_length"),
    *("model.hidden_size", "model.embed_size", "model.num_layers", "model.dropout"),
    *("model.output_dropout", "model.bidirectional", "model.reverse_source"),
    "model.tie_embeddings",
    *("model.attention.scale", "model.attention.slots", "model.attention.share_last_slot"),
    *("train.learning_rate", "train.warmup_steps", "train.schedule", "train.epochs"),
    *("train.batch_size", "train.shapes", "train.label_smoothing", "train.dev_beam_size"),
    *("train.best_metric", "decode.length_penalty"),
)
AUTOMATIC = (
    *RECIPE,
    *("data.holdout", "decode.bleu_tokenize", "decode.split_sentences"),
    *("decode.max_length_ratio", "decode.max_length_extra"),
)

VOCABULARY_KEYS = ("data.vocab_size", "data.target_vocab_size", "data.min_count")
LENGTH_KEYS = ("train.steps", "train.epochs", "train.extra_epochs")

# Settings that name files or folders. They are stored as absolute paths.
DATA_PATHS = ("data.train", "data.dev", "data.test", "data.tests", "data.mix")
# A run keeps what it needs of these files, and their checksums.
KEPT_FILES = (
    "data.source_codes",
    "data.target_codes",
    "data.links",
    "model.tree.file",
    "decode.dictionary",
)
PATHS = (*DATA_PATHS, *KEPT_FILES, "model.tree.vectors_from", "train.init_from")


@functools.cache
def matching(patterns: str) -> tuple[str, ...]:
    """The settings that a part's `reads` or `ignores` stands for."""
    words = patterns.split()
    keys = [key for word in words for key in fnmatch.filter(SETTINGS, word)]
    return tuple(key for key in keys if f"-{key}" not in words)


def with_fixed_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with a fixed value in place of each choice that is yet to be made."""
    return {**settings, **{x: SETTINGS[x].default for x in AUTOMATIC if settings.get(x) == AUTO}}


def plugin_files(text: str) -> list[Path]:
    """The setting `plugin` separates its files as the variable PATH does."""
    is_one = os.path.isfile(os.path.expanduser(text))
    return [expanded(x) for x in ([text] if is_one else text.split(os.pathsep)) if x]


def trains(settings: Any) -> bool:
    """False with train.epochs=0. `settings` is a config, or every setting by its dotted key."""
    return bool(settings["train.epochs"] or settings["train.steps"])


def listed(text: str) -> list[str]:
    return text.split(":") if text else []


def snapshots(train: Mapping[str, Any]) -> set[int]:
    return set(map(int, listed(train["snapshots"])))


def split_paths(data: Mapping[str, Any]) -> dict[str, str]:
    """By split, the path that the data settings give it, or ""."""
    named = (item.partition("=") for item in listed(data["tests"]))
    own = {name: data[name] for name in ("train", "dev", "test")}
    return own | {TEST_PREFIX + name: path for name, _, path in named}


def with_paths(key: str, value: str, change: Callable[[str], str]) -> str:
    """The value of one of `PATHS`, with each path in it changed."""
    if key == "data.tests":
        named = (item.partition("=") for item in listed(value))
        return ":".join(f"{name}={change(path)}" for name, _, path in named)
    return ":".join(map(change, listed(value))) if key == "data.mix" else value and change(value)


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For what gets passed around: it names files without saying where they are."""
    hidden = {*PATHS, "plugin"}
    if os.path.isabs(settings.get("model.pretrained", "")):
        hidden.add("model.pretrained")
    return {
        key: with_paths(key, value, lambda path: Path(path).name) if key in hidden else value
        for key, value in settings.items()
    }


def short_paths(key: str, values: Sequence[Any]) -> list[Any]:
    """A setting's values. Each path in them keeps only as many of its last parts as it takes to
    tell the values apart."""

    def cut(count: int) -> list[str]:
        return [
            with_paths(key, x, lambda path: "/".join(Path(path).parts[-count:])) for x in values
        ]

    if key not in PATHS:
        return list(values)
    each = map(cut, range(1, 1 + max(len(Path(x).parts) for x in values)))
    return next((short for short in each if len(set(short)) == len(set(values))), list(values))
