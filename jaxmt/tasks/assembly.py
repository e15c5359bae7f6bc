"""From the model settings to the parts, joined."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from jaxmt.config import architecture
from jaxmt.nn import bridges, encoders, transformer
from jaxmt.nn.attention import Attention
from jaxmt.nn.cells import CELLS
from jaxmt.nn.decoders import Decoder, RecurrentDecoder
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.layers import Embedder
from jaxmt.nn.outputs import Softmax, TiedSoftmax
from jaxmt.nn.readouts import READOUTS
from jaxmt.nn.scores import SCORES
from jaxmt.nn.windows import WINDOWS

Plugins = Mapping[str, Any]


def build_model(
    model: ConfigDict, words: tuple[int, int], plugins: Plugins, rngs: nnx.Rngs
) -> EncoderDecoder:
    """The parts draw their weights in turn, so their order is part of a seed's result."""
    embed, tied = model.embed_size, model.tie_embeddings
    attention = _attention(model, plugins, rngs)
    source = None
    if tied != "all":
        source = Embedder(words[0], embed, scaled=model.encoder == "transformer", rngs=rngs)
    encoder = _encoder(model, plugins, rngs)
    scaled = model.decoder == "transformer" or tied != "none"
    target = Embedder(words[1], embed, scaled=scaled, rngs=rngs)
    decoder = _decoder(model, attention, plugins, rngs)
    output = (
        Softmax(decoder.size, words[1], rngs=rngs)
        if tied == "none"
        else TiedSoftmax(decoder.size, embed, words[1], rngs=rngs)
    )
    return EncoderDecoder(source, encoder, target, decoder, output)


def _construct(part: Callable[..., Any], **options: Any) -> Any:
    """A part takes only the options that its constructor names."""
    named = inspect.signature(part.__init__).parameters
    return part(**{name: value for name, value in options.items() if name in named})


def _attention(model: ConfigDict, plugins: Plugins, rngs: nnx.Rngs) -> Attention | None:
    if model.attention.window == "none" or model.decoder != "recurrent":
        return None
    sizes = {"size": model.hidden_size, "memory_size": architecture.memory_size(model)}
    options = {**model.attention, **sizes, "rngs": rngs}
    return Attention(
        _construct({**SCORES, **plugins}[model.attention.score], **options),
        _construct({**WINDOWS, **plugins}[model.attention.window], **options),
    )


def _shape(model: ConfigDict, size: int) -> transformer.Shape:
    own = model.transformer
    return transformer.Shape(size, own.heads, own.feedforward_size or 4 * size, own.pre_norm)


def _encoder(model: ConfigDict, plugins: Plugins, rngs: nnx.Rngs) -> encoders.Encoder:
    embed = model.embed_size
    size, layers = architecture.encoder_size(model), architecture.encoder_layers(model)
    if model.encoder == "bag":
        return encoders.BagEncoder(embed, size, layers, rngs=rngs)
    if model.encoder == "convolutional":
        return encoders.ConvolutionalEncoder(embed, size, layers, **model.convolution, rngs=rngs)
    if model.encoder == "transformer":
        return transformer.TransformerEncoder(embed, layers, _shape(model, size), rngs=rngs)
    return encoders.RecurrentEncoder(
        embed,
        size,
        layers,
        cell={**CELLS, **plugins}[architecture.encoder_cell(model)],
        bidirectional=model.bidirectional,
        reverse=model.reverse_source,
        residual=model.residual,
        layer_norm=model.layer_norm,
        rngs=rngs,
    )


def _decoder(
    model: ConfigDict, attention: Attention | None, plugins: Plugins, rngs: nnx.Rngs
) -> Decoder:
    embed, size, layers = model.embed_size, model.hidden_size, model.num_layers
    memory = architecture.memory_size(model)
    if model.decoder == "transformer":
        return transformer.TransformerDecoder(embed, layers, _shape(model, size), memory, rngs=rngs)
    readout = READOUTS[architecture.readout(model)]
    return RecurrentDecoder(
        embed,
        size,
        layers,
        cell={**CELLS, **plugins}[model.cell],
        context=architecture.context(model),
        context_size=memory,
        attention=attention,
        input_feeding=model.input_feeding,
        bridge=_bridge(model, rngs),
        readout=lambda n: _construct(readout, input_size=n, embed_size=embed, size=size, rngs=rngs),
        residual=model.residual,
        layer_norm=model.layer_norm,
        rngs=rngs,
    )


def _bridge(model: ConfigDict, rngs: nnx.Rngs) -> bridges.Bridge:
    kind, part = architecture.bridge(model), range(architecture.memory_size(model))
    if kind in ("copy", "zeros"):
        return bridges.Copy() if kind == "copy" else bridges.Zeros()
    if kind == "backward":
        half = len(part) // 2
        part = part[:half] if model.reverse_source else part[half:]
    return bridges.FromSummary(part, model.hidden_size, model.num_layers, rngs=rngs)
