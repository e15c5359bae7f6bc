"""A report's `warnings`: those of its trials, and those that only a table can have."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.metrics import convergence
from jaxmt.reports import searches
from jaxmt.reports.findings import listed
from jaxmt.reports.results import RowResults, Seed
from jaxmt.runtime.notices import Notice, unique
from jaxmt.store.manifest import software_differences
from jaxmt.store.run_folder import FREE_KEYS
from jaxmt.training import inputs

Entry = Mapping[str, Any]

# The kinds that are of a whole table, and of no row.
OF_A_TABLE = "mixed_scores", "mixed_rows", "unequal_tuning", "not_comparable"


def of_row(own: RowResults, judged: convergence.Verdict) -> list[Notice]:
    found = [notice for seed in own.done for notice in (seed.result or {}).get("warnings", ())]
    if judged["converged"] is not None:  # the row's verdict stands for those of its seeds
        found = [notice for notice in found if notice["kind"] not in convergence.KINDS]
        found += convergence.notices(judged, "At least one seed" if own.done[1:] else "The run")
    if differences := _differences(own.done):
        message = (
            f"These seeds are not repeats of one run: they differ in {'; '.join(differences)}."
        )
        found.append(Notice(kind="mixed_seeds", message=message))
    if own.awaited is not None:
        had = ", ".join(f"{key}={own.row.config[key]}" for key in own.awaited)
        asked = ", ".join(f"{key}={value}" for key, value in own.awaited.items())
        message = f"These figures are of {had}; those of {asked} are not complete."
        vague = "These figures are the earlier ones; scoring them again is not complete."
        found.append(Notice(kind="outdated", message=message if asked else vague))
    if seeds := ", ".join(map(str, own.held_back)):
        message = f"Seeds whose results are of another length or decoding are left out: {seeds}."
        found.append(Notice(kind="outdated", message=message))
    return unique(found)


def _differences(seeds: Sequence[Seed]) -> list[str]:
    manifests = [seed.manifest for seed in seeds]
    splits = (((x.result or {})[split], split) for x in seeds for split in ("dev", "test"))
    scored = [{f"the {split} data": x["data"]["sha256"]} for x, split in splits if x]
    decoding = [{"their decoding": _decoding(seed)} for seed in seeds]
    found = inputs.differing(*map(inputs.recorded, manifests)) + inputs.differing(
        *scored, *decoding
    )
    return [*dict.fromkeys(found), *software_differences(manifests)]


def _decoding(seed: Seed) -> list[tuple[str, Any]]:
    """Return the decode settings that bear on a seed's scores."""
    own = ((f"decode.{key}", x) for key, x in (seed.result or {}).get("decode", {}).items())
    return sorted(x for x in own if x[0] not in FREE_KEYS)


def of_rows(rows: Sequence[Entry]) -> list[Notice]:
    """A warning that only some finished rows have names them."""
    having = collections.defaultdict(list)
    for row in rows:
        for notice in row["warnings"]:
            having[notice["kind"], notice["message"]].append(row["name"])
    return [
        Notice(kind=kind, message=text if _is_of_all(x, rows) else f"{', '.join(x)}: {text}")
        for (kind, text), x in having.items()
    ]


def _is_of_all(names: Sequence[str], rows: Sequence[Entry]) -> bool:
    return list(names) == ([x["name"] for x in rows if x["seeds"]] or [x["name"] for x in rows])


def of_table(
    rows: Sequence[Entry], results: Sequence[RowResults], compares_bleu: bool
) -> list[Notice]:
    names = {row["name"] for row in rows}
    shown = [own for own in results if own.row.name in names]
    found = of_rows(rows) + searches.of_table(shown)
    if differences := software_differences([x.done[0].manifest for x in shown if x.done]):
        message = f"The rows were trained with different software: {'; '.join(differences)}."
        found.append(Notice(kind="mixed_rows", message=message))
    ways = {re.sub(r"\|version:.*", "", x) for row in rows for x in row["signatures"]}
    if compares_bleu and len(ways) > 1:
        message = (
            f"BLEU was counted in different ways ({' and '.join(sorted(ways))}), so the figures "
            "cannot be compared. `jaxmt sweep evaluate` with one decode.bleu_tokenize, such as "
            "auto, scores them all alike."
        )
        found.append(Notice(kind="mixed_scores", message=message))
    return found


def of_groups(groups: Sequence[Sequence[str]], label: str) -> list[Notice]:
    """Each group has the names of rows that were scored alike, with the largest first."""
    if not (others := [name for group in groups[1:] for name in group]):
        return []
    message = (
        f"The {label} of {listed(others)} cannot be compared with that of {listed(groups[0])}: "
        "their sentences, tokens or unknown words differ."
    )
    return [Notice(kind="not_comparable", message=message)]
