"""What a Transformer's stack is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxmt.nn.attention.normalizers import Normalizer
from jaxmt.nn.attention.scores import Score
from jaxmt.nn.attention.windows import Window


class Weighting(NamedTuple):
    """Makers of a user's parts, in place of the scaled dot product and the softmax."""

    score: Callable[[int], Score] | None = None  # given a head's size; a layer's heads share it
    normalizer: Callable[[], Normalizer] | None = None


class Shape(NamedTuple):
    """docs/config.md has these under model.transformer. Here no size is 0."""

    size: int
    heads: int
    key_value_heads: int
    head_size: int
    feedforward_size: int
    activation: str
    norm: str
    norm_epsilon: float
    pre_norm: bool
    query_key_norm: bool
    scale: bool
    bias: bool
    feedforward_bias: bool
    attention_dropout: float
    activation_dropout: float
    sliding_window: int
    self_weighting: Weighting
    source_weighting: Weighting
    source_window: Callable[[], Window] | None  # None is the whole source
    positions: Callable[[bool], Any] | None  # given whether the stack is causal
    own_positions: bool  # whether they are a user's
