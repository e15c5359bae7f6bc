"""What a model did at each step of a sentence pair."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text.links import Link
from jaxmt.text.words import EOS, RESERVED, UNK


@dataclasses.dataclass(frozen=True)
class Trace:
    """The arrays have a row for each word of `target`: the step that emits it."""

    source: list[str]
    target: list[str]  # ends with the end marker
    log_probs: np.ndarray  # [target]
    attention: np.ndarray | None  # [target, source], in original word order
    centres: np.ndarray | None  # [target]: p_t of a local window
    radius: int | None  # D of a local window
    unknown_source: list[int]  # the places of words outside the vocabulary
    unknown_target: list[int]
    alignment: str | None = None  # which step aligns a word in this model: "emit" or "read"
    # In the model's own translation, the source word that replaces each unknown word, by place.
    replaced: dict[int, str] = dataclasses.field(default_factory=dict)

    def visible(self) -> np.ndarray:
        """[target, source]: whether the step's window has the word."""
        if self.centres is None or self.radius is None:
            return np.ones((len(self.target), len(self.source)), bool)
        return abs(np.arange(len(self.source)) - np.floor(self.centres)[:, None]) <= self.radius


def make_trace(
    config: ConfigDict,
    tokenizers: Tokenizers,
    pair: tuple[str, str],
    log_probs: ArrayLike,
    attention: ArrayLike | None,
    centres: ArrayLike | None,
) -> Trace:
    source, target = (side.split(line) for side, line in zip(tokenizers, pair, strict=True))
    unknown_source, unknown_target = (
        [place for place, index in enumerate(side.encode(line)) if index == UNK]
        for side, line in zip(tokenizers, pair, strict=True)
    )
    attending = config.model.attention
    return Trace(
        source,
        [*target, RESERVED[EOS]],
        np.asarray(log_probs),
        None if attention is None else np.asarray(attention),
        None if centres is None else np.asarray(centres),
        attending.radius if centres is not None and attending.window.startswith("local") else None,
        unknown_source,
        unknown_target,
    )


def with_replacements(trace: Trace, alignment: str | None) -> Trace:
    if trace.attention is None or not alignment:
        return trace
    unknown = [(i, j) for i, j in links(trace.attention, alignment) if j in trace.unknown_target]
    return dataclasses.replace(trace, replaced={j: trace.source[i] for i, j in unknown})


def links(attention: np.ndarray, alignment: str) -> list[Link]:
    """Each target word with the source word attended most by the step that emits it ("emit"), or
    by the next one, which reads it ("read")."""
    steps = attention[1:] if alignment == "read" else attention[:-1]
    return [(int(step.argmax()), j) for j, step in enumerate(steps) if step.any()]
