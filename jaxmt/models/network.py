"""A model that is built from a config, and its loss, as pure functions of its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.data.batches import make_batch
from jaxmt.models import trainable
from jaxmt.models.costs import named_shapes
from jaxmt.models.identity import identity
from jaxmt.models.vocabularies import with_plugin
from jaxmt.nn import lora
from jaxmt.nn.layers import expect
from jaxmt.nn.scan import kernels
from jaxmt.runtime import precision
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import Program, is_small
from jaxmt.runtime.weights import as_tree, by_name, dotted
from jaxmt.store.metrics_log import KEYS
from jaxmt.store.run_folder import Tokenizers

Weights = dict[str, Any]


class Totals(NamedTuple):
    """Sums over a batch, which can be summed again over devices or a batch's parts."""

    negative_log_prob: Array
    tokens: Array
    sentences: Array  # or rows of a stream
    carry: Any = ()  # the state that each row leaves, with zeros for the rows of other parts
    terms: Any = ()  # train.loss_term's, by name


def row_keys(key: Array, rows: Array) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, rows)


class Network:
    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        self.config, self.tokenizers = config, with_plugin(config, tokenizers)
        self.kernels = kernels.Kernels(plain=config.train.scan == "plain")
        plugins.check(config, [key for key in plugins.in_use(config) if key.startswith("model.")])
        self._graph, state = nnx.split(nnx.eval_shape(lambda: self._build(nnx.Rngs(0))))
        self.own_shapes: Weights = nnx.to_pure_dict(state)
        self.weight_shapes = self.own_shapes
        if adapters := trainable.adapters(config, named_shapes(self.own_shapes)):
            like = {
                name.removeprefix(f"{lora.KEY}."): jax.ShapeDtypeStruct(shape, jnp.float32)
                for name, shape in adapters.items()
            }
            self.weight_shapes = self.own_shapes | {lora.KEY: like}
        self.frozen = trainable.frozen(config, by_name(self.weight_shapes))

    @functools.cached_property
    def identity(self) -> str | None:
        return identity(self.config, self.tokenizers)

    def _build(self, rngs: nnx.Rngs) -> Any:
        raise NotImplementedError

    def _start_output(self, model: Any, target_counts: Array) -> None:
        """With model.init=glorot, an untrained model predicts each word by its frequency."""
        model.output.start_from_unigram(target_counts)

    def model(self, weights: Weights) -> Any:
        if self.config.train.lora.rank:
            merged = lora.merged(by_name(weights), self.config.train.lora.alpha)
            weights = as_tree(merged, self.own_shapes)
        return nnx.merge(self._graph, weights)

    def trained(self, weights: Weights) -> Weights:
        """With None in place of those that are frozen."""
        return jax.tree.map_with_path(lambda k, x: None if dotted(k) in self.frozen else x, weights)

    def initial_weights(self, key: Array, target_counts: ArrayLike) -> Weights:
        """Each part's own initialisation or, as in the papers, one rule for all. No adapters."""
        rule, limit = self.config.model.init, self.config.model.init_range

        def initialise(key: Array, target_counts: Array) -> Weights:
            rngs = nnx.Rngs(key)
            if rule == "glorot":
                model = self._build(rngs)
                self._start_output(model, target_counts)
                return nnx.to_pure_dict(nnx.state(model))

            def draw(path: Any, like: Any) -> Array:
                *_, module, name = "", *(str(part.key) for part in path)
                if module in ("norm", "query_norm", "key_norm"):
                    return jnp.full(like.shape, float(name == "scale"))
                if rule == "uniform":
                    return rngs.uniform(like.shape, like.dtype, -limit, limit)
                if name == "bias":
                    return jnp.zeros(like.shape)
                if module.startswith("recurrent"):
                    size, gates = like.shape[0], like.shape[1] // like.shape[0]
                    return jnp.hstack(list(rngs.orthogonal(size, (gates,))))
                return limit * rngs.normal(like.shape)

            return jax.tree.map_with_path(draw, self.own_shapes)

        identity, small = (
            self.identity and (self.identity, "initialise"),
            is_small(self.weight_shapes),
        )
        return Program(initialise, identity=identity, small=small, once=True)(key, target_counts)

    def first_carry(self, rows: int = 0) -> Any:
        """What one update hands to the next, besides the weights."""
        return ()

    def loss(
        self, weights: Weights, batch: Any, key: Array, carry: Any = ()
    ) -> tuple[Array, Totals]:
        """The summed training loss. Each row's dropout follows from `key` and its number."""
        raise NotImplementedError

    def _terms(self, real: Array, **offered: Any) -> dict[str, Array]:
        """train.loss_term's sums over the batch, by name. `real` marks the targets' tokens."""
        if (name := self.config.train.loss_term) == "none":
            return {}
        found = plugins.make(self.config, "train.loss_term", target_mask=real, **offered)
        named = found if isinstance(found, dict) else {name.removeprefix(PLUGIN): found}
        for key, values in named.items():
            expect(values, f"the loss term {key}", batch=len(real))
            if key in KEYS:
                raise InputError(f"jaxmt logs a figure called {key}: rename the loss term")
        return {key: jnp.sum(jnp.where(real[:, 0], x, 0)) for key, x in named.items()}

    def mean_loss(self, weights: Weights, batch: Any) -> Array:
        """Of one batch on its own, divided as train.normalize says."""
        batch, carry = jax.tree.map(jnp.asarray, batch), self.first_carry(len(batch.row))
        loss, totals = self.for_scoring(self.loss)(weights, batch, jax.random.key(0), carry)
        return loss / getattr(totals, self.config.train.normalize)

    def batch(self, sources: Sequence[str], targets: Sequence[str]) -> Any:
        """Tokenised pairs, padded to the longest."""
        if len(sources) != len(targets) or not sources or not all(map(str.strip, sources)):
            raise InputError("a batch needs as many targets as sources, and no blank source")
        source, target = self.tokenizers
        ids = list(map(source.array, sources)), list(map(target.array, targets))
        widths = max(map(len, ids[0])), max(map(len, ids[1])) + 1
        return make_batch(*ids, len(sources), widths, (source.depth, target.depth))

    def for_scoring(self, program: Callable) -> Callable:
        """`program`, traced with this run's precision and kind of scan."""

        @functools.wraps(program)
        def traced(*arguments: Any) -> Any:
            with kernels.using(self.kernels):
                return program(*arguments)

        return precision.for_scoring(traced, self.config.train.precision)
