"""`sweep report`, `sweep remove` and `sweep rename`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxmt.reports import explanation, formats, paper
from jaxmt.runtime import files
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import editing


def sweep_report(arguments: Namespace) -> int:
    places = [arguments.folder, *arguments.others]
    results, own = explanation.read_results(places, arguments.evaluation)
    layout = _layout(arguments, results.choices.get("layout"))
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
        show(report.data, arguments.json)
    if written:
        say_written(written, "layout" in results.choices)
    elif not arguments.store:
        print("No file was written: --output=DIR gives the report a folder", file=sys.stderr)
    return 0


def _layout(arguments: Namespace, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """None unless an option changes it."""
    columns = arguments.columns.split(",") if arguments.columns else []
    asked = paper.make_layout(arguments.row, columns)
    asked |= {"bold": arguments.bold, "spread": arguments.spread}
    changes = {key: value for key, value in asked.items() if value not in (None, [])}
    return (stored or paper.make_layout()) | changes if changes else None


def sweep_remove(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.folder)
    for place in editing.remove(folder, arguments.rows):
        print(f"Moved to {place}, which can be deleted", file=sys.stderr)
    explanation.refresh(folder)
    return 0


def sweep_rename(arguments: Namespace) -> int:
    folder = SweepFolder(arguments.folder)
    editing.rename(folder, arguments.old, arguments.new)
    explanation.refresh(folder)
    return 0


def show(report: dict[str, Any], as_json: bool) -> None:
    print(files.json_text(report) if as_json else formats.terminal(report))


def say_written(folder: Path, has_table: bool = False) -> None:
    table = ", table.{tex,md}" if has_table else ""
    print(
        f"Wrote {folder}/report.{{json,md,csv,tex,html}}{table} and report.figures/",
        file=sys.stderr,
    )
