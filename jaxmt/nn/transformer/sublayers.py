"""A Transformer's hyperparameters and its sublayers: multi-head attention and feed-forward."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.attention.normalizers import Normalizer, normalize, softmax
from jaxmt.nn.attention.scores import Score, has_state
from jaxmt.nn.attention.windows import Window
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.layers import expect, linear
from jaxmt.nn.transformer.positions import Bias, Heads, Positions
from jaxmt.runtime.errors import InputError

States = Float[Array, "batch length size"]
Visible = Bool[Array, "#batch #queries keys"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "exact_gelu": functools.partial(jax.nn.gelu, approximate=False),
    "swish": jax.nn.silu,
}
# Each gated activation, and the activation of its gate.
GATES = {"swiglu": "swish", "geglu": "gelu"}


class Weighting(NamedTuple):
    """Functions that build a user's parts, in place of the scaled dot product and the softmax."""

    score: Callable[[int], Score] | None = None  # given a head's size; a layer's heads share it
    normalizer: Callable[[], Normalizer] | None = None


# Builds a user's block for a layer, given whether the stack is causal and the layer's index. It may
# return None, which leaves jaxmt's own block in that layer.
BlockMaker = Callable[[bool, int], Any]


class Shape(NamedTuple):
    """The hyperparameters of one stack of layers, named as the settings under model.transformer.
    Sizes that a setting may leave at 0 are filled in here."""

    size: int
    heads: int
    key_value_heads: int
    head_size: int
    feedforward_size: int
    activation: str
    norm: str
    norm_epsilon: float
    pre_norm: bool
    query_key_norm: bool
    scale: bool
    bias: bool
    feedforward_bias: bool
    attention_dropout: float
    activation_dropout: float
    sliding_window: int
    self_weighting: Weighting
    source_weighting: Weighting
    source_window: Callable[[], Window] | None  # None is the whole source
    positions: Callable[[bool], Any] | None  # given whether the stack is causal
    own_positions: bool  # whether `positions` makes a user's part
    own_feedforward: BlockMaker
    own_self_attention: BlockMaker
    own_source_attention: BlockMaker


class KeysAndValues(NamedTuple):
    """The keys and values that attention reads, split into heads. It also serves as a decoder's
    cache."""

    keys: Heads
    values: Heads

    @property
    def capacity(self) -> int:
        """The number of positions that these arrays have space for."""
        return self.keys.shape[1]


class Masking(NamedTuple):
    """Which keys each query may attend to, and how their weights are adjusted."""

    visible: Visible
    bias: Bias | None = None  # is added to the scores
    prior: Float[Array, "batch queries keys"] | None = None  # multiplies the weights


class WordOrder(NamedTuple):
    """The words' positions, masking and rotation, which every layer's self-attention uses."""

    positions: Positions  # of the queries
    masking: Masking
    rotate: Callable[[Heads, Positions], Heads]


def make_norm(shape: Shape, size: int, *, rngs: nnx.Rngs) -> nnx.LayerNorm | nnx.RMSNorm:
    """Return the kind of norm that the stack uses, over vectors of this size."""
    kind = {"layer": nnx.LayerNorm, "rms": nnx.RMSNorm}[shape.norm]
    return kind(size, epsilon=shape.norm_epsilon, rngs=rngs)


class Sublayer(nnx.Module):
    """Norm(x + dropout(f(x))) or, with `pre_norm`, x + dropout(f(Norm(x)))."""

    def __init__(self, shape: Shape, *, rngs: nnx.Rngs) -> None:
        self.pre_norm = shape.pre_norm
        self.norm = make_norm(shape, shape.size, rngs=rngs)
        self.record: Callable[[Array], None] | None = None  # is given any attention weights

    def enter(self, x: States) -> States:
        """Return what the attention or feed-forward block reads: Norm(x) with `pre_norm`, and
        otherwise x."""
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: States, result: States, dropout: Dropout) -> States:
        """Return x + dropout(result), normalised unless `pre_norm`. `result` is the output of the
        attention or feed-forward block."""
        x += dropout(result)
        return x if self.pre_norm else self.norm(x)


class FeedForward(Sublayer):
    """f(x) = W_2 g(W_1 x) or, gated, W_2 (g(W_g x) ⊙ W_1 x) (Shazeer 2020)."""

    def __init__(self, shape: Shape, *, rngs: nnx.Rngs) -> None:
        super().__init__(shape, rngs=rngs)
        self.activation = ACTIVATIONS[GATES.get(shape.activation, shape.activation)]
        self.dropout_rate, inner = shape.activation_dropout, shape.feedforward_size
        make = functools.partial(linear, bias=shape.feedforward_bias, rngs=rngs)
        self.first, self.second = make(shape.size, inner), make(inner, shape.size)
        self.gate = make(shape.size, inner) if shape.activation in GATES else None

    def __call__(self, x: States, dropout: Dropout, mask: Array | None = None) -> States:
        """Apply the feed-forward block to x, with its norm, dropout and residual connection. Only a
        user's block has a use for the `mask` of the padding."""
        entered = self.enter(x)
        inner = self.first(entered)
        inner = self.activation(self.gate(entered)) * inner if self.gate else self.activation(inner)
        return self.leave(x, self.second(dropout.within(self.dropout_rate)(inner)), dropout)


class MultiHead(Sublayer):
    """f(x) = W_o [softmax(Q Kᵀ / √head_size) V, for each head].

    With fewer `key_value_heads`, neighbouring heads share their K and V (Ainslie et al. 2023). With
    `query_key_norm`, each query and key goes through an RMSNorm that the heads share.
    """

    def __init__(
        self, shape: Shape, memory_size: int, weighting: Weighting, *, rngs: nnx.Rngs
    ) -> None:
        """`memory_size` is the size of the states that are attended to. `weighting` builds the
        user's score and normalizer, if there are any."""
        super().__init__(shape, rngs=rngs)
        self.head_size, self.dropout_rate = shape.head_size, shape.attention_dropout
        self.divisor = shape.head_size**0.5 if shape.scale else 1.0
        inner, shared = shape.heads * shape.head_size, shape.key_value_heads * shape.head_size
        make = functools.partial(linear, bias=shape.bias, rngs=rngs)
        self.query = make(shape.size, inner)
        self.key, self.value = make(memory_size, shared), make(memory_size, shared)
        self.output = make(inner, shape.size)
        norm = functools.partial(make_norm, shape._replace(norm="rms"), shape.head_size, rngs=rngs)
        self.query_norm = norm() if shape.query_key_norm else None
        self.key_norm = norm() if shape.query_key_norm else None
        self.score = weighting.score(shape.head_size) if weighting.score else None
        self.normalizer = weighting.normalizer() if weighting.normalizer else None
        if has_state(self.score):
            raise InputError("a score with a state needs a recurrent decoder, not a Transformer")

    def keys_and_values(self, keys: States, values: States) -> KeysAndValues:
        """Project the states that are attended to, and split them into heads."""
        heads = self._split(self.key(keys), self.key_norm)
        return KeysAndValues(heads, self._split(self.value(values)))

    def self_keys_and_values(self, x: States) -> KeysAndValues:
        """Return the keys and values of the sublayer's input itself, for self-attention."""
        x = self.enter(x)
        return self.keys_and_values(x, x)

    def queries(self, x: States) -> Heads:
        """Return the queries of the sublayer's input, split into heads."""
        return self._split(self.query(self.enter(x)), self.query_norm)

    def __call__(
        self, x: States, queries: Heads, attended: KeysAndValues, masking: Masking, dropout: Dropout
    ) -> States:
        """Attend from `queries` to the keys and values in `attended`, and return the sublayer's
        output.

        x is the sublayer's input, which only the residual connection needs. A query with no visible
        key gets a zero context.
        """
        inner = dropout.within(self.dropout_rate)
        if self.record:
            self.record(self.weights(queries, attended, masking))
        if self.score or self.normalizer or masking.prior is not None or inner.is_active:
            weights = inner.over_pairs(self.weights(queries, attended, masking))
            context = jnp.einsum(
                "bhqk,bkhd->bqhd", weights, _repeat_for_heads(queries, attended.values)
            )
        else:
            context = jax.nn.dot_product_attention(
                queries, *attended, masking.bias, masking.visible[:, None], scale=1 / self.divisor
            )
        # With nothing to see, the softmax would spread over the padding.
        return self.finish(x, context * masking.visible.any(axis=-1)[..., None, None], dropout)

    def finish(self, x: States, context: Heads, dropout: Dropout) -> States:
        """Return the sublayer's output: each head's `context` goes through W_o and dropout, and is
        added to the input x. The norm follows unless `pre_norm`."""
        return self.leave(x, self.output(context.reshape(*x.shape[:2], -1)), dropout)

    def weights(
        self, queries: Heads, attended: KeysAndValues, masking: Masking
    ) -> Float[Array, "batch heads queries keys"]:
        """Return the attention weights, which JAX's fused attention does not expose."""
        keys = _repeat_for_heads(queries, attended.keys)
        if self.score:
            logits = _plugin_logits(self.score, queries, keys)
        else:
            logits = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / self.divisor
        logits = logits if masking.bias is None else logits + masking.bias
        visible = jnp.broadcast_to(masking.visible[:, None], logits.shape)
        rows = (x.reshape(-1, logits.shape[-1]) for x in (logits, visible))
        weights = normalize(self.normalizer or softmax, *rows).reshape(logits.shape)
        return weights if masking.prior is None else weights * masking.prior[:, None]

    def _split(self, x: States, norm: Callable[[Heads], Heads] | None = None) -> Heads:
        """Split the last axis into heads, and apply any `norm` to each head."""
        x = x.reshape(*x.shape[:2], -1, self.head_size)
        return norm(x) if norm else x


def record_attention(model: nnx.Module) -> dict[str, Array]:
    """Make each of the model's attention sublayers record its weights whenever it is called.
    Return the dictionary that they will fill, keyed by their dotted names."""
    found: dict[str, Array] = {}
    for path, module in nnx.iter_modules(model):
        if isinstance(module, Sublayer):
            module.record = functools.partial(found.__setitem__, ".".join(map(str, path)))
    return found


def _repeat_for_heads(queries: Heads, shared: Heads) -> Heads:
    """Return keys or values with one copy for each query head that shares them."""
    group = queries.shape[2] // shared.shape[2]
    return shared if group == 1 else shared.repeat(group, axis=2)


def _plugin_logits(score: Score, queries: Heads, keys: Heads) -> Array:
    """Return the logits of a user's score, as [batch, heads, queries, keys]. To the score, each
    head of each sentence is one row of the batch."""
    batch, _, heads, size = queries.shape
    queries, keys = (x.swapaxes(1, 2).reshape(batch * heads, -1, size) for x in (queries, keys))
    prepared = score.keys(keys)

    def at_step(query: Array) -> Array:
        logits = score(query, prepared)
        expect(logits, "a score", batch=len(query), source=keys.shape[1])
        return logits

    return jax.vmap(at_step, 1, 1)(queries).reshape(batch, heads, -1, keys.shape[1])
