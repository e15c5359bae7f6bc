"""What the tasks share in working out a model's size and arithmetic without running it."""

from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxmt.system.weights import by_name

# Vectors of the hidden size that an update keeps per layer and position, gradients included.
KEPT_VECTORS = 14
BYTES = 4
# Assumed for character models: a spelling's length, and the share of words that are worked out.
LETTERS, UNKNOWN_SHARE, DISTINCT_SHARE = 10, 0.05, 0.4


class Cost(NamedTuple):
    """None is unknown."""

    parameters: Any = None
    memory_bytes: Any = None  # on a device that has the whole of the longest batch
    flops_per_update: Any = None  # of real tokens, without padding


def named_shapes(weights: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in by_name(weights).items()}


def optimizer_copies(train: ConfigDict) -> int:
    """Of the weights: themselves, their gradient, and what training keeps beside them. A plugin
    optimizer is taken to keep as much as Adam."""
    moments = {"sgd": 0, "adafactor": 0, "rmsprop": 1}.get(train.optimizer, 2)
    moments = 0 if train.lora.rank else moments  # only the adapters have them
    return 2 + moments + bool(train.average_after) + (train.accumulate > 1)
