"""Stores a sweep's report with what the `sacrebleu` command gives for `translate`'s output.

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


def by_the_commands(run: Path, source: Path, reference: Path, pair: str) -> dict[str, Any]:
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
        theirs = [by_the_commands(x, arguments.source, arguments.reference, pair) for x in runs]
        row["sacrebleu_command"] = theirs
        print(row["name"], row["bleu"]["values"], theirs)
    files.write_json(arguments.output, report)


if __name__ == "__main__":
    main()
