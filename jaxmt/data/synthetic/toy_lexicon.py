"""The toy corpus's words, and German inflection."""

from typing import NamedTuple

CASES = NOMINATIVE, ACCUSATIVE, DATIVE = range(3)
FORMS = MASCULINE, FEMININE, NEUTER, PLURAL = range(4)


class Noun(NamedTuple):
    english: tuple[str, str]  # singular, plural
    german: tuple[str, str]
    gender: int


class Verb(NamedTuple):
    english: tuple[str, str, str]  # singular, plural (also the infinitive), participle
    german: tuple[str, str, str]
    case: int  # of its object


def _noun(entry: str) -> Noun:
    one, many, article, eins, viele = entry.split()
    return Noun((one, many), (eins, viele), ("der", "die", "das").index(article))


def _verb(entry: str, case: int) -> Verb:
    sees, see, seen, sieht, sehen, gesehen = entry.split()
    return Verb((sees, see, seen), (sieht, sehen, gesehen), case)


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(entry.split()[0], entry.split()[1]) for entry in text.split(",")]


BEINGS = [
    _noun(entry)
    for entry in [
        "man men der Mann Männer",
        " woman women die Frau Frauen",
        "\n    child children das Kind Kinder",
        " dog dogs der Hund Hunde",
        " cat cats die Katze Katzen",
        "\n    horse horses das Pferd Pferde",
        " teacher teachers der Lehrer Lehrer",
        "\n    doctor doctors der Arzt Ärzte",
        " sister sisters die Schwester Schwestern",
        "\n    girl girls das Mädchen Mädchen",
        " bird birds der Vogel Vögel",
        " cow cows die Kuh Kühe",
        "\n    king kings der König Könige",
        " aunt aunts die Tante Tanten",
        " pig pigs das Schwein Schweine",
        "\n    baker bakers der Bäcker Bäcker",
        " goat goats die Ziege Ziegen",
        " fox foxes der Fuchs Füchse",
        "\n    mouse mice die Maus Mäuse",
        " camel camels das Kamel Kamele",
    ]
]
PLACES = [
    _noun(entry)
    for entry in [
        "garden gardens der Garten Gärten",
        " house houses das Haus Häuser",
        "\n    school schools die Schule Schulen",
        " forest forests der Wald Wälder",
        "\n    church churches die Kirche Kirchen",
        " village villages das Dorf Dörfer",
        "\n    tower towers der Turm Türme",
        " barn barns die Scheune Scheunen",
        "\n    tent tents das Zelt Zelte",
        " town towns die Stadt Städte",
    ]
]
VERBS = [
    _verb(entry, ACCUSATIVE)
    for entry in [
        "sees see seen sieht sehen gesehen",
        " finds find found findet finden gefunden",
        "\n    hears hear heard hört hören gehört",
        " paints paint painted malt malen gemalt",
        "\n    feeds feed fed füttert füttern gefüttert",
        " visits visit visited besucht besuchen besucht",
        "\n    carries carry carried trägt tragen getragen",
        " calls call called ruft rufen gerufen",
        "\n    washes wash washed wäscht waschen gewaschen",
        " chases chase chased jagt jagen gejagt\n    ",
    ]
] + [
    _verb(entry, DATIVE)
    for entry in [
        "helps help helped hilft helfen geholfen",
        "\n    thanks thank thanked dankt danken gedankt",
        "\n    answers answer answered antwortet antworten geantwortet",
    ]
]
# Intransitive verbs: English singular and plural, German singular and plural.
ACTIONS = [
    entry.split()
    for entry in [
        "sleeps sleep schläft schlafen",
        " laughs laugh lacht lachen",
        "\n    sings sing singt singen",
        " waits wait wartet warten",
        " dances dance tanzt tanzen",
        "\n    plays play spielt spielen",
    ]
]
# Auxiliaries, in the same order, and whether the main verb is then a participle.
AUXILIARIES = [
    (["has", "have", "hat", "haben"], True),
    (["will", "will", "wird", "werden"], False),
    (["must", "must", "muss", "müssen"], False),
    (["can", "can", "kann", "können"], False),
]
ADJECTIVES = _pairs(
    """small klein, big groß, young jung, tired müd, red rot, green grün, clever klug,
    happy glücklich, quiet still, beautiful schön, strong stark, sad traurig"""
)
ADVERBS = _pairs("today heute, now jetzt, sometimes manchmal, again wieder, here hier")
PREPOSITIONS = _pairs("in in, behind hinter, beside neben, before vor")  # all take the dative
SUBORDINATORS = _pairs("because weil, although obwohl, while während, if wenn")
COORDINATORS = _pairs("and und, but aber")
SYLLABLES = [
    "ba",
    "bel",
    "dor",
    "du",
    "fen",
    "ga",
    "gri",
    "ka",
    "kol",
    "lu",
    "mar",
    "mi",
    "nor",
    "pe",
    "quil",
    "ra",
    "ru",
    "sa",
    "tan",
    "vi",
    "wex",
    "yo",
    "zor",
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
