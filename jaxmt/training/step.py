"""One update, as a pure function."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxmt.data.batches import Batch
from jaxmt.tasks.translation import Totals, TranslationTask, Weights

# Random streams, folded into the seed's key.
INITIALISATION, DROPOUT = range(2)


class TrainState(NamedTuple):
    weights: Weights
    optimizer: Any


class StepMetrics(NamedTuple):
    totals: Totals
    gradient_norm: Array  # before clipping


def random_key(seed: Any, stream: int) -> Array:
    return jax.random.fold_in(jax.random.key(seed), stream)


def make_optimizer(train: ConfigDict) -> optax.GradientTransformation:
    """The direction of an update. The step scales it, so no rate is compiled in."""
    if train.optimizer == "adam":
        return optax.scale_by_adam(b2=train.adam_beta2, eps=train.adam_epsilon)
    if train.optimizer == "adadelta":
        return optax.scale_by_adadelta(rho=0.95, eps=1e-6)
    return optax.identity()


def make_step(task: TranslationTask, sum_over_devices: Callable[[Any], Any]) -> Callable:
    train = task.config.train
    optimizer = make_optimizer(train)

    def update(
        state: TrainState, batch: Batch, seed: Array, step: Array, learning_rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.fold_in(random_key(seed, DROPOUT), step)

        def differentiate(rows: Batch) -> tuple[Weights, Totals]:
            return jax.grad(task.loss, has_aux=True)(state.weights, rows, key)

        with _precision(train.precision):
            sums = _accumulate(differentiate, batch, train.accumulate)
        # Devices hold unequal numbers of tokens, so the sums come before the division.
        gradients, totals = sum_over_devices(sums)
        divisor = totals.tokens if train.normalize == "tokens" else totals.sentences
        norm = optax.tree.norm(gradients) / divisor
        # Dividing and clipping make one factor, which spares two passes over every gradient.
        clipping = jnp.minimum(1.0, train.clip_norm / norm) if train.clip_norm else 1.0
        gradients = optax.tree.scale(clipping / divisor, gradients)
        direction, optimizer_state = optimizer.update(gradients, state.optimizer)
        weights = optax.tree.add_scale(state.weights, -learning_rate, direction)
        return TrainState(weights, optimizer_state), StepMetrics(totals, norm)

    return update


def _precision(name: str) -> contextlib.AbstractContextManager:
    """With bfloat16, every matrix product rounds its operands to it and sums in float32."""
    if name == "bfloat16":
        return jax.default_matmul_precision("BF16_BF16_F32")
    return contextlib.nullcontext()


def _accumulate(function: Callable[[Batch], Any], batch: Batch, parts: int) -> Any:
    """The sum of `function` over the batch's rows, in that many parts, one after another."""
    if parts == 1:
        return function(batch)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, -len(x) % parts)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(parts, -1, *x.shape[1:])

    function, batch = jax.jit(function, inline=True), jax.tree.map(split, batch)
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], batch))
    return jax.lax.scan(
        lambda total, part: (optax.tree.add(total, function(part)), None),
        optax.tree.zeros_like(shapes),
        batch,
    )[0]
