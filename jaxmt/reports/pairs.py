"""A report's `pairs`: which rows differ, and which cannot be told from the best."""

import collections
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxmt.config.settings import VOCABULARY_KEYS
from jaxmt.metrics.applications import as_cost
from jaxmt.metrics.comparisons import LEVEL, Difference, Sample, holm
from jaxmt.metrics.translation import TOKENISED
from jaxmt.reports.breakdown import Breakdown

Entry = dict[str, Any]

# A larger table has only the pairs with its best row.
MOST_ROWS = 100
TOKENISING = "data.tokenize", "data.split_hyphens"


class Scored(NamedTuple):
    entry: Entry
    sample: Sample

    @property
    def runs(self) -> set[str]:
        """The rows whose runs it decodes with."""
        return set(self.entry["reuses"] or [self.entry["name"]])

    def at(self, seeds: Sequence[int]) -> Sample:
        places, resampled = [self.entry["seeds"].index(x) for x in seeds], self.sample.resampled
        own = None if resampled is None else resampled[:, places]
        return Sample(self.sample.values[places].tolist(), own)


def sign(metric: str, entry: Entry) -> int:
    """The factor that makes higher better."""
    return -as_cost(metric.removeprefix("word_"), entry.get("metric", ""), entry)


def comparable(
    entries: Sequence[Entry], split: str, metric: str, breakdowns: Mapping[str, Breakdown]
) -> list[list[Scored]]:
    """The rows that have scores, in groups that were scored alike, with the largest first."""
    groups = collections.defaultdict(list)
    for entry in entries:
        values = (entry if split == "test" else entry["dev"])[metric]["values"]
        if values and len(values) == len(entry["seeds"]) and all(map(math.isfinite, values)):
            ways = sorted({re.sub(r"\|version:.*", "", x) for x in entry["signatures"]})
            as_read = metric != "bleu" or TOKENISED in ways
            tokens = [entry["settings"].get(key) for key in TOKENISING if as_read]
            tokens += _predicted(entry, split) if metric == "word_perplexity" else []
            key = str([entry["sha256"].get(split), metric == "bleu" and ways, tokens])
            groups[key].append((entry, values))

    def scored(group: list[tuple[Entry, list[float]]]) -> list[Scored]:
        own = [breakdowns.get(entry["name"]) for entry, _ in group]
        is_paired = all(x and own[0] and x.is_comparable(own[0]) for x in own)
        resamples = is_paired and any(len(values) > 1 for _, values in group)
        return [
            Scored(entry, Sample(values, x.resampled if x and resamples else None))
            for (entry, values), x in zip(group, own, strict=True)
        ]

    return sorted(map(scored, groups.values()), key=len, reverse=True)


def _predicted(entry: Entry, split: str) -> list[Any]:
    """A model that predicts `<unk>` for more words, or knows no case, has an easier task. Where the
    share of such words is not known, the settings that decide it stand in."""
    share = (entry if split == "test" else entry["dev"])["unknown_share"]["mean"]
    sizes = [entry["settings"].get(key) for key in VOCABULARY_KEYS if share is None]
    return [entry["settings"].get("data.case"), entry["unit"], share and round(share, 4), *sizes]


def compare(groups: Sequence[Sequence[Scored]], metric: str) -> list[Entry]:
    """Also gives each row its `standing`, and the number of its group as `compared_in`."""
    for number, group in enumerate(groups, 1):
        for row in group:
            row.entry["compared_in"] = number
    bests = [max(x, key=lambda row: sign(metric, row.entry) * row.sample.mean) for x in groups]
    chosen: list[tuple[Scored, Scored]] = []
    for group, best in zip(groups, bests, strict=True):
        every = itertools.combinations(group, 2)
        chosen += every if len(group) <= MOST_ROWS else [(best, x) for x in group if x is not best]
    differences = [_difference(*pair) for pair in chosen]
    tests = [difference.test() for difference in differences]
    adjusted = holm([test["p"] for test in tests])
    # The level that Holm's method would ask of the next pair to be decided.
    level = LEVEL / max(1, sum(p is not None and p >= LEVEL for p in adjusted))
    pairs: list[Entry] = [
        {"rows": [row.entry["name"] for row in pair], **test, "p_adjusted": p}
        | {"seeds_needed": difference.seeds_needed(level) if p and p >= LEVEL else None}
        for pair, difference, test, p in zip(chosen, differences, tests, adjusted, strict=True)
    ]
    known = {frozenset(pair["rows"]): pair["p_adjusted"] for pair in pairs}
    beaten = {
        min(pair, key=lambda row: sign(metric, row.entry) * row.sample.mean).entry["name"]
        for pair, p in zip(chosen, adjusted, strict=True)
        if p is not None and p < LEVEL
    }
    for group, best in zip(groups, bests, strict=True):
        for row in group if group[1:] else ():
            p = known.get(frozenset([row.entry["name"], best.entry["name"]]))
            own = "worse" if row.entry["name"] in beaten else None if p is None else "may be best"
            row.entry["standing"] = "best" if row is best else own
    return pairs


def _difference(ours: Scored, theirs: Scored) -> Difference:
    is_paired = bool(ours.runs & theirs.runs) and ours.entry["seeds"] == theirs.entry["seeds"]
    return Difference(ours.sample, theirs.sample, is_paired)
