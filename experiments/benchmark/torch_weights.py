"""Converting jaxmt's LSTM weights to PyTorch's layout, with NumPy alone."""

from typing import Any

import numpy as np


def lstm_layer(pattern: str, layer: dict[str, Any], *more_inputs: Any) -> dict[str, np.ndarray]:
    """Return the weights of one LSTM layer by their names in PyTorch.

    `pattern` gives each full name, as in "encoder.{}_l0". `more_inputs` are kernels for further
    inputs, which follow the layer's own. PyTorch has two biases where jaxmt has one, so the second
    is zero.
    """
    named = {
        "weight_ih": _reorder_gates(np.concatenate([layer["input"]["kernel"], *more_inputs])),
        "weight_hh": _reorder_gates(layer["recurrent"]["kernel"]),
        "bias_ih": _reorder_gates(layer["input"]["bias"]),
        "bias_hh": np.zeros_like(layer["input"]["bias"]),
    }
    return {pattern.format(name): value for name, value in named.items()}


def _reorder_gates(x: Any) -> np.ndarray:
    """Return the array transposed, with jaxmt's gates (i, f, o, g) in PyTorch's order."""
    i, f, o, g = np.split(np.asarray(x).T, 4)
    return np.concatenate([i, f, g, o])
