"""What an output must or must not have: a given beginning, a least length, no repeated n-gram."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

NO_WORD = -1


class Constraints(NamedTuple):
    """A prefix overrules the others, and so does the length limit."""

    prefixes: Int[Array, "batch place"] | None = None  # each is followed by NO_WORD
    min_length: int = 0
    no_repeat_ngram: int = 0

    def forced(
        self, step: Int[Array, " batch"], limits: Int[Array, " batch"], eos: int
    ) -> Int[Array, " batch"]:
        """The word that must come next, or NO_WORD."""
        if self.prefixes is None:
            return jnp.where(step >= limits, eos, NO_WORD)
        own = self.prefixes.at[jnp.arange(len(step)), step].get(mode="fill", fill_value=NO_WORD)
        return jnp.where(step >= limits, eos, own)

    def blocked(
        self, tokens: Int[Array, "batch beam place"], step: Int[Array, " batch"], eos: int
    ) -> Int[Array, "batch beam some"] | None:
        """The words that may not follow each hypothesis's first `step` tokens, among NO_WORDs."""
        step, width, before = step[:, None, None], tokens.shape[-1], self.no_repeat_ngram - 1
        found = []
        if self.min_length:
            early = jnp.where(step < self.min_length, eos, NO_WORD)
            found.append(jnp.broadcast_to(early, (*tokens.shape[:2], 1)))
        if 0 <= before < width:
            # A word is blocked if it has come after the very words that now come last.
            repeats = jnp.arange(before, width) < step
            for back in range(1, before + 1):
                last = jnp.take_along_axis(tokens, jnp.maximum(step - back, 0), axis=-1)
                repeats &= tokens[..., before - back : width - back] == last
            found.append(jnp.where(repeats, tokens[..., before:], NO_WORD))
        return jnp.concatenate(found, axis=-1) if found else None


UNCONSTRAINED = Constraints()
