"""`LanguageModel`: a trained run or an ARPA file, opened for scoring and sampling."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmt.config.merging import convert
from jaxmt.config.schema import Config
from jaxmt.data.streams import Window
from jaxmt.inference.decoding import check_sampling
from jaxmt.inference.results import DIVERGED, Hypothesis, Scores
from jaxmt.models.ngrams import arpa
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.language import evaluation
from jaxmt.tasks.language.engine import LanguageEngine, NgramEngine, SamplingOptions
from jaxmt.tasks.opened import OpenedModel
from jaxmt.text import pretokenize
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import EOS, PAD, RESERVED, UNK, WordTokenizer

MAX_SAMPLE_LENGTH = 10_000
SAMPLES_PER_BATCH = 32


class LanguageModel(OpenedModel):
    """A neural or n-gram language model. `jaxmt.load` returns one.

    It comes from a run that has no encoder, or from an ARPA file. The methods take lists of lines
    as plain text, and tokenise them as the run's training data was tokenised. Log-probabilities are
    natural logarithms. Unusable input or options raise `InputError`.

    Attributes:
        step: The training step of the loaded checkpoint, or 0 for an ARPA file.
    """

    _engine: LanguageEngine

    def __init__(
        self, engine: LanguageEngine, weights: Any, step: int, run: RunFolder | None = None
    ) -> None:
        super().__init__(engine, weights, step, run)
        self._config, self._tokenizer = engine.network.config, engine.network.tokenizers[1]

    def score(self, lines: Iterable[str], *, independent: bool = False) -> Scores:
        """Return the log-probability of each line, and the lines' perplexity.

        A warning is logged if any tokens are outside the vocabulary, and so scored as `<unk>`.

        Args:
            lines: The text. A blank line is skipped, and its log-probability is 0.
            independent: Whether to score each line without the lines before it. By default a
                neural model reads the lines as one text. An n-gram model always starts afresh.
        """
        return self.scores_and_tokens(lines, independent)[0]

    def token_log_probs(
        self, lines: Iterable[str], *, independent: bool = False
    ) -> list[list[tuple[str, float]]]:
        """Return, for each line, `(token, log-probability)` for each token and for `</s>`.

        The arguments are those of `score`. A blank line gets an empty list.
        """
        return self.scores_and_tokens(lines, independent)[1]

    def unknown_places(self, lines: Iterable[str]) -> list[list[int]]:
        """Return, for each line, the positions of the tokens that are scored as `<unk>`.

        They are indices into the lists that `token_log_probs` returns.
        """
        encoded = map(self._tokenizer.encode, self._tokenized(lines))
        return [[position for position, token in enumerate(ids) if token == UNK] for ids in encoded]

    def heads(self, lines: Iterable[str]) -> list[dict[str, np.ndarray]]:
        """Return, for each line, a Transformer's attention weights by each layer's dotted name.

        An array is `[head, query, key]`. Query i is the step that predicts token i, and key j is
        the step that read the token before token j. Each line is read on its own, and must fit the
        model's context.
        """
        batch = self.batch(lines)
        by_layer = jax.device_get(jax.jit(self._network_without_noise.heads)(self._weights, batch))
        return [
            {name: weights[row, :, :length, :length].copy() for name, weights in by_layer.items()}
            for row, length in enumerate((batch.target != PAD).sum(axis=1))
        ]

    def batch(self, lines: Iterable[str]) -> Window:
        """Return the lines as a training batch, for `loss`, `gradients` and `activations`.

        The batch is a named tuple of ids that are padded with 0. `target` is `[line, position]`,
        with an end marker after each line, and `previous` holds the token that the model reads at
        each position. Each line is a row that starts without context.
        """
        return self._network_without_noise.window(self._tokenized(lines))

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
        """Return `count` random lines that begin with each prompt.

        A hypothesis's `text` is the whole line, and its `log_prob` is that of the continuation. A
        sample depends only on the seed, its prompt's number and its own number.

        Args:
            prompts: The beginnings of the lines. By default there is one, which is empty.
            count: The number of samples for each prompt.
            seed: The random seed.
            temperature: What the logits are divided by. Below 1, likely tokens become likelier.
            top_k: If above 0, each token is drawn from only this many of the likeliest.
            top_p: Each token is drawn from the fewest likeliest whose probabilities sum to this.
            max_length: The most tokens that may follow a prompt.
            first_line: The number of the first prompt. Set it when the prompts come in parts, to
                get the same samples as for all of them at once.
        """
        check_sampling(count, temperature, top_k, top_p)
        if not 1 <= max_length <= MAX_SAMPLE_LENGTH:
            raise InputError(f"the maximum length must be from 1 to {MAX_SAMPLE_LENGTH:,}")
        seed = convert("seed", seed)
        options = SamplingOptions(temperature, top_k, top_p, max_length)
        rows, lists = min(count, SAMPLES_PER_BATCH), []
        for number, prompt in enumerate(self._tokenized(prompts), first_line):
            samples = []
            for first in range(0, count, rows):
                seeds = np.array([(seed, number, first + row) for row in range(rows)])
                output = self._engine.sample(self._weights, prompt, seeds, options)
                for row in range(rows):
                    ids = output.tokens[row, 0, : output.lengths[row, 0]].tolist()
                    if not math.isfinite(log_prob := float(output.log_probs[row, 0])):
                        raise InputError(DIVERGED)
                    text = self._continued(prompt, ids)
                    samples.append(Hypothesis(text, log_prob, log_prob, len(ids) >= max_length))
            lists.append(samples[:count])
        return lists

    def scores_and_tokens(
        self, lines: Iterable[str], independent: bool
    ) -> tuple[Scores, list[list[tuple[str, float]]]]:
        """Return what `score` and `token_log_probs` give, from one pass. It is not public API.

        :meta private:
        """
        lines, stride = self._tokenized(lines), self._config.decode.stride
        by_line = evaluation.log_probs_by_line(
            self._engine, self._weights, lines, independent=independent, stride=stride
        )
        evaluation.warn_of_unknown_tokens(self._engine, lines, "The text")
        if any(np.isnan(log_probs).any() for log_probs in by_line):
            raise InputError(DIVERGED)
        tokens = []
        for line, log_probs in zip(lines, by_line, strict=True):
            names = [*self._tokenizer.split(line), RESERVED[EOS]]
            tokens.append(list(zip(names, log_probs.tolist(), strict=False)))  # [] if it is blank
        return evaluation.stream_scores(lines, by_line), tokens

    def candidate_log_probs(self, lines: Iterable[str]) -> list[float]:
        """Return each line's log-probability on its own, for reranking. It is not public API.

        Unlike in `score`, a blank line pays for its end marker, or it would beat every candidate.

        :meta private:
        """
        stream, stride = self._engine.stream(self._tokenized(lines)), self._config.decode.stride
        log_probs = self._engine.force_decode(self._weights, stream, True, stride)
        return [line.sum().item() for line in evaluation.split_by_line(stream, log_probs)]

    def _continued(self, prompt: str, ids: list[int]) -> str:
        """Return the prompt followed by the sampled `ids`, as detokenised text. Words of the prompt
        that are outside the vocabulary stay as they were written."""
        tokenizer, data = self._tokenizer, self._config.data
        replacements = [*tokenizer.surfaces(prompt), *[None] * len(ids)]
        text = tokenizer.decode(tokenizer.encode(prompt) + ids, replacements)
        return (
            pretokenize.moses_detokenize(text, data.target_lang)
            if data.tokenize == "moses"
            else text
        )

    def _tokenized(self, lines: Iterable[str]) -> list[str]:
        """Return the lines as a list, tokenised by Moses if the run's training text was."""
        if isinstance(lines, str):
            raise InputError("give a list of lines, not one string")
        data, lines = self._config.data, list(lines)
        if data.tokenize != "moses":
            return lines
        composes = self._tokenizer.casing.composes
        return pretokenize.moses_tokenize(lines, data.target_lang, data.split_hyphens, composes)


def open_arpa(path: Path, config: Config) -> LanguageModel:
    """Return the n-gram model in an ARPA file. The file has no settings, so `config` gives them."""
    words, model = arpa.read(Text.file(path))
    tokenizer = WordTokenizer(words)
    return LanguageModel(NgramEngine(config, (tokenizer, tokenizer)), model, step=0)
