"""Upgrading stored files as they are read. No other module knows an earlier format, except for
`config/earlier_settings.py`, which upgrades the settings in those files.

Format 1 is that of version 0.1.0, both as first released and with its later additions. Nothing is
rewritten on disk. A run that trains on does write a new config.json beside its old manifest, so
each function here tells the formats apart by what it is given, and leaves new content as it is.
"""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.config import earlier_settings
from jaxmt.config.config_files import RowDefinition
from jaxmt.config.earlier_settings import LATER_DEFAULTS, PRECISIONS
from jaxmt.config.merging import Flat
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import AUTOMATIC, SETTINGS, matching
from jaxmt.metrics.translation import TOKENISED
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store.records import Json

FORMAT_VERSION = 2

# What luong:raw stated in format 1. It now leaves these settings to jaxmt.
_FORMER_RAW_RECIPE = {
    "data.holdout": 1000,
    "data.max_length": 100,
    "data.units": "unigram",
    "data.vocab_size": 4000,
    "data.joint": False,
    "model.hidden_size": 192,
    "model.embed_size": 192,
    "model.num_layers": 1,
    "model.dropout": 0.1,
    "model.bidirectional": True,
    "model.reverse_source": False,
    "model.tie_embeddings": "target",
    "model.attention.scale": True,
    "train.learning_rate": 0.004,
    "train.warmup_steps": 200,
    "train.schedule": "linear",
    "train.epochs": 4,
    "train.batch_size": 128,
    "train.shapes": 6,
    "train.label_smoothing": 0.1,
    "train.dev_beam_size": 0,
    "decode.length_penalty": 1.0,
}
# For each other default that has changed: its value in format 1, and what a command gives now.
_CHANGED_DEFAULTS = {
    "data.keep_overlap": (True, False),
    "data.quoted": (False, AUTO),
    "data.image.crop": (False, True),  # in applications/image_to_latex:im2latex
    "model.attention.learn_scale": (False, True),  # in the built-in tables
    "decode.bleu_tokenize": ("none", AUTO),
    "sweep.seeds": ((1,), (1, 2, 3)),
}


class LaterFormat(InputError):
    """A file is sound, but a later release wrote it."""


def read_versioned(path: Path, *keys: str) -> Json:
    """Read a manifest.json or sweep.json. Refuse one that has a later format or lacks any
    `keys`."""
    content = files.read_json(path, "format_version")
    check_version(content["format_version"], path)
    return content if content.keys() >= set(keys) else files.read_json(path, *keys)


def check_version(version: object, path: Path) -> None:
    """Refuse the file at `path` if its format version is not one that this release reads."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise LaterFormat(
            f"{path} has format version {version!r}, and this jaxmt reads up to {FORMAT_VERSION}; "
            "upgrade jaxmt to open it"
        )


def automatic_settings(first_format: int, recorded: list[str], upgraded: Flat) -> list[str]:
    """Return the keys of the settings whose values jaxmt chose automatically when a run began.

    `recorded` is the manifest's list of them. A run whose `first_format` is 1 has no such list, so
    they are inferred from its `upgraded` settings.
    """
    return recorded if first_format > 1 else _left_at_defaults(upgraded)


def _left_at_defaults(upgraded: Flat) -> list[str]:
    """Guess which settings the user of a format 1 run or row left for jaxmt to choose: those in
    `AUTOMATIC` that have their default of that time, and always decode.split_sentences."""

    def was_a_default(key: str) -> bool:
        default = earlier_settings.value_when_absent(key)
        return upgraded[key] in (default, _FORMER_RAW_RECIPE.get(key, default))

    return [key for key in AUTOMATIC if was_a_default(key) or key == "decode.split_sentences"]


def former_defaults(first_format: int, upgraded: Flat, asked: Flat, given: Container[str]) -> Json:
    """Return the defaults of jaxmt 0.1.0 (format 1) that a folder begun by that release keeps, so
    that repeating its command still resumes it. For example, `sweep.seeds` stays (1,).

    `first_format` is the format in which the folder was begun, and `upgraded` has its settings.
    `asked` has what the command gives today, and `given` has the keys that its overrides name.
    """
    if first_format > 1:
        return {}
    kept = {
        key: former
        for key, (former, now) in _CHANGED_DEFAULTS.items()
        if key not in given and (upgraded.get(key), asked[key]) == (former, now)
    }
    if (upgraded["train.precision"], asked["train.precision"]) == ("auto", "float32"):
        kept["train.precision"] = "auto"
    return kept


def former_grid(first_format: int, grid: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    """Return the grid with train.precision's old value names translated to today's, if the sweep
    was begun in format 1. For example, "float32" then meant today's "auto"."""
    key = "train.precision"
    if first_format > 1 or key not in grid:
        return dict(grid)
    return {**grid, key: [PRECISIONS.get(value, value) for value in grid[key]]}


def former_row(first_format: int, row: RowDefinition, stored: Mapping[str, Flat]) -> RowDefinition:
    """Return a config's row with train.precision="float32" changed to "auto", if it meant that when
    the sweep was begun in format 1. `stored` has the sweep's stored overrides by row name."""
    key = "train.precision"
    is_renamed = (row.overrides.get(key), stored.get(row.name, {}).get(key)) == ("float32", "auto")
    if first_format > 1 or not is_renamed:
        return row
    return dataclasses.replace(row, overrides=row.overrides | {key: "auto"})


def has_variant_for_own_data(first_format: int) -> bool:
    """Return True if naming the user's own data files may select another variant of the config. A
    folder that was begun in format 1 always used the default variant."""
    return first_format > 1


def manifest(stored: Json) -> Json:
    """Return the content of a manifest or result with the first release's `plugins` digests moved
    to `parts`, where plugin code's digests are kept today."""
    upgraded = {key: value for key, value in stored.items() if key != "plugins"}
    if "plugins" in stored and "parts" not in stored:
        upgraded["parts"] = _whole_file_digests(stored["plugins"])
    return upgraded


def _whole_file_digests(digests: Mapping[str, str]) -> dict[str, str]:
    """Return the plugins' digests with " (its whole file)" added to each name. The first release
    digested a plugin's whole file, so its digests must not be compared with today's."""
    return {f"{name} (its whole file)": digest for name, digest in digests.items()}


def trial_result(stored: Json, read_settings: Callable[[], Flat]) -> Json:
    """Return the content of a result.json in today's form. No score changes. `read_settings` gives
    the run's upgraded settings, and is called only for the oldest results."""
    upgraded = manifest(stored)
    if verdict := stored.get("convergence"):
        upgraded["convergence"] = {"did_not_learn": None} | verdict
    decode = stored.get("decode", {})
    if "beam_size" in decode and "split_sentences" not in decode:
        later = {key.removeprefix("decode."): SETTINGS[key].default for key in matching("decode.*")}
        upgraded["decode"] = later | decode | {"split_sentences": False}

    # The first results gave sacreBLEU's signature to scores of tokenised text too.
    for name, scores in stored.items():
        if isinstance(scores, dict) and "signature" in scores and "bleu_tokenize" not in scores:
            run_settings = read_settings()
            if (run_settings["data.tokenize"], run_settings["data.target"]) != ("none", "text"):
                upgraded[name] = scores | {x: TOKENISED for x in scores if x.endswith("signature")}
    return upgraded


def plan(stored: Json) -> Json:
    """Return the content of sweep.json, or the plan in a file of results, in today's form."""

    def row(old: Json) -> Json:
        # As in a run's config.json, a missing setting has its default.
        if "first_format" in stored:
            missing = LATER_DEFAULTS.keys() - old["config"].keys()
            return old | {"config": old["config"] | {x: LATER_DEFAULTS[x] for x in sorted(missing)}}
        config = earlier_settings.upgraded(old["config"])
        stated = {name: earlier_settings.renamed(old[name]) for name in ("overrides", "grid")}
        left = set(_left_at_defaults(config)).difference(*stated.values())
        return old | stated | {"config": config, "automatic": sorted(left)}

    return {"first_format": 1} | stored | {"rows": list(map(row, stored["rows"]))}


def records_removals(first_format: int) -> bool:
    """Return True if a sweep begun in this format lists the trials that the user removed. In format
    1, only their absence from the plan shows it, and a mirror may still have them."""
    return first_format > 1


def is_superseded(trial: str, state: str, sweep_history: Container[str]) -> bool:
    """Return True if the lines of a sweep's mirror.history mark a trial's mirrored copy as removed.
    `state` is the digest of that copy. Only earlier versions recorded removals this way."""
    return f"superseded:{digest_json([trial, state])}" in sweep_history
