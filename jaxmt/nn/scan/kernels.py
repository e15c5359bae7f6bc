"""How the loops over time are run. The choice changes results only by rounding, so it
belongs to the program that is being traced, and not to the model."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple


class Kernels(NamedTuple):
    """The options for running loops over time."""

    unroll: int = 7  # the steps in one iteration of a loop, since an accelerator pays for each
    cudnn_lstm: bool = False  # whether cuDNN runs an encoder's LSTM layers
    plain: bool = False  # whether every loop is `lax.scan` as it is


_CHOSEN = contextvars.ContextVar("kernels", default=Kernels())  # noqa: B039


def chosen() -> Kernels:
    """Return the options for recurrent loops that the enclosing `using` block has set, or the
    defaults."""
    return _CHOSEN.get()


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """Within this context, recurrent loops are traced with these options, such as unrolling or
    cuDNN."""
    token = _CHOSEN.set(kernels)
    try:
        yield
    finally:
        _CHOSEN.reset(token)
