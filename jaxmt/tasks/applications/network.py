"""A translation model with other embedders, encoders or outputs."""

from typing import Any

from flax import nnx

from jaxmt.data.formats import SEPARATOR
from jaxmt.models import building
from jaxmt.nn import arrays, reasoning
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.outputs.pointer import ClassOutput, PointerOutput, SweepChoices
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.text.tokenizers.arrays import ArrayReader
from jaxmt.text.tokenizers.words import EOS, RESERVED, UNK


class ApplicationNetwork(TranslationNetwork):
    def _source_embedder(self, rngs: nnx.Rngs) -> Any:
        model, tokenizer = self.config.model, self.tokenizers[0]
        count, size = len(tokenizer), model.embed_size
        if isinstance(tokenizer, ArrayReader):
            projected_size = None if model.encoder in ("pyramidal", "grid") else size
            return arrays.PatchEmbedder(tokenizer.depth - 1, projected_size, rngs=rngs)
        if model.encoder == "comparing":
            return reasoning.PairEmbedder(count, size, tokenizer.ids([SEPARATOR])[0], rngs=rngs)
        if model.embedder == "sentences":
            return reasoning.SentenceEmbedder(count, size, rngs=rngs)
        return super()._source_embedder(rngs)

    def _encoder(self, rngs: nnx.Rngs) -> Any:
        if not isinstance(reader := self.tokenizers[0], ArrayReader):
            return super()._encoder(rngs)
        _, frames, bands = patch = reader.patch
        sizes = {"rows": reader.rows, "patch": patch, "frames": frames, "bands": bands}
        return building.encoder(self.config, rngs, **sizes)

    def _with_output(self, parts: tuple, rngs: nnx.Rngs) -> EncoderDecoder:
        model, size, count = self.config.model, parts[-1].size, len(self.tokenizers[1])
        if model.output == "class":
            classes = UNK, *range(len(RESERVED), count - 1)
            parts += (ClassOutput(size, count, classes, model.hops, EOS, rngs=rngs),)
        elif model.output == "pointer":
            parts += (PointerOutput(size, count, EOS, rngs=rngs),)
        else:
            return super()._with_output(parts, rngs)
        return SweepChoices(*parts)
