"""What every task has: a model built from a config, as pure functions of its weights."""

from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike
from ml_collections import ConfigDict

from jaxmt import devices
from jaxmt.config.plugins import load_parts
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.language_model import DecoderOnly
from jaxmt.runs.run_folder import Tokenizers

Weights = dict[str, Any]
Model = TypeVar("Model", EncoderDecoder, DecoderOnly)


class Totals(NamedTuple):
    """Sums over a batch, which can be summed again over devices or a batch's parts."""

    negative_log_prob: Array
    tokens: Array
    sentences: Array  # or rows of a stream
    carry: Any = ()  # the state that each row leaves, with zeros for the rows of other parts


class Task(Generic[Model]):
    def __init__(self, config: ConfigDict, tokenizers: Tokenizers) -> None:
        self.config = config
        self.tokenizers = tokenizers
        self._plugins = load_parts(config)
        self._graph: nnx.GraphDef[Model]
        self._graph, state = nnx.split(nnx.eval_shape(lambda: self._build(nnx.Rngs(0))))
        self.weight_shapes: Weights = nnx.to_pure_dict(state)

    def _build(self, rngs: nnx.Rngs) -> Model:
        raise NotImplementedError

    def model(self, weights: Weights) -> Model:
        return nnx.merge(self._graph, weights)

    def initial_weights(self, key: Array, target_counts: ArrayLike) -> Weights:
        """Each part's own initialisation or, as in the papers, one rule for all."""
        rule, limit = self.config.model.init, self.config.model.init_range

        def initialise(key: Array, target_counts: Array) -> Weights:
            rngs = nnx.Rngs(key)
            if rule == "glorot":
                model = self._build(rngs)
                model.output.start_from_unigram(target_counts)
                return nnx.to_pure_dict(nnx.state(model))

            def draw(path: Any, like: Any) -> Array:
                *_, module, name = (str(part.key) for part in path)
                if module == "norm":
                    return jnp.full(like.shape, float(name == "scale"))
                if rule == "uniform":
                    return rngs.uniform(like.shape, like.dtype, -limit, limit)
                if name == "bias":
                    return jnp.zeros(like.shape)
                if module.startswith("recurrent"):
                    size, gates = like.shape[0], like.shape[1] // like.shape[0]
                    return jnp.hstack(list(rngs.orthogonal(size, (gates,))))
                return limit * rngs.normal(like.shape)

            return jax.tree.map_with_path(draw, self.weight_shapes)

        return devices.jit(initialise)(key, target_counts)

    def first_carry(self) -> Any:
        """What one update hands to the next, besides the weights."""
        return ()

    def loss(
        self, weights: Weights, batch: Any, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        """The summed training loss. Each row's dropout follows from `key` and its number."""
        raise NotImplementedError
