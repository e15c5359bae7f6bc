"""A user's feed-forward block or attention layer, inside jaxmt's norm and residual connection."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmt.nn.dropout import Dropout
from jaxmt.nn.encoders import Mask
from jaxmt.nn.layers import expect, expect_state
from jaxmt.nn.transformer.sublayers import Masking, Shape, States, Sublayer, WordOrder
from jaxmt.runtime.errors import InputError


class PluggedCache(NamedTuple):
    """What a user's self-attention layer carries from one step of a search to the next."""

    # The layer's inputs so far. They have no units if the layer keeps a state of its own.
    inputs: Float[Array, "batch capacity size"]
    state: Any = None

    @property
    def capacity(self) -> int:
        """The number of positions that there is space for."""
        return self.inputs.shape[1]


class PluggedSublayer(Sublayer):
    """A user's module as f(x). Its call gets x, and those of `offers` that it has parameters for.

    `setting` is the key of the setting that selects such a module.
    """

    setting = ""
    offers: tuple[str, ...] = "mask", "dropout", "add_loss"

    def __init__(self, module: Any, shape: Shape, *, rngs: nnx.Rngs) -> None:
        super().__init__(shape, rngs=rngs)
        if not (isinstance(module, nnx.Module) and callable(module)):
            raise InputError(
                f"{self.setting} must give a Flax NNX module that can be called, or None for "
                f"jaxmt's own block, not a {type(module).__name__}"
            )
        self.own: Any = module  # this name is part of the weights' names in checkpoints
        self.name, self.size = type(module).__name__, shape.size
        self.add_loss: Callable[[str, Array], None] | None = None
        _, *parameters = inspect.signature(module).parameters.values()
        self.wanted = tuple(x.name for x in parameters if x.name in self.offers)
        for parameter in parameters:
            is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            is_required = is_named and parameter.default is parameter.empty
            if is_required and parameter.name not in self.offers:
                raise InputError(self._cannot_give(parameter.name))

    def _cannot_give(self, name: str) -> str:
        """Return the error message for a parameter of the user's call that is not on offer."""
        remedy = "an option goes to the constructor"
        if name in PluggedSelfAttention.offers:
            remedy = f"a layer in {PluggedSelfAttention.setting} is given {name}"
        return (
            f"a call of {self.name} asks for {name}, but {self.setting} offers only "
            f"{', '.join(self.offers)}; {remedy}"
        )

    def require(self, names: tuple[str, ...], reason: str) -> None:
        """Refuse a module whose call takes none of `names`. `reason` says why it needs one."""
        if not set(names) & set(self.wanted):
            raise InputError(f"a call of {self.name} must take {' or '.join(names)}, {reason}")

    def _call(self, entered: States, mask: Mask | None, dropout: Dropout, **offered: Any) -> Any:
        """Call the user's module. `mask` is False at padding, or None if there is no padding."""
        offered["mask"] = jnp.ones(entered.shape[:2], bool) if mask is None else mask
        offered["dropout"] = dropout.at(0)
        offered["add_loss"] = self.add_loss or (lambda name, values: None)
        return self.own(entered, **{name: offered[name] for name in self.wanted})

    def _finish(self, x: States, result: Any, dropout: Dropout) -> States:
        """Check the shape of the module's `result`, and add it to the sublayer's input x."""
        expect(
            result, f"the output of {self.name}", batch=len(x), length=x.shape[1], size=self.size
        )
        return self.leave(x, result, dropout)


class PluggedFeedForward(PluggedSublayer):
    """A user's feed-forward block, which must treat every position on its own."""

    setting = "model.transformer.feedforward"

    def __call__(self, x: States, dropout: Dropout, mask: Mask | None = None) -> States:
        return self._finish(x, self._call(self.enter(x), mask, dropout), dropout)


class PluggedSourceAttention(PluggedSublayer):
    """A user's attention from the decoder to the source."""

    setting = "model.transformer.source_attention"
    offers = (*PluggedSublayer.offers, "memory", "visible", "record")

    def __init__(self, module: Any, shape: Shape, *, rngs: nnx.Rngs) -> None:
        super().__init__(module, shape, rngs=rngs)
        self.require(("memory",), "which has the encoder's states")
        self.require(("visible",), "which hides the source's padding")
        self.require(("record",), "and call it with its weights, by which jaxmt aligns words")

    def keys_and_values(self, keys: States, values: States) -> States:
        """Return the encoder's states as they are, since the user's module projects them."""
        return values

    def __call__(
        self, x: States, memory: States, masking: Masking, dropout: Dropout, mask: Mask | None
    ) -> tuple[States, Float[Array, "batch heads queries keys"]]:
        """Return the sublayer's output, and the attention weights that the module recorded."""
        recorded: list[Array] = []
        visible = jnp.broadcast_to(masking.visible, (*x.shape[:2], memory.shape[1]))
        given = {"memory": memory, "visible": visible, "record": recorded.append}
        result = self._call(self.enter(x), mask, dropout, **given)
        if not recorded:
            raise InputError(f"{self.name} must call record with its attention weights")
        weights = _checked_weights(recorded[-1], visible, self.name)
        if self.record:
            self.record(weights)
        return self._finish(x, result, dropout), weights


class PluggedSelfAttention(PluggedSublayer):
    """A user's self-attention layer, or anything else that mixes positions.

    In a search, a causal layer is given one position at a time. If it defines `start`, it carries a
    state of its own between those calls. Otherwise its earlier inputs are kept, as its `memory`.
    """

    setting = "model.transformer.self_attention"
    offers = (*PluggedSourceAttention.offers, "positions", "rotate", "bias", "state")

    def __init__(self, module: Any, shape: Shape, causal: bool, *, rngs: nnx.Rngs) -> None:
        super().__init__(module, shape, rngs=rngs)
        self.returns_state = hasattr(module, "start")
        self.keeps_state = causal and self.returns_state
        if self.returns_state:
            self.require(("state",), "since it defines start")
        elif "state" in self.wanted:
            raise InputError(f"{self.name} takes a state, so it must define start(batch, capacity)")
        if not causal:
            self.require(("mask", "visible"), "to leave out the padding")
        elif not self.keeps_state:
            reason = "or its class must define start: a search gives it one position at a time"
            self.require(("memory",), reason)
            self.require(("visible",), "which hides the later positions")

    def check_positions(self, rotates: bool, has_bias: bool, sliding_window: int) -> None:
        """Refuse a module that would ignore the stack's rotary positions, position bias or sliding
        window."""
        if self.keeps_state and (has_bias or sliding_window):
            raise InputError(
                f"{self.name} keeps a state, so it cannot be given a position bias or a sliding "
                "window over earlier words: change model.transformer.positions or sliding_window"
            )
        if rotates:
            self.require(("rotate",), "which applies model.transformer.positions")
        if has_bias:
            self.require(("bias",), "which holds model.transformer.positions")
        if sliding_window:
            self.require(("visible",), "which holds model.transformer.sliding_window")

    def cache(self, batch: int, capacity: int) -> PluggedCache:
        """Return what the layer carries before the first of at most `capacity` positions."""
        if self.keeps_state:
            return PluggedCache(jnp.zeros((batch, capacity, 0)), self.own.start(batch, capacity))
        return PluggedCache(jnp.zeros((batch, capacity, self.size)))

    def __call__(
        self,
        x: States,
        order: WordOrder,
        cache: PluggedCache | None,
        dropout: Dropout,
        mask: Mask | None,
    ) -> tuple[States, PluggedCache | None]:
        """Return the sublayer's output for x, which follows any words in `cache`, and the new
        cache."""
        memory = entered = self.enter(x)
        positions = key_positions = jnp.broadcast_to(order.positions, x.shape[:2])
        visible, bias, state = order.masking.visible, order.masking.bias, None
        if self.keeps_state:
            state = (cache or self.cache(*x.shape[:2])).state
            visible = positions[:, :, None] >= positions[:, None]
        elif cache:
            memory = cache.inputs.at[jnp.arange(len(x))[:, None], positions].set(entered)
            cache, key_positions = PluggedCache(memory), jnp.arange(cache.capacity)[None]
        visible = jnp.broadcast_to(visible, (*x.shape[:2], memory.shape[1]))

        def rotate(queries: Array, keys: Array) -> tuple[Array, Array]:
            return order.rotate(queries, positions), order.rotate(keys, key_positions)

        def record(weights: Array) -> None:
            weights = _checked_weights(weights, visible, self.name)
            if self.record:
                self.record(weights)

        given = {"memory": memory, "visible": visible, "positions": positions, "state": state}
        given |= {"rotate": rotate, "bias": 0.0 if bias is None else bias, "record": record}
        result = self._call(entered, mask, dropout, **given)
        if self.returns_state:
            if not (isinstance(result, tuple) and len(result) == 2):
                raise InputError(f"{self.name} defines start, so it must return (output, state)")
            result, new_state = result
            if self.keeps_state:
                expect_state(new_state, state, f"the state of {self.name}", len(x))
                cache = cache and cache._replace(state=new_state)
        return self._finish(x, result, dropout), cache


def _checked_weights(weights: Array, visible: Array, name: str) -> Array:
    """Return the attention weights that the module `name` recorded, after checking their shape."""
    (batch, queries, keys), shape = visible.shape, jnp.shape(weights)
    heads = shape[1] if len(shape) == 4 else 1
    axes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys}
    expect(weights, f"the weights that {name} records", **axes)
    return weights


def collect_losses(model: nnx.Module) -> dict[str, Array]:
    """Make the user's layers in a model report the loss terms that they add. Return the dictionary
    that they will fill, in which each term is `[batch]`, summed over the layers."""
    terms: dict[str, Array] = {}

    def add_loss(name: str, values: Array) -> None:
        terms[name] = terms[name] + values if name in terms else values

    for _, module in nnx.iter_modules(model):
        if isinstance(module, PluggedSublayer):
            module.add_loss = add_loss
    return terms
