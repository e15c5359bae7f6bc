"""model.pretrained: a model's settings, tokenizers and weights, by the converter of its family."""

import contextlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxmt.config.merging import convert_all
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.schema import Config
from jaxmt.config.settings import SETTINGS, matching, portable, trains
from jaxmt.models.pretrained import encoder_decoders, gpt2, marian, t5
from jaxmt.models.pretrained.hub import CONFIG, Missing, Repository
from jaxmt.runtime import files
from jaxmt.store.run_folder import RunFolder, Tokenizers

Arrays = dict[str, np.ndarray]


class Converter(NamedTuple):
    architecture: Callable[[Repository], dict[str, Any]]
    tokenizers: Callable[[Repository, Config], Tokenizers]
    weights: Callable[[Repository, Config, Arrays], Arrays]  # given the stored ones
    loader: str  # the class that opens it in transformers


def _by_names(family: ModuleType) -> Converter:
    def both(model: Repository, _: Config) -> Tokenizers:
        source, target = family.tokenizers(model)
        return source.framed(ends=True), target

    def read(model: Repository, config: Config, stored: Arrays) -> Arrays:
        return encoder_decoders.read(stored, family.names(config.model), family.tokenizers(model))

    return Converter(family.architecture, both, read, "AutoModelForSeq2SeqLM")


# By the model_type of its config.json.
ENCODER_DECODERS = {"t5": t5, "marian": marian}
LANGUAGE_MODELS = {
    "gpt2": Converter(gpt2.architecture, gpt2.tokenizers, gpt2.weights, "AutoModelForCausalLM")
}


def _converter(config: Config, model: Repository) -> Converter:
    kind, has_source = str(model.config()["model_type"]), config.model.encoder != "none"
    if kind in (ENCODER_DECODERS if has_source else LANGUAGE_MODELS):
        return _by_names(ENCODER_DECODERS[kind]) if has_source else LANGUAGE_MODELS[kind]
    raise model.refusal(
        f"has model_type {kind!r}. jaxmt reads {' and '.join(ENCODER_DECODERS)} with "
        f"model.encoder=transformer, and {' and '.join(LANGUAGE_MODELS)} with model.encoder=none"
    )


def is_the_same(first: str, second: str) -> bool:
    """An export knows a folder only by its name."""
    short = [portable({"model.pretrained": x})["model.pretrained"] for x in (first, second)]
    return first in (second, short[1]) or second == short[0]


def architecture(config: Config, run: RunFolder | None = None) -> dict[str, Any]:
    """The settings that the pretrained model fixes. A begun `run` remembers them, and so does the
    one that it starts from."""
    name, keys = config.model.pretrained, matching(OF_PRETRAINED)
    for known in run, RunFolder(parent) if (parent := config.train.init_from) else None:
        if known and known.exists() and is_the_same((own := known.config()).model.pretrained, name):
            return {key: own[key] for key in keys}
    with (model := Repository(name)).blaming():
        given = convert_all(_converter(config, model).architecture(model))
    return {key: SETTINGS[key].default for key in keys} | given


def tokenizers(config: Config) -> Tokenizers:
    with (model := Repository(config.model.pretrained)).blaming():
        return _converter(config, model).tokenizers(model, config)


def weights(config: Config, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """By name. Each has its shape among the `shapes`."""
    model = Repository(config.model.pretrained)
    converter = _converter(config, model)
    with model.blaming(f"has weights that do not fit its {CONFIG} and tokenizer"):
        found = converter.weights(model, config, model.arrays(converter.loader))
        if misfits := [name for name, x in found.items() if x.shape != shapes.get(name)]:
            raise ValueError(f"{misfits[0]} would be {list(found[misfits[0]].shape)}")
    return found


def checksums(config: Config) -> list[str]:
    """Of its weights' files. A name on the Hub may come to stand for others."""
    model = Repository(config.model.pretrained)
    return list(map(files.sha256, model.weight_files(_converter(config, model).loader)))


def fetch(config: Config, run: RunFolder, only_cached: bool = False) -> bool:
    """Brings what the run has yet to read into the Hub's cache, for a node that is offline.
    Returns whether there is any."""
    model = Repository(config.model.pretrained, only_cached)
    has_weights = config.train.init_from or trains(config) and run.checkpoints.steps()
    if not model.name or model.is_folder or has_weights:
        return False
    with model.blaming():
        converter = _converter(config, model)
        model.weight_files(converter.loader)
        converter.tokenizers(model, config)
    return True


def is_fetched(config: Config, run: RunFolder) -> bool:
    """Whether the run has files of the Hub to read, and this host has them all in its cache."""
    with contextlib.suppress(Missing):
        return fetch(config, run, only_cached=True)
    return False
