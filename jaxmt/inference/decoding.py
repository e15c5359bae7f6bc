"""Preparing a call to a compiled decoder: its options, its input lines and their batches.

A program is compiled once for each set of options and each shape of batch, so both are kept few.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxmt.data.batches import Batch, make_batch
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import check_lengths

# Batches are padded to this width or a doubling of it, so ordinary sentences compile one shape.
BASE_WIDTH = 48
MAX_SAMPLES = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """The options that beam search and sampling share. Lengths count token ids."""

    min_length: int = 0
    no_repeat_ngram: int = 0
    # How many ids the tokenizer puts before and after a source's text, such as T5's task prefix.
    frame: tuple[int, int] = (0, 0)


@dataclasses.dataclass(frozen=True)
class SearchOptions(DecodingOptions):
    """The options that a beam search is compiled for."""

    beam_size: int
    nbest: int
    length_penalty: float
    coverage_penalty: float
    max_length_ratio: float
    max_length_extra: int
    peaks: bool = True  # whether to record the source position that each step attends to most


@dataclasses.dataclass(frozen=True)
class SamplingOptions(DecodingOptions):
    """The options that a sampler of translations is compiled for."""

    max_length_ratio: float
    max_length_extra: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    epsilon: float = 0.0  # tokens with a lower probability than this are never drawn


def check_sampling(count: int, temperature: float, top_k: int, top_p: float) -> None:
    """Refuse a number of samples, or a sampling option, that is outside its range."""
    for name, is_valid, bounds in (
        ("count", 1 <= count <= MAX_SAMPLES, f"from 1 to {MAX_SAMPLES:,}"),
        ("temperature", 1e-3 <= temperature <= 1e3, "from 0.001 to 1000 (top-k 1 is greedy)"),
        ("top-k", top_k >= 0, "at least 0, which keeps every word"),
        ("top-p", 0 < top_p <= 1, "above 0 and at most 1"),
    ):
        if not is_valid:
            raise InputError(f"the {name} must be {bounds}")


def checked_lines(lines: Iterable[str], name: str) -> list[str]:
    """Return a user's lines as a list, refusing a bare string and any line that is too long.

    `name` says in an error what the lines are, such as "the sources".
    """
    if isinstance(lines, str):
        raise InputError(f"{name} must be a list of lines, not one string")
    lines = list(map(os.fspath, lines))  # a recording or an image may be given as a Path
    check_lengths(lines, name)
    return lines


class BatchPlan(NamedTuple):
    """The items that go into one batch, and the shape that the batch is padded to."""

    indices: list[int]
    rows: int
    width: int


def batches_by_length(
    lengths: Sequence[int], batch_size: int, base_width: int = BASE_WIDTH
) -> Iterator[BatchPlan]:
    """Group items of similar length into batches, shortest first. Empty items are left out.

    A batch of `base_width` has up to `batch_size` rows. Each doubling of the width halves that
    number, so that memory stays bounded. If only a few items have some width, their batch is padded
    to the next power of two rows, rather than to its full size.
    """
    nonempty = (index for index, length in enumerate(lengths) if length)
    order = sorted(nonempty, key=lengths.__getitem__)
    for width, group in itertools.groupby(order, lambda i: padded_width(lengths[i], base_width)):
        indices = list(group)
        rows = max(1, min(batch_size // (width // base_width), next_power_of_two(len(indices))))
        for start in range(0, len(indices), rows):
            yield BatchPlan(indices[start : start + rows], rows, width)


def pair_batch(
    sources: Sequence[Any], targets: Sequence[Any], plan: BatchPlan, depths: tuple[int, int]
) -> Batch:
    """Return the pairs at `plan.indices` as a batch, with both sides padded to the plan's shape.

    `sources` and `targets` hold ids. `depths` has the source and the target tokenizer's `depth`,
    which is 0 unless each id comes with further values, such as its spelling.
    """
    chosen = [sources[i] for i in plan.indices], [targets[i] for i in plan.indices]
    return make_batch(*chosen, plan.rows, (plan.width, plan.width), depths)


def padded_width(length: int, base_width: int = BASE_WIDTH) -> int:
    """Return `base_width`, doubled as often as it takes to hold `length` tokens."""
    return base_width << ((length - 1) // base_width).bit_length()


def next_power_of_two(count: int) -> int:
    """Return the smallest power of two that is at least `count`, which must be positive."""
    return 1 << (count - 1).bit_length()
