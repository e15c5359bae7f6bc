"""Low-rank adaptation (Hu et al. 2022): W + (α / r) A B, of which only A and B are trained.

The adapters are separate weights, "lora.NAME.down" and "lora.NAME.up" for the matrix NAME. They are
added to it before the model is put together, so any part can have them. This module needs no JAX.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

KEY = "lora"


def pair(matrix: str) -> tuple[str, str]:
    """Return the weight names of the two LoRA adapters of the named matrix: A ("down") and B
    ("up")."""
    return f"{KEY}.{matrix}.down", f"{KEY}.{matrix}.up"


def shapes(matrices: Mapping[str, tuple[int, ...]], rank: int) -> dict[str, tuple[int, int]]:
    """Return the adapters' shapes by name, given the shapes of the matrices to adapt."""
    found: dict[str, tuple[int, int]] = {}
    for name, (inputs, outputs) in matrices.items():
        found |= zip(pair(name), [(inputs, rank), (rank, outputs)], strict=True)
    return found


def is_adapter(name: str) -> bool:
    """Return True if the weight with this dotted name is a LoRA adapter."""
    return name.startswith(f"{KEY}.")


def initial(shapes: Iterable[tuple[str, tuple[int, ...]]], seed: int) -> dict[str, np.ndarray]:
    """Return the adapters' initial values by name. A is uniform in ±1/√inputs and B is zero, so
    training starts from the given model."""
    random = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes:
        if name.endswith(".down"):
            weights[name] = (random.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32)
        else:
            weights[name] = np.zeros(shape, np.float32)
    return weights


def merged(weights: Mapping[str, Any], alpha: float) -> dict[str, Any]:
    """Return the weights by name, with each adapted matrix W replaced by W + (alpha / rank) A B.
    The adapters A and B are left out of the result."""

    def adapted(name: str) -> Any:
        down, up = map(weights.get, pair(name))
        return weights[name] if down is None else weights[name] + alpha / down.shape[1] * down @ up

    return {name: adapted(name) for name in weights if not is_adapter(name)}
