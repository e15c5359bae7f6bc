"""Rules that move spaces before any vocabulary is applied: for Moses, LaTeX and the Penn Treebank.

Moses is run through sacremoses without escaping, which changes no word boundary.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any

from jaxmt.text import scripts

SENTENCE_ENDS = ".", "?", "!"

_LATEX_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|%.*|\S")
_LATEX_INVISIBLE = re.compile(r"\\label\s*\{[^{}]*\}|\\nonumber\b")


def moses_tokenize(
    lines: Iterable[str], language: str, split_hyphens: bool = False, compose: bool = False
) -> list[str]:
    """Return the lines tokenised by Moses's rules for the language.

    With `split_hyphens`, "well-known" becomes "well @-@ known", which `moses_detokenize` joins
    again. With `compose`, the text is first put in NFC, since Moses would tear a combining accent
    from its letter.
    """
    lines = map(scripts.compose, lines) if compose else lines
    tokenizer = _sacremoses_tool("MosesTokenizer", language)
    options = {"escape": False, "aggressive_dash_splits": split_hyphens}
    return [" ".join(tokenizer.tokenize(line, **options)) for line in lines]


def moses_detokenize(line: str, language: str) -> str:
    """Return a tokenised line with its punctuation attached again, by Moses's rules for the
    language."""
    return _sacremoses_tool("MosesDetokenizer", language).detokenize(line.split(), unescape=False)


@functools.cache
def _sacremoses_tool(name: str, language: str) -> Any:
    """Return sacremoses's class `name` set up for the language. Both import and set-up are slow."""
    import sacremoses

    return getattr(sacremoses, name)(language)


def tokenize_latex(line: str) -> str:
    """Split into space-separated commands and single characters, dropping what is not rendered:
    comments, labels and `\\nonumber`. A control space becomes `~`."""
    tokens = _LATEX_TOKEN.findall(_LATEX_INVISIBLE.sub(" ", line))
    return " ".join("~" if token.strip() == "\\" else token for token in tokens if token[0] != "%")


def undo_treebank_splits(line: str) -> str:
    """Rejoin what the Penn Treebank splits: "does n't", "it 's", "banks '" and "$ N" each lose
    their space. That corpus never has them joined, so no information is lost."""
    line = re.sub(r"(?<=[\w.>]) (n't|'(?:s|re|ve|ll|d|m)?)(?= |$)", r"\1", line)
    return re.sub(r"(?<!\S)([$#]) (?=N(?: |$))", r"\1", line)


def with_stops_apart(line: str) -> str:
    """Put a space before each ".", "?" or "!" that ends a word. Moses leaves it attached if the
    next word is in lower case."""
    return re.sub(r"(?<=\w)([.?!])(?!\S)", r" \1", line)
