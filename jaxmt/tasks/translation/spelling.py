"""A speller at work: the probability of given spellings, and the search for the best."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmt.nn.characters import chunk_size
from jaxmt.nn.encoder_decoder import EncoderDecoder
from jaxmt.nn.ensemble import Ensemble, Spellers
from jaxmt.nn.outputs.speller import Speller, word_log_probs
from jaxmt.nn.scan.packing import map_where
from jaxmt.runtime.errors import InputError
from jaxmt.search.beam import Hypotheses, beam_search, over_beam
from jaxmt.text.tokenizers.spelling import SpellingTokenizer
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, RESERVED, UNK

BEAM_SIZE = 5
WORDS_PER_SEARCH = 64


def log_probs(
    speller: Speller | Spellers, features: Any, targets: Int[Array, "batch target spelling"]
) -> Float[Array, "batch target"]:
    """Of each unknown word's spelling, and 0 for any other word."""

    def score(speller: Speller | Spellers, rows: tuple) -> Array:
        return word_log_probs(speller.log_probs(*rows), rows[1])

    unknown = targets[..., 0] == UNK
    rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (features, targets[..., 1:]))
    scores = map_where(score, speller, rows, unknown.ravel(), chunk_size())
    return jnp.where(unknown, scores.reshape(unknown.shape), 0.0)


def search(model: EncoderDecoder | Ensemble, seeds: Any, longest: int) -> Hypotheses:
    """The two best spellings for each row. None is empty or has an unknown character."""
    speller, rows = model.speller, len(jax.tree.leaves(seeds)[0])
    assert speller

    def stepper(_: None, state: Any, previous: Array) -> tuple[Any, Array, None]:
        state, log_probs = speller.step(state, previous)
        empty = (previous == BOS)[:, None] & (jnp.arange(log_probs.shape[1]) == EOS)
        return state, jnp.where(empty, -jnp.inf, log_probs), None

    problem = (
        over_beam(stepper),
        None,
        speller.start(seeds),
        jnp.ones((rows, 1), bool),
        jnp.full(rows, longest),
    )
    symbols: dict[str, Any] = {"bos": BOS, "eos": EOS, "banned": (PAD, UNK, BOS)}
    return beam_search(*problem, width=longest + 1, beam_size=BEAM_SIZE, nbest=2, **symbols)


def words(
    compiled: Callable[[Any], Hypotheses], seeds: Sequence[Any], tokenizer: SpellingTokenizer
) -> Iterator[tuple[str, float]]:
    """A word for each seed, with its log-probability. The second best stands in for a typed
    `<unk>`, which training text may hold."""
    for start in range(0, len(seeds), WORDS_PER_SEARCH):
        block = list(seeds[start : start + WORDS_PER_SEARCH])
        filled = block + block[-1:] * (WORDS_PER_SEARCH - len(block))
        best = compiled(jax.tree.map(lambda *rows: np.stack(rows), *filled))
        for row in range(len(block)):
            if not np.isfinite(best.scores[row, 0]):
                raise InputError("the model's probabilities are not finite: it has diverged")
            spelled = zip(best.tokens[row], best.lengths[row], best.log_probs[row], strict=True)
            options = [(tokenizer.word(x[:length]), float(score)) for x, length, score in spelled]
            yield options[options[0][0] == RESERVED[UNK]]
