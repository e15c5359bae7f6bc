"""A trained run's weights, restored; and the ways to look inside its model from Python.

Flax is imported only where it is needed, since a command with stored programs does without it.
"""

import collections
import copy
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmt.config.merging import merge
from jaxmt.config.settings import matching
from jaxmt.nn.scan import kernels
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import by_name
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.task import task_of

_RANDOM = matching("model.*dropout model.weight_noise")


class Restored:
    """One run at one checkpoint."""

    def __init__(self, runs: Sequence[RunFolder], checkpoint: str | int, plugin: Any = "") -> None:
        self.members = member, *others = [x for run in runs for x in run.members()]
        config = resolve(member.config(), {"plugin": plugin, "decode": runs[0].config().decode})
        task = task_of(config)
        if others:
            raise InputError(f"{member.path} is {task.noun}, and those make no ensemble")
        member.check_code(config)
        self.steps = [step := member.checkpoints.find(checkpoint)]
        self.engine = task.engine(member.tokenizers(), Devices(1))
        self.weights = task.read_weights(member, step, self.engine.network)


class Opened:
    """What everything that `load` returns has. Its subclasses make the `batch`."""

    _engine: Any
    _weights: Any

    @property
    def model(self) -> Any:
        """A new Flax NNX module with the run's weights. Changing it leaves this object as it is."""
        return self._engine.network.model(self._weights)

    def loss(self, batch: Any, model: Any = None) -> jax.Array:
        """What training minimises on this batch, without dropout: for the run's model, or for a
        changed copy. It can be differentiated with `nnx.grad`."""
        from flax import nnx

        weights = self._weights if model is None else nnx.to_pure_dict(nnx.state(model))
        return self._steady.mean_loss(weights, batch)

    def gradients(self, batch: Any) -> dict[str, np.ndarray]:
        """Of that loss, by the weights' dotted names."""
        found = jax.jit(jax.grad(self._steady.mean_loss))(self._weights, batch)
        return by_name(jax.device_get(found))

    def activations(self, batch: Any) -> dict[str, list[Any]]:
        """By each module's dotted name, what it returned at each of its calls on this batch."""
        from flax import nnx

        found: dict[str, list] = collections.defaultdict(list)
        watched, plain_model = copy.copy(self._steady), self._steady.model

        def model(weights: Any) -> Any:
            for path, module in nnx.iter_modules(whole := plain_model(weights)):
                if path and callable(module):
                    _watch(module, found[".".join(map(str, path))])
            return whole

        watched.model = model
        watched.kernels = kernels.Kernels(plain=True)
        jax.block_until_ready(jax.jit(watched.mean_loss)(self._weights, batch))
        jax.effects_barrier()
        return {name: calls for name, calls in found.items() if calls}

    @functools.cached_property
    def _steady(self) -> Any:
        """The network, with nothing random in its loss."""
        from jaxmt.models.network import Network

        network = getattr(self._engine.network, "built", self._engine.network)
        if not isinstance(network, Network):
            raise InputError("only a single neural model has a loss, gradients and activations")
        return type(network)(merge(network.config, dict.fromkeys(_RANDOM, 0)), network.tokenizers)


def _watch(module: Any, calls: list) -> None:
    """Has the module append each of its results to `calls`."""
    kind = type(module)

    def call(self: Any, *arguments: Any, **named: Any) -> Any:
        result = kind.__call__(self, *arguments, **named)
        jax.debug.callback(lambda x: calls.append(jax.device_get(x)), result, ordered=True)
        return result

    object.__setattr__(module, "__class__", type(kind.__name__, (kind,), {"__call__": call}))
