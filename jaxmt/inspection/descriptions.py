"""A run's summary, and the difference of two, as tables of text for a terminal or a page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxmt.config.merging import flatten, merge
from jaxmt.metrics.applications import label, style
from jaxmt.metrics.tables import NOTHING, WARNING, Table, filled
from jaxmt.metrics.translation import TOKENISED
from jaxmt.tasks.task import task_of


def headline(summary: Mapping[str, Any]) -> str:
    result, steps = summary["result"] or {}, [str(x["step"]) for x in summary["checkpoints"]]
    status = summary["status"]
    if status == "exported":
        status += f" from {'the mean of steps' if steps[1:] else 'step'} {', '.join(steps)}"
    parts = [f"{status} ({result['reason']})" if result.get("reason") else status]
    if summary["parameter_count"]:
        counted = not task_of(merge(summary["config"])).is_neural
        parts.append(f"{summary['parameter_count']:,} {'n-grams' if counted else 'parameters'}")
    else:
        parts.append("no checkpoint yet")
    if bad := sum(x["non_finite"] or 0 for x in summary["parameters"]):
        parts.append(f"{bad:,} of them NOT FINITE")
    sizes = " and ".join(f"{size:,}" for size in summary["vocabulary"].values())
    parts.append(f"vocabularies of {sizes}" if " " in sizes else f"a vocabulary of {sizes}")
    if any(facts["synthetic"] for facts in summary["data"].values()):
        parts.append("synthetic data")
    return ", ".join(parts)


def of_run(summary: Mapping[str, Any]) -> list[Table]:
    result = summary["result"] or {}
    settings = [{"key": k, "value": _value(v)} for k, v in flatten(summary["config"]).items()]
    data = [
        facts
        | {"split": split, "name": facts["name"] + (" (synthetic)" if facts["synthetic"] else "")}
        for split, facts in summary["data"].items()
    ]
    for facts in data:
        facts["sha256"] = " ".join(digest[:12] for digest in facts["sha256"])
        facts["dropped"] = sum(facts["dropped"].values()) if "dropped" in facts else None
    scores = [result[split] | {"split": split} for split in summary["data"] if result.get(split)]
    warnings = [WARNING + x["message"] for x in result.get("warnings", ())]
    tokenised = any(x.get("signature") == TOKENISED for x in scores)
    unit = " or ".join(dict.fromkeys(x.get("unit", "word") for x in scores))
    for x in scores:
        x |= x.get("scores", {})
        x["per_word"] = (
            None if x.get("word_perplexity") == x["perplexity"] else x.get("word_perplexity")
        )
    checkpoints = [
        x | {"step": f"{x['step']}{' (best)' if x['best'] else ''}"} for x in summary["checkpoints"]
    ]
    versions = ", ".join(f"{name} {v}" for name, v in (summary["packages"] or {}).items() if v)
    tables = [
        _table(
            "Config",
            settings,
            {"Setting": "key", "Value": "value"},
            [f"Begun on {summary['devices']}, with {versions}."],
        ),
        _table(
            "Data",
            data,
            {"Split": "split", "Name": "name", "Lines": "lines:,", "Dropped": "dropped:,"}
            | {"SHA-256": "sha256"},
        ),
        _table(
            "Checkpoints",
            checkpoints,
            {"Step": "step", "Dev perplexity": "dev_perplexity:.4g", "Dev BLEU": "dev_bleu:.2f"}
            | {"Dev score": "dev_score:.2f"},
        ),
        _table(
            f"Scores at step {result.get('best_step')}",
            scores,
            {"Split": "split", "Perplexity": "perplexity:.4g", f"Per {unit}": "per_word:.4g"}
            | {"Tokenised BLEU" if tokenised else "BLEU": "bleu:.2f"}
            | {"BLEU replaced": "bleu_replaced:.2f", "chrF": "chrf:.2f", "AER": "aer:.3f"}
            | {label(k): f"{k}:{style(k, 2)}" for x in scores for k in x.get("scores", ())},
            warnings,
        ),
        _table(
            "Subject-verb agreement (synthetic pairs)",
            result.get("agreement", []),
            {"Distance": "distance", "Pairs": "pairs", "Accuracy": "accuracy:.1%"},
        ),
        _table(
            f"Parameters at step {summary['checkpoint']}",
            [x | {"shape": _shape(x["shape"])} for x in summary["parameters"]],
            {"Name": "name", "Shape": "shape", "Type": "dtype", "Count": "count:,"}
            | {"Norm": "norm:.4g", "Non-finite": "non_finite:,"},
        ),
    ]
    return [table for table in tables if table.cells]


def of_difference(difference: Mapping[str, Any]) -> list[Table]:
    settings = [
        {"key": key, "a": _value(a), "b": _value(b)} for key, (a, b) in difference["config"].items()
    ]
    notes = [] if settings else ["The settings are the same."]
    notes += [f"The {split} data differs." for split in difference["data"]]
    weights = [
        change
        | {"shape": " → ".join(dict.fromkeys(map(_shape, change["shapes"])))}
        | {"non_finite": change["non_finite"] or None}
        for change in difference["weights"]
    ]
    remarks = ["Distance: ‖B − A‖. Relative: that over ‖A‖. Largest: the greatest single change."]
    remarks += [
        f"The {side} vocabularies differ, so rows that belong to words do not correspond."
        for side in difference["vocabularies"]
    ]
    if all(change["distance"] == 0 and not change["non_finite"] for change in weights):
        weights, remarks = [], ["The weights are the same."]
    return [
        _table("Config", settings, {"Setting": "key", "A": "a", "B": "b"}, notes),
        _table(
            "Weights",
            weights,
            {"Name": "name", "Shape": "shape", "Distance": "distance:.4g"}
            | {"Relative": "relative:.4g", "Largest": "largest:.4g", "Non-finite": "non_finite:,"},
            remarks,
        ),
    ]


def _table(
    title: str,
    records: Sequence[Mapping[str, Any]],
    columns: Mapping[str, str],
    notes: Iterable[str] = (),
) -> Table:
    """`columns` maps a header to "key" or "key:format"."""

    def cells(key: str, _: str, style: str) -> list[str]:
        return [NOTHING if x.get(key) is None else format(x[key], style) for x in records]

    return filled(title, {k: cells(*v.partition(":")) for k, v in columns.items()}, list(notes))


def _value(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value)


def _shape(shape: Sequence[int] | None) -> str:
    return "absent" if shape is None else " × ".join(map(str, shape))
