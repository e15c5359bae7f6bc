"""Building the parts that several tasks' models have, from the model settings.

Each part draws its initial weights from `rngs` as it is built, so the order of the calls decides
what a seed gives.
"""

import functools
from typing import Any

from flax import nnx

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.models import architecture
from jaxmt.nn.characters import SpellingEmbedder
from jaxmt.nn.encoders import Encoder
from jaxmt.nn.layers import Embedder
from jaxmt.nn.outputs.hierarchical import HierarchicalSoftmax, Paths
from jaxmt.nn.outputs.softmax import Output, Softmax, TiedSoftmax
from jaxmt.nn.plugged import PluggedEncoder
from jaxmt.nn.recurrent.cells import CellMaker, Limits
from jaxmt.nn.recurrent.readouts import Readout
from jaxmt.nn.transformer.sublayers import Shape, Weighting
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.words import UNK, SpellingTokenizer, WordTokenizer


def word_embedder(
    model: ModelConfig, vocabulary_size: int, reader: str, rngs: nnx.Rngs, is_tied: bool = False
) -> Embedder:
    """Return a table of word vectors, scaled to suit the network that reads them. `reader` is that
    network's kind, such as "transformer". `is_tied` is True if the output layer uses the table
    too."""
    is_scaled = reader == "transformer" or is_tied
    embedder = Embedder(vocabulary_size, model.embed_size, scaled=is_scaled, rngs=rngs)
    if reader == "transformer" and model.transformer.embedding_scale != "input":
        # The factor √size moves into the initial table, unless tied logits would grow too large.
        if not is_tied or model.transformer.embedding_scale == "output":
            embedder.embedding[...] *= embedder.factor
        embedder.factor = 1.0
    return embedder


def source_embedder(config: Config, tokenizer: WordTokenizer, rngs: nnx.Rngs) -> nnx.Module:
    """Return the part that model.embedder names: a table of word vectors, a model of each word's
    characters, or the hybrid that reads the characters only of unknown words."""
    model, kind = config.model, config.model.embedder
    if kind == "words":
        return word_embedder(model, len(tokenizer), model.encoder, rngs)
    words = word_embedder(model, len(tokenizer), model.encoder, rngs) if kind == "hybrid" else None
    characters = plugins.make(
        config,
        "model.embedder",
        size=model.embed_size,
        bidirectional=kind == "char_lstm",
        **character_sizes(model, tokenizer),
        rngs=rngs,
    )
    return SpellingEmbedder(characters, words, UNK)


def character_sizes(model: ModelConfig, tokenizer: WordTokenizer) -> dict[str, int]:
    """Return the `alphabet` and `hidden_size` arguments of a module that reads or writes a word's
    characters."""
    assert isinstance(tokenizer, SpellingTokenizer)
    hidden_size = architecture.character_lstm_size(model)
    return {"alphabet": len(tokenizer.alphabet), "hidden_size": hidden_size}


def encoder(config: Config, rngs: nnx.Rngs, **source_sizes: Any) -> Encoder:
    """Return the part that model.encoder names. An encoder of recordings or images is also given
    `source_sizes`, which describe its patches."""
    model, size = config.model, architecture.encoder_size(config.model)
    cell_key = "model.cell" if model.encoder_cell == "same" else "model.encoder_cell"
    part = plugins.make(
        config,
        "model.encoder",
        **source_sizes,
        input_size=model.embed_size,
        num_layers=architecture.encoder_layers(model),
        cell=cell_maker(config, cell_key),
        size=size,
        shape=transformer_shape(config, size, rngs),
        rngs=rngs,
    )
    return PluggedEncoder(part, size) if model.encoder.startswith(PLUGIN) else part


def cell_maker(config: Config, key: str = "model.cell") -> CellMaker:
    """Return a function that builds a recurrent cell of the kind that the setting `key` names."""
    model = config.model
    limits = Limits(model.cap_input_gate, model.clip_state, model.clip_state_gradient)

    def make_cell(input_size: int, size: int, *, rngs: nnx.Rngs) -> Any:
        cell = plugins.bind(config, key, limits=limits, rngs=rngs)(input_size, size, rngs=rngs)
        if not hasattr(cell, "size"):
            raise InputError(
                f"{config[key]} must call super().__init__(input_size, size, rngs=rngs)"
            )
        return cell

    return make_cell


def attention_part(
    config: Config, key: str, rngs: nnx.Rngs, size: int, memory_size: int = 0
) -> Any:
    """Build the attention score or window that the setting `key` names. `size` is the size of the
    queries. `memory_size` is that of the states that they attend to, and defaults to `size`."""
    sizes = {"size": size, "memory_size": memory_size or size}
    return plugins.make(config, key, **config.model.attention, **sizes, rngs=rngs)


def transformer_shape(config: Config, size: int, rngs: nnx.Rngs) -> Shape:
    """Return the hyperparameters of a Transformer stack whose layers have `size` units.

    Parts that have weights are given as functions, so that each layer can build its own.
    """
    model, transformer = config.model, config.model.transformer

    def weighting(section: str) -> Weighting:
        """Return the makers of the user's score and normalizer in a section of the settings, with
        None for each that is jaxmt's own."""
        score_key, normalizer_key = f"{section}.score", f"{section}.normalizer"
        make_score = functools.partial(attention_part, config, score_key, rngs)
        make_normalizer = functools.partial(plugins.make, config, normalizer_key, rngs=rngs)
        return Weighting(
            make_score if config[score_key].startswith(PLUGIN) else None,
            make_normalizer if config[normalizer_key].startswith(PLUGIN) else None,
        )

    def make_positions(causal: bool) -> Any:
        key, heads = "model.transformer.positions", transformer.heads
        return plugins.make(config, key, size=size, heads=heads, causal=causal, rngs=rngs)

    def make_window() -> Any:
        memory_size = architecture.memory_size(model)
        return attention_part(config, "model.attention.window", rngs, size, memory_size)

    sizes = {
        "size": size,
        "head_size": architecture.head_size(model, size),
        "feedforward_size": architecture.feedforward_size(model, size),
    }

    def make_block(name: str, causal: bool, depth: int) -> Any:
        """Return the user's block for the setting of this name, or None for jaxmt's own."""
        if not config[key := f"model.transformer.{name}"].startswith(PLUGIN):
            return None
        memory_size = architecture.memory_size(model) if name == "source_attention" else size
        given = {"heads": transformer.heads, "memory_size": memory_size, "rngs": rngs}
        return plugins.make(config, key, **sizes, **given, causal=causal, depth=depth)

    derived: dict[str, Any] = {
        **sizes,
        "key_value_heads": transformer.key_value_heads or transformer.heads,
        "self_weighting": weighting("model.transformer"),
        "source_weighting": weighting("model.attention"),
        "source_window": None if model.attention.window == "global" else make_window,
        "positions": None if transformer.positions in ("none", "relative") else make_positions,
        "own_positions": transformer.positions.startswith(PLUGIN),
        "own_feedforward": functools.partial(make_block, "feedforward"),
        "own_self_attention": functools.partial(make_block, "self_attention"),
        "own_source_attention": functools.partial(make_block, "source_attention"),
    }
    # Every other field is the setting of the same name.
    stated = {name: transformer[name] for name in Shape._fields if name not in derived}
    return Shape(**derived, **stated)


def readout(config: Config, default: str, rngs: nnx.Rngs, input_size: int) -> Readout:
    """Return the layer between a recurrent decoder and its output layer. `default` is the kind that
    model.readout=auto stands for."""
    model = config.model
    choice = {"model.readout": default if model.readout == "auto" else model.readout}
    sizes = {"input_size": input_size, "embed_size": model.embed_size, "size": model.hidden_size}
    return plugins.make(choice, "model.readout", **sizes, rngs=rngs)


def decoder_sizes(model: ModelConfig) -> dict[str, int]:
    """Return the size arguments that every decoder takes."""
    return {
        "input_size": model.embed_size,
        "size": model.hidden_size,
        "num_layers": model.num_layers,
    }


def output_layer(
    model: ModelConfig, size: int, tokenizer: WordTokenizer, rngs: nnx.Rngs
) -> Output | HierarchicalSoftmax:
    """Return the softmax over the tokenizer's vocabulary, for decoder features of this `size`."""
    if model.output == "hierarchical":
        return HierarchicalSoftmax(size, Paths(tokenizer.tree), rngs=rngs)
    layer: Output
    if architecture.ties_output(model):
        layer = TiedSoftmax(
            size, model.embed_size, len(tokenizer), bias=model.output_bias, rngs=rngs
        )
    else:
        layer = Softmax(size, len(tokenizer), bias=model.output_bias, rngs=rngs)
    has_transformer = "transformer" in (model.encoder, model.decoder)
    if has_transformer and model.transformer.embedding_scale == "output":
        layer.factor = size**-0.5
    return layer
