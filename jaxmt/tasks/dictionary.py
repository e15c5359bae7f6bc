"""The dictionary that a config asks for."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from jaxmt.config.schema import Config
from jaxmt.data.aligned import learn_dictionary
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.dictionaries import Dictionary, read_dictionary
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.casing import Casing

_KEYS = "dictionary", "learn_dictionary", "dictionary_min_count"


def make_dictionary(config: Config, data: TrainingData | None = None) -> Dictionary:
    decode = config.decode
    if decode.dictionary:
        return read_dictionary(Text.file(Path(decode.dictionary)))
    if not decode.learn_dictionary:
        return {}
    data = data or task_of(config).open_data()
    casings = [Casing.learn(config.data.case, *side) for side in data.counts()]
    casings = [dataclasses.replace(x, composes=True) for x in casings]
    return learn_dictionary(data.aligned, data.sides, casings, decode.dictionary_min_count)


def check_dictionary(config: Config, open_data: Callable[[], TrainingData]) -> None:
    if config.decode.learn_dictionary:
        open_data().check_links()
    else:
        make_dictionary(config)


def keeps_its_dictionary(run: RunFolder, config: Config) -> bool:
    """Whether `config` asks for the one that the run has. Its file may be gone."""
    own, path = run.config().decode, Path(config.decode.dictionary)
    if any(config.decode[key] != own[key] for key in _KEYS):
        return False
    if path.is_file() and Text.file(path).digest() != run.manifest()["files"]["decode.dictionary"]:
        raise InputError(f"{path} changed since {run.path} began; give the new one another name")
    return True


def dictionary_for(run: RunFolder, config: Config) -> Dictionary:
    return run.dictionary() if keeps_its_dictionary(run, config) else make_dictionary(config)
