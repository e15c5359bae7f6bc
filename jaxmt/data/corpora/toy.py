"""The toy corpus: synthetic English→German sentences from a small grammar, with true alignments.

German puts the finite verb second in a main clause and last in a subordinate one, the main verb
after its objects, and time and place before the object. Articles and adjectives agree in gender,
number and case, and verbs in number. Each invented name is used once, so it stays an unknown word.
"""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from jaxmt.text.links import as_line

CASES = NOMINATIVE, ACCUSATIVE, DATIVE = range(3)
FORMS = MASCULINE, FEMININE, NEUTER, PLURAL = range(4)

SIZES = {"train": 12_000, "dev": 300, "test": 500}
MIN_WORDS, MAX_WORDS = 3, 40

Item = TypeVar("Item")


class Noun(NamedTuple):
    """A noun's English and German forms, and its German gender."""

    english: tuple[str, str]  # singular, plural
    german: tuple[str, str]
    gender: int


class Verb(NamedTuple):
    """A transitive verb's English and German forms."""

    english: tuple[str, str, str]  # singular, plural (also the infinitive), participle
    german: tuple[str, str, str]
    case: int  # of its object


def _parse_noun(entry: str) -> Noun:
    """Parse an entry such as "man men der Mann Männer". The article gives the gender."""
    one, many, article, eins, viele = entry.split()
    return Noun((one, many), (eins, viele), ("der", "die", "das").index(article))


def _parse_verb(entry: str, case: int) -> Verb:
    """Parse an entry such as "sees see seen sieht sehen gesehen". `case` is the grammatical case of
    the verb's object."""
    sees, see, seen, sieht, sehen, gesehen = entry.split()
    return Verb((sees, see, seen), (sieht, sehen, gesehen), case)


def _parse_pairs(text: str) -> list[tuple[str, str]]:
    """Parse comma-separated pairs of an English and a German word."""
    return [(entry.split()[0], entry.split()[1]) for entry in text.split(",")]


BEINGS = [
    _parse_noun(entry)
    for entry in [
        "man men der Mann Männer",
        "woman women die Frau Frauen",
        "child children das Kind Kinder",
        "dog dogs der Hund Hunde",
        "cat cats die Katze Katzen",
        "horse horses das Pferd Pferde",
        "teacher teachers der Lehrer Lehrer",
        "doctor doctors der Arzt Ärzte",
        "sister sisters die Schwester Schwestern",
        "girl girls das Mädchen Mädchen",
        "bird birds der Vogel Vögel",
        "cow cows die Kuh Kühe",
        "king kings der König Könige",
        "aunt aunts die Tante Tanten",
        "pig pigs das Schwein Schweine",
        "baker bakers der Bäcker Bäcker",
        "goat goats die Ziege Ziegen",
        "fox foxes der Fuchs Füchse",
        "mouse mice die Maus Mäuse",
        "camel camels das Kamel Kamele",
    ]
]
PLACES = [
    _parse_noun(entry)
    for entry in [
        "garden gardens der Garten Gärten",
        "house houses das Haus Häuser",
        "school schools die Schule Schulen",
        "forest forests der Wald Wälder",
        "church churches die Kirche Kirchen",
        "village villages das Dorf Dörfer",
        "tower towers der Turm Türme",
        "barn barns die Scheune Scheunen",
        "tent tents das Zelt Zelte",
        "town towns die Stadt Städte",
    ]
]
VERBS = [
    _parse_verb(entry, ACCUSATIVE)
    for entry in [
        "sees see seen sieht sehen gesehen",
        "finds find found findet finden gefunden",
        "hears hear heard hört hören gehört",
        "paints paint painted malt malen gemalt",
        "feeds feed fed füttert füttern gefüttert",
        "visits visit visited besucht besuchen besucht",
        "carries carry carried trägt tragen getragen",
        "calls call called ruft rufen gerufen",
        "washes wash washed wäscht waschen gewaschen",
        "chases chase chased jagt jagen gejagt",
    ]
] + [
    _parse_verb(entry, DATIVE)
    for entry in [
        "helps help helped hilft helfen geholfen",
        "thanks thank thanked dankt danken gedankt",
        "answers answer answered antwortet antworten geantwortet",
    ]
]
# Intransitive verbs: English singular and plural, German singular and plural.
ACTIONS = [
    entry.split()
    for entry in [
        "sleeps sleep schläft schlafen",
        "laughs laugh lacht lachen",
        "sings sing singt singen",
        "waits wait wartet warten",
        "dances dance tanzt tanzen",
        "plays play spielt spielen",
    ]
]
# Auxiliaries, in the same order, and whether the main verb is then a participle.
AUXILIARIES = [
    (["has", "have", "hat", "haben"], True),
    (["will", "will", "wird", "werden"], False),
    (["must", "must", "muss", "müssen"], False),
    (["can", "can", "kann", "können"], False),
]
ADJECTIVES = _parse_pairs(
    """small klein, big groß, young jung, tired müd, red rot, green grün, clever klug,
    happy glücklich, quiet still, beautiful schön, strong stark, sad traurig"""
)
ADVERBS = _parse_pairs("today heute, now jetzt, sometimes manchmal, again wieder, here hier")
PREPOSITIONS = _parse_pairs("in in, behind hinter, beside neben, before vor")  # all take the dative
SUBORDINATORS = _parse_pairs("because weil, although obwohl, while während, if wenn")
COORDINATORS = _parse_pairs("and und, but aber")
SYLLABLES = [
    *("ba", "bel", "dor", "du", "fen", "ga", "gri", "ka", "kol", "lu", "mar", "mi"),
    *("nor", "pe", "quil", "ra", "ru", "sa", "tan", "vi", "wex", "yo", "zor"),
]

# Rows are cases; columns are masculine, feminine, neuter and plural.
DEFINITE = [
    ["der", "die", "das", "die"],
    ["den", "die", "das", "die"],
    ["dem", "der", "dem", "den"],
]
INDEFINITE = [
    ["ein", "eine", "ein", "einige"],
    ["einen", "eine", "ein", "einige"],
    ["einem", "einer", "einem", "einigen"],
]
ENDINGS_AFTER_DEFINITE = [["e", "e", "e", "en"], ["en", "e", "e", "en"], ["en", "en", "en", "en"]]
ENDINGS_AFTER_INDEFINITE = [
    ["er", "e", "es", "e"],
    ["en", "e", "es", "e"],
    ["en", "en", "en", "en"],
]


class Pair(NamedTuple):
    """An English sentence, its German translation and their word alignment."""

    english: str
    german: str
    links: list[tuple[int, int]]  # (English position, German position), from 0


class _Word:
    """A word and its translation. The same object in both sides of a phrase makes a link."""

    def __init__(self, english: str, german: str) -> None:
        self.english, self.german = english, german


class _Phrase(NamedTuple):
    """The words of one phrase, in English order and in German order."""

    english: list[_Word]
    german: list[_Word]


_NOTHING = _Phrase([], [])


def _word(english: str, german: str) -> _Phrase:
    """Return a phrase of one English word aligned to one German word. If either is "", the other
    stands alone and has no alignment link."""
    word = _Word(english, german)
    return _Phrase([word] if english else [], [word] if german else [])


def _join(english: Sequence[_Phrase], german: Sequence[_Phrase] | None = None) -> _Phrase:
    """Join phrases, given in English order and, if that differs, again in German order."""
    return _Phrase(
        [word for part in english for word in part.english],
        [word for part in german or english for word in part.german],
    )


class _Grammar:
    """Draws random sentences. Changing the order of its draws would change the corpus."""

    def __init__(self, seed: int) -> None:
        # Of Python's generator only random() is promised to stay the same in every version.
        self.uniform = random.Random(seed).random
        self._names: set[str] = set()

    def flip(self, probability: float) -> bool:
        """Return True with that probability."""
        return self.uniform() < probability

    def pick(self, items: Sequence[Item]) -> Item:
        """Return one of the items at random."""
        return items[int(self.uniform() * len(items))]

    def sentence(self) -> _Phrase:
        """Draw a main clause, any number of further clauses, and a full stop."""
        parts = [self.main_clause()]
        while self.flip(0.35):
            if self.flip(0.7):
                link, clause = self.pick(SUBORDINATORS), self.subordinate_clause()
            else:
                link, clause = self.pick(COORDINATORS), self.main_clause()
            parts += [_word("", ","), _word(*link), clause]
        return _join([*parts, _word(".", ".")])

    def main_clause(self) -> _Phrase:
        """Draw a main clause. German moves its last adverbial, if it has one, to the front, and
        then puts the subject after the verb."""
        subject, finite, verb, thing, place, time = self.clause_parts()
        if time.english:
            german = [time, finite, subject, place, thing, verb]
        elif place.english:
            german = [place, finite, subject, thing, verb]
        else:
            german = [subject, finite, thing, verb]
        return _join([subject, finite, verb, thing, place, time], german)

    def subordinate_clause(self) -> _Phrase:
        """Draw a subordinate clause, in which German puts the finite verb last."""
        subject, finite, verb, thing, place, time = parts = self.clause_parts()
        return _join(parts, [subject, time, place, thing, verb, finite])

    def clause_parts(self) -> list[_Phrase]:
        """Draw a subject, a finite verb, a main verb, an object, a place and a time. The last four
        may be empty."""
        subject, plural = self.being(NOMINATIVE)
        main, thing = _NOTHING, _NOTHING
        if self.flip(0.2):
            forms = self.pick(ACTIONS)
            finite = _word(forms[plural], forms[2 + plural])
        else:
            verb = self.pick(VERBS)
            thing, _ = self.being(verb.case)
            finite = _word(verb.english[plural], verb.german[plural])
            if self.flip(0.6):
                forms, participle = self.pick(AUXILIARIES)
                finite = _word(forms[plural], forms[2 + plural])
                main = _word(verb.english[1 + participle], verb.german[1 + participle])
        place, time = _NOTHING, _NOTHING
        if self.flip(0.4):
            where, _ = self.noun_phrase(PLACES, DATIVE)
            place = _join([_word(*self.pick(PREPOSITIONS)), where])
        if self.flip(0.3):
            time = _word(*self.pick(ADVERBS))
        return [subject, finite, main, thing, place, time]

    def being(self, case: int) -> tuple[_Phrase, bool]:
        """Return a random phrase for a name, a person or an animal in that grammatical case, and
        whether it is plural."""
        if self.flip(0.15):
            name = self.name()
            return _word(name, name), False
        return self.noun_phrase(BEINGS, case)

    def name(self) -> str:
        """Invent a name that has not been used before."""
        while True:
            name = "".join(self.pick(SYLLABLES) for _ in range(4)).capitalize()
            if name not in self._names:
                self._names.add(name)
                return name

    def noun_phrase(self, nouns: Sequence[Noun], case: int) -> tuple[_Phrase, bool]:
        """Draw one of the nouns with its article and perhaps an adjective, inflected for that
        grammatical case. Also return whether it is plural."""
        noun, plural = self.pick(nouns), self.flip(0.3)
        form = PLURAL if plural else noun.gender
        if self.flip(0.6):
            article = "the", DEFINITE[case][form]
            ending = ENDINGS_AFTER_DEFINITE[case][form]
        else:
            article = "some" if plural else "a", INDEFINITE[case][form]
            ending = ENDINGS_AFTER_INDEFINITE[case][form]
        adjective = _NOTHING
        if self.flip(0.35):
            english, stem = self.pick(ADJECTIVES)
            adjective = _word(english, stem + ending)
        german = noun.german[plural]
        if plural and case == DATIVE and not german.endswith("n"):
            german += "n"
        if article[0] == "a" and not adjective.english and noun.english[0][0] in "aeiou":
            article = "an", article[1]
        return _join([_word(*article), adjective, _word(noun.english[plural], german)]), plural


@functools.cache
def generate() -> dict[str, list[Pair]]:
    """Return the toy English-German corpus as the splits "train", "dev" and "test". It is the same
    on every machine, and no sentence occurs twice."""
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
    """Return the true word alignments of a split of the toy corpus, as lines in Pharaoh format.
    `from_english` says whether English is the source."""
    pairs = generate()[split]
    return [
        as_line(pair.links if from_english else ((j, i) for i, j in pair.links)) for pair in pairs
    ]
