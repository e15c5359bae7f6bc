"""Choosing among the candidate translations of a sentence.

Minimum Bayes risk decoding picks the candidate that the others agree with most, by chrF. Minimum
error rate training (Och 2003) finds the feature weights that give n-best lists the most BLEU.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxmt.metrics.sentence_bleu import bleu_of, bleu_of_each

PerSentence = Sequence[np.ndarray]  # one array for each sentence, with a row for each candidate

# As in sacreBLEU, chrF counts n-grams of up to 6 characters, and recall has twice the weight.
CHRF_ORDER, CHRF_BETA = 6, 2

MAX_ROUNDS = 20
RANDOM_DIRECTIONS = 4  # searched in each round, after the axis of each feature
MIN_GAIN = 1e-6  # in BLEU


def expected_chrf(candidates: Sequence[str]) -> np.ndarray:
    """Return each candidate's mean chrF, with every candidate in turn as the reference."""
    counts = Counter(candidates)
    means = pairwise_chrf(list(counts)) @ np.array(list(counts.values())) / len(candidates)
    mean_by_text = dict(zip(counts, means, strict=True))
    return np.array([mean_by_text[text] for text in candidates])


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """Return the chrF of each text against each text, as [hypothesis, reference]. This equals
    sacreBLEU's, which would count a text's n-grams again for every pair."""
    unspaced = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in range(1, CHRF_ORDER + 1):
        occurrences = _ngram_occurrences(unspaced, n)
        matches, totals = occurrences @ occurrences.T, occurrences.sum(axis=1, dtype=float)
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals, totals) > 0
    numerator = (1 + CHRF_BETA**2) * precision * recall
    return 100 * numerator / np.where(numerator, orders * (CHRF_BETA**2 * precision + recall), 1)


def _ngram_occurrences(texts: Sequence[str], n: int) -> np.ndarray:
    """Return a 0/1 matrix with a row for each text, and a column for the first, second, ...
    occurrence of each character n-gram. The dot product of two rows is their clipped matches."""
    columns: dict[tuple[str, int], int] = {}
    columns_by_text = []
    for text in texts:
        counts = Counter(text[i : i + n] for i in range(len(text) - n + 1))
        occurrences = ((ngram, nth) for ngram, count in counts.items() for nth in range(count))
        columns_by_text.append([columns.setdefault(x, len(columns)) for x in occurrences])
    matrix = np.zeros((len(texts), len(columns)), np.float32)
    for row, present in zip(matrix, columns_by_text, strict=True):
        row[present] = 1
    return matrix


def bleu_under(weights: np.ndarray, features: PerSentence, counts: PerSentence) -> float:
    """Return the corpus BLEU if each sentence takes the candidate whose weighted features are
    highest. `counts` has each candidate's `bleu_counts`."""
    chosen = [
        candidate_counts[np.argmax(candidates @ weights)]
        for candidates, candidate_counts in zip(features, counts, strict=True)
    ]
    return bleu_of(np.sum(chosen, axis=0))


def tune_weights(weights: np.ndarray, features: PerSentence, counts: PerSentence) -> np.ndarray:
    """Return reranking weights that give more BLEU, by minimum error rate training from `weights`.

    `features` and `counts` have the features and `bleu_counts` of each sentence's candidates.
    Weights that have changed are scaled so that their absolute values sum to 1.
    """
    random, best = np.random.default_rng(0), bleu_under(weights, features, counts)
    spread = np.concatenate([rows - rows.mean(axis=0) for rows in features]).std(axis=0)
    scales = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 1e-9)
    for _ in range(MAX_ROUNDS):
        before = best
        random_directions = random.normal(size=(RANDOM_DIRECTIONS, len(weights)))
        for direction in np.concatenate([np.eye(len(weights)), random_directions]) * scales:
            moved = weights + line_search(weights, direction, features, counts) * direction
            if moved.any() and (score := bleu_under(moved, features, counts)) > best + MIN_GAIN:
                weights, best = moved / abs(moved).sum(), score
        if best == before:
            break
    return weights


def line_search(
    weights: np.ndarray, direction: np.ndarray, features: PerSentence, counts: PerSentence
) -> float:
    """Return the step for which reranking by `weights + step × direction` gives the most BLEU.

    Each candidate's score is a linear function of the step, so BLEU changes only at a step where
    another candidate of some sentence becomes the highest. The middle of the best range is
    returned.
    """
    total = np.zeros(counts[0].shape[1], int)
    changes: dict[float, np.ndarray] = {}
    for candidates, candidate_counts in zip(features, counts, strict=True):
        (_, current), *later = _upper_envelope(candidates @ weights, candidates @ direction)
        total += candidate_counts[current]
        for step, winner in later:
            change = candidate_counts[winner] - candidate_counts[current]
            changes[step] = changes.get(step, 0) + change
            current = winner
    if not (steps := sorted(changes)):
        return 0.0
    totals = np.cumsum([total, *(changes[step] for step in steps)], axis=0)
    edges = np.array([steps[0] - 1, *steps, steps[-1] + 1])
    middles = (edges[:-1] + edges[1:]) / 2
    usable = np.diff(edges) > 1e-9  # a narrower range is rounding, where lines meet in one point
    return float(max(zip(bleu_of_each(totals[usable]), middles[usable], strict=True))[1])


def _upper_envelope(heights: np.ndarray, slopes: np.ndarray) -> list[tuple[float, int]]:
    """Return the lines `height + slope × step` that are the highest somewhere, from left to right,
    each as the step at which it becomes the highest and its index."""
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
