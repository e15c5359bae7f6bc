"""A model's parameters, memory and arithmetic, worked out from shapes without running it."""

import math
import re
from collections import Counter
from typing import NamedTuple

from jaxmt.config.schema import Config, DataConfig, TrainConfig
from jaxmt.data.corpora import tfds
from jaxmt.models import architecture
from jaxmt.models.costs import (
    BYTES,
    DISTINCT_SHARE,
    KEPT_VECTORS,
    LETTERS,
    UNKNOWN_SHARE,
    Cost,
    named_shapes,
    parameter_counts,
    state_floats,
)
from jaxmt.models.vocabularies import extend
from jaxmt.nn import lora
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.task import network_of, task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.tokenizers.words import RESERVED, WordTokenizer
from jaxmt.text.trees import huffman_tree


class CorpusSize(NamedTuple):
    """Each field after the first has the source's figure, then the target's."""

    pairs: int  # 0 if unknown
    words: tuple[int, ...]  # in the vocabulary, without the reserved symbols
    mean_lengths: tuple[float, ...]
    max_lengths: tuple[int, ...]
    tokenizers: Tokenizers | None = None


def measured_size(config: Config, data: TrainingData) -> CorpusSize:
    tokenizers = data.first_tokenizers(config)
    lengths = data.encoded(tokenizers).lengths()
    return CorpusSize(
        data.pairs,
        tuple(len(tokenizer.words) for tokenizer in tokenizers),
        tuple(float(side.mean()) for side in lengths),
        tuple(int(side.max()) for side in lengths),
        tokenizers,
    )


def guessed_size(data: DataConfig) -> CorpusSize:
    """For a corpus that is not at hand: full vocabularies, and its published size if we know it.
    A word counts as one id, even if it is to be cut up."""
    learned = data.merges if data.units == "bpe" and not data.source_codes else 0
    if not (data.vocab_size or learned):
        raise InputError(f"with data.vocab_size=0, a dry run needs {data.corpus} to be fetched")
    pairs, means = tfds.PUBLISHED_SIZES.get(data.corpus, (0, {}))
    lengths = (means.get(x, data.max_length / 2) for x in (data.source_lang, data.target_lang))
    words: tuple[int, ...] = data.vocab_size, data.target_vocab_size or data.vocab_size
    if learned:
        words = tuple(min(learned, size or learned) for size in words)
    return CorpusSize(pairs, words, tuple(lengths), (data.max_length,) * 2)


def mean_rows(train: TrainConfig, size: CorpusSize) -> float:
    """Pairs per update. For batches sized in tokens, as if they had no padding."""
    longer = max(size.mean_lengths[0], size.mean_lengths[1] + 1)
    return train.batch_tokens / longer if train.batch_tokens else train.batch_size


def _stand_ins(config: Config, size: CorpusSize) -> Tokenizers:
    """Tokenizers that give a model its shapes, with full alphabets."""
    if size.tokenizers and not task_of(config).links_words:
        source, target = size.tokenizers
    else:
        source, target = _of_words(config, size)
    is_tree = config.model.output == "hierarchical"
    return source, target.with_tree(huffman_tree([1] * len(target)) if is_tree else [])


def _of_words(config: Config, size: CorpusSize) -> Tokenizers:
    letters = Counter(map(chr, range(config.model.characters.vocab_size or 200)))
    source, target = (WordTokenizer([""] * words) for words in size.words)
    return extend(config, (source, target), [letters] * 2)


def estimate(config: Config, size: CorpusSize) -> Cost:
    """A weight in a matrix costs a multiplication and an addition each time it is used forwards,
    and twice that backwards."""
    from jaxmt.nn.outputs.softmax import ACCELERATOR_CHUNKS

    model, train = config.model, config.train
    network = network_of(config, _stand_ins(config, size))
    named, (parameters, trained) = named_shapes(network.weight_shapes), parameter_counts(network)
    source, target = size.mean_lengths[0], size.mean_lengths[1] + 1
    unfolds = model.encoder in ("pyramidal", "grid")

    def uses(name: str) -> float:
        """How often a pair multiplies by this matrix."""
        if name.endswith("embedding"):
            return target * (name.startswith("target") and architecture.ties_output(model))
        if lora.is_adapter(name):  # it is added to its matrix once in an update
            return 0
        if name == "output.nodes":
            return target * math.log2(size.words[1] + 1) / (size.words[1] + 1)
        if name.startswith("speller"):
            return target * UNKNOWN_SHARE * LETTERS
        if stage := re.match(r"encoder\.(blocks|layers)\.(\d+)", name) if unfolds else None:
            across = max(1, config.data.reduction >> int(stage[2]))
            return source * across ** {"audio": 1, "image": 2, "features": 0}[config.data.source]
        if name.startswith("source_embedder.project"):
            return source
        if name.startswith("source_embedder"):
            share = UNKNOWN_SHARE if model.embedder == "hybrid" else DISTINCT_SHARE
            return source * share * (LETTERS if re.search("reader|convolutions", name) else 1)
        once = re.match(r"decoder\.(bridge|summarise)", name)
        if once or name.startswith("encoder") and model.encoder == "bag" and not attends:
            return 1
        keys = r"encoder|.*source_attention\.(key|value)"
        keys += (
            r"|decoder\.attention\.score\.project" if model.attention.score != "location" else ""
        )
        return source if re.match(keys, name) else target

    window, layers = model.attention.window, (architecture.encoder_layers(model), model.num_layers)
    attends = window != "none"
    seen = min(source, 2 * model.attention.radius + 1) if window.startswith("local") else source
    compared = target * seen * attends  # pairs of positions
    if model.decoder == "transformer":
        compared = layers[1] * target * (source + target)
    compared += layers[0] * source**2 * (model.encoder == "transformer")
    products = sum(math.prod(shape) * uses(name) for name, shape in named.items() if shape[1:])
    flops = 6 * mean_rows(train, size) * (products + 2 * model.hidden_size * compared)

    widths = size.max_lengths[0], size.max_lengths[1] + 1
    rows = -(-(train.batch_tokens // max(widths) or train.batch_size) // train.accumulate)
    vectors = layers[0] * widths[0] * architecture.encoder_size(model)
    vectors += layers[1] * widths[1] * model.hidden_size
    logits = 2 * min(ACCELERATOR_CHUNKS[0], rows * widths[1]) * (size.words[1] + len(RESERVED))
    logits *= model.output == "softmax"
    memory = state_floats(train, parameters, trained) + rows * KEPT_VECTORS * vectors + logits
    return Cost(parameters, BYTES * memory, flops, trained)
