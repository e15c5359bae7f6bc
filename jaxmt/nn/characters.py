"""Word vectors from characters. A spelling is a word's character ids between a start and an end
marker, padded with zeros."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.encoders import RecurrentEncoder
from jaxmt.nn.layers import Embedder, adapter, linear
from jaxmt.nn.scan.packing import map_where

Spellings = Int[Array, "words letters"]
Vectors = Float[Array, "words size"]

# The number of words that are composed at a time.
CPU_CHUNK, ACCELERATOR_CHUNK = 64, 1024
# A convolution leaves out the padding of a chunk whose spellings are no longer than this.
SHORT_SPELLING = 12
MAX_FILTERS = 200


def chunk_size() -> int:
    """Return how many words a character model reads or writes at a time on this device."""
    return CPU_CHUNK if jax.default_backend() == "cpu" else ACCELERATOR_CHUNK


class Composer(Protocol):
    """A module that computes each word's vector from its spelling."""

    def __call__(self, spellings: Spellings) -> Vectors:
        """Return one vector for each row of character ids."""
        ...


class CharacterLSTM(nnx.Module):
    """W_f fwd_last + W_b bwd_first (Ling et al. 2015) or, reading one way, the top layer's last h
    (Luong and Manning 2016). Each direction has `hidden_size` units."""

    def __init__(
        self,
        alphabet: int,
        size: int,
        *,
        embed_size: int,
        hidden_size: int,
        num_layers: int,
        bidirectional: bool,
        rngs: nnx.Rngs,
    ) -> None:
        """`alphabet` is the number of character ids, `embed_size` the size of a character's vector,
        and `size` that of a word's."""
        total_size = hidden_size * (1 + bidirectional)
        self.letters = Embedder(alphabet, embed_size, rngs=rngs)
        self.reader = RecurrentEncoder(
            embed_size, total_size, num_layers, bidirectional=bidirectional, rngs=rngs
        )
        self.project = (linear if bidirectional else adapter)(total_size, size, rngs=rngs)

    def __call__(self, spellings: Spellings) -> Vectors:
        """Return each word's vector, from the LSTM's last output over its characters."""
        last = self.reader(self.letters(spellings), spellings != 0).summary
        return self.project(last) if self.project else last


class Highway(nnx.Module):
    """y' = g⊙relu(W y) + (1 - g)⊙y;  g = σ(W_g y - 2)."""

    def __init__(self, size: int, *, rngs: nnx.Rngs) -> None:
        self.transform = linear(size, size, bias=True, rngs=rngs)
        self.gate = linear(size, size, bias=True, rngs=rngs)

    def __call__(self, y: Vectors) -> Vectors:
        """Return a gated mix of y and relu(W y)."""
        g = jax.nn.sigmoid(self.gate(y) - 2)
        return g * jax.nn.relu(self.transform(y)) + (1 - g) * y


class CharacterCNN(nnx.Module):
    """For each width w up to `widths`, max over places of tanh(conv_w); side by side; highway
    layers (Kim et al. 2016). A word shorter than w has one place, filled up with zeros.

    Where `size` is not the number of filters, a linear map and layer norm follow. The pooled values
    are alike for all words at first, so under Adam the map alone grows until it saturates an LSTM.
    """

    def __init__(
        self,
        alphabet: int,
        size: int,
        *,
        embed_size: int,
        widths: int,
        filters: int,
        highways: int,
        rngs: nnx.Rngs,
    ) -> None:
        """`alphabet` is the number of character ids, and `highways` that of highway layers. Each
        width w from 1 to `widths` has `filters` · w filters, up to `MAX_FILTERS`."""
        counts = {width: min(MAX_FILTERS, filters * width) for width in range(1, widths + 1)}
        self.letters = Embedder(alphabet, embed_size, rngs=rngs)
        self.convolutions = nnx.List(
            linear(width * embed_size, count, bias=True, rngs=rngs)
            for width, count in counts.items()
        )
        self.highways = nnx.List(Highway(sum(counts.values()), rngs=rngs) for _ in range(highways))
        self.project = adapter(sum(counts.values()), size, rngs=rngs)
        self.norm = nnx.LayerNorm(size, rngs=rngs) if self.project else None

    def __call__(self, spellings: Spellings) -> Vectors:
        """Return each word's vector: its pooled character convolutions, after the highway
        layers."""
        if spellings.shape[1] > SHORT_SPELLING and jax.default_backend() == "cpu":
            long = spellings[:, SHORT_SPELLING].any()
            y = jax.lax.cond(
                long, self._pool, lambda x: self._pool(x[:, :SHORT_SPELLING]), spellings
            )
        else:
            y = self._pool(spellings)
        for highway in self.highways:
            y = highway(y)
        return self.norm(self.project(y)) if self.project and self.norm else y

    def _pool(self, spellings: Spellings) -> Vectors:
        """Convolve each word's characters, and return tanh of each filter's maximum over the
        word."""
        real, pooled = spellings != 0, []
        x = self.letters(spellings) * real[..., None]
        x = jnp.pad(x, [(0, 0), (0, max(0, len(self.convolutions) - x.shape[1])), (0, 0)])
        for width, convolution in enumerate(self.convolutions, 1):
            places = x.shape[1] - width + 1
            windows = jnp.concatenate([x[:, i : i + places] for i in range(width)], axis=-1)
            inside = jnp.arange(places) <= jnp.maximum(real.sum(axis=1) - width, 0)[:, None]
            pooled.append(jnp.where(inside[..., None], convolution(windows), -jnp.inf).max(axis=1))
        return jnp.tanh(jnp.concatenate(pooled, axis=-1))


class SpellingEmbedder(nnx.Module):
    """Embeds every word from its characters or, given a table of `words`, only those whose id is
    `unknown`."""

    spells = True

    def __init__(self, composer: Composer, words: Embedder | None, unknown: int) -> None:
        """`composer` computes a word's vector from its characters. With a table of `words`, it does
        so only for the id `unknown`."""
        self.composer, self.words, self.unknown = composer, words, unknown

    def __call__(self, tokens: Int[Array, "... spelling"]) -> Float[Array, "... size"]:
        """Return each token's vector. The last axis of `tokens` has the word's id, and then the ids
        of its characters."""
        ids, spellings = tokens[..., 0], tokens[..., 1:].reshape(-1, tokens.shape[-1] - 1)
        wanted = ids == self.unknown if self.words else tokens[..., 1] != 0
        composed = compose_distinct(self.composer, spellings, wanted.ravel()).reshape(
            *ids.shape, -1
        )
        return jnp.where(wanted[..., None], composed, self.words(ids) if self.words else 0.0)


def compose_distinct(
    composer: Composer, spellings: Spellings, wanted: Bool[Array, " words"]
) -> Vectors:
    """Return `composer(spellings)`, computing each distinct spelling only once. Rows that are not
    `wanted` get arbitrary vectors.

    Sorting by length, then by a hash, brings a word's copies together and gives a chunk words of
    similar length. Neighbours are compared in full, so a shared hash only costs a little time.
    """
    factors = np.random.default_rng(0).integers(2**32, size=spellings.shape[1], dtype=np.uint32)
    hashes = jnp.sum(spellings.astype(jnp.uint32) * factors, axis=1)
    lengths = jnp.where(wanted, jnp.sum(spellings != 0, axis=1), 255).astype(jnp.uint32)
    order = jnp.argsort(lengths << 24 | hashes >> 8)
    ranked = spellings[order]
    new = jnp.any(ranked != jnp.roll(ranked, 1, axis=0), axis=1).at[0].set(True) & wanted[order]
    vectors = map_where(lambda part, rows: part(rows), composer, ranked, new, chunk_size())
    return vectors[jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))]
