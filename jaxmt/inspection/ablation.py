"""What a model loses when one of its heads or blocks is switched off."""

import dataclasses
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxmt.inspection import part_names
from jaxmt.metrics.sentence_bleu import bleu_of_each, resampled_by_seed
from jaxmt.metrics.tables import HUGE, NOTHING, TextTable, interval, signed, table_from_columns
from jaxmt.metrics.translation import MAX_LOSS
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure
    from jaxmt.tasks.probes import Probe

FEW_LINES = 30  # A bootstrap over fewer understates the uncertainty.

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ScoreChange:
    """How much worse a score gets, with its 95% interval over resamples of the sentences."""

    value: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class AblatedPart:
    """One head or block, and what switching it off costs."""

    module: str  # its dotted name
    head: int | None  # from 0, or None for the whole block
    perplexity_gained: ScoreChange
    bleu_lost: ScoreChange | None  # None if the model does not translate

    @property
    def cost(self) -> float:
        """The BLEU lost or, for a model that does not translate, the perplexity gained."""
        return (self.bleu_lost or self.perplexity_gained).value


@dataclasses.dataclass(frozen=True)
class Ablation:
    """The scores of the whole model on some text, and what each part contributes to them."""

    text: str  # says which sentences were used
    lines: int
    perplexity: float
    bleu: float | None
    parts: list[AblatedPart]  # in the order of the model

    def tables(self) -> list[TextTable]:
        """Return the parts as a table, with those that matter most first."""
        parts = sorted(self.parts, key=lambda part: -part.cost)
        columns = {"Switched off": [part_names.title(x.module, x.head) for x in parts]}
        for name, short, style, values in (
            ("BLEU lost", "BLEU", ".1f", [x.bleu_lost for x in parts]),
            ("Perplexity gained", "perplexity", ".2f", [x.perplexity_gained for x in parts]),
        ):
            columns[name] = [_cell(x.value, style) if x else NOTHING for x in values]
            columns[f"95% interval ({short})"] = [
                interval(x.low, x.high, style) if x and x.high < HUGE else NOTHING for x in values
            ]
        bleu = "" if self.bleu is None else f"BLEU {self.bleu:.1f} and "
        notes = [
            f"On {self.text}, the whole model has {bleu}perplexity {self.perplexity:.4g}.",
            "Each part is switched off on its own, without retraining. The intervals allow for the "
            "choice of sentences, but not for other seeds or for the number of parts.",
        ]
        if self.lines < FEW_LINES:
            notes.append(f"With under {FEW_LINES} lines, the intervals are too narrow to trust.")
        return [table_from_columns("What each part is good for", columns, notes)]

    def plot(self) -> "Figure":
        """Draw the BLEU lost, or else the perplexity gained, as a map of layers by heads."""
        from jaxmt.inspection.plots.parts import layers_by_heads

        label = "Perplexity gained" if self.bleu is None else "BLEU lost"
        return layers_by_heads({(x.module, x.head): x.cost for x in self.parts}, label)


def _cell(value: float, style: str) -> str:
    return signed(value, style) if value < HUGE else f"{value:+.1e}"


class _Counts(NamedTuple):
    """The sums from which a model's scores follow, for each sentence."""

    losses: np.ndarray  # [sentence, 2]: the negative log-probability, and the tokens
    bleu: np.ndarray | None  # [sentence, 10]


def ablate(probe: "Probe") -> Ablation:
    """Score the probe's text with each head and each block switched off in turn."""
    from jaxmt.nn.switches import add_switches

    model = probe.network.model(probe.weights)
    if not (switches := add_switches(model)):
        raise InputError("this model has no attention and no Transformer block to switch off")
    probe = probe.with_model(model)  # This is the only structure that is compiled.
    whole, parts = _measure(probe), []
    settings = [
        (module, head)
        for module in sorted(switches, key=part_names.place)
        for head in (*range(len(switches[module].heads_on[...])), None)
    ]
    log.info("Switching off each part in turn (%d in all), on %s", len(settings), probe.text.name)
    for module, head in tqdm(settings, unit="part", disable=None, leave=False):
        switch = switches[module].is_on if head is None else switches[module].heads_on
        switch[... if head is None else head] = 0
        without = _measure(probe.with_model(model))
        switch[...] = np.ones(switch.shape, np.float32)
        gained, lost = _difference(without.losses, whole.losses, _perplexity), None
        if whole.bleu is not None and without.bleu is not None:
            lost = _difference(whole.bleu, without.bleu, bleu_of_each)
        parts.append(AblatedPart(module, head, gained, lost))
    bleu = None if whole.bleu is None else float(bleu_of_each(whole.bleu.sum(axis=0)))
    perplexity = float(_perplexity(whole.losses.sum(axis=0)))
    return Ablation(probe.text.name, len(whole.losses), perplexity, bleu, parts)


def _measure(probe: "Probe") -> _Counts:
    from jaxmt.tasks.probes import TranslationProbe

    scores = probe.scores()
    losses = np.column_stack([np.negative(scores.log_probs), scores.line_tokens])
    if not (isinstance(probe, TranslationProbe) and traits.translates(probe.config)):
        return _Counts(losses, None)
    return _Counts(losses, np.array(probe.outputs().bleu_counts))


def _perplexity(sums: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(sums[..., 0] / sums[..., 1], MAX_LOSS))


def _difference(first: np.ndarray, second: np.ndarray, score_of: Callable) -> ScoreChange:
    """Return the score of the `first` counts minus that of the `second`, with a paired bootstrap
    interval. `score_of` turns sums of counts into scores."""
    both = np.stack([first, second])
    resampled = resampled_by_seed(both, score_of)
    low, high = np.percentile(resampled[:, 0] - resampled[:, 1], [2.5, 97.5]).tolist()
    return ScoreChange(float(np.subtract(*score_of(both.sum(axis=1)))), low, high)
