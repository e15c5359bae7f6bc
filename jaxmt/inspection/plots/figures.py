"""Making and saving figures in which users' words appear as typed."""

import contextlib
import functools
import io
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib import figure, font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jaxmt.runtime.escaping import one_line
from jaxmt.store.ownership.written import WrittenFiles

PAPER_FORMATS = ("pdf", "png")
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxmt", "pdf.fonttype": 42}
# Files have no date, so that equal figures give equal bytes, and a PNG is compressed quickly.
_FORMAT_OPTIONS: Any = {
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},
}
# All of these colours are dark enough to print in grey.
_COLOURS = (
    *("#0b62a4", "#c8500a", "#1b7f3b", "#b3202c", "#7048a8"),
    *("#7a4b3a", "#b8328a", "#444444", "#7c7a00", "#00808c"),
)
_MARKERS = "os^Dv<P>Xp"
_DASHES = "-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5))

log = logging.getLogger(__name__)


class Figure(figure.Figure):
    """A figure that saves quickly, and that a notebook shows even if pyplot was never imported."""

    first_pass_only_lays_out = False
    is_laid_out = False  # True while it is being saved in one format after another

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def draw(self, renderer: RendererBase) -> None:
        """Draw the figure, or only lay it out if this is the first of `savefig`'s two passes.

        That pass has no output, and serves only to run the layout engine.
        """
        engine = self.get_layout_engine()
        if (
            self.first_pass_only_lays_out
            and self.axes
            and isinstance(engine, ConstrainedLayoutEngine)
        ):
            with contextlib.suppress(ValueError):  # as matplotlib does
                if not self.is_laid_out:
                    engine.execute(self)
        else:
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """Return the figure as a PNG, which is how a notebook shows it."""
        return render(self, "png", dpi=100)


def render(drawing: Figure, suffix: str, dpi: int = 200) -> bytes:
    """Return the figure as a file of the format `suffix`. An SVG keeps its text as text, so that
    a browser can use its own fonts."""
    stream = io.BytesIO()
    with matplotlib.rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawing.first_pass_only_lays_out = matplotlib.rcParams["savefig.bbox"] != "tight"
        try:
            drawing.savefig(stream, format=suffix, dpi=dpi, **_FORMAT_OPTIONS.get(suffix, {}))
        finally:
            drawing.first_pass_only_lays_out = False
    return stream.getvalue()


def file_names(figures: Mapping[str, Figure | None]) -> list[str]:
    """Return the names under which `save_for_paper` saves the figures."""
    return [f"{name}.{suffix}" for name in figures if figures[name] for suffix in PAPER_FORMATS]


def save_for_paper(figures: Mapping[str, Figure | None], folder: WrittenFiles) -> int:
    """Save each figure that is not None as PDF and PNG, and return how many were saved. Nothing is
    saved if any file would replace one of the user's."""
    folder.check(file_names(figures))
    drawn = {name: drawing for name, drawing in figures.items() if drawing}
    for name, drawing in drawn.items():
        for suffix in PAPER_FORMATS:
            folder.write(f"{name}.{suffix}", render(drawing, suffix))
            drawing.is_laid_out = True
        drawing.is_laid_out = False
    return len(drawn)


def as_typed(texts: Iterable[str], **others: Any) -> dict[str, Any]:
    """Return matplotlib text properties with which these texts appear as they were typed. TeX is
    turned off, and installed fonts are added until every character has one."""
    families = list(matplotlib.rcParams["font.family"])
    missing = {letter for text in texts for letter in one_line(text) if not letter.isascii()}
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    for family in [*families, *installed]:
        if not missing:
            break
        if covered := missing & _characters_in_font(family):
            missing -= covered
            families += [] if family in families else [family]
    if missing:
        _warn_of_missing_glyphs()
    return {"parse_math": False, "usetex": False, "fontfamily": families, **others}


@functools.cache
def _characters_in_font(family: str) -> frozenset[str]:
    """Return the characters that a font family has glyphs for."""
    if family.startswith("Last Resort"):  # This font has a box for every character.
        return frozenset()
    fonts = [font.fname for font in font_manager.fontManager.ttflist if font.name == family]
    path = (
        fonts[0] if fonts else font_manager.findfont(font_manager.FontProperties(family=[family]))
    )
    return frozenset(map(chr, font_manager.get_font(path).get_charmap()))


@functools.cache
def _warn_of_missing_glyphs() -> None:
    """Warn, once per process, that no installed font has some of a figure's characters."""
    log.warning(
        "No font that matplotlib knows has all of these words' letters, so PDF and PNG figures "
        "show boxes for some. Install one, such as Noto Sans CJK, and delete fontlist-*.json in %s",
        matplotlib.get_cachedir(),
    )


def legend(drawing: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend below the figure. The names are set afterwards, because matplotlib would hide
    one that begins with "_"."""
    columns = max(1, min(3, 62 // (8 + max(map(len, names)))))
    options: Any = {"loc": "outside lower center", "frameon": False, "fontsize": "small"}
    box = drawing.legend(handles, ["row"] * len(names), ncols=columns, handlelength=3, **options)
    properties = as_typed(names)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=one_line(name), **properties)
    drawing.set_figheight(drawing.get_figheight() + 0.19 * -(-len(names) // columns))


def chart(
    xlabel: str, ylabel: str = "", height: float = 3.0, grid: Any = "y"
) -> tuple[Figure, Axes]:
    """Return a new figure with one pair of axes, in the style that all charts share."""
    drawing = Figure(5.2, height)
    axes = drawing.add_subplot(xlabel=one_line(xlabel), ylabel=one_line(ylabel), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="0.9")
    return drawing, axes


def line_style(number: int, **changes: Any) -> dict[str, Any]:
    """Return the style of the row with this number, which is the same in every figure.

    The first 30 rows all differ in their marker or their dashes, so that they can be told apart
    without colour. `changes` are further properties of a matplotlib line.
    """
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _DASHES[(number + number // len(_MARKERS)) % len(_DASHES)],
        "markersize": 5.5,
        "markerfacecolor": "white" if number % 2 else _COLOURS[number % len(_COLOURS)],
        **changes,
    }
