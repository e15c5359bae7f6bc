"""The lines of a corpus that a model finds least likely, among which are the misaligned ones."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxmt.metrics.tables import TextTable, cells, table_from_columns

if TYPE_CHECKING:
    from jaxmt.tasks.probes import Probe


@dataclasses.dataclass(frozen=True)
class ScoredLine:
    """A pair, or a language model's line, as the model reads it."""

    line: int  # its number in the user's data, from 1
    loss: float  # the negative log-probability per token
    tokens: int
    source: str | None
    target: str


@dataclasses.dataclass(frozen=True)
class WorstLines:
    """The lines of some text that have the highest loss."""

    text: str  # says which lines were scored
    median_loss: float
    lines: list[ScoredLine]  # the worst first

    def tables(self) -> list[TextTable]:
        """Return the lines as a table."""
        lines = self.lines
        columns = {
            "Line": cells(x.line for x in lines),
            "Loss": cells((x.loss for x in lines), ".2f"),
            "Tokens": cells(x.tokens for x in lines),
            "Source": [x.source for x in lines if x.source is not None],
            "Target": [x.target for x in lines],
        }
        note = f"The loss is per token. Its median over {self.text} is {self.median_loss:.2f}."
        return [table_from_columns("The highest losses", columns, [note])]


def worst_lines(probe: "Probe", numbers: Sequence[int], count: int) -> WorstLines:
    """Return the `count` lines of the probe's text with the highest loss per token. `numbers` has
    each line's number."""
    scores, text = probe.scores(), probe.text
    losses = np.negative(scores.log_probs) / scores.line_tokens
    losses[np.isnan(losses)] = np.inf  # A line that breaks the model is the worst.
    lines = [
        ScoredLine(
            line=numbers[index],
            loss=float(losses[index]),
            tokens=scores.line_tokens[index],
            source=text.sources[index] if text.references else None,
            target=text.targets[index],
        )
        for index in np.argsort(-losses, kind="stable")[:count].tolist()
    ]
    return WorstLines(text.name, float(np.median(losses)), lines)
