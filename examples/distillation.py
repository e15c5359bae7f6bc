"""Word-level distillation (Kim and Rush 2016): a small model learns a larger one's distributions.

jaxmt train --config=examples/distillation.py:teacher --workdir=runs/teacher
jaxmt sweep run --config=examples/distillation.py --config.train.teacher=runs/teacher
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def distil(
    forward: Callable, teacher: Callable, batch: Any, key: Array, share: float, temperature: float
) -> dict[str, Array]:
    """Return each sentence's usual loss and its divergence from the teacher, whose weight is
    `options.share`.

    Both distributions are softened by the temperature. The factor T² keeps the size of the gradient
    the same at any temperature (Hinton et al. 2015).
    """
    student = forward(batch, key)
    wanted = jax.nn.log_softmax(teacher(batch).log_probs / temperature)
    found = jax.nn.log_softmax(student.log_probs / temperature)
    divergence = jnp.sum(jnp.exp(wanted) * (wanted - found), axis=-1) * batch.target_mask
    return {
        "references": (1 - share) * student.loss,
        "teacher": share * temperature**2 * divergence.sum(axis=1),
    }


def get_config(variant: str = "student") -> dict:
    size = {"teacher": 96, "student": 32}[variant]
    return {
        "model": {"hidden_size": size, "embed_size": size, "num_layers": 1},
        "train": {"epochs": 3, "learning_rate": 0.01},
        "options": {"share": 0.5, "temperature": 1.0},
    }


def sweep(add: Callable) -> None:
    add("alone", {})
    add("distilled", {"train.objective": "plugin:distil"})
