"""Moses tokenisation, by sacremoses. Nothing is escaped, which changes no word boundary."""

import functools
from collections.abc import Iterable
from typing import Any

from jaxmt.text import scripts


def tokenize(
    lines: Iterable[str], language: str, split_hyphens: bool = False, compose: bool = False
) -> list[str]:
    """With `split_hyphens`, "well-known" becomes "well @-@ known", which `detokenize` joins. An
    accent is torn from its letter unless the two are composed first."""
    lines = map(scripts.compose, lines) if compose else lines
    tokenizer = _tool("MosesTokenizer", language)
    options = {"escape": False, "aggressive_dash_splits": split_hyphens}
    return [" ".join(tokenizer.tokenize(line, **options)) for line in lines]


def detokenize(line: str, language: str) -> str:
    return _tool("MosesDetokenizer", language).detokenize(line.split(), unescape=False)


@functools.cache
def _tool(name: str, language: str) -> Any:
    import sacremoses

    return getattr(sacremoses, name)(language)
