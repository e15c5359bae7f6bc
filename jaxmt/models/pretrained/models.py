"""model.pretrained: a model's settings, tokenizers and weights, by the converter of its family."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxmt.config.merging import convert_all
from jaxmt.config.parts import OF_PRETRAINED
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.config.settings import SETTINGS, matching, portable, trains
from jaxmt.models.pretrained import encoder_decoders, gpt2, marian, t5
from jaxmt.models.pretrained.hub import CONFIG, MissingFile, Repository
from jaxmt.runtime.digests import digest_file
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer

Arrays = dict[str, np.ndarray]


class EncoderDecoderFamily(NamedTuple):
    """The functions of a module such as `t5.py`, from which its `Converter` follows."""

    architecture: Callable[[Repository], dict[str, Any]]
    tokenizers: Callable[[Repository], tuple[PublishedTokenizer, PublishedTokenizer]]
    weight_names: Callable[[ModelConfig], encoder_decoders.WeightNames]


class Converter(NamedTuple):
    """How to get jaxmt's settings, tokenizers and weights from a model of one family."""

    architecture: Callable[[Repository], dict[str, Any]]
    tokenizers: Callable[[Repository, Config], Tokenizers]
    weights: Callable[[Repository, Config, Arrays], Arrays]  # it is given the published weights
    loader: str  # the class that opens such a model in transformers


# The keys are the values of model_type in config.json.
ENCODER_DECODERS = {
    "t5": EncoderDecoderFamily(t5.architecture, t5.tokenizers, t5.weight_names),
    "marian": EncoderDecoderFamily(marian.architecture, marian.tokenizers, marian.weight_names),
}
LANGUAGE_MODELS = {
    "gpt2": Converter(gpt2.architecture, gpt2.tokenizers, gpt2.weights, "AutoModelForCausalLM")
}


def architecture(config: Config, run: RunFolder | None = None) -> dict[str, Any]:
    """Return the settings that the pretrained model fixes, such as its sizes, by their dotted keys.

    If `run`, or the run that train.init_from names, began from the same model, they are taken from
    its stored config. The model's files are then not needed.
    """
    name, keys = config.model.pretrained, matching(OF_PRETRAINED)
    parent = RunFolder(config.train.init_from) if config.train.init_from else None
    for folder in run, parent:
        if folder and folder.exists():
            stored = folder.config()
            if is_the_same(stored.model.pretrained, name):
                return {key: stored[key] for key in keys}
    model = Repository(name)
    with model.refusing_bad_files():
        settings = convert_all(_converter(config, model).architecture(model))
    return {key: SETTINGS[key].default for key in keys} | settings


def tokenizers(config: Config) -> Tokenizers:
    """Return the source's and the target's tokenizer of the model that model.pretrained names."""
    model = Repository(config.model.pretrained)
    with model.refusing_bad_files():
        return _converter(config, model).tokenizers(model, config)


def weights(config: Config, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Return the pretrained weights by jaxmt's names. Refuse them if any has another shape than
    `shapes` gives for its name. Those of a block that a plugin replaces are left out."""
    model = Repository(config.model.pretrained)
    converter = _converter(config, model)
    with model.refusing_bad_files(f"has weights that do not fit its {CONFIG} and tokenizer"):
        arrays = converter.weights(model, config, model.arrays(converter.loader))
        replaced = tuple({name.partition(".own.")[0] + "." for name in shapes if ".own." in name})
        arrays = {k: x for k, x in arrays.items() if k in shapes or not k.startswith(replaced)}
        for name, array in arrays.items():
            if array.shape != shapes.get(name):
                raise ValueError(f"{name} has the unexpected shape {list(array.shape)}")
    return arrays


def checksums(config: Config) -> list[str]:
    """Return the SHA-256 of each file of weights, since a name on the Hub may get new weights."""
    model = Repository(config.model.pretrained)
    paths = model.weight_files(_converter(config, model).loader)
    return [_digest(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


@functools.cache
def _digest(path: Path, size: int, modified: int) -> str:
    """Return a file's SHA-256. `size` and `modified` are only part of the cache's key, so that a
    changed file is read again."""
    return digest_file(path)


def is_the_same(first: str, second: str) -> bool:
    """Return True if two values of model.pretrained name the same model.

    An export stores a model's folder without its path, and that short form matches the full one.
    """

    def short_form(name: str) -> str:
        return portable({"model.pretrained": name})["model.pretrained"]

    return first in (second, short_form(second)) or second == short_form(first)


def fetch(config: Config, run: RunFolder, only_cached: bool = False) -> bool:
    """Download the pretrained model's files from the Hub, so that the run can start on an offline
    compute node.

    Return False if the run needs none: it has no model from the Hub, or its weights come from a
    checkpoint or a parent run. With `only_cached`, nothing is downloaded, and a file that is not in
    the Hub's local cache raises `MissingFile`.
    """
    model = Repository(config.model.pretrained, only_cached)
    has_weights = config.train.init_from or (trains(config) and run.checkpoints.steps())
    if not model.name or model.is_folder or has_weights:
        return False
    with model.refusing_bad_files():
        converter = _converter(config, model)
        model.weight_files(converter.loader)
        converter.tokenizers(model, config)
    return True


def is_fetched(config: Config, run: RunFolder) -> bool:
    """Return True if the run needs files of the Hub, and this host has them all in its cache."""
    with contextlib.suppress(MissingFile):
        return fetch(config, run, only_cached=True)
    return False


def _converter(config: Config, model: Repository) -> Converter:
    """Return the converter for the model's family, and refuse a family that `config` cannot use."""
    model_type, has_encoder = str(model.config()["model_type"]), config.model.encoder != "none"
    if has_encoder and model_type in ENCODER_DECODERS:
        return _encoder_decoder_converter(ENCODER_DECODERS[model_type])
    if not has_encoder and model_type in LANGUAGE_MODELS:
        return LANGUAGE_MODELS[model_type]
    raise model.refusal(
        f"has model_type {model_type!r}. jaxmt reads {' and '.join(ENCODER_DECODERS)} with "
        f"model.encoder=transformer, and {' and '.join(LANGUAGE_MODELS)} with model.encoder=none"
    )


def _encoder_decoder_converter(family: EncoderDecoderFamily) -> Converter:
    """Return the `Converter` for T5 or Marian. It renames the weights by the family's
    `weight_names`. Its source tokenizer appends the end marker, as these models were trained."""

    def read_tokenizers(model: Repository, _: Config) -> Tokenizers:
        source, target = family.tokenizers(model)
        return source.framed(ends=True), target

    def read_weights(model: Repository, config: Config, published: Arrays) -> Arrays:
        names = family.weight_names(config.model)
        return encoder_decoders.from_published(published, names, family.tokenizers(model))

    return Converter(family.architecture, read_tokenizers, read_weights, "AutoModelForSeq2SeqLM")
