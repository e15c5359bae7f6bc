"""What `train.precision` asks of a device, and how that device then multiplies matrices.

Arrays are always float32. But unless it is told otherwise, JAX lets an accelerator round the
operands of a matrix multiplication: to TF32 (10 bits of mantissa) on a recent GPU, to bfloat16 (7)
on a TPU. "auto" leaves that choice to the device, and "float32" forbids the rounding.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxmt.runtime.errors import InputError

_JAX_NAMES = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}
# NVIDIA's GPUs have TF32 and bfloat16 from this compute capability on, which is Ampere's.
_AMPERE = 8


def in_training(precision: str) -> contextlib.AbstractContextManager:
    """Return a context in which matrix multiplications are traced with this `train.precision`."""
    if precision == "auto":
        return contextlib.nullcontext()
    return jax.default_matmul_precision(_JAX_NAMES[precision])


def for_scoring(program: Callable, precision: str) -> Callable:
    """Wrap a scoring or search function so that it multiplies in full float32 if `precision`, the
    value of train.precision, is "float32".

    Otherwise return it unchanged. "tf32" and "bfloat16" apply to training only, so that a run can
    score and translate on any device.
    """

    @functools.wraps(program)
    def in_float32(*arguments: Any) -> Any:
        with in_training(precision):
            return program(*arguments)

    return in_float32 if precision == "float32" else program


def matmul_format(precision: str, device: Any) -> str:
    """Return the number format in which the device multiplies matrices in training: usually
    "float32", "tf32" or "bfloat16". Refuse a precision that the device lacks."""
    if device.platform == "cpu":
        return "float32"
    formats = _rounded_formats(device)
    if precision in ("tf32", "bfloat16"):
        if formats is not None and precision not in formats:
            raise InputError(
                f"train.precision={precision} needs an NVIDIA GPU of the Ampere generation or later"
                f"{', or a TPU' if precision == 'bfloat16' else ''}, and this is a "
                f"{device.device_kind}: use auto or float32"
            )
        return precision
    # JAX_DEFAULT_MATMUL_PRECISION, or the calling program, may have changed JAX's default.
    asked = _JAX_NAMES.get(precision) or jax.config.values["jax_default_matmul_precision"]
    if asked in ("highest", "float32") or formats == ():
        return "float32"
    if asked in (None, "default", "bfloat16"):
        return formats[0] if formats else "the device's default"
    return "tf32" if asked in ("high", "tensorfloat32") and "tf32" in (formats or ()) else asked


def _rounded_formats(device: Any) -> tuple[str, ...] | None:
    """Return the device's reduced-precision formats, its default first, or None if they are
    unknown."""
    if device.platform == "tpu":
        return ("bfloat16",)
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if not generation.isdecimal():  # AMD's are names, such as gfx942
        return None
    return ("tf32", "bfloat16") if int(generation) >= _AMPERE else ()
