"""A Transformer's layers and heads, as heads.js draws them."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.inspection import part_names
from jaxmt.inspection.pages.rendering import thousandths
from jaxmt.store.records import Json
from jaxmt.text.directions import Direction
from jaxmt.text.tokenizers.words import BOS, EOS, RESERVED

MOST_WEIGHTS = 1_500_000  # attention weights on one page, which add about 4 MB to it
TOO_LONG = "These sentences are too long for their layers and heads to be shown."

Layers = list[Json]


def describe_layers(
    heads: Mapping[str, np.ndarray],
    source: Sequence[str],
    target: Sequence[str],
    directions: tuple[Direction, Direction],
) -> Layers:
    """Return each attention layer's title, words and weights, in the order that the page shows.

    `heads` has the weights [head, query, key] by module name. A decoder's queries are labelled with
    the words that they emit, and its keys with the words that they read. A language model has no
    source, and first reads the end marker of the line before. `directions` are those of the
    source and the target.
    """
    found = {}
    for name, weights in heads.items():
        if not (block := part_names.block_of(name)):
            continue
        is_decoder_self_attention = (block.stack, block.kind) == ("decoder", "self_attention")
        found[part_names.place(name)] = {
            "title": part_names.title(name),
            "source": [RESERVED[BOS if source else EOS], *target[:-1]]
            if is_decoder_self_attention
            else source,
            "target": source if block.stack == "encoder" else target,
            "directions": {"source": directions[is_decoder_self_attention]},
            "is_causal": is_decoder_self_attention,
            "heads": thousandths(weights),
        }
    return [found[key] for key in sorted(found)]


def sentences_that_fit(config: Config, lengths: Sequence[tuple[int, int]]) -> list[int]:
    """Return the indices of the sentences whose attention weights, over all layers and heads, fit
    within a page's `MOST_WEIGHTS`. `lengths` has each sentence's source and target length."""
    model, weights_left, chosen = config.model, MOST_WEIGHTS, []
    encoder = (model.encoder_layers or model.num_layers) * (model.encoder == "transformer")
    decoder = model.num_layers * (model.decoder == "transformer")
    for number, (source, target) in enumerate(lengths):
        cells = encoder * source**2 + decoder * target * (target + source)
        if (weights := model.transformer.heads * cells) <= weights_left:
            weights_left -= weights
            chosen.append(number)
    return chosen


def head_names(sentences: Sequence[Json]) -> list[str]:
    """Return a label for each attention head, such as "Encoder, layer 1, head 2". They are taken
    from the first of a page's sentences that has "layers"."""
    layers: Layers = next((x["layers"] for x in sentences if "layers" in x), [])
    return [f"{x['title']}, head {n + 1}" for x in layers for n in range(len(x["heads"]))]
