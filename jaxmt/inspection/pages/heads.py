"""A Transformer's layers and heads, as heads.js draws them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.inspection.pages.rendering import thousandths
from jaxmt.text.tokenizers.words import BOS, EOS, RESERVED

MOST_WEIGHTS = 1_500_000  # on one page, which they make about 4 MB larger
TOO_LONG = "These sentences are too long for their layers and heads to be shown."
_NAME = re.compile(r"(?:(encoder|decoder)\.)?.*?layers\.(\d+)\.(self|source)_attention")
_KINDS = {
    ("encoder", "self"): "Encoder",
    ("decoder", "self"): "Decoder",
    ("decoder", "source"): "Decoder to source",
}

Layers = list[dict[str, Any]]


def layers(heads: Mapping[str, np.ndarray], source: Sequence[str], target: Sequence[str]) -> Layers:
    """From [head, query, key] by each module's name. A decoder's queries are named by the words
    that they emit, and its keys by those that they read. Without a source, that begins with the
    end of a line before."""
    found = {}
    for name, weights in heads.items():
        if not (parts := _NAME.fullmatch(name)):
            continue
        stack, depth, kind = parts[1] or "decoder", int(parts[2]), parts[3]
        is_own = (stack, kind) == ("decoder", "self")
        found[list(_KINDS).index((stack, kind)), depth] = {
            "title": f"{_KINDS[stack, kind]}, layer {depth + 1}",
            "source": [RESERVED[BOS if source else EOS], *target[:-1]] if is_own else source,
            "target": source if stack == "encoder" else target,
            "heads": thousandths(weights),
        }
    return [found[key] for key in sorted(found)]


def fitting(config: Config, lengths: Sequence[tuple[int, int]]) -> list[int]:
    """The sentences whose heads a page has room for, by their sources' and targets' lengths."""
    model, room, chosen = config.model, MOST_WEIGHTS, []
    encoder = (model.encoder_layers or model.num_layers) * (model.encoder == "transformer")
    decoder = model.num_layers * (model.decoder == "transformer")
    for number, (source, target) in enumerate(lengths):
        cells = encoder * source**2 + decoder * target * (target + source)
        if (weights := model.transformer.heads * cells) <= room:
            room -= weights
            chosen.append(number)
    return chosen


def names(sentences: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of the heads that these sentences have as `layers`."""
    own: Layers = next((x["layers"] for x in sentences if "layers" in x), [])
    return [f"{x['title']}, head {n + 1}" for x in own for n in range(len(x["heads"]))]
