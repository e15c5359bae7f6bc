"""Which settings have an effect, given the others. It follows from the registry of parts."""

import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.merging import is_option
from jaxmt.config.parts import ONLY_SCORED, PLUGIN, SLOTS, SWITCHES, Part, PluginContract
from jaxmt.config.settings import SETTINGS, matching, trains
from jaxmt.tasks.task import task_type

_PARTS = [*SWITCHES.values(), *(x for slot in SLOTS.values() for x in slot.parts.values())]
# No part has to be in use for these to be read.
_ALWAYS_READ = SETTINGS.keys() - {key for part in _PARTS for key in matching(part.reads)}

log = logging.getLogger(__name__)


def has_effect(key: str, settings: Mapping[str, Any]) -> bool:
    """Whether the task, or a part that it uses, reads the setting or option `key`."""
    if is_option(key):
        slots = [slot for slot in plugins.in_use(settings) if has_effect(slot, settings)]
        return plugins.reads_option(settings, key, slots)
    return key in _read(settings)


def effective(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings and options that have an effect."""
    read = _read(settings)
    return {
        key: value
        for key, value in settings.items()
        if key in read or is_option(key) and has_effect(key, settings)
    }


def _read(settings: Mapping[str, Any]) -> set[str]:
    chosen = [(x, _part(x, settings[x])) for x in SLOTS]
    chosen += [(x, part) for x, part in SWITCHES.items() if settings[x]]
    if not trains(settings):
        chosen.append(("train.epochs", ONLY_SCORED))
    return _active(task_type(settings).ignores, tuple(chosen))


def warn_of_idle(keys: Iterable[str], rows: Sequence[Mapping[str, Any]]) -> None:
    for key in keys:
        if not any(has_effect(key, settings) for settings in rows):
            log.warning("%s has no effect: no part in use reads it", key)


def _part(key: str, value: str) -> Any:
    return SLOTS[key].contract if value.startswith(PLUGIN) else SLOTS[key].parts[value]


@functools.cache
def _active(ignores: str, chosen: tuple[tuple[str, Part | PluginContract], ...]) -> set[str]:
    parts, never = dict(chosen), set(matching(ignores))

    def reached(idle: set[str]) -> set[str]:
        found, waiting = set(), _ALWAYS_READ - idle
        while waiting:
            found.add(key := waiting.pop())
            part = parts.get(key, Part())
            unread = (
                set() if isinstance(part, PluginContract) else idle
            )  # a plugin is given them anyway
            waiting |= set(matching(part.reads)) - unread - found
        return found

    in_use = [parts[key] for key in reached(never) if key in parts]
    return reached(never | {key for part in in_use for key in matching(part.ignores)})
