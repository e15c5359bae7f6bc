"""One update, as a pure function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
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
    return optax.chain(
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        optax.scale_by_adam() if train.optimizer == "adam" else optax.identity(),
    )


def make_step(task: TranslationTask, sum_over_devices: Callable[[Any], Any]) -> Callable:
    train = task.config.train
    optimizer = make_optimizer(train)

    def update(
        state: TrainState, batch: Batch, seed: Array, step: Array, learning_rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.fold_in(random_key(seed, DROPOUT), step)
        gradients, totals = jax.grad(task.loss, has_aux=True)(state.weights, batch, key)
        # Devices hold unequal numbers of tokens, so the sums come before the division.
        gradients, totals = sum_over_devices((gradients, totals))
        divisor = totals.tokens if train.normalize == "tokens" else totals.sentences
        gradients = optax.tree.scale(1 / divisor, gradients)
        direction, optimizer_state = optimizer.update(gradients, state.optimizer)
        weights = optax.tree.add_scale(state.weights, -learning_rate, direction)
        return TrainState(weights, optimizer_state), StepMetrics(totals, optax.tree.norm(gradients))

    return update
