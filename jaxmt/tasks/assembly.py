"""From the model settings to the parts, joined."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from jaxmt.config import architecture, language
from jaxmt.data.formats import SEPARATOR
from jaxmt.nn import arrays, bridges, causal, choices, encoders, predictors, reasoning, transformer
from jaxmt.nn.attention import Attention
from jaxmt.nn.cells import CELLS, CellMaker
from jaxmt.nn.characters import CharacterCNN, CharacterLSTM, SpellingEmbedder
from jaxmt.nn.decoders import Decoder, RecurrentDecoder
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.hierarchical import HierarchicalSoftmax, Paths
from jaxmt.nn.language_model import DecoderOnly
from jaxmt.nn.layers import Embedder
from jaxmt.nn.outputs import Output, Softmax, TiedSoftmax
from jaxmt.nn.readouts import READOUTS, Readout
from jaxmt.nn.scores import SCORES
from jaxmt.nn.speller import Speller
from jaxmt.nn.windows import WINDOWS
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text.arrays import ArrayReader
from jaxmt.text.spelling import SpellingTokenizer
from jaxmt.text.words import EOS, RESERVED, UNK, WordTokenizer

Plugins = Mapping[str, Any]


def build_model(
    model: ConfigDict, tokenizers: Tokenizers, plugins: Plugins, rngs: nnx.Rngs
) -> EncoderDecoder:
    """The parts draw their weights in turn, so their order is part of a seed's result."""
    embed, tied, words = model.embed_size, model.tie_embeddings, len(tokenizers[1])
    attention = _attention(model, plugins, rngs)
    source = _special_embedder(model, tokenizers[0], rngs)
    if not source and tied != "all":
        source = _source_embedder(model, tokenizers[0], rngs)
    encoder = _special_encoder(model, tokenizers[0], plugins, rngs) or _encoder(
        model, plugins, rngs
    )
    scaled = model.decoder == "transformer" or tied != "none"
    target = Embedder(words, embed, scaled=scaled, rngs=rngs)
    decoder = _decoder(model, attention, plugins, rngs)
    if choice := _choice(model, decoder.size, tokenizers[1], rngs):
        return choices.Chooser(source, encoder, target, decoder, choice)
    output = _output(model, decoder.size, tokenizers[1], rngs)
    speller = _speller(model, tokenizers[1], decoder, rngs)
    return EncoderDecoder(source, encoder, target, decoder, output, speller)


def build_language_model(
    config: ConfigDict, tokenizers: Tokenizers, plugins: Plugins, rngs: nnx.Rngs
) -> DecoderOnly:
    model = config.model
    embedder: Embedder | SpellingEmbedder
    if model.embedder == "words":
        scaled = model.decoder == "transformer" or model.tie_embeddings != "none"
        embedder = Embedder(len(tokenizers[0]), model.embed_size, scaled=scaled, rngs=rngs)
        # Only fixed positions need large inputs. A tied table grows, and would saturate a cell.
        if model.decoder != "transformer" or model.transformer.positions == "learned":
            embedder.factor = 1.0
    else:
        embedder = _source_embedder(model, tokenizers[0], rngs)
    decoder = _predictor(config, plugins, rngs)
    return DecoderOnly(embedder, decoder, _output(model, decoder.size, tokenizers[1], rngs))


def _predictor(config: ConfigDict, plugins: Plugins, rngs: nnx.Rngs) -> predictors.Predictor:
    model, own = config.model, config.model.transformer
    embed, size, layers = model.embed_size, model.hidden_size, model.num_layers
    if model.decoder == "feed_forward":
        options = {"order": model.order, **model.feed_forward}
        return predictors.FeedForward(embed, size, layers, **options, rngs=rngs)
    if model.decoder == "transformer" and own.positions == "relative":
        return causal.Relative(embed, layers, _shape(model, size), memory=own.memory, rngs=rngs)
    if model.decoder == "transformer":
        learned = language.context(config) * (own.positions == "learned")
        return causal.Absolute(embed, layers, _shape(model, size), learned=learned, rngs=rngs)
    return predictors.Recurrent(
        embed,
        size,
        layers,
        cell=_cell(model, model.cell, plugins),
        readout=functools.partial(_readout, model, rngs),
        residual=model.residual,
        layer_norm=model.layer_norm,
        summed=model.sum_layers,
        rngs=rngs,
    )


def _output(
    model: ConfigDict, size: int, tokenizer: WordTokenizer, rngs: nnx.Rngs
) -> Output | HierarchicalSoftmax:
    if model.output == "hierarchical":
        return HierarchicalSoftmax(size, Paths(tokenizer.tree), rngs=rngs)
    if model.tie_embeddings == "none":
        return Softmax(size, len(tokenizer), rngs=rngs)
    return TiedSoftmax(size, model.embed_size, len(tokenizer), rngs=rngs)


def _choice(model: ConfigDict, size: int, tokenizer: WordTokenizer, rngs: nnx.Rngs) -> Any:
    count = len(tokenizer)
    if model.output == "class":
        classes = UNK, *range(len(RESERVED), count - 1)
        return choices.ClassOutput(size, count, classes, model.hops, EOS, rngs=rngs)
    return choices.PointerOutput(size, count, EOS, rngs=rngs) if model.output == "pointer" else None


def _special_embedder(model: ConfigDict, tokenizer: WordTokenizer, rngs: nnx.Rngs) -> Any:
    """For a source that is not one sentence."""
    count, size = len(tokenizer), model.embed_size
    if isinstance(tokenizer, ArrayReader):
        size = None if model.encoder in ("pyramidal", "grid") else size
        return arrays.PatchEmbedder(tokenizer.depth - 1, size, rngs=rngs)
    if model.encoder == "comparing":
        return reasoning.PairEmbedder(count, size, tokenizer.ids([SEPARATOR])[0], rngs=rngs)
    is_story = model.embedder == "sentences"
    return reasoning.SentenceEmbedder(count, size, rngs=rngs) if is_story else None


def _special_encoder(
    model: ConfigDict, reader: Any, plugins: Plugins, rngs: nnx.Rngs
) -> encoders.Encoder | None:
    embed, size = model.embed_size, architecture.encoder_size(model)
    if model.encoder == "memory":
        return reasoning.MemoryEncoder(embed, size, slots=model.memory.slots, rngs=rngs)
    if model.encoder == "comparing":
        return reasoning.ComparingEncoder(embed, size, rngs=rngs)
    if model.encoder not in ("pyramidal", "grid"):
        return None
    cell = _cell(model, architecture.encoder_cell(model), plugins)
    if model.encoder == "pyramidal":
        _, frames, bands = reader.patch
        return arrays.PyramidalEncoder(bands, frames, size, cell=cell, rngs=rngs)
    options = {**model.grid, "cell": cell if model.grid.read_rows else None, "rngs": rngs}
    return _construct(
        arrays.GridEncoder, rows=reader.rows, patch=reader.patch, size=size, **options
    )


def _cell(model: ConfigDict, name: str, plugins: Plugins) -> CellMaker:
    lstm = {
        "capped": model.cap_input_gate,
        "clip": model.clip_state,
        "gradient_clip": model.clip_state_gradient,
    }
    options = {"lstm": lstm, "mogrifier": {**lstm, **model.mogrifier}}.get(name, {})
    return functools.partial({**CELLS, **plugins}[name], **options)


def _readout(model: ConfigDict, rngs: nnx.Rngs, input_size: int) -> Readout:
    sizes = {"input_size": input_size, "embed_size": model.embed_size, "size": model.hidden_size}
    return _construct(READOUTS[architecture.readout(model)], **sizes, rngs=rngs)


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
    options = own.pre_norm, own.activation, own.bias, own.norm_epsilon
    return transformer.Shape(size, own.heads, own.feedforward_size or 4 * size, *options)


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
        cell=_cell(model, architecture.encoder_cell(model), plugins),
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
    return RecurrentDecoder(
        embed,
        size,
        layers,
        cell=_cell(model, model.cell, plugins),
        context=architecture.context(model),
        context_size=memory,
        attention=attention,
        input_feeding=model.input_feeding,
        bridge=_bridge(model, rngs),
        readout=functools.partial(_readout, model, rngs),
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
