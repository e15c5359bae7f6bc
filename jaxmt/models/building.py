"""From the model settings to the parts that several tasks use."""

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
from jaxmt.nn.transformer.shape import Shape, Weighting
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.spelling import SpellingTokenizer
from jaxmt.text.tokenizers.words import UNK, WordTokenizer


def embedder(
    model: ModelConfig, count: int, reader: str, rngs: nnx.Rngs, is_tied: bool = False
) -> Embedder:
    """`reader` is the encoder or decoder that it feeds."""
    made = Embedder(count, model.embed_size, scaled=reader == "transformer" or is_tied, rngs=rngs)
    if reader == "transformer" and model.transformer.embedding_scale != "input":
        # The inputs begin as large all the same, unless that would make the logits too large.
        if not is_tied or model.transformer.embedding_scale == "output":
            made.embedding[...] *= made.factor
        made.factor = 1.0
    return made


def source_embedder(config: Config, tokenizer: WordTokenizer, rngs: nnx.Rngs) -> Any:
    model, words = config.model, None
    kind, size = model.embedder, model.embed_size
    if kind in ("words", "hybrid"):
        words = embedder(model, len(tokenizer), model.encoder, rngs)
    if kind == "words":
        return words
    given = {"size": size, "bidirectional": kind == "char_lstm", **letters(model, tokenizer)}
    return SpellingEmbedder(plugins.make(config, "model.embedder", **given, rngs=rngs), words, UNK)


def letters(model: ModelConfig, tokenizer: WordTokenizer) -> dict[str, int]:
    """The sizes of a part that reads or writes characters."""
    assert isinstance(tokenizer, SpellingTokenizer)
    return {"alphabet": len(tokenizer.alphabet), "hidden_size": architecture.letter_size(model)}


def encoder(config: Config, rngs: nnx.Rngs, **given: Any) -> Encoder:
    model, size = config.model, architecture.encoder_size(config.model)
    given |= {"input_size": model.embed_size, "num_layers": architecture.encoder_layers(model)}
    given["cell"] = cell(config, f"model.{'' if model.encoder_cell == 'same' else 'encoder_'}cell")
    part = plugins.make(
        config, "model.encoder", **given, size=size, shape=shape(config, size, rngs), rngs=rngs
    )
    return PluggedEncoder(part, size) if model.encoder.startswith(PLUGIN) else part


def cell(config: Config, key: str = "model.cell") -> CellMaker:
    model = config.model
    limits = Limits(model.cap_input_gate, model.clip_state, model.clip_state_gradient)

    def make(input_size: int, size: int, *, rngs: nnx.Rngs) -> Any:
        made = plugins.bind(config, key, limits=limits, rngs=rngs)(input_size, size, rngs=rngs)
        if not hasattr(made, "size"):
            raise InputError(
                f"{config[key]} must call super().__init__(input_size, size, rngs=rngs)"
            )
        return made

    return make


def attention_part(config: Config, key: str, rngs: nnx.Rngs, size: int, memory: int = 0) -> Any:
    """A score or a window."""
    sizes = {"size": size, "memory_size": memory or size}
    return plugins.make(config, key, **config.model.attention, **sizes, rngs=rngs)


def shape(config: Config, size: int, rngs: nnx.Rngs) -> Shape:
    """Of a Transformer."""

    def maker(key: str, make: Any = plugins.make, *arguments: Any, **given: Any) -> Any:
        is_own = config[key].startswith(PLUGIN)
        return functools.partial(make, config, key, *arguments, **given) if is_own else None

    def weighting(section: str) -> Weighting:
        score = maker(f"{section}.score", attention_part, rngs)
        return Weighting(score, maker(f"{section}.normalizer", rngs=rngs))

    def positions(causal: bool) -> Any:
        given = {"size": size, "heads": own.heads, "causal": causal}
        return plugins.make(config, "model.transformer.positions", **given, rngs=rngs)

    def window() -> Any:
        return attention_part(config, "model.attention.window", rngs, size, memory_size)

    model, own = config.model, config.model.transformer
    memory_size = architecture.memory_size(model)
    made: dict[str, Any] = {
        "size": size,
        "key_value_heads": own.key_value_heads or own.heads,
        "head_size": architecture.head_size(model, size),
        "feedforward_size": architecture.feedforward_size(model, size),
        "self_weighting": weighting("model.transformer"),
        "source_weighting": weighting("model.attention"),
        "source_window": None if model.attention.window == "global" else window,
        "positions": None if own.positions in ("none", "relative") else positions,
        "own_positions": own.positions.startswith(PLUGIN),
    }
    return Shape(*(made[name] if name in made else own[name] for name in Shape._fields))


def readout(config: Config, auto: str, rngs: nnx.Rngs, input_size: int) -> Readout:
    """`auto` is the one that model.readout=auto stands for."""
    model = config.model
    chosen = {"model.readout": auto if model.readout == "auto" else model.readout}
    sizes = {"input_size": input_size, "embed_size": model.embed_size, "size": model.hidden_size}
    return plugins.make(chosen, "model.readout", **sizes, rngs=rngs)


def decoder_sizes(model: ModelConfig) -> dict[str, int]:
    sizes = model.embed_size, model.hidden_size, model.num_layers
    return dict(zip(("input_size", "size", "num_layers"), sizes, strict=True))


def output(
    model: ModelConfig, size: int, tokenizer: WordTokenizer, rngs: nnx.Rngs
) -> Output | HierarchicalSoftmax:
    if model.output == "hierarchical":
        return HierarchicalSoftmax(size, Paths(tokenizer.tree), rngs=rngs)
    made: Output
    if architecture.ties_output(model):
        made = TiedSoftmax(
            size, model.embed_size, len(tokenizer), bias=model.output_bias, rngs=rngs
        )
    else:
        made = Softmax(size, len(tokenizer), bias=model.output_bias, rngs=rngs)
    has_transformer = "transformer" in (model.encoder, model.decoder)
    if has_transformer and model.transformer.embedding_scale == "output":
        made.factor = size**-0.5
    return made
