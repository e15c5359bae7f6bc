"""Coloured shapes on a page of three by three places, with their captions."""

import functools
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

from jaxmt.data.formats import Pair
from jaxmt.data.synthetic.drawing import as_files, distinct

SIDE = 48
FINER = 4  # it is drawn this much larger, for smooth edges
PLACES = [
    *("at the top left", "at the top", "at the top right"),
    *("on the left", "in the middle", "on the right"),
    *("at the bottom left", "at the bottom", "at the bottom right"),
]
RADII = {"small": 4, "large": 7}
COLOURS = ["red", "green", "blue", "orange", "purple", "black"]
# A regular polygon's corners, and its turn in degrees.
SHAPES = {"circle": (40, 0), "square": (4, 0), "diamond": (4, 45), "triangle": (3, 0)}


def scene(most: int, chance: random.Random) -> Pair:
    """The caption goes in reading order."""
    places = sorted(chance.sample(range(len(PLACES)), chance.randint(2, most)))
    pick = chance.choice
    things = [(pick(list(RADII)), pick(COLOURS), pick(list(SHAPES)), at) for at in places]
    *others, last = (f"a {size} {hue} {shape} {PLACES[at]}" for size, hue, shape, at in things)
    return json.dumps(things), f"{' , '.join(others)} and {last}"


def _write(split: str, things: str, chance: random.Random, path: Path) -> None:
    page = Image.new("RGB", (FINER * SIDE,) * 2, "white")
    for size, colour, shape, place in json.loads(things):
        slack = SIDE / 6 - RADII[size]
        y, x = ((at + 0.5) * SIDE / 3 + chance.uniform(-slack, slack) for at in divmod(place, 3))
        circle = FINER * x, FINER * y, FINER * RADII[size]
        ImageDraw.Draw(page).regular_polygon(circle, *SHAPES[shape], fill=colour)
    page.reduce(FINER).save(path)


def corpus(name: str, most: int, train: int, held_out: int) -> Path:
    made = functools.partial(scene, most)
    return as_files(name, lambda: distinct(made, train, held_out), _write, "png")
