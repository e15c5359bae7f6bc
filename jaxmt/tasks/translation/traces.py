"""What a model did at each step of a sentence pair."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxmt.config.schema import Config
from jaxmt.inference.results import Found
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.translation.postprocess import Postprocessor
from jaxmt.text.links import Link, between_words
from jaxmt.text.tokenizers.arrays import ArrayReader
from jaxmt.text.tokenizers.pieces import PieceTokenizer
from jaxmt.text.tokenizers.words import EOS, RESERVED, UNK


@dataclasses.dataclass(frozen=True)
class Picture:
    """A source that is an array. Its positions go down each column of `rows` cells in turn."""

    pixels: np.ndarray  # [height, width, RGB], from 0 to 1
    rows: int
    seconds: float = 0.0  # of a spectrogram


@dataclasses.dataclass(frozen=True)
class Trace:
    """The arrays have a row for each word or piece of `target`: the step that emits it."""

    source: list[str]
    target: list[str]  # ends with the end marker
    log_probs: np.ndarray  # [target]
    attention: np.ndarray | None  # [target, source], in original word order
    centres: np.ndarray | None  # [target]: p_t of a local window
    radius: int | None  # D of a local window
    unknown_source: list[int]  # the places of words outside the vocabulary
    unknown_target: list[int]
    alignment: str | None = None  # which step aligns a word in this model: "emit" or "read"
    # In the model's own translation, the word that replaces each unknown word, by place.
    replaced: dict[int, str] = dataclasses.field(default_factory=dict)
    picture: Picture | None = None
    # If asked for, by each attention module's dotted name: [head, query, key].
    heads: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    spells: bool = False  # whether an unknown word's probability includes that of its spelling

    def visible(self) -> np.ndarray:
        """[target, source]: whether the step's window has the word."""
        if self.centres is None or self.radius is None:
            return np.ones((len(self.target), len(self.source)), bool)
        return abs(np.arange(len(self.source)) - np.floor(self.centres)[:, None]) <= self.radius


def make_trace(
    config: Config,
    tokenizers: Tokenizers,
    pair: tuple[str, str],
    log_probs: ArrayLike,
    attention: ArrayLike | None,
    centres: ArrayLike | None,
) -> Trace:
    source, target = (side.split(line) for side, line in zip(tokenizers, pair, strict=True))
    unknown_source, unknown_target = (
        [place for place, index in enumerate(side.encode(line)) if side.unmarked(index) == UNK]
        for side, line in zip(tokenizers, pair, strict=True)
    )
    before, after = ([tokenizers[0].names()[x] for x in ids] for ids in tokenizers[0].frame)
    source, unknown_source = [*before, *source, *after], [len(before) + x for x in unknown_source]
    picture = None
    if isinstance(reader := tokenizers[0], ArrayReader):
        positions = 0 if attention is None else np.shape(attention)[1]
        source, unknown_source = list(map(str, range(positions))), []
        with contextlib.suppress(InputError):  # a report does without a file that has gone
            seconds = positions * reader.seconds_per_position
            picture = Picture(reader.picture(pair[0]), reader.rows, seconds)
            picture = picture if len(reader.array(pair[0])) == positions else None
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
        picture=picture,
        spells=config.model.speller != "none",
    )


def as_found(
    trace: Trace, found: Found, line: str, postprocessor: Postprocessor, alignment: str | None
) -> Trace:
    """With the symbols that a search gave, in place of those that its text would be cut into."""
    target = postprocessor.tokenizers[1]
    if target.marks or target.by_line or isinstance(target, PieceTokenizer):
        trace = dataclasses.replace(trace, target=[target.names()[x] for x in [*found.ids, EOS]])
    unknown = [place for place, index in enumerate(found.ids) if target.unmarked(index) == UNK]
    words = postprocessor.replacements(found, line, alignment)
    replaced = {x: word.strip() for x in unknown if (word := words[x]) and x not in found.spelled}
    return dataclasses.replace(trace, unknown_target=unknown, replaced=replaced)


def links(
    attention: np.ndarray, alignment: str, owners: Sequence[Sequence[int]] | None = None
) -> list[Link]:
    """Each target word with the source word attended most by the step that emits it ("emit"), or
    by the next one, which reads it ("read"). Given each side's `owners`, a word's attention is the
    sum over its pieces."""
    steps = attention[1:] if alignment == "read" else attention[:-1]
    if owners:
        source, target = (np.equal.outer(x, range(max(x, default=-1) + 1)) for x in owners)
        steps = target.T @ steps @ source
    return [(int(steps[j].argmax()), j) for j in np.flatnonzero(steps.any(axis=1)).tolist()]


def word_links(
    attention: np.ndarray,
    alignment: str,
    tokenizers: Tokenizers,
    typed: Sequence[str],
    tokens: Sequence[str],
) -> list[Link]:
    """Between the words of the pair as `typed`, which the model was given as `tokens`."""
    owners = [side.owners(line) for side, line in zip(tokenizers, tokens, strict=True)]
    attention = attention[:, len(tokenizers[0].frame[0]) :][:, : len(owners[0])]
    return between_words(links(attention, alignment, owners), typed, tokens)
