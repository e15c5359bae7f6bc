"""Store the scores of finished application sweeps, and copy their attention plots into the docs.

python -m experiments.applications runs/speech runs/parsing
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from jaxmt.runtime import files

ROOT = Path(__file__).parents[1]
RESULTS, PICTURES = ROOT / "experiments/results/applications.json", ROOT / "docs/attention"
STORED_FIELDS = [
    "name",
    "test_set",
    "test_lines",
    "synthetic",
    "seeds",
    "failed",
    "parameters",
    "epochs",
]
STORED_FIELDS += ["seconds", "bleu", "scores", "longer", "rule"]


def figures(row: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a report's row that are stored. A task that is scored by BLEU has no
    `scores`, so its dev BLEU takes their place."""
    dev = row["dev"].get("scores") or {"bleu": row["dev"]["bleu"]}
    return {key: row[key] for key in STORED_FIELDS if key in row} | {"dev": dev}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.applications", description=__doc__)
    parser.add_argument("sweeps", type=Path, nargs="+", metavar="SWEEP", help="a sweep's folder")
    results = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    PICTURES.mkdir(exist_ok=True)
    for sweep in parser.parse_args().sweeps:
        report = json.loads((sweep / "report.json").read_bytes())
        results[report["name"]] = [figures(row) for row in report["rows"]]
        if ":" not in report["name"]:  # the docs show a task's default variant
            shutil.copy(sweep / "report.figures/attention.png", PICTURES / f"{report['name']}.png")
    files.write_json(RESULTS, results)


if __name__ == "__main__":
    main()
