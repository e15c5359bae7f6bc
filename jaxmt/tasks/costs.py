"""A model's parameters, memory and arithmetic, worked out from shapes without running it."""

import math
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from jaxmt.data import tfds
from jaxmt.errors import InputError
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.text.words import RESERVED, WordTokenizer

# Vectors of the hidden size that an update keeps per layer and position, gradients included.
KEPT_VECTORS = 14
BYTES = 4


class CorpusSize(NamedTuple):
    """Each field after the first has the source's figure, then the target's."""

    pairs: int  # 0 if unknown
    words: tuple[int, ...]  # in the vocabulary, without the reserved symbols
    mean_lengths: tuple[float, ...]
    max_lengths: tuple[int, ...]


class Cost(NamedTuple):
    parameters: int
    memory_bytes: int  # on a device that has the whole of the longest batch
    flops_per_update: float  # of real tokens, without padding


def measured_size(data: TranslationData, tokenizers: Tokenizers | None) -> CorpusSize:
    lengths = data.lengths()
    return CorpusSize(
        data.pairs,
        tuple(len(tokenizer.words) for tokenizer in tokenizers or data.learn_tokenizers()),
        tuple(float(side.mean()) for side in lengths),
        tuple(int(side.max()) for side in lengths),
    )


def guessed_size(data: ConfigDict) -> CorpusSize:
    """For a corpus that is not at hand: full vocabularies, and its published size if we know it."""
    if not data.vocab_size:
        raise InputError(f"with data.vocab_size=0, a dry run needs {data.corpus} to be fetched")
    pairs, means = tfds.PUBLISHED_SIZES.get(data.corpus, (0, {}))
    lengths = (means.get(x, data.max_length / 2) for x in (data.source_lang, data.target_lang))
    return CorpusSize(pairs, (data.vocab_size,) * 2, tuple(lengths), (data.max_length,) * 2)


def estimate(config: ConfigDict, size: CorpusSize) -> Cost:
    """A weight in a matrix costs a multiplication and an addition each time it is used forwards,
    and twice that backwards."""
    import jax

    from jaxmt.nn.outputs import ACCELERATOR_CHUNKS
    from jaxmt.tasks.translation import TranslationTask

    def count(*parts: Any, matrices_only: bool = True) -> int:
        leaves = jax.tree.leaves(parts)
        return sum(math.prod(x.shape) for x in leaves if x.ndim > 1 or not matrices_only)

    model, train = config.model, config.train
    source_words, target_words = (WordTokenizer([""] * words) for words in size.words)
    shapes = TranslationTask(config, (source_words, target_words)).weight_shapes
    parameters = count(shapes, matrices_only=False)

    attention = model.attention
    source, target = size.mean_lengths[0], size.mean_lengths[1] + 1
    score = shapes["decoder"].get("attention", {}).get("score", {})
    keys = 0 if attention.score == "location" else count(score.get("project"))
    seen = {"none": 0, "global": source}.get(
        attention.window, min(source, 2 * attention.radius + 1)
    )
    per_source = count(shapes["encoder"]) + keys
    per_target = count(shapes["decoder"], shapes["output"]) - keys + 2 * model.hidden_size * seen
    flops = 6 * train.batch_size * (source * per_source + target * per_target)

    rows = -(-train.batch_size // train.accumulate)
    copies = 2 + 2 * (train.optimizer == "adam") + (train.accumulate > 1)
    kept = rows * (sum(size.max_lengths) + 1) * KEPT_VECTORS * model.hidden_size * model.num_layers
    chunk = min(ACCELERATOR_CHUNKS[0], rows * (size.max_lengths[1] + 1))
    logits = 2 * chunk * (size.words[1] + len(RESERVED))
    return Cost(parameters, BYTES * (copies * parameters + kept + logits), flops)
