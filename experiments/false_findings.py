"""Measure how often a report finds a difference that is not there, and one that is.

The script gives synthetic scores to the eight rows of Luong's table, and passes them to the
function that makes all of a report's claims: about pairs, settings and their interaction.

Run it in a checkout: python -m experiments.false_findings --output JSON
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from jaxmt.metrics.significance import LEVEL, Verdict, summarize
from jaxmt.reports.building import build_table
from jaxmt.reports.reading import read_results
from jaxmt.reports.sentences import Breakdown
from jaxmt.reports.significance import Statistics, analyse
from jaxmt.reports.table import TableRow
from jaxmt.runtime import files
from jaxmt.store.sweep_folder import Row

# Only the names and the settings of this table's rows are used.
TEMPLATE = Path(__file__).parent / "results/luong_tuned.results.json.gz"
SPECIAL_ROW, OTHER_ROW = "global-dot", "global-general"
BLEU, SEED_DEVIATION, SENTENCES = 35.0, 0.4, 1000
STEADY_DEVIATION = 0.02  # between the seeds of a row that did not learn
# The log odds that a 1- to 4-gram is right, which give about 35 BLEU. They vary between sentences,
# alike for all rows, and then for each row and sentence, with these standard deviations.
ODDS, DIFFICULTY, ROW_PREFERENCE = np.array([0.7, -0.3, -1.0, -1.6]), 0.8, 0.3
BLEU_PER_LOG_ODDS = 19.5  # measured; the results record the gap and the deviation that follow
CHANCE_DEVIATION = 0.2  # what the draw of the n-grams alone adds to a seed's BLEU


class Case(NamedTuple):
    """A kind of table to simulate. All rows have the same true BLEU, unless there is a `gap`."""

    seeds: int  # for each row, or 0 for outside systems
    sentences: bool  # whether the test set varies too
    noise: float = 1  # how many times as much `SPECIAL_ROW` varies between seeds
    gap: float = 0  # how much better it is, in BLEU
    steady_rows: int = 0  # how many rows, counted from the last, hardly vary between seeds


CASES = {
    "equal spreads, two seeds": Case(2, False),
    "equal spreads, three seeds": Case(3, False),
    "one noisy row, two seeds": Case(2, False, noise=10),
    "one noisy row, three seeds": Case(3, False, noise=10),
    "a gap, two seeds": Case(2, False, gap=4),
    "equal spreads, two seeds, with sentences": Case(2, True),
    "one noisy row, two seeds, with sentences": Case(2, True, noise=10),
    "a gap, two seeds, with sentences": Case(2, True, gap=4),
    "outside systems": Case(0, True),
    "four rows that hardly vary, two seeds": Case(2, False, steady_rows=4),
}


def simulate(
    rng: np.random.Generator, case: Case, template: list[TableRow]
) -> tuple[list[TableRow], dict[str, Breakdown]]:
    """Return the rows with new scores, and the n-gram counts of one new test set if it varies."""
    lengths = rng.integers(6, 21, SENTENCES)
    totals = lengths[:, None] - np.arange(4)
    shared = ODDS + DIFFICULTY * rng.normal(size=(SENTENCES, 1))
    seeds, rows, breakdowns = list(range(max(1, case.seeds))), [], {}
    for place, row in enumerate(template):
        gap, noise = (case.gap, case.noise) if row.name == SPECIAL_ROW else (0, 1)
        deviation = SEED_DEVIATION * noise
        if place >= len(template) - case.steady_rows:
            deviation = STEADY_DEVIATION
        if case.sentences:
            deviation = math.sqrt(deviation**2 - CHANCE_DEVIATION**2) if case.seeds else 0
        shifts = gap + deviation * rng.normal(size=len(seeds))
        scores = (BLEU + shifts).tolist()
        if case.sentences:
            odds = shared + ROW_PREFERENCE * rng.normal(size=(SENTENCES, 1))
            matched = rng.binomial(totals, expit(odds + shifts[:, None, None] / BLEU_PER_LOG_ODDS))
            counts = np.array([np.column_stack([lengths, lengths, x, totals]) for x in matched])
            breakdowns[row.name] = Breakdown("synthetic", lengths, counts, None)
            scores = breakdowns[row.name].bleu()
        rows.append(replace(row, seeds=seeds, bleu=summarize(scores), outside=not case.seeds))
    return rows, breakdowns


def outcomes(found: Statistics, case: Case) -> dict[str, bool]:
    """Return whether the table's gap was found or, if it has none, whether anything was."""
    if case.gap:
        (pair,) = (x for x in found.pairs if {*x.rows} == {SPECIAL_ROW, OTHER_ROW})
        return {"gap_found": pair.verdict is Verdict.DIFFER}
    claims = [*found.pairs, *found.factors, *found.pivots]
    return {"any_false_finding": any(claim.verdict is Verdict.DIFFER for claim in claims)}


def measure(
    case: Case, tables: int, template: list[TableRow], planned: dict[str, Row]
) -> dict[str, float]:
    """Return the share of simulated tables with the case's outcome, and its standard error.

    The gap and the ordinary rows' deviation that the scores really had are returned as a check.
    """
    rng, results, gaps, variances = np.random.default_rng(0), [], [], []
    for _ in range(tables):
        rows, breakdowns = simulate(rng, case, template)
        found = analyse(
            rows,
            "test",
            "bleu",
            baseline=rows[0].name,
            breakdowns=breakdowns,
            planned=planned,
            uncontrolled=(),
            changed_inputs={},
        )
        results.append(outcomes(found, case))
        scores = {row.name: row.bleu for row in rows}
        gaps.append(np.mean(scores.pop(SPECIAL_ROW).values) - np.mean(scores[OTHER_ROW].values))
        ordinary = list(scores.values())[: len(scores) - case.steady_rows]
        variances += [(summary.std or 0) ** 2 for summary in ordinary]
    (name,) = results[0]
    rate = float(np.mean([result[name] for result in results]))
    return {
        "tables": tables,
        name: rate,
        "standard_error": math.sqrt(rate * (1 - rate) / tables),
        "mean_gap": float(np.mean(gaps)),
        "seed_deviation": math.sqrt(np.mean(variances)),
    }


def read_template(path: Path = TEMPLATE) -> tuple[list[TableRow], dict[str, Row]]:
    """Return the rows of a stored table, and each row's definition by its name."""
    results, _ = read_results(path)
    return build_table(results, None, "")[0].rows, {row.name: row.row for row in results.rows}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.false_findings", description=__doc__)
    parser.add_argument(
        "--output", type=Path, metavar="JSON", required=True, help="the file for the results"
    )
    parser.add_argument(
        "--tables",
        type=int,
        default=2000,
        help="how many to simulate for each case; those with sentences, which are slower, get half",
    )
    given = parser.parse_args()
    template, rates = read_template(), {}
    for name, case in CASES.items():
        tables = math.ceil(given.tables / 2) if case.sentences else given.tables
        rates[name] = case._asdict() | measure(case, tables, *template)
    design = {"rows": len(template[0]), "sentences": SENTENCES, "level": LEVEL}
    files.write_json(given.output, {"synthetic": True, **design, "cases": rates})


if __name__ == "__main__":
    main()
