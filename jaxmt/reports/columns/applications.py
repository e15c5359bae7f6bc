"""A report's table where the rows are scored by their field's own metric."""

from collections.abc import Sequence
from typing import Any

from jaxmt.metrics import tables
from jaxmt.metrics.applications import METRICS, label, style
from jaxmt.metrics.tables import NOTHING, Table, spread
from jaxmt.reports.columns.base import Columns, Entry, score_names
from jaxmt.store.sweep_folder import Row


class ApplicationColumns(Columns):
    kind = "application"
    mixes_corpora = True

    def facts(self, row: Row, results: Sequence[Entry], logs: Sequence[Sequence[Entry]]) -> Entry:
        rule = next((result["test"].get("rule") for result in results), None)
        longer = self.figures(row, results, "longer")["scores"]
        return super().facts(row, results, logs) | {"longer": longer, "rule": rule}

    def tables(self, report: Entry) -> list[Table]:
        return [scores(report)]


def scores(report: Entry) -> Table:
    rows, lead = report["rows"], next(iter(score_names(report)), "Score")
    first = label(lead)
    names = dict.fromkeys(name for row in rows for name in row["scores"])
    rules = {str(row["rule"]): row for row in rows if row["rule"]}.values()

    def column(cells: Any, of_rules: Any = ()) -> list[str]:
        return [*cells, *(list(of_rules) or [NOTHING] * len(rules))]

    def shown(found: Entry | None, name: str = lead) -> str:
        return spread(found, style(name)) if found else NOTHING

    def rule_name(row: Entry) -> str:
        return row["rule"]["name"] + (f", for {row['name']}" if len(rules) > 1 else "")

    columns = {
        "Row": column((row["name"] for row in rows), map(rule_name, rules)),
        "Seeds": column(map(tables.seeds_of, rows)),
        **{
            label(name): column(
                (shown(row["scores"].get(name), name) for row in rows),
                (tables.number(row["rule"]["scores"].get(name), ".1f") for row in rules),
            )
            for name in names
        },
        "vs baseline": column(tables.versus(row, "score", style(lead)) for row in rows),
        "Longer": column(shown(next(iter(row["longer"].values()), None)) for row in rows),
        "Dev": column(tables.number(row["dev"]["score"]["mean"], style(lead)) for row in rows),
    }
    made = tables.filled(tables.data_title(report), columns, [])
    own = METRICS.get(rows[0]["metric"])
    notes = {
        "Row": f"{'Per cent, as a' if own else 'A'} mean ± standard deviation over finished seeds, "
        f"at the best dev checkpoint. {own.note if own else ''}".strip(),
        "vs baseline": f"vs baseline: {first} minus that of {report['baseline']}, with p from "
        "Welch's t-test over seeds (two or more), not corrected for the number of rows.",
        "Longer": f"Longer: {first} on a second test set, of longer inputs than any in training.",
        "Dev": f"Dev: {first} on the dev set.",
    }
    kept = [note for header, note in notes.items() if header in made.headers]
    if (unit := tables.unit_name(report)) != "word":
        kept.append(f"The text has no spaces between words, so the scores' unit is the {unit}.")
    return made._replace(notes=kept + tables.treatment_notes(report) + tables.trouble(report))
