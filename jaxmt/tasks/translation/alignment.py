"""Word alignments from attention, and the choice of the decoder step whose attention gives them.

Two steps could align a target word. "emit" is the step that outputs the word, and "read" is the
next step, which takes the word as its input. Which is better depends on the architecture, so a run
normally chooses on its dev set. This module needs no JAX.
"""

from collections.abc import Sequence

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.store.results import AlignmentStep
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import traits
from jaxmt.text.links import Link, between_words


def replacement_step(run: RunFolder) -> AlignmentStep | None:
    """Return which decoder step's attention picks the source word that replaces an `<unk>` in this
    run: "emit" for the step that outputs it, "read" for the next, or None without attention."""
    return run.alignments().alignment or traits.default_alignment(run.config())


def link_step(run: RunFolder) -> AlignmentStep | None:
    """Return which decoder step's attention gives this run's word alignments: "emit" for the step
    that outputs a word, "read" for the next, or None without attention."""
    return run.alignments().link_alignment or replacement_step(run)


def candidate_steps(config: Config) -> list[AlignmentStep]:
    """Return the decoder steps ("emit", "read") whose attention may be used to replace unknown
    words, with the default first. The list is empty if the model cannot align words."""
    default = traits.default_alignment(config)
    if not (default and traits.aligns_words(config)):
        return []
    if not traits.chooses_alignment(config):
        return [default]
    return [default, "emit" if default == "read" else "read"]


def attention_links(
    attention: np.ndarray,
    step: AlignmentStep,
    word_of_token: tuple[Sequence[int], Sequence[int]] | None = None,
) -> list[Link]:
    """Return `(source, target)` links from each target position to the source position that it
    attends to most.

    `attention` is [target, source], and has a last row for the end marker. A token's row is its own
    if `step` is "emit", and the next one if it is "read". `word_of_token` gives, for the source and
    for the target, the index of the word that each subword belongs to. With it, the links are
    between words, and a word's attention is the sum over its subwords.
    """
    rows = attention[1:] if step == "read" else attention[:-1]
    if word_of_token:
        source_words, target_words = (  # each is [token, word], and True where the word has it
            np.equal.outer(words, range(max(words, default=-1) + 1)) for words in word_of_token
        )
        rows = target_words.T @ rows @ source_words
    return [(int(rows[j].argmax()), j) for j in np.flatnonzero(rows.any(axis=1)).tolist()]


def word_links(
    attention: np.ndarray,
    step: AlignmentStep,
    tokenizers: Tokenizers,
    typed: tuple[str, str],
    tokenized: tuple[str, str],
) -> list[Link]:
    """Return the `(source word, target word)` links that one pair's `attention` implies.

    The links number the words of `typed`, the pair as the user wrote it. `tokenized` is the same
    pair after any Moses tokenisation. `step` says whether a token is aligned by the decoder step
    that emits it ("emit") or by the next one ("read").
    """
    source, target = tokenizers
    source_words, target_words = (
        source.word_indices(tokenized[0]),
        target.word_indices(tokenized[1]),
    )
    first = len(source.frame[0])  # the source's text begins after any task prefix
    attention = attention[:, first : first + len(source_words)]
    links = attention_links(attention, step, (source_words, target_words))
    return between_words(links, typed, tokenized)
