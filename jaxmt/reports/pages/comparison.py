"""What report.js needs to set any two rows side by side."""

import itertools
from collections.abc import Mapping
from typing import Any

from jaxmt.reports import findings
from jaxmt.reports.breakdown import Breakdown

DIFFERENCES = 5  # sentences for each pair


def comparison(
    report: Mapping[str, Any], breakdowns: Mapping[str, Breakdown], example: int
) -> dict[str, Any]:
    """For rows that have their text. The page holds only the lines that it can show."""
    names, each = list(breakdowns), list(breakdowns.values())
    rows: list[dict[str, Any]] = [{"name": name, "translations": {}} for name in names]
    tests = {frozenset(pair["rows"]): pair for pair in report["pairs"]}
    # Rows that cannot be compared may have other sentences on the same lines.
    sets = list(dict.fromkeys(x.text_sha256 for x in each))
    lines: list[dict[int, tuple[str, str]]] = [{} for _ in sets]
    pairs = {}
    for first, second in itertools.combinations(range(len(names)), 2):
        if not each[first].is_comparable(each[second]):
            continue
        different = [x["line"] for x in each[first].most_different(each[second], DIFFERENCES)]
        own = sets.index(each[first].text_sha256)
        shown = [*different, *([example] if example and not own else [])]
        for line, number in itertools.product(shown, (first, second)):
            texts = each[number].texts
            assert texts
            text, bleu = each[number].typical(line - 1)
            rows[number]["translations"][line] = text, f"{bleu:.0f}"
            lines[own][line] = texts.sources[line - 1], texts.references[line - 1]
        test = tests.get(frozenset([names[first], names[second]]))
        for row, other in (first, second), (second, first):
            verdict = findings.of_pair(report, test, names[row]) if test else ""
            pairs[f"{row},{other}"] = {"lines": different, "set": own, "verdict": verdict}
    return {"rows": rows, "pairs": pairs, "lines": lines}


def first_pair(report: Mapping[str, Any], names: list[str]) -> list[str]:
    """The best row beside the baseline, as far as they are among the names."""
    rows = [row for row in report["rows"] if row["name"] in names]
    best = [row["name"] for row in rows if row["standing"] == "best"]
    baseline = [row["name"] for row in rows if report["baseline"] in (row["name"], row["group"])]
    return list(dict.fromkeys([*best[:1], *baseline[:1], *names]))[:2]
