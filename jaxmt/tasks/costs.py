"""A model's parameters, memory and arithmetic, worked out from its shapes without running it.

A weight in a matrix costs a multiplication and an addition each time it is used in the forward
pass, and twice that in the backward pass: six operations in all.
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jaxmt.config.schema import Config, DataConfig, ModelConfig, TrainConfig
from jaxmt.data.corpora import tfds
from jaxmt.models import architecture, vocabularies
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks import traits
from jaxmt.tasks.training_data import TrainingData
from jaxmt.tasks.traits import SOURCE, TARGET
from jaxmt.text.tokenizers.words import RESERVED, WordTokenizer
from jaxmt.text.word_trees import huffman_tree

if TYPE_CHECKING:
    from jaxmt.models.network import Network

BYTES_PER_FLOAT = 4
# Vectors of the hidden size that an update keeps per layer and position, gradients included.
KEPT_VECTORS = 14
# Assumed for character models: the letters in a word, and the shares of a batch's words that are
# unknown and that are distinct. Only those are read or spelled letter by letter.
LETTERS, UNKNOWN_SHARE, DISTINCT_SHARE = 10, 0.05, 0.4


class Cost(NamedTuple):
    """The size of a model and the cost of one update. A figure that is unknown is None."""

    parameters: int | None = None
    memory_bytes: int | None = None  # on a device that has the whole of the longest batch
    flops_per_update: float | None = None  # for real tokens, without padding
    trained_parameters: int | None = None  # those that are not frozen


NetworkBuilder = Callable[[Tokenizers], "Network"]
# Returns the cost of an update, and the number of updates in an epoch or 0 if that is unknown. The
# data is None for a corpus that has not been downloaded.
CostEstimator = Callable[[Config, TrainingData | None, NetworkBuilder], tuple[Cost, int]]


def saved_floats(train: TrainConfig, parameters: int, trained: int) -> int:
    """Return the number of floats in a checkpoint: the weights, any running average of them, and
    the optimizer's state.

    `trained` is how many of the `parameters` are not frozen. A plugin optimizer is assumed to keep
    as much state as Adam.
    """
    moments = {"sgd": 0, "adafactor": 0, "rmsprop": 1}.get(train.optimizer, 2)
    copies = 2 if train.average_after else 1
    return copies * parameters + moments * trained


def state_floats(train: TrainConfig, parameters: int, trained: int) -> int:
    """Return the number of floats that training keeps in memory at any batch size: the weights, the
    optimizer's state and the gradients. `trained` is how many `parameters` are not frozen."""
    gradient_copies = 2 if train.accumulate > 1 else 1
    return saved_floats(train, parameters, trained) + gradient_copies * trained


def _multiplications(network: "Network", uses: Callable[[str], float]) -> float:
    """Return the number of scalar multiplications by the network's weight matrices in a forward
    pass. `uses(name)` says how many vectors the matrix with that name is applied to."""
    shapes = network.shapes_by_name()
    return sum(math.prod(shape) * uses(name) for name, shape in shapes.items() if len(shape) > 1)


def _logit_floats(model: ModelConfig, tokens: int, vocabulary_size: int) -> int:
    """Return the number of floats in memory for the logits of `tokens` target tokens and their
    gradients, which are computed a chunk at a time. It is 0 unless model.output is softmax."""
    from jaxmt.nn.outputs.softmax import ACCELERATOR_CHUNKS

    if model.output != "softmax":
        return 0
    return 2 * min(ACCELERATOR_CHUNKS[0], tokens) * vocabulary_size


def _with_balanced_tree(target: WordTokenizer) -> WordTokenizer:
    """Return the tokenizer with a balanced word tree. It stands in for a hierarchical softmax's
    real tree when only the model's shapes are needed."""
    return target.with_tree(huffman_tree([1] * len(target)))


def _steps_per_epoch(config: Config, data: TrainingData) -> int:
    """Return the exact number of updates in an epoch, by encoding and batching the training
    data."""
    return data.batches(data.encoded(data.initial_tokenizers(config)), config).steps_per_epoch


# Encoder-decoders


class CorpusSize(NamedTuple):
    """The figures of a corpus that a model's cost depends on. Each tuple has the source's figure,
    then the target's."""

    pairs: int  # 0 if unknown
    words: tuple[int, ...]  # in the vocabulary, without the reserved symbols
    mean_lengths: tuple[float, ...]
    max_lengths: tuple[int, ...]
    tokenizers: Tokenizers | None = None


def encoder_decoder_cost(
    config: Config, data: TrainingData | None, build: NetworkBuilder
) -> tuple[Cost, int]:
    """Return the cost of an encoder-decoder's update, and the number of updates in an epoch.

    `data` is None for a corpus that has not been downloaded, whose size is then guessed. `build`
    makes the network from a pair of tokenizers.
    """
    size = _measured_size(config, data) if data else _guessed_size(config.data)
    per_epoch = math.ceil(size.pairs / _pairs_per_update(config.train, size))
    return cost_for_corpus_size(config, size, build), per_epoch


def _measured_size(config: Config, data: TrainingData) -> CorpusSize:
    """Return the size of a corpus that has been read, with its lengths counted in ids."""
    tokenizers = data.initial_tokenizers(config)
    lengths = data.encoded(tokenizers).lengths()
    return CorpusSize(
        data.pair_count,
        tuple(len(tokenizer.words) for tokenizer in tokenizers),
        tuple(float(side.mean()) for side in lengths),
        tuple(int(side.max()) for side in lengths),
        tokenizers,
    )


def _guessed_size(data: DataConfig) -> CorpusSize:
    """Guess the size of a corpus that has not been downloaded.

    The guess has full vocabularies, and the corpus's published size if that is known. A word counts
    as one id, even if it is to be split into subwords.
    """
    merges = data.merges if data.units == "bpe" and not data.source_codes else 0
    if not (data.vocab_size or merges):
        raise InputError(
            f"with data.vocab_size=0, a dry run needs {data.corpus} to be fetched; download it "
            "first, or set a data.vocab_size"
        )
    pairs, published_lengths = tfds.PUBLISHED_SIZES.get(data.corpus, (0, {}))
    mean_lengths = tuple(
        published_lengths.get(language, data.max_length / 2)
        for language in (data.source_lang, data.target_lang)
    )
    words: tuple[int, ...] = data.vocab_size, data.target_vocab_size or data.vocab_size
    if merges:
        words = tuple(min(merges, limit or merges) for limit in words)
    return CorpusSize(pairs, words, mean_lengths, (data.max_length,) * 2)


def cost_for_corpus_size(config: Config, size: CorpusSize, build: NetworkBuilder) -> Cost:
    """Return the cost of one update of an encoder-decoder, on a corpus of this size."""
    model, train = config.model, config.train
    network = build(_stand_in_tokenizers(config, size))
    parameters, trained = network.parameter_counts()
    by_weights = _multiplications(network, lambda name: _uses_per_pair(name, config, size))
    by_attention = 2 * model.hidden_size * _compared_positions(model, size)
    flops = 6 * _pairs_per_update(train, size) * (by_weights + by_attention)

    source_width, target_width = size.max_lengths[SOURCE], size.max_lengths[TARGET] + 1
    rows = train.batch_tokens // max(source_width, target_width) or train.batch_size
    rows = -(-rows // train.accumulate)
    per_row = architecture.encoder_layers(model) * source_width * architecture.encoder_size(model)
    per_row += model.num_layers * target_width * model.hidden_size
    floats = state_floats(train, parameters, trained) + rows * KEPT_VECTORS * per_row
    floats += _logit_floats(model, rows * target_width, size.words[TARGET] + len(RESERVED))
    return Cost(parameters, BYTES_PER_FLOAT * floats, flops, trained)


def _pairs_per_update(train: TrainConfig, size: CorpusSize) -> float:
    """Return the mean number of pairs in a batch. With train.batch_tokens, padding is ignored."""
    longer = max(size.mean_lengths[SOURCE], size.mean_lengths[TARGET] + 1)
    return train.batch_tokens / longer if train.batch_tokens else train.batch_size


def _stand_in_tokenizers(config: Config, size: CorpusSize) -> Tokenizers:
    """Return tokenizers that give the model its real shapes, for estimating its cost. They may have
    dummy words, a full alphabet and a balanced word tree."""
    if size.tokenizers and not traits.aligns_words(config):
        source, target = size.tokenizers
    else:
        letters = Counter(map(chr, range(config.model.characters.vocab_size or 200)))
        source, target = (WordTokenizer([""] * words) for words in size.words)
        source, target = vocabularies.with_rare_word_support(
            config, (source, target), [letters] * 2
        )
    if config.model.output == "hierarchical":
        return source, _with_balanced_tree(target)
    return source, target.with_tree([])


def _uses_per_pair(name: str, config: Config, size: CorpusSize) -> float:
    """Return how often an average pair is multiplied by the weight matrix with this name."""
    from jaxmt.nn import lora

    model = config.model
    source, target = size.mean_lengths[SOURCE], size.mean_lengths[TARGET] + 1
    if name.endswith("embedding"):  # looking a word up is free, but a tied output layer is not
        return target if name.startswith("target") and architecture.ties_output(model) else 0
    if lora.is_adapter(name):  # it is added to its matrix once in an update
        return 0
    if name == "output.nodes":  # a word uses only the nodes on its path through the tree
        words = size.words[TARGET] + 1
        return target * math.log2(words) / words
    if name.startswith("speller"):
        return target * UNKNOWN_SHARE * LETTERS
    stage = re.match(r"encoder\.(blocks|layers)\.(\d+)", name)
    if stage and model.encoder in ("pyramidal", "grid"):  # each stage halves the resolution
        resolution = max(1, config.data.reduction >> int(stage[2]))
        dimensions = {"audio": 1, "image": 2, "features": 0}[config.data.source]
        return source * resolution**dimensions
    if name.startswith("source_embedder.project"):
        return source
    if name.startswith("source_embedder"):
        share = UNKNOWN_SHARE if model.embedder == "hybrid" else DISTINCT_SHARE
        return source * share * (LETTERS if re.search("reader|convolutions", name) else 1)
    only_summarises = model.encoder == "bag" and model.attention.window == "none"
    if re.match(r"decoder\.(bridge|summarise)" + ("|encoder" if only_summarises else ""), name):
        return 1
    applied_to_source = r"encoder|.*source_attention\.(key|value)"
    if model.attention.score != "location":
        applied_to_source += r"|decoder\.attention\.score\.project"
    return source if re.match(applied_to_source, name) else target


def _compared_positions(model: ModelConfig, size: CorpusSize) -> float:
    """Return the number of query-key comparisons in all attention layers, for an average pair."""
    source, target = size.mean_lengths[SOURCE], size.mean_lengths[TARGET] + 1
    window = model.attention.window
    if model.decoder == "transformer":
        compared = model.num_layers * target * (source + target)
    elif window.startswith("local"):
        compared = target * min(source, 2 * model.attention.radius + 1)
    else:
        compared = 0 if window == "none" else target * source
    if model.encoder == "transformer":
        compared += architecture.encoder_layers(model) * source**2
    return compared


# Language models and plugin tasks


def language_model_cost(
    config: Config, data: TrainingData | None, build: NetworkBuilder
) -> tuple[Cost, int]:
    """Return the cost of a language model's update, and the number of updates in an epoch. Both
    are unknown without the data, and for an n-gram model."""
    if not data or traits.is_ngram_model(config):
        return Cost(), 0
    cost = cost_for_vocabulary(config, data.initial_tokenizers(config), build)
    return cost, _steps_per_epoch(config, data)


def cost_for_vocabulary(config: Config, tokenizers: Tokenizers, build: NetworkBuilder) -> Cost:
    """Return the cost of one update of a neural language model that has these tokenizers."""
    model, train, (source, target) = config.model, config.train, tokenizers
    if model.output == "hierarchical":
        target = _with_balanced_tree(target)
    network = build((source, target))
    parameters, trained = network.parameter_counts()

    def uses_per_token(name: str) -> float:
        """Return how often a token is multiplied by the weight matrix with this name."""
        if name.endswith(("embedding", "positions", "_bias")):
            return 1 if name == "embedder.embedding" and model.tie_embeddings != "none" else 0
        if name == "output.nodes":
            return math.log2(len(target)) / len(target)
        return DISTINCT_SHARE * LETTERS if name.startswith("embedder") else 1

    compared = 0  # the positions that a token attends to, over all layers
    if model.decoder == "transformer":
        memory = 0 if traits.context_length(config) else model.transformer.memory
        compared = model.num_layers * (train.window + memory)
    tokens = train.batch_size * train.window
    per_token = _multiplications(network, uses_per_token) + 2 * model.hidden_size * compared

    tokens_at_once = -(-tokens // train.accumulate)
    floats = state_floats(train, parameters, trained)
    floats += tokens_at_once * KEPT_VECTORS * model.num_layers * model.hidden_size
    floats += tokens_at_once * model.transformer.heads * compared  # the attention weights
    floats += _logit_floats(model, tokens_at_once, len(target))
    return Cost(parameters, BYTES_PER_FLOAT * floats, 6 * tokens * per_token, trained)


def plugin_cost(
    config: Config, data: TrainingData | None, build: NetworkBuilder
) -> tuple[Cost, int]:
    """Return the number of parameters in a user's model, and the number of updates in an epoch.
    Its memory and arithmetic are unknown."""
    if not data:
        return Cost(), 0
    parameters, trained = build(data.initial_tokenizers(config)).parameter_counts()
    return Cost(parameters, trained_parameters=trained), _steps_per_epoch(config, data)
