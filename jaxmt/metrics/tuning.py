"""Minimum error rate training (Och 2003): the weights under which n-best lists give most BLEU."""

from collections.abc import Sequence

import numpy as np

from jaxmt.metrics.sentences import bleu_of, bleu_of_each

Lists = Sequence[np.ndarray]  # for each sentence, a row for each candidate

MAX_ROUNDS = 20
RANDOM_DIRECTIONS = 4  # per round, after the axes
MIN_GAIN = 1e-6


def bleu_under(weights: np.ndarray, features: Lists, counts: Lists) -> float:
    pairs = zip(features, counts, strict=True)
    return bleu_of(np.sum([own[np.argmax(rows @ weights)] for rows, own in pairs], axis=0))


def tune(weights: np.ndarray, features: Lists, counts: Lists) -> np.ndarray:
    """From `weights`, exact line searches until no direction gains. The result's absolute values
    sum to 1."""
    random, best = np.random.default_rng(0), bleu_under(weights, features, counts)
    spread = np.concatenate([rows - rows.mean(axis=0) for rows in features]).std(axis=0)
    units = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-9)
    for _ in range(MAX_ROUNDS):
        before = best
        mixed = random.normal(size=(RANDOM_DIRECTIONS, len(weights)))
        for direction in np.concatenate([np.eye(len(weights)), mixed]) * units:
            moved = weights + line_search(weights, direction, features, counts) * direction
            if moved.any() and (score := bleu_under(moved, features, counts)) > best + MIN_GAIN:
                weights, best = moved / abs(moved).sum(), score
        if best == before:
            break
    return weights


def line_search(
    weights: np.ndarray, direction: np.ndarray, features: Lists, counts: Lists
) -> float:
    """The middle of the range of steps that has the most BLEU. Each candidate's score is a line in
    the step, so BLEU changes only where a sentence's highest line does."""
    total = np.zeros(counts[0].shape[1], int)
    changes: dict[float, np.ndarray] = {}
    for rows, own in zip(features, counts, strict=True):
        (_, current), *later = _highest(rows @ weights, rows @ direction)
        total += own[current]
        for step, candidate in later:
            changes[step] = changes.get(step, 0) + own[candidate] - own[current]
            current = candidate
    if not (steps := sorted(changes)):
        return 0.0
    totals = np.cumsum([total, *(changes[step] for step in steps)], axis=0)
    edges = np.array([steps[0] - 1, *steps, steps[-1] + 1])
    middles = (edges[:-1] + edges[1:]) / 2
    usable = np.diff(edges) > 1e-9  # a narrower range is rounding, where lines meet in one point
    return float(max(zip(bleu_of_each(totals[usable]), middles[usable], strict=True))[1])


def _highest(heights: np.ndarray, slopes: np.ndarray) -> list[tuple[float, int]]:
    """The upper envelope, left to right, as (step at which a line becomes highest, its index)."""
    envelope: list[tuple[float, int]] = []
    for line in np.lexsort((-heights, slopes)).tolist():
        if envelope and slopes[line] == slopes[envelope[-1][1]]:
            continue
        crossing = -np.inf
        while envelope:
            start, top = envelope[-1]
            crossing = (heights[top] - heights[line]) / (slopes[line] - slopes[top])
            if crossing > start:
                break
            envelope.pop()
        envelope.append((float(crossing), line))
    return envelope
