"""Finding the module where a divergence began, from the figures that the run kept."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from jaxmt.store.progress import ModuleHistory, ModuleValues

GROWTH = 10  # the least factor that counts as growth


class Evidence(enum.StrEnum):
    """The kinds of evidence for where a divergence began, from the strongest to the weakest."""

    WEIGHTS = "weights"  # Its weights grew first.
    GRADIENTS = "gradients"  # No weights grew, and its gradient grew first.
    OUTPUT = "output"  # Nothing grew, and its output is the first that is not finite.
    NONE = "none"


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a divergence began. The growth came after update `since`, and by update `step`."""

    evidence: Evidence
    # There are several if they grew between the same two measurements. The first grew most.
    modules: list[str] = dataclasses.field(default_factory=list)
    since: int | None = None
    step: int | None = None
    factor: float | None = None  # of the first module, or None if its values are no longer finite


def find_origin(history: ModuleHistory) -> Origin:
    """Return the modules whose weights grew first or, if none did, whose gradients grew first.

    Weights come first, since large weights in one module enlarge the gradients of the others.
    """
    steps, sizes = _as_table(history.weight_sizes)
    # A module that starts near zero must outgrow the usual size of the others.
    sizes = np.where(sizes > GROWTH * np.median(sizes[0]), sizes, sizes[0])
    if origin := _first_to_grow(Evidence.WEIGHTS, history.modules, steps, sizes, sizes[0]):
        return origin
    # The last update is the one that broke, in every module at once.
    steps, norms = _as_table(history.gradient_norms[:-1])
    if len(steps) > 1:
        usual = np.median(norms[: len(steps) // 2], axis=0)
        origin = _first_to_grow(Evidence.GRADIENTS, history.modules, steps, norms, usual)
    return origin or Origin(Evidence.NONE)


def _as_table(by_step: Sequence[ModuleValues]) -> tuple[list[int], np.ndarray]:
    """Return the steps and the values as `[step, module]`, with infinity for None."""
    values = np.array([row for _, row in by_step], float)
    return [step for step, _ in by_step], np.where(np.isnan(values), np.inf, values)


def _first_to_grow(
    evidence: Evidence, modules: list[str], steps: list[int], values: np.ndarray, usual: np.ndarray
) -> Origin | None:
    """Return the modules that were the first to exceed `GROWTH` times their `usual` values for
    good, or None if none did. `values` is `[step, module]`."""
    usual = np.where(usual > 0, usual, np.median(usual))
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = np.where(usual > 0, values / usual, 1)
    stays_above = np.logical_and.accumulate(factors[::-1] > GROWTH)[::-1]
    if not stays_above.any():
        return None
    first = int(stays_above.any(axis=1).argmax())
    grown = sorted(np.flatnonzero(stays_above[first]), key=lambda module: -factors[first, module])
    factor = float(factors[first, grown[0]])
    return Origin(
        evidence,
        modules=[modules[module] for module in grown],
        since=steps[max(first - 1, 0)],
        step=steps[first],
        factor=factor if np.isfinite(factor) else None,
    )
