"""`train` and `sweep`."""

import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxmt.cli import listings, reporting
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.metrics.applications import as_text
from jaxmt.metrics.preparation import Treatment, describe
from jaxmt.metrics.tables import WARNING
from jaxmt.metrics.translation import LABELS, TOKENISED
from jaxmt.reports import explanation
from jaxmt.runtime import hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror.keeping import preview
from jaxmt.store.mirror.pairing import check_one_host
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import run as sweeps
from jaxmt.sweeps import status
from jaxmt.sweeps.dry_run import dry_run
from jaxmt.sweeps.planning import make_plan
from jaxmt.sweeps.sizes import room_for
from jaxmt.training import run as training


def train(arguments: Namespace) -> int:
    workdir = arguments.workdir or _default_folder(f"{arguments.config}:single")
    _join_hosts(arguments)
    options = {"retry": arguments.retry, "mirror": arguments.mirror}
    result = training.train(arguments.config, workdir, arguments.overrides, **options)
    if result["status"] != "done":
        print(f"jaxmt: the run {result['status']}: {result['reason']}", file=sys.stderr)
        return 1
    print(f"{workdir}: {result['steps']} steps, best checkpoint {result['best_step']}")
    for split in "dev", "test", "longer", *(x for x in result if x.startswith(TEST_PREFIX)):
        if scores := result.get(split):
            synthetic = " (synthetic data)" if scores["data"]["synthetic"] else ""
            print(f"{split}{synthetic}: {_figures(scores)}")
    last = result.get("test") or result.get("dev") or {}
    if last.get("signature") != TOKENISED and "bleu_tokenize" in last and "scores" not in last:
        print(f"BLEU signature: {last['signature']}")
    applied = last.get("normalization", [])
    for sentence in describe(Treatment(unit=last.get("unit", "word"), normalization=applied)):
        print(sentence)
    for warning in result.get("warnings", ()):
        print(WARNING + warning["message"])
    return 0


def _figures(scores: dict[str, Any]) -> str:
    if "scores" in scores:
        return as_text(scores["scores"])
    cut_up = "bleu" not in scores and scores["word_perplexity"] != scores["perplexity"]
    kind = "tokenised " if scores.get("signature") == TOKENISED else ""
    figures = {
        "perplexity {:.2f}": scores["perplexity"],
        "{:.2f} per " + scores.get("unit", "word"): scores["word_perplexity"] if cut_up else None,
        kind + "BLEU {:.2f}": scores.get("bleu"),
        "after replacement {:.2f}": scores.get("bleu_replaced"),
        **{f"{kind}{LABELS[name]} {{:.2f}}": scores.get(name) for name in FURTHER_SCORES},
        "AER {:.3f}": scores.get("aer"),
    }
    return ", ".join(form.format(x) for form, x in figures.items() if x is not None)


def sweep_run(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.workdir or _default_folder(arguments.config))
    options = {"seeds": arguments.seeds, "only": arguments.only, "grid": _grid(arguments.grid)}
    arguments.overrides = sweeps.with_tuning(arguments.overrides, None, arguments.budget)
    arguments.overrides |= {"sweep.tune": ",".join(arguments.tune)} if arguments.tune else {}
    if arguments.dry_run:
        return _dry_run(arguments, folder, options)
    _join_hosts(arguments)
    report = sweeps.sweep(
        arguments.config,
        folder.path,
        arguments.overrides,
        select=arguments.select,
        jobs=arguments.jobs,
        together=arguments.together,
        retry=arguments.retry,
        executor=arguments.executor,
        wait=not arguments.no_wait,
        mirror=arguments.mirror,
        **options,
    )
    if arguments.no_wait and not arguments.json:
        print(listings.states(status.status(folder)))
    else:
        _show(report, folder, arguments.json)
    return _exit_code(report)


def _dry_run(arguments: Namespace, folder: SweepFolder, options: dict[str, Any]) -> int:
    plan, settings = make_plan(
        arguments.config, arguments.overrides, **options, folder=folder, select=arguments.select
    )
    if arguments.mirror is not None:
        sweeps.check_mirror(arguments.mirror, arguments.executor)
        preview(folder.path, arguments.mirror, plan.name)
    room = room_for(arguments.executor, settings.slurm)
    found = dry_run(folder, plan, arguments.retry, settings.plugin, room, arguments.together)
    print(json.dumps(found) if arguments.json else listings.costs(found))
    if first := next((trial for trial in found["trials"] if trial["refusal"]), None):
        raise InputError(f"{first['trial']} would be refused: {first['refusal']}")
    return 0


def sweep_evaluate(arguments: Namespace) -> int:
    shortcuts = {"data.test": arguments.test, "decode.beam_size": arguments.beam}
    overrides = arguments.overrides | {k: v for k, v in shortcuts.items() if v is not None}
    report = sweeps.evaluate_sweep(
        arguments.folder,
        overrides,
        name=arguments.name,
        select=arguments.select,
        jobs=arguments.jobs,
    )
    _show(report, SweepFolder(arguments.folder), arguments.json)
    return _exit_code(report)


def sweep_status(arguments: Namespace) -> int:
    trials = status.status(SweepFolder(arguments.folder))
    print(json.dumps({"trials": trials}) if arguments.json else listings.states(trials))
    return 0


def sweep_cancel(arguments: Namespace) -> int:
    running = status.cancel(SweepFolder(arguments.folder))
    print("The trials will save and stop" if running else "Nothing is running", file=sys.stderr)
    return 0


def _join_hosts(arguments: Namespace) -> None:
    given = arguments.coordinator, arguments.processes, arguments.rank
    address, processes, rank = given
    named = given != (None, None, None)
    if named and (
        None in given or not re.fullmatch(r".+:\d+", address) or not 0 <= rank < processes
    ):
        raise InputError("give --coordinator=HOST:PORT, --processes=N and a --rank from 0 to N-1")
    if arguments.mirror is not None:  # before waiting for the others
        check_one_host(arguments.distributed or named and processes > 1)
    if named or arguments.distributed:
        hosts.join(*given)
        process.divert_library_output()


def _default_folder(config: str) -> Path:
    name, *variants = Path(config).name.split(":")
    return Path("runs", "-".join([name.removesuffix(".py"), *variants]))


def _grid(options: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for option in options:
        key, _, values = option.partition("=")
        if not values:
            raise InputError(f"--grid takes KEY=A,B, not {option!r}")
        grid.setdefault(key, []).extend(value.strip() for value in values.split(","))
    return grid


def _show(report: dict[str, Any], folder: SweepFolder, as_json: bool) -> None:
    reporting.show(report, as_json)
    reporting.say_written(explanation.report_folder(folder, report["evaluation"]))


def _exit_code(report: dict[str, Any]) -> int:
    """Divergence is a finding about a row; a crash is a failure of the command."""
    failures = [f for row in (*report["rows"], *report["rejected"]) for f in row["failures"]]
    searching = any(row["search"] and row["search"]["failures"] for row in report["rows"])
    return int(searching or any(failure["status"] == "failed" for failure in failures))
