"""A sweep keeps to the data and the code that it began with."""

import logging
from typing import Any

from jaxmt.runtime.errors import InputError
from jaxmt.store.manifest import software, software_differences
from jaxmt.store.sweep_folder import Row, SweepFolder
from jaxmt.training import inputs

# Data settings that have no bearing on the text which a split holds.
_OF_VOCABULARY = ("vocab_size", "min_count", "merges", "joint", "bpe_dropout", "max_length")

log = logging.getLogger(__name__)


class Began:
    """What each stored row's first run was made from."""

    def __init__(self, folder: SweepFolder) -> None:
        self._path, self._manifests = folder.path, []
        self._known: dict[tuple, tuple[str, Any]] = {}
        for row in folder.plan().rows if folder.exists() else ():
            intact = (run for run in folder.runs(row) if run.has_begun() and not run.damage())
            if not row.reuses and (run := next(intact, None)):
                self._manifests.append(manifest := run.manifest())
                for name, value in inputs.recorded(manifest).items():
                    for place in _places(row, name):
                        self._known.setdefault(place, (row.name, value))

    def check(self, row: Row, now: inputs.Inputs, equivalent: inputs.Inputs) -> None:
        """Refuses to train a row on other inputs than it, or a row that shares them, began with.
        `equivalent` has other checksums by which some of the same inputs are known."""
        for name, value in now.items():
            for other, then in filter(None, map(self._known.get, _places(row, name))):
                if then not in (value, equivalent.get(name)):
                    raise InputError(
                        f"{name} changed since the row {other} began, and one table cannot mix "
                        "both; restore it, use a new folder, or take that row out with "
                        f"`jaxmt sweep remove {self._path} {other}`"
                    )

    def warn_of_software(self) -> None:
        """An upgrade must not strand a sweep, so this is no refusal."""
        if differences := software_differences([*self._manifests, software()]):
            log.warning(
                "This sweep began with other software: %s. It goes on, and its report will say so.",
                "; ".join(differences),
            )


def _places(row: Row, name: str) -> list[tuple]:
    """Within a row an input is the same wherever its file is. Between rows, its settings say."""
    if name.startswith(inputs.CODE):
        source = ""
    elif name.endswith(" data"):
        own = (x for x in row.config.items() if x[0].startswith("data."))
        source = str(sorted(x for x in own if not x[0].endswith(_OF_VOCABULARY)))
    else:
        source = row.config[name.rpartition(" ")[2]]
    return [(name, "row", row.name), (name, "source", source)]
