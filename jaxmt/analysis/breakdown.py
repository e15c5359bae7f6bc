"""A row's score taken apart sentence by sentence, from what its runs stored as they were scored."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.metrics import sentences
from jaxmt.runs.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Breakdown:
    runs: Sequence[RunFolder]  # the row's finished seeds
    sources: list[str]
    references: list[str]
    hypotheses: list[list[str]]  # [seed, sentence]
    counts: np.ndarray  # [seed, sentence, count]
    example: dict[str, Any]  # of the first seed
    alignment: str | None  # the step by which that seed links words

    @classmethod
    def read(cls, runs: Sequence[RunFolder], split: str, evaluation: str) -> "Breakdown | None":
        """None unless every seed has stored the same sentences."""
        stored = [run.sentences(split, evaluation) or {} for run in runs]
        if not stored or not all(x and x["sources"] == stored[0]["sources"] for x in stored):
            return None
        first, hypotheses = stored[0], [x["hypotheses"] for x in stored]
        counts = np.array([x["bleu_counts"] for x in stored], np.int32)
        alignment = (runs[0].result(evaluation) or {}).get("link_alignment")
        texts = first["sources"], first["references"], hypotheses
        return cls(runs, *texts, counts, first["example"], alignment)

    def is_comparable(self, other: "Breakdown") -> bool:
        return (self.sources, self.references) == (other.sources, other.references)

    def bleu(self, lines: np.ndarray | slice = slice(None)) -> list[float]:
        """Per seed, of these sentences as a corpus."""
        return sentences.bleu_of_each(self.counts[:, lines].sum(axis=1)).tolist()

    def by_length(self) -> list[dict[str, Any]]:
        lengths = np.array([len(source.split()) for source in self.sources])
        return [
            {"from": low, "to": high, "sentences": len(lines), "bleu": self.bleu(lines)}
            for low, high, lines in sentences.length_buckets(lengths)
        ]

    @functools.cached_property
    def _resampled(self) -> np.ndarray:
        return sentences.resampled_bleu(self.counts)

    def bootstrap(self, baseline: "Breakdown") -> dict[str, float]:
        difference = float(np.mean(self.bleu()) - np.mean(baseline.bleu()))
        test = sentences.paired_bootstrap(difference, self._resampled - baseline._resampled)
        return {"difference": difference, **test}

    @functools.cached_property
    def _each_bleu(self) -> np.ndarray:
        return sentences.bleu_of_each(self.counts, single=True)

    def most_different(self, other: "Breakdown", count: int) -> list[dict[str, Any]]:
        """By the seeds' mean sentence BLEU. Each row shows its median seed's translation."""
        means = np.array([row._each_bleu.mean(axis=0) for row in (self, other)])
        gaps = abs(means[0] - means[1])

        def typical(row: Breakdown, line: int) -> str:
            seeds = np.argsort(row._each_bleu[:, line], kind="stable")
            return row.hypotheses[seeds[len(seeds) // 2]][line]

        return [
            {
                "line": line + 1,
                "source": self.sources[line],
                "reference": self.references[line],
                "translations": [typical(self, line), typical(other, line)],
                "bleu": means[:, line].tolist(),
            }
            for line in np.argsort(-gaps, kind="stable")[:count].tolist()
            if gaps[line]
        ]
