"""The text that `check`, `sweep status` and a dry run print, and that says where a report is."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tabulate import tabulate
from tqdm import tqdm

from jaxmt.metrics.tables import NOTHING, TextTable, table_from_columns
from jaxmt.reports import formats
from jaxmt.sweeps.dry_run import DataCheck, DataSummary, DryRun, PlannedAction, PlannedTrial
from jaxmt.sweeps.overview import SweepStatus
from jaxmt.sweeps.status import TrialState, TrialStatus
from jaxmt.tasks.automatic import describe_choices
from jaxmt.tasks.training_data import describe_dropped

T = TypeVar("T")


def describe_data(check: DataCheck) -> str:
    """Return a table of splits for each distinct corpus, followed by the warnings."""
    tables = [_splits_table(summary, names_rows=len(check.data) > 1) for summary in check.data]
    warnings = [f"Warning ({notice.kind}): {notice.message}" for notice in check.warnings]
    wrapped = [
        textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False)
        for line in warnings or ["No warnings."]
    ]
    return "\n".join([*map(formats.as_text, tables), *wrapped])


def _splits_table(summary: DataSummary, names_rows: bool) -> TextTable:
    """Return a table of one corpus's splits. With `names_rows`, its title lists the sweep's rows
    that use the corpus."""
    splits = summary.splits.values()

    def both_sides(figures: Mapping[str, float], format_spec: str) -> str:
        return " → ".join(format(figure, format_spec) for figure in figures.values()) or NOTHING

    columns = {
        "Split": list(summary.splits),
        "Name": [x.name for x in splits],
        "Lines": [f"{x.lines:,}" for x in splits],
        "Mean words": [both_sides(x.mean_words, ".1f") for x in splits],
        "Most words": [both_sides(x.most_words, ",") for x in splits],
        "Unknown": [both_sides(x.unknown_share, ".1%") for x in splits],
        "In training": [NOTHING if x.in_training is None else f"{x.in_training:,}" for x in splits],
    }
    notes = [f"Read {split.read_as}." for split in splits if split.read_as]
    for name, split in summary.splits.items():
        notes.append(f"From {name}: " + " → ".join(repr(x[:200]) for x in split.example.values()))
    if (train := summary.splits.get("train")) and (note := describe_dropped(train.dropped or {})):
        notes.append(note)
    if summary.chosen:
        notes.append(f"Chosen automatically: {describe_choices(summary.chosen)}.")
    return table_from_columns(
        f"For {', '.join(summary.rows)}" if names_rows else "", columns, notes
    )


def describe_dry_run(dry_run: DryRun) -> str:
    """Return a line for each trial that would run or be reused, and the total cost."""
    trials = dry_run.trials
    columns = {
        "Trial": [x.trial for x in trials],
        "Would": [_describe_action(x) for x in trials],
        "Parameters": _cells((x.parameters for x in trials), "{:,}".format),
        "Memory": _cells((x.memory_bytes for x in trials), lambda size: f"{size / 1e9:.2g} GB"),
        "FLOPs per update": _cells((x.flops_per_update for x in trials), "{:.2e}".format),
        "Updates": _cells((x.steps for x in trials), "{:,}".format),
        "FLOPs": _cells((x.flops for x in trials), "{:.2e}".format),
    }
    reused = [
        f"{x.trial}: reused" + ("" if x.runs == [x.trial] else f" from {', '.join(x.runs)}")
        for x in dry_run.reused
    ]
    total = f"{len(trials)} {'trial' if len(trials) == 1 else 'trials'} to run"
    if trials and all(trial.flops for trial in trials):
        total += f", {sum(trial.flops or 0 for trial in trials):.2e} FLOPs in all"
    if dry_run.later:
        total += f", and {dry_run.later} more once tuning has chosen their settings"
    return "\n".join(filter(None, [_tabulate(columns), *reused, total]))


def _describe_action(trial: PlannedTrial) -> str:
    """Return what a dry run says a trial would do: "start", "resume ..." or "be scored again"."""
    if trial.action is PlannedAction.RESUME:
        return f"resume from step {trial.from_step:,}"
    return "start" if trial.action is PlannedAction.START else "be scored again"


def describe_sweeps(sweeps: Sequence[SweepStatus], lists_trials: bool) -> str:
    """Return a line for each sweep, with the number of its trials in each state. With
    `lists_trials`, a line for each trial follows."""
    columns = {
        "Sweep": [x.sweep for x in sweeps],
        "Config": [x.config for x in sweeps],
        "Rows": _cells((len({x.row for x in each.trials}) or None for each in sweeps), str),
        "Trials": _cells((len(x.trials) or None for x in sweeps), str),
        **{
            state.title(): _cells((x.states.get(state) for x in sweeps), str)
            for state in TrialState
        },
        "Error": [x.error or "" for x in sweeps],
    }
    trials = [trial for each in sweeps for trial in each.trials] if lists_trials else []
    names = [each.sweep for each in sweeps for _ in each.trials]
    return _tabulate(columns) + (f"\n\n{describe_statuses(trials, names)}" if trials else "")


def describe_statuses(trials: Sequence[TrialStatus], sweeps: Sequence[str] = ()) -> str:
    """Return a line for each trial, with its state, its progress and its best dev score. `sweeps`
    has the name of each trial's sweep, if there may be several."""
    metrics = " or ".join(dict.fromkeys(trial.metric for trial in trials))
    columns = {
        "Sweep": list(sweeps),
        "Row": [x.row for x in trials],
        "Seed": [f"search {x.search}" if x.search else str(x.seed) for x in trials],
        "State": [x.status.value for x in trials],
        "Step": [f"{x.step:,}" for x in trials],
        "Of": _cells((x.total_steps for x in trials), "{:,}".format),
        f"Best dev {metrics}": _cells((x.best_dev for x in trials), "{:.2f}".format),
        "Time left": _cells((x.seconds_left for x in trials), tqdm.format_interval),
        "Job": [x.job or "" for x in trials],
        "Reason": [" ".join((x.reason or "").split())[:200] for x in trials],
    }
    return _tabulate(columns)


def _cells(values: Iterable[T | None], show: Callable[[T], str]) -> list[str]:
    """Format a column's values with `show`, and leave the cell of a missing one empty."""
    return ["" if value is None else show(value) for value in values]


def _tabulate(columns: Mapping[str, list[str]]) -> str:
    """Lay the columns out under their headers, leaving out any that is empty throughout."""
    filled = {header: cells for header, cells in columns.items() if any(cells)}
    return tabulate(filled, "keys", disable_numparse=True)


def print_report_files(folder: Path, has_table: bool = False) -> None:
    """Say on standard error where a report's files are. `has_table` adds a paper's table."""
    table = ", table.{tex,md}" if has_table else ""
    print(
        f"Wrote {folder}/report.html (figures and method), report.{{json,md,csv,tex}}{table}",
        file=sys.stderr,
    )
