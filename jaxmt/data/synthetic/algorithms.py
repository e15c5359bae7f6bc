"""Copying, reversing and sorting lists of numbers."""

import functools
import random
from collections.abc import Callable

from jaxmt.data.formats import Pair
from jaxmt.data.synthetic.drawing import Splits, distinct

NUMBERS = 30
TRAINED, LONGER = (4, 12), (13, 20)  # lengths
RULES: dict[str, Callable] = {"copy": list, "reverse": reversed, "sort": sorted}


@functools.cache
def corpus(name: str) -> Splits:
    def draw(lengths: tuple[int, int], chance: random.Random) -> Pair:
        numbers = chance.choices(range(NUMBERS), k=chance.randint(*lengths))
        return " ".join(map(str, numbers)), " ".join(map(str, RULES[name](numbers)))

    longer = distinct(functools.partial(draw, LONGER), 0, 1000)["test"]
    return distinct(functools.partial(draw, TRAINED), 40_000, 1000) | {"longer": longer}
