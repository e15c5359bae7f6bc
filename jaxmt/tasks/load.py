"""`load`: opening whichever model a folder or a file holds.

This module imports JAX only when a model is opened, so that commands can refuse their input fast.
"""

import os
from collections.abc import Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.merging import merge
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.opened import MAX_ENSEMBLE_SIZE, PathLike, PluginFiles
from jaxmt.tasks.task import Task, task_of


def load(
    run: PathLike | Sequence[PathLike],
    checkpoint: str | int = "best",
    *,
    plugin: PluginFiles = None,
    dictionary: PathLike | None = None,
) -> Any:
    """Open a trained model for inference.

    Args:
        run: A run's folder, an exported folder, or an n-gram model's ARPA file. A list of up to 64
            translation runs makes an ensemble, whose members must have the same vocabularies.
        checkpoint: "best", "latest", or the step of a checkpoint that the run has kept.
        plugin: The Python file, or a list of files, that defines the model's own parts or task, if
            it has any. A run folder does not hold their code.
        dictionary: A file that translates the source words which replace unknown words, to use in
            place of the run's own dictionary. It applies only to translation.

    Returns:
        A `Translator` for an encoder-decoder or an ensemble, a `LanguageModel` for a run without an
        encoder or an ARPA file, and a `PluginModel` for a run of a plugin's task.

    Raises:
        InputError: If a folder is not a usable run, lacks the checkpoint, or needs a plugin that
            was not given.
    """
    paths = [run] if isinstance(run, str | os.PathLike) else list(run)
    if not paths:
        raise InputError(f"give from 1 to {MAX_ENSEMBLE_SIZE} runs, not 0")
    plugins.read.cache_clear()  # a file may have been edited since this process last read it
    tasks = [task_at(path, plugin) for path in paths]
    if any(expand_user(path).is_file() for path in paths):
        if len(paths) > 1 or dictionary:
            raise InputError(
                "an ARPA file cannot be part of an ensemble, and has no use for a dictionary"
            )
        from jaxmt.tasks.language.language_model import open_arpa

        return open_arpa(expand_user(paths[0]), tasks[0].config)

    runs = [RunFolder(path) for path in paths]
    if all(traits.is_encoder_decoder(task.config) for task in tasks):
        from jaxmt.tasks.translation.translator import Translator

        return Translator(runs, checkpoint, plugin, dictionary)

    for folder, task in zip(runs, tasks, strict=True):
        if len(runs) > 1 and not traits.is_encoder_decoder(task.config):
            raise InputError(
                f"{folder.path} is {task.noun}, and no ensemble can include one: give only one run"
            )
    (task,) = tasks
    if dictionary:
        raise InputError(f"{task.noun} has no use for a dictionary")
    restored = task.evaluator.restore(task.config, runs[0], checkpoint)
    parts = restored.evaluator.engine, restored.weights, restored.steps[0], restored.members[0]
    if traits.is_plugin_task(task.config):
        from jaxmt.tasks.plugin.engine import PluginModel

        return PluginModel(*parts)
    from jaxmt.tasks.language.language_model import LanguageModel

    return LanguageModel(*parts)


def task_at(path: PathLike, plugin: PluginFiles = None) -> Task:
    """Return the task of the run at this path. A file is taken for an n-gram model's ARPA file."""
    if expand_user(path).is_file():
        return task_of(merge({"model": {"encoder": "none", "decoder": "counts"}}))
    return task_of(merge(RunFolder(path).config(), {"plugin": plugin or ""}))


def check_command(command: str, paths: Sequence[PathLike]) -> None:
    """Refuse any model that this command of `jaxmt`, such as "translate", cannot use."""
    for path in paths:
        task = task_at(path)
        if command not in task.commands:
            raise InputError(
                f"{path} is {task.noun}, which {command} cannot use; "
                f"it works with {', '.join(task.commands)}"
            )
