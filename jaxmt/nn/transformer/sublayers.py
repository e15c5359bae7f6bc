"""A Transformer's sublayers: multi-head attention and the feed-forward block."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmt.nn.attention.normalizers import normalize, softmax
from jaxmt.nn.attention.scores import Score, has_state
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.layers import expect, linear
from jaxmt.nn.transformer.positions import Bias, Heads
from jaxmt.nn.transformer.shape import Shape, Weighting
from jaxmt.runtime.errors import InputError

States = Float[Array, "batch length size"]
Visible = Bool[Array, "#batch #queries keys"]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "exact_gelu": functools.partial(jax.nn.gelu, approximate=False),
    "swish": jax.nn.silu,
}
GATES = {"swiglu": "swish", "geglu": "gelu"}


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads

    @property
    def room(self) -> int:
        return self.keys.shape[1]


class Sight(NamedTuple):
    """What each query sees of the keys."""

    visible: Visible
    bias: Bias | None = None  # is added to the scores
    prior: Float[Array, "batch queries keys"] | None = None  # multiplies the weights


def make_norm(shape: Shape, size: int, *, rngs: nnx.Rngs) -> nnx.LayerNorm | nnx.RMSNorm:
    kind = {"layer": nnx.LayerNorm, "rms": nnx.RMSNorm}[shape.norm]
    return kind(size, epsilon=shape.norm_epsilon, rngs=rngs)


class Sublayer(nnx.Module):
    """Norm(x + dropout(f(x))) or, with `pre_norm`, x + dropout(f(Norm(x)))."""

    def __init__(self, shape: Shape, *, rngs: nnx.Rngs) -> None:
        self.pre_norm = shape.pre_norm
        self.norm = make_norm(shape, shape.size, rngs=rngs)

    def enter(self, x: States) -> States:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: States, result: States, dropout: Dropout) -> States:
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

    def __call__(self, x: States, dropout: Dropout) -> States:
        entered = self.enter(x)
        inner = self.first(entered)
        inner = self.activation(self.gate(entered)) * inner if self.gate else self.activation(inner)
        return self.leave(x, self.second(dropout.within(self.dropout_rate)(inner)), dropout)


class MultiHead(Sublayer):
    """f(x) = W_o [softmax(Q Kᵀ / √head_size) V, for each head].

    With fewer `key_value_heads`, neighbouring heads share their K and V (Ainslie et al. 2023). With
    `query_key_norm`, each query and key goes through an RMSNorm that the heads share.
    """

    def __init__(self, shape: Shape, memory_size: int, own: Weighting, *, rngs: nnx.Rngs) -> None:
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
        self.score = own.score(shape.head_size) if own.score else None
        self.normalizer = own.normalizer() if own.normalizer else None
        self.record: Callable[[Array], None] | None = None  # if set, it is shown the weights
        if has_state(self.score):
            raise InputError("a score with a state needs a recurrent decoder, not a Transformer")

    def remember(self, keys: States, values: States) -> KeysAndValues:
        heads = self._split(self.key(keys), self.key_norm)
        return KeysAndValues(heads, self._split(self.value(values)))

    def own(self, x: States) -> KeysAndValues:
        """For self-attention."""
        x = self.enter(x)
        return self.remember(x, x)

    def queries(self, x: States) -> Heads:
        return self._split(self.query(self.enter(x)), self.query_norm)

    def __call__(
        self, x: States, queries: Heads, seen: KeysAndValues, sight: Sight, dropout: Dropout
    ) -> States:
        inner = dropout.within(self.dropout_rate)
        if self.record:
            self.record(self.weights(queries, seen, sight))
        if self.score or self.normalizer or sight.prior is not None or inner.is_active:
            weights = inner.over_pairs(self.weights(queries, seen, sight))
            context = jnp.einsum("bhqk,bkhd->bqhd", weights, _for_each(queries, seen.values))
        else:
            context = jax.nn.dot_product_attention(
                queries, *seen, sight.bias, sight.visible[:, None], scale=1 / self.divisor
            )
        # With nothing to see, the softmax would spread over the padding.
        return self.finish(x, context * sight.visible.any(axis=-1)[..., None, None], dropout)

    def finish(self, x: States, context: Heads, dropout: Dropout) -> States:
        return self.leave(x, self.output(context.reshape(*x.shape[:2], -1)), dropout)

    def weights(
        self, queries: Heads, seen: KeysAndValues, sight: Sight
    ) -> Float[Array, "batch heads queries keys"]:
        """Which the fused attention does not give."""
        keys = _for_each(queries, seen.keys)
        if self.score:
            logits = _own_logits(self.score, queries, keys)
        else:
            logits = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / self.divisor
        logits = logits if sight.bias is None else logits + sight.bias
        visible = jnp.broadcast_to(sight.visible[:, None], logits.shape)
        rows = (x.reshape(-1, logits.shape[-1]) for x in (logits, visible))
        weights = normalize(self.normalizer or softmax, *rows).reshape(logits.shape)
        return weights if sight.prior is None else weights * sight.prior[:, None]

    def _split(self, x: States, norm: Callable[[Heads], Heads] | None = None) -> Heads:
        x = x.reshape(*x.shape[:2], -1, self.head_size)
        return norm(x) if norm else x


def record_attention(model: nnx.Module) -> dict[str, Array]:
    """A dictionary that gets each attention module's weights as it is called, by dotted name."""
    found: dict[str, Array] = {}
    for path, module in nnx.iter_modules(model):
        if isinstance(module, MultiHead):
            module.record = functools.partial(found.__setitem__, ".".join(map(str, path)))
    return found


def _for_each(queries: Heads, shared: Heads) -> Heads:
    """Keys or values, repeated for the heads that share them."""
    group = queries.shape[2] // shared.shape[2]
    return shared if group == 1 else shared.repeat(group, axis=2)


def _own_logits(score: Score, queries: Heads, keys: Heads) -> Array:
    """To the score, each head of each sentence is a row of the batch."""
    batch, _, heads, size = queries.shape
    queries, keys = (x.swapaxes(1, 2).reshape(batch * heads, -1, size) for x in (queries, keys))
    prepared = score.keys(keys)

    def at_step(query: Array) -> Array:
        logits = score(query, prepared)
        expect(logits, "a score", batch=len(query), source=keys.shape[1])
        return logits

    return jax.vmap(at_step, 1, 1)(queries).reshape(batch, heads, -1, keys.shape[1])
