"""Time jaxmt against OpenNMT-py, or plain PyTorch, on this machine's CPU or GPU (Linux only).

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

from experiments.benchmark.parts import Benchmark
from experiments.benchmark.peers import OpenNMT, PyTorch
from experiments.benchmark.processes import run_kernel
from experiments.benchmark.targets import verdicts
from experiments.benchmark.workload import EarlierVersion, Workload
from experiments.common import add_set_option, add_torch_option, changed_settings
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
    add(
        "--opennmt",
        type=Path,
        metavar="VENV",
        help="compare with the OpenNMT-py in this virtual environment, not with plain PyTorch",
    )
    add_torch_option(parser)
    add_version = parser.add_mutually_exclusive_group().add_argument
    add_version(
        "--release",
        type=Path,
        metavar="VENV",
        help="also time the first release of jaxmt, installed in this virtual environment",
    )
    add_version(
        "--earlier",
        type=Path,
        metavar="CHECKOUT",
        help="also time this checkout of jaxmt, with its .venv or else with this Python",
    )
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="the parts to run (default: all)")
    add(
        "--output",
        type=Path,
        metavar="JSON",
        help="store each part here as it ends; other parts in the file are kept",
    )
    add("--run", type=Path, help="a run of luong:w1 to translate with (default: train one first)")
    add(
        "--transformer-run",
        type=Path,
        help="a Transformer's run for the parts search and one_line (default: train one first)",
    )
    add_set_option(parser, "settings of luong:w1 to change, such as its sizes or data")
    add("--turns", type=int, default=12, help="timed turns of training (default: 12)")
    add("--updates", type=int, help="updates per turn (default: 20 on a CPU, 200 on a GPU)")
    add("--rounds", type=int, default=1, help="how often to time each whole command (default: 1)")
    add("--sentences", type=int, default=10_000, help="sentences to translate (default: 10000)")
    add(
        "--scales",
        type=int,
        nargs="+",
        default=[10, 150],
        help="how many times over the part scale repeats the corpus (default: 10 150)",
    )
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    given = parse(argv)
    # Suspended programs keep their GPU memory, so none may take it all.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine = run_kernel("machine")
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
            raise InputError(
                f"{given.output} has results for another workload, peer or machine; "
                "give --output a new file"
            )
        benchmark = Benchmark(
            workload,
            peer,
            gpu,
            given.rounds,
            given.sentences,
            given.scales,
            given.run,
            given.transformer_run,
            _earlier_version(given.release, given.earlier),
        )
        for part in given.parts:
            results[part] = _rounded(getattr(benchmark, part)())
            print(json.dumps({part: results[part]}, indent=1), flush=True)
            if not given.earlier:  # some targets are factors over the first release
                results["targets"] = verdicts(results)
            if given.output:
                files.write_json(given.output, results)


def _earlier_version(release: Path | None, checkout: Path | None) -> EarlierVersion | None:
    """Return the version that `--release` or `--earlier` names, if either is given."""
    if checkout:
        python = checkout.resolve() / ".venv" / "bin" / "python"
        return EarlierVersion(
            python if python.exists() else Path(sys.executable), checkout.resolve()
        )
    return EarlierVersion(release / "bin" / "python") if release else None


def _commit(checkout: Path) -> str:
    command = "git", "rev-parse", "--short", "HEAD"
    return subprocess.check_output(command, cwd=checkout, text=True).strip()


def _rounded(value: Any) -> Any:
    """Return nested figures with every float rounded to four significant digits."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"benchmark: {error}")
