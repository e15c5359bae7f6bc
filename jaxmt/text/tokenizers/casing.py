"""The form in which a vocabulary has a word: with its accents composed, and without the capitals
that are put back afterwards."""

import dataclasses
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from jaxmt.text.scripts import compose

Counts = Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class Casing:
    """The mode "lower" lower-cases all words; "truecase" gives a line's first its usual case."""

    mode: str = "keep"
    forms: Mapping[str, str] = dataclasses.field(default_factory=dict)  # "paris": "Paris"
    capitalises: bool = False  # whether most lines of the training text begin with a capital
    composes: bool = False  # whether words are put in Unicode's NFC

    @classmethod
    def learn(cls, mode: str, counts: Counts, firsts: Counts) -> "Casing":
        """A word's usual form is its commonest within lines and, failing that, at their starts.
        `counts` include the `firsts`."""
        if mode == "keep":
            return cls()

        def evidence(word: str) -> tuple[int, int, str]:
            return counts[word] - firsts.get(word, 0), counts[word], word

        usual = {word.lower(): word for word in sorted(filter(counts.get, counts), key=evidence)}
        upper, lower = (
            sum(count for word, count in firsts.items() if is_in_case(word[0]))
            for is_in_case in (str.isupper, str.islower)
        )
        return cls(mode, {key: form for key, form in usual.items() if key != form}, upper > lower)

    def within(self, vocabulary: Container[str]) -> "Casing":
        """A copy without the forms of words that are outside the vocabulary."""
        kept = {k: form for k, form in self.forms.items() if k in vocabulary or form in vocabulary}
        return dataclasses.replace(self, forms=kept)

    def composed(self, text: str) -> str:
        return compose(text) if self.composes else text

    def strip(self, word: str, first: bool) -> str:
        word = self.composed(word)
        if self.mode == "truecase" and first:
            return self.forms.get(word.lower(), word.lower())
        return word.lower() if self.mode == "lower" else word

    def stripped_counts(self, counts: Counts, firsts: Counts) -> Counter[str]:
        stripped: Counter[str] = Counter()
        for word, count in counts.items():
            stripped[self.strip(word, first=False)] += count - firsts.get(word, 0)
            stripped[self.strip(word, first=True)] += firsts.get(word, 0)
        return stripped

    def usual(self, word: str) -> str:
        """The form in which to write a word of the vocabulary."""
        return self.forms.get(word, word) if self.mode == "lower" else word

    def with_capitals(self, words: Sequence[str]) -> list[str]:
        """Capitalise sentence starts. A word that has a capital, such as iPad, is unchanged."""
        words, starting = list(words), self.capitalises
        for place, word in enumerate(words):
            if starting and any(map(str.isalnum, word)):
                words[place], starting = word.capitalize() if word.islower() else word, False
            elif self.mode == "lower" and word in (".", "!", "?"):
                starting = self.capitalises
        return words
