"""A row's score taken apart sentence by sentence, from what its runs stored as they were scored."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmt.metrics import sentences
from jaxmt.reports.results import Seed
from jaxmt.store.run_folder import RunFolder


def counted(seed: Seed, split: str, evaluation: str) -> dict[str, Any] | None:
    """What a trial stored of a split's sentences. Only its folder has their text."""
    if not seed.run:
        return seed.counted.get(split)
    if stored := seed.run.sentences(split, evaluation):
        text = "\n".join([*stored["sources"], *stored["references"]])
        stored["text_sha256"] = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        stored["lengths"] = [len(source.split()) for source in stored["sources"]]
    return stored


@dataclasses.dataclass(frozen=True)
class Texts:
    run: RunFolder  # the first seed's
    sources: list[str]
    references: list[str]
    hypotheses: list[list[str]]  # [seed, sentence]
    example: dict[str, Any]  # of the first seed
    alignment: str | None  # the step by which that seed links words


@dataclasses.dataclass(frozen=True)
class Breakdown:
    text_sha256: str
    lengths: np.ndarray  # [sentence], in source words
    counts: np.ndarray  # [seed, sentence, count]
    texts: Texts | None

    @classmethod
    def read(cls, seeds: Sequence[Seed], split: str, evaluation: str) -> "Breakdown | None":
        """None unless every seed has stored the same sentences."""
        stored = [counted(seed, split, evaluation) or {} for seed in seeds]
        if not stored or not all(
            x and x["text_sha256"] == stored[0]["text_sha256"] for x in stored
        ):
            return None
        first, texts = stored[0], None
        if (run := seeds[0].run) and all("hypotheses" in x for x in stored):
            lines = first["sources"], first["references"], [x["hypotheses"] for x in stored]
            alignment = (seeds[0].result or {}).get("link_alignment")
            texts = Texts(run, *lines, first["example"], alignment)
        counts = np.array([x["bleu_counts"] for x in stored], np.int32)
        return cls(first["text_sha256"], np.array(first["lengths"]), counts, texts)

    def is_comparable(self, other: "Breakdown") -> bool:
        return self.text_sha256 == other.text_sha256

    def bleu(self, lines: np.ndarray | slice = slice(None)) -> list[float]:
        """Per seed, of these sentences as a corpus."""
        return sentences.bleu_of_each(self.counts[:, lines].sum(axis=1)).tolist()

    def by_length(self) -> list[dict[str, Any]]:
        return [
            {"from": low, "to": high, "sentences": len(lines), "bleu": self.bleu(lines)}
            for low, high, lines in sentences.length_buckets(self.lengths)
        ]

    @functools.cached_property
    def resampled(self) -> np.ndarray:
        return sentences.resampled_by_seed(self.counts)

    def bootstrap(self, baseline: "Breakdown") -> dict[str, float]:
        difference = float(np.mean(self.bleu()) - np.mean(baseline.bleu()))
        resampled = self.resampled.mean(axis=1) - baseline.resampled.mean(axis=1)
        test = sentences.paired_bootstrap(difference, resampled)
        return {"difference": difference, **test}

    @functools.cached_property
    def _each_bleu(self) -> np.ndarray:
        return sentences.bleu_of_each(self.counts, single=True)

    def typical(self, line: int) -> tuple[str, float]:
        """The median seed's translation, and the seeds' mean sentence BLEU. Lines count from 0."""
        assert self.texts
        scores = self._each_bleu[:, line]
        median = np.argsort(scores, kind="stable")[len(scores) // 2]
        return self.texts.hypotheses[median][line], float(scores.mean())

    def most_different(self, other: "Breakdown", count: int) -> list[dict[str, Any]]:
        """By the seeds' mean sentence BLEU. Each row shows its median seed's translation."""
        assert self.texts
        means = np.array([row._each_bleu.mean(axis=0) for row in (self, other)])
        gaps = abs(means[0] - means[1])
        return [
            {
                "line": line + 1,
                "source": self.texts.sources[line],
                "reference": self.texts.references[line],
                "translations": [row.typical(line)[0] for row in (self, other)],
                "bleu": means[:, line].tolist(),
            }
            for line in np.argsort(-gaps, kind="stable")[:count].tolist()
            if gaps[line]
        ]
