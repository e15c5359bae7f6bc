"""Asking a user's train.pair_weights how often each pair is to be drawn in an epoch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.data.batches import PairWeights
from jaxmt.runtime.errors import InputError

_SLOT = "train.pair_weights"


def pair_weights(
    config: Config,
    lengths: Sequence[np.ndarray],
    index: np.ndarray,
    read_lines: Callable[[np.ndarray], list[list[str]]],
) -> PairWeights:
    """Return the user's train.pair_weights as a function of the epoch, with its results checked.

    `lengths` has the sources' and the targets' numbers of ids, and `index` each pair's line in the
    training data. `read_lines` gives the sources and the targets of the pairs at some positions. It
    is called only if the user's function asks for text.
    """
    name = config.train.pair_weights.removeprefix(PLUGIN)
    offered: dict[str, Any] = {"index": index}
    offered["source_lengths"], offered["target_lengths"] = lengths
    needs_text = {"sources", "targets"} & set(plugins.arguments_of(config, _SLOT))
    texts = read_lines(np.arange(len(index))) if needs_text else ([], [])
    offered["sources"], offered["targets"] = texts

    def weights(epoch: int) -> np.ndarray:
        # Each call gets its own copies, so that an edit cannot make a resumed run differ.
        given = {key: values.copy() for key, values in offered.items()}
        with plugins.running_part(config, _SLOT):
            found = np.asarray(
                plugins.make(config, _SLOT, epoch=epoch, seed=config.seed, **given), float
            )
        if found.shape != index.shape:
            raise InputError(
                f"{name} must return a weight for each of the {len(index):,} pairs that are "
                f"trained on, not an array of {list(found.shape)}; weights[index] picks those from "
                "an array with one for each line"
            )
        if not (np.isfinite(found).all() and found.min() >= 0 and found.max() > 0):
            raise InputError(
                f"{name} must return finite weights that are at least 0 and not all 0, and in "
                f"epoch {epoch} they go from {found.min():g} to {found.max():g}"
            )
        return found

    return weights
