"""Running a user's task on lines of text: for its scores, and as the model that `load` returns."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Array

from jaxmt.config.schema import Config
from jaxmt.data.batches import Batch
from jaxmt.data.splits import Split
from jaxmt.inference.decoding import batches_by_length, checked_lines, pair_batch
from jaxmt.metrics.metric import ranking_statistics, values_of
from jaxmt.metrics.preparation import prepare
from jaxmt.metrics.translation import perplexity
from jaxmt.models.network import Weights
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import Evaluation, ScoredSentences, SplitScores
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import scoring
from jaxmt.tasks.opened import OpenedModel
from jaxmt.tasks.plugin.network import PluginNetwork
from jaxmt.text.tokenizers.words import UNK

ROUNDING_ERROR = 1e-3  # how far below zero float32 arithmetic may take a loss

log = logging.getLogger(__name__)


class PluginEngine:
    """A user's compiled `loss` and `predict`, behind methods that take lines of text."""

    def __init__(self, network: PluginNetwork, devices: Devices) -> None:
        self.network, self.devices = network, devices

        def losses(weights: Weights, batch: Batch) -> Array:
            return network.row_losses(network.model(weights), batch)

        def predict(weights: Weights, batch: Batch) -> Array:
            return network.predict(network.model(weights), batch)

        deterministic = network.config.train.deterministic
        self._losses = devices.compile_rows(network.for_scoring(losses), deterministic)
        self._predict = devices.compile_rows(network.for_scoring(predict), deterministic)

    def perplexity(self, weights: Weights, split: Split) -> tuple[float, int]:
        """Return the split's perplexity per target token, and the number of those tokens."""
        losses, tokens = [], 0
        for indices, batch in self._batches(split.sources, split.targets):
            losses += self._losses(weights, batch).tolist()
            tokens += int(np.count_nonzero(batch.target)) - len(indices)  # without end markers
        if min(losses, default=0) < -ROUNDING_ERROR:
            raise InputError(
                "a task's loss was negative, so it is no negative log-probability: make `loss` "
                "return -log p(target | source) for each pair"
            )
        return perplexity(-math.fsum(losses), tokens or 1), tokens

    def predict(self, weights: Weights, lines: Sequence[str]) -> list[str]:
        """Return the model's output for each line. A blank line's is blank."""
        outputs, target = [""] * len(lines), self.network.tokenizers[1]
        for indices, batch in self._batches(lines, [""] * len(lines)):
            ids = np.asarray(self._predict(weights, batch))
            if ids.min() < 0 or ids.max() >= len(target):
                raise InputError(f"a task's predict must give ids from 0 to {len(target) - 1}")
            for index, row in zip(indices, ids, strict=False):
                outputs[index] = target.decode(np.trim_zeros(row, "b").tolist())
        return outputs

    def _batches(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> Iterator[tuple[list[int], Batch]]:
        """Encode the pairs, and yield `(indices of the pairs, padded batch)`, grouped by length. A
        pair with a blank source is left out."""
        source_tokenizer, target_tokenizer = self.network.tokenizers
        source_ids = [source_tokenizer.array(line) for line in sources]
        target_ids = [target_tokenizer.array(line) for line in targets]
        lengths = [
            max(len(source), len(target) + 1) if len(source) else 0
            for source, target in zip(source_ids, target_ids, strict=True)
        ]
        depths = source_tokenizer.depth, 0
        for plan in batches_by_length(lengths, self.network.config.decode.batch_size):
            yield plan.indices, pair_batch(source_ids, target_ids, plan, depths)


def dev_scores(engine: PluginEngine, weights: Weights, dev: Split) -> dict[str, float]:
    """Return the dev "perplexity" and, if that is finite, the main "score" of decode.metric."""
    scores = {"perplexity": engine.perplexity(weights, dev)[0]}
    if math.isfinite(scores["perplexity"]):
        outputs = engine.predict(weights, dev.sources)
        scores["score"] = scoring.main_score(
            engine.network.config, outputs, dev.targets, dev.sources
        )
    return scores


def evaluate(
    engine: PluginEngine,
    weights: Weights,
    config: Config,
    splits: Mapping[str, Split],
    run: RunFolder,
    evaluation: str = "",
) -> Evaluation:
    """Return the scores of every split, and save the splits' outputs in the run.

    `evaluation` is the name of a `sweep evaluate`, whose files get a subfolder, or "" for the run's
    own result.
    """
    all_scores, target = {}, engine.network.tokenizers[1]
    for name, split in splits.items():
        outputs = engine.predict(weights, split.sources)
        run.write_hypotheses(name, outputs, evaluation)
        if unknown := sum(target.encode(line).count(UNK) for line in split.targets):
            log.warning("The %s targets have %d tokens that are scored as <unk>", name, unknown)
        per_token, tokens = engine.perplexity(weights, split)
        scores = scoring.run_scores(config, outputs, split.targets, split.sources)
        sentences = ScoredSentences(
            split.sources, split.targets, outputs, statistics=ranking_statistics(scores)
        )
        run.write_sentences(name, sentences, evaluation)
        all_scores[name] = SplitScores(
            data=split.identity().record(),
            perplexity=per_token,
            tokens=tokens,
            word_perplexity=per_token,  # a plugin task's tokens are whole words
            scores=values_of(scores),
            normalization=prepare(outputs, [split.targets]).normalization,
        )
    return Evaluation(
        splits=all_scores,
        decode={"metric": config.decode.metric},
        lower_is_better=scoring.lower_is_better(config),
    )


class PluginModel(OpenedModel):
    """The trained model of a task that a `PluginTask` defines. `jaxmt.load` returns one.

    The plugin's file must be given to `load`, since a run folder does not hold its code.

    Attributes:
        step: The training step of the loaded checkpoint.
    """

    _engine: PluginEngine

    def predict(self, lines: Iterable[str]) -> list[str]:
        """Return the output of the task's `predict` for each line, as text.

        Each line is a source as the task's `read` gives it. A blank line's output is blank.
        """
        return self._engine.predict(self._weights, checked_lines(lines, "the input"))

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """Return the pairs as a training batch, for `loss`, `gradients` and `activations`.

        The batch is a named tuple. Its `source` and `target` are ids as the task's `loss` gets
        them: `[pair, width]`, padded with 0 to one width. No source may be blank.
        """
        sides = checked_lines(sources, "the sources"), checked_lines(targets, "the targets")
        return self._engine.network.batch(*sides)
