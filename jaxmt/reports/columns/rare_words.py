"""The tables that compare rows whose vocabularies differ."""

from collections.abc import Mapping
from typing import Any

from jaxmt.metrics.tables import Table, filled, number, spread, unit_name

Report = Mapping[str, Any]

_KEYS = {
    "data.units",
    "data.merges",
    "data.joint",
    "data.source_codes",
    "data.annotation",
    "data.vocab_size",
    "data.target_vocab_size",
    "data.min_count",
    "model.embedder",
    "model.output",
    "model.speller",
    "model.tree.kind",
}


def is_varied(report: Report) -> bool:
    return any(_KEYS & row["settings"].keys() for row in report["rows"])


def tables(report: Report) -> list[Table]:
    return [table for table in (_scores(report), _frequencies(report)) if table.headers[1:]]


def _scores(report: Report) -> Table:
    rows = report["rows"]
    scores = [row if report["split"] == "test" else row["dev"] for row in rows]
    unit = unit_name(report)
    # `tokens_per_word` goes by spaces, which do not separate words in every text.
    speeds = [x["tokens_per_second"] if x["frequency_unit"] == "word" else None for x in rows]
    trained = [x and x / (row["tokens_per_word"] or 1) for x, row in zip(speeds, rows, strict=True)]
    columns = {
        "Row": [row["name"] for row in rows],
        "chrF": [spread(x["chrf"], ".1f") for x in scores],
        "Unknown": [number(x["unknown_share"]["mean"], ".1%") for x in scores],
        f"Perplexity per {unit}": [spread(x["word_perplexity"], ".2f") for x in scores],
        "Words trained a second": [number(speed, ",.0f") for speed in trained],
        "Lines translated a second": [number(x["sentences_per_second"], ",.0f") for x in rows],
    }
    notes = [
        f"On the {report['split']} set. Unknown: the share of the output's {unit}s that are <unk>.",
        f"Perplexity per {unit} compares rows that can write any word: pieces, characters or a "
        "speller. Another row pays for a rare word only as <unk>, so its figure is lower.",
        "Speeds depend on what else the machine was doing, and may include compilation.",
    ]
    return filled("Rare words", columns, notes)


def _frequencies(report: Report) -> Table:
    """Rows that were trained or tested on other text have other buckets, and are left out."""

    def layout(row: Mapping[str, Any]) -> list[tuple[int, int]]:
        return [(bucket["from"], bucket["words"]) for bucket in row["by_frequency"]]

    first = next(filter(None, map(layout, report["rows"])), None)
    rows = [row for row in report["rows"] if layout(row) == first]
    unit = unit_name({"rows": rows}, "frequency_unit")
    columns = {"Times in training": [f"{unit}s", *(row["name"] for row in rows)]}
    for buckets in zip(*(row["by_frequency"] for row in rows), strict=True):
        low, high = buckets[0]["from"], buckets[0]["to"]
        name = f"{low:,}+" if high is None else f"{low}–{high}" if high else "never"
        scores = [number(100 * bucket["f1"]["mean"], ".1f") for bucket in buckets]
        columns[name] = [f"{buckets[0]['words']:,}", *scores]
    note = (
        f"F1 in per cent of the output's {unit}s against the {report['split']} references', by how "
        f"often the training targets have the {unit}; means over seeds."
    )
    if others := [row["name"] for row in report["rows"] if layout(row) and row not in rows]:
        note += f" Left out, for other training or test text: {', '.join(others)}."
    return filled(f"F1 by {unit} frequency", columns, [note])
