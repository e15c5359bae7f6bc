"""The built-in optimizers. Like a user's, each takes the learning rate and returns an Optax one."""

from typing import Any

import jax
import optax
from optax import GradientTransformation as Optimizer

from jaxmt.runtime.weights import dotted

# The root mean square of Muon's updates. It is about Adam's, so one learning rate suits both
# (Liu et al. 2025).
MUON_RMS = 0.2


def adam(learning_rate: float, adam_beta2: float, adam_epsilon: float) -> Optimizer:
    return optax.adam(learning_rate, b2=adam_beta2, eps=adam_epsilon)


def sgd(learning_rate: float) -> Optimizer:
    return optax.sgd(learning_rate)


def adadelta(learning_rate: float) -> Optimizer:
    return optax.chain(optax.scale_by_adadelta(rho=0.95, eps=1e-6), optax.sgd(learning_rate))


def rmsprop(learning_rate: float, adam_beta2: float, adam_epsilon: float) -> Optimizer:
    """Return RMSProp in the form of Adam without momentum."""
    scale = optax.scale_by_rms(adam_beta2, adam_epsilon, eps_in_sqrt=False, bias_correction=True)
    return optax.chain(scale, optax.sgd(learning_rate))


def adamw(
    learning_rate: float, adam_beta2: float, adam_epsilon: float, weight_decay: float
) -> Optimizer:
    """Return Adam with decoupled weight decay, which spares biases and norms' scales."""
    return optax.adamw(
        learning_rate, b2=adam_beta2, eps=adam_epsilon, weight_decay=weight_decay, mask=_decay_mask
    )


def adafactor(learning_rate: float, weight_decay: float) -> Optimizer:
    """Return Adafactor, whose learning rate is relative to each weight array's root mean square."""
    decay = learning_rate * weight_decay
    return optax.adafactor(learning_rate, weight_decay_rate=decay, weight_decay_mask=_decay_mask)


def muon(
    learning_rate: float, adam_beta2: float, adam_epsilon: float, weight_decay: float
) -> Optimizer:
    """Return Muon for the hidden layers' matrices, with AdamW for the embeddings, the output layer
    and all other weights."""

    def kind(path: Any, x: Any) -> str:
        name = dotted(path)
        is_hidden = x.ndim == 2 and "kernel" in name.split(".") and not name.startswith("output.")
        return "muon" if is_hidden else "adamw"

    for_matrices = optax.contrib.muon(
        learning_rate, weight_decay=weight_decay, consistent_rms=MUON_RMS
    )
    optimizers = {
        "muon": for_matrices,
        "adamw": adamw(learning_rate, adam_beta2, adam_epsilon, weight_decay),
    }
    return optax.partition(optimizers, lambda weights: jax.tree.map_with_path(kind, weights))


def _decay_mask(weights: Any) -> Any:
    """Return True for each weight that decays, which leaves out biases and norms' scales."""
    return jax.tree.map(lambda x: x.ndim > 1, weights)
