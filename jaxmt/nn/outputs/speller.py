"""The character decoder of the hybrid model (Luong and Manning 2016)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmt.nn.bridges import FirstLayer
from jaxmt.nn.characters import Spellings, chunk_size
from jaxmt.nn.decoders import DecoderState, Features, RecurrentDecoder
from jaxmt.nn.dropout import NO_DROPOUT, Dropout
from jaxmt.nn.encoders import Memory
from jaxmt.nn.layers import Embedder, adapter
from jaxmt.nn.outputs.softmax import Softmax
from jaxmt.nn.recurrent.cells import LSTM
from jaxmt.nn.recurrent.readouts import Linear
from jaxmt.nn.scan.packing import sum_over_tokens

Seeds = Float[Array, "words size"]  # the word decoder's output at each unknown word
LogProbs = Float[Array, "words letters alphabet"]


class Speller(nnx.Module):
    """An LSTM over a word's characters. Its first h is the last `seed_size` units of the word
    decoder's output, through a linear map if the sizes differ."""

    def __init__(
        self,
        alphabet: int,
        seed_size: int,
        *,
        embed_size: int,
        hidden_size: int,
        num_layers: int,
        rngs: nnx.Rngs,
    ) -> None:
        """`alphabet` is the number of character ids. The first h comes from the last `seed_size`
        units of the word decoder's output."""
        self.seed_size = seed_size
        self.adapter = adapter(seed_size, hidden_size, rngs=rngs)
        self.letters = Embedder(alphabet, embed_size, rngs=rngs)
        self.decoder = RecurrentDecoder(
            embed_size,
            hidden_size,
            num_layers,
            cell=LSTM,
            context="none",
            context_size=0,
            attention=None,
            input_feeding=False,
            bridge=FirstLayer(),
            readout=Linear,
            residual=False,
            layer_norm=False,
            rngs=rngs,
        )
        self.output = Softmax(hidden_size, alphabet, rngs=rngs)

    def _memory(self, seeds: Seeds) -> Memory:
        """Return the word decoder's outputs (`seeds`) as a `Memory` of one position, whose summary
        becomes the character decoder's first h."""
        h = seeds[:, -self.seed_size :]
        h = self.adapter(h) if self.adapter else h
        return Memory(h[:, None], h[:, None], jnp.ones((len(h), 1), bool), h)

    def start(self, seeds: Seeds) -> DecoderState:
        """Return the state before each word's first character. `seeds` has the word decoder's
        output at each word to spell."""
        return self.decoder.start(self._memory(seeds))[1]

    def step(
        self, state: DecoderState, previous: Int[Array, " words"]
    ) -> tuple[DecoderState, Float[Array, "words alphabet"]]:
        """Read each word's `previous` character. Return the new state and the log-probabilities of
        the next character."""
        state = self.decoder.step(None, state, self.letters(previous))[0]
        return state, self.output.log_probs(state.output)

    def log_probs(self, seeds: Seeds, spellings: Spellings, drop: Dropout = NO_DROPOUT) -> LogProbs:
        """Return the next character's log-probabilities after each character of `spellings` but the
        last. `seeds` has the word decoder's output at each word."""
        lengths = jnp.sum(spellings[:, 1:] != 0, axis=1)
        embedded = self.letters(spellings[:, :-1])
        return self.output.log_probs(
            self.decoder.unroll(self._memory(seeds), embedded, drop, lengths)[0]
        )

    def loss(
        self,
        features: Features,
        spellings: Int[Array, "batch target letters"],
        unknown: Bool[Array, "batch target"],
        dropout: Dropout,
    ) -> Array:
        """Return -log p of the `spellings`, summed over the target words that are `unknown`.
        `features` has the word decoder's outputs. Each word has its own dropout mask."""

        def token_loss(speller: Speller, seeds: Seeds, given: Any) -> tuple[Array, Array]:
            spellings, keys = given
            token_dropout = Dropout(
                dropout.rate, None if keys is None else jax.random.wrap_key_data(keys)
            )
            loss = -word_log_probs(speller.log_probs(seeds, spellings, token_dropout), spellings)
            return loss, loss

        keys = None
        if dropout.keys is not None:
            fold_in_positions = jax.vmap(jax.vmap(jax.random.fold_in, (None, 0)), (0, None))
            keys = jax.random.key_data(
                fold_in_positions(dropout.keys, jnp.arange(unknown.shape[1]))
            )
        seeds, given, unknown = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), (features, (spellings, keys), unknown)
        )
        return sum_over_tokens(token_loss, self, seeds, given, unknown, [chunk_size()])[0]


def word_log_probs(log_probs: LogProbs, spellings: Spellings) -> Float[Array, " words"]:
    """Return each spelling's log-probability: the sum over its characters after the start marker.
    `log_probs` has the next character's distribution at each position."""
    wanted = spellings[:, 1:]
    picked = jnp.take_along_axis(log_probs, wanted[..., None], axis=-1)[..., 0]
    return jnp.sum(picked, axis=1, where=wanted != 0)
