"""What all the models that `load` returns have in common: ways to look inside them from Python.

JAX and Flax are imported only where they are needed. A command with stored programs does without
Flax, and one that only refuses its input does without either.
"""

import copy
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits

if TYPE_CHECKING:
    import jax

PathLike = str | os.PathLike[str]
PluginFiles = PathLike | Sequence[PathLike] | None

MAX_ENSEMBLE_SIZE = 64


class OpenedModel:
    """The base of `Translator`, `LanguageModel` and `PluginModel`.

    `loss`, `gradients` and `activations` take what the subclass's `batch` method returns. They need
    a single neural model, so an ensemble or an n-gram model raises `InputError`.
    """

    has_edited_weights = False  # True for a result of `with_model`

    def __init__(self, engine: Any, weights: Any, step: int, run: RunFolder | None) -> None:
        """`run` is the folder that the weights come from, or None for an ARPA file."""
        self._engine, self._weights, self.step, self._folder = engine, weights, step, run

    @property
    def model(self) -> Any:
        """A new Flax NNX module with the run's weights.

        To run a changed module, pass it to `with_model`. Its weights' names are stable, and its
        methods are internal. An ensemble's module has one for each run in its `members`. An n-gram
        model has no module, and gives None.
        """
        return self._engine.network.model(self._weights)

    def with_model(self, model: Any) -> Self:
        """Return a copy of this object whose methods all use `model`, an edited `self.model`.

        You may change the values of its weights, which needs no compilation, or replace its
        modules and attributes. Later edits do not affect the copy.
        """
        from jaxmt.tasks.editing import engine_for

        edited = copy.copy(self)
        edited.has_edited_weights = True
        edited._engine, edited._weights = engine_for(self._engine, model)
        vars(edited).pop("_network_without_noise", None)
        return edited

    def as_stored(self) -> tuple[RunFolder, dict[str, np.ndarray]]:
        """Return the run's folder, and this model's weights by name with any LoRA adapters merged,
        for `export`. It is not public API.

        :meta private:
        """
        from flax import nnx

        from jaxmt.runtime.weights import by_name

        if self._network_without_noise.is_edited:
            raise InputError(
                "an export holds weights and no code, so only a model whose modules and shapes are "
                "unchanged can be exported; to change a weight, assign to `weight[...]`"
            )
        assert self._folder
        weights = by_name(nnx.to_pure_dict(nnx.state(self.model)))
        return self._folder, {name: np.asarray(weight) for name, weight in weights.items()}

    def loss(self, batch: Any, model: Any = None) -> "jax.Array":
        """Return the scalar that training minimises on this batch, but without dropout.

        It is the run's objective with label smoothing and any loss terms, divided as
        `train.normalize` says. A function of yours is given this checkpoint's step.

        Args:
            batch: What the `batch` method returned.
            model: A changed copy of `self.model`, to use instead of the run's weights. The loss can
                be differentiated with `nnx.grad(lambda model: opened.loss(batch, model))`.
        """
        from jaxmt.tasks.editing import network_for

        network, weights = self._network_without_noise, self._weights
        if model is not None:
            network, weights = network_for(network, model)
        return network.mean_loss(weights, batch, self.step)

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
        from jaxmt.models import recording

        network, outputs = self._network_without_noise, dict[str, list[Any]]()
        for name, x in recording.record(
            network, self._weights, batch, lambda *_: recording.outputs
        ):
            outputs.setdefault(name, []).append(x)
        return outputs

    @functools.cached_property
    def _network_without_noise(self) -> Any:
        """A copy of the run's network with all dropout and weight noise turned off."""
        from jaxmt.tasks.editing import single_network

        return single_network(self._engine).without_noise()
