"""The settings by their dotted keys, their groups, and readers of their values."""

import fnmatch
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.config.fields import Setting
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import AUTO, Config, DataConfig, TrainConfig
from jaxmt.runtime.files import expand_user

OPTIONS = "options"  # the section for the settings that a config file declares itself
TEST_PREFIX = "test."  # goes before a name in data.tests to make the name of its split

SETTINGS: dict[str, Setting] = Config.all_settings()

# A config leaves these at "auto" unless it states them, and `tasks/automatic.py` chooses values.
# `fixed_config()` fixes those of the RECIPE, and the others still follow the user's data.
RECIPE = (
    *("data.units", "data.vocab_size", "data.min_count", "data.joint", "data.max_length"),
    *("model.hidden_size", "model.embed_size", "model.num_layers", "model.dropout"),
    *("model.output_dropout", "model.bidirectional", "model.reverse_source"),
    *("model.tie_embeddings", "model.attention.radius"),
    *("model.attention.scale", "model.attention.slots", "model.attention.share_last_slot"),
    *("train.learning_rate", "train.warmup_steps", "train.schedule", "train.epochs"),
    *("train.batch_size", "train.shapes", "train.label_smoothing", "train.dev_beam_size"),
    *("train.best_metric", "decode.length_penalty"),
)
AUTOMATIC = (
    *RECIPE,
    *("data.holdout", "decode.bleu_tokenize", "decode.split_sentences"),
    *("decode.max_length_ratio", "decode.max_length_extra"),
    "model.attention.scale_centre",  # so that a fine-tuned run inherits it
)

# Of the automatic settings, only these differ between rows that differ in data.limit.
FOLLOW_THE_LIMIT = ("train.epochs", "train.warmup_steps", "train.best_metric")

VOCABULARY_KEYS = ("data.vocab_size", "data.target_vocab_size", "data.min_count")
LENGTH_KEYS = ("train.steps", "train.epochs", "train.extra_epochs")

# Settings that name files or folders. They are stored as absolute paths.
DATA_PATHS = ("data.train", "data.dev", "data.test", "data.tests", "data.mix")
# A run copies what it needs from these files into its folder, and records their checksums.
KEPT_FILES = (
    "data.source_codes",
    "data.target_codes",
    "data.links",
    "model.tree.file",
    "decode.dictionary",
)
PATHS = (*DATA_PATHS, *KEPT_FILES, "model.tree.vectors_from", "train.init_from", "train.teacher")


@functools.cache
def matching(patterns: str) -> tuple[str, ...]:
    """Return the keys of the settings that match any of the space-separated glob patterns, as in
    "model.attention.*". "-KEY" excludes a key."""
    words = patterns.split()
    keys = [key for word in words for key in fnmatch.filter(SETTINGS, word)]
    return tuple(key for key in keys if f"-{key}" not in words)


def changed(settings: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Return those of `keys` whose settings differ from their defaults."""
    return [key for key in keys if settings[key] != SETTINGS[key].default]


def with_fixed_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with the schema's fallback value for each of `AUTOMATIC` that is
    "auto"."""
    return {**settings, **{x: SETTINGS[x].default for x in AUTOMATIC if settings.get(x) == AUTO}}


def plugin_files(text: str) -> list[Path]:
    """Return the files in a value of `plugin`, which separates them as the variable PATH does."""
    is_one = os.path.isfile(os.path.expanduser(text))
    return [expand_user(x) for x in ([text] if is_one else text.split(os.pathsep)) if x]


def trains(settings: Mapping[str, Any]) -> bool:
    """Return False if the settings ask for no updates, so that a model is only scored."""
    return bool(settings["train.epochs"] or settings["train.steps"])


def teacher_of(settings: Mapping[str, Any]) -> str:
    """Return the path of the run that the objective learns from, or "" if it has no teacher."""
    has_objective = settings["train.objective"].startswith(PLUGIN) and trains(settings)
    return settings["train.teacher"] if has_objective else ""


def listed(text: str) -> list[str]:
    """Return the items of a setting that lists them with colons between."""
    return text.split(":") if text else []


def language_pairs(data: DataConfig) -> dict[str, tuple[str, str]]:
    """Return the source and the target language of each pair that a run trains on, by the pair's
    name. They are in alphabetical order, so that the order in data.pairs changes nothing."""
    names = [data.only_pair] if data.pairs and data.only_pair else sorted(listed(data.pairs))
    pairs = (name.partition("-") for name in names)
    return {f"{source}-{target}": (source, target) for source, _, target in pairs}


def snapshots(train: TrainConfig) -> set[int]:
    """Return the steps at which train.snapshots asks for an extra checkpoint."""
    return set(map(int, listed(train.snapshots)))


def split_paths(data: DataConfig) -> dict[str, str]:
    """Return the path that the settings give for each split, which is empty if they give none."""
    named = (item.partition("=") for item in listed(data.tests))
    paths = {"train": data.train, "dev": data.dev, "test": data.test}
    return paths | {TEST_PREFIX + name: path for name, _, path in named}


def with_paths(key: str, value: str, change: Callable[[str], str]) -> str:
    """Return the value of a setting in `PATHS`, with `change` applied to each path in it."""
    if key == "data.tests":
        named = (item.partition("=") for item in listed(value))
        return ":".join(f"{name}={change(path)}" for name, _, path in named)
    return ":".join(map(change, listed(value))) if key == "data.mix" else value and change(value)


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with each path cut to its file name, so that sharing them reveals none
    of the user's folders."""
    hidden = {*PATHS, "plugin"}
    if os.path.isabs(settings.get("model.pretrained", "")):
        hidden.add("model.pretrained")
    return {
        key: with_paths(key, value, lambda path: Path(path).name) if key in hidden else value
        for key, value in settings.items()
    }


def short_paths(key: str, values: Sequence[Any]) -> list[Any]:
    """Shorten the paths among the setting `key`'s values to the fewest last components that tell
    the values apart: /a/x/train and /a/y/train become x/train and y/train. Other settings' values
    stay."""

    def shortened(parts: int) -> list[str]:
        return [
            with_paths(key, x, lambda path: "/".join(Path(path).parts[-parts:])) for x in values
        ]

    if key not in PATHS:
        return list(values)
    candidates = map(shortened, range(1, 1 + max(len(Path(x).parts) for x in values)))
    return next((x for x in candidates if len(set(x)) == len(set(values))), list(values))
