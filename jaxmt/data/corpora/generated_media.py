"""Generated corpora of images and recordings, which are written once into the cache folder.

There are formulas drawn by matplotlib's mathtext, scenes of coloured shapes with their captions,
and strings of digits, either joined from the Free Spoken Digit Dataset (FSDD) or made of tones.
"""

import functools
import json
import logging
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from jaxmt.data import formats
from jaxmt.data.cache import cached_folder
from jaxmt.data.corpora import downloads
from jaxmt.data.corpora.generated_text import draw_splits
from jaxmt.data.formats import Pair
from jaxmt.media import audio
from jaxmt.runtime.errors import InputError
from jaxmt.text import pretokenize

# Part of a folder's name: change it whenever a generator would write other files.
CACHE_VERSION = 2

log = logging.getLogger(__name__)

FORMULA_HEIGHT, FONT_PIXELS = 32, 15
LETTERS = [*"abcdknmptxyzABFLR", r"\alpha", r"\beta", r"\theta", r"\lambda", r"\pi", r"\sigma"]
OPERATORS = ["+", "+", "-", "-", "=", "<", r"\times", r"\leq"]
FUNCTIONS = [r"\sin", r"\cos", r"\log", r"\exp"]

SCENE_PIXELS = 48  # a scene's width and height; it has three by three places
OVERSAMPLING = 4  # a scene is drawn this much larger, for smooth edges
PLACES = [
    *("at the top left", "at the top", "at the top right"),
    *("on the left", "in the middle", "on the right"),
    *("at the bottom left", "at the bottom", "at the bottom right"),
]
RADII = {"small": 4, "large": 7}
COLOURS = ["red", "green", "blue", "orange", "purple", "black"]
# A regular polygon's corners, and its turn in degrees.
SHAPES = {"circle": (40, 0), "square": (4, 0), "diamond": (4, 45), "triangle": (3, 0)}

SAMPLE_RATE = 8000
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SPEAKERS = ["george", "jackson", "lucas", "nicolas", "theo", "yweweler"]
# Each speaker's recordings of a digit. The corpus's own rule gives the test set.
TAKES = {"test": range(5), "dev": range(5, 6), "train": range(6, 15)}
FSDD_URL = "https://github.com/Jakobovski/free-spoken-digit-dataset"


def _write_corpus(
    name: str,
    splits: Callable[[], Mapping[str, list[Pair]]],
    write: Callable[[str, str, random.Random, Path], None],
    suffix: str,
) -> Path:
    """Return the cached folder of a generated corpus of images or recordings, writing it first if
    need be.

    `splits()` gives each split's pairs of a description, such as a formula, and a target.
    `write(split, description, rng, path)` renders one description as a file with that `suffix`.
    SPLIT.tsv lists the files with their targets.
    """

    def fill(folder: Path) -> None:
        log.info("Generating the corpus %s, once", name)
        for split, pairs in splits().items():
            (folder / split).mkdir()
            lines = []
            for number, (source, target) in enumerate(pairs):
                path = f"{split}/{number}.{suffix}"
                write(split, source, random.Random(path), folder / path)
                lines.append(f"{path}\t{target}\n")
            (folder / f"{split}.tsv").write_text("".join(lines), "utf-8")

    return cached_folder(f"{name}-{CACHE_VERSION}", fill)


def _draw_symbol(rng: random.Random) -> str:
    """Return a random letter or digit, in LaTeX."""
    return rng.choice(LETTERS if rng.random() < 0.65 else "0123456789")


def _draw_operand(rng: random.Random) -> str:
    """Return one or two random symbols in LaTeX, for a subscript, a superscript or half of a
    fraction."""
    if rng.random() < 0.6:
        return _draw_symbol(rng)
    return f"{_draw_symbol(rng)} {rng.choice(['', '+', '-'])} {_draw_symbol(rng)}"


def _draw_term(rng: random.Random, nested: bool) -> str:
    """Return a random term of a formula, in LaTeX. Unless it is `nested` in another, it may have a
    root, brackets or a function."""
    letter, first, second = rng.choice(LETTERS), _draw_operand(rng), _draw_operand(rng)
    forms = [first, f"{letter}^{{{first}}}", f"{letter}_{{{first}}}"]
    forms += [f"{letter}_{{{first}}}^{{{second}}}", rf"\frac{{{first}}}{{{second}}}"]
    if not nested and rng.random() < 0.3:
        inner = f"{_draw_term(rng, True)} {rng.choice('+-')} {first}"
        forms = [rf"\sqrt{{{first}}}", f"({inner})", f"{rng.choice(FUNCTIONS)}({inner})"]
    return rng.choice(forms)


def draw_formula(lengths: range, rng: random.Random) -> Pair:
    """Return a random formula in tokenised LaTeX, twice: as the text to render and as the target.
    Its number of tokens is in `lengths`."""
    wanted = rng.choice(lengths)
    while True:
        text = pretokenize.tokenize_latex(_draw_term(rng, False))
        while len(text.split()) < wanted:
            text = pretokenize.tokenize_latex(
                f"{text} {rng.choice(OPERATORS)} {_draw_term(rng, False)}"
            )
        if len(text.split()) in lengths:
            return text, text


def render_formula(text: str, rng: random.Random) -> Image.Image:
    """Render a formula in black on white, shifted at random by a few pixels."""
    from matplotlib import font_manager, mathtext

    text = re.sub(r"([_^]) ", r"\1", text)  # mathtext would take the space for the script
    font = font_manager.FontProperties(size=FONT_PIXELS, math_fontfamily="dejavusans")
    ink = Image.fromarray(
        np.asarray(mathtext.MathTextParser("agg").parse(f"${text}$", 72, font)[-1])
    )
    ink = ink.crop(ink.getbbox())
    left, spare = rng.randint(1, 8), max(0, FORMULA_HEIGHT - ink.height)
    page = Image.new("L", (left + ink.width + 2, ink.height + spare), "white")
    page.paste("black", (left, min(max(spare // 2 + rng.randint(-2, 2), 0), spare)), ink)
    return page


def formula_corpus(name: str, lengths: range, train: int, held_out: int) -> Path:
    """Return the cached folder of a corpus of rendered formulas, generating it if need be. Each
    formula's number of tokens is in `lengths`. There are `train` training images, and `held_out`
    each for dev and test."""

    def write(split: str, text: str, rng: random.Random, path: Path) -> None:
        render_formula(text, rng).save(path)

    made = functools.partial(draw_formula, lengths)
    return _write_corpus(name, lambda: draw_splits(made, train, held_out), write, "png")


def draw_scene(most: int, rng: random.Random) -> Pair:
    """Choose a random scene of two to `most` coloured shapes. Return them as JSON for rendering,
    and their caption in reading order."""
    places = sorted(rng.sample(range(len(PLACES)), rng.randint(2, most)))
    pick = rng.choice
    things = [(pick(list(RADII)), pick(COLOURS), pick(list(SHAPES)), at) for at in places]
    *others, last = (f"a {size} {hue} {shape} {PLACES[at]}" for size, hue, shape, at in things)
    return json.dumps(things), f"{' , '.join(others)} and {last}"


def _render_scene(split: str, things: str, rng: random.Random, path: Path) -> None:
    """Render a scene as an image at `path`, moving each shape a little at random. `things` is a
    JSON list of each shape's size, colour, kind and place. `split` is unused."""
    page = Image.new("RGB", (OVERSAMPLING * SCENE_PIXELS,) * 2, "white")
    for size, colour, shape, place in json.loads(things):
        slack = SCENE_PIXELS / 6 - RADII[size]
        y, x = (
            (at + 0.5) * SCENE_PIXELS / 3 + rng.uniform(-slack, slack) for at in divmod(place, 3)
        )
        circle = OVERSAMPLING * x, OVERSAMPLING * y, OVERSAMPLING * RADII[size]
        ImageDraw.Draw(page).regular_polygon(circle, *SHAPES[shape], fill=colour)
    page.reduce(OVERSAMPLING).save(path)


def scene_corpus(name: str, most: int, train: int, held_out: int) -> Path:
    """Return the folder of a corpus of scenes with up to `most` shapes. It has `train` training
    images, and `held_out` each for dev and test."""
    made = functools.partial(draw_scene, most)
    return _write_corpus(name, lambda: draw_splits(made, train, held_out), _render_scene, "png")


def _draw_digits(rng: random.Random) -> formats.Pair:
    """Return two to five random digits as figures and as words, such as ("42", "four two")."""
    digits = rng.choices(range(10), k=rng.randint(2, 5))
    return "".join(map(str, digits)), " ".join(DIGITS[digit] for digit in digits)


def _write_recording(sounds: list[np.ndarray], rng: random.Random, path: Path) -> None:
    """Write the sounds to one file, with pauses of up to 0.15 s and faint noise."""
    parts = [
        np.pad(sound, (0, rng.randint(SAMPLE_RATE // 50, SAMPLE_RATE * 3 // 20)))
        for sound in sounds
    ]
    samples = np.concatenate(parts)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=len(samples))
    samples = 0.8 * samples / abs(samples).max() + noise * 10 ** rng.uniform(-3.5, -2.5)
    audio.import_soundfile().write(path, samples, SAMPLE_RATE)


def spoken_digit_corpus() -> Path:
    """Return the folder of the corpus fsdd. Each string of digits is joined from one speaker's
    recordings, whose speed and loudness are varied at random in the training split."""
    found = downloads.find_supplied(["fsdd/recordings", "fsdd/fsdd.tar.gz"], FSDD_URL)
    folder = found if found.is_dir() else formats.unpack_into_cache(found) / "fsdd"
    read = functools.cache(lambda name: audio.read(_recording_path(folder, name), SAMPLE_RATE))

    def write(split: str, digits: str, rng: random.Random, path: Path) -> None:
        speaker = rng.choice(SPEAKERS)
        sounds = [read(f"{digit}_{speaker}_{rng.choice(TAKES[split])}.wav") for digit in digits]
        if split == "train":
            sounds = [audio.resampled(sound, 40, rng.randint(35, 46)) for sound in sounds]
            sounds = [sound * 2 ** rng.uniform(-1, 1) for sound in sounds]
        _write_recording(sounds, rng, path)

    return _write_corpus("fsdd", lambda: draw_splits(_draw_digits, 8000, 500), write, "wav")


def _recording_path(folder: Path, name: str) -> str:
    """Return the path of one of FSDD's recordings, refusing a folder that lacks it."""
    if not (folder / name).is_file():
        raise InputError(f"{folder} lacks {name}. It comes from {FSDD_URL}")
    return str(folder / name)


def tone_corpus() -> Path:
    """Return the folder of the corpus toy_speech, in which each digit is a tone of its own
    pitch."""

    def write(split: str, digits: str, rng: random.Random, path: Path) -> None:
        times = (
            np.arange(rng.randint(SAMPLE_RATE // 8, SAMPLE_RATE // 4)) / SAMPLE_RATE for _ in digits
        )
        tones = zip(digits, times, strict=True)
        _write_recording(
            [np.sin(2 * np.pi * 400 * 1.25 ** int(digit) * time) for digit, time in tones],
            rng,
            path,
        )

    return _write_corpus("toy_speech", lambda: draw_splits(_draw_digits, 1500, 100), write, "wav")
