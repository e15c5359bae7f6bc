"""A report's main table as the user lays it out for a paper."""

import difflib
import fnmatch
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.metrics import applications, translation
from jaxmt.metrics.comparisons import LEVEL
from jaxmt.metrics.seeds import figure
from jaxmt.metrics.tables import Table, data_title, distinct, number, trouble
from jaxmt.reports.columns.base import score_names
from jaxmt.reports.findings import ONE_SEED, is_random
from jaxmt.runtime.errors import InputError

Entry = Mapping[str, Any]

SPREADS = "deviation", "interval", "none"
TIED = "†"


class Column(NamedTuple):
    header: str
    style: str
    sign: int  # 1 if higher is better, -1 if lower, 0 if neither


_COLUMNS = {
    **{key: Column(x, ".1f", -1 if key == "ter" else 1) for key, x in translation.LABELS.items()},
    "bleu_replaced": Column("BLEU replaced", ".1f", 1),
    "perplexity": Column("Perplexity", ".2f", -1),
    "word_perplexity": Column("Perplexity per word", ".2f", -1),
    "aer": Column("AER", ".3f", -1),
    "unknown_share": Column("Unknown", ".1%", -1),
    "window_cut": Column("Cut", ".0%", 0),
}
_FACTS = {"parameters": Column("Parameters", ",.0f", 0), "epochs": Column("Epochs", ".3g", 0)}
_FACTS |= {"minutes": Column("Minutes", ".1f", 0), "seeds": Column("Seeds", ".0f", 0)}


def make_layout(
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    bold: bool = False,
    spread: str = "deviation",
) -> dict[str, Any]:
    """A row or a column is its name, and after a colon what to call it."""
    if spread not in SPREADS:
        raise InputError(f"the spread must be one of {', '.join(SPREADS)}, not {spread!r}")
    if isinstance(rows, str) or isinstance(columns, str):
        raise InputError("give the rows and the columns as lists")

    def named(items: Sequence[str]) -> list[list[str]]:
        return [[part.strip() for part in item.partition(":")[::2]] for item in items]

    return {"rows": named(rows), "columns": named(columns), "bold": bold, "spread": spread}


def table(report: dict[str, Any], layout: Entry, strict: bool = True) -> Table:
    """Unless `strict`, a row or a column that the report lacks is left out."""
    rows = _rows(report, layout["rows"], strict)
    entries = [row for row, _ in rows]
    if len({row["compared_in"] for row in entries} - {None}) > 1:  # and so a warning says why
        layout = {**layout, "bold": False}
    figures = list(map(_figures, entries))
    known = {key: column for own in figures for key, (column, _) in own.items()}
    metric = report["compared"]["metric"]
    metric = next(iter(score_names(report)), metric) if metric == "score" else metric
    lead = metric if report["split"] == "test" else f"dev_{metric}"
    headers, cells, bold, is_tied = ["Row"], [[name] for _, name in rows], set(), False
    asked = layout["columns"] or [[lead, ""]]
    for key, header in asked:
        if key not in known:
            if strict:
                raise InputError(f"no row has a column {key}; there are {', '.join(known)}")
            continue
        column, own = known[key], [x[key][1] if key in x else figure([]) for x in figures]
        means = [column.sign * x["mean"] for x in own if x["mean"] is not None]
        for line, (row, value) in enumerate(zip(entries, own, strict=True)):
            cell = _cell(value, column.style, layout["spread"])
            if layout["bold"] and column.sign and value["mean"] is not None:
                best = format(column.sign * max(means), column.style)
                if format(value["mean"], column.style) == best:
                    bold.add((line, len(headers)))
                if key == lead and row["standing"] == "may be best":
                    cell, is_tied = cell + TIED, True
            cells[line].append(cell)
        is_tokenised = key.endswith("bleu") and translation.TOKENISED in _signatures(entries)
        headers.append(header or column.header + (" (tokenised)" if is_tokenised else ""))
    notes = _notes(
        report, entries, [key.removesuffix("_replaced") for key, _ in asked], layout, is_tied
    )
    return Table(data_title(report), headers, cells, notes, frozenset(bold))


def _rows(report: Entry, asked: Sequence[Sequence[str]], strict: bool) -> list[tuple[Entry, str]]:
    chosen: dict[str, tuple[Entry, str]] = {}
    for pattern, shown in asked:
        named = [row for row in report["rows"] if row["name"] == pattern]
        found = named or [
            row
            for row in report["rows"]
            if row["group"] == pattern or fnmatch.fnmatchcase(row["name"], pattern)
        ]
        if strict and not found:
            names = [row["name"] for row in report["rows"]]
            near = difflib.get_close_matches(pattern, names, 10, 0)
            raise InputError(f"no row matches {pattern!r}; the nearest are {', '.join(near)}")
        if strict and shown and found[1:]:
            raise InputError(f"{pattern} matches {len(found)} rows, and only one can be {shown!r}")
        for row in found:
            chosen.setdefault(row["name"], (row, shown if shown and not found[1:] else row["name"]))
    return list(chosen.values()) or [(row, row["name"]) for row in report["rows"]]


def _figures(row: Entry) -> dict[str, tuple[Column, Entry]]:
    """Every column that the row has a figure for."""
    splits = [("", "", row), ("dev_", "Dev ", row["dev"])]
    splits += [(f"test.{name}_", f"{name} ", own) for name, own in row["tests"].items()]
    found = {}
    for prefix, title, own in splits:
        for place, (name, value) in enumerate(own.get("scores", {}).items()):
            # A metric says only which way its first score is better.
            sign = 0 if place else -applications.as_cost("score", row["metric"], row)
            column = Column(title + applications.label(name), applications.style(name), sign)
            found[prefix + name] = column, value
        for key, column in _COLUMNS.items():
            if own.get(key, {}).get("values"):
                header = title + column.header.replace("per word", f"per {row['unit']}")
                found[prefix + key] = column._replace(header=header), own[key]
    facts = {"minutes": row["seconds"] and row["seconds"] / 60, "seeds": len(row["seeds"])}
    for key, column in _FACTS.items():
        if (value := facts.get(key, row.get(key))) is not None:
            found[key] = column, figure([value])
    for key, value in ((row["search"] or {}).get("best") or {}).items():
        found[key] = Column(key.rpartition(".")[2].replace("_", " "), "g", 0), figure([value])
    return found


def _cell(value: Entry, style: str, spread: str) -> str:
    from scipy.special import stdtrit

    mean, count = number(value["mean"], style), len(value["values"])
    if value["std"] is None or spread == "none":
        return mean
    if spread == "deviation":
        return f"{mean} ± {number(value['std'], style)}"
    half = value["std"] / math.sqrt(count) * stdtrit(count - 1, 1 - LEVEL / 2)
    low, high = (number(value["mean"] + x, style).replace("-", "−") for x in (-half, half))
    return f"{mean} [{low}, {high}]"


def _signatures(rows: Sequence[Entry]) -> list[str]:
    return distinct(x for row in rows for x in row["signatures"])


def _notes(
    report: dict[str, Any], rows: list[Entry], keys: Sequence[str], layout: Entry, is_tied: bool
) -> list[str]:
    """No layout hides a warning."""
    counts = sorted({len(row["seeds"]) for row in rows} - {0})
    what = {"deviation": " ± standard deviation", "interval": " and its 95% interval", "none": ""}
    seeds = " or ".join(map(str, counts))
    notes = [ONE_SEED if counts == [1] else f"Mean{what[layout['spread']]} over {seeds} seeds."]
    notes = notes if any(map(is_random, rows)) else []
    if layout["bold"]:
        notes.append("Bold: the best of these rows.")
    if is_tied:
        group = next(row["compared_in"] for row in rows if row["compared_in"])
        count = sum(row["compared_in"] == group for row in report["rows"])
        notes.append(
            f"{TIED} Not separable from the best of all {count} rows at the "
            f"{LEVEL:.0%} level, with Holm's correction."
        )
    for name in (x for x in translation.LABELS if any(key.endswith(x) for key in keys)):
        own = (row.get(translation.signature_key(name)) for row in rows)
        signed = _signatures(rows) if name == "bleu" else distinct(own)
        if signed := [x for x in signed if x != translation.TOKENISED]:
            notes.append(f"{translation.LABELS[name]} signature: {' or '.join(signed)}.")
    if pending := [row["name"] for row in rows if row["pending"]]:
        notes.append(f"Not all seeds have finished in {', '.join(pending)}.")
    return notes + trouble(report)
