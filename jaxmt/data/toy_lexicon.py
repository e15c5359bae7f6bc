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
    for entry in """man men der Mann Männer, woman women die Frau Frauen,
    child children das Kind Kinder, dog dogs der Hund Hunde, cat cats die Katze Katzen,
    horse horses das Pferd Pferde, teacher teachers der Lehrer Lehrer,
    doctor doctors der Arzt Ärzte, sister sisters die Schwester Schwestern,
    girl girls das Mädchen Mädchen, bird birds der Vogel Vögel, cow cows die Kuh Kühe,
    king kings der König Könige, aunt aunts die Tante Tanten, pig pigs das Schwein Schweine,
    baker bakers der Bäcker Bäcker, goat goats die Ziege Ziegen, fox foxes der Fuchs Füchse,
    mouse mice die Maus Mäuse, camel camels das Kamel Kamele""".split(",")
]
PLACES = [
    _noun(entry)
    for entry in """garden gardens der Garten Gärten, house houses das Haus Häuser,
    school schools die Schule Schulen, forest forests der Wald Wälder,
    church churches die Kirche Kirchen, village villages das Dorf Dörfer,
    tower towers der Turm Türme, barn barns die Scheune Scheunen,
    tent tents das Zelt Zelte, town towns die Stadt Städte""".split(",")
]
VERBS = [
    _verb(entry, ACCUSATIVE)
    for entry in """sees see seen sieht sehen gesehen, finds find found findet finden gefunden,
    hears hear heard hört hören gehört, paints paint painted malt malen gemalt,
    feeds feed fed füttert füttern gefüttert, visits visit visited besucht besuchen besucht,
    carries carry carried trägt tragen getragen, calls call called ruft rufen gerufen,
    washes wash washed wäscht waschen gewaschen, chases chase chased jagt jagen gejagt
    """.split(",")
] + [
    _verb(entry, DATIVE)
    for entry in """helps help helped hilft helfen geholfen,
    thanks thank thanked dankt danken gedankt,
    answers answer answered antwortet antworten geantwortet""".split(",")
]
# Intransitive verbs: English singular and plural, German singular and plural.
ACTIONS = [
    entry.split()
    for entry in """sleeps sleep schläft schlafen, laughs laugh lacht lachen,
    sings sing singt singen, waits wait wartet warten, dances dance tanzt tanzen,
    plays play spielt spielen""".split(",")
]
# Auxiliaries, in the same order, and whether the main verb is then a participle.
AUXILIARIES = [
    ("has have hat haben".split(), True),
    ("will will wird werden".split(), False),
    ("must must muss müssen".split(), False),
    ("can can kann können".split(), False),
]
ADJECTIVES = _pairs(
    """small klein, big groß, young jung, tired müd, red rot, green grün, clever klug,
    happy glücklich, quiet still, beautiful schön, strong stark, sad traurig"""
)
ADVERBS = _pairs("today heute, now jetzt, sometimes manchmal, again wieder, here hier")
PREPOSITIONS = _pairs("in in, behind hinter, beside neben, before vor")  # all take the dative
SUBORDINATORS = _pairs("because weil, although obwohl, while während, if wenn")
COORDINATORS = _pairs("and und, but aber")
SYLLABLES = "ba bel dor du fen ga gri ka kol lu mar mi nor pe quil ra ru sa tan vi wex yo zor".split()

# Rows are cases; columns are masculine, feminine, neuter and plural.
DEFINITE = ["der die das die".split(), "den die das die".split(), "dem der dem den".split()]
INDEFINITE = [
    "ein eine ein einige".split(),
    "einen eine ein einige".split(),
    "einem einer einem einigen".split(),
]
ENDINGS_AFTER_DEFINITE = ["e e e en".split(), "en e e en".split(), "en en en en".split()]
ENDINGS_AFTER_INDEFINITE = ["er e es e".split(), "en e es e".split(), "en en en en".split()]
