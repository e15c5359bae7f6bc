"""How a vocabulary treats capitals and accents: the form in which it stores a word, and how the
capitals are put back in the output."""

import dataclasses
import enum
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from jaxmt.text.scripts import compose

Counts = Mapping[str, int]


class CaseMode(enum.StrEnum):
    """The values of data.case."""

    KEEP = "keep"
    LOWER = "lower"  # every word is put in lower case
    TRUECASE = "truecase"  # a line's first word is given its usual case


@dataclasses.dataclass(frozen=True)
class Casing:
    """A case mode, with what was learned from the training text in order to apply and undo it."""

    mode: CaseMode = CaseMode.KEEP
    forms: Mapping[str, str] = dataclasses.field(default_factory=dict)  # "paris": "Paris"
    capitalises: bool = False  # whether most lines of the training text begin with a capital
    composes: bool = False  # whether words are put in Unicode's NFC

    @classmethod
    def learn(cls, mode: str, counts: Counts, firsts: Counts) -> "Casing":
        """Return a casing for `mode`, a value of data.case, with each word's usual capitalisation.

        That is its commonest form away from the start of a line or, failing that, at the start.
        `counts` has the training text's word counts, and `firsts` those of the words that begin a
        line.
        """
        if mode == CaseMode.KEEP:
            return cls()

        def evidence(word: str) -> tuple[int, int, str]:
            """Rank a form by its count within lines, then by its total count, then by its
            spelling."""
            return counts[word] - firsts.get(word, 0), counts[word], word

        usual = {word.lower(): word for word in sorted(filter(counts.get, counts), key=evidence)}
        upper, lower = (
            sum(count for word, count in firsts.items() if is_in_case(word[0]))
            for is_in_case in (str.isupper, str.islower)
        )
        forms = {key: form for key, form in usual.items() if key != form}
        return cls(CaseMode(mode), forms, capitalises=upper > lower)

    def within(self, vocabulary: Container[str]) -> "Casing":
        """Return a copy that remembers the usual capitalisation only of the words in
        `vocabulary`."""
        kept = {
            key: form for key, form in self.forms.items() if key in vocabulary or form in vocabulary
        }
        return dataclasses.replace(self, forms=kept)

    def composed(self, text: str) -> str:
        """Return the text in NFC if this casing composes accents, and otherwise unchanged."""
        return compose(text) if self.composes else text

    def strip(self, word: str, first: bool) -> str:
        """Return a word in the form that the vocabulary stores: in lower case, truecased or as it
        is, by the case mode. Truecasing changes it only if it is the `first` of its line. Accents
        are composed if `composes` is set."""
        word = self.composed(word)
        if self.mode == CaseMode.TRUECASE and first:
            return self.forms.get(word.lower(), word.lower())
        return word.lower() if self.mode == CaseMode.LOWER else word

    def stripped_counts(self, counts: Counts, firsts: Counts) -> Counter[str]:
        """Return a text's word counts with each word in the form that the vocabulary stores, such
        as lower case. `counts` are of the words as written, and `firsts` of those that begin a
        line."""
        stripped: Counter[str] = Counter()
        for word, count in counts.items():
            stripped[self.strip(word, first=False)] += count - firsts.get(word, 0)
            stripped[self.strip(word, first=True)] += firsts.get(word, 0)
        return stripped

    def usual_form(self, word: str) -> str:
        """Return the form in which to output a word of the vocabulary, such as "Paris" for
        "paris"."""
        return self.forms.get(word, word) if self.mode == CaseMode.LOWER else word

    def with_capitals(self, words: Sequence[str]) -> list[str]:
        """Return the words with each sentence's first one capitalised, if the training text did
        that. A word that has a capital already, such as iPad, is unchanged."""
        words, starting = list(words), self.capitalises
        for place, word in enumerate(words):
            if starting and any(map(str.isalnum, word)):
                words[place] = word.capitalize() if word.islower() else word
                starting = False
            elif self.mode == CaseMode.LOWER and word in (".", "!", "?"):
                starting = self.capitalises
        return words
