"""One update, as a pure function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from jaxmt.config import plugins
from jaxmt.config.parts import DECOUPLED
from jaxmt.config.schema import Config
from jaxmt.metrics.translation import MAX_LOSS
from jaxmt.models.network import Network, Totals, Weights
from jaxmt.nn.scan import kernels
from jaxmt.runtime import precision
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import as_tree, by_module, by_name

Batch = Any  # arrays whose first axis is the row

# Random streams, folded into the seed's key.
INITIALISATION, DROPOUT = range(2)


class TrainState(NamedTuple):
    """Everything that one update passes to the next."""

    weights: Weights
    optimizer: optax.OptState
    carry: Any = ()  # a language model's state after each row's last window
    average: Any = ()  # of the weights, with train.average_after
    teacher: Any = ()  # the weights of train.teacher, which never change and are not saved
    unsound_updates: Any = 0  # how many there have been; a checkpoint has this in its progress

    @property
    def scored(self) -> Weights:
        """The weights that are scored and saved as the model: their average, if one is kept."""
        return self.average or self.weights

    def parts(self) -> tuple[Weights, Any]:
        """Return a checkpoint's two items: the scored weights, and all else that training needs."""
        return self.scored, (self.optimizer, self.carry, self.weights if self.average else ())

    @classmethod
    def from_parts(cls, scored: Weights, rest: Any) -> "TrainState":
        """Rebuild the state from a checkpoint's two items: the `scored` weights, which may be an
        average, and the `rest` (optimizer state, carried state, and the raw weights if
        averaged)."""
        optimizer, carry, weights = rest
        return cls(weights or scored, optimizer, carry, scored if weights else ())


class StepMetrics(NamedTuple):
    totals: Totals
    gradient_norm: Array  # before clipping
    module_norms: Array  # the same for each module, in the order of `by_module`
    sound: Array  # whether that norm is finite, and the batch's perplexity too


def random_key(seed: ArrayLike, stream: int) -> Array:
    """Return the seed's key for one of the random streams, `INITIALISATION` or `DROPOUT`."""
    return jax.random.fold_in(jax.random.key(seed), stream)


def make_optimizer(config: Config, rate: ArrayLike = 1.0) -> optax.GradientTransformation:
    """Return the Optax optimizer for this learning rate. The update calls this with its own
    argument, so that the learning rate is never compiled in as a constant."""
    given = {"learning_rate": rate, "weight_decay": config.train.weight_decay}
    optimizer = plugins.make(config, "train.optimizer", **given)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"{config.train.optimizer} must return an Optax optimizer")
    return optimizer


def first_state(network: Network, weights: Weights) -> TrainState:
    """Return the state before the first update, given the initial weights."""
    config = network.config
    average = jax.tree.map(jnp.copy, weights) if config.train.average_after else ()
    optimizer = make_optimizer(config, config.train.learning_rate)
    moments = optimizer.init(network.trained(weights))
    return TrainState(weights, moments, network.first_carry(), average, (), jnp.int32(0))


def make_step(
    network: Network,
    sum_over_devices: Callable[[Any], Any],
    steps_per_epoch: int = 1,
    cudnn_lstm: bool = False,
) -> Callable[..., tuple[TrainState, StepMetrics]]:
    """Return the pure function `update(state, batch, seed, step, learning_rate)`, which gives the
    next state and its metrics.

    `sum_over_devices` adds up a tree of arrays across the devices that share the batch.
    `steps_per_epoch` converts train.average_after into a step.
    """
    train = network.config.train
    scan_kernels = kernels.Kernels(train.unroll, cudnn_lstm, train.scan == "plain")

    def update(
        state: TrainState, batch: Batch, seed: Array, step: Array, learning_rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        key = jax.random.fold_in(random_key(seed, DROPOUT), step)
        trained = network.trained(state.weights)

        def with_frozen(changed: Weights) -> Weights:
            """Return all the weights, given new values for those that are trained."""
            return as_tree(by_name(state.weights) | by_name(changed), state.weights)

        def loss(trained: Weights, rows: Batch) -> tuple[Array, Totals]:
            return network.loss(with_frozen(trained), rows, key, state.carry, step, state.teacher)

        differentiate = functools.partial(jax.grad(loss, has_aux=True), trained)

        with precision.in_training(train.precision), kernels.using(scan_kernels):
            sums = _accumulate(differentiate, batch, train.accumulate)
        # Devices hold unequal numbers of tokens, so the sums come before the division.
        gradients, totals = sum_over_devices(sums)
        divisor = totals.tokens if train.normalize == "tokens" else totals.sentences
        squares = jax.tree.map(lambda gradient: jnp.sum(jnp.square(gradient)), gradients)
        norm = jnp.sqrt(sum(jax.tree.leaves(squares))) / divisor
        module_norms = jnp.sqrt(jnp.array(list(map(sum, by_module(squares).values())))) / divisor
        # Dividing and clipping make one factor, which spares two passes over every gradient.
        clipping = jnp.minimum(1.0, train.clip_norm / norm) if train.clip_norm else 1.0
        gradients = optax.tree.scale(clipping / divisor, gradients)
        if train.weight_decay and train.optimizer not in DECOUPLED:
            gradients = optax.tree.add_scale(gradients, train.weight_decay, trained)
        optimizer = make_optimizer(network.config, learning_rate)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, trained)
        sound = jnp.isfinite(norm) & (totals.negative_log_prob / totals.tokens < MAX_LOSS)
        # The loop learns of a divergence one update late, and must still find the weights that
        # were there before it.
        is_applied = sound & (state.unsound_updates <= train.skip_non_finite)
        if_applied = functools.partial(jax.tree.map, functools.partial(jnp.where, is_applied))
        weights = with_frozen(if_applied(optax.apply_updates(trained, updates), trained))
        carry = totals.carry
        if train.skip_non_finite:
            # After a skipped update a language model's carried state is zero, as in a new epoch.
            optimizer_state, carry = if_applied(
                (optimizer_state, carry), (state.optimizer, optax.tree.zeros_like(carry))
            )
        share = 1 / jnp.maximum(step - round(train.average_after * steps_per_epoch), 1)
        average = state.average and with_frozen(
            optax.incremental_update(*map(network.trained, (weights, state.average)), share)
        )
        metrics = StepMetrics(totals._replace(carry=()), norm, module_norms, sound)
        unsound = state.unsound_updates + (~sound).astype(jnp.int32)
        return TrainState(weights, optimizer_state, carry, average, state.teacher, unsound), metrics

    return update


def _accumulate(function: Callable[[Batch], Any], batch: Batch, parts: int) -> Any:
    """Split the batch's rows into `parts` micro-batches, and return the sum of `function` over
    them. They run one after another, so that only one's activations are in memory."""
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
