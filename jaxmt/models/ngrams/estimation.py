"""From counts to probabilities. Every smoothing has the form

    p(w|u) = own(uw) + γ(u)·p(w|u')

where u' is u without its oldest word, own is 0 for an unseen n-gram, γ is 1 for an unseen context,
and 1/V lies below the unigrams.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxmt.models.ngrams.backoff import ABSENT, BackoffModel, Table, checked, walk
from jaxmt.models.ngrams.counting import Counts, count
from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.words import BOS, PAD

SMOOTHINGS = ("mle", "add_k", "interpolation", "kneser_ney")
NEVER_PREDICTED = [PAD, BOS]
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
MIN_SHARE = 1e-6  # keeps an unseen word possible, even if the dev text has none
EM_STEPS = 500
EM_TOLERANCE = 1e-8  # nats per token

Terms = tuple[np.ndarray, np.ndarray]  # own(uw) and γ(u), for each n-gram uw of one order


def estimate(
    stream: np.ndarray,
    size: int,
    order: int,
    smoothing: str,
    *,
    k: float = 1.0,
    dev: np.ndarray | None = None,
) -> BackoffModel:
    """`k` is for add-k. Interpolation fits its weights on the stream `dev`."""
    if smoothing not in SMOOTHINGS:
        raise InputError(f"the smoothing must be one of {', '.join(SMOOTHINGS)}, not {smoothing!r}")
    if order < 1:
        raise InputError(f"an n-gram model's order must be at least 1, not {order}")
    if smoothing == "add_k" and not 0 < k < math.inf:
        raise InputError(f"add-k smoothing needs a k above 0, not {k}")
    if not len(stream):
        raise InputError("there is no training text to count")
    levels = count(checked(stream, size), size, order)
    uniform = 1 / (size - len(NEVER_PREDICTED))
    if smoothing == "mle":
        return _assemble(levels, _add_k(levels, 0), floor=0)
    if smoothing == "add_k":
        return _assemble(levels, _add_k(levels, k / uniform), uniform)
    if smoothing == "kneser_ney":
        return _assemble(levels, _kneser_ney(levels), uniform)
    if dev is None or not len(dev):
        raise InputError("interpolation needs dev text to fit its weights on")
    shares = _fit_shares(levels, checked(dev, size), uniform)
    return _assemble(levels, map(_interpolation, levels, shares), uniform)


def _assemble(levels: Sequence[Counts], terms: Iterable[Terms], floor: float) -> BackoffModel:
    tables: list[Table] = []
    probs = np.array([floor])
    for level, (own, gamma) in zip(levels, terms, strict=True):
        probs = own + gamma * probs[level.suffixes]
        with np.errstate(divide="ignore"):
            if tables:
                tables[-1].backoffs[level.contexts] = np.log(gamma)
            tables.append(Table(level.keys, np.log(probs), np.zeros(len(probs))))
    tables[0].log_probs[NEVER_PREDICTED] = -np.inf
    return BackoffModel(tables)


def _add_k(levels: Sequence[Counts], kv: float) -> Iterator[Terms]:
    """(c(uw) + k) / (c(u) + kV), where u is a whole history: the longest, or one that begins with
    BOS. After any other u, the floor shows through."""
    for level in levels:
        whole = level.opening | (level is levels[-1])
        counts = level.counts * whole
        totals = level.totals(counts)
        seen = totals > 0
        scale = np.where(seen, totals + kv, 1)
        yield counts / scale, np.where(seen, kv / scale, 1)


def _kneser_ney(levels: Sequence[Counts]) -> Iterator[Terms]:
    """own = (a(uw) − D(a(uw))) / A and γ = Σ_w D(a(uw)) / A, with A = Σ_w a(uw).

    a counts the distinct words seen to the left; at the highest order, and for an n-gram that
    begins with BOS, it is the plain count.
    """
    for level, above in zip(levels, [*levels[1:], None], strict=True):
        adjusted = level.counts
        if above is not None:
            lefts = np.bincount(above.suffixes, minlength=len(adjusted))
            adjusted = np.where(level.opening, adjusted, lefts)
        taken = _discounts(adjusted)[adjusted.clip(max=3)]
        totals = level.totals(adjusted)
        yield (adjusted - taken) / totals, level.totals(taken) / totals


def _discounts(adjusted: np.ndarray) -> np.ndarray:
    """D(0) to D(3): D(k) = k − (k+1)·Y·n_{k+1}/n_k, with Y = n_1 / (n_1 + 2n_2).

    If one of n_1 to n_4 is 0, or a discount is not positive, all three are the fallback's.
    """
    n = np.bincount(adjusted.clip(max=5), minlength=5)
    if n[1:5].all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if discounts.min() > 0:
            return np.array([0, *discounts])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _interpolation(level: Counts, share: float) -> Terms:
    """Σ_n λ_n·c(uw)/c(u), as own = μ_n·c(uw)/c(u) and γ = 1 − μ_n, with μ_n = λ_n / Σ_{j≤n} λ_j.

    Orders whose context is unseen, or longer than the line so far, thus leave their weight to the
    others in proportion.
    """
    return share * level.counts / level.totals(level.counts), np.full(len(level.keys), 1 - share)


def _fit_shares(levels: Sequence[Counts], dev: np.ndarray, uniform: float) -> np.ndarray:
    """μ_1 to μ_N by EM, from equal λ. A token passes down the orders whose context was seen until
    one emits it, and μ_n ← E[tokens that order n emits] / E[tokens that reach it]."""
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
