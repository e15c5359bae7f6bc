"""Running a language model on text: scoring a stream of ids, and sampling the rest of a line.

`StreamEngine` runs a neural model and `NgramEngine` a count-based one. Both have `stream`,
`force_decode` and `sample`, so their callers need not tell them apart.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from jaxmt.config.schema import Config
from jaxmt.data.batches import pad
from jaxmt.data.streams import Spans, Stream, spelled_end
from jaxmt.inference.decoding import next_power_of_two
from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import jit
from jaxmt.search import sampling
from jaxmt.search.beam import Hypotheses, Stepper
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks import traits
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, SpellingTokenizer

if TYPE_CHECKING:
    from jaxmt.models.network import Weights
    from jaxmt.tasks.language.network import LanguageNetwork

MAX_WIDTH = 256  # the positions of one row that one call scores, if the context is unlimited
MAX_POSITIONS = 1024  # the positions of all rows together that one call scores
MIN_WIDTH = 8  # separate lines are padded to this width or a doubling of it
# A row of `force_decode_quickly` starts with no context, which matters little if it is this long.
MIN_QUICK_ROW = 1000


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    """The options that a language model's sampler is compiled for."""

    temperature: float
    top_k: int
    top_p: float
    max_length: int  # the most tokens that may follow the prompt


class StreamEngine:
    """Scores and samples text with a neural language model. A text is read as one stream of ids.

    It works on one device, since a stream that carries its state along cannot be shared out.
    """

    def __init__(self, network: "LanguageNetwork", devices: Devices) -> None:
        self.network, self.devices = network, devices
        self._context = traits.context_length(network.config)  # 0 if it is unlimited
        self._score_window = self._compile(self._window_program, static=(4,))
        self._sample = self._compile(self._sampling_program, static=(5, 6))

    def _compile(self, program: Callable, static: tuple[int, ...]) -> Callable:
        """Return the function `program` jitted with the run's precision. `static` has the positions
        of its static arguments."""
        deterministic = self.network.config.train.deterministic
        return jit(self.network.for_scoring(program), deterministic, static_argnums=static)

    def stream(self, lines: Sequence[str]) -> Stream:
        """Return tokenised lines as one stream of ids, with an end marker after each line."""
        tokenizer = self.network.tokenizers[0]
        return Stream(map(tokenizer.array, lines), tokenizer.depth)

    def force_decode(
        self, weights: "Weights", stream: Stream, independent: bool = False, stride: int = 0
    ) -> np.ndarray:
        """Return the log-probability of each id in the stream, given all the ids before it.

        If `independent`, an id is given only the earlier ids of its own line. A model with a
        limited context reads a sliding window, and scores only the ids that are new in it. The
        window moves by `stride` ids, or by half the context if `stride` is 0.
        """
        weights, log_probs = self._on_one_device(weights), np.zeros(len(stream))
        spans = stream.lines() if independent else stream.rows(1)
        max_width = self._context or MAX_WIDTH
        if self._context:
            stride = stride or _half(max_width)
            later_windows = [
                (start, min(start + max_width, stop))
                for first, stop in spans.tolist()
                for start in range(first + stride, stop - max_width + stride, stride)
            ]
            for batch in _span_batches(np.array(later_windows, int), max_width):
                self._score_spans(log_probs, weights, stream, batch, max_width, max_width - stride)
            spans[:, 1] = np.minimum(spans[:, 1], spans[:, 0] + max_width)  # the first windows
        doublings = np.ceil(np.log2(np.maximum(spans[:, 1] - spans[:, 0], MIN_WIDTH)))
        widths = np.minimum(2 ** doublings.astype(int), max_width)
        for width in np.unique(widths).tolist():
            for batch in _span_batches(spans[widths == width], width):
                self._score_spans(log_probs, weights, stream, batch, width)
        return log_probs

    def force_decode_quickly(self, weights: "Weights", stream: Stream) -> np.ndarray:
        """Return each id's approximate log-probability, for the dev scores during training.

        The stream is cut into up to train.batch_size stretches, which are scored side by side. The
        error comes from starting each stretch without context. A model with a limited context is
        scored exactly instead.
        """
        config = self.network.config
        if self._context:
            return self.force_decode(weights, stream, stride=config.decode.stride)
        weights, log_probs = self._on_one_device(weights), np.zeros(len(stream))
        rows = max(1, min(config.train.batch_size, len(stream) // MIN_QUICK_ROW))
        self._score_spans(log_probs, weights, stream, stream.rows(rows), config.train.window)
        return log_probs

    def _on_one_device(self, weights: "Weights") -> "Weights":
        """Return the weights, copied to the default device if training spreads them over
        several."""
        return jax.device_put(jax.device_get(weights)) if self.devices.count > 1 else weights

    def _score_spans(
        self,
        log_probs: np.ndarray,
        weights: "Weights",
        stream: Stream,
        spans: Spans,
        width: int,
        skip: int = 0,
    ) -> None:
        """Score (start, stop) spans of the stream side by side, and write into `log_probs`.

        Each span starts from a fresh state, and is read `width` ids at a time. Its first `skip`
        ids are only context, and are not scored.
        """
        (starts, stops), state, windows = spans.T, self.network.start(len(spans)), []
        for offset in range(0, (stops - starts).max(), width):
            previous, target = stream.take(spans, offset, width)
            state, window = self._score_window(weights, state, previous, target, skip)
            windows.append(window)
        scored = np.concatenate(jax.device_get(windows), axis=1)
        positions = starts[:, None] + skip + np.arange(scored.shape[1])
        is_inside = positions < stops[:, None]
        log_probs[positions[is_inside]] = scored[is_inside]

    def _window_program(
        self, weights: "Weights", state: Any, previous: Array, target: Array, skip: int
    ) -> tuple[Any, Array]:
        """Run the model from `state` over one window of input ids, `previous`. Return the new
        state, and the log-probabilities of `target` without its first `skip` positions.

        This is the function that is compiled for scoring.
        """
        model = self.network.model(weights)
        state, features = model(state, previous)
        return state, model.word_log_probs(features[:, skip:], target[:, skip:])

    def sample(
        self, weights: "Weights", prompt: str, seeds: np.ndarray, options: SamplingOptions
    ) -> Hypotheses:
        """Return a random continuation of the prompt for each row of `seeds`, which holds
        the seed, the number of the line and the number of the sample.

        If the model's context is limited, the prompt and its continuation must fit it together. A
        long prompt loses its beginning, but keeps at least half of the context. The continuation
        may then have to be shorter than `options.max_length`.
        """
        stream, limit = self.stream([prompt]), options.max_length
        (prompt_ids,), _ = stream.take(stream.rows(1), 0, len(stream))
        if self._context:
            prompt_ids = prompt_ids[-max(self._context - limit, _half(self._context)) :]
            limit = min(limit, self._context - len(prompt_ids))
        width = max(MIN_WIDTH, next_power_of_two(len(prompt_ids)))
        cache_size = min(self._context, width + options.max_length)
        padded = pad([prompt_ids], 1, width, self.network.tokenizers[0].depth)
        output = self._sample(weights, padded, len(prompt_ids), limit, seeds, cache_size, options)
        return jax.device_get(output)

    def _sampling_program(
        self,
        weights: "Weights",
        prompt: Array,
        prompt_length: Array,
        limit: Array,
        seeds: Array,
        cache_size: int,
        options: SamplingOptions,
    ) -> Hypotheses:
        """Read the padded prompt once, then draw up to `limit` tokens for each row of `seeds`.

        This is the function that is compiled for sampling. `cache_size` is the number of positions
        in a Transformer's cache.
        """
        model = self.network.model(weights)

        def read_prompt(position: Array, carry: tuple) -> tuple:
            return model(carry[0], jax.lax.dynamic_slice_in_dim(prompt, position, 1, axis=1))

        def stepper(_: None, carry: tuple, last: Array) -> tuple[tuple, Array, None]:
            """Read the last token, unless it is BOS, which stands for the prompt already read."""
            inputs = jnp.asarray(self._inputs_by_id)[last][:, None]
            carry = jax.lax.cond(last[0] == BOS, lambda: carry, lambda: model(carry[0], inputs))
            return carry, model.log_probs(carry[1][:, 0]), None

        # The carry is the model's state and the features of the last token that it read.
        first = model.decoder.start(1, cache_size), jnp.zeros((1, 1, model.decoder.size))
        after_prompt = jax.lax.fori_loop(0, prompt_length, read_prompt, first)
        copies = jax.tree.map(lambda x: jnp.repeat(x, len(seeds), axis=0), after_prompt)
        return _sample_continuations(stepper, copies, BOS, limit, seeds, options)

    @functools.cached_property
    def _inputs_by_id(self) -> np.ndarray:
        """What the model reads for each id: the id, with its spelling if the embedder needs one."""
        tokenizer = self.network.tokenizers[0]
        if not isinstance(tokenizer, SpellingTokenizer):
            return np.arange(len(tokenizer))
        rows = np.concatenate([tokenizer.array(name) for name in tokenizer.names()])
        rows[:, 0] = np.arange(len(rows))
        rows[EOS] = spelled_end(tokenizer.depth)
        return rows


class NgramNetwork(NamedTuple):
    """A stand-in for `Network` in an n-gram model, whose weights are its probability tables."""

    config: Config
    tokenizers: Tokenizers

    def model(self, weights: BackoffModel) -> None:
        """Return None, since an n-gram model has no Flax module."""


class NgramEngine:
    """An n-gram model behind the interface of `StreamEngine`."""

    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        self.network = NgramNetwork(config, tokenizers)
        self._sample = jit(_ngram_sampling_program, static_argnums=(0, 3))

    def stream(self, lines: Sequence[str]) -> Stream:
        """Return tokenised lines as one stream of ids, with an end marker after each line."""
        return Stream(map(self.network.tokenizers[1].array, lines))

    def force_decode(
        self, model: BackoffModel, stream: Stream, independent: bool = False, stride: int = 0
    ) -> np.ndarray:
        """Return the log-probability of each id in the stream.

        The two options are ignored, since an n-gram model starts afresh at every line anyway.
        """
        return model.log_probs(stream.ids)

    def sample(
        self, model: BackoffModel, prompt: str, seeds: np.ndarray, options: SamplingOptions
    ) -> Hypotheses:
        """Return a random continuation of the prompt for each row of `seeds`, which holds
        the seed, the number of the line and the number of the sample."""
        ids = [PAD] * model.order + [BOS, *self.network.tokenizers[1].encode(prompt)]
        last_ngram = np.array(ids[-model.order :], np.int32)
        if np.isneginf(model.next_log_probs(last_ngram[None, 1:])).all():
            raise InputError(
                f"this model is not smoothed, and has seen no word after {prompt!r}: give another "
                "prompt, or train with another model.smoothing"
            )
        return jax.device_get(self._sample(model, last_ngram, seeds, options))


LanguageEngine = StreamEngine | NgramEngine


def _ngram_sampling_program(
    model: BackoffModel, last_ngram: Array, seeds: Array, options: SamplingOptions
) -> Hypotheses:
    """Draw a continuation from an n-gram model for each row of `seeds`.

    `last_ngram` has the prompt's last n ids. The function is compiled, and calls back into NumPy
    for each token's probabilities.
    """

    def look_up(histories: np.ndarray) -> np.ndarray:
        return model.next_log_probs(histories).astype(np.float32)

    def stepper(_: None, histories: Array, last: Array) -> tuple[Array, Array, None]:
        histories = jnp.column_stack([histories, last])[:, 1:]
        result_shape = jax.ShapeDtypeStruct((len(last), model.size), jnp.float32)
        return histories, jax.pure_callback(look_up, result_shape, histories), None

    histories = jnp.tile(last_ngram[:-1], (len(seeds), 1))
    limit = options.max_length
    return _sample_continuations(stepper, histories, last_ngram[-1], limit, seeds, options)


def _sample_continuations(
    stepper: Stepper,
    state: Any,
    first_input: Any,
    limit: ArrayLike,
    seeds: Int[Array, "batch 3"],
    options: SamplingOptions,
) -> Hypotheses:
    """Draw up to `limit` tokens for each row of `seeds`, from a model that has no source.

    `stepper` maps a state and the last token to the next state and the next token's
    log-probabilities. It starts from `state`, with `first_input` as the last token.
    """
    rows = len(seeds)
    return sampling.sample(
        stepper,
        None,  # there is no source
        state,
        jnp.ones((rows, 1), bool),
        jnp.full(rows, limit),
        jax.vmap(sampling.key_of)(seeds),
        width=options.max_length + 1,
        bos=first_input,
        eos=EOS,
        banned=(PAD, BOS),
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
    )


def _span_batches(spans: Spans, width: int) -> Iterator[Spans]:
    """Yield (start, stop) spans of a stream in batches of equal size, small enough to be scored
    `width` ids at a time. Empty spans fill up the last batch."""
    rows = max(1, min(MAX_POSITIONS // width, next_power_of_two(len(spans))))
    for first in range(0, len(spans), rows):
        yield pad(spans[first : first + rows], rows, 2)


def _half(length: int) -> int:
    """Return half the length, rounded up."""
    return (length + 1) // 2
