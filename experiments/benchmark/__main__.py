"""Times jaxmt beside OpenNMT-py, or plain PyTorch, on this machine's CPU or GPU (Linux).

Run it in a checkout, on an idle machine: python -m experiments.benchmark --opennmt=VENV
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.benchmark.opennmt import OpenNMT
from experiments.benchmark.parts import Benchmark, kernel
from experiments.benchmark.pytorch import PyTorch
from experiments.benchmark.targets import verdicts
from experiments.benchmark.workload import Workload
from experiments.common import add_set_option, changed_settings
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

PARTS = (
    "training",
    "transformer",
    "trials",
    "translation",
    "search",
    "one_line",
    "table",
    "hierarchical",
    "many_trials",
    "windows",
    "attention",
    "start",
    "scale",
)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.benchmark", description=__doc__)
    add = parser.add_argument
    add("--opennmt", type=Path, metavar="VENV", help="without it, the peer is plain PyTorch")
    add("--torch", type=Path, default=sys.executable, metavar="PYTHON", help="one that has torch")
    version = parser.add_mutually_exclusive_group().add_argument
    version("--release", type=Path, metavar="VENV", help="one with the first release of jaxmt")
    version("--earlier", type=Path, metavar="CHECKOUT", help="an installed one, in its place")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--output", type=Path, metavar="JSON", help="replaces the parts that are run, as each ends")
    add("--run", type=Path, help="a w1 run to translate with (default: train one first)")
    add("--transformer-run", type=Path, help="likewise, for the parts search and one_line")
    add_set_option(parser, "changes to w1's sizes or data")
    add("--turns", type=int, default=12, help="timed turns of training (default: 12)")
    add("--updates", type=int, help="per turn (default: 20 on a CPU, 200 on a GPU)")
    add("--rounds", type=int, default=1, help="of each whole command (default: 1)")
    add("--sentences", type=int, default=10_000, help="to translate (default: 10000)")
    add("--scales", type=int, nargs="+", default=[10, 150], help="(default: 10 150)")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    given = parse(argv)
    # Suspended programs keep their GPU memory, so none may take it all.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine = kernel("machine")
    gpu = machine["platform"] == "gpu"
    updates = given.updates or (200 if gpu else 20)
    overrides = changed_settings(given)
    results = files.read_json(given.output) if given.output and given.output.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload("luong:w1", overrides, Path(scratch), updates, given.turns)
        peer: OpenNMT | PyTorch = PyTorch(workload, given.torch, gpu)
        if given.opennmt:
            peer = OpenNMT(workload, given.opennmt, gpu)
        setting = {"workload": workload.name, "set": overrides, "peer": peer.name, **machine}
        setting |= {"release": _commit(given.earlier)} if given.earlier else {}
        if results.setdefault("setting", setting) != setting:
            raise InputError(f"{given.output} is for another workload, peer or machine")
        benchmark = Benchmark(
            workload,
            peer,
            gpu,
            given.rounds,
            given.sentences,
            given.scales,
            given.run,
            given.transformer_run,
            given.earlier.resolve() / ".venv" if given.earlier else given.release,
        )
        for part in given.parts:
            results[part] = _rounded(getattr(benchmark, part)())
            print(json.dumps({part: results[part]}, indent=1), flush=True)
            if not given.earlier:  # some targets are factors over the first release
                results["targets"] = verdicts(results)
            if given.output:
                files.write_json(given.output, results)


def _commit(checkout: Path) -> str:
    command = "git", "rev-parse", "--short", "HEAD"
    return subprocess.check_output(command, cwd=checkout, text=True).strip()


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"benchmark: {error}")
