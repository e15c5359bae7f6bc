"""Embedders and encoders for a source of several sentences: a story, or a pair to compare."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Mask, Memory, Sequence
from jaxmt.nn.layers import Embedder, linear


class SentenceEmbedder(Embedder):
    """Σ_j l_j ⊙ E x_j over a sentence's J words, with l_jk = (1 − j/J) − (k/d)(1 − 2j/J)
    (Sukhbaatar et al. 2015)."""

    spells = True

    def __call__(self, tokens: Int[Array, "batch source word"]) -> Sequence:
        """Return one vector for each sentence of a story: the sum of its words' embeddings,
        weighted by position. A sentence's word ids are `tokens[..., 1:]`, padded with zeros."""
        words, real = super().__call__(tokens[..., 1:]), tokens[..., 1:, None] != 0
        j = jnp.cumsum(real, axis=-2) / jnp.maximum(real.sum(axis=-2, keepdims=True), 1)
        k = jnp.arange(1, words.shape[-1] + 1) / words.shape[-1]
        return jnp.sum(real * (1 - j - k * (1 - 2 * j)) * words, axis=-2)


class MemoryEncoder(nnx.Module):
    """A memory network's two embeddings: keys A x_s + T_A(age), and values C x_s + T_C(age), where
    the age counts back from the last position. That is the question, and B x of it the summary."""

    def __init__(self, input_size: int, size: int, *, slots: int, rngs: nnx.Rngs) -> None:
        """`slots` is the number of learned vectors for a sentence's distance from the end. Older
        sentences share the last."""
        self.slots = slots
        self.project = linear(input_size, 2 * size, rngs=rngs)
        self.ages = nnx.Param(jnp.zeros((slots, 2 * size)))
        self.question = linear(input_size, size, rngs=rngs)

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Return a key and a value for each sentence vector in x. The last sentence is the
        question, and gives the summary."""
        x, last = dropout.at(0)(x), mask.sum(axis=1) - 1
        ages = jnp.clip(last[:, None] - jnp.arange(x.shape[1]), 0, self.slots - 1)
        keys, values = jnp.split(self.project(x) + self.ages[ages], 2, axis=-1)
        return Memory(values, keys, mask, self.question(x[jnp.arange(len(x)), last]))


class PairEmbedder(Embedder):
    """E x, and one more number: 0 up to the first `separator`, and 1 from there on."""

    def __init__(self, count: int, size: int, separator: int, *, rngs: nnx.Rngs) -> None:
        """`count` is the number of ids, and `separator` is the id between a pair's two
        sentences."""
        super().__init__(count, size, rngs=rngs)
        self.separator = separator

    def __call__(self, ids: Int[Array, "batch source"]) -> Sequence:
        """Return each word's embedding with one more entry: 0 in the first sentence, and 1 from the
        separator on."""
        second = jnp.cumsum(ids == self.separator, axis=1) > 0
        return jnp.concatenate([super().__call__(ids), second[..., None]], axis=-1)


class ComparingEncoder(nnx.Module):
    """Each word is softly aligned with the other sentence and compared with the result (Parikh et
    al. 2016), by networks F and G of two ReLU layers:

        β_i = Σ_j softmax_j(F(x_i)ᵀ F(x_j)) x_j;  v_i = G([x_i; β_i; x_i − β_i])

    m_i is [v_i; 0] in the first sentence and [0; v_i] in the second, and the summary their sum.
    The difference is not in the paper; without pretrained embeddings it shows equal words at once.
    """

    def __init__(self, input_size: int, size: int, *, rngs: nnx.Rngs) -> None:
        def network(inputs: int, outputs: int) -> nnx.Sequential:
            first, second = (linear(x, outputs, bias=True, rngs=rngs) for x in (inputs, outputs))
            return nnx.Sequential(first, jax.nn.relu, second, jax.nn.relu)

        self.attend, self.compare = network(input_size, size), network(3 * input_size, size // 2)

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Compare each word of a sentence pair with what it attends to in the other sentence. The
        last entry of each embedding in x is 0 in the first sentence and 1 in the second."""
        x, second = x[..., :-1], x[..., -1:]
        f, other = self.attend(x), (second != second.mT) & mask[:, None]
        aligned = jax.nn.softmax(jnp.where(other, f @ f.mT, -1e9)) * other @ x
        v = self.compare(dropout.at(0)(jnp.concatenate([x, aligned, x - aligned], axis=-1)))
        v = jnp.concatenate([v * (1 - second), v * second], axis=-1) * mask[..., None]
        return Memory(v, v, mask, v.sum(axis=1))
