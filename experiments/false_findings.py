"""Measure how often a report says that two rows differ when they do not.

The script simulates tables of six rows with the same true BLEU, and applies the report's tests to
their n-gram counts.

Run it in a checkout: python -m experiments.false_findings --output JSON
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from jaxmt.metrics import sentence_bleu
from jaxmt.metrics.factorial import Factorial
from jaxmt.metrics.significance import LEVEL, Difference, Sample, holm
from jaxmt.runtime import files

SHAPE, SENTENCES = (3, 2), 1000
# The log odds that a 1- to 4-gram is right, and their standard deviation between sentences. These
# values give about 35 BLEU.
ODDS, DIFFICULTY = np.array([0.7, -0.3, -1.0, -1.6]), 0.8


class Case(NamedTuple):
    """A kind of table to simulate. Both kinds of noise are standard deviations of the log odds."""

    seeds: int  # for each row
    seed_noise: float  # what one seed adds to all sentences
    sentence_noise: float  # what one row adds to one sentence, for all its seeds


CASES = {
    "seeds differ": Case(3, 0.03, 0.0),
    "sentences differ": Case(3, 0.0, 0.6),
    "both": Case(3, 0.03, 0.6),
    "both, two seeds": Case(2, 0.03, 0.6),
    "both, two seeds far apart": Case(2, 0.1, 0.6),
}


def simulated_rows(
    rng: np.random.Generator, seeds: int, seed_noise: float, sentence_noise: float
) -> list[Sample]:
    """Return the rows of one table, all drawn from the same distribution on one new test set."""
    lengths = rng.integers(6, 21, SENTENCES)
    totals = lengths[:, None] - np.arange(4)
    shared = ODDS + DIFFICULTY * rng.normal(size=(SENTENCES, 1))
    rows = []
    for _ in range(np.prod(SHAPE)):
        odds = shared + sentence_noise * rng.normal(size=(SENTENCES, 1))
        matched = rng.binomial(totals, expit(odds + seed_noise * rng.normal(size=(seeds, 1, 1))))
        counts = np.array(
            [np.column_stack([lengths, lengths, matches, totals]) for matches in matched]
        )
        scores = sentence_bleu.bleu_of_each(counts.sum(axis=1)).tolist()
        rows.append(Sample(scores, sentence_bleu.resampled_by_seed(counts)))
    return rows


def findings(rows: list[Sample]) -> dict[str, float]:
    """Return, for each kind of test, the share of its comparisons that find a difference."""
    pairs = list(itertools.combinations(rows, 2))
    p_values = [Difference(*pair).significance().p for pair in pairs]
    unsampled = itertools.combinations([Sample(row.values.tolist()) for row in rows], 2)
    by_seeds_alone = [Difference(*pair).significance().p for pair in unsampled]
    found = {
        "pair": p_values,
        "any_pair_corrected": [min(p for p in holm(p_values) if p is not None)],
        "factor": [Factorial(rows, SHAPE).p_value([axis]) for axis in range(len(SHAPE))],
        "pair_by_seeds_alone": by_seeds_alone,
    }
    return {name: float(np.mean(np.array(values) < LEVEL)) for name, values in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.false_findings", description=__doc__)
    parser.add_argument(
        "--output", type=Path, metavar="JSON", required=True, help="the file for the results"
    )
    parser.add_argument(
        "--tables", type=int, default=1000, help="how many to simulate for each case"
    )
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
