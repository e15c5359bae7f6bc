"""Test the pairs of rows in stored reports that were written before today's statistical test.

These reports kept each seed's BLEU but no counts for each sentence, so the tests allow only for
other seeds, and not for other test sentences. They are corrected for all pairs of a table's rows.
As in a report, the scaled dot score is not compared with another attention score.

Run it in a checkout: python -m experiments.older_reports --output JSON
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from jaxmt.metrics.significance import Sample, ScoreModel
from jaxmt.reports.handicaps import Handicap
from jaxmt.reports.table import Pair
from jaxmt.runtime import files

RESULTS = Path(__file__).parent / "results"
REPORTS = "luong_steps", "architectures"  # those with several rows and several seeds


def stored_handicap(report: dict[str, Any]) -> Handicap:
    """Return the rows with the scaled dot score, and their rivals, from a report's settings."""
    settings = {row["name"]: report["shared_settings"] | row["settings"] for row in report["rows"]}
    attending = {name: x for name, x in settings.items() if x["model.attention.window"] != "none"}
    rivals = frozenset(name for name, x in attending.items() if x["model.attention.score"] != "dot")
    scaled = frozenset(
        name
        for name, x in attending.items()
        if x["model.attention.scale"] and not x.get("model.attention.learn_scale")
    )
    return Handicap(scaled - rivals, rivals)


def compare_pairs(path: Path) -> list[Pair]:
    """Test the difference in BLEU between each two rows of a stored report, where that is fair."""
    report = json.loads(path.read_text(encoding="utf-8"))
    rows, handicap = report["rows"], stored_handicap(report)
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
        if not handicap.is_unfair(rows[earlier]["name"], rows[later]["name"])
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
