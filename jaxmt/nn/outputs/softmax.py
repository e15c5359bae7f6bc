"""Output layers: decoder features become a distribution over words."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.normalizers import HIDDEN
from jaxmt.nn.layers import adapter, linear
from jaxmt.nn.outputs.groups import Grouper, softmax_grouper
from jaxmt.nn.scan.packing import sum_over_tokens

# Tokens per chunk. A small last size wastes little on padding; an accelerator needs large ones.
CPU_CHUNKS = (256, 64)
ACCELERATOR_CHUNKS = (2048,)


Vectors = Float[Array, "... size"]
Table = Float[Array, "vocab embed"] | None  # the target embeddings, for a tied layer


def chunks() -> tuple[int, ...]:
    return CPU_CHUNKS if jax.default_backend() == "cpu" else ACCELERATOR_CHUNKS


class Output(nnx.Module):
    """p(y_t) = softmax(W x + b), for the x, W and b that a subclass gives."""

    factor = 1.0  # of x
    lacks_padding = False  # as a pretrained model does: then the first id has no probability

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        raise NotImplementedError

    def operands(self, features: Vectors, table: Table) -> tuple[Array, Array, Array]:
        x, kernel, own = self._operands(features, table)
        bias = jnp.zeros(kernel.shape[1]) if own is None else own[...]
        bias = bias.at[0].set(HIDDEN) if self.lacks_padding else bias
        return x if self.factor == 1 else x * self.factor, kernel, bias

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Sets the bias to the words' log-frequencies (add-one smoothed).

        From a zero bias, the quickest way to learn those frequencies is to saturate the tanh
        below, and training then stalls for hundreds of updates.
        """
        for path, bias in nnx.iter_graph(self):
            if path[-1:] == ("bias",) and bias is not None:
                bias[...] = jax.nn.log_softmax(jnp.log1p(counts))

    def log_probs(self, features: Vectors, table: Table = None) -> Float[Array, "... vocab"]:
        x, kernel, bias = self.operands(features, table)
        return jax.nn.log_softmax(x @ kernel + bias)

    def grouper(self, size: int, table: Table = None) -> Grouper:
        """For a search, which makes it once, on features of that size."""
        grouper = softmax_grouper(*self.operands(jnp.zeros(size), table)[1:])
        return lambda features: grouper(self.operands(features, table)[0])

    def loss(
        self,
        features: Float[Array, "batch target size"],
        targets: Int[Array, "batch target"],
        mask: Bool[Array, "batch target"],
        smoothing: float = 0.0,
        table: Table = None,
    ) -> tuple[Array, Array]:
        """Cross-entropy summed over real tokens: with label smoothing, and without."""

        def token_loss(weights: list[Array], x: Array, targets: Array) -> tuple[Array, Array]:
            return _cross_entropy(x @ weights[0] + weights[1], targets, smoothing)

        rows, *weights = self.operands(features.reshape(-1, features.shape[-1]), table)
        if self.lacks_padding:  # or smoothing would ask for it
            weights, targets = [x[..., 1:] for x in weights], jnp.maximum(targets - 1, 0)
        return sum_over_tokens(token_loss, weights, rows, targets.ravel(), mask.ravel(), chunks())


class Softmax(Output):
    """p(y_t) = softmax(W_s h̃_t + b)."""

    def __init__(self, size: int, vocab_size: int, *, bias: bool = True, rngs: nnx.Rngs) -> None:
        self.project = linear(size, vocab_size, bias=bias, rngs=rngs)

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        return features, self.project.kernel[...], self.project.bias


class TiedSoftmax(Output):
    """p(y_t) = softmax(E h̃_t + b), with a linear map before it if the two sizes differ."""

    def __init__(
        self, size: int, embed_size: int, vocab_size: int, *, bias: bool = True, rngs: nnx.Rngs
    ) -> None:
        self.adapter = adapter(size, embed_size, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(vocab_size)) if bias else None

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        assert table is not None
        return self.adapter(features) if self.adapter else features, table.T, self.bias


def _cross_entropy(logits: Array, targets: Array, smoothing: float) -> tuple[Array, Array]:
    """Smoothing moves that share of the target's probability to a uniform distribution."""
    normaliser = jax.nn.logsumexp(logits, axis=-1)
    unsmoothed = normaliser - jnp.take_along_axis(logits, targets[:, None], axis=-1)[:, 0]
    if not smoothing:
        return unsmoothed, unsmoothed
    return (1 - smoothing) * unsmoothed + smoothing * (
        normaliser - logits.mean(axis=-1)
    ), unsmoothed
