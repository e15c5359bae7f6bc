"""Generated corpora of text for the applications: lists of numbers to copy, reverse or sort, and
small stand-ins for the corpora of headlines, trees, stories and inferences."""

import functools
import random
from collections.abc import Callable, Iterable

from jaxmt.data.formats import SEPARATOR, Pair
from jaxmt.text import brackets

Splits = dict[str, list[Pair]]

NUMBERS = 30  # the lists hold numbers below this
TRAINED_LENGTHS, LONGER_LENGTHS = (4, 12), (13, 20)  # the shortest and the longest list
ALGORITHMS: dict[str, Callable[[list[int]], Iterable[int]]] = {
    "copy": list,
    "reverse": reversed,
    "sort": sorted,
}

NOUNS = ["dog", "cat", "child", "woman", "man", "bird", "horse", "farmer", "robot", "singer"]
ADJECTIVES = ["small", "old", "young", "tall", "quiet", "brown"]
NAMES = ["Mary", "John", "Sandra", "Daniel"]
PLACES = ["garden", "kitchen", "office", "hallway", "bedroom", "cellar"]
ACTIONS = ["running", "eating", "sleeping", "singing", "jumping", "reading", "swimming"]
VERBS = ["sees", "follows", "likes", "finds"]


@functools.cache
def draw_splits(draw: Callable[[random.Random], Pair], train: int, held_out: int) -> Splits:
    """Return the splits "train", "dev" and "test" of a generated corpus, in which no source
    repeats.

    `draw` returns one random pair. There are `train` training pairs, and `held_out` each for dev
    and test. They are shuffled, so that the common ones do not gather in one split.
    """
    rng, found = random.Random(0), dict[str, str]()
    while len(found) < train + 2 * held_out:
        found.setdefault(*draw(rng))
    pairs = rng.sample(list(found.items()), len(found))
    return {"train": pairs[:train], "dev": pairs[train:][:held_out], "test": pairs[-held_out:]}


@functools.cache
def algorithmic_corpus(name: str) -> Splits:
    """Return the splits of a corpus of lists of numbers to "copy", "reverse" or "sort", as `name`
    says. The extra split "longer" has longer lists than any that is trained on."""

    def draw(lengths: tuple[int, int], rng: random.Random) -> Pair:
        numbers = rng.choices(range(NUMBERS), k=rng.randint(*lengths))
        return " ".join(map(str, numbers)), " ".join(map(str, ALGORITHMS[name](numbers)))

    longer = draw_splits(functools.partial(draw, LONGER_LENGTHS), 0, 1000)["test"]
    return draw_splits(functools.partial(draw, TRAINED_LENGTHS), 40_000, 1000) | {"longer": longer}


def draw_headline(rng: random.Random) -> Pair:
    """Draw a sentence about a firm's deal, and its headline."""
    pick = rng.choice
    firm = f"{pick(['North', 'United', 'Pacific', 'Royal'])} {pick(['Oil', 'Steel', 'Rail'])}"
    verb, thing = pick(["buy", "sell", "close", "build"]), pick(["mines", "mills", "ships"])
    deal = f"{verb} {rng.randint(2, 30)} {thing}"
    before = pick(["", "After long talks, ", "In a short statement, ", "As expected, "])
    day, after = pick(["Monday", "Tuesday", "Friday"]), pick(["", " this year", ", analysts said"])
    return f"{before}{firm} said on {day} that it will {deal}{after}.", f"{firm} to {deal}".upper()


def draw_tree(rng: random.Random) -> Pair:
    """Draw a sentence and its parse tree. A prepositional phrase with "of" attaches to the noun
    before it, and one with "near" to the verb."""

    def noun_phrase(depth: int) -> str:
        """Draw a noun phrase in brackets, with at most `depth` nested phrases with "of"."""
        adjective = f"(JJ {rng.choice(ADJECTIVES)})"
        adjective = adjective if rng.random() < 0.4 else ""
        base = f"(NP (DT the) {adjective} (NN {rng.choice(NOUNS)}))"
        if not depth or rng.random() < 0.7:
            return base
        return f"(NP {base} (PP (IN of) {noun_phrase(depth - 1)}))"

    near = f"(PP (IN near) {noun_phrase(0)})"
    near = near if rng.random() < 0.4 else ""
    verb_phrase = f"(VP (VBZ {rng.choice(VERBS)}) {noun_phrase(2)} {near})"
    (made,) = brackets.read([f"(S {noun_phrase(1)} {verb_phrase} (. .))"], "the toy grammar")
    return " ".join(made.words), made.line()


def draw_story(rng: random.Random) -> Pair:
    """Draw a story of people's moves that ends by asking where one of them is, and the answer."""
    moves = [(rng.choice(NAMES), rng.choice(PLACES)) for _ in range(rng.randint(2, 6))]
    name = rng.choice(moves)[0]
    told = " ".join(f"{who} went to the {where}." for who, where in moves)
    return f"{told} Where is {name}?", dict(moves)[name]


def draw_inference(rng: random.Random) -> Pair:
    """Draw a premise with a hypothesis, and the label entailment, contradiction or neutral."""
    nouns, actions = rng.sample(NOUNS, 2), rng.sample(ACTIONS, 2)
    premise = f"A {rng.choice(ADJECTIVES)} {nouns[0]} is {actions[0]}"
    label = rng.choice(["entailment", "contradiction", "neutral"])
    noun, action = rng.choice([(0, 1), (1, 0), (1, 1)]) if label == "neutral" else (0, 0)
    denies = rng.random() < 0.5 if label == "neutral" else label == "contradiction"
    hypothesis = f"The {nouns[noun]} is {'not ' if denies else ''}{actions[action]}"
    return f"{premise} in the {rng.choice(PLACES)} {SEPARATOR} {hypothesis}", label
