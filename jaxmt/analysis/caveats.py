"""A report's `warnings`: those of its trials, and those that only a table can have."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.system.notices import Notice, unique

Entry = Mapping[str, Any]


def of_trials(results: Sequence[Entry]) -> list[Notice]:
    return unique(notice for result in results for notice in result.get("warnings", ()))


def of_rows(rows: Sequence[Entry]) -> list[Notice]:
    """A warning that only some finished rows have names them."""
    finished = [row for row in rows if row["seeds"]]
    having = collections.defaultdict(list)
    for row in finished:
        for notice in row["warnings"]:
            having[notice["kind"], notice["message"]].append(row["name"])
    return [
        Notice(kind=kind, message=text if len(x) == len(finished) else f"{', '.join(x)}: {text}")
        for (kind, text), x in having.items()
    ]


def of_table(rows: Sequence[Entry], compares_bleu: bool) -> list[Notice]:
    found = of_rows(rows)
    ways = {re.sub(r"\|version:.*", "", x) for row in rows for x in row["signatures"]}
    if compares_bleu and len(ways) > 1:
        message = (
            f"BLEU was counted in different ways ({' and '.join(sorted(ways))}), so the figures "
            "cannot be compared. `jaxmt sweep evaluate` with one decode.bleu_tokenize, such as "
            "auto, scores them all alike."
        )
        found.append(Notice(kind="mixed_scores", message=message))
    return found
