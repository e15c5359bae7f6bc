"""The `sweep` commands, and `check`, which examines the data of a sweep's rows."""

import argparse
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxmt.cli import flags, listings, streams
from jaxmt.cli.train import default_folder, join_hosts
from jaxmt.config.run_filter import RunFilter
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.reports import formats, paper
from jaxmt.reports.added_metrics import with_absolute_path
from jaxmt.reports.checked_rows import Results
from jaxmt.reports.outside_systems import sources_to_translate
from jaxmt.reports.reading import read_results
from jaxmt.reports.report import Report, other_table_folder, refresh, report_folder
from jaxmt.reports.table import Table
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.finding import sweeps_within
from jaxmt.store.mirror.sync import preview
from jaxmt.store.records import Json
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import edit, overview, status
from jaxmt.sweeps import run as sweeps
from jaxmt.sweeps.dry_run import check_data, preview_trials
from jaxmt.sweeps.plan import make_plan
from jaxmt.sweeps.resources import room_for


def add_check_flags(parser: ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument(
        "--only", metavar="GLOB", default="*", help="check only the rows that match"
    )
    flags.add_json(parser)


def run_check(arguments: Namespace) -> int:
    """Print a summary of a config's data, with warnings, and return the exit code. After printing,
    raise `InputError` if training would refuse the data."""
    check, refusal = check_data(arguments.config, arguments.overrides, arguments.only)
    print(files.json_text(check) if arguments.json else listings.describe_data(check))
    if refusal:
        raise InputError(f"training would be refused: {refusal}")
    return 0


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
        help="first tune this setting for each row on dev data; may be repeated",
    )
    add("--budget", type=int, metavar="N", help="the number of search trials for each row")
    _add_select(parser)
    _add_jobs(parser)
    add(
        "--together",
        type=int,
        metavar="N",
        help="train N seeds of a row as one job (default: up to 4 of a small model on an "
        "accelerator, and otherwise 1)",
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
    """Train a sweep's unfinished trials and print its report, or with --dry-run only list them.
    Return the exit code, which is 1 if a trial crashed."""
    folder = SweepFolder(arguments.workdir or default_folder(arguments.config))
    grid = _parse_values("--grid", arguments.grid)
    arguments.overrides = sweeps.with_tuning(arguments.overrides, None, arguments.budget)
    arguments.overrides |= {"sweep.tune": ",".join(arguments.tune)} if arguments.tune else {}
    if arguments.dry_run:
        return _dry_run(arguments, folder, grid)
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
        seeds=arguments.seeds,
        only=arguments.only,
        grid=grid,
    )
    if arguments.no_wait and not arguments.json:
        print(listings.describe_statuses(status.trial_statuses(folder)))
    else:
        _print_outcome(report, folder, arguments.json)
    return _exit_code(report)


def _parse_values(
    flag: str, options: list[str], may_be_empty: bool = False
) -> dict[str, list[str]]:
    """Return each setting's values, which the `options` of a repeated `flag` give as KEY=A,B."""
    by_key: dict[str, list[str]] = {}
    for option in options:
        key, equals, values = option.partition("=")
        if not (key and equals) or not (values or may_be_empty):
            raise InputError(f"{flag} takes KEY=A,B, not {option!r}")
        by_key.setdefault(key, []).extend(value.strip() for value in values.split(","))
    return by_key


def _parse_where(arguments: Namespace) -> dict[str, list[str]]:
    """Return the values that the --where flags allow for each setting. A setting may be empty."""
    return _parse_values("--where", arguments.where, may_be_empty=True)


def _dry_run(arguments: Namespace, folder: SweepFolder, grid: Mapping[str, Sequence[str]]) -> int:
    """Print what the sweep would run and what it would cost, without writing anything. Return exit
    code 0, or raise `InputError` after printing if a trial would be refused."""
    plan, settings = make_plan(
        arguments.config,
        arguments.overrides,
        arguments.seeds,
        arguments.only,
        grid,
        folder=folder,
        select=arguments.select,
    )
    if arguments.mirror is not None:
        sweeps.check_mirror(arguments.mirror, arguments.executor)
        preview(folder.path, arguments.mirror, plan.name)
    memory = room_for(arguments.executor, settings.slurm)
    dry_run = preview_trials(
        folder, plan, arguments.retry, settings.plugin, memory, arguments.together or 1
    )
    print(files.json_text(dry_run) if arguments.json else listings.describe_dry_run(dry_run))
    if refused := next((trial for trial in dry_run.trials if trial.refusal), None):
        raise InputError(f"{refused.trial} would be refused: {refused.refusal}")
    return 0


def add_sweep_status_flags(parser: ArgumentParser) -> None:
    _add_folder(parser, "the sweep's folder, or a folder of many sweeps")
    _add_where(parser)
    flags.add_json(parser)


def run_sweep_status(arguments: Namespace) -> int:
    """Print each trial's state, progress and best dev score, or an overview of a folder of many
    sweeps. Return the exit code."""
    folder = SweepFolder(arguments.folder)
    run_filter = RunFilter.checked(_parse_where(arguments))
    if found := sweeps_within(folder):
        statuses = overview.overview(found, run_filter)
        content: Json = {"sweeps": statuses}
        text = listings.describe_sweeps(statuses, lists_trials=bool(run_filter))
    else:
        trials = overview.matching_trials(folder, run_filter)
        content, text = {"trials": trials}, listings.describe_statuses(trials)
    print(files.json_text(content) if arguments.json else text)
    return 0


def add_sweep_cancel_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)


def run_sweep_cancel(arguments: Namespace) -> int:
    """Ask a sweep's running trials to save and stop, and return the exit code."""
    running = status.cancel(SweepFolder(arguments.folder))
    print("The trials will save and stop" if running else "Nothing is running", file=sys.stderr)
    return 0


def add_sweep_remove_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument(
        "rows",
        metavar="ROW",
        nargs="+",
        help="a row, an outside system, or one trial as ROW/seed-N",
    )


def run_sweep_remove(arguments: Namespace) -> int:
    """Move rows or trials to the sweep's .removed folder, and update its report. Return the exit
    code."""
    folder = SweepFolder(arguments.folder)
    systems = {system.name for system in folder.systems()}.intersection(arguments.rows)
    rows = [name for name in arguments.rows if name not in systems]
    places = edit.remove(folder, rows) if rows else []
    for name in sorted(systems):
        places += folder.remove_system(name)
    for place in places:
        print(f"Moved to {place}, which can be deleted", file=sys.stderr)
    refresh(folder)
    return 0


def add_sweep_rename_flags(parser: ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("old", metavar="OLD", help="the row's present name")
    parser.add_argument("new", metavar="NEW", help="its new name")


def run_sweep_rename(arguments: Namespace) -> int:
    """Rename a row and its folder, and update the sweep's report. Return the exit code."""
    folder = SweepFolder(arguments.folder)
    if any(system.name == arguments.old for system in folder.systems()):
        folder.rename_system(arguments.old, arguments.new)
    else:
        edit.rename(folder, arguments.old, arguments.new)
    refresh(folder)
    return 0


def add_sweep_report_flags(parser: ArgumentParser) -> None:
    _add_folder(parser, "the sweep's folder, a folder of many sweeps, or a file of results")
    _add_where(parser)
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
        "--replace",
        action="store_true",
        help="let a retrained row take the place of the earlier row of its name",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the report (default: the sweep's, for one sweep without --where)",
    )
    add(
        "--store",
        type=Path,
        metavar="FILE",
        help="write the results as one small file, which can be reported in place of DIR",
    )

    add = parser.add_argument_group(
        "other systems and metrics, which the sweep remembers"
    ).add_argument
    add(
        "--system",
        type=Path,
        metavar="NAME:FILE",
        action="append",
        default=[],
        help="add a row for this file of translations of the test set; may be repeated",
    )
    add(
        "--save-sources",
        type=Path,
        metavar="FILE",
        help="only write the test set's sources, for another system to translate",
    )
    flags.add_metrics(add, "score the saved translations by this metric too (none undoes it)")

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
    """Print the report of one or more sweeps or files of results, write its files, and return the
    exit code.

    If the sweep's main report is written to its own folder, the sweep remembers --select,
    --baseline and the paper table's layout for later reports.
    """
    places = [arguments.folder, *arguments.others]
    systems = flags.files_by_name(map(flags.split_name, arguments.system))
    if "" in systems:
        raise InputError(f"--system takes NAME:FILE, not {str(systems[''])!r}")
    where = _parse_where(arguments)
    results, folder = read_results(
        places, arguments.evaluation, arguments.plugin, systems, arguments.replace, where
    )
    if arguments.save_sources:
        return _save_sources(arguments, results)
    columns = arguments.columns.split(",") if arguments.columns else []
    layout_flags = arguments.row, columns, arguments.bold, arguments.spread
    has_layout = any(flag not in (None, []) for flag in layout_flags)
    layout = paper.changed_layout(results.choices.layout, *layout_flags) if has_layout else None
    report = Report(
        results,
        folder,
        arguments.select,
        arguments.baseline,
        arguments.plugin,
        layout,
        arguments.metric,
    )
    paper_table = paper.paper_table(report.table, layout) if layout else None

    if arguments.store:
        report.store(arguments.store)
    written = None
    if folder or arguments.output:
        written = report.write(
            sentence=arguments.sentence, output=arguments.output, pages=arguments.pages
        )
    if folder and not (arguments.output or arguments.evaluation):
        # The sweep remembers these choices for its later reports.
        choices = {"select": arguments.select, "baseline": arguments.baseline, "layout": layout}
        choices["metrics"] = list(map(with_absolute_path, arguments.metric))
        folder.choose(**{name: value for name, value in choices.items() if value})

    if arguments.json:
        others = {"others": [other.data for other in report.others]} if report.others else {}
        print(files.json_text(report.data | others))
    elif paper_table:
        print(formats.as_text(paper_table) if written else formats.paper_latex(paper_table))
    else:
        print("\n\n".join(formats.terminal(x.table) for x in (report, *report.others)))
    if written:
        listings.print_report_files(written, has_table=bool(layout or results.choices.layout))
        for number, _ in enumerate(report.others, 2):
            listings.print_report_files(other_table_folder(written, number))
    elif not arguments.store:
        print("No file was written: --output=DIR gives the report a folder", file=sys.stderr)
    return 0


def _save_sources(arguments: Namespace, results: Results) -> int:
    """Write the sentences that an outside system must translate, and no report."""
    if arguments.system or arguments.metric or arguments.store or arguments.output:
        raise InputError("--save-sources writes no report; give it in a command of its own")
    sources = sources_to_translate(results, arguments.plugin)
    with streams.writing(arguments.save_sources) as stream:
        stream.write("".join(f"{line}\n" for line in sources).encode())
    print(f"Wrote {len(sources):,} lines to {arguments.save_sources}", file=sys.stderr)
    return 0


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
    """Score a sweep's finished runs again with other decoding settings or test sets, and print the
    report. Return the exit code, which is 1 if a trial crashed."""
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
    """Add --select, the dev score by which each row's best grid point is chosen."""
    parser.add_argument(
        "--select",
        choices=("bleu", "perplexity", "score", *FURTHER_SCORES, "none"),
        help="report each row at the grid point that is best by this dev score",
    )


def _add_jobs(parser: ArgumentParser) -> None:
    """Add --jobs, the number of trials to run at once."""
    parser.add_argument(
        "--jobs",
        type=int,
        help="the number of trials to run at once (default: one per core or GPU)",
    )


def _add_where(parser: ArgumentParser) -> None:
    """Add --where, which keeps only the runs that have a setting's value."""
    parser.add_argument(
        "--where",
        metavar="KEY=A,B",
        action="append",
        default=[],
        help="take only the runs whose setting or option has one of these values; may be repeated",
    )


def _add_folder(parser: ArgumentParser, help: str = "the sweep's folder") -> None:
    """Add the positional argument that names the sweep's folder."""
    parser.add_argument("folder", metavar="DIR", type=Path, help=help)


def _print_outcome(report: Json, folder: SweepFolder, as_json: bool) -> None:
    """Print the report of a finished command, and say where its files are."""
    table = Table.from_json(report)
    print(files.json_text(report) if as_json else formats.terminal(table))
    listings.print_report_files(report_folder(folder, table.evaluation))


def _exit_code(report: Json) -> int:
    """Return 1 if a trial crashed, and otherwise 0. A trial that diverged is a result, and not an
    error."""
    return int(Table.from_json(report).has_crashes)
