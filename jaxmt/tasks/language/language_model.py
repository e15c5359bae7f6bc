"""A language model, opened for scoring and sampling."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmt.config.merging import convert
from jaxmt.config.schema import Config
from jaxmt.data.streams import Window
from jaxmt.inference.results import Hypothesis, Scores, check_sampling
from jaxmt.models.ngrams import arpa
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.language import perplexities
from jaxmt.tasks.language.counted import CountEngine, CountNetwork
from jaxmt.tasks.language.lm_sampling import SamplingOptions
from jaxmt.tasks.opened import Opened
from jaxmt.text import moses
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import EOS, PAD, RESERVED, UNK, WordTokenizer

MAX_LENGTH = 10_000
SAMPLES_AT_ONCE = 32


class LanguageModel(Opened):
    """What `load` returns for a run with no encoder, or for an ARPA file."""

    def __init__(self, engine: perplexities.LanguageEngine, weights: Any, step: int) -> None:
        self._engine, self._weights, self.step = engine, weights, step
        self._config, self._tokenizer = engine.network.config, engine.network.tokenizers[1]

    def score(self, lines: Iterable[str], *, independent: bool = False) -> Scores:
        """The log-probability of each line, and their perplexity. A neural model reads them as one
        text, unless they are `independent`. A blank line is skipped, and gets 0."""
        return self._scored(lines, independent)[0]

    def token_log_probs(
        self, lines: Iterable[str], *, independent: bool = False
    ) -> list[list[tuple[str, float]]]:
        """As `score`, for each token of each line and for its end."""
        return self._scored(lines, independent)[1]

    def batch(self, lines: Iterable[str]) -> Window:
        """The lines as training gives text to the model, each in a row that starts afresh."""
        return self._steady.window(self._tokenized(lines))

    def unknown_places(self, lines: Iterable[str]) -> list[list[int]]:
        """For each line, the places of the tokens that are scored as <unk>."""
        encoded = map(self._tokenizer.encode, self._tokenized(lines))
        return [[place for place, index in enumerate(ids) if index == UNK] for ids in encoded]

    def heads(self, lines: Iterable[str]) -> list[dict[str, np.ndarray]]:
        """For each line on its own, every attention layer's [head, query, key], by its dotted name.
        A query predicts a token, and a key has read the one before it."""
        batch = self.batch(lines)
        found = jax.device_get(jax.jit(self._steady.heads)(self._weights, batch))
        return [
            {name: x[row, :, :length, :length].copy() for name, x in found.items()}
            for row, length in enumerate((batch.target != PAD).sum(axis=1))
        ]

    def _scored(
        self, lines: Iterable[str], independent: bool
    ) -> tuple[Scores, list[list[tuple[str, float]]]]:
        lines, stride = self._tokenized(lines), self._config.decode.stride
        found = perplexities.by_line(self._engine, self._weights, lines, independent, stride)
        perplexities.warn_of_unknowns(self._engine, lines, "The text")
        if any(np.isnan(own).any() for own in found):
            raise InputError("the model's probabilities are not finite: it has diverged")
        tokens = [
            list(zip([*self._tokenizer.split(line), RESERVED[EOS]], own.tolist(), strict=False))
            for line, own in zip(lines, found, strict=True)
        ]
        return perplexities.totals(lines, found), tokens

    def _candidates(self, lines: Iterable[str]) -> list[float]:
        """For reranking, in which a blank line too must pay for its end."""
        stream = self._engine.stream(self._tokenized(lines))
        found = self._engine.force_decode(self._weights, stream, True, self._config.decode.stride)
        return [own.sum().item() for own in perplexities.split(stream, found)]

    def sample(
        self,
        prompts: Iterable[str] = ("",),
        count: int = 1,
        *,
        seed: int = 1,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        max_length: int = 100,
        first_line: int = 0,
    ) -> list[list[Hypothesis]]:
        """`count` lines that begin with each prompt, with at most `max_length` further tokens. Each
        follows from the seed, its prompt's number (counted from `first_line`) and its own."""
        check_sampling(count, temperature, top_k, top_p)
        if not 1 <= max_length <= MAX_LENGTH:
            raise InputError(f"the maximum length must be from 1 to {MAX_LENGTH:,}")
        seed, options = (
            convert("seed", seed),
            SamplingOptions(temperature, top_k, top_p, max_length),
        )
        rows, lists = min(count, SAMPLES_AT_ONCE), []
        for number, prompt in enumerate(self._tokenized(prompts), first_line):
            drawn: list[Hypothesis] = []
            while len(drawn) < count:
                draws = np.array([(seed, number, len(drawn) + row) for row in range(rows)])
                found = self._engine.sample(self._weights, prompt, draws, options)
                columns = (x[:, 0].tolist() for x in (found.tokens, found.lengths, found.log_probs))
                each = zip(*columns, strict=True)
                drawn += [self._line(prompt, x[:n], p, n >= max_length) for x, n, p in each]
            lists.append(drawn[:count])
        return lists

    def _line(
        self, prompt: str, ids: list[int], log_prob: float, reached_limit: bool
    ) -> Hypothesis:
        """The prompt keeps its unknown words."""
        if not math.isfinite(log_prob):
            raise InputError("the model's probabilities are not finite: it has diverged")
        tokenizer, data = self._tokenizer, self._config.data
        kept = [*tokenizer.surfaces(prompt), *[None] * len(ids)]
        text = tokenizer.decode(tokenizer.encode(prompt) + ids, kept)
        if data.tokenize == "moses":
            text = moses.detokenize(text, data.target_lang)
        return Hypothesis(text, log_prob, log_prob, reached_limit)

    def _tokenized(self, lines: Iterable[str]) -> list[str]:
        if isinstance(lines, str):
            raise InputError("give a list of lines, not one string")
        data, lines = self._config.data, list(lines)
        if data.tokenize != "moses":
            return lines
        composes = self._tokenizer.casing.composes
        return moses.tokenize(lines, data.target_lang, data.split_hyphens, composes)


def from_arpa(path: Path, config: Config) -> LanguageModel:
    words, model = arpa.read(Text.file(path))
    return LanguageModel(CountEngine(CountNetwork(config, (WordTokenizer(words),) * 2)), model, 0)
