"""Which settings have an effect, given the others. It follows from the registry of parts."""

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.merging import is_option
from jaxmt.config.parts import ONLY_SCORED, PLUGIN, SLOTS, SWITCHES, Part, PluginContract
from jaxmt.config.schema import TaskKind
from jaxmt.config.settings import SETTINGS, matching, trains

_PARTS = [*SWITCHES.values(), *(x for slot in SLOTS.values() for x in slot.parts.values())]
# No part has to be in use for these to be read.
_ALWAYS_READ = SETTINGS.keys() - {key for part in _PARTS for key in matching(part.reads)}

_IGNORED_BY_ENCODER_DECODERS = (
    "model.state_dropout model.weight_dropout model.sum_layers model.transformer.context "
    "model.transformer.memory train.window decode.stride decode.probe"
)
# The settings that a task never reads, whichever parts it uses.
_IGNORED_BY_TASK = {
    TaskKind.TRANSLATION: _IGNORED_BY_ENCODER_DECODERS,
    TaskKind.APPLICATION: _IGNORED_BY_ENCODER_DECODERS,
    TaskKind.LANGUAGE_MODEL: (
        "data.links* data.max_length model.attention.* model.bridge model.encoder_* "
        "model.transformer.source_attention model.transformer.slots train.shapes train.cudnn_lstm "
        "train.dev_beam_size decode.* -decode.stride -decode.probe"
    ),
    TaskKind.PLUGIN: (
        "model.decoder model.attention.* model.transformer.context train.window train.dev_beam* "
        "data.links* decode.* -decode.metric -decode.batch_size"
    ),
}

log = logging.getLogger(__name__)


def has_effect(key: str, settings: Mapping[str, Any]) -> bool:
    """Return True if the task, or a part that it uses, reads the setting or option `key`."""
    if is_option(key):
        slots = [slot for slot in plugins.in_use(settings) if has_effect(slot, settings)]
        return plugins.reads_option(settings, key, slots)
    return key in _read(settings)


def effective(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return only those settings and options that have an effect."""
    read = _read(settings)
    return {
        key: value
        for key, value in settings.items()
        if key in read or is_option(key) and has_effect(key, settings)
    }


def _read(settings: Mapping[str, Any]) -> set[str]:
    """Return the keys of the settings that have an effect, given the task and the chosen parts."""
    chosen = [(x, _part(x, settings[x])) for x in SLOTS]
    chosen += [(x, part) for x, part in SWITCHES.items() if settings[x]]
    if not trains(settings):
        chosen.append(("train.epochs", ONLY_SCORED))
    return _active(_IGNORED_BY_TASK[TaskKind.of(settings)], tuple(chosen))


def warn_of_idle(keys: Iterable[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Warn of each setting in `keys` that has no effect in any of `rows`, which are configs."""
    for key in keys:
        if not any(has_effect(key, settings) for settings in rows):
            log.warning("%s has no effect: the chosen task and parts do not use it", key)


def _part(key: str, value: str) -> Any:
    """Return the registry's entry for the part `value` of the setting `key`, such as "gru" of
    model.cell. For "plugin:NAME", return the setting's `PluginContract`."""
    return SLOTS[key].contract if value.startswith(PLUGIN) else SLOTS[key].parts[value]


@functools.cache
def _active(ignores: str, chosen: tuple[tuple[str, Part | PluginContract], ...]) -> set[str]:
    """Return the keys of the settings that have an effect.

    `chosen` pairs each setting that selects a part with that part. The search starts from the
    settings that are always read, and adds those that each selected part reads. It leaves out the
    patterns in `ignores`, which are the task's, and whatever a part in use ignores.
    """
    parts, never = dict(chosen), set(matching(ignores))

    def reached(idle: set[str]) -> set[str]:
        found, waiting = set(), _ALWAYS_READ - idle
        while waiting:
            found.add(key := waiting.pop())
            part = parts.get(key, Part())
            # A plugin is given its settings even if another part ignores them.
            unread = set() if isinstance(part, PluginContract) else idle
            waiting |= set(matching(part.reads)) - unread - found
        return found

    in_use = [parts[key] for key in reached(never) if key in parts]
    return reached(never | {key for part in in_use for key in matching(part.ignores)})
