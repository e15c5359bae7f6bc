"""A neural language model's compiled programs, around a stream of text."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxmt.data.batches import pad
from jaxmt.data.streams import Spans, Stream, spelled_end
from jaxmt.models.network import Weights
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.programs import jit
from jaxmt.search.beam import Hypotheses
from jaxmt.tasks.language import checks
from jaxmt.tasks.language.lm_sampling import SamplingOptions, draw
from jaxmt.tasks.language.network import LanguageNetwork
from jaxmt.text.tokenizers.spelling import SpellingTokenizer
from jaxmt.text.tokenizers.words import BOS, EOS

# Positions in one call: of one long row, and of many rows together.
WIDTH, POSITIONS = 256, 1024
# Lines on their own are padded to this width or a doubling of it.
LEAST_WIDTH = 8
# A quick score's rows start with no context, which matters little in this many tokens.
LEAST_ROW = 1000


class StreamEngine:
    """It scores on one device, since one stream cannot be shared out."""

    def __init__(self, network: LanguageNetwork, devices: Devices) -> None:
        self.network, self.devices = network, devices
        self._context = checks.context(network.config)
        self._window = self._compile(self._score_window, 4)
        self._continue = self._compile(self._sample, 5, 6)

    def _compile(self, program: Callable, *static: int) -> Callable:
        deterministic = self.network.config.train.deterministic
        return jit(self.network.for_scoring(program), deterministic, static_argnums=static)

    def stream(self, lines: Sequence[str]) -> Stream:
        tokenizer = self.network.tokenizers[0]
        return Stream(map(tokenizer.array, lines), tokenizer.depth)

    def force_decode(
        self, weights: Weights, stream: Stream, independent: bool = False, stride: int = 0
    ) -> np.ndarray:
        """Each id's log-probability, given all before it or, if `independent`, its own line. Past
        a limited context, windows move on by `stride` and score only their new words."""
        weights, log_probs = self._local(weights), np.zeros(len(stream))
        spans, widest = stream.lines() if independent else stream.rows(1), self._context or WIDTH
        if self._context:
            stride = stride or -(-widest // 2)
            later = [
                (start, min(start + widest, stop))
                for first, stop in spans.tolist()
                for start in range(first + stride, stop - widest + stride, stride)
            ]
            for each in _batches(np.array(later, int), widest):
                self._fill(log_probs, weights, stream, each, widest, widest - stride)
            spans[:, 1] = np.minimum(spans[:, 1], spans[:, 0] + widest)
        doublings = np.ceil(np.log2(np.maximum(spans[:, 1] - spans[:, 0], LEAST_WIDTH)))
        widths = np.minimum(2 ** doublings.astype(int), widest)
        for width in np.unique(widths).tolist():
            for each in _batches(spans[widths == width], width):
                self._fill(log_probs, weights, stream, each, width)
        return log_probs

    def force_decode_quickly(self, weights: Weights, stream: Stream) -> np.ndarray:
        """In the windows of training and at most its rows, each row starting afresh."""
        config, log_probs = self.network.config, np.zeros(len(stream))
        if self._context:
            return self.force_decode(weights, stream, stride=config.decode.stride)
        spans = stream.rows(max(1, min(config.train.batch_size, len(stream) // LEAST_ROW)))
        self._fill(log_probs, self._local(weights), stream, spans, config.train.window)
        return log_probs

    def _local(self, weights: Weights) -> Weights:
        return jax.device_put(jax.device_get(weights)) if self.devices.count > 1 else weights

    def _fill(
        self,
        log_probs: np.ndarray,
        weights: Weights,
        stream: Stream,
        spans: Spans,
        width: int,
        skip: int = 0,
    ) -> None:
        """Those spans side by side, a window at a time, but for their first `skip` positions."""
        (starts, stops), state, parts = spans.T, self.network.start(len(spans)), []
        for done in range(0, (stops - starts).max(), width):
            state, part = self._window(weights, state, *stream.take(spans, done, width), skip)
            parts.append(part)
        found = np.concatenate(jax.device_get(parts), axis=1)
        places = starts[:, None] + skip + np.arange(found.shape[1])
        real = places < stops[:, None]
        log_probs[places[real]] = found[real]

    def _score_window(
        self, weights: Weights, state: Any, previous: Array, target: Array, skip: int
    ) -> tuple[Any, Array]:
        model = self.network.model(weights)
        state, features = model(state, previous)
        return state, model.word_log_probs(features[:, skip:], target[:, skip:])

    def sample(
        self, weights: Weights, prompt: str, draws: np.ndarray, options: SamplingOptions
    ) -> Hypotheses:
        """With absolute positions, all must fit the context, and the prompt gets half of it or
        what the continuation leaves."""
        stream, limit = self.stream([prompt]), options.max_length
        read = stream.take(stream.rows(1), 0, len(stream))[0][0]
        if self._context:
            read = read[-max(self._context - limit, -(-self._context // 2)) :]
            limit = min(limit, self._context - len(read))
        width = max(LEAST_WIDTH, 1 << (len(read) - 1).bit_length())
        room = min(self._context, width + options.max_length)
        padded = pad([read], 1, width, self.network.tokenizers[0].depth)
        return jax.device_get(
            self._continue(weights, padded, len(read), limit, draws, room, options)
        )

    def _sample(
        self,
        weights: Weights,
        prompt: Array,
        length: Array,
        limit: Array,
        draws: Array,
        room: int,
        options: SamplingOptions,
    ) -> Hypotheses:
        model = self.network.model(weights)

        def read(place: Array, carry: tuple) -> tuple:
            return model(carry[0], jax.lax.dynamic_slice_in_dim(prompt, place, 1, axis=1))

        def stepper(_: None, carry: tuple, last: Array) -> tuple[tuple, Array, None]:
            """BOS stands for the prompt, which has been read."""
            words = jnp.asarray(self._readings)[last][:, None]
            carry = jax.lax.cond(last[0] == BOS, lambda: carry, lambda: model(carry[0], words))
            return carry, model.log_probs(carry[1][:, 0]), None

        first = self.network.start(1, room), jnp.zeros((1, 1, model.decoder.size))
        after = jax.lax.fori_loop(0, length, read, first)
        copies = jax.tree.map(lambda x: jnp.repeat(x, len(draws), axis=0), after)
        return draw(stepper, copies, BOS, limit, draws, options)

    @functools.cached_property
    def _readings(self) -> np.ndarray:
        """What the model reads for each id."""
        tokenizer = self.network.tokenizers[0]
        if not isinstance(tokenizer, SpellingTokenizer):
            return np.arange(len(tokenizer))
        rows = np.concatenate([tokenizer.array(name) for name in tokenizer.names()])
        rows[:, 0], rows[EOS] = np.arange(len(rows)), spelled_end(tokenizer.depth)
        return rows


def _batches(spans: Spans, width: int) -> Iterator[Spans]:
    """All of one size, filled up with empty spans."""
    rows = max(1, min(POSITIONS // width, 1 << (len(spans) - 1).bit_length()))
    for first in range(0, len(spans), rows):
        yield pad(spans[first : first + rows], rows, 2)
