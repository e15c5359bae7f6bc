"""What all the models that `load` returns have in common: ways to look inside them from Python.

JAX and Flax are imported only where they are needed. A command with stored programs does without
Flax, and one that only refuses its input does without either.
"""

import collections
import copy
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.config.settings import matching
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits

if TYPE_CHECKING:
    import jax

PathLike = str | os.PathLike[str]
PluginFiles = PathLike | Sequence[PathLike] | None

MAX_ENSEMBLE_SIZE = 64

# The settings that make a training loss random.
_NOISE_SETTINGS = matching("model.*dropout model.weight_noise")
_PLAIN_LOSS = {"train.objective": "likelihood", "train.loss_term": "none"}


class OpenedModel:
    """The base of `Translator`, `LanguageModel` and `PluginModel`.

    `loss`, `gradients` and `activations` take what the subclass's `batch` method returns. They need
    a single neural model, so an ensemble or an n-gram model raises `InputError`.
    """

    def __init__(self, engine: Any, weights: Any, step: int) -> None:
        self._engine, self._weights, self.step = engine, weights, step

    @property
    def model(self) -> Any:
        """A new Flax NNX module with the run's weights.

        Changing the module does not change what this object's methods give. Its weights' names are
        stable, and its methods are internal. An ensemble's module has one for each run in its
        `members`. An n-gram model has no module, and gives None.
        """
        return self._engine.network.model(self._weights)

    def loss(self, batch: Any, model: Any = None) -> "jax.Array":
        """Return the scalar that training minimises on this batch, but without dropout.

        It is the run's objective with label smoothing and any loss terms, divided as
        `train.normalize` says. A function of yours is given this checkpoint's step.

        Args:
            batch: What the `batch` method returned.
            model: A changed copy of `self.model`, to use instead of the run's weights. The loss can
                be differentiated with `nnx.grad(lambda model: opened.loss(batch, model))`.
        """
        from flax import nnx

        weights = self._weights if model is None else nnx.to_pure_dict(nnx.state(model))
        return self._network_without_noise.mean_loss(weights, batch, self.step)

    def gradients(self, batch: Any) -> dict[str, np.ndarray]:
        """Return the gradient of `loss(batch)` for each weight, by the weight's dotted name.

        Each array has the shape of its weight.
        """
        import jax

        from jaxmt.runtime.weights import by_name

        gradient = jax.jit(jax.grad(self._network_without_noise.mean_loss))
        return by_name(jax.device_get(gradient(self._weights, batch, self.step)))

    def forward(self, batch: Any, model: Any = None) -> Any:
        """Run the model along the batch's targets without dropout, and return what an objective's
        `forward` gives: `log_probs`, `loss`, `features`, `attention`, `heads` and `encoded`.

        `model` is a changed copy of `self.model`, to use instead of the run's weights.
        """
        import jax

        network = self._network_without_noise
        if not traits.predicts_plain_tokens(network.config):
            raise InputError("forward needs a model with one softmax over the target vocabulary")
        batch = jax.tree.map(jax.numpy.asarray, batch)
        passes = network.passes(self._weights, batch, network.first_state(len(batch.row)))
        return network.for_scoring(passes)(batch, None, model)

    def activations(self, batch: Any) -> dict[str, list[Any]]:
        """Return every module's outputs on this batch, by the module's dotted name.

        Each list has one output for each call of the module, in order. A recurrent cell is called
        once per step, padding included; in a reversed encoder it starts from the last position. An
        array's first axis is the batch, except that a cell's `input` may be called once for all
        steps, with time first.
        """
        import jax
        from flax import nnx

        from jaxmt.nn.scan.kernels import Kernels

        network = self._network_without_noise
        outputs: dict[str, list] = collections.defaultdict(list)

        def recording_model(weights: Any) -> Any:
            model = network.model(weights)
            for path, module in nnx.iter_modules(model):
                if path and callable(module):
                    _record_calls(module, outputs[".".join(map(str, path))])
            return model

        recording = copy.copy(network)
        recording.model = recording_model
        recording.config = merge(network.config, _PLAIN_LOSS)
        recording.teacher = None
        recording.kernels = Kernels(plain=True)
        jax.block_until_ready(jax.jit(recording.mean_loss)(self._weights, batch))
        jax.effects_barrier()
        return {name: calls for name, calls in outputs.items() if calls}

    @functools.cached_property
    def _network_without_noise(self) -> Any:
        """A copy of the run's network with all dropout and weight noise turned off."""
        from jaxmt.models.network import Network

        # A deferred network has the real one as `built`.
        network = getattr(self._engine.network, "built", self._engine.network)
        if not isinstance(network, Network):
            raise InputError(
                "only a single neural model has a loss, gradients and activations, and this is an "
                "ensemble or an n-gram model: load one neural run"
            )
        config = merge(network.config, dict.fromkeys(_NOISE_SETTINGS, 0))
        return type(network)(config, network.tokenizers)


def _record_calls(module: Any, outputs: list) -> None:
    """Make a Flax module append what it returns to `outputs`, at every call, even under `jit`."""
    import jax

    base = type(module)

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = base.__call__(self, *arguments, **keywords)
        jax.debug.callback(lambda x: outputs.append(jax.device_get(x)), result, ordered=True)
        return result

    # Python looks `__call__` up on the class, so this one module gets a subclass of its own.
    object.__setattr__(module, "__class__", type(base.__name__, (base,), {"__call__": call}))
