"""Embedders and encoders for sources that are arrays: a recording's frames, or an image's pixels.

Each source position is one patch of the array. These encoders unfold the patches and reduce each to
one vector again, so the memory has the same mask as the source.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Mask, Memory, RecurrentEncoder, Sequence, mean
from jaxmt.nn.layers import Embedder, linear
from jaxmt.nn.recurrent.cells import CellMaker


class PatchEmbedder(nnx.Module):
    """Embeds a patch of a recording or an image: its raw features x or, given a `size`, W x + b."""

    spells = True

    def __init__(self, features: int, size: int | None, *, rngs: nnx.Rngs) -> None:
        """`features` is the number of values in a patch. With no `size`, they are not projected."""
        self.project = linear(features, size, bias=True, rngs=rngs) if size else None

    def __call__(self, tokens: Int[Array, "batch source bits"]) -> Sequence:
        """Return each patch's vector. `tokens[..., 1:]` are not ids: they are the patch's float32
        features, bit-cast to integers so that they fit in a batch of tokens."""
        x = jax.lax.bitcast_convert_type(tokens[..., 1:], jnp.float32)
        return self.project(x) if self.project else x


class PyramidalEncoder(nnx.Module):
    """Bidirectional layers over a recording (Chan et al. 2015). Each layer but the first reads its
    input two at a time, [h_2i; h_2i+1], until a patch's `frames` have become one vector. The
    summary is the top layer's last states."""

    def __init__(
        self, bands: int, frames: int, size: int, *, cell: CellMaker, rngs: nnx.Rngs
    ) -> None:
        """`bands` is the number of features in an audio frame, and `frames` the number of frames in
        a patch. That is a power of two, and each layer but the first halves it."""
        self.frames = frames
        self.layers = nnx.List(
            RecurrentEncoder(inputs, size, 1, cell=cell, bidirectional=True, rngs=rngs)
            for inputs in [bands] + [2 * size] * (frames.bit_length() - 1)
        )

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Unfold each patch of x into its audio frames, and run the layers until one vector per
        patch is left."""
        for depth, layer in enumerate(self.layers):
            real = mask.repeat(self.frames >> depth, axis=1)
            memory = layer(x.reshape(*real.shape, -1), real, dropout.at(depth))
            x = memory.values
        return memory


class ConvolutionBlock(nnx.Module):
    """relu(LayerNorm(a 3 × 3 convolution)), with 2 × 2 max pooling before the norm if `pools`."""

    def __init__(self, inputs: int, size: int, *, pools: bool, rngs: nnx.Rngs) -> None:
        self.pools = pools
        self.convolution = nnx.Conv(inputs, size, (3, 3), rngs=rngs)
        self.norm = nnx.LayerNorm(size, epsilon=1e-2, rngs=rngs)  # a blank page has no variance

    def __call__(self, x: Float[Array, "batch row column inputs"]) -> Array:
        x = self.convolution(x)
        if self.pools:
            batch, rows, columns, size = x.shape
            x = x.reshape(batch, rows // 2, 2, columns // 2, 2, size).max(axis=(2, 4))
        return jax.nn.relu(self.norm(x))


class GridEncoder(nnx.Module):
    """A convolutional encoder of images (Xu et al. 2015).

    Its first blocks pool each patch down to one cell, doubling their channels up to `filters`, and
    `extra` blocks without pooling follow. A cell's state is then W x + b, plus an embedding of its
    row and one of its column; columns past `slots` share the last. With `read_rows`, a
    bidirectional layer reads each row in place of the columns' embeddings (Deng et al. 2017). The
    summary is the mean of the cells.
    """

    def __init__(
        self,
        rows: int,
        patch: tuple[int, int, int],
        size: int,
        *,
        filters: int,
        extra: int,
        slots: int,
        read_rows: bool,
        cell: CellMaker,
        rngs: nnx.Rngs,
    ) -> None:
        """An image is `rows` patches high, and `patch` is a patch's height, width and channels.
        `extra` counts the blocks that do not pool, and `slots` the learned column embeddings. With
        `read_rows`, a bidirectional layer of `cell` replaces those embeddings."""
        self.rows, self.patch, self.slots = rows, patch, slots
        halvings = patch[0].bit_length() - 1
        widths = [patch[2], *(max(1, filters >> n) for n in reversed(range(halvings)))]
        widths += [filters] * extra
        self.blocks = nnx.List(
            ConvolutionBlock(*pair, pools=depth < halvings, rngs=rngs)
            for depth, pair in enumerate(itertools.pairwise(widths))
        )
        self.project = linear(widths[-1], size, bias=True, rngs=rngs)
        self.row = Embedder(rows, size, rngs=rngs)
        self.column = None if read_rows else Embedder(slots, size, rngs=rngs)
        reader = functools.partial(RecurrentEncoder, size, size, 1, cell=cell, bidirectional=True)
        self.reader = reader(rngs=rngs) if read_rows else None

    def __call__(self, x: Sequence, mask: Mask, dropout: Dropout = NO_DROPOUT) -> Memory:
        """Put the image together from its patches x, which come column by column, and convolve it.
        Return one state for each patch, in the same order."""
        (batch, length), rows = mask.shape, self.rows
        columns, real = -(-length // rows), mask[:, ::rows]
        x = jnp.pad(x, [(0, 0), (0, -length % rows), (0, 0)])
        x = x.reshape(batch, columns, rows, *self.patch).transpose(0, 2, 3, 1, 4, 5)
        x = x.reshape(batch, rows * self.patch[0], -1, self.patch[2])
        for block in self.blocks:
            x = block(x)
            x *= real.repeat(x.shape[2] // columns, axis=1)[:, None, :, None]
        x = self.project(x) + self.row(jnp.arange(rows))[:, None]
        if self.column:
            x += self.column(jnp.minimum(jnp.arange(columns), self.slots - 1))
        if self.reader:
            by_row = x.reshape(batch * rows, columns, -1)
            x = self.reader(by_row, real.repeat(rows, axis=0)).values.reshape(x.shape)
        x = dropout.at(0)(x.swapaxes(1, 2).reshape(batch, columns * rows, -1)[:, :length])
        return Memory(x, x, mask, mean(x, mask))
