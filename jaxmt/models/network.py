"""A model that is built from a config, and its loss, as pure functions of its weights."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from jaxmt.config import plugins
from jaxmt.config.merging import merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.config.settings import teacher_of
from jaxmt.data.batches import Batch, make_batch
from jaxmt.models import weight_rules
from jaxmt.models.architecture import program_identity
from jaxmt.models.passes import Pass, Passes, joined, row_keys, summed_terms, views
from jaxmt.models.vocabularies import with_plugin
from jaxmt.nn import lora
from jaxmt.nn.layers import ids_of
from jaxmt.nn.scan import kernels
from jaxmt.nn.transformer.plugged import collect_losses
from jaxmt.nn.transformer.sublayers import record_attention
from jaxmt.runtime import precision
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import Program, is_small
from jaxmt.runtime.weights import as_tree, by_name, dotted
from jaxmt.store.run_folder import RunFolder, Tokenizers

Weights = dict[str, Any]  # a tree of arrays, nested as the model's modules are
Shapes = dict[str, tuple[int, ...]]  # by each weight's dotted name

# This is folded into an update's key, so that an objective's own draws differ from the dropout's.
USER_DRAWS = 2**31 - 1


class Totals(NamedTuple):
    """Sums over a batch, which can be added up over devices or over the slices of a batch."""

    negative_log_prob: Array
    tokens: Array
    sentences: Array  # or rows, for a language model
    carry: Any = ()  # each row's last recurrent state, with zeros for the rows of other slices
    terms: Any = ()  # the sums of the user's objective and loss terms, by name


class Teacher(NamedTuple):
    """The trained model that an objective learns from. Its weights are read only on demand."""

    network: "Network"
    read_weights: Callable[[], Weights]


def named_shapes(weights: Weights) -> Shapes:
    """Return the shape of every weight, by its dotted name."""
    return {name: weight.shape for name, weight in by_name(weights).items()}


class Network:
    """A model's structure and its training loss. It holds no weights: every method is given them.

    Each task's subclass defines `_build` and `_run`. Making a network allocates no arrays.

    Attributes:
        graph: The structure of the Flax module, without its weights.
        has_noise: Whether a pass that is given a key draws dropout and weight noise from it.
        is_edited: Whether the structure is the user's own, and not the one that the config gives.
        module_shapes: The shapes and types of the model's weights, without LoRA's adapters.
        weight_shapes: The same for all that a checkpoint holds, the adapters included.
        frozen: The dotted names of the weights that do not train.
    """

    has_noise, is_edited = True, False

    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        """Work out the weights' shapes and which of them are frozen, without allocating any. Refuse
        a plugin, or a pattern of train.freeze or train.lora.targets, that does not fit the
        model."""
        self.config, self.tokenizers = config, with_plugin(config, tokenizers)
        self.kernels = kernels.Kernels(plain=config.train.scan == "plain")
        plugins.check(config, [key for key in plugins.in_use(config) if key.startswith("model.")])
        self.graph, state = nnx.split(nnx.eval_shape(lambda: self._build(nnx.Rngs(0))))
        self.module_shapes: Weights = nnx.to_pure_dict(state)
        self.weight_shapes = self.module_shapes
        if adapter_shapes := weight_rules.adapter_shapes(config, named_shapes(self.module_shapes)):
            adapters = {
                name.removeprefix(f"{lora.KEY}."): jax.ShapeDtypeStruct(shape, jnp.float32)
                for name, shape in adapter_shapes.items()
            }
            self.weight_shapes = self.module_shapes | {lora.KEY: adapters}
        self.frozen = weight_rules.frozen_names(config, by_name(self.weight_shapes))

    def _build(self, rngs: nnx.Rngs) -> Any:
        """Return the model as a Flax module, with each part's own random initial weights."""
        raise NotImplementedError

    def _run(self, model: Any, batch: Any, key: Array | None, carry: Any) -> Pass:
        """Run the model along a batch's targets, with all noise drawn from `key`, or with none."""
        raise NotImplementedError

    def _cross_entropy(self, done: Pass, batch: Any) -> tuple[Array, Array]:
        """Return a pass's loss summed over the batch: with label smoothing, and without."""
        smoothing = self.config.train.label_smoothing
        return done.model.loss(
            done.output_input, ids_of(batch.target), batch.target_mask, smoothing
        )

    @functools.cached_property
    def identity(self) -> str | None:
        """The key of this model's traced JAX functions in the cache on disk, or None if they are
        not cached."""
        return None if self.is_edited else program_identity(self.config, self.tokenizers)

    def without_noise(self) -> Self:
        """Return a copy whose loss has no dropout and no weight noise."""
        quiet = copy.copy(self)
        quiet.has_noise = False
        return quiet

    def with_graph(self, graph: Any, weights: Weights) -> Self:
        """Return a copy for a module of another structure, whose weights are shaped as these."""
        edited = copy.copy(self)
        vars(edited).pop("identity", None)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), weights)
        edited.graph, edited.module_shapes, edited.weight_shapes = graph, shapes, shapes
        edited.is_edited = True
        return edited

    # Weights

    def model(self, weights: Weights) -> Any:
        """Return the Flax module with these weights, after adding any LoRA adapters to them."""
        if self.config.train.lora.rank:
            merged = lora.merged(by_name(weights), self.config.train.lora.alpha)
            weights = as_tree(merged, self.module_shapes)
        return nnx.merge(self.graph, weights)

    def trained(self, weights: Weights) -> Weights:
        """Return the weights that train, with None in place of each one that is frozen."""
        return jax.tree.map_with_path(
            lambda path, weight: None if dotted(path) in self.frozen else weight, weights
        )

    def parameter_counts(self) -> tuple[int, int]:
        """Return the number of parameters, and the number of those that train."""
        sizes = {name: math.prod(shape) for name, shape in self.shapes_by_name().items()}
        trained = sum(size for name, size in sizes.items() if name not in self.frozen)
        return sum(sizes.values()), trained

    def shapes_by_name(self) -> Shapes:
        """Return the shape of every weight and adapter, by its dotted name."""
        return named_shapes(self.weight_shapes)

    def initial_weights(self, key: Array, target_counts: ArrayLike) -> Weights:
        """Return random weights to begin training with, without any LoRA adapters.

        With model.init=glorot each part initialises itself, and the output layer starts from
        `target_counts`, the frequency of each target id. The other choices apply one rule to all
        weights, as the papers do.
        """

        def initialise(key: Array, target_counts: Array) -> Weights:
            rngs = nnx.Rngs(key)
            if self.config.model.init != "glorot":
                draw = functools.partial(weight_rules.draw_by_rule, self.config, rngs)
                return jax.tree.map_with_path(draw, self.module_shapes)
            model = self._build(rngs)
            self._start_output(model, target_counts)
            return nnx.to_pure_dict(nnx.state(model))

        identity = self.identity and (self.identity, "initialise")
        small = is_small(self.weight_shapes)
        return Program(initialise, identity=identity, small=small, once=True)(key, target_counts)

    def _start_output(self, model: Any, target_counts: Array) -> None:
        """Set the output layer so that the untrained model predicts each word by its frequency."""
        model.output.start_from_unigram(target_counts)

    # The loss

    def first_state(self, rows: int) -> Any:
        """Return the recurrent state that a pass over a first batch of so many `rows` starts from.
        It is () unless a language model overrides this."""
        return ()

    def first_carry(self, rows: int = 0) -> Any:
        """Return the first value of the state that one training batch hands to the next, which
        includes any teacher's. `rows` is the batch's size, or 0 for train.batch_size."""
        rows = rows or self.config.train.batch_size
        own = self.first_state(rows)
        return (own, self.teacher.network.first_state(rows)) if self.teacher else own

    @functools.cached_property
    def teacher(self) -> Teacher | None:
        """The model of train.teacher at its best checkpoint, or None if there is no teacher."""
        if not (path := teacher_of(self.config)):
            return None
        if not (run := RunFolder(path)).exists():
            raise InputError(f"train.teacher names {path}, which is no longer there; restore it")
        config = merge(run.config(), {"plugin": self.config.plugin})
        network, step = type(self)(config, run.tokenizers()), run.checkpoints.find("best")
        read = functools.partial(run.checkpoints.restore, step, "weights", network.weight_shapes)
        return Teacher(network, read)

    def run(self, model: Any, batch: Any, key: Array | None, carry: Any, heads: bool) -> Pass:
        """Run the model along a batch's targets, and collect the loss terms of the user's layers.

        Each row's dropout follows from `key` and the row's number, and there is none if `key` is
        None. With `heads`, every attention layer's weights are recorded. This changes `model`.
        """
        recorded, terms = record_attention(model) if heads else {}, collect_losses(model)
        done = self._run(model, batch, key if self.has_noise else None, carry)
        return done._replace(heads=recorded, layer_terms=terms)

    def passes(self, weights: Weights, batch: Any, carry: Any) -> Passes:
        """Return the `forward` that a user's objective calls, for these weights and this batch."""
        run = functools.partial(self.run, carry=carry, heads=True)
        return Passes(run, self.model(weights), batch, self.config.train.label_smoothing)

    def loss(
        self,
        weights: Weights,
        batch: Any,
        key: Array,
        carry: Any = (),
        step: ArrayLike = 1,
        teacher_weights: Any = (),
    ) -> tuple[Array, Totals]:
        """Return the training loss summed over a batch, and the totals that are logged.

        The loss is the cross-entropy or else the user's objective, plus any loss terms. Each row's
        dropout follows from `key` and the row's number. `carry` is a language model's recurrent
        state after the previous batch, and the totals hold the new one. `step` is the number of
        this update, from 1.
        """
        is_token = batch.target_mask
        if self.config.train.objective.startswith(PLUGIN):
            loss, done, totals = self._objective(weights, batch, key, carry, step, teacher_weights)
        else:
            heads = self.config.train.loss_term.startswith(PLUGIN)
            done = self.run(self.model(weights), batch, key, carry, heads)
            loss, unsmoothed = self._cross_entropy(done, batch)
            totals = Totals(unsmoothed, is_token.sum(), is_token[:, 0].sum(), done.carry, {})
        terms = self._added_terms(
            done.model, batch, is_token, step, done.layer_terms, lambda: views(done, batch)
        )
        return loss + sum(terms.values()), totals._replace(terms=joined(totals.terms, terms))

    def _objective(
        self,
        weights: Weights,
        batch: Any,
        key: Array,
        carry: Any,
        step: ArrayLike,
        teacher_weights: Any,
    ) -> tuple[Array, Pass, Totals]:
        """Return the user's train.objective summed over a batch, the pass over the unchanged batch,
        and the totals. The arguments are those of `loss`."""
        teacher = None
        if self.teacher:
            carry, teacher_carry = carry or ((), ())
            teacher = self.teacher.network.passes(teacher_weights, batch, teacher_carry)
        forward, is_token = self.passes(weights, batch, carry), batch.target_mask
        result = plugins.make(
            self.config,
            "train.objective",
            **self._offered(self.model(weights), batch, step),
            forward=forward,
            teacher=teacher,
            key=key,
            keys=row_keys(jax.random.fold_in(key, USER_DRAWS), batch),
        )
        result, only_logged = result if isinstance(result, tuple) else (result, {})
        terms = summed_terms(result, "objective", is_token)
        logged = summed_terms(only_logged, "logged", is_token)
        done, negative_log_prob = forward.plain(key)
        carry = done.carry
        if teacher:
            has_state = jax.tree.leaves(teacher_carry)
            carry = carry, teacher.plain(None)[0].carry if has_state else teacher_carry
        counts = is_token.sum(), is_token[:, 0].sum()
        totals = Totals(negative_log_prob, *counts, carry, joined(terms, logged))
        return jnp.asarray(sum(terms.values())), done, totals

    def _offered(self, model: Any, batch: Any, step: ArrayLike) -> dict[str, Any]:
        """Return the arguments that both an objective and a loss term may ask for."""
        source, target = (tokenizer.names() for tokenizer in self.tokenizers)
        vocabularies = {"source_vocabulary": source, "target_vocabulary": target}
        return {"model": model, "batch": batch, "step": jnp.asarray(step), **vocabularies}

    def _added_terms(
        self,
        model: Any,
        batch: Any,
        is_token: Array,
        step: ArrayLike,
        layer_terms: Mapping[str, Array],
        more_offers: Callable[[], dict[str, Any]],
    ) -> dict[str, Array]:
        """Return the `layer_terms` and the user's train.loss_term by name, each summed over the
        batch.

        `is_token` marks the target positions that are not padding. `more_offers` gives the
        arguments of a loss term that depend on the task.
        """
        terms = summed_terms(dict(layer_terms), "", is_token)
        if (plugin := self.config.train.loss_term) == "none":
            return terms
        offered = self._offered(model, batch, step) | more_offers()
        result = plugins.make(self.config, "train.loss_term", target_mask=is_token, **offered)
        return joined(terms, summed_terms(result, plugin.removeprefix(PLUGIN), is_token))

    def mean_loss(self, weights: Weights, batch: Any, step: ArrayLike = 1) -> Array:
        """Return one batch's loss per token or per sentence, as train.normalize says. It uses a
        fixed dropout key, and no state from an earlier batch."""
        batch, carry = jax.tree.map(jnp.asarray, batch), self.first_carry(len(batch.row))
        teacher_weights = self.teacher.read_weights() if self.teacher else ()
        given = jax.random.key(0), carry, step, jax.tree.map(jnp.asarray, teacher_weights)
        loss, totals = self.for_scoring(self.loss)(weights, batch, *given)
        return loss / getattr(totals, self.config.train.normalize)

    def batch(
        self, sources: Sequence[str], targets: Sequence[str], tokenizers: Tokenizers | None = None
    ) -> Batch:
        """Return tokenised pairs as one batch of ids, padded to the longest of them. A multilingual
        model needs the `tokenizers` of one direction."""
        if len(sources) != len(targets) or not sources or not all(map(str.strip, sources)):
            raise InputError("a batch needs as many targets as sources, and no blank source")
        source, target = tokenizers or self.tokenizers
        source_ids, target_ids = list(map(source.array, sources)), list(map(target.array, targets))
        widths = max(map(len, source_ids)), max(map(len, target_ids)) + 1
        depths = source.depth, target.depth
        return make_batch(source_ids, target_ids, len(sources), widths, depths)

    def for_scoring(self, program: Callable) -> Callable:
        """Wrap a JAX function for use outside training. It is traced with this run's train.scan,
        and computes in full float32 if train.precision is float32."""

        @functools.wraps(program)
        def traced(*arguments: Any) -> Any:
            with kernels.using(self.kernels):
                return program(*arguments)

        return precision.for_scoring(traced, self.config.train.precision)
