"""Windows: which source positions a step may attend to (Luong et al. 2015, §3.2).

Steps and positions count from 0, in original word order, whichever way the encoder read.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.attention.scores import Query
from jaxmt.nn.layers import GLOROT, expect, linear

Counts = Int[Array, " batch"]

# Gathering a window costs more than masking until the source is this many windows wide.
GATHER_FROM = 4


class Focus(NamedTuple):
    """The source positions that a window selects at one step, and their prior weights."""

    positions: Int[Array, "batch window"] | None  # None stands for every position, in order
    visible: Bool[Array, "batch window"]
    prior: Float[Array, "batch window"] | float  # multiplies the weights after the softmax
    centre: Float[Array, " batch"] | None  # p_t

    def spread(self, batch: int, width: int) -> "Focus":
        """Return the same focus with `visible` and `prior` laid out over all `width` source
        positions, instead of only the window's. A prior that is the number 1 stays a number."""
        positions = self.positions
        window = width if positions is None else positions.shape[1]
        expect(self.visible, "a window's `visible`", batch=batch, window=window)
        is_flat = isinstance(self.prior, int | float) and self.prior == 1
        visible, prior = self.visible, jnp.where(self.visible, self.prior, 0.0)
        if positions is not None:
            at = jnp.arange(batch)[:, None], positions
            visible = jnp.zeros((batch, width), bool).at[at].max(visible)
            prior = jnp.zeros((batch, width)).at[at].add(prior)
        return Focus(None, visible, 1.0 if is_flat else prior, self.centre)


class Window(Protocol):
    """Selects the source positions for one step, given each source's length and the padded
    `width`."""

    def __call__(self, query: Query, step: Counts, lengths: Counts, width: int) -> Focus:
        """Return the source positions that the decoder state `query` may attend to at target
        position `step`."""
        ...


class Global(nnx.Module):
    """The whole source."""

    def __call__(self, query: Query, step: Counts, lengths: Counts, width: int) -> Focus:
        """Make every source word visible, but not the padding up to `width`."""
        return Focus(None, jnp.arange(width) < lengths[:, None], 1.0, None)


class Monotonic(nnx.Module):
    """local-m: p_t = t, held at the last word once the target outruns the source."""

    def __init__(self, *, radius: int) -> None:
        """The window reaches `radius` words to each side of its centre."""
        self.radius = radius

    def __call__(self, query: Query, step: Counts, lengths: Counts, width: int) -> Focus:
        """Return the window around source position `step`, or around the last word if the source is
        shorter."""
        centre = jnp.minimum(step, lengths - 1).astype(query.dtype)
        return _around(centre, self.radius, lengths, width, gaussian=False)


class Predictive(nnx.Module):
    """local-p: p_t = S·σ(v_pᵀ tanh(W_p h_t)), with a prior of exp(-(s - p_t)² / (2 (D/2)²)).

    The prior is the only path by which gradients reach W_p and v_p.

    Early updates can push the sigmoid so far that p_t sticks at one end of the source, where it has
    no gradient. `scale_centre` prevents that: v_p is then the stored vector divided by √size, so it
    moves more slowly, and it starts at zero, so p_t starts in the middle.
    """

    def __init__(
        self, size: int, *, radius: int, gaussian: bool, scale_centre: bool, rngs: nnx.Rngs
    ) -> None:
        """The window reaches `radius` words to each side of its centre. With `gaussian`, attention
        weights fall with the distance from the centre."""
        self.radius = radius
        self.gaussian = gaussian
        self.factor = size**-0.5 if scale_centre else 1.0
        self.project = linear(size, size, rngs=rngs)
        start = nnx.initializers.zeros if scale_centre else GLOROT
        self.vector = nnx.Linear(size, 1, use_bias=False, kernel_init=start, rngs=rngs)

    def __call__(self, query: Query, step: Counts, lengths: Counts, width: int) -> Focus:
        """Return the window around the source position that is predicted from the decoder state
        `query`."""
        logit = self.vector(jnp.tanh(self.project(query)))[:, 0] * self.factor
        centre = lengths * jax.nn.sigmoid(logit)
        return _around(centre, self.radius, lengths, width, gaussian=self.gaussian)


def _around(centre: Array, radius: int, lengths: Counts, width: int, *, gaussian: bool) -> Focus:
    """Return the attention window floor(centre) ± radius, in sources padded to `width`. At a
    sentence's edge it is truncated, not shifted. With `gaussian`, its prior falls with the distance
    from the centre."""
    middle = jnp.floor(centre).astype(jnp.int32)[:, None]
    gather = width >= GATHER_FROM * (2 * radius + 1)
    positions = middle + jnp.arange(-radius, radius + 1) if gather else jnp.arange(width)
    visible = (
        (abs(positions - middle) <= radius) & (positions >= 0) & (positions < lengths[:, None])
    )
    distance = (positions - centre[:, None]) / (radius / 2)
    prior = jnp.exp(-(distance**2) / 2) if gaussian else 1.0
    return Focus(jnp.clip(positions, 0, width - 1) if gather else None, visible, prior, centre)
