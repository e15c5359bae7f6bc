"""Records finished sweeps of the applications: their scores, and their attention for the docs.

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
KEPT = ["name", "test_set", "test_lines", "synthetic", "seeds", "failed", "parameters", "epochs"]
KEPT += ["seconds", "bleu", "scores", "longer", "rule"]


def figures(row: dict[str, Any]) -> dict[str, Any]:
    """A task that is scored by BLEU has no other `scores`."""
    dev = row["dev"].get("scores") or {"bleu": row["dev"]["bleu"]}
    return {key: row[key] for key in KEPT if key in row} | {"dev": dev}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.applications", description=__doc__)
    parser.add_argument("sweeps", type=Path, nargs="+", metavar="SWEEP")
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
