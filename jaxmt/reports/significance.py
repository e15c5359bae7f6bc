"""The tables behind a report's main one: significance, sentence length and cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.metrics.sentences import RESAMPLES
from jaxmt.metrics.tables import NOTHING, Table, filled, number, p_value

Report = Mapping[str, Any]


def comparisons(report: Report) -> Table:
    rows = [row for row in report["rows"] if row["versus_baseline"] and row["seeds"]]
    tests = [row["versus_baseline"] for row in rows]
    paired = [test["bootstrap"] for test in tests]
    columns = {
        "Row": [row["name"] for row in rows],
        "Baseline": [test["row"] for test in tests],
        "Δ BLEU": [number((x["bootstrap"] or x["bleu"])["difference"], "+.2f") for x in tests],
        "95% over sentences": [
            f"{x['low']:+.2f} to {x['high']:+.2f}" if x else NOTHING for x in paired
        ],
        "p over sentences": [p_value(x and x["p"]) for x in paired],
        "p over seeds": [p_value(test["bleu"]["p"]) for test in tests],
    }
    table, notes = filled("Is the difference real?", columns, []), []
    if any(paired):
        notes.append(
            f"Over sentences: a paired bootstrap of the seeds' mean BLEU on {RESAMPLES:,} "
            f"resamples of the {report['split']} set. It asks whether other sentences would show "
            "the difference between these trained models."
        )
    if "p over seeds" in table.headers:
        notes.append("Over seeds: Welch's t-test. It asks whether other seeds would show it.")
    elif report["split"] == "test":
        notes.append(
            "Seeds are lacking, so nothing here says whether other seeds would show the "
            "difference: that takes two a row."
        )
    if any(header.startswith("p ") for header in table.headers):
        notes.append("Each p is two-sided, and is not corrected for the number of rows.")
    return table._replace(notes=notes)


def shared_buckets(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Each row's BLEU by length, or none if its buckets are not those of the first."""

    def layout(buckets: list[dict[str, Any]]) -> list[tuple[int, int, int]]:
        return [(x["from"], x["to"], x["sentences"]) for x in buckets]

    first = next((layout(row["by_length"]) for row in rows if row["by_length"]), None)
    return {x["name"]: x["by_length"] if layout(x["by_length"]) == first else [] for x in rows}


def lengths(report: Report) -> Table:
    rows = {name: x for name, x in shared_buckets(report["rows"]).items() if x}
    columns = {"Source words": ["sentences", *rows]}
    for buckets in zip(*rows.values(), strict=True):
        scores = [number(bucket["bleu"]["mean"], ".1f") for bucket in buckets]
        columns["{from}–{to}".format(**buckets[0])] = [f"{buckets[0]['sentences']:,}", *scores]
    note = f"Each bucket of the {report['split']} set is scored as a corpus; means over seeds."
    return filled("BLEU by source length", columns, [note])


def costs(report: Report) -> Table:
    rows = report["rows"]
    columns = {
        "Row": [row["name"] for row in rows],
        "Parameters": [f"{row['parameters']:,}" if row["parameters"] else NOTHING for row in rows],
        "Trained": [number(row.get("trained_parameters"), ",") for row in rows],
        "Epochs": [number(row["epochs"], ".3g") for row in rows],
        "Minutes": [number(row["seconds"] and row["seconds"] / 60, ".1f") for row in rows],
        "Tokens a second": [number(row["tokens_per_second"], ",.0f") for row in rows],
    }
    devices = " or ".join(sorted({device for row in rows for device in row["devices"]}))
    note = (
        f"Per trial, on {devices}. Minutes include compilation and dev scoring. Speed is the "
        "median of the logged intervals, and depends on what else the machine was doing."
    )
    return filled("Cost", columns, [note])
