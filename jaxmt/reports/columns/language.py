"""What a report adds for language models: published sizes, convergence and the agreement probe."""

from collections.abc import Sequence

from jaxmt.data.corpora.agreement import DISTANCES
from jaxmt.metrics import convergence, seeds
from jaxmt.metrics.tables import (
    NOTHING,
    Table,
    data_title,
    filled,
    number,
    seeds_of,
    spread,
    treatment_notes,
    trouble,
    unit_name,
    versus,
)
from jaxmt.reports.columns.base import Columns, Entry
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Row

# A row is at the published size if its parameters are this close.
SAME_SIZE = 0.1


class LanguageColumns(Columns):
    kind = "language_model"
    stores_sentences = False

    def check_selection(self, select: str | None) -> None:
        if select not in (None, "perplexity"):
            raise InputError("language models have no BLEU or other score: select by perplexity")

    def facts(self, row: Row, results: Sequence[Entry], logs: Sequence[Sequence[Entry]]) -> Entry:
        same, published = None, row.published
        if results and published.get("parameters"):
            same = abs(results[0]["parameters"] / published["parameters"] - 1) <= SAME_SIZE
        elif results and published.get("settings"):
            same = published["settings"].items() <= row.config.items()
        gains = [gain for gain in map(late_gain, logs) if gain is not None]
        probes = zip(*filter(None, (result.get("agreement") for result in results)), strict=True)
        probe = [x[0] | {"accuracy": seeds.figure([y["accuracy"] for y in x])} for x in probes]
        late = max(gains, default=None)
        own = {"at_published_size": same, "late_gain": late, "agreement": probe}
        return super().facts(row, results, logs) | own

    def headline(self, report: Entry) -> tuple[str, str]:
        unit = unit_name(report)
        return "word_perplexity", "perplexity" if unit == "word" else f"perplexity per {unit}"

    def tables(self, report: Entry) -> list[Table]:
        probe = agreement(report)
        return [scores(report), probe] if probe.cells else [scores(report)]

    def page_tables(self, report: Entry) -> Entry:
        return {"agreement": agreement(report)}

    def record(self, row: Entry, report: Entry) -> Entry:
        record = {key: row[key] for key in ("parameters", "at_published_size", "late_gain")}
        probe = {x["distance"]: x["accuracy"]["mean"] for x in row["agreement"]}
        return record | {f"agreement_at_{x}": probe.get(x) for x in DISTANCES}


def late_gain(log: Sequence[Entry]) -> float | None:
    """The share that the end of training took off the best dev perplexity."""
    return convergence.late_gain(convergence.dev_curve(log))


def scores(report: Entry) -> Table:
    rows = report["rows"]
    columns = {
        "Row": [row["name"] for row in rows],
        "Seeds": list(map(seeds_of, rows)),
        "Parameters": [_millions(row["parameters"]) for row in rows],
        "Perplexity": [spread(row["word_perplexity"], ".1f") for row in rows],
        "vs baseline": [versus(row, "perplexity") for row in rows],
        "Dev ppl": [number(row["dev"]["word_perplexity"]["mean"], ".1f") for row in rows],
        "Converged": [_converged(row["convergence"]) for row in rows],
        "Paper": [str(row["published"].get("perplexity", NOTHING)) for row in rows],
        "At its size": [_yes(row["at_published_size"]) for row in rows],
    }
    table = filled(data_title(report), columns, [])
    sources = {row["group"]: row["published"].get("note") for row in rows}
    cited = "; ".join(f"{name}: {source}" for name, source in sources.items() if source)
    notes = {
        "Parameters": f"Perplexity is per {unit_name(report)} and line end, as a mean ± standard "
        "deviation over finished seeds, at the best dev checkpoint. A neural model reads the text "
        "as one stream. A count-based one starts afresh at each line, and its parameters are its "
        "n-grams.",
        "vs baseline": f"vs baseline: perplexity minus that of {report['baseline']}, with p from "
        "Welch's t-test over seeds (two or more), not corrected for the number of rows.",
        "Converged": f"Converged: no if, while its learning rate was high, the last "
        f"{convergence.LAST:.0%} of a seed's updates still took {convergence.AT_HIGH_RATE:.0%} off "
        f"its dev perplexity, or the last of all {convergence.AT_END:.0%}.",
        "Paper": f"Paper: {report['published_label'] or 'published figures'}."
        + (f" Sources: {cited}." if cited else ""),
        "At its size": f"At its size: the row has the published model's parameters to "
        f"{SAME_SIZE:.0%}, or its order or width.",
    }
    kept = [note for header, note in notes.items() if header in table.headers]
    return table._replace(notes=kept + treatment_notes(report) + trouble(report))


def agreement(report: Entry) -> Table:
    rows = [row for row in report["rows"] if row["agreement"]]
    columns = {"Row": [row["name"] for row in rows]}
    for each in zip(*(row["agreement"] for row in rows), strict=True):
        columns[str(each[0]["distance"])] = [
            number(100 * x["accuracy"]["mean"], ".0f") for x in each
        ]
    pairs = rows[0]["agreement"][0]["pairs"] if rows else 0
    note = (
        f"Per cent of {pairs} synthetic sentence pairs in which the one whose verb agrees with its "
        "subject is the likelier, by the words from one to the other. Chance is 50."
    )
    return filled("Subject-verb agreement by distance", columns, [note])


def _millions(count: int | None) -> str:
    return NOTHING if not count else f"{count:,}" if count < 1e6 else f"{count / 1e6:.1f}M"


def _converged(verdict: convergence.Verdict) -> str:
    return "did not learn" if verdict["did_not_learn"] else _yes(verdict["converged"])


def _yes(value: bool | None) -> str:
    return NOTHING if value is None else "yes" if value else "no"
