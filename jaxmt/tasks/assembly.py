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
from jaxmt.nn.characters import CharacterCNN, CharacterLSTM, SpellingEmbedder
from jaxmt.nn.decoders import Decoder, RecurrentDecoder
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.hierarchical import HierarchicalSoftmax, Paths
from jaxmt.nn.layers import Embedder
from jaxmt.nn.outputs import Output, Softmax, TiedSoftmax
from jaxmt.nn.readouts import READOUTS
from jaxmt.nn.scores import SCORES
from jaxmt.nn.speller import Speller
from jaxmt.nn.windows import WINDOWS
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text.spelling import SpellingTokenizer
from jaxmt.text.words import UNK, WordTokenizer

Plugins = Mapping[str, Any]


def build_model(
    model: ConfigDict, tokenizers: Tokenizers, plugins: Plugins, rngs: nnx.Rngs
) -> EncoderDecoder:
    """The parts draw their weights in turn, so their order is part of a seed's result."""
    embed, tied, words = model.embed_size, model.tie_embeddings, len(tokenizers[1])
    attention = _attention(model, plugins, rngs)
    source = None if tied == "all" else _source_embedder(model, tokenizers[0], rngs)
    encoder = _encoder(model, plugins, rngs)
    scaled = model.decoder == "transformer" or tied != "none"
    target = Embedder(words, embed, scaled=scaled, rngs=rngs)
    decoder = _decoder(model, attention, plugins, rngs)
    output: Output | HierarchicalSoftmax
    if model.output == "hierarchical":
        output = HierarchicalSoftmax(decoder.size, Paths(tokenizers[1].tree), rngs=rngs)
    elif tied == "none":
        output = Softmax(decoder.size, words, rngs=rngs)
    else:
        output = TiedSoftmax(decoder.size, embed, words, rngs=rngs)
    speller = _speller(model, tokenizers[1], decoder, rngs)
    return EncoderDecoder(source, encoder, target, decoder, output, speller)


def _characters(model: ConfigDict, tokenizer: WordTokenizer, rngs: nnx.Rngs) -> dict[str, Any]:
    assert isinstance(tokenizer, SpellingTokenizer)
    sizes = {"alphabet": len(tokenizer.alphabet), "hidden_size": architecture.letter_size(model)}
    return {**model.characters, **sizes, "rngs": rngs}


def _source_embedder(
    model: ConfigDict, tokenizer: WordTokenizer, rngs: nnx.Rngs
) -> Embedder | SpellingEmbedder:
    kind, size, words = model.embedder, model.embed_size, None
    if kind in ("words", "hybrid"):
        words = Embedder(len(tokenizer), size, scaled=model.encoder == "transformer", rngs=rngs)
    if words and kind == "words":
        return words
    part = CharacterCNN if kind == "char_cnn" else CharacterLSTM
    options = _characters(model, tokenizer, rngs)
    composer = _construct(part, size=size, bidirectional=kind == "char_lstm", **options)
    return SpellingEmbedder(composer, words, UNK)


def _speller(
    model: ConfigDict, tokenizer: WordTokenizer, decoder: Decoder, rngs: nnx.Rngs
) -> Speller | None:
    if model.speller == "none":
        return None
    seed_size = decoder.size if model.speller == "same_path" else architecture.letter_size(model)
    return _construct(Speller, seed_size=seed_size, **_characters(model, tokenizer, rngs))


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
        counterpart=architecture.letter_size(model) * (model.speller == "separate_path"),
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
