"""Small layers and checks that every part uses, with jaxmt's default initialisation."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmt.runtime.errors import InputError

Tree = TypeVar("Tree")

EMBEDDING_DEVIATION = 0.5
GLOROT = nnx.initializers.glorot_uniform()


def linear(inputs: int, outputs: int, *, bias: bool = False, rngs: nnx.Rngs) -> nnx.Linear:
    """Return a linear layer with Glorot's initialisation, by default without a bias."""
    return nnx.Linear(inputs, outputs, use_bias=bias, kernel_init=GLOROT, rngs=rngs)


def adapter(inputs: int, outputs: int, *, rngs: nnx.Rngs) -> nnx.Linear | None:
    """Return a linear map between two sizes, or None if they are equal."""
    return linear(inputs, outputs, rngs=rngs) if inputs != outputs else None


class Tanh(nnx.Linear):
    """tanh(W x)."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(inputs, outputs, use_bias=False, kernel_init=GLOROT, rngs=rngs)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:  # type: ignore[override]
        return jnp.tanh(super().__call__(x))


def expect(x: Any, what: str, **axes: int) -> None:
    """Raise `InputError` unless `x` is an array with these axes and sizes, as in `expect(logits, "a
    score", batch=8, source=20)`. `what` names it in the message.

    This checks a user's part while it is traced, since a wrong shape may broadcast unnoticed.
    """
    if getattr(x, "shape", None) != tuple(axes.values()):
        found = list(x.shape) if hasattr(x, "shape") else f"a {type(x).__name__}"
        raise InputError(
            f"{what} must be an array of [{', '.join(axes)}], here {list(axes.values())}, "
            f"not {found}"
        )


def expect_state(new: Any, old: Any, what: str, batch: int) -> None:
    """Raise `InputError` unless a recurrent state keeps its shapes and types from `old` to `new`.
    Each array must also have the batch as its first axis, for beam search. `what` names the state
    in the message."""
    before, after = (jax.tree.map(lambda x: jax.typeof(x).str_short(), x) for x in (old, new))
    if any(jnp.shape(x)[:1] != (batch,) for x in jax.tree.leaves(old)):
        raise InputError(f"each array of {what} must have the batch as its first axis: {before}")
    if str(before).replace("~", "") != str(after).replace("~", ""):
        raise InputError(f"{what} must keep its shapes and types: it was {before}, then {after}")


def ids_of(tokens: Int[Array, "batch position *spelling"]) -> Int[Array, "batch position"]:
    """Return the tokens' ids, without any spellings or features that follow them on the last
    axis."""
    return tokens[..., 0] if tokens.ndim == 3 else tokens


class Embedder(nnx.Module):
    """E x. If `scaled`, √size · E x, with an E that is small enough to be an output layer too."""

    spells = False  # whether it reads more than a token's id, such as its spelling

    def __init__(self, count: int, size: int, *, scaled: bool = False, rngs: nnx.Rngs) -> None:
        """`count` is the number of ids. If `scaled`, the table starts small and its vectors are
        multiplied by √size."""
        self.factor = size**0.5 if scaled else 1.0
        normal = nnx.initializers.normal(size**-0.5 if scaled else EMBEDDING_DEVIATION)
        self.embedding = nnx.Param(normal(rngs.params(), (count, size), jnp.float32))

    def __call__(self, ids: Int[Array, "..."]) -> Float[Array, "... size"]:
        return jnp.take(self.embedding[...], ids, axis=0) * self.factor


class Link(nnx.Module):
    """What a recurrent layer passes up: its h, plus its input if `residual`, then normalised."""

    def __init__(self, size: int, *, residual: bool, layer_norm: bool, rngs: nnx.Rngs) -> None:
        self.residual = residual
        self.norm = nnx.LayerNorm(size, rngs=rngs) if layer_norm else None

    def __call__(self, h: Float[Array, "... size"], below: Array) -> Float[Array, "... size"]:
        """Return a recurrent layer's output h after the optional residual connection and layer
        norm. `below` is the layer's input."""
        x = h + below if self.residual else h
        return self.norm(x) if self.norm else x


def links(size: int, count: int, *, residual: bool, layer_norm: bool, rngs: nnx.Rngs) -> nnx.List:
    """Return the `Link` (optional residual connection and layer norm) that follows each of `count`
    recurrent layers. The first layer reads embeddings, so it has no residual connection."""
    return nnx.List(
        Link(size, residual=residual and depth > 0, layer_norm=layer_norm, rngs=rngs)
        for depth in range(count)
    )


def swap_time(tree: Tree) -> Tree:
    """Swap [batch, time, ...] and [time, batch, ...]. Interfaces use the first order, and
    `lax.scan` the second."""
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), tree)
