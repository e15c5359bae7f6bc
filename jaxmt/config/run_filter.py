"""Selecting runs by their settings, as `--where` does."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Self, TypeAlias

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Flat, convert, flatten, is_option
from jaxmt.config.settings import PATHS, listed, portable
from jaxmt.runtime.errors import InputError

# For each setting or option, the value that a run must have, or a list of those that it may have.
Where: TypeAlias = Mapping[str, Any]

_MOST_VALUES_LISTED = 12
_LANGUAGES = "data.source_lang", "data.target_lang"


@dataclasses.dataclass(frozen=True)
class RunFilter:
    """Accepts a run if, for every key, it has one of that key's values.

    A setting that has no effect on a run has no value there. A model without attention therefore
    does not match model.attention.score=dot, whatever its config.json says.
    """

    values: dict[str, list[Any]]  # as the user gave them, by dotted key

    @classmethod
    def checked(cls, where: Where | None) -> Self:
        """Return the filter, or refuse an unknown setting or a value that it cannot have. An option
        can be checked only against the runs, which `check_matches` does."""
        if not isinstance(where, Mapping | None):
            raise InputError(f"where must map settings to values, not be {where!r}")
        values = {}
        for key, given in flatten(where or {}).items():
            values[key] = list(given) if isinstance(given, list | tuple | set) else [given]
            if not values[key]:
                raise InputError(f"the filter needs at least one value for {key}")
            if key == "plugin" or key.startswith(("sweep.", "slurm.", "tracker.")):
                raise InputError(f"runs cannot be filtered by {key}, which a run does not store")
            for value in () if is_option(key) else values[key]:
                convert(key, value)
        return cls(values)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        """Return the conditions for a title or a message, with file names in place of paths."""
        return " and ".join(
            f"{key}={','.join(portable({key: str(value)})[key] for value in values)}"
            for key, values in self.values.items()
        )

    def accepts(self, run: Flat) -> bool:
        """Return True if a run with these settings, which include its seed, passes the filter."""
        return all(
            _has_value(run, key) and any(_is_value(run, key, value) for value in values)
            for key, values in self.values.items()
        )

    def check_matches(self, runs: Sequence[Flat]) -> None:
        """Refuse a value that an option cannot have. If none of the runs passes the filter, refuse
        it, and say which values they have."""
        for key in filter(is_option, self.values):
            if not (declaring := [run for run in runs if key in run]):
                known = _listed(name for run in runs for name in run if is_option(name))
                raise InputError(f"no run has {key}; the runs' options are {known or 'none'}")
            for value in self.values[key]:
                if not any(_converted(run, key, value) is not None for run in declaring):
                    convert(key, value, declaring[0])
        if not any(map(self.accepts, runs)):
            found = {x: _listed(run[x] for run in runs if _has_value(run, x)) for x in self.values}
            present = (
                f"the runs have {key}={values}" if values else f"{key} has no effect on any run"
                for key, values in found.items()
            )
            raise InputError(f"no run has {self}; {'; '.join(present)}")


def _has_value(run: Flat, key: str) -> bool:
    """Return True if the run has this setting, and it has an effect. No plugin is run to ask."""
    return key in run and (key in _LANGUAGES or has_effect(key, {**run, "plugin": ""}))


def _is_value(run: Flat, key: str, value: Any) -> bool:
    """Return True if the run's setting has this value. A path may be given by its last parts, and a
    file of results stores only those."""
    stored, wanted = run[key], _converted(run, key, value)
    if key in PATHS and stored and wanted:
        return _ends_with(stored, value) or _ends_with(wanted, stored)
    if key in _LANGUAGES and (pairs := run.get("data.only_pair") or run.get("data.pairs")):
        return wanted in (pair.split("-")[_LANGUAGES.index(key)] for pair in listed(pairs))
    if key == "data.pairs" and wanted:
        return sorted(listed(stored)) == sorted(listed(wanted))
    return stored == wanted


def _ends_with(path: str, end: str) -> bool:
    parts = PurePath(end).parts
    return PurePath(path).parts[-len(parts) :] == parts


def _converted(run: Flat, key: str, value: Any) -> Any:
    """Return the value in the type of the run's setting, or None if it cannot have that type. An
    option may have another type in each sweep."""
    try:
        return convert(key, value, {key: run[key]})
    except InputError:
        return None


def _listed(values: Iterable[object]) -> str:
    """Return the first few distinct values, for a message."""
    texts = list(dict.fromkeys(str(value) or "''" for value in values))
    return ", ".join(texts[:_MOST_VALUES_LISTED] + ["..."] * (len(texts) > _MOST_VALUES_LISTED))
