"""`load`: whichever model a folder or a file holds."""

import os
from collections.abc import Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.merging import merge
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.paths import expanded
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import Task, task_of

Place = str | os.PathLike[str]


def task_at(place: Place, plugin: Any = None) -> Task:
    """A file is taken for an ARPA model."""
    if expanded(place).is_file():
        return task_of(merge({"model": {"encoder": "none", "decoder": "counts"}}))
    return task_of(merge(RunFolder(place).config(), {"plugin": plugin or ""}))


def check_command(command: str, places: Sequence[Place]) -> None:
    for place in places:
        if command not in (task := task_at(place)).commands:
            raise InputError(
                f"{place} is {task.noun}, which {command} cannot use; "
                f"it works with {', '.join(task.commands)}"
            )


def load(
    run: Place | Sequence[Place],
    checkpoint: str | int = "best",
    *,
    plugin: Place | Sequence[Place] | None = None,
    dictionary: Place | None = None,
) -> Any:
    """Opens a run folder at its "best" or "latest" checkpoint, or at a step, as a `Translator`, a
    `LanguageModel` or a `PluginModel`. An ARPA file is a `LanguageModel` too. Several translation
    runs make an ensemble. `plugin` is the file or files that define a model's own parts, if it has
    any. `dictionary` is a file that translates the words which replace unknown ones, in place of
    the run's own."""
    places = [run] if isinstance(run, str | os.PathLike) else list(run)
    if not places:
        raise InputError("give from 1 to 64 runs, not 0")
    plugins.read.cache_clear()
    tasks = [task_at(place, plugin) for place in places]
    if not any(expanded(place).is_file() for place in places):
        return tasks[0].open(list(map(RunFolder, places)), checkpoint, dictionary)
    if places[1:] or dictionary:
        raise InputError("an ARPA file makes no ensemble, and has no use for a dictionary")
    from jaxmt.tasks.language.language_model import from_arpa

    return from_arpa(expanded(places[0]), tasks[0].config)
