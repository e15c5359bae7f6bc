"""The table of the test sets of data.tests and data.test_longer."""

from collections.abc import Mapping
from typing import Any

from jaxmt.metrics import translation
from jaxmt.metrics.applications import label, style
from jaxmt.metrics.tables import NOTHING, Table, distinct, filled, spread


def tables(report: Mapping[str, Any]) -> list[Table]:
    """One table, or none."""
    every = [(row["name"], *item) for row in report["rows"] for item in row["tests"].items()]
    if not every:
        return []
    order = list(dict.fromkeys(name for _, name, _ in every))
    every.sort(key=lambda x: order.index(x[1]))
    sets = [own for _, _, own in every]

    def cells(figures: list, form: str) -> list[str]:
        return [spread(x, form) if x else NOTHING for x in figures]

    columns = {
        "Row": [row for row, _, _ in every],
        "Test set": [name for _, name, _ in every],
        "Lines": [f"{own['lines']:,}" for own in sets],
        "Perplexity": cells([own["perplexity"] for own in sets], ".2f"),
    }
    own_scores = dict.fromkeys(name for own in sets for name in own.get("scores", ()))
    for name in own_scores:
        columns[label(name)] = cells([own.get("scores", {}).get(name) for own in sets], style(name))
    if report["task"] == "translation":
        for key, header in translation.LABELS.items():
            columns[header] = cells([own.get(key) for own in sets], ".1f")
    signatures = distinct(x for own in sets for x in own["signatures"]) if "BLEU" in columns else []
    notes = [f"BLEU: {' or '.join(signatures)}."] if signatures else []
    return [filled("Further test sets", columns, notes)]
