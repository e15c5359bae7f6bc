"""What the tasks share in working out a model's size and arithmetic without running it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxmt.config.schema import TrainConfig
from jaxmt.runtime.weights import by_name

if TYPE_CHECKING:
    from jaxmt.models.network import Network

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
    trained_parameters: Any = None  # those that are not frozen


def named_shapes(weights: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape for name, leaf in by_name(weights).items()}


def parameter_counts(network: "Network") -> tuple[int, int]:
    """Its parameters, and those of them that train."""
    sizes = {name: math.prod(x) for name, x in named_shapes(network.weight_shapes).items()}
    return sum(sizes.values()), sum(x for name, x in sizes.items() if name not in network.frozen)


def saved_floats(train: TrainConfig, parameters: int, trained: int) -> int:
    """In a checkpoint. A plugin optimizer is taken to keep as much as Adam."""
    moments = {"sgd": 0, "adafactor": 0, "rmsprop": 1}.get(train.optimizer, 2)
    return (1 + bool(train.average_after)) * parameters + moments * trained


def state_floats(train: TrainConfig, parameters: int, trained: int) -> int:
    """What an update holds whatever its batch: a checkpoint's contents, and the gradients."""
    return saved_floats(train, parameters, trained) + (1 + (train.accumulate > 1)) * trained
