"""The toy corpus: synthetic English→German sentences from a small grammar, with true alignments.

German puts the finite verb second in a main clause and last in a subordinate one, the main verb
after its objects, and time and place before the object. Articles and adjectives agree in gender,
number and case, and verbs in number. Each invented name is used once, so it stays an unknown word.
"""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from jaxmt.data.synthetic import toy_lexicon as lexicon
from jaxmt.text.links import as_line

SIZES = {"train": 12_000, "dev": 300, "test": 500}
MIN_WORDS, MAX_WORDS = 3, 40

Item = TypeVar("Item")


class Pair(NamedTuple):
    english: str
    german: str
    links: list[tuple[int, int]]  # (English position, German position), from 0


class _Word:
    """A word and its translation. The same object in both sides of a phrase makes a link."""

    def __init__(self, english: str, german: str) -> None:
        self.english, self.german = english, german


class _Phrase(NamedTuple):
    english: list[_Word]
    german: list[_Word]


_NOTHING = _Phrase([], [])


def _word(english: str, german: str) -> _Phrase:
    """An empty string on one side makes a word without a link."""
    word = _Word(english, german)
    return _Phrase([word] if english else [], [word] if german else [])


def _join(english: Sequence[_Phrase], german: Sequence[_Phrase] | None = None) -> _Phrase:
    """The same parts in each language's order."""
    return _Phrase(
        [word for part in english for word in part.english],
        [word for part in german or english for word in part.german],
    )


class _Grammar:
    def __init__(self, seed: int) -> None:
        # Of Python's generator only random() is promised to stay the same in every version.
        self.uniform = random.Random(seed).random
        self._names: set[str] = set()

    def chance(self, probability: float) -> bool:
        return self.uniform() < probability

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.uniform() * len(items))]

    def sentence(self) -> _Phrase:
        parts = [self.main_clause()]
        while self.chance(0.35):
            if self.chance(0.7):
                link, clause = self.pick(lexicon.SUBORDINATORS), self.subordinate_clause()
            else:
                link, clause = self.pick(lexicon.COORDINATORS), self.main_clause()
            parts += [_word("", ","), _word(*link), clause]
        return _join([*parts, _word(".", ".")])

    def main_clause(self) -> _Phrase:
        """German moves the last adverbial, if any, to the front, and the subject after the verb."""
        subject, finite, verb, thing, place, time = self.clause_parts()
        if time.english:
            german = [time, finite, subject, place, thing, verb]
        elif place.english:
            german = [place, finite, subject, thing, verb]
        else:
            german = [subject, finite, thing, verb]
        return _join([subject, finite, verb, thing, place, time], german)

    def subordinate_clause(self) -> _Phrase:
        subject, finite, verb, thing, place, time = parts = self.clause_parts()
        return _join(parts, [subject, time, place, thing, verb, finite])

    def clause_parts(self) -> list[_Phrase]:
        """Subject, finite verb, main verb, object, place and time; the last four may be empty."""
        subject, plural = self.being(lexicon.NOMINATIVE)
        main, thing = _NOTHING, _NOTHING
        if self.chance(0.2):
            forms = self.pick(lexicon.ACTIONS)
            finite = _word(forms[plural], forms[2 + plural])
        else:
            verb = self.pick(lexicon.VERBS)
            thing, _ = self.being(verb.case)
            finite = _word(verb.english[plural], verb.german[plural])
            if self.chance(0.6):
                forms, participle = self.pick(lexicon.AUXILIARIES)
                finite = _word(forms[plural], forms[2 + plural])
                main = _word(verb.english[1 + participle], verb.german[1 + participle])
        place, time = _NOTHING, _NOTHING
        if self.chance(0.4):
            where, _ = self.noun_phrase(lexicon.PLACES, lexicon.DATIVE)
            place = _join([_word(*self.pick(lexicon.PREPOSITIONS)), where])
        if self.chance(0.3):
            time = _word(*self.pick(lexicon.ADVERBS))
        return [subject, finite, main, thing, place, time]

    def being(self, case: int) -> tuple[_Phrase, bool]:
        if self.chance(0.15):
            name = self.name()
            return _word(name, name), False
        return self.noun_phrase(lexicon.BEINGS, case)

    def name(self) -> str:
        """Invent a name that has not been used before."""
        while True:
            name = "".join(self.pick(lexicon.SYLLABLES) for _ in range(4)).capitalize()
            if name not in self._names:
                self._names.add(name)
                return name

    def noun_phrase(self, nouns: Sequence[lexicon.Noun], case: int) -> tuple[_Phrase, bool]:
        noun, plural = self.pick(nouns), self.chance(0.3)
        form = lexicon.PLURAL if plural else noun.gender
        if self.chance(0.6):
            article = "the", lexicon.DEFINITE[case][form]
            ending = lexicon.ENDINGS_AFTER_DEFINITE[case][form]
        else:
            article = "some" if plural else "a", lexicon.INDEFINITE[case][form]
            ending = lexicon.ENDINGS_AFTER_INDEFINITE[case][form]
        adjective = _NOTHING
        if self.chance(0.35):
            english, stem = self.pick(lexicon.ADJECTIVES)
            adjective = _word(english, stem + ending)
        german = noun.german[plural]
        if plural and case == lexicon.DATIVE and not german.endswith("n"):
            german += "n"
        if article[0] == "a" and not adjective.english and noun.english[0][0] in "aeiou":
            article = "an", article[1]
        return _join([_word(*article), adjective, _word(noun.english[plural], german)]), plural


@functools.cache
def generate() -> dict[str, list[Pair]]:
    """The three splits. They are the same everywhere, and no sentence occurs twice."""
    grammar = _Grammar(seed=2015)
    pairs: dict[str, Pair] = {}
    while len(pairs) < sum(SIZES.values()):
        english, german = grammar.sentence()
        if all(MIN_WORDS <= len(side) <= MAX_WORDS for side in (english, german)):
            text = " ".join(word.english for word in english)
            links = [(i, german.index(word)) for i, word in enumerate(english) if word in german]
            pairs.setdefault(text, Pair(text, " ".join(word.german for word in german), links))
    # Short sentences run out first, so the splits are dealt at random, not in order of creation.
    dealt = iter(sorted(pairs.values(), key=lambda _: grammar.uniform()))
    return {split: [next(dealt) for _ in range(size)] for split, size in SIZES.items()}


@functools.cache
def link_lines(split: str, from_english: bool) -> list[str]:
    pairs = generate()[split]
    return [as_line(x.links if from_english else ((j, i) for i, j in x.links)) for x in pairs]
