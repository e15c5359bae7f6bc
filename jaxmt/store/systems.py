"""systems.json, in which a sweep keeps other systems' translations of its test set.

They share one file so that a mirror, which never forgets a file, follows removals and renames.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import field

from jaxmt.runtime.errors import InputError
from jaxmt.store.records import Json
from jaxmt.store.results import ScoredSentences


@dataclasses.dataclass(frozen=True)
class SystemScores:
    """An outside system's scores under one way of scoring, with the sentences as they were
    scored."""

    result: Json  # a `TrialResult`
    sentences: ScoredSentences


@dataclasses.dataclass(frozen=True)
class System:
    """Another system's translations of one test set."""

    name: str
    sources_sha256: str  # of the sentences that it translated
    lines: list[str]  # as the user gave them
    # Its scores so far, by a digest of the references and of the way of scoring.
    scores: dict[str, SystemScores] = field(default_factory=dict)

    def replaces(self, other: "System") -> bool:
        """Return True if both have the same name and translate the same sentences."""
        return (self.name, self.sources_sha256) == (other.name, other.sources_sha256)


@dataclasses.dataclass(frozen=True)
class StoredSystems:
    """The content of systems.json."""

    systems: list[System]


def with_systems(old: Sequence[System], new: Iterable[System]) -> list[System]:
    """Return the `old` outside systems followed by the `new` ones. A new one with the name and the
    test set of an old one takes that one's place."""
    systems = list(old)
    for system in new:
        place = next((n for n, other in enumerate(systems) if system.replaces(other)), len(systems))
        systems[place : place + 1] = [system]
    return systems


def check_name_is_free(name: str, taken: Iterable[str], holder: str) -> None:
    """Refuse a name that is among those `taken`, in any letter case. `holder` says in the message
    what has the name, such as "a row"."""
    if name.casefold() in {other.casefold() for other in taken}:
        raise InputError(f"the sweep already has {holder} named {name}; rename one of the two")
