"""A count-based model behind the interface of `StreamEngine`. Its weights are its tables."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxmt.counts.backoff import BackoffModel
from jaxmt.data.streams import Stream
from jaxmt.devices import jit
from jaxmt.errors import InputError
from jaxmt.inference.continuing import Continuing, draw
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.search.beam import Hypotheses
from jaxmt.text.words import BOS, PAD


class CountTask(NamedTuple):
    config: ConfigDict
    tokenizers: Tokenizers


class CountEngine:
    def __init__(self, task: CountTask) -> None:
        self.task = task
        self._continue = jit(_sample, static_argnums=(0, 3))

    def stream(self, lines: Sequence[str]) -> Stream:
        return Stream(map(self.task.tokenizers[1].array, lines))

    def follow(
        self, model: BackoffModel, stream: Stream, independent: bool = False, stride: int = 0
    ) -> np.ndarray:
        """It starts afresh at every line in any case."""
        return model.log_probs(stream.ids)

    def sample(
        self, model: BackoffModel, prompt: str, draws: np.ndarray, options: Continuing
    ) -> Hypotheses:
        ids = [PAD] * model.order + [BOS, *self.task.tokenizers[1].encode(prompt)]
        recent = np.array(ids[-model.order :], np.int32)
        if np.isneginf(model.next_log_probs(recent[None, 1:])).all():
            raise InputError(f"this model is not smoothed, and has seen no word after {prompt!r}")
        return jax.device_get(self._continue(model, recent, draws, options))


def _sample(model: BackoffModel, recent: Array, draws: Array, options: Continuing) -> Hypotheses:
    def look_up(histories: np.ndarray) -> np.ndarray:
        return model.next_log_probs(histories).astype(np.float32)

    def stepper(_: None, histories: Array, last: Array) -> tuple[Array, Array, None]:
        histories = jnp.column_stack([histories, last])[:, 1:]
        like = jax.ShapeDtypeStruct((len(last), model.size), jnp.float32)
        return histories, jax.pure_callback(look_up, like, histories), None

    histories = jnp.tile(recent[:-1], (len(draws), 1))
    return draw(stepper, histories, recent[-1], options.max_length, draws, options)
