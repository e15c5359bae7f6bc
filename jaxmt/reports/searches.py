"""A row's `search` in a report, and what a reader must know of it."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.config.settings import SETTINGS
from jaxmt.metrics.tables import NOTHING, Table, filled, number
from jaxmt.reports.findings import listed
from jaxmt.reports.results import RowResults
from jaxmt.runtime.notices import Notice

Entry = Mapping[str, Any]

# A winner is at an edge within the first of these shares of its range, or within the second if
# nothing was tried beyond it.
EDGE, OPEN_EDGE = 0.1, 0.26
_SHOWN = "values", "status", "reason", "steps", "score"


def describe(own: RowResults) -> dict[str, Any] | None:
    row = own.row
    if not (row.search or row.tuned):
        return None
    trials = [
        {key: x.get(key) for key in _SHOWN} | {"status": x.get("status", "pending")}
        for x in row.search
    ]
    ranges = {key: own.tuning["ranges"][key] for key in row.tuned or row.search[0]["values"]}
    tried = [trial["values"] for trial in row.search]
    edges = [key for key, x in row.tuned.items() if tried and _at_edge(key, ranges[key], x, tried)]
    found = {"ranges": ranges, "trials": trials, "best": row.tuned or None, "at_edge": edges}
    return own.tuning | found | {"failures": own.search_failures}


def _at_edge(key: str, span: Entry, value: float, tried: Sequence[Entry]) -> bool:
    """An end that is the setting's own limit, such as a dropout of 0, has nothing beyond it."""
    place = _place(span, value)
    setting, values = SETTINGS.get(key), [x[key] for x in tried]
    ends = (place, span["low"], min(values)), (1 - place, span["high"], max(values))
    return any(
        distance <= (OPEN_EDGE if value == furthest else EDGE)
        for distance, end, furthest in ends
        if not (setting and end in (setting.least, setting.most))
    )


def _place(span: Entry, value: float) -> float:
    """From 0 at the range's low end to 1 at its high end."""
    scale = math.log if span["scale"] == "log" else float
    return (scale(value) - scale(span["low"])) / (scale(span["high"]) - scale(span["low"]))


def notices(search: Entry | None) -> list[Notice]:
    if not search:
        return []
    found = [
        Notice(kind="search_failed", message=f"Search trial {x}. The same command tries it again.")
        for x in search["failures"]
    ]
    if not search["best"] and all(x["status"] != "pending" for x in search["trials"]):
        message = "No search trial reached a dev score, so no seed was trained. Try other ranges."
        found.append(Notice(kind="search_failed", message=message))
    for key in search["at_edge"]:
        span = search["ranges"][key]
        message = (
            f"The best {key} is at the edge of its range, {span['low']} to {span['high']}. A value "
            f"{'above' if _place(span, search['best'][key]) > 0.5 else 'below'} it may do better."
        )
        found.append(Notice(kind="optimum_at_edge", message=message))
    return found


def of_table(rows: Sequence[RowResults]) -> list[Notice]:
    """Joined sweeps may have searched otherwise, or not at all."""
    if len({str(sorted(own.tuning.items())) for own in rows if own.done}) < 2:
        return []
    message = "The rows were not tuned alike, so a difference may come from the tuning."
    return [Notice(kind="unequal_tuning", message=message)]


def winners(report: Entry) -> Table:
    rows = [row for row in report["rows"] if row["search"] and row["search"]["trials"]]
    searches = [row["search"] for row in rows]
    columns = {"Row": [row["name"] for row in rows]}
    for key in _keys(searches):
        edges = [" (edge)" * (key in x["at_edge"]) for x in searches]
        values = [str((x["best"] or {}).get(key, NOTHING)) for x in searches]
        columns[key] = list(map(str.__add__, values, edges))
    counts = (collections.Counter(trial["status"] for trial in x["trials"]) for x in searches)
    columns["Search trials"] = [", ".join(f"{n} {kind}" for kind, n in x.items()) for x in counts]
    methods = collections.defaultdict(list)
    for row in rows:
        methods[_method(row["search"])].append(row["name"])
    notes = [f"{listed(x)}: {text}" if len(methods) > 1 else text for text, x in methods.items()]
    return filled("Tuning", columns, notes)


def trials(report: Entry) -> Table:
    searched = [(row["name"], row["search"]) for row in report["rows"] if row["search"]]
    every = [(name, own, n, x) for name, own in searched for n, x in enumerate(own["trials"], 1)]
    columns = {"Row": [name for name, *_ in every], "Trial": [str(n) for _, _, n, _ in every]}
    for key in _keys([own for _, own in searched]):
        columns[key] = [str(x["values"].get(key, NOTHING)) for *_, x in every]
    columns["Dev score"] = [number(x["score"], ".4g") for *_, x in every]
    columns["Outcome"] = [
        "best" if x["score"] is not None and x["values"] == own["best"] else _outcome(x)
        for _, own, _, x in every
    ]
    return filled("Each row's search", columns, [])


def _outcome(trial: Entry) -> str:
    joint = ": " if trial["status"] == "refused" else " "
    return joint.join(filter(None, [trial["status"], trial["reason"]]))


def _keys(searches: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(key for search in searches for key in search["ranges"]))


def _method(search: Entry) -> str:
    ranges = "; ".join(
        "{} from {low} to {high}, {scale}".format(k, **x) for k, x in search["ranges"].items()
    )
    length = f", at {search['share']:.0%} of the length" if search["share"] < 1 else ""
    return (
        f"{search['budget']} trials a row{length}, judged by dev {search['metric']}: {ranges}. The "
        "table's seeds are not the search's."
    )
