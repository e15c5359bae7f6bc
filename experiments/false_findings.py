"""How often does a report call rows different that are not? It simulates tables of six rows
that have the same true BLEU, and applies the report's tests to their counts.

Run it in a checkout: python -m experiments.false_findings --output JSON
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy.special import expit

from jaxmt.metrics import sentence_bleu
from jaxmt.metrics.factorial import Factorial
from jaxmt.metrics.significance import LEVEL, Difference, Sample, holm
from jaxmt.runtime import files

SHAPE, SENTENCES = (3, 2), 1000
# The log odds that a 1- to 4-gram is right, and their deviation between sentences: 35 BLEU.
ODDS, DIFFICULTY = np.array([0.7, -0.3, -1.0, -1.6]), 0.8
# The seeds a row; the deviation that a seed adds to all sentences, and a row to one at all seeds.
CASES = {
    "seeds differ": (3, 0.03, 0.0),
    "sentences differ": (3, 0.0, 0.6),
    "both": (3, 0.03, 0.6),
    "both, two seeds": (2, 0.03, 0.6),
    "both, two seeds far apart": (2, 0.1, 0.6),
}


def simulated_rows(
    rng: np.random.Generator, seeds: int, of_seed: float, of_sentence: float
) -> list[Sample]:
    """Every row is drawn in the same way, on one new test set."""
    lengths = rng.integers(6, 21, SENTENCES)
    totals = lengths[:, None] - np.arange(4)
    shared = ODDS + DIFFICULTY * rng.normal(size=(SENTENCES, 1))
    rows = []
    for _ in range(np.prod(SHAPE)):
        odds = shared + of_sentence * rng.normal(size=(SENTENCES, 1))
        matched = rng.binomial(totals, expit(odds + of_seed * rng.normal(size=(seeds, 1, 1))))
        counts = np.array([np.column_stack([lengths, lengths, own, totals]) for own in matched])
        scores = sentence_bleu.bleu_of_each(counts.sum(axis=1)).tolist()
        rows.append(Sample(scores, sentence_bleu.resampled_by_seed(counts)))
    return rows


def findings(rows: list[Sample]) -> dict[str, float]:
    """For each test, the share of its verdicts that say "different"."""
    pairs = list(itertools.combinations(rows, 2))
    each = [Difference(*pair).significance().p for pair in pairs]
    unsampled = itertools.combinations([Sample(row.values.tolist()) for row in rows], 2)
    alone = [Difference(*pair).significance().p for pair in unsampled]
    found = {
        "pair": each,
        "any_pair_corrected": [min(p for p in holm(each) if p is not None)],
        "factor": [Factorial(rows, SHAPE).p_value([axis]) for axis in range(len(SHAPE))],
        "pair_by_seeds_alone": alone,
    }
    return {name: float(np.mean(np.array(values) < LEVEL)) for name, values in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.false_findings", description=__doc__)
    parser.add_argument("--output", type=Path, metavar="JSON", required=True)
    parser.add_argument("--tables", type=int, default=1000, help="for each case")
    given = parser.parse_args()
    rng, rates = np.random.default_rng(0), {}
    for name, case in CASES.items():
        tables = [findings(simulated_rows(rng, *case)) for _ in range(given.tables)]
        rates[name] = {key: float(np.mean([x[key] for x in tables])) for key in tables[0]}
    design = {"shape": SHAPE, "sentences": SENTENCES, "cases": CASES}
    record = {"synthetic": True, "level": LEVEL, "tables": given.tables, **design, "rates": rates}
    files.write_json(given.output, record)


if __name__ == "__main__":
    main()
