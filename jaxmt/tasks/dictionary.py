"""The bilingual dictionary that translates a source word before it replaces an unknown word."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from jaxmt.config.schema import Config
from jaxmt.data.alignments import learn_dictionary
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import open_data
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.lines import Text
from jaxmt.text.links import Dictionary, read_dictionary
from jaxmt.text.tokenizers.casing import Casing

_SETTINGS = "decode.dictionary", "decode.learn_dictionary", "decode.dictionary_min_count"


def make_dictionary(config: Config, data: TrainingData | None = None) -> Dictionary:
    """Return the bilingual dictionary for replacing unknown words: read from the user's file,
    learned from the training data's word alignments, or empty, as the config asks.

    Give `data` if it has been opened already.
    """
    decode = config.decode
    if decode.dictionary:
        return read_dictionary(Text.file(Path(decode.dictionary)))
    if not decode.learn_dictionary:
        return {}
    data = data or open_data(config)
    casings = [
        dataclasses.replace(Casing.learn(config.data.case, *counts), composes=True)
        for counts in data.vocabulary_counts()
    ]
    return learn_dictionary(data.aligned, data.sides, casings, decode.dictionary_min_count)


def check_dictionary(config: Config, get_data: Callable[[], TrainingData]) -> None:
    """Refuse a dictionary that cannot be read or learned, without running the slow aligner.
    `get_data` is called only if the dictionary is to be learned."""
    if config.decode.learn_dictionary:
        get_data().check_links()
    else:
        make_dictionary(config)


def keeps_its_dictionary(run: RunFolder, config: Config) -> bool:
    """Return True if `config` has the run's own dictionary settings, so that the bilingual
    dictionary stored in the run can be used.

    The user's dictionary file may be gone by now, but it is refused if it has been edited.
    """
    stored, path = run.config(), Path(config.decode.dictionary)
    if any(config[key] != stored[key] for key in _SETTINGS):
        return False
    if (
        path.is_file()
        and Text.file(path).digest() != run.read_manifest().files["decode.dictionary"]
    ):
        raise InputError(f"{path} changed since {run.path} began; give the new one another name")
    return True


def dictionary_for(run: RunFolder, config: Config) -> Dictionary:
    """Return the bilingual dictionary for decoding a finished run with `config`: the stored one if
    the dictionary settings are unchanged, and otherwise a new one."""
    return run.dictionary() if keeps_its_dictionary(run, config) else make_dictionary(config)
