"""Test the pairs of rows in stored reports that were written before today's statistical test.

These reports kept each seed's BLEU but no counts for each sentence, so the tests allow only for
other seeds, and not for other test sentences. They are corrected for all pairs of a table's rows.

Run it in a checkout: python -m experiments.older_reports --output JSON
"""

import argparse
import itertools
import json
from pathlib import Path

import msgspec

from jaxmt.metrics.significance import Sample, ScoreModel
from jaxmt.reports.table import Pair
from jaxmt.runtime import files

RESULTS = Path(__file__).parent / "results"
REPORTS = "luong", "luong_steps", "architectures"  # those with several rows and several seeds


def compare_pairs(report: Path) -> list[Pair]:
    """Test the difference in BLEU between each two rows of a stored report."""
    rows = json.loads(report.read_text(encoding="utf-8"))["rows"]
    samples = [
        Sample(
            dict(zip(row["seeds"], row["bleu"]["values"], strict=True)),
            runs=frozenset(row.get("reuses") or [row["name"]]),
        )
        for row in rows
    ]
    couples = list(itertools.combinations(range(len(rows)), 2))
    model = ScoreModel(samples, comparisons=len(couples))
    return [
        Pair(
            rows=[rows[later]["name"], rows[earlier]["name"]],
            **msgspec.structs.asdict(model.estimate({later: 1, earlier: -1})),
        )
        for earlier, later in couples
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.older_reports", description=__doc__)
    parser.add_argument(
        "--output", type=Path, metavar="JSON", required=True, help="the file for the results"
    )
    output = parser.parse_args().output
    pairs = {name: compare_pairs(RESULTS / f"{name}.json") for name in REPORTS}
    files.write_json(output, {"over": ["seeds"], "pairs": msgspec.to_builtins(pairs)})


if __name__ == "__main__":
    main()
