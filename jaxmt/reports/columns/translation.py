"""A report's table for translation."""

import functools
from collections.abc import Callable
from typing import Any

from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import listed
from jaxmt.metrics.tables import (
    NOTHING,
    Table,
    data_title,
    distinct,
    filled,
    number,
    seeds_of,
    spread,
    treatment_notes,
    trouble,
    unit_name,
    versus,
)
from jaxmt.metrics.translation import LABELS, TOKENISED, signature_key
from jaxmt.reports.columns import rare_words as rare_word_tables
from jaxmt.reports.columns.base import Columns, Entry, score_names


class TranslationColumns(Columns):
    kind = "translation"
    compares_bleu = True

    def headline(self, report: Entry) -> tuple[str, str]:
        return "bleu", "BLEU"

    def tables(self, report: Entry) -> list[Table]:
        is_varied = rare_word_tables.is_varied(report)
        return [make_table(report), *(rare_word_tables.tables(report) if is_varied else ())]

    def page_tables(self, report: Entry) -> Entry:
        return {"rare_words": rare_word_tables.tables(report)}


def make_table(report: dict[str, Any]) -> Table:
    rows = report["rows"]
    columns: dict[str, Callable[[dict[str, Any]], str]] = {
        "Row": lambda row: row["name"],
        "Seeds": seeds_of,
        "Perplexity": lambda row: spread(row["perplexity"], ".2f"),
        "BLEU": lambda row: spread(row["bleu"], ".1f"),
        **{LABELS[x]: functools.partial(_further, x) for x in _asked_for(report)},
        "BLEU replaced": lambda row: spread(row["bleu_replaced"], ".1f"),
        "vs baseline": lambda row: versus(row, "bleu"),
        "AER": lambda row: spread(row["aer"], ".3f"),
        "Cut": lambda row: number(row["window_cut"]["mean"], ".0%"),
        "Dev ppl": lambda row: number(row["dev"]["perplexity"]["mean"], ".2f"),
        "Dev BLEU": lambda row: number(row["dev"]["bleu"]["mean"], ".1f"),
        "Paper": _published,
    }
    cells = {name: list(map(cell, rows)) for name, cell in columns.items()}
    for name in score_names(report):  # a plugin metric's
        found = [row["scores"].get(name) for row in rows]
        cells[name] = [spread(x, ".4g") if x else NOTHING for x in found]
        if name == score_names(report)[0]:
            cells[f"{name} vs baseline"] = [versus(row, "score", ".4g") for row in rows]
            cells[f"Dev {name}"] = [number(x["dev"]["score"]["mean"], ".4g") for x in rows]
    table = filled(data_title(report), cells, [])
    is_tokenised = any(TOKENISED in row["signatures"] for row in rows)
    headers = ["Tokenised BLEU" if x == "BLEU" and is_tokenised else x for x in table.headers]
    return table._replace(headers=headers, notes=_notes(report, headers) + trouble(report))


def _asked_for(report: dict[str, Any]) -> list[str]:
    asked = set()
    for row in report["rows"]:
        settings = report["shared_settings"] | row["settings"]
        asked |= {settings["train.best_metric"], *listed((row["decode"] or {}).get("scores", ""))}
    return [name for name in FURTHER_SCORES if name in asked]


def _further(name: str, row: dict[str, Any]) -> str:
    return spread(row[name], ".1f") if name in row else NOTHING


def _notes(report: dict[str, Any], headers: list[str]) -> list[str]:
    rows, notes = report["rows"], []
    searches = " or ".join(distinct(row["decode"] and _search(row["decode"]) for row in rows))
    if signatures := distinct(x for row in rows for x in row["signatures"]):
        notes.append(
            f"Mean ± standard deviation over finished seeds, at the best dev checkpoint, "
            f"{searches}."
        )
        if signed := [x for x in signatures if x != TOKENISED]:
            notes[0] += f" BLEU signature: {' or '.join(signed)}."
    for name in (name for name in FURTHER_SCORES if LABELS[name] in headers):
        own = [x for x in distinct(row.get(signature_key(name)) for row in rows) if x != TOKENISED]
        notes += [f"{LABELS[name]} signature: {' or '.join(own)}."] if own else []
    if TOKENISED in signatures:
        notes.append(
            "Tokenised: output and references were compared as the model reads them, so this is "
            "not sacreBLEU's figure and has no signature."
        )
    notes += treatment_notes(report)
    if "TER" in headers:
        notes.append("TER: lower is better.")
    if len({round(row["tokens_per_word"], 6) for row in rows if row["tokens_per_word"]}) > 1:
        notes.append(
            "Perplexity is per token, and these rows' tokens differ: compare it per "
            f"{unit_name(report)}."
        )
    if "BLEU replaced" in headers:
        notes.append("Replaced: each unknown word is replaced by the most attended source word.")
    if "vs baseline" in headers:
        used = distinct(row["versus_baseline"] and row["versus_baseline"]["row"] for row in rows)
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
        named = ", ".join(
            f"{key.rpartition('.')[2]} {' or '.join(map(str, x['ours']))} ({x['published']})"
            for key, x in departures.items()
        )
        notes.append(f"Settings that depart from the paper's (in brackets): {named}.")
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


def _search(decode: dict[str, Any]) -> str:
    beam = f"beam {decode['beam_size']}"
    if decode.get("mbr", "none") == "none":
        return beam
    return (
        f"MBR over {beam if decode['mbr'] == 'beam' else str(decode['mbr_samples']) + ' samples'}"
    )


def _published(row: dict[str, Any]) -> str:
    figures = [row["published"].get(key) for key in ("perplexity", "bleu", "bleu_replaced")]
    if figures == [None] * 3:
        return NOTHING
    return " / ".join(NOTHING if figure is None else str(figure) for figure in figures)
