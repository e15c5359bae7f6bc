"""model.pretrained: a model's settings, tokenizers and weights, by the converter of its family."""

import contextlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.config.merging import flatten
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.settings import SETTINGS, matching
from jaxmt.pretrained import encoder_decoders, gpt2, marian, t5
from jaxmt.pretrained.hub import Missing, Repository
from jaxmt.runs.run_folder import RunFolder, Tokenizers

# By the model_type of its config.json.
LANGUAGE_MODELS = {"gpt2": gpt2}
ENCODER_DECODERS = {"t5": t5, "marian": marian}


def _converter(config: ConfigDict, model: Repository) -> ModuleType:
    kind, has_source = model.config()["model_type"], config.model.encoder != "none"
    families: Mapping[str, ModuleType] = ENCODER_DECODERS if has_source else LANGUAGE_MODELS
    if isinstance(kind, str) and kind in families:
        return families[kind]
    raise model.refusal(
        f"has model_type {kind!r}. jaxmt reads {' and '.join(ENCODER_DECODERS)} with "
        f"model.encoder=transformer, and {' and '.join(LANGUAGE_MODELS)} with model.encoder=none"
    )


def architecture(config: ConfigDict, run: RunFolder | None = None) -> dict[str, Any]:
    """The settings that the pretrained model fixes, which a begun `run` remembers."""
    name, keys = config.model.pretrained, matching(OF_PRETRAINED)
    if run and run.exists() and (stored := run.config()).model.pretrained == name:
        return {key: stored[key] for key in keys}
    model = Repository(name)
    own = flatten(_converter(config, model).architecture(model))
    return {key: SETTINGS[key].default for key in keys} | own


def tokenizers(config: ConfigDict) -> Tokenizers:
    model = Repository(config.model.pretrained)
    if (converter := _converter(config, model)) is gpt2:
        return (gpt2.tokenizer(model, config.data.detokenize == "treebank"),) * 2
    source, target = converter.tokenizers(model)
    return source.framed(ends=True), target


def weights(config: ConfigDict, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """By name. Each has its shape among the `shapes`."""
    model = Repository(config.model.pretrained)
    converter = _converter(config, model)
    with model.reading(_loader(converter)) as stored:
        if converter is gpt2:
            found = gpt2.weights(model, stored, config.model.num_layers)
        else:
            names = converter.names(config.model)
            found = encoder_decoders.read(stored, names, converter.tokenizers(model))
        if misfits := [name for name, x in found.items() if x.shape != shapes.get(name)]:
            raise ValueError(f"{misfits[0]} would be {list(found[misfits[0]].shape)}")
    return found


def _loader(converter: ModuleType) -> str:
    return "AutoModelForCausalLM" if converter is gpt2 else encoder_decoders.LOADER


def fetch(config: ConfigDict, run: RunFolder, only_cached: bool = False) -> bool:
    """Brings what the run has yet to read into the Hub's cache, for a node that is offline.
    Returns whether there is any."""
    model = Repository(config.model.pretrained, only_cached)
    trains = config.train.epochs or config.train.steps
    has_weights = config.train.init_from or trains and run.checkpoints.steps()
    if not model.name or model.is_folder or has_weights and run.exists():
        return False
    converter = _converter(config, model)
    if not has_weights:
        model.weight_files(_loader(converter))
        (gpt2.pieces if converter is gpt2 else converter.tokenizers)(model)
    return True


def is_fetched(config: ConfigDict, run: RunFolder) -> bool:
    """Whether the run has files of the Hub to read, and this host has them all in its cache."""
    with contextlib.suppress(Missing):
        return fetch(config, run, only_cached=True)
    return False
