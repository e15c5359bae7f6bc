"""What a model's attention layers and blocks are called in tables, figures and pages."""

import re
from typing import NamedTuple

_NAME = re.compile(r"(?:(encoder|decoder)\.)?.*?layers\.(\d+)\.(\w+)")
_KINDS = {
    ("encoder", "self_attention"): "Encoder",
    ("decoder", "self_attention"): "Decoder",
    ("decoder", "source_attention"): "Decoder to source",
    ("encoder", "feed_forward"): "Encoder feed-forward",
    ("decoder", "feed_forward"): "Decoder feed-forward",
}


class Block(NamedTuple):
    """Where a block is in a Transformer."""

    stack: str  # "encoder" or "decoder"
    depth: int  # from 0
    kind: str  # "self_attention", "source_attention" or "feed_forward"


def block_of(module: str) -> Block | None:
    """Return the block that has this dotted name, or None for a recurrent decoder's attention."""
    found = _NAME.fullmatch(module)
    return Block(found[1] or "decoder", int(found[2]), found[3]) if found else None


def title(module: str, head: int | None = None) -> str:
    """Return a name such as "Encoder, layer 1, head 2", in which layers and heads count from 1."""
    if not (block := block_of(module)):
        return "Attention"
    text = f"{_KINDS[block.stack, block.kind]}, layer {block.depth + 1}"
    return text if head is None else f"{text}, head {head + 1}"


def place(module: str) -> tuple[int, int]:
    """Return the key by which modules are listed: by their kind, and then from the first layer."""
    if not (block := block_of(module)):
        return len(_KINDS), 0
    return list(_KINDS).index((block.stack, block.kind)), block.depth


def attends_to_source(module: str) -> bool:
    """Return True if the module is a decoder's attention to the source."""
    block = block_of(module)
    return not block or block.kind == "source_attention"
