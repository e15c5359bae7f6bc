"""Upgrading the settings that an earlier release stored.

`store/migrate.py` upgrades everything else in a folder. This part lies in `config`, because a run's
config.json is also a config.
"""

from typing import Any

from jaxmt.config.merging import Flat
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import DATA_PATHS, SETTINGS

# A file lacks the settings that came after it. It behaved as their defaults do, except for these.
_BEFORE_ADDED = {"model.attention.scale_centre": False}
LATER_DEFAULTS = {
    key: setting.default
    for key, setting in SETTINGS.items()
    if key.startswith(("task", "data.", "model.", "train.", "decode."))
} | _BEFORE_ADDED
# Today's names for the values that train.precision had in format 1.
PRECISIONS = {"float32": "auto", "exact_float32": "float32"}
# Every release has stored these settings, and nobody would write most of them by hand.
_ALWAYS_STORED = {
    *("model.init_range", "train.decay_patience", "train.keep_every", "train.profile"),
    *("train.evaluate", "train.normalize", "decode.alignment", "decode.batch_size"),
}
_NEW_IN_FORMAT_2 = {"data.keep_overlap", "data.check_alignment", "decode.split_sentences"}


def as_config(settings: Flat) -> dict[str, Any]:
    """Return the dotted settings of a JSON config. If a run stored them, they are upgraded and
    completed, so that none is left at "auto". Settings that were written by hand stay as they are.

    The user may have added or deleted lines, so no single key decides what kind of file it is.
    """
    if len(_ALWAYS_STORED & settings.keys()) < len(_ALWAYS_STORED) - 2:
        return dict(settings)
    if len(_NEW_IN_FORMAT_2 & settings.keys()) > 1:
        return LATER_DEFAULTS | dict(settings)
    stated = {key: settings[key] for key in settings.keys() & _NEW_IN_FORMAT_2}
    return upgraded({key: x for key, x in settings.items() if key not in stated}) | stated


def upgraded(stored: Flat) -> dict[str, Any]:
    """Return a run's or a row's settings in today's form. Settings that format 1 lacked get the
    values at which today's code behaves as that release did."""
    if "data.keep_overlap" in stored:
        return _BEFORE_ADDED | dict(stored)
    settings = LATER_DEFAULTS | renamed(stored)
    # A named corpus is still used as it was published.
    has_own_files = any(map(stored.get, DATA_PATHS))
    settings["data.keep_overlap"] = has_own_files or bool(stored.get("data.holdout"))
    settings["data.quoted"] = stored.get("data.quoted", False) if has_own_files else AUTO
    prefix, corpus = str(stored.get("data.source_prefix", "")), stored.get("data.corpus")
    is_prompted = stored.get("model.pretrained") and prefix and not prefix.startswith("translate ")
    settings["decode.split_sentences"] = not (is_prompted or corpus == "multi30k_joined")
    return settings


def value_when_absent(key: str) -> object:
    """Return the value that a setting has in a file that was written before the setting existed."""
    return _BEFORE_ADDED.get(key, SETTINGS[key].default)


def renamed(stored: Flat) -> dict[str, Any]:
    """Return format 1 settings, such as a row's overrides, with train.precision's values renamed
    and the obsolete data.reading dropped. No missing setting is added."""
    settings = {key: value for key, value in stored.items() if key != "data.reading"}
    if (precision := str(stored.get("train.precision"))) in PRECISIONS:
        settings["train.precision"] = PRECISIONS[precision]
    return settings
