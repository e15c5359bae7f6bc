"""Explaining a run that diverged, from what it kept at that moment."""

import dataclasses
import enum
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmt.metrics.tables import TextTable, table_from_columns
from jaxmt.runtime.errors import InputError
from jaxmt.store.progress import ModuleHistory, ModuleValues
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.text.tokenizers.words import PAD, WordTokenizer

if TYPE_CHECKING:
    from jaxmt.models.network import Network, Weights

GROWTH = 10  # the least factor that counts as growth
SHOWN_LINES, SHOWN_MODULES = 5, 5

log = logging.getLogger(__name__)


class Evidence(enum.StrEnum):
    """What points to the module where a divergence began, from the strongest to the weakest."""

    WEIGHTS = "weights"  # Its weights grew first.
    GRADIENTS = "gradients"  # No weights grew, and its gradient grew first.
    OUTPUT = "output"  # Nothing grew, and its output is the first that is not finite.
    NONE = "none"


@dataclasses.dataclass(frozen=True)
class Origin:
    """The module where a divergence began, and how much grew there by which update."""

    evidence: Evidence
    module: str | None = None
    step: int | None = None
    factor: float | None = None  # None if the values are no longer finite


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
        origin, broken = self.origin, self.without_finite_gradient
        grew = f"grown {origin.factor:.3g} times" if origin.factor else "overflowed"
        if origin.evidence in (Evidence.WEIGHTS, Evidence.GRADIENTS):
            return (
                f"The growth began in {origin.module}, whose {origin.evidence} had {grew} by "
                f"update {origin.step}. Try a lower train.learning_rate or more train.warmup_steps."
            )
        text = f"No weights and no gradient had been growing before update {self.step}."
        if origin.evidence is Evidence.OUTPUT:
            return f"{text} On its batch, the first output that is not finite is {origin.module}'s."
        if broken:
            more = f" and {len(broken) - SHOWN_MODULES} more" * (len(broken) > SHOWN_MODULES)
            text += f" Its gradient is not finite in {', '.join(broken[:SHOWN_MODULES])}{more}."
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
        return [table_from_columns(title * bool(rows), columns, [self.explanation()] * explained)]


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


def find_origin(history: ModuleHistory) -> Origin:
    """Return the module whose weights grew first or, if none did, whose gradient grew first.

    Weights come first, since large weights in one module enlarge the gradients of the others.
    """
    steps, sizes = _as_table(history.weight_sizes)
    # A module that starts near zero must outgrow the usual size of the others.
    if found := _first_to_grow(steps, sizes, sizes[0], least=np.median(sizes[0])):
        return Origin(Evidence.WEIGHTS, history.modules[found[0]], *found[1:])
    # The last update is the one that broke, in every module at once.
    steps, norms = _as_table(history.gradient_norms[:-1])
    if len(steps) > 1:
        usual = np.median(norms[: len(steps) // 2], axis=0)
        if found := _first_to_grow(steps, norms, usual):
            return Origin(Evidence.GRADIENTS, history.modules[found[0]], *found[1:])
    return Origin(Evidence.NONE)


def _as_table(by_step: Sequence[ModuleValues]) -> tuple[list[int], np.ndarray]:
    """Return the steps and the values as `[step, module]`, with infinity for None."""
    values = np.array([row for _, row in by_step], float)
    return [step for step, _ in by_step], np.where(np.isnan(values), np.inf, values)


def _first_to_grow(
    steps: list[int], values: np.ndarray, usual: np.ndarray, least: float = 0.0
) -> tuple[int, int, float | None] | None:
    """Return the index of the module that was the first to exceed `GROWTH` times its `usual` value
    for good, that step, and its factor there. It must also exceed that many times `least`. A tie
    goes to the larger factor."""
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = np.where(usual > 0, values / usual, 1)
    is_above = (factors > GROWTH) & (values > GROWTH * least)
    stays_above = np.logical_and.accumulate(is_above[::-1])[::-1]
    if not stays_above.any():
        return None
    first = stays_above.any(axis=1).argmax()
    module = int(np.where(stays_above[first], factors[first], 0).argmax())
    factor = float(factors[first, module])
    return module, steps[first], factor if np.isfinite(factor) else None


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
        dataclasses.replace(divergence, origin=Origin(Evidence.OUTPUT, first))
        if first
        else divergence
    )
