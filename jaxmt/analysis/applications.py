"""A report's table where the rows are scored by their field's own metric."""

from collections.abc import Sequence
from typing import Any

from jaxmt.analysis import table
from jaxmt.analysis.table import NOTHING, Table, spread
from jaxmt.metrics.applications import LABELS, METRICS
from jaxmt.metrics.seeds import figure

Entry = dict[str, Any]


def figures(results: Sequence[Entry], split: str) -> dict[str, Any]:
    """Each of the metric's scores over the seeds. `score` is the one that ranks models."""
    seeds = [r[split]["scores"] for r in results if "scores" in r.get(split, {})]
    scores = {name: figure([x[name] for x in seeds]) for name in (seeds[0] if seeds else ())}
    return {"score": next(iter(scores.values()), figure([])), "scores": scores}


def facts(settings: Entry, results: Sequence[Entry]) -> dict[str, Any]:
    """For a row of report.json, from its finished seeds."""
    rules = (result["test"].get("rule") for result in results)
    return {
        "metric": settings["decode.metric"],
        "longer": figures(results, "longer")["scores"],
        "rule": next(rules, None),
    }


def label(report: Entry) -> str:
    names = (name for row in report["rows"] for name in (*row["scores"], *row["dev"]["scores"]))
    return LABELS.get(next(names, ""), "Score")


def scores(report: Entry) -> Table:
    rows, first = report["rows"], label(report)
    names = dict.fromkeys(name for row in rows for name in row["scores"])
    rules = {str(row["rule"]): row for row in rows if row["rule"]}.values()

    def column(cells: Any, of_rules: Any = ()) -> list[str]:
        return [*cells, *(list(of_rules) or [NOTHING] * len(rules))]

    def shown(found: Entry | None) -> str:
        return spread(found, ".1f") if found else NOTHING

    def rule_name(row: Entry) -> str:
        return row["rule"]["name"] + f", for {row['name']}" * (len(rules) > 1)

    columns = {
        "Row": column((row["name"] for row in rows), map(rule_name, rules)),
        "Seeds": column(map(table.seeds_of, rows)),
        **{
            LABELS[name]: column(
                (shown(row["scores"].get(name)) for row in rows),
                (table.number(row["rule"]["scores"].get(name), ".1f") for row in rules),
            )
            for name in names
        },
        "vs baseline": column(table.versus(row, "score") for row in rows),
        "Longer": column(shown(next(iter(row["longer"].values()), None)) for row in rows),
        "Dev": column(table.number(row["dev"]["score"]["mean"], ".1f") for row in rows),
    }
    made = table.filled(table.data_title(report), columns, [])
    own = dict.fromkeys(METRICS[row["metric"]].note for row in rows)
    notes = {
        "Row": "Per cent, as a mean ± standard deviation over finished seeds, at the best dev "
        f"checkpoint. {' '.join(own)}".strip(),
        "vs baseline": f"vs baseline: {first} minus that of {report['baseline']}, with p from "
        "Welch's t-test over seeds (two or more), not corrected for the number of rows.",
        "Longer": f"Longer: {first} on a second test set, of longer inputs than any in training.",
        "Dev": f"Dev: {first} on the dev set.",
    }
    kept = [note for header, note in notes.items() if header in made.headers]
    return made._replace(notes=kept + table.trouble(report))
