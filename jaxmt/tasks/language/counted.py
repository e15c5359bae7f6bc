"""A count-based model behind the interface of `StreamEngine`. Its weights are its tables."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxmt.config.schema import Config
from jaxmt.data.streams import Stream
from jaxmt.models.ngrams.backoff import BackoffModel
from jaxmt.models.ngrams.estimation import estimate
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import jit
from jaxmt.search.beam import Hypotheses
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.language.data import LanguageData
from jaxmt.tasks.language.lm_sampling import SamplingOptions, draw
from jaxmt.text.tokenizers.words import BOS, PAD


class CountNetwork(NamedTuple):
    config: Config
    tokenizers: Tokenizers

    def model(self, weights: BackoffModel) -> None:
        """There is no Flax module."""


class CountEngine:
    def __init__(self, network: CountNetwork) -> None:
        self.network = network
        self._continue = jit(_sample, static_argnums=(0, 3))

    def count(self, data: LanguageData) -> BackoffModel:
        model, target = self.network.config.model, self.network.tokenizers[1]
        ids, dev = data.stream(data.encoded((target, target))).ids, None
        if model.smoothing == "interpolation":
            dev = self.stream([line for line in data.held_out["dev"].targets if line.strip()]).ids
        return estimate(ids, len(target), model.order, model.smoothing, k=model.add_k, dev=dev)

    def stream(self, lines: Sequence[str]) -> Stream:
        return Stream(map(self.network.tokenizers[1].array, lines))

    def force_decode(
        self, model: BackoffModel, stream: Stream, independent: bool = False, stride: int = 0
    ) -> np.ndarray:
        """It starts afresh at every line in any case."""
        return model.log_probs(stream.ids)

    def sample(
        self, model: BackoffModel, prompt: str, draws: np.ndarray, options: SamplingOptions
    ) -> Hypotheses:
        ids = [PAD] * model.order + [BOS, *self.network.tokenizers[1].encode(prompt)]
        recent = np.array(ids[-model.order :], np.int32)
        if np.isneginf(model.next_log_probs(recent[None, 1:])).all():
            raise InputError(f"this model is not smoothed, and has seen no word after {prompt!r}")
        return jax.device_get(self._continue(model, recent, draws, options))


def _sample(
    model: BackoffModel, recent: Array, draws: Array, options: SamplingOptions
) -> Hypotheses:
    def look_up(histories: np.ndarray) -> np.ndarray:
        return model.next_log_probs(histories).astype(np.float32)

    def stepper(_: None, histories: Array, last: Array) -> tuple[Array, Array, None]:
        histories = jnp.column_stack([histories, last])[:, 1:]
        like = jax.ShapeDtypeStruct((len(last), model.size), jnp.float32)
        return histories, jax.pure_callback(look_up, like, histories), None

    histories = jnp.tile(recent[:-1], (len(draws), 1))
    return draw(stepper, histories, recent[-1], options.max_length, draws, options)
