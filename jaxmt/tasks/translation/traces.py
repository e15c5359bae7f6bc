"""A `Trace`: what a model did at each step of one sentence pair. This module needs no JAX."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from jaxmt.config.schema import Config
from jaxmt.inference.results import TokenHypothesis
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AlignmentStep
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks import traits
from jaxmt.tasks.translation.processing import Postprocessor
from jaxmt.text.directions import Direction, direction
from jaxmt.text.tokenizers.arrays import ArrayReader
from jaxmt.text.tokenizers.subwords import PieceTokenizer
from jaxmt.text.tokenizers.words import EOS, RESERVED, UNK, WordTokenizer


@dataclasses.dataclass(frozen=True)
class Picture:
    """A source that is a recording or an image, in a form that can be drawn.

    Attributes:
        pixels: The spectrogram or the image, as `[height, width, RGB]` with values from 0 to 1.
        rows: The number of source positions in each column of the picture. Positions are numbered
            down the first column, then down the second, and so on.
        seconds: The length of a recording, or 0 for an image.
    """

    pixels: np.ndarray
    rows: int
    seconds: float = 0.0


@dataclasses.dataclass(frozen=True)
class Trace:
    """What a model did at each step of one sentence pair. `Translator.trace` returns these.

    The arrays have a row for each token of `target`, which describes the step that emits it.

    Attributes:
        source: The source's words, or subwords such as `sun@@`. For a recording or an image, the
            numbers of its positions.
        target: The target's words or subwords, ending with the end marker `</s>`.
        log_probs: `[target]`: the natural logarithm of each token's probability.
        attention: `[target, source]`: the attention weights, in the source's original word order
            even if the model reads it in reverse. None for a model without attention.
        centres: `[target]`: the centre p_t of the local attention window. None without one.
        radius: The radius D of the local attention window. None without one.
        unknown_source: The positions in `source` of the words outside the vocabulary.
        unknown_target: The positions in `target` of the words outside the vocabulary.
        alignment: The step whose attention aligns a target word in this model: "emit" for the
            word's own row of `attention`, or "read" for the next row.
        replaced: In the model's own translation, the word that replaces each `<unk>`, by its
            position in `target`.
        picture: The source as a `Picture` if it is a recording or an image, and otherwise None.
        heads: With `heads=True`, each attention layer's weights as `[head, query, key]`, by the
            layer's dotted name, such as `decoder.layers.0.source_attention`.
        spells: Whether an unknown word's probability includes that of its spelling. Otherwise it
            is the probability of `<unk>`.
        languages: The codes of the source's and the target's language.
    """

    source: list[str]
    target: list[str]
    log_probs: np.ndarray
    attention: np.ndarray | None
    centres: np.ndarray | None
    radius: int | None
    unknown_source: list[int]
    unknown_target: list[int]
    alignment: AlignmentStep | None = None
    replaced: dict[int, str] = dataclasses.field(default_factory=dict)
    picture: Picture | None = None
    heads: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    spells: bool = False
    languages: tuple[str, str] = ("", "")

    def directions(self) -> tuple[Direction, Direction]:
        """Return the direction in which the source and the target are read: "ltr" or "rtl"."""
        source, target = self.languages
        return direction(" ".join(self.source), source), direction(" ".join(self.target), target)

    def visible(self) -> np.ndarray:
        """Return `[target, source]`: whether each step's window contains each source token.

        Without a local window, every entry is True.
        """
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
    """Return the trace of a tokenised source and target, given the arrays of forced decoding."""
    (source_tokenizer, target_tokenizer), (source, target) = tokenizers, pair
    if isinstance(source_tokenizer, ArrayReader):
        positions = 0 if attention is None else np.shape(attention)[1]
        source_tokens, unknown_source = list(map(str, range(positions))), []
        picture = _picture(source_tokenizer, source, positions)
    else:
        before, after = ([source_tokenizer.names()[i] for i in x] for x in source_tokenizer.frame)
        source_tokens = [*before, *source_tokenizer.split(source), *after]
        unknown = _unknown_positions(source_tokenizer, source_tokenizer.encode(source))
        unknown_source = [len(before) + position for position in unknown]
        picture = None
    has_window = centres is not None and config.model.attention.window.startswith("local")
    return Trace(
        source=source_tokens,
        target=[*target_tokenizer.split(target), RESERVED[EOS]],
        log_probs=np.asarray(log_probs),
        attention=None if attention is None else np.asarray(attention),
        centres=None if centres is None else np.asarray(centres),
        radius=config.model.attention.radius if has_window else None,
        unknown_source=unknown_source,
        unknown_target=_unknown_positions(target_tokenizer, target_tokenizer.encode(target)),
        picture=picture,
        spells=config.model.speller != "none",
        languages=traits.written_languages(config),
    )


def with_hypothesis(
    trace: Trace,
    hypothesis: TokenHypothesis,
    source: str,
    postprocessor: Postprocessor,
    step: AlignmentStep | None,
) -> Trace:
    """Return a copy of `trace` that describes the model's own translation, `hypothesis`.

    Its target tokens are those that the search produced, which tokenising their text might not give
    again. `replaced` gets the words that the attention of the decoder `step` ("emit" or "read")
    would put in place of unknown ones.
    """
    target = postprocessor.tokenizers[1]
    if target.marks or target.by_line or isinstance(target, PieceTokenizer):
        names = target.names()
        trace = dataclasses.replace(trace, target=[names[i] for i in [*hypothesis.ids, EOS]])
    unknown = _unknown_positions(target, hypothesis.ids)
    words = postprocessor.replacements(hypothesis, source, step)
    replaced = {
        position: word.strip()
        for position in unknown
        if (word := words[position]) and position not in hypothesis.spelled
    }
    return dataclasses.replace(trace, unknown_target=unknown, replaced=replaced)


def _unknown_positions(tokenizer: WordTokenizer, ids: list[int]) -> list[int]:
    """Return the indices in `ids` of the unknown-word tokens, with or without an alignment mark."""
    return [position for position, token in enumerate(ids) if tokenizer.unmarked(token) == UNK]


def _picture(reader: ArrayReader, path: str, positions: int) -> Picture | None:
    """Return the picture of a recording or an image that the model read as this many `positions`.

    Return None if the file is gone or has changed its size, since a report can do without it.
    """
    try:
        if len(reader.array(path)) != positions:
            return None
        return Picture(reader.picture(path), reader.rows, positions * reader.seconds_per_position)
    except InputError:
        return None
