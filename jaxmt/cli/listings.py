"""Lists of trials, for a terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

Trials = Sequence[Mapping[str, Any]]


def costs(dry_run: Mapping[str, Any]) -> str:
    trials = [x | {"action": _action(x)} for x in dry_run["trials"]]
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
    return "\n".join(filter(None, [_table(trials, columns), *reused, total]))


def _action(trial: Mapping[str, Any]) -> str:
    words = {
        "start": "start",
        "score": "be scored again",
        "resume": "resume from step {from_step:,}",
    }
    return words[trial["action"]].format(**trial)


def states(trials: Trials) -> str:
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
    return _table(trials, columns)


def _table(trials: Trials, columns: Mapping[str, tuple[str, Callable]]) -> str:
    """A column that is empty throughout is left out."""
    cells = {
        header: ["" if trial[key] is None else show(trial[key]) for trial in trials]
        for header, (key, show) in columns.items()
    }
    filled = {header: column for header, column in cells.items() if any(column)}
    return tabulate(filled, "keys", disable_numparse=True)
