"""Store a sweep's report together with the BLEU that the `sacrebleu` command gives each run.

python -m experiments.own_text SWEEP --source=test.en --reference=test.de --output=FILE
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import jaxmt
from jaxmt.runtime import files


def bleu_by_command(run: Path, source: Path, reference: Path, pair: str) -> dict[str, Any]:
    """Return the BLEU and its signature from piping `jaxmt translate` into `sacrebleu`. `pair`
    names the languages, as in "en-de"."""
    translate = [sys.executable, "-m", "jaxmt", "translate", str(run), f"--input={source}"]
    score = [sys.executable, "-m", "sacrebleu", str(reference), "-l", pair, "-w", "6", "-f", "json"]
    found = json.loads(subprocess.check_output(score, input=subprocess.check_output(translate)))
    return {key: found[key] for key in ("score", "signature")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    for name in "source", "reference", "output":
        parser.add_argument(f"--{name}", type=Path, required=True)
    arguments = parser.parse_args()
    report = jaxmt.report(arguments.sweep).data
    pair = "-".join(report["shared_settings"][f"data.{x}_lang"] for x in ("source", "target"))
    for row in report["rows"]:
        runs = [arguments.sweep / row["name"] / f"seed-{seed}" for seed in row["seeds"]]
        theirs = [bleu_by_command(x, arguments.source, arguments.reference, pair) for x in runs]
        row["sacrebleu_command"] = theirs
        print(row["name"], row["bleu"]["values"], theirs)
    files.write_json(arguments.output, report)


if __name__ == "__main__":
    main()
