"""Explaining a run that diverged, from what it kept at that moment."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmt.inspection.origin import Evidence, Origin, find_origin
from jaxmt.metrics.tables import TextTable, table_from_columns
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.text.tokenizers.words import PAD, WordTokenizer

if TYPE_CHECKING:
    from jaxmt.models.network import Network, Weights

SHOWN_LINES, SHOWN_MODULES = 5, 5

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class BatchLine:
    """One row of the batch that broke a run."""

    line: int | None  # in the training data, from 1. A language model's rows have no line.
    source: str | None  # as the model read it, or None if it is not text
    target: str


@dataclasses.dataclass(frozen=True)
class Divergence:
    """Where and how a run diverged."""

    step: int
    origin: Origin
    without_finite_gradient: list[str]  # the modules, in the last update
    batch: list[BatchLine]  # empty if the run was found broken at a checkpoint

    def explanation(self) -> str:
        """Return a few sentences on where the divergence began."""
        origin = self.origin
        if origin.evidence in (Evidence.WEIGHTS, Evidence.GRADIENTS):
            advice = "Try a lower train.learning_rate or more train.warmup_steps."
            return f"{_describe_growth(origin)} {advice}"
        text = f"No weights and no gradient grew tenfold in the updates just before {self.step}."
        if origin.evidence is Evidence.OUTPUT:
            first = origin.modules[0]
            return f"{text} On its batch, the first output that is not finite is {first}'s."
        if self.without_finite_gradient:
            text += f" Its gradient is not finite in {_listed(self.without_finite_gradient)}."
        return text

    def tables(self, explained: bool = True) -> list[TextTable]:
        """Return a table of the batch's first rows, with the explanation if it is `explained`."""
        rows = self.batch[:SHOWN_LINES]
        columns = {
            "Line": [str(x.line) for x in rows if x.line],
            "Source": [x.source for x in rows if x.source is not None],
            "Target": [x.target for x in rows],
        }
        title = f"The batch of update {self.step}: {len(rows)} of {len(self.batch)} rows"
        notes = [self.explanation()] if explained else []
        return [table_from_columns(title if rows else "", columns, notes)]


def _describe_growth(origin: Origin) -> str:
    """Return a sentence or two on which modules grew first, and by how much."""
    first, *others = origin.modules
    grown = f"grown {origin.factor:.3g} times" if origin.factor else "overflowed"
    if not others:
        return (
            f"The growth began in {first}, whose {origin.evidence} had {grown} by update "
            f"{origin.step}."
        )
    grew = f"the {origin.evidence} of {_listed(origin.modules)} grew over tenfold"
    most = f"Those of {first} had {grown}."
    if origin.step == (origin.since or 0) + 1:
        return f"In update {origin.step}, {grew} at once. {most}"
    return (
        f"Between updates {origin.since} and {origin.step}, {grew}. {most} With a lower "
        "train.log_every, a repeated run would show which grew first."
    )


def _listed(modules: Sequence[str]) -> str:
    """Return the first few names, and the number of the others."""
    shown, hidden = ", ".join(modules[:SHOWN_MODULES]), len(modules) - SHOWN_MODULES
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def read_divergence(run: RunFolder) -> Divergence | None:
    """Return what the run kept of its divergence, or None, without loading a model."""
    if (step := run.checkpoints.diverged_step()) is None:
        return None
    try:
        history, batch = run.checkpoints.read_diverged()
    except InputError as error:  # The run's other views do not need these files.
        log.warning("The divergence cannot be explained: %s", error)
        return None
    last = dict(history.gradient_norms).get(step, [])
    broken = [name for name, norm in zip(history.modules, last, strict=False) if norm is None]
    return Divergence(step, find_origin(history), broken, _lines_of(batch, run) if batch else [])


def _lines_of(batch: Mapping[str, np.ndarray], run: RunFolder) -> list[BatchLine]:
    """Return the real rows of a stored batch as tokens."""
    config, (source, target) = run.config(), run.tokenizers()
    reads_text = "source" in batch and not traits.sources_are_files(config)

    def tokens(tokenizer: WordTokenizer, row: np.ndarray) -> str:
        ids, names = row if row.ndim == 1 else row[:, 0], tokenizer.names()
        return " ".join(names[x] for x in ids.tolist() if x != PAD and x < len(names))

    return [
        BatchLine(
            line=int(batch["index"][row]) + 1 if "index" in batch else None,
            source=tokens(source, batch["source"][row]) if reads_text else None,
            target=tokens(target, ids),
        )
        for row, ids in enumerate(batch["target"])
        if ids.any()
    ]


def with_first_broken_output(
    divergence: Divergence, run: RunFolder, network: "Network", weights: "Weights"
) -> Divergence:
    """Run the kept `weights` on the kept batch, and name the first module whose output is not
    finite, if there is one."""
    import jax

    from jaxmt.data.batches import Batch
    from jaxmt.data.streams import Window
    from jaxmt.models.recording import record

    def is_finite(module: Any, arguments: tuple, result: Any) -> Any:
        # An attention score may be minus infinity on purpose.
        is_broken = (jax.numpy.isnan(x) | (x == np.inf) for x in jax.tree.leaves(result))
        return ~jax.numpy.array([x.any() for x in is_broken], bool).any()

    arrays = run.checkpoints.read_diverged()[1]
    assert arrays
    batch = (Batch if "source" in arrays else Window)(**arrays)
    calls = record(network, weights, batch, lambda *_: is_finite)
    first = next((name for name, is_sound in calls if not is_sound), None)
    return (
        dataclasses.replace(divergence, origin=Origin(Evidence.OUTPUT, [first]))
        if first
        else divergence
    )
