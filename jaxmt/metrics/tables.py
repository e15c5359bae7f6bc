"""What a reader sees of a report: the cells and the notes, as plain text."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.metrics.preparation import Treatment, describe
from jaxmt.metrics.translation import TOKENISED
from jaxmt.runtime.printable import one_line

NOTHING = "–"
WARNING = "Warning: "  # begins a note that is one of the report's `warnings`


class TextTable(NamedTuple):
    title: str
    headers: list[str]
    cells: list[list[str]]
    notes: list[str]
    bold: frozenset[tuple[int, int]] = frozenset()  # cells, by their line and column

    def printable(self) -> "TextTable":
        headers, notes, *cells = (
            list(map(one_line, texts)) for texts in (self.headers, self.notes, *self.cells)
        )
        return TextTable(one_line(self.title), headers, cells, notes, self.bold)


def table_from_columns(title: str, columns: dict[str, list[str]], notes: list[str]) -> TextTable:
    """A column that no row has a figure for is left out."""
    kept = {header: cells for header, cells in columns.items() if set(cells) - {NOTHING}}
    return TextTable(title, list(kept), [list(x) for x in zip(*kept.values(), strict=True)], notes)


def data_title(report: dict[str, Any]) -> str:
    lacking = "no test set" if any(row["seeds"] for row in report["rows"]) else "no scores"
    test_sets = " and ".join(distinct(map(_test_set, report["rows"]))) or lacking
    return f"{report['name']}: {test_sets}" + (" (synthetic data)" if report["synthetic"] else "")


def treatment_of_row(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a row's fields in report.json that say how its seeds' text was scored."""
    splits = [result["test"] or result["dev"] for result in results]
    first = splits[0] if splits else {}
    return {
        "unit": first.get("unit", "word"),
        "frequency_unit": first.get("frequency_unit", first.get("unit", "word")),
        "normalization": distinct(x for split in splits for x in split.get("normalization", ())),
    }


def unit_name(report: Mapping[str, Any], key: str = "unit") -> str:
    """Return what the finished rows' figures count, such as "word", for a header or a note."""
    return " or ".join(distinct(row.get(key) for row in report["rows"] if row["seeds"])) or "word"


def treatment_notes(report: Mapping[str, Any]) -> list[str]:
    """Return a note for each change that was made to the text before it was scored."""
    applied = distinct(x for row in report["rows"] for x in row["normalization"])
    return describe(Treatment(unit="word", normalization=applied))


def trouble(report: dict[str, Any]) -> list[str]:
    """Warnings for the table: uncontrolled settings, failed trials and other caveats."""
    rows, notes = report["rows"], [f"{WARNING}{x['message']}" for x in report["warnings"]]
    if keys := report["uncontrolled_settings"]:
        notes.append(f"Not a controlled comparison: the rows also differ in {', '.join(keys)}.")
    codes = {tuple(pair) for row in rows for pair in row.get("plugins", ())}
    for name, count in sorted(collections.Counter(name for name, _ in codes).items()):
        if count > 1:
            notes.append(f"Not one model: the trials ran {count} versions of the code of {name}.")
    if any(row.get("lower_is_better") for row in rows):
        notes.append(f"For {rows[0]['metric']}, a lower first score is better.")
    for key in "data.tokenize", "data.split_hyphens":
        if any(key in row["settings"] for row in rows):
            signed = all(x["signature"] not in (None, TOKENISED) for x in rows if x["seeds"])
            notes.append(
                f"Rows that differ in {key} count other tokens, even in the same files, so their "
                f"perplexity{'' if signed else ' and BLEU'} cannot be compared."
            )
    for row in rows:
        notes += [
            f"{row['name']}, seed {failure['seed']} {failure['status']}: {failure['reason']}."
            for failure in row["failures"]
        ]
        notes += [
            f"{row['name']}, seed {seed}: its best checkpoint was damaged, so a worse one may "
            "have been scored."
            for seed in row["best_was_damaged"]
        ]
        notes += [
            f"{row['name']}, seed {seed}: skipped updates that were not finite: {count}."
            for seed, count in zip(row["seeds"], row["skipped_updates"], strict=True)
            if count
        ]
    notes += _of_precision(report)
    return [" ".join(note.split()) for note in notes]


def _of_precision(report: dict[str, Any]) -> list[str]:
    """Notes on runs whose arithmetic differed by device, or from what `train.precision` asked."""
    used = collections.defaultdict(set)
    for row in report["rows"]:
        settings = report["shared_settings"] | row["settings"]
        used[settings["train.precision"]].update(row["products"])
    return [
        f"With train.precision={asked}, the devices multiplied in {' and '.join(sorted(own))}."
        for asked, own in used.items()
        if len(own) > 1 or asked in ("tf32", "bfloat16") and own - {asked}
    ]


def distinct(values: Any) -> list[str]:
    return [str(value) for value in dict.fromkeys(values) if value]


def _test_set(row: dict[str, Any]) -> str | None:
    return row["test_set"] and f"{row['test_set']}, {row['test_lines']:,} sentences"


def seeds_of(row: dict[str, Any]) -> str:
    missing = [f"{len(row[kind])} {kind}" for kind in ("failed", "pending") if row[kind]]
    return ", ".join([str(len(row["seeds"])), *missing])


def number(value: float | None, style: str) -> str:
    return NOTHING if value is None else format(value, style if value < 1e6 else ".1e")


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value, ".3f")


def spread(figure: dict[str, Any], style: str) -> str:
    mean, deviation = number(figure["mean"], style), number(figure["std"], style)
    return mean if deviation == NOTHING else f"{mean} ± {deviation}"


def versus(row: dict[str, Any], metric: str, style: str = ".1f") -> str:
    test = row["versus_baseline"] and row["versus_baseline"].get(metric)
    if not test or test["difference"] is None:
        return NOTHING
    if test["p"] is None:
        return f"{test['difference']:+{style}}"
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return f"{test['difference']:+{style}}, {p}"


Table = TextTable  # moved
filled = table_from_columns  # moved
