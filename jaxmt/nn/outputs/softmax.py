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
    """Return the chunk sizes, in tokens and largest first, in which this device computes the output
    layer's logits."""
    return CPU_CHUNKS if jax.default_backend() == "cpu" else ACCELERATOR_CHUNKS


class Output(nnx.Module):
    """p(y_t) = softmax(W x + b), for the x, W and b that a subclass gives."""

    factor = 1.0  # multiplies x
    lacks_padding = False  # True for a pretrained model, whose first id then has no probability

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        """Return the x, W and b of the logits x @ W + b, as the subclass defines them. b is None if
        the layer has no bias. `table` has the target embeddings, for a tied layer."""
        raise NotImplementedError

    def operands(self, features: Vectors, table: Table) -> tuple[Array, Array, Array]:
        """Return the x, W and b of the logits x @ W + b. `table` has the target embeddings, for a
        tied layer.

        x is multiplied by `factor`. With `lacks_padding`, b rules out the padding id.
        """
        x, kernel, learned_bias = self._operands(features, table)
        bias = jnp.zeros(kernel.shape[1]) if learned_bias is None else learned_bias[...]
        bias = bias.at[0].set(HIDDEN) if self.lacks_padding else bias
        return x if self.factor == 1 else x * self.factor, kernel, bias

    def start_from_unigram(self, counts: Float[Array, " vocab"]) -> None:
        """Set the bias to the words' log-frequencies (add-one smoothed).

        From a zero bias, the quickest way to learn those frequencies is to saturate the tanh
        below, and training then stalls for hundreds of updates.
        """
        for path, bias in nnx.iter_graph(self):
            if path[-1:] == ("bias",) and bias is not None:
                bias[...] = jax.nn.log_softmax(jnp.log1p(counts))

    def log_probs(self, features: Vectors, table: Table = None) -> Float[Array, "... vocab"]:
        """Return the log-probabilities of all words. `table` has the target embeddings, for a tied
        layer."""
        x, kernel, bias = self.operands(features, table)
        return jax.nn.log_softmax(x @ kernel + bias)

    def grouper(self, size: int, table: Table = None) -> Grouper:
        """Return a function from features of this `size` to next-word log-probabilities as
        `Groups`, which let beam search score only the promising parts of the vocabulary.

        Call it once for a whole search, since it rearranges the weights.
        """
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
        """Return the cross-entropy summed over real tokens: with label smoothing, and without."""

        def token_loss(weights: list[Array], x: Array, targets: Array) -> tuple[Array, Array]:
            return _cross_entropy(x @ weights[0] + weights[1], targets, smoothing)

        rows, *weights = self.operands(features.reshape(-1, features.shape[-1]), table)
        if self.lacks_padding:  # label smoothing must not give the padding id a share
            weights, targets = [x[..., 1:] for x in weights], jnp.maximum(targets - 1, 0)
        return sum_over_tokens(token_loss, weights, rows, targets.ravel(), mask.ravel(), chunks())


class Softmax(Output):
    """p(y_t) = softmax(W_s h̃_t + b)."""

    def __init__(self, size: int, vocab_size: int, *, bias: bool = True, rngs: nnx.Rngs) -> None:
        self.project = linear(size, vocab_size, bias=bias, rngs=rngs)

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        """Return the x, W and b of the logits x @ W + b: the features and this layer's weights."""
        return features, self.project.kernel[...], self.project.bias


class TiedSoftmax(Output):
    """p(y_t) = softmax(E h̃_t + b), with a linear map before it if the two sizes differ."""

    def __init__(
        self, size: int, embed_size: int, vocab_size: int, *, bias: bool = True, rngs: nnx.Rngs
    ) -> None:
        self.adapter = adapter(size, embed_size, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(vocab_size)) if bias else None

    def _operands(self, features: Vectors, table: Table) -> tuple[Array, Array, nnx.Param | None]:
        """Return the x, W and b of the logits x @ W + b. W is the transposed embedding `table`, and
        x is the features, mapped to its size if necessary."""
        assert table is not None
        return self.adapter(features) if self.adapter else features, table.T, self.bias


def _cross_entropy(logits: Array, targets: Array, smoothing: float) -> tuple[Array, Array]:
    """Return each token's loss with label smoothing, and without. `smoothing` is the share of the
    target's probability that is spread evenly over all words."""
    normaliser = jax.nn.logsumexp(logits, axis=-1)
    unsmoothed = normaliser - jnp.take_along_axis(logits, targets[:, None], axis=-1)[:, 0]
    if not smoothing:
        return unsmoothed, unsmoothed
    uniform = normaliser - logits.mean(axis=-1)
    return (1 - smoothing) * unsmoothed + smoothing * uniform, unsmoothed
