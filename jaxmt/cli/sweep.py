"""The `sweep` commands."""

import argparse
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from jaxmt.cli import flags
from jaxmt.cli.train import default_folder, join_hosts
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.reports import explanation, formats, paper
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror.keeping import preview
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import editing, status
from jaxmt.sweeps import run as sweeps
from jaxmt.sweeps.dry_run import dry_run
from jaxmt.sweeps.planning import make_plan
from jaxmt.sweeps.sizes import room_for

Trials = Sequence[Mapping[str, Any]]


def add_sweep_run_flags(parser: ArgumentParser) -> None:
    flags.add_training(parser, default_folder="runs/NAME-VARIANT")
    add = parser.add_argument
    add(
        "--seeds",
        metavar="1,2,3",
        help="the seeds of every row (default: the config's sweep.seeds)",
    )
    add("--only", metavar="GLOB", default="*", help="train only the rows that match")
    add(
        "--grid",
        metavar="KEY=A,B",
        action="append",
        default=[],
        help="train every row with each of these values; may be repeated",
    )
    add(
        "--tune",
        metavar="KEY=LOW:HIGH",
        action="append",
        default=[],
        help="first search this range for each row's best value on dev data; may be repeated",
    )
    add("--budget", type=int, metavar="N", help="the number of search trials for each row")
    _add_select(parser)
    _add_jobs(parser)
    add(
        "--together",
        type=int,
        default=1,
        metavar="N",
        help="train N seeds of a row as one vmapped job",
    )
    add(
        "--executor",
        choices=("local", "slurm"),
        default="local",
        help="where the trials run (default: local)",
    )
    add("--no-wait", action="store_true", help="return as soon as the jobs are submitted to Slurm")
    add("--dry-run", action="store_true", help="list the trials and their cost, and train nothing")
    flags.add_json(parser)


def run_sweep_run(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.workdir or default_folder(arguments.config))
    options = {
        "seeds": arguments.seeds,
        "only": arguments.only,
        "grid": _parse_grid(arguments.grid),
    }
    arguments.overrides = sweeps.with_tuning(arguments.overrides, None, arguments.budget)
    arguments.overrides |= {"sweep.tune": ",".join(arguments.tune)} if arguments.tune else {}
    if arguments.dry_run:
        return _dry_run(arguments, folder, options)
    join_hosts(arguments)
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
        print(_status_table(status.status(folder)))
    else:
        _print_outcome(report, folder, arguments.json)
    return _exit_code(report)


def _parse_grid(options: list[str]) -> dict[str, list[str]]:
    """Return the values that the --grid flags give for each setting."""
    grid: dict[str, list[str]] = {}
    for option in options:
        key, _, values = option.partition("=")
        if not values:
            raise InputError(f"--grid takes KEY=A,B, not {option!r}")
        grid.setdefault(key, []).extend(value.strip() for value in values.split(","))
    return grid


def _dry_run(arguments: Namespace, folder: SweepFolder, options: dict[str, Any]) -> int:
    """Print what the sweep would run and what it would cost, without writing anything."""
    plan, settings = make_plan(
        arguments.config, arguments.overrides, **options, folder=folder, select=arguments.select
    )
    if arguments.mirror is not None:
        sweeps.check_mirror(arguments.mirror, arguments.executor)
        preview(folder.path, arguments.mirror, plan.name)
    room = room_for(arguments.executor, settings.slurm)
    found = dry_run(folder, plan, arguments.retry, settings.plugin, room, arguments.together)
    print(json.dumps(found) if arguments.json else _cost_table(found))
    if first := next((trial for trial in found["trials"] if trial["refusal"]), None):
        raise InputError(f"{first['trial']} would be refused: {first['refusal']}")
    return 0


def _cost_table(dry_run: Mapping[str, Any]) -> str:
    """Return a dry run's trials and their costs as text for the terminal."""
    trials = [x | {"action": _describe_action(x)} for x in dry_run["trials"]]
    columns: dict[str, tuple[str, Callable]] = {
        "Trial": ("trial", str),
        "Would": ("action", str),
        "Parameters": ("parameters", "{:,}".format),
        "Memory": ("memory_bytes", lambda count: f"{count / 1e9:.2g} GB"),
        "FLOPs per update": ("flops_per_update", "{:.2e}".format),
        "Updates": ("steps", "{:,}".format),
        "FLOPs": ("flops", "{:.2e}".format),
    }
    total = f"{len(trials)} trials to run"
    if trials and all(trial["flops"] for trial in trials):
        total += f", {sum(trial['flops'] for trial in trials):.2e} FLOPs in all"
    if later := dry_run["later"]:
        total += f", and {later} more as the searches go on"
    reused = [
        f"{x['trial']}: reused"
        + ("" if x["runs"] == [x["trial"]] else f" from {', '.join(x['runs'])}")
        for x in dry_run["reused"]
    ]
    return "\n".join(filter(None, [_tabulate(trials, columns), *reused, total]))


def _describe_action(trial: Mapping[str, Any]) -> str:
    words = {
        "start": "start",
        "score": "be scored again",
        "resume": "resume from step {from_step:,}",
    }
    return words[trial["action"]].format(**trial)


def add_sweep_status_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    flags.add_json(parser)


def run_sweep_status(arguments: Namespace) -> int:
    trials = status.status(SweepFolder(arguments.folder))
    print(json.dumps({"trials": trials}) if arguments.json else _status_table(trials))
    return 0


def _status_table(trials: Trials) -> str:
    """Return the state of each trial as text for the terminal."""
    trials = [{**x, "seed": f"search {x['search']}"} if x["search"] else x for x in trials]
    metrics = " or ".join(dict.fromkeys(trial["metric"] for trial in trials))
    columns: dict[str, tuple[str, Callable]] = {
        "Row": ("row", str),
        "Seed": ("seed", str),
        "State": ("status", str),
        "Step": ("step", "{:,}".format),
        "Of": ("total_steps", "{:,}".format),
        f"Best dev {metrics}": ("best_dev", "{:.2f}".format),
        "Time left": ("seconds_left", tqdm.format_interval),
        "Job": ("job", str),
        "Reason": ("reason", lambda text: " ".join(text.split())[:200]),
    }
    return _tabulate(trials, columns)


def _tabulate(trials: Trials, columns: Mapping[str, tuple[str, Callable]]) -> str:
    """Return a line for each trial, leaving out any column that is empty throughout."""
    cells = {
        header: ["" if trial[key] is None else show(trial[key]) for trial in trials]
        for header, (key, show) in columns.items()
    }
    filled = {header: column for header, column in cells.items() if any(column)}
    return tabulate(filled, "keys", disable_numparse=True)


def add_sweep_cancel_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)


def run_sweep_cancel(arguments: Namespace) -> int:
    running = status.cancel(SweepFolder(arguments.folder))
    print("The trials will save and stop" if running else "Nothing is running", file=sys.stderr)
    return 0


def add_sweep_remove_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("rows", metavar="ROW", nargs="+", help="a row, or one trial as ROW/seed-N")


def run_sweep_remove(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.folder)
    for place in editing.remove(folder, arguments.rows):
        print(f"Moved to {place}, which can be deleted", file=sys.stderr)
    explanation.refresh(folder)
    return 0


def add_sweep_rename_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("old", metavar="OLD", help="the row's present name")
    parser.add_argument("new", metavar="NEW", help="its new name")


def run_sweep_rename(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.folder)
    editing.rename(folder, arguments.old, arguments.new)
    explanation.refresh(folder)
    return 0


def add_sweep_report_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    add = parser.add_argument
    add("--baseline", metavar="ROW", default="", help="the row that the others are tested against")
    _add_select(parser)
    add(
        "--evaluation",
        metavar="NAME",
        default="",
        help="report the scores that `sweep evaluate` stored under NAME",
    )
    add("--sentence", type=int, metavar="LINE", help="the test sentence whose attention is drawn")
    add("--pages", action="store_true", help="load each run's model, and write its full page")
    flags.add_plugin(parser)
    flags.add_json(parser)

    add = parser.add_argument_group("joining sweeps, and files of results").add_argument
    add(
        "others",
        metavar="MORE",
        type=Path,
        nargs="*",
        default=[],
        help="further sweeps or files of results to join into the table",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the report (default: that of the sweep, if there is only one)",
    )
    add(
        "--store",
        type=Path,
        metavar="FILE",
        help="write the results as one small file, which can be reported in place of DIR",
    )

    add = parser.add_argument_group("a table for a paper, in table.tex and table.md").add_argument
    add(
        "--row",
        metavar="ROW[:LABEL]",
        action="append",
        default=[],
        help="the next row of the table, or a glob for several; may be repeated",
    )
    add(
        "--columns",
        metavar="NAME[:LABEL],...",
        help="the columns, such as bleu,chrf,perplexity,dev_bleu",
    )
    add(
        "--bold",
        action=argparse.BooleanOptionalAction,
        help="print the best score of each column in bold",
    )
    add(
        "--spread",
        choices=("deviation", "interval", "none"),
        help="how the variation between seeds is shown (default: deviation)",
    )


def run_sweep_report(arguments: Namespace) -> int:
    places = [arguments.folder, *arguments.others]
    results, own = explanation.read_results(places, arguments.evaluation)
    layout = _requested_layout(arguments, results.choices.get("layout"))
    results.choices |= {"layout": layout} if layout else {}
    options = arguments.select, arguments.baseline, arguments.plugin
    report = explanation.Report(results, own, *options)
    table = layout and paper.table(report.data, layout)
    if arguments.store:
        report.store(arguments.store)
    written = (own or arguments.output) and report.write(
        sentence=arguments.sentence, output=arguments.output, pages=arguments.pages
    )
    if own and not (arguments.output or arguments.evaluation):
        asked = {"select": arguments.select, "baseline": arguments.baseline, "layout": layout}
        SweepFolder(arguments.folder).choose(**{key: x for key, x in asked.items() if x})
    if table and not arguments.json:
        print(formats.as_text(table) if written else formats.paper_latex(table))
    else:
        _print_report(report.data, arguments.json)
    if written:
        _print_files_written(written, "layout" in results.choices)
    elif not arguments.store:
        print("No file was written: --output=DIR gives the report a folder", file=sys.stderr)
    return 0


def _requested_layout(arguments: Namespace, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the stored layout of the paper's table with the flags applied, or None if no flag
    changes it."""
    columns = arguments.columns.split(",") if arguments.columns else []
    asked = paper.make_layout(arguments.row, columns)
    asked |= {"bold": arguments.bold, "spread": arguments.spread}
    changes = {key: value for key, value in asked.items() if value not in (None, [])}
    return (stored or paper.make_layout()) | changes if changes else None


def add_sweep_evaluate_flags(parser: ArgumentParser) -> None:
    parser.epilog = "Change decode.*, data.dev, data.tests or data.links_* with --config.KEY=VALUE."
    _add_folder(parser)
    add = parser.add_argument
    add("--test", metavar="PREFIX", help="score on this test set")
    add("--beam", type=int, help="search with this beam size")
    add("--name", help="the name to store the scores under (default: made from the changes)")
    _add_select(parser)
    _add_jobs(parser)
    flags.add_plugin(parser)
    flags.add_json(parser)


def run_sweep_evaluate(arguments: Namespace) -> int:
    shortcuts = {"data.test": arguments.test, "decode.beam_size": arguments.beam}
    overrides = arguments.overrides | {k: v for k, v in shortcuts.items() if v is not None}
    report = sweeps.evaluate_sweep(
        arguments.folder,
        overrides,
        name=arguments.name,
        select=arguments.select,
        jobs=arguments.jobs,
    )
    _print_outcome(report, SweepFolder(arguments.folder), arguments.json)
    return _exit_code(report)


def _add_select(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--select",
        choices=("bleu", "perplexity", "score", *FURTHER_SCORES, "none"),
        help="report each row at the grid point that is best by this dev score",
    )


def _add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=int,
        help="the number of trials to run at once (default: one per core or GPU)",
    )


def _add_folder(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the sweep's folder")


def _print_outcome(report: dict[str, Any], folder: SweepFolder, as_json: bool) -> None:
    """Print the report of a finished command, and say where its files are."""
    _print_report(report, as_json)
    _print_files_written(explanation.report_folder(folder, report["evaluation"]))


def _print_report(report: dict[str, Any], as_json: bool) -> None:
    print(files.json_text(report) if as_json else formats.terminal(report))


def _print_files_written(folder: Path, has_table: bool = False) -> None:
    table = ", table.{tex,md}" if has_table else ""
    print(
        f"Wrote {folder}/report.{{json,md,csv,tex,html}}{table} and report.figures/",
        file=sys.stderr,
    )


def _exit_code(report: dict[str, Any]) -> int:
    """Return 1 if a trial crashed. A trial that diverged is a result, and no failure of the "
    "command."""
    failures = [f for row in (*report["rows"], *report["rejected"]) for f in row["failures"]]
    searching = any(row["search"] and row["search"]["failures"] for row in report["rows"])
    return int(searching or any(failure["status"] == "failed" for failure in failures))
