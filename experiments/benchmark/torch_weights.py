"""jaxmt's weights in PyTorch's layout. It needs neither library."""

from typing import Any

import numpy as np


def lstm_layer(pattern: str, layer: dict[str, Any], *more_inputs: Any) -> dict[str, np.ndarray]:
    """`pattern` makes each parameter's name. The kernels of `more_inputs` follow the layer's own.
    PyTorch has two biases where jaxmt has one."""
    named = {
        "weight_ih": _gates(np.concatenate([layer["input"]["kernel"], *more_inputs])),
        "weight_hh": _gates(layer["recurrent"]["kernel"]),
        "bias_ih": _gates(layer["input"]["bias"]),
        "bias_hh": np.zeros_like(layer["input"]["bias"]),
    }
    return {pattern.format(name): value for name, value in named.items()}


def _gates(x: Any) -> np.ndarray:
    i, f, o, g = np.split(np.asarray(x).T, 4)
    return np.concatenate([i, f, g, o])
