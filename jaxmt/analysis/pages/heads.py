"""A Transformer's layers and heads, as heads.js draws them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmt.analysis.pages.rendering import thousandths
from jaxmt.text.tokenizers.words import BOS, EOS, RESERVED

MOST_WEIGHTS = 1_500_000  # on one page, which they make about 4 MB larger
AT_ONCE = 10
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


def add_layers(
    sentences: Sequence[dict[str, Any]], of_some: Callable[[slice], Iterator[Layers]]
) -> list[str]:
    """Gives the first sentences their `layers`, as many as fit a page. Returns the heads' names."""
    room, names = MOST_WEIGHTS, []
    for start in range(0, len(sentences), AT_ONCE):
        some = slice(start, start + AT_ONCE)
        for sentence, own in zip(sentences[some], of_some(some), strict=True):
            if not own:
                continue
            sentence["layers"] = own
            names = [f"{x['title']}, head {n + 1}" for x in own for n in range(len(x["heads"]))]
            room -= sum(len(x["heads"]) * len(x["source"]) * len(x["target"]) for x in own)
            if room <= 0:
                return names
    return names
