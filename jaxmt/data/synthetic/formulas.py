"""Random formulas, drawn by matplotlib's mathtext."""

import functools
import random
import re
from pathlib import Path

import numpy as np
from PIL import Image

from jaxmt.data.formats import Pair
from jaxmt.data.synthetic.drawing import as_files, distinct
from jaxmt.text import latex

HEIGHT, FONT_PIXELS = 32, 15
LETTERS = [*"abcdknmptxyzABFLR", r"\alpha", r"\beta", r"\theta", r"\lambda", r"\pi", r"\sigma"]
OPERATORS = ["+", "+", "-", "-", "=", "<", r"\times", r"\leq"]
FUNCTIONS = [r"\sin", r"\cos", r"\log", r"\exp"]


def _symbol(chance: random.Random) -> str:
    return chance.choice(LETTERS if chance.random() < 0.65 else "0123456789")


def _small(chance: random.Random) -> str:
    """What a script or a fraction holds."""
    if chance.random() < 0.6:
        return _symbol(chance)
    return f"{_symbol(chance)} {chance.choice(['', '+', '-'])} {_symbol(chance)}"


def _term(chance: random.Random, nested: bool) -> str:
    letter, first, second = chance.choice(LETTERS), _small(chance), _small(chance)
    forms = [first, f"{letter}^{{{first}}}", f"{letter}_{{{first}}}"]
    forms += [f"{letter}_{{{first}}}^{{{second}}}", rf"\frac{{{first}}}{{{second}}}"]
    if not nested and chance.random() < 0.3:
        inner = f"{_term(chance, True)} {chance.choice('+-')} {first}"
        forms = [rf"\sqrt{{{first}}}", f"({inner})", f"{chance.choice(FUNCTIONS)}({inner})"]
    return chance.choice(forms)


def formula(lengths: range, chance: random.Random) -> Pair:
    wanted = chance.choice(lengths)
    while True:
        text = latex.tokenize(_term(chance, False))
        while len(text.split()) < wanted:
            text = latex.tokenize(f"{text} {chance.choice(OPERATORS)} {_term(chance, False)}")
        if len(text.split()) in lengths:
            return text, text


def draw(text: str, chance: random.Random) -> Image.Image:
    """Black on white, a few pixels from the left edge and from the middle."""
    from matplotlib import font_manager, mathtext

    text = re.sub(r"([_^]) ", r"\1", text)  # mathtext would take the space for the script
    font = font_manager.FontProperties(size=FONT_PIXELS, math_fontfamily="dejavusans")
    ink = Image.fromarray(
        np.asarray(mathtext.MathTextParser("agg").parse(f"${text}$", 72, font)[-1])
    )
    ink = ink.crop(ink.getbbox())
    left, spare = chance.randint(1, 8), max(0, HEIGHT - ink.height)
    page = Image.new("L", (left + ink.width + 2, ink.height + spare), "white")
    page.paste("black", (left, min(max(spare // 2 + chance.randint(-2, 2), 0), spare)), ink)
    return page


def corpus(name: str, lengths: range, train: int, held_out: int) -> Path:
    def write(split: str, text: str, chance: random.Random, path: Path) -> None:
        draw(text, chance).save(path)

    made = functools.partial(formula, lengths)
    return as_files(name, lambda: distinct(made, train, held_out), write, "png")
