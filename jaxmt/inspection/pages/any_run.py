"""What the page of any run has, whatever its task: warnings, curves and tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmt.config.merging import flatten
from jaxmt.config.settings import portable
from jaxmt.inspection import descriptions
from jaxmt.inspection.pages import rendering
from jaxmt.inspection.plots import curves
from jaxmt.metrics.tables import WARNING
from jaxmt.store.run_folder import RunFolder

NO_CHECKPOINT = "There is no checkpoint yet, so no sentence can be shown."


def page(
    run: RunFolder,
    summary: dict[str, Any],
    data: dict[str, Any] | None = None,
    only_curves: Sequence[str] = (),
    **parts: Any,
) -> str:
    """With any `data` for run.js and further `parts` of run.html."""
    lines, path = run.metrics(), Path(summary["run"])
    labels = {k: x for k, x in curves.labels(lines).items() if k in only_curves or not only_curves}
    drawn = {label: curves.curves({"": [lines]}, key) for key, label in labels.items()}
    tables = descriptions.of_run(summary | {"config": portable(flatten(summary["config"]))})
    data = {"sentences": [], "steps": [], "points": [], "samples": []} | (data or {})
    first = data["sentences"][0] if data["steps"] else {"frames": [{}]}
    return rendering.page(
        __package__,
        "run",
        ["heads"],
        title=f"{path.parent.name}/{path.name}" if path.name.startswith("seed-") else path.name,
        headline=descriptions.headline(summary),
        warnings=[x["message"] for x in (summary["result"] or {}).get("warnings", ())],
        curves={label: drawing for label, drawing in drawn.items() if drawing},
        tables=[
            x._replace(notes=[y for y in x.notes if not y.startswith(WARNING)]) for x in tables
        ],
        data=data,
        attends=bool(first["frames"][0].get("attention")),
        has_pieces=run.config().data.units in ("bpe", "unigram", "sentencepiece"),
        local=first.get("radius") is not None,
        **{"remarks": [], "tokens": [], "pictures": [], "heads": [], "score": ""} | parts,
    )
