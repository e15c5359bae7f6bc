"""A language model's parameters, memory and arithmetic, without running it."""

import math

from jaxmt.config.schema import Config
from jaxmt.models.costs import (
    BYTES,
    DISTINCT_SHARE,
    KEPT_VECTORS,
    LETTERS,
    Cost,
    named_shapes,
    parameter_counts,
    state_floats,
)
from jaxmt.store.run_folder import Tokenizers
from jaxmt.tasks.language import checks
from jaxmt.text.trees import huffman_tree


def estimate(config: Config, tokenizers: Tokenizers) -> Cost:
    """Of a neural one, by the same rules as a translation model's."""
    from jaxmt.nn.outputs.softmax import ACCELERATOR_CHUNKS
    from jaxmt.tasks.language.network import LanguageNetwork

    model, train, (source, target) = config.model, config.train, tokenizers
    if model.output == "hierarchical":
        target = target.with_tree(huffman_tree([1] * len(target)))
    network = LanguageNetwork(config, (source, target))
    named, (parameters, trained) = named_shapes(network.weight_shapes), parameter_counts(network)
    tokens = train.batch_size * train.window

    def uses(name: str) -> float:
        """How often a token multiplies by this matrix."""
        if name.endswith(("embedding", "positions", "_bias")):
            return name == "embedder.embedding" and model.tie_embeddings != "none"
        if name == "output.nodes":
            return math.log2(len(target)) / len(target)
        return DISTINCT_SHARE * LETTERS if name.startswith("embedder") else 1

    seen = train.window + (0 if checks.context(config) else model.transformer.memory)
    compared = model.num_layers * seen * (model.decoder == "transformer")
    products = sum(math.prod(shape) * uses(name) for name, shape in named.items() if shape[1:])
    flops = 6 * tokens * (products + 2 * model.hidden_size * compared)

    tokens = -(-tokens // train.accumulate)
    vectors = tokens * KEPT_VECTORS * model.num_layers * model.hidden_size
    vectors += tokens * model.transformer.heads * compared  # attention's weights
    logits = 2 * min(ACCELERATOR_CHUNKS[0], tokens) * len(target) * (model.output == "softmax")
    memory = state_floats(train, parameters, trained) + vectors + logits
    return Cost(parameters, BYTES * memory, flops, trained)
