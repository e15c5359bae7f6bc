"""How sharp each attention head is, where it looks, and how well it aligns words."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxmt.inspection import part_names
from jaxmt.metrics.alignment import alignment_scores
from jaxmt.metrics.tables import NOTHING, TextTable, cells, table_from_columns
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AlignmentStep
from jaxmt.tasks.translation.alignment import word_links
from jaxmt.text.links import Link

if TYPE_CHECKING:
    from jaxmt.tasks.probes import Probe

_STEPS: tuple[AlignmentStep, ...] = "emit", "read"


@dataclasses.dataclass(frozen=True)
class Head:
    """One head's figures, each a mean over all queries of the text."""

    module: str  # the dotted name of its layer
    head: int  # from 0
    entropy: float  # of a query's weights, in nats
    uniform_entropy: float  # what equal weights on the same keys would have
    offset: float  # the attended position minus the query's own
    aer: float | None = None  # of attention to the source, if the text has true links
    alignment: AlignmentStep | None = None  # the decoder step that gives this error rate


@dataclasses.dataclass(frozen=True)
class HeadStatistics:
    """The figures of every attention head on some text."""

    text: str  # says which sentences were used
    heads: list[Head]  # in the order of the model

    def tables(self) -> list[TextTable]:
        """Return the heads as a table."""
        heads = self.heads
        columns = {
            "Head": [part_names.title(x.module, x.head) for x in heads],
            "Entropy": cells((x.entropy for x in heads), ".2f"),
            "If uniform": cells((x.uniform_entropy for x in heads), ".2f"),
            "Mean offset": cells((x.offset for x in heads), "+.2f"),
            "AER": cells((x.aer for x in heads), ".3f"),
            "By the step that": [f"{x.alignment}s" if x.alignment else NOTHING for x in heads],
        }
        note = (
            f"These are means over {self.text}. Entropy is in nats, and the offset is the attended "
            "position minus the query's own."
        )
        return [table_from_columns("Attention heads", columns, [note])]


def summarize_heads(lines: Iterable[Mapping[str, np.ndarray]]) -> list[Head]:
    """Return each head's entropy and offset, given each line's `[head, query, key]` by layer.

    A query's weights are first scaled to sum to 1, which those of local-p do not.
    """
    sums = collections.defaultdict[str, np.ndarray](lambda: np.zeros(()))
    for layers in lines:
        for module, weights in layers.items():
            weights = weights / np.maximum(weights.sum(axis=-1, keepdims=True, dtype=float), 1e-30)
            is_seen = weights > 0
            entropy = -np.sum(weights * np.log(np.where(is_seen, weights, 1)), axis=-1)
            uniform = np.log(np.maximum(is_seen.sum(axis=-1), 1))
            offsets = weights @ np.arange(weights.shape[2]) - np.arange(weights.shape[1])
            by_query = np.stack([entropy, uniform, offsets, np.ones_like(entropy)], axis=-1)
            sums[module] = sums[module] + by_query.sum(axis=1)
    return [
        Head(module, head, entropy / queries, uniform / queries, offset / queries)
        for module in sorted(sums, key=part_names.place)
        for head, (entropy, uniform, offset, queries) in enumerate(sums[module].tolist())
    ]


def head_statistics(probe: "Probe") -> HeadStatistics:
    """Measure every head along the probe's targets, and against any true links of its text."""
    probe, gold = probe.within_context(), probe.text.gold
    links = collections.defaultdict[tuple[str, int, AlignmentStep], list[list[Link]]](list)

    def lines() -> Iterator[Mapping[str, np.ndarray]]:
        """Yield each line's weights, which are too many to keep, and keep their `links`."""
        for line, layers in probe.heads():
            yield layers
            if not gold:
                continue
            typed = gold.sources[line], gold.targets[line]
            tokenized = probe.text.sources[line], probe.text.targets[line]
            for module in filter(part_names.attends_to_source, layers):
                for (head, weights), step in itertools.product(enumerate(layers[module]), _STEPS):
                    found = word_links(weights, step, probe.engine.tokenizers, typed, tokenized)
                    links[module, head, step].append(found)

    def with_error_rate(head: Head) -> Head:
        if not (gold and part_names.attends_to_source(head.module)):
            return head
        sure, possible = zip(*gold.links, strict=True)
        rates = {
            step: alignment_scores(links[head.module, head.head, step], sure, possible)["aer"]
            for step in _STEPS
        }
        best = min(rates, key=rates.__getitem__)
        return dataclasses.replace(head, aer=rates[best], alignment=best)

    if not (heads := summarize_heads(lines())):
        raise InputError("this model has no attention")
    return HeadStatistics(probe.text.name, list(map(with_error_rate, heads)))
