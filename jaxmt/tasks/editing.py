"""Running a module that the user has edited in place of the one that a run stored."""

from typing import Any

import jax
from flax import nnx

from jaxmt.models.network import Network, Weights, named_shapes
from jaxmt.runtime.errors import InputError


def single_network(engine: Any) -> Network:
    """Return the engine's network, and refuse an ensemble or an n-gram model."""
    network = getattr(engine.network, "built", engine.network)  # A deferred one is built now.
    if not isinstance(network, Network):
        raise InputError(
            "only a single neural model can be edited or looked into, and this is an ensemble or "
            "an n-gram model: load one neural run"
        )
    return network


def network_for(network: Network, model: Any) -> tuple[Network, Weights]:
    """Return a network that runs the edited `model`, and its weights. It is the given network
    itself if only the values of weights were changed."""
    if not isinstance(model, type(network.model(network.module_shapes))):
        raise InputError(
            f"give an edited copy of the attribute `model`, not a {type(model).__name__}"
        )
    graph, state = nnx.split(model)
    weights = nnx.to_pure_dict(state)
    shapes, original_shapes = named_shapes(weights), named_shapes(network.module_shapes)
    for name in shapes.keys() & original_shapes.keys():
        if name.endswith("embedder.embedding") and shapes[name][0] != original_shapes[name][0]:
            raise InputError(
                f"{name} has {shapes[name][0]:,} rows, but this run's vocabulary has "
                f"{original_shapes[name][0]:,} tokens: edit this run's own `model`"
            )
    if graph == network.graph and shapes == original_shapes:
        return network, weights
    return network.with_graph(graph, weights), weights


def engine_for(engine: Any, model: Any) -> tuple[Any, Weights]:
    """Return an engine that runs the edited `model`, and its weights. If only the values of weights
    were changed, it is the given engine, so that nothing is compiled again."""
    original = single_network(engine)
    network, weights = network_for(original, model)
    if network is not original:
        # A multilingual engine's tokenizers have the tag of its target language.
        network.tokenizers = getattr(engine, "tokenizers", network.tokenizers)
        engine = type(engine)(network, engine.devices)
    return engine, jax.device_put(weights)
