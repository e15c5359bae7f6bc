"""Recording what a model's modules compute while it runs along a batch."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from jaxmt.config.merging import merge
from jaxmt.models.network import Network, Weights
from jaxmt.nn.scan.kernels import Kernels

# Returns the arrays to record of one call, given the module, its positional arguments and its
# result.
Reading = Callable[[Any, tuple, Any], Any]

_PLAIN_LOSS = {"train.objective": "likelihood", "train.loss_term": "none"}


def outputs(module: Any, arguments: tuple, result: Any) -> Any:
    """The `Reading` that records what a module returns."""
    return result


def record(
    network: Network, weights: Weights, batch: Any, choose: Callable[[str, Any], Reading | None]
) -> list[tuple[str, Any]]:
    """Run the model along the batch without noise, and return a dotted name and a reading for each
    call of a chosen module, in the order in which the calls ended.

    `choose(name, module)` returns what to read at that module's calls, or None to leave it out.
    """
    calls: list[tuple[str, Any]] = []

    def recording_model(weights: Weights) -> Any:
        model = network.model(weights)
        for path, module in list(nnx.iter_modules(model)):
            name = ".".join(map(str, path))
            if path and callable(module) and (reading := choose(name, module)):
                _watch(module, name, reading, calls)
        return model

    recording: Any = network.without_noise()  # This is a copy.
    recording.model, recording.teacher = recording_model, None
    recording.config, recording.kernels = merge(network.config, _PLAIN_LOSS), Kernels(plain=True)
    jax.block_until_ready(jax.jit(recording.mean_loss)(weights, batch))
    jax.effects_barrier()
    return calls


def _watch(module: Any, name: str, reading: Reading, calls: list[tuple[str, Any]]) -> None:
    """Make a Flax module append its `name` and the reading to `calls` at every call, even under
    `jit`."""
    base = type(module)

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = base.__call__(self, *arguments, **keywords)
        found = reading(self, arguments, result)
        jax.debug.callback(lambda x: calls.append((name, jax.device_get(x))), found, ordered=True)
        return result

    # Python looks `__call__` up on the class, so this one module gets a subclass of its own.
    object.__setattr__(module, "__class__", type(base.__name__, (base,), {"__call__": call}))
