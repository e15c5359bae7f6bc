"""From a config to an encoder-decoder and its loss, for translation and for the applications."""

import functools
from typing import Any

from flax import nnx
from jaxtyping import Array

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config, ModelConfig
from jaxmt.data.batches import Batch
from jaxmt.data.formats import SEPARATOR
from jaxmt.models import architecture, building
from jaxmt.models.network import Network
from jaxmt.models.passes import Pass, row_keys
from jaxmt.nn import bridges, reasoning, speech_and_images
from jaxmt.nn.attention.attention import Attention
from jaxmt.nn.decoders import Decoder
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.encoders import Encoder
from jaxmt.nn.layers import ids_of
from jaxmt.nn.outputs.softmax import Output
from jaxmt.nn.outputs.speller import Speller
from jaxmt.nn.plugged import PluggedDecoder
from jaxmt.nn.pointer import ClassifierOrPointer, ClassOutput, PointerOutput
from jaxmt.text.tokenizers.arrays import ArrayReader
from jaxmt.text.tokenizers.words import EOS, RESERVED, UNK, WordTokenizer


class TranslationNetwork(Network):
    """An encoder-decoder, trained to predict each target token from the source and the true
    tokens before it."""

    @property
    def keeps_history(self) -> bool:
        """Whether the decoder's state grows with the output, as a Transformer's cache does."""
        return self.config.model.decoder == "transformer"

    def _build(self, rngs: nnx.Rngs) -> EncoderDecoder:
        """Return a newly initialised encoder-decoder, classifier or pointer network, made of the
        parts that the config selects."""
        # The parts draw their weights in turn, so changing their order changes a seed's result.
        config, model, (source, target) = self.config, self.config.model, self.tokenizers
        attention = _attention(config, rngs)
        source_embedder = _source_embedder(config, source, rngs)
        encoder = _encoder(config, source, rngs)
        is_tied = architecture.ties_output(model)
        target_embedder = building.word_embedder(model, len(target), model.decoder, rngs, is_tied)
        decoder = _decoder(config, attention, rngs)
        parts: tuple = source_embedder, encoder, target_embedder, decoder

        if model.output == "class":
            classes = UNK, *range(len(RESERVED), len(target) - 1)
            parts += (ClassOutput(decoder.size, len(target), classes, model.hops, EOS, rngs=rngs),)
            return ClassifierOrPointer(*parts)
        if model.output == "pointer":
            parts += (PointerOutput(decoder.size, len(target), EOS, rngs=rngs),)
            return ClassifierOrPointer(*parts)
        output = building.output_layer(model, decoder.size, target, rngs)
        if model.pretrained and isinstance(output, Output):
            output.lacks_padding = True
        parts += output, _speller(config, target, decoder.size, rngs)
        return EncoderDecoder(*parts)

    def _run(self, model: Any, batch: Batch, key: Array | None, carry: Any) -> Pass:
        """Run the encoder, and the decoder with teacher forcing. `carry` is not used."""
        settings, keys = self.config.model, None if key is None else row_keys(key, batch)
        dropout, lengths = Dropout(settings.dropout, keys), batch.target_mask.sum(axis=1)
        memory = model.encode(batch.source, batch.source_mask, dropout.at(0))
        features, alignment = model.decode(
            batch.source, memory, batch.previous, dropout.at(1), lengths
        )
        return Pass(
            model,
            features=getattr(features, "state", features),
            output_input=model.dropped(features, Dropout(settings.output_dropout, keys).at(2)),
            dropout=dropout,
            attention=alignment.weights if alignment else None,
            encoded=memory.values,
        )

    def _cross_entropy(self, done: Pass, batch: Batch) -> tuple[Array, Array]:
        """Return a pass's summed loss with label smoothing and without, any speller's included."""
        loss, unsmoothed = super()._cross_entropy(done, batch)
        if not (speller := done.model.speller):
            return loss, unsmoothed
        spellings, is_unknown = batch.target[..., 1:], ids_of(batch.target) == UNK
        spelling_loss = speller.loss(done.output_input, spellings, is_unknown, done.dropout.at(3))
        return loss + self.config.train.spelling_weight * spelling_loss, unsmoothed + spelling_loss


def _source_embedder(config: Config, source: WordTokenizer, rngs: nnx.Rngs) -> nnx.Module | None:
    """Return the module that turns a source into vectors, or None if the source shares the target's
    embeddings."""
    model = config.model
    if isinstance(source, ArrayReader):
        projected_size = None if model.encoder in ("pyramidal", "grid") else model.embed_size
        return speech_and_images.PatchEmbedder(source.depth - 1, projected_size, rngs=rngs)
    if model.encoder == "comparing":
        (separator,) = source.ids([SEPARATOR])
        return reasoning.PairEmbedder(len(source), model.embed_size, separator, rngs=rngs)
    if model.embedder == "sentences":
        return reasoning.SentenceEmbedder(len(source), model.embed_size, rngs=rngs)
    if architecture.shares_inputs(model.tie_embeddings):
        return None
    return building.source_embedder(config, source, rngs)


def _encoder(config: Config, source: WordTokenizer, rngs: nnx.Rngs) -> Encoder:
    """Return the encoder. One that reads recordings or images is told the shape of a patch."""
    if not isinstance(source, ArrayReader):
        return building.encoder(config, rngs)
    _, frames, bands = patch = source.patch
    return building.encoder(config, rngs, rows=source.rows, patch=patch, frames=frames, bands=bands)


def _attention(config: Config, rngs: nnx.Rngs) -> Attention | None:
    """Return a recurrent decoder's attention, if it has any. Other decoders build their own."""
    model = config.model
    if model.attention.window == "none" or model.decoder != "recurrent":
        return None
    sizes = model.hidden_size, architecture.memory_size(model)
    return Attention(
        building.attention_part(config, "model.attention.score", rngs, *sizes),
        building.attention_part(config, "model.attention.window", rngs, *sizes),
        plugins.make(config, "model.attention.normalizer", rngs=rngs),
    )


def _decoder(config: Config, attention: Attention | None, rngs: nnx.Rngs) -> Decoder:
    """Build the decoder that model.decoder names. Every kind is offered the same arguments, and
    gets those that its constructor accepts. A plugin's decoder is wrapped in `PluggedDecoder`."""
    model = config.model
    context, memory_size = architecture.context_mode(model), architecture.memory_size(model)
    default_readout = "linear" if context == "none" else "tanh"
    has_speller_path = model.speller == "separate_path"
    part = plugins.make(
        config,
        "model.decoder",
        **building.decoder_sizes(model),
        memory_size=memory_size,
        shape=building.transformer_shape(config, model.hidden_size, rngs),
        cell=building.cell_maker(config),
        context=context,
        context_size=memory_size,
        attention=attention,
        input_feeding=model.input_feeding,
        bridge=_bridge(model, rngs) if model.decoder == "recurrent" else None,
        readout=functools.partial(building.readout, config, default_readout, rngs),
        counterpart=architecture.character_lstm_size(model) if has_speller_path else 0,
        rngs=rngs,
    )
    if model.decoder.startswith(PLUGIN):
        return PluggedDecoder(part, model.hidden_size, attends=model.attention.window != "none")
    return part


def _bridge(model: ModelConfig, rngs: nnx.Rngs) -> bridges.Bridge:
    """Return the part that gives a recurrent decoder its first state."""
    kind = architecture.bridge_kind(model)
    if kind == "copy":
        return bridges.Copy()
    if kind == "zeros":
        return bridges.Zeros()
    units = range(architecture.memory_size(model))  # those of the encoder's summary that are read
    if kind == "backward":
        half = len(units) // 2
        units = units[:half] if model.reverse_source else units[half:]
    return bridges.FromSummary(units, model.hidden_size, model.num_layers, rngs=rngs)


def _speller(
    config: Config, target: WordTokenizer, feature_size: int, rngs: nnx.Rngs
) -> Speller | None:
    """Return the character decoder that spells unknown target words, if the model has one."""
    model = config.model
    if model.speller == "none":
        return None
    sizes = building.character_sizes(model, target)
    seed_size = feature_size if model.speller == "same_path" else sizes["hidden_size"]
    return plugins.make(config, "model.speller", **sizes, seed_size=seed_size, rngs=rngs)
