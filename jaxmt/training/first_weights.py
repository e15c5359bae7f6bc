"""The weights that a run starts from: another run's, a pretrained model's, or random ones."""

from collections.abc import Callable

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.models.costs import named_shapes
from jaxmt.models.network import Network, Weights
from jaxmt.models.pretrained import models as pretrained
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.store.run_folder import RunFolder


def first_weights(
    config: Config, network: Network, draw: Callable[[], Weights] | None = None
) -> Weights:
    """`draw` gives random weights, for the parts that no trained model brings. A run that takes no
    update has none."""
    shapes = named_shapes(network.own_shapes)
    if config.train.init_from:
        given = _of_parent(RunFolder(config.train.init_from), shapes)
    elif config.model.pretrained:
        given = pretrained.weights(config, shapes)
    else:
        assert draw
        return draw()
    if new := shapes.keys() - given.keys():
        if not draw:
            raise InputError(f"{_lacks(min(new))}, and with train.epochs=0 it would stay random")
        if stuck := new & network.frozen:
            part = min(stuck).split(".")[-3]
            raise InputError(
                f"{_lacks(min(stuck))}, and being frozen it would stay random: let it train, as "
                f"with train.freeze=-*.{part}.*"
            )
        given = by_name(draw()) | given
    adapters = [x for x in named_shapes(network.weight_shapes).items() if lora.is_adapter(x[0])]
    return as_tree(given | lora.initial(adapters, config.seed), network.weight_shapes)


def _lacks(name: str) -> str:
    return f"model.pretrained has no weight for {name}"


def _of_parent(parent: RunFolder, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    stored = parent.checkpoints.weights(parent.checkpoints.find("best"))
    arrays = {name: array.read() for name, array in stored.items()}
    weights = lora.merged(arrays, parent.config().train.lora.alpha)
    if {name: x.shape for name, x in weights.items()} != shapes:
        raise InputError(f"the weights of {parent.path} do not fit this model")
    return weights
