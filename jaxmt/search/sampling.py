"""Drawing outputs word by word, with static shapes, for use inside `jit`."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxmt.search.beam import Hypotheses, Stepper, empty_hypotheses
from jaxmt.search.selection import UNCONSTRAINED, Constraints, mask_disallowed

Logits = Float[Array, "... vocab"]


def narrowed(
    log_probs: Logits, temperature: float, top_k: int, top_p: float, epsilon: float = 0.0
) -> Logits:
    """Return the logits to sample from, with -inf for the words that are ruled out.

    It divides by the `temperature`, and then applies three filters in turn. The first keeps the
    `top_k` likeliest words, or all if that is 0. The second keeps the fewest that hold `top_p` of
    the remaining probability (Holtzman et al. 2020). Both keep any ties with their last word. The
    third drops words less likely than `epsilon`, except the best (Hewitt et al. 2022).
    """
    logits = log_probs / temperature
    if 0 < top_k < logits.shape[-1]:
        logits = jnp.where(logits >= jax.lax.top_k(logits, top_k)[0][..., -1:], logits, -jnp.inf)
    if top_p < 1:
        ranked = jnp.sort(logits, descending=True)
        shares = jax.nn.softmax(ranked)
        needed = jnp.cumsum(shares, axis=-1) - shares < top_p
        least = ranked.min(axis=-1, keepdims=True, where=needed, initial=jnp.inf)
        logits = jnp.where(logits >= least, logits, -jnp.inf)
    if epsilon:
        shares = jax.nn.softmax(logits)
        least = jnp.minimum(epsilon, shares.max(axis=-1, keepdims=True))
        logits = jnp.where(shares >= least, logits, -jnp.inf)
    return logits


def key_of(numbers: Int[Array, " 3"]) -> Key[Array, ""]:
    """Return the random key for one sampled output, from three `numbers`: the seed, the input's
    line number and the sample's index."""
    return functools.reduce(jax.random.fold_in, numbers[1:], jax.random.key(numbers[0]))


def sample(
    stepper: Stepper,
    context: Any,
    state: Any,
    source_mask: Bool[Array, "batch source"],
    max_lengths: Int[Array, " batch"],
    keys: Key[Array, " batch"],
    *,
    width: int,
    bos: int,
    eos: int,
    banned: Sequence[int] = (),
    constraints: Constraints = UNCONSTRAINED,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    epsilon: float = 0.0,
) -> Hypotheses:
    """Sample one output per row, determined by that row's key alone. Its score and log-probability
    are the model's own, before temperature, top-k and top-p.

    `stepper(context, state, last_words)` takes one decoder step. `width` is the length of the token
    arrays, and must exceed `max_lengths`. The `banned` ids are never drawn.
    """
    rows = jnp.arange(len(keys))

    def extend(carry: tuple) -> tuple:
        step, going, state, last, drawn = carry
        state, log_probs, attention = stepper(context, state, last)
        steps = jnp.full(len(keys), step)
        forced = constraints.forced(steps, max_lengths, eos)
        blocked = constraints.blocked(drawn.tokens, steps, eos)
        log_probs = mask_disallowed(
            log_probs, forced, banned, None if blocked is None else blocked[:, 0]
        )
        step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, step)
        words = jax.vmap(jax.random.categorical)(
            step_keys, narrowed(log_probs, temperature, top_k, top_p, epsilon)
        )
        peak = 0 if attention is None else jnp.where(source_mask, attention, -1.0).argmax(axis=-1)
        total = drawn.log_probs + jnp.where(going, log_probs[rows, words], 0.0)[:, None]
        going &= words != eos
        drawn = Hypotheses(
            drawn.tokens.at[:, 0, step].set(words),
            drawn.peaks.at[:, 0, step].set(peak),
            drawn.lengths + going[:, None],
            total,
            total,
        )
        return step + 1, going, state, words, drawn

    def unfinished(carry: tuple) -> Array:
        step, going, *_ = carry
        return going.any() & (step < width)

    zeros = jnp.zeros((len(keys), 1))
    nothing = empty_hypotheses(len(keys), 1, width)._replace(log_probs=zeros, scores=zeros)
    start = 0, source_mask.any(axis=1), state, jnp.full(len(keys), bos, jnp.int32), nothing
    return jax.lax.while_loop(unfinished, extend, start)[-1]
