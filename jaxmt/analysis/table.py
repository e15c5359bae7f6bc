"""What a reader sees of a report: the cells and the notes, as plain text."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

NOTHING = "–"


class Table(NamedTuple):
    title: str
    headers: list[str]
    cells: list[list[str]]
    notes: list[str]


def filled(title: str, columns: dict[str, list[str]], notes: list[str]) -> Table:
    """A column that no row has a figure for is left out."""
    kept = {header: cells for header, cells in columns.items() if set(cells) - {NOTHING}}
    return Table(title, list(kept), [list(x) for x in zip(*kept.values(), strict=True)], notes)


def make_table(report: dict[str, Any]) -> Table:
    rows = report["rows"]
    columns: dict[str, Callable[[dict[str, Any]], str]] = {
        "Row": lambda row: row["name"],
        "Seeds": seeds_of,
        "Perplexity": lambda row: spread(row["perplexity"], ".2f"),
        "BLEU": lambda row: spread(row["bleu"], ".1f"),
        "BLEU replaced": lambda row: spread(row["bleu_replaced"], ".1f"),
        "vs baseline": lambda row: versus(row, "bleu"),
        "AER": lambda row: spread(row["aer"], ".3f"),
        "Cut": lambda row: number(row["window_cut"]["mean"], ".0%"),
        "Dev ppl": lambda row: number(row["dev"]["perplexity"]["mean"], ".2f"),
        "Dev BLEU": lambda row: number(row["dev"]["bleu"]["mean"], ".1f"),
        "Paper": _published,
    }
    cells = {name: list(map(cell, rows)) for name, cell in columns.items()}
    table = filled(data_title(report), cells, [])
    return table._replace(notes=_notes(report, table.headers) + trouble(report))


def data_title(report: dict[str, Any]) -> str:
    lacking = "no test set" if any(row["seeds"] for row in report["rows"]) else "no scores"
    test_sets = " and ".join(_distinct(map(_test_set, report["rows"]))) or lacking
    return f"{report['name']}: {test_sets}" + " (synthetic data)" * report["synthetic"]


def _notes(report: dict[str, Any], headers: list[str]) -> list[str]:
    rows, notes = report["rows"], []
    beams = " or ".join(_distinct(row["decode"] and row["decode"]["beam_size"] for row in rows))
    if signatures := _distinct(row["signature"] for row in rows):
        notes.append(
            f"Mean ± standard deviation over finished seeds, at the best dev checkpoint, beam "
            f"{beams}. BLEU signature: {' or '.join(signatures)}."
        )
    if len({round(row["tokens_per_word"], 6) for row in rows if row["tokens_per_word"]}) > 1:
        notes.append("Perplexity is per token, and these rows' tokens differ: compare it per word.")
    if "BLEU replaced" in headers:
        notes.append("Replaced: each unknown word is replaced by the most attended source word.")
    if "vs baseline" in headers:
        used = _distinct(row["versus_baseline"] and row["versus_baseline"]["row"] for row in rows)
        baseline = used[0] if len(used) == 1 else f"{report['baseline']} at the nearest grid point"
        notes.append(
            f"vs baseline: BLEU minus that of {baseline}, with p from Welch's t-test "
            "over seeds (two or more), not corrected for the number of rows."
        )
    if "AER" in headers:
        reading = ", ".join(row["name"] for row in rows if "read" in row["link_alignments"])
        notes.append(
            "AER: the error rate of each reference word's most attended source word against the "
            "true links; lower is better. It goes by the step that emits the word"
            + (f" or, in seeds of {reading}, that reads it." if reading else ".")
        )
    if "Cut" in headers:
        notes.append("Cut: test sentences in which the window leaves out a word at some step.")
    if report["selected_by"]:
        notes.append(
            f"Each row stands at the grid point with its best dev {report['selected_by']}."
        )
    if "Paper" in headers:
        label = report["published_label"] or "published figures, from another corpus and size"
        notes.append(f"Paper: perplexity / BLEU / BLEU replaced. {label}.")
    if departures := report["departures"]:
        listed = ", ".join(
            f"{key.rpartition('.')[2]} {' or '.join(map(str, x['ours']))} ({x['published']})"
            for key, x in departures.items()
        )
        notes.append(f"Settings that depart from the paper's (in brackets): {listed}.")
    remarks = {row["group"]: row["published"].get("note") for row in rows}
    notes += [f"Paper, {name}: {remark}." for name, remark in remarks.items() if remark]
    for row in rows:
        if row["reuses"]:
            kind = "an ensemble of the runs" if row["reuses"][1:] else "the run"
            notes.append(f"{row['name']}: at each seed, {kind} of {' and '.join(row['reuses'])}.")
    replacing = [x for x in rows if x["bleu_replaced"]["values"] and x["decode"].get("replace_unk")]
    if replacing:
        notes.append(f"BLEU is after replacement in {', '.join(x['name'] for x in replacing)}.")
    return [" ".join(note.split()) for note in notes]


def trouble(report: dict[str, Any]) -> list[str]:
    """Notes on what makes the table less than it seems."""
    rows, notes = report["rows"], []
    if keys := report["uncontrolled_settings"]:
        notes.append(f"Not a controlled comparison: the rows also differ in {', '.join(keys)}.")
    for key in "data.tokenize", "data.split_hyphens":
        if any(key in row["settings"] for row in rows):
            notes.append(
                f"Rows that differ in {key} count other tokens, even in the same files, so their "
                "perplexity and BLEU cannot be compared."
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
    """One setting means other arithmetic on another kind of device, and a CPU ignores it."""
    used = collections.defaultdict(set)
    for row in report["rows"]:
        settings = report["shared_settings"] | row["settings"]
        used[settings["train.precision"]].update(row["products"])
    return [
        f"With train.precision={asked}, the devices multiplied in {' and '.join(sorted(own))}."
        for asked, own in used.items()
        if len(own) > 1 or asked in ("tf32", "bfloat16") and own - {asked}
    ]


def _distinct(values: Any) -> list[str]:
    return [str(value) for value in dict.fromkeys(values) if value]


def _test_set(row: dict[str, Any]) -> str | None:
    return row["test_set"] and f"{row['test_set']}, {row['test_lines']:,} sentences"


def seeds_of(row: dict[str, Any]) -> str:
    missing = [f"{len(row[kind])} {kind}" for kind in ("failed", "pending") if row[kind]]
    return ", ".join([str(len(row["seeds"])), *missing])


def number(value: float | None, style: str) -> str:
    return NOTHING if value is None else format(value, style if value < 1e6 else ".1e")


def spread(figure: dict[str, Any], style: str) -> str:
    mean, deviation = number(figure["mean"], style), number(figure["std"], style)
    return mean if deviation == NOTHING else f"{mean} ± {deviation}"


def versus(row: dict[str, Any], metric: str) -> str:
    test = row["versus_baseline"] and row["versus_baseline"][metric]
    if not test or test["difference"] is None:
        return NOTHING
    if test["p"] is None:
        return f"{test['difference']:+.1f}"
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return f"{test['difference']:+.1f}, {p}"


def _published(row: dict[str, Any]) -> str:
    figures = [row["published"].get(key) for key in ("perplexity", "bleu", "bleu_replaced")]
    if figures == [None] * 3:
        return NOTHING
    return " / ".join(NOTHING if figure is None else str(figure) for figure in figures)
