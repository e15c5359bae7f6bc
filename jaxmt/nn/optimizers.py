"""jaxmt's own optimizers. Like a user's, each takes the rate and gives a whole Optax optimizer."""

import optax
from optax import GradientTransformation as Optimizer


def adam(learning_rate: float, adam_beta2: float, adam_epsilon: float) -> Optimizer:
    return optax.adam(learning_rate, b2=adam_beta2, eps=adam_epsilon)


def sgd(learning_rate: float) -> Optimizer:
    return optax.sgd(learning_rate)


def adadelta(learning_rate: float) -> Optimizer:
    return optax.chain(optax.scale_by_adadelta(rho=0.95, eps=1e-6), optax.sgd(learning_rate))


def rmsprop(learning_rate: float, adam_beta2: float, adam_epsilon: float) -> Optimizer:
    """Adam with no momentum."""
    scale = optax.scale_by_rms(adam_beta2, adam_epsilon, eps_in_sqrt=False, bias_correction=True)
    return optax.chain(scale, optax.sgd(learning_rate))
