"""Tokenizers for applications whose units are not words: class labels, sentences and parse
trees."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxmt.text.brackets import TAG, read_each, repaired
from jaxmt.text.pretokenize import SENTENCE_ENDS, with_stops_apart
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import BOS, PAD, UNK, Replacements, TokenizerOptions, WordTokenizer

HOP = "<hop>"


class LabelTokenizer(WordTokenizer):
    """Encodes a whole line as one class label, for classification.

    `hops` is the number of decoder steps. The last one emits the label. Each earlier one only
    attends to the source, and emits the filler symbol HOP, which has the last id.
    """

    kind, by_line = "labels", True

    def __init__(self, words: Sequence[str], casing: Casing | None = None, hops: int = 1) -> None:
        super().__init__(words, Casing(composes=bool(casing and casing.composes)))
        self.hops = hops
        self._symbols.append(HOP)

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the number of decoder
        steps."""
        return TokenizerOptions(hops=self.hops)

    def split(self, line: str) -> list[str]:
        """Return the symbol of each decoder step: `hops - 1` times the filler HOP, and then the
        whole line as one label. A blank line gives none."""
        label = " ".join(self.casing.composed(line).split())
        return [HOP] * (self.hops - 1) + [label] if label else []

    def encode(self, line: str) -> list[int]:
        """Return `hops - 1` ids of the filler HOP, and then the id of the line's label. A blank
        line gives no ids."""
        if not (steps := self.split(line)):
            return []
        return [len(self) - 1] * (self.hops - 1) + [self._ids.get(steps[-1], UNK)]

    def decode(self, ids: Sequence[int], replacements: Replacements = None) -> str:
        """Return the class label, skipping the first `hops - 1` ids, which are fillers.
        `replacements` is ignored."""
        return " ".join(self._symbols[index] for index in ids[self.hops - 1 :])


class SentenceTokenizer(WordTokenizer):
    """Encodes a source with one position for each sentence, as a memory network reads it. A
    position is a non-zero id followed by the ids of the sentence's words. A sentence of more than
    `longest` words takes several positions."""

    kind, by_line = "sentences", True

    def __init__(self, words: Sequence[str], casing: Casing | None, longest: int) -> None:
        super().__init__(words, casing)
        self.longest, self.depth = longest, 1 + longest

    def _options(self) -> TokenizerOptions:
        """Return the constructor arguments to store with the vocabulary: the most words at one
        source position."""
        return TokenizerOptions(longest=self.longest)

    def _sentences(self, line: str) -> list[list[str]]:
        """Split the line into sentences, each a list of words that takes one source position. A
        sentence of more than `longest` words is cut into several lists."""
        whole: list[list[str]] = []
        for word in with_stops_apart(line).split():
            if not whole or whole[-1][-1][-1] in SENTENCE_ENDS:
                whole.append([])
            whole[-1].append(word)
        # Cut from the end, so that the last position holds as much of a question as it can.
        return [
            words[max(0, end - self.longest) : end]
            for words in whole
            for end in reversed(range(len(words), 0, -self.longest))
        ]

    def encode(self, line: str) -> list[int]:
        """Return one placeholder id (BOS) for each sentence of the line. Only `array` gives the ids
        of the words."""
        return [BOS] * len(self._sentences(line))

    def split(self, line: str) -> list[str]:
        """Return the text at each source position: a sentence, or a part of one that is too
        long."""
        return list(map(" ".join, self._sentences(line)))

    def array(self, line: str) -> np.ndarray:
        """Return the line as [sentence, 1 + longest]. Each row has a placeholder id and then the
        sentence's word ids, padded with PAD."""
        ids, rows = iter(super().encode(with_stops_apart(line))), []
        for words in self._sentences(line):
            padding = [PAD] * (self.longest - len(words))
            rows.append([BOS, *(next(ids) for _ in words), *padding])
        return np.array(rows, np.int32).reshape(-1, self.depth)


class TreeTokenizer(WordTokenizer):
    """Encodes a parse tree as its brackets. Its words are not predicted, but taken from the
    source."""

    kind, by_line = "trees", True

    @classmethod
    def from_tokens(cls, words: Iterable[str]) -> "TreeTokenizer":
        """Build the vocabulary from the whitespace-separated tokens of the training trees."""
        labels = sorted({word[1:] for word in words if word[0] == "("} - {TAG})
        return cls([TAG, *(side + label for label in labels for side in "()")])

    def split(self, line: str) -> list[str]:
        """Return the symbols of a tree in Treebank brackets, such as "(NP", "XX" for a word, and
        ")NP"."""
        return read_each([line], "the tree")[0].symbols

    def encode(self, line: str) -> list[int]:
        """Return the ids of a bracketed tree's symbols. All its words get the same id."""
        return [self._ids.get(symbol, UNK) for symbol in self.split(self.casing.composed(line))]

    def tree_of(self, ids: Sequence[int], source: str) -> str:
        """Return the predicted brackets over the words of `source`, repaired into a well-formed
        tree."""
        return repaired((self._symbols[index] for index in ids), source.split()).line()
