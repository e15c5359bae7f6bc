"""Counting a text's n-grams, and estimating a model from the counts.

Every smoothing has the form

    p(w|u) = α(uw) + γ(u)·p(w|u')

where u' is u without its oldest word, α is 0 for an unseen n-gram, γ is 1 for an unseen context,
and 1/V lies below the unigrams.
"""

import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxmt.models.ngrams.backoff import (
    ABSENT,
    BackoffModel,
    Table,
    checked,
    next_contexts,
    pack,
    walk,
)
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.words import BOS, PAD

NEVER_PREDICTED = [PAD, BOS]
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
MIN_SHARE = 1e-6  # keeps an unseen word possible, even if the dev text has none
EM_STEPS = 500
EM_TOLERANCE = 1e-8  # nats per token

Terms = tuple[np.ndarray, np.ndarray]  # α(uw) and γ(u), for each n-gram uw of one order


class Smoothing(enum.StrEnum):
    """How an n-gram model gives probability to unseen n-grams. MLE gives them none."""

    MLE = "mle"
    ADD_K = "add_k"
    INTERPOLATION = "interpolation"
    KNESER_NEY = "kneser_ney"


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """The n-grams uw of one order, with the keys and rows of a `Table`."""

    keys: np.ndarray
    counts: np.ndarray
    contexts: np.ndarray  # the row of u in the order below
    suffixes: np.ndarray  # the row of u'w in the order below
    opening: np.ndarray  # whether the n-gram begins with BOS

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return, for each n-gram uw, the sum of `values` over all n-grams that share its context
        u."""
        return np.bincount(self.contexts, values)[self.contexts]


def count_ngrams(stream: np.ndarray, size: int, order: int) -> list[Counts]:
    """Return the counts of a stream's n-grams for each order from 1 to `order`, with one sort for
    each. Order 1 has a row for each of the `size` word ids, all with the empty context, row 0."""
    ids, root = np.arange(size), np.zeros(size, np.int32)
    levels = [Counts(ids, np.bincount(stream, minlength=size), root, root, ids == BOS)]
    rows, by_word = stream, _sort_by(stream, np.arange(len(stream), dtype=np.int32))[1]
    for length in range(1, order):
        before = next_contexts(rows, stream, length)[by_word]
        fits = before != ABSENT
        before, places = _sort_by(before[fits], by_word[fits])
        keys = pack(before, stream[places], size)
        (firsts,) = np.nonzero(np.diff(keys, prepend=ABSENT))
        counts = np.diff(firsts, append=len(keys)).astype(np.int32)
        contexts, suffixes = before[firsts], rows[places[firsts]]
        opening = levels[-1].opening[contexts]
        levels.append(Counts(keys[firsts], counts, contexts, suffixes, opening))
        rows = np.full_like(stream, ABSENT)
        rows[places] = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return levels


def _sort_by(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stably sort both arrays by `values`. Each value carries its index in its low bits, since
    `argsort` is several times slower once the text outgrows the processor's cache."""
    tagged = values.astype(np.int64) << 32 | np.arange(len(values))
    tagged.sort()
    return (tagged >> 32).astype(np.int32), places[tagged & 0xFFFFFFFF]


def estimate(
    stream: np.ndarray,
    size: int,
    order: int,
    smoothing: str,
    *,
    k: float = 1.0,
    dev: np.ndarray | None = None,
) -> BackoffModel:
    """Return the n-gram model of a stream of ids below `size`, under the `Smoothing` of that name.
    `k` is for add-k. Interpolation fits its weights on the stream `dev`."""
    if smoothing not in list(Smoothing):
        raise InputError(f"the smoothing must be one of {', '.join(Smoothing)}, not {smoothing!r}")
    if order < 1:
        raise InputError(f"an n-gram model's order must be at least 1, not {order}")
    if smoothing == Smoothing.ADD_K and not 0 < k < math.inf:
        raise InputError(f"add-k smoothing needs a k above 0, not {k}")
    if not len(stream):
        raise InputError("there is no training text to count")
    levels = count_ngrams(checked(stream, size), size, order)
    uniform = 1 / (size - len(NEVER_PREDICTED))
    if smoothing == Smoothing.MLE:
        return _assemble(levels, _add_k(levels, 0), floor=0)
    if smoothing == Smoothing.ADD_K:
        return _assemble(levels, _add_k(levels, k / uniform), uniform)
    if smoothing == Smoothing.KNESER_NEY:
        return _assemble(levels, _kneser_ney(levels), uniform)
    if dev is None or not len(dev):
        raise InputError("interpolation needs dev text to fit its weights on")
    shares = _fit_shares(levels, checked(dev, size), uniform)
    return _assemble(levels, map(_interpolation, levels, shares), uniform)


def _assemble(levels: Sequence[Counts], terms: Iterable[Terms], floor: float) -> BackoffModel:
    """Return the back-off model p(w|u) = α(uw) + γ(u)·p(w|u'), where u' is u without its oldest
    word. `levels` has each order's n-grams, and `terms` their α and γ. `floor` is the probability
    that the unigrams back off to."""
    tables: list[Table] = []
    probs = np.array([floor])
    for level, (alpha, gamma) in zip(levels, terms, strict=True):
        probs = alpha + gamma * probs[level.suffixes]
        with np.errstate(divide="ignore"):
            if tables:
                tables[-1].backoffs[level.contexts] = np.log(gamma)
            tables.append(Table(level.keys, np.log(probs), np.zeros(len(probs))))
    tables[0].log_probs[NEVER_PREDICTED] = -np.inf
    return BackoffModel(tables)


def _add_k(levels: Sequence[Counts], kv: float) -> Iterator[Terms]:
    """Yield each order's α and γ for p(w|u) = (c(uw) + k) / (c(u) + kV), where `kv` is kV.

    That holds where u is a whole history: one of the greatest length, or one that begins with BOS.
    Any other u passes the uniform probability up unchanged.
    """
    for level in levels:
        is_whole_history = level.opening | (level is levels[-1])
        counts = level.counts * is_whole_history
        totals = level.totals(counts)
        seen = totals > 0
        scale = np.where(seen, totals + kv, 1)
        yield counts / scale, np.where(seen, kv / scale, 1)


def _kneser_ney(levels: Sequence[Counts]) -> Iterator[Terms]:
    """Yield each order's α and γ for modified Kneser-Ney smoothing.

        α = (a(uw) − D(a(uw))) / A;  γ = Σ_w D(a(uw)) / A;  A = Σ_w a(uw)

    a counts the distinct words seen to the left. At the highest order, and for an n-gram that
    begins with BOS, it is the plain count.
    """
    for level, above in zip(levels, [*levels[1:], None], strict=True):
        adjusted = level.counts
        if above is not None:
            left_contexts = np.bincount(above.suffixes, minlength=len(adjusted))
            adjusted = np.where(level.opening, adjusted, left_contexts)
        discounts = _discounts(adjusted)[adjusted.clip(max=3)]
        totals = level.totals(adjusted)
        yield (adjusted - discounts) / totals, level.totals(discounts) / totals


def _discounts(adjusted: np.ndarray) -> np.ndarray:
    """Return the discounts D(0) to D(3), where n_k is the number of n-grams with the count k.

        D(k) = k − (k+1)·Y·n_{k+1}/n_k;  Y = n_1 / (n_1 + 2n_2)

    If one of n_1 to n_4 is 0, or a discount is not positive, `FALLBACK_DISCOUNTS` are used.
    """
    n = np.bincount(adjusted.clip(max=5), minlength=5)
    if n[1:5].all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if discounts.min() > 0:
            return np.array([0, *discounts])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _interpolation(level: Counts, share: float) -> Terms:
    """Return one order's α and γ for p(w|u) = Σ_n λ_n·c(uw)/c(u), where `share` is μ_n.

        α = μ_n·c(uw)/c(u);  γ = 1 − μ_n;  μ_n = λ_n / Σ_{j≤n} λ_j

    Orders whose context is unseen, or longer than the line so far, thus leave their weight to the
    others in proportion.
    """
    return share * level.counts / level.totals(level.counts), np.full(len(level.keys), 1 - share)


def _fit_shares(levels: Sequence[Counts], dev: np.ndarray, uniform: float) -> np.ndarray:
    """Return the interpolation's μ_1 to μ_N, fitted to the `dev` stream by EM from equal λ.

    A token passes down the orders whose context was seen until one emits it, and μ_n ← E[tokens
    that order n emits] / E[tokens that reach it].
    """
    estimates = np.zeros((len(levels), len(dev)))
    seen = np.zeros(estimates.shape, bool)
    for n, (contexts, rows) in enumerate(walk([level.keys for level in levels], dev)):
        level, stored = levels[n], rows != ABSENT
        estimates[n, stored] = (level.counts / level.totals(level.counts))[rows[stored]]
        seen[n] = np.isin(contexts, level.contexts, kind="table")
    depths = seen.sum(axis=0)
    estimates = np.vstack([np.full(len(dev), uniform), estimates])
    shares, likelihood = 1 / np.arange(2, len(levels) + 2), -np.inf
    for _ in range(EM_STEPS):
        # Σ_{j≤n} λ_j for each n from 0, and λ itself.
        masses = np.append(np.cumprod(1 - shares[::-1])[::-1], 1)
        joint = (masses * np.append(1, shares))[:, None] * estimates
        mixed = joint.sum(axis=0)
        previous, likelihood = likelihood, np.log(mixed / masses[depths]).mean()
        if likelihood - previous < EM_TOLERANCE:
            break
        posterior = joint / mixed
        reached = (posterior.cumsum(axis=0)[1:] * seen).sum(axis=1)
        np.divide(posterior[1:].sum(axis=1), reached, out=shares, where=reached > 0)
        shares = shares.clip(MIN_SHARE, 1 - MIN_SHARE)
    return shares
