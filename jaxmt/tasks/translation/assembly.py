"""From the model settings to a translation model's decoder."""

import functools

from flax import nnx

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.models import architecture, building
from jaxmt.nn.attention.attention import Attention
from jaxmt.nn.decoders import Decoder
from jaxmt.nn.outputs.speller import Speller
from jaxmt.nn.plugged import PluggedDecoder
from jaxmt.nn.recurrent import bridges
from jaxmt.text.tokenizers.words import WordTokenizer


def attention(config: Config, rngs: nnx.Rngs) -> Attention | None:
    model = config.model
    if model.attention.window == "none" or model.decoder != "recurrent":
        return None
    sizes = model.hidden_size, architecture.memory_size(model)
    return Attention(
        building.attention_part(config, "model.attention.score", rngs, *sizes),
        building.attention_part(config, "model.attention.window", rngs, *sizes),
        plugins.make(config, "model.attention.normalizer", rngs=rngs),
    )


def decoder(config: Config, attention: Attention | None, rngs: nnx.Rngs) -> Decoder:
    model = config.model
    context, memory = architecture.context(model), architecture.memory_size(model)
    auto = "linear" if context == "none" else "tanh"
    part = plugins.make(
        config,
        "model.decoder",
        **building.decoder_sizes(model),
        memory_size=memory,
        shape=building.shape(config, model.hidden_size, rngs),
        cell=building.cell(config),
        context=context,
        context_size=memory,
        attention=attention,
        input_feeding=model.input_feeding,
        bridge=_bridge(model, rngs) if model.decoder == "recurrent" else None,
        readout=functools.partial(building.readout, config, auto, rngs),
        counterpart=architecture.letter_size(model) if model.speller == "separate_path" else 0,
        rngs=rngs,
    )
    if model.decoder.startswith(PLUGIN):
        return PluggedDecoder(part, model.hidden_size, attends=model.attention.window != "none")
    return part


def _bridge(model: ModelConfig, rngs: nnx.Rngs) -> bridges.Bridge:
    kind, part = architecture.bridge(model), range(architecture.memory_size(model))
    if kind in ("copy", "zeros"):
        return bridges.Copy() if kind == "copy" else bridges.Zeros()
    if kind == "backward":
        half = len(part) // 2
        part = part[:half] if model.reverse_source else part[half:]
    return bridges.FromSummary(part, model.hidden_size, model.num_layers, rngs=rngs)


def speller(config: Config, target: WordTokenizer, size: int, rngs: nnx.Rngs) -> Speller | None:
    """`size` is that of the decoder's features."""
    model = config.model
    if model.speller == "none":
        return None
    sizes = building.letters(model, target)
    seed_size = size if model.speller == "same_path" else sizes["hidden_size"]
    return plugins.make(config, "model.speller", **sizes, seed_size=seed_size, rngs=rngs)
