"""Small stand-ins for the corpora of headlines, trees, stories and inferences."""

import random

from jaxmt.data.formats import SEPARATOR, Pair
from jaxmt.text import brackets

NOUNS = ["dog", "cat", "child", "woman", "man", "bird", "horse", "farmer", "robot", "singer"]
ADJECTIVES = ["small", "old", "young", "tall", "quiet", "brown"]
NAMES = ["Mary", "John", "Sandra", "Daniel"]
PLACES = ["garden", "kitchen", "office", "hallway", "bedroom", "cellar"]
ACTIONS = ["running", "eating", "sleeping", "singing", "jumping", "reading", "swimming"]
VERBS = ["sees", "follows", "likes", "finds"]


def headline(chance: random.Random) -> Pair:
    pick = chance.choice
    firm = f"{pick(['North', 'United', 'Pacific', 'Royal'])} {pick(['Oil', 'Steel', 'Rail'])}"
    verb, thing = pick(["buy", "sell", "close", "build"]), pick(["mines", "mills", "ships"])
    deal = f"{verb} {chance.randint(2, 30)} {thing}"
    before = pick(["", "After long talks, ", "In a short statement, ", "As expected, "])
    day, after = pick(["Monday", "Tuesday", "Friday"]), pick(["", " this year", ", analysts said"])
    return f"{before}{firm} said on {day} that it will {deal}{after}.", f"{firm} to {deal}".upper()


def tree(chance: random.Random) -> Pair:
    """A prepositional phrase attaches to the noun before it with "of", and else to the verb."""

    def noun_phrase(depth: int) -> str:
        adjective = f"(JJ {chance.choice(ADJECTIVES)})"
        adjective = adjective if chance.random() < 0.4 else ""
        base = f"(NP (DT the) {adjective} (NN {chance.choice(NOUNS)}))"
        if not depth or chance.random() < 0.7:
            return base
        return f"(NP {base} (PP (IN of) {noun_phrase(depth - 1)}))"

    near = f"(PP (IN near) {noun_phrase(0)})"
    near = near if chance.random() < 0.4 else ""
    verb_phrase = f"(VP (VBZ {chance.choice(VERBS)}) {noun_phrase(2)} {near})"
    (made,) = brackets.read([f"(S {noun_phrase(1)} {verb_phrase} (. .))"], "the toy grammar")
    return " ".join(made.words), made.line()


def story(chance: random.Random) -> Pair:
    moves = [(chance.choice(NAMES), chance.choice(PLACES)) for _ in range(chance.randint(2, 6))]
    name = chance.choice(moves)[0]
    told = " ".join(f"{who} went to the {where}." for who, where in moves)
    return f"{told} Where is {name}?", dict(moves)[name]


def inference(chance: random.Random) -> Pair:
    nouns, actions = chance.sample(NOUNS, 2), chance.sample(ACTIONS, 2)
    premise = f"A {chance.choice(ADJECTIVES)} {nouns[0]} is {actions[0]}"
    label = chance.choice(["entailment", "contradiction", "neutral"])
    noun, action = chance.choice([(0, 1), (1, 0), (1, 1)]) if label == "neutral" else (0, 0)
    denies = chance.random() < 0.5 if label == "neutral" else label == "contradiction"
    hypothesis = f"The {nouns[noun]} is {'not ' if denies else ''}{actions[action]}"
    return f"{premise} in the {chance.choice(PLACES)} {SEPARATOR} {hypothesis}", label
