"""Switches that turn a model's heads and blocks off, for measuring what each is good for.

A switch is a weight, so one compiled program serves for every setting of the switches.
"""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from jaxmt.nn.decoders import RecurrentDecoder
from jaxmt.nn.transformer.plugged import PluggedSublayer
from jaxmt.nn.transformer.sublayers import FeedForward, MultiHead


class Switched(nnx.Module):
    """Stands in for a module, and multiplies its result by `is_on`. Of several results, that is the
    first. With `heads`, it also multiplies each head's share of the input by an entry of
    `heads_on`."""

    def __init__(self, inner: Any, heads: int = 0) -> None:
        self.inner = inner
        self.is_on, self.heads_on = nnx.Param(jnp.ones(())), nnx.Param(jnp.ones(heads))

    def __call__(self, x: Any, *others: Any, **named: Any) -> Any:
        if heads := len(self.heads_on[...]):
            x = x * self.heads_on[...].repeat(x.shape[-1] // heads)
        result = self.inner(x, *others, **named)
        if isinstance(result, tuple):
            return result[0] * self.is_on[...], *result[1:]
        return result * self.is_on[...]

    def prepare(self, memory: Any) -> Any:
        """Pass on the call with which a recurrent decoder prepares its attention."""
        return self.inner.prepare(memory)

    def start(self, batch: int, capacity: int) -> Any:
        """Pass on the call that gives the first state of a user's attention block."""
        return self.inner.start(batch, capacity)


def add_switches(model: nnx.Module) -> dict[str, Switched]:
    """Give a switch to each block of a Transformer and to a recurrent decoder's attention, and
    return the switches by the dotted names of those parts. This changes `model`."""
    switches = {}
    for path, module in list(nnx.iter_modules(model)):
        name = ".".join(map(str, path))
        if isinstance(module, MultiHead):
            part, heads = "output", module.output.in_features // module.head_size
        elif isinstance(module, FeedForward):
            part, heads = "second", 0
        elif isinstance(module, PluggedSublayer):
            part, heads = "own", 0
        elif isinstance(module, RecurrentDecoder) and module.attention:
            name, part, heads = f"{name}.attention", "attention", 0
        else:
            continue
        switches[name] = Switched(getattr(module, part), heads)
        setattr(module, part, switches[name])
    return switches
