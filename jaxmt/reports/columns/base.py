"""What a report asks of a task. The defaults suit rows that are scored by decode.metric."""

import itertools
from collections.abc import Sequence
from typing import Any

from jaxmt.metrics.applications import label
from jaxmt.metrics.seeds import figure
from jaxmt.metrics.tables import Table, treatment_of_row
from jaxmt.store.sweep_folder import Row

Entry = dict[str, Any]


class Columns:
    kind: str  # report.json's "task". The rows of one table all have the same.
    stores_sentences = True  # whether a run keeps each scored sentence, and one's attention
    compares_bleu = False  # whether the report breaks BLEU down by sentence
    mixes_corpora = False  # whether rows may differ in their corpus by design

    def check_selection(self, select: str | None) -> None:
        """Refuses a dev score that these rows cannot be selected by."""

    def facts(self, row: Row, results: Sequence[Entry], logs: Sequence[Sequence[Entry]]) -> Entry:
        """Further fields of a row in report.json, from its finished seeds."""
        facts = treatment_of_row(results)
        if (metric := row.config["decode.metric"]) == "bleu":
            return facts
        lower = any(result.get("lower_is_better") for result in results)
        return facts | {"metric": metric} | ({"lower_is_better": True} if lower else {})

    def figures(self, row: Row, results: Sequence[Entry], split: str) -> Entry:
        """Each of the metric's scores over the seeds. `score` is the one that ranks models."""
        if row.config["decode.metric"] == "bleu":
            return {}
        seeds = [r[split]["scores"] for r in results if "scores" in r.get(split, {})]
        scores = {name: figure([x[name] for x in seeds]) for name in (seeds[0] if seeds else ())}
        return {"score": next(iter(scores.values()), figure([])), "scores": scores}

    def headline(self, report: Entry) -> tuple[str, str]:
        """The key and the label of the figure that is plotted first."""
        return "score", label(next(iter(score_names(report)), "Score"))

    def tables(self, report: Entry) -> list[Table]:
        """For the terminal, Markdown and LaTeX. The first is the main one."""
        raise NotImplementedError

    def page_tables(self, report: Entry) -> Entry:
        """Further tables for the page, by their names in its template."""
        return {}

    def record(self, row: Entry, report: Entry) -> Entry:
        """Further columns of report.csv."""
        if "scores" not in row:
            return {}
        splits = {"": row["scores"], "dev_": row["dev"]["scores"]}
        splits |= {"longer_": row["longer"]} if "longer" in row else {}
        each = itertools.product(splits.items(), score_names(report), ("mean", "std"))
        record = {f"{prefix}{name}_{s}": x.get(name, {}).get(s) for (prefix, x), name, s in each}
        test = (row["versus_baseline"] or {}).get("score", {})
        return record | {f"score_{s}": test.get(s) for s in ("difference", "p")}


def score_names(report: Entry) -> list[str]:
    splits = (x for row in report["rows"] for x in (row, row["dev"]))
    return list(dict.fromkeys(name for x in splits for name in x.get("scores", ())))
