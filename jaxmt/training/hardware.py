"""What a run's settings ask of its devices, checked before the run is begun."""

import logging
import os
import re

import jax

from jaxmt.config.schema import TrainConfig
from jaxmt.runtime import precision
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError

_DETERMINISTIC = "--xla_gpu_deterministic_ops"

log = logging.getLogger(__name__)


def check(train: TrainConfig, devices: Devices, seeds: int) -> None:
    """Refuse what these devices cannot do, and warn of settings that they ignore. `seeds` is the
    number of runs that train together."""
    platform = jax.default_backend()
    if platform == "cpu" and train.precision in ("tf32", "bfloat16"):
        log.warning("train.precision is for accelerators: a CPU multiplies in float32")
    if train.cudnn_lstm and not uses_cudnn(train, seeds):
        log.warning("train.cudnn_lstm is ignored: it needs an NVIDIA GPU, and one seed at a time")
    # `pmap` takes no options for the compiler, and XLA reads its flags only as a process starts.
    flagged = re.search(rf"{_DETERMINISTIC}(=true|=1)?(\s|$)", os.environ.get("XLA_FLAGS", ""))
    if train.deterministic and platform == "gpu" and devices.count > 1 and not flagged:
        raise InputError(
            f"on several GPUs, train.deterministic needs XLA_FLAGS={_DETERMINISTIC}=true in the "
            "environment"
        )


def products(train: TrainConfig) -> str:
    """Return the precision in which this host's devices will multiply matrices, such as "tf32"."""
    return precision.matmul_format(train.precision, jax.local_devices()[0])


def uses_cudnn(train: TrainConfig, seeds: int) -> bool:
    """Return True if cuDNN's LSTM is asked for and can run: on an NVIDIA GPU, for one seed."""
    is_nvidia = "cuda" in jax.local_devices()[0].client.platform_version.lower()
    return train.cudnn_lstm and is_nvidia and seeds == 1
