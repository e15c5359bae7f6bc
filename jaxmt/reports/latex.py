"""Any text as LaTeX that pdflatex, LuaLaTeX and XeLaTeX compile, with no package."""

import re
import unicodedata
from collections.abc import Sequence

from pylatexenc.latexencode import get_builtin_uni2latex_dict

from jaxmt.runtime.printable import one_line

# TeX cannot measure a line of more than 16,383 points.
LONGEST_CELL = 255
LONGEST_CAPTION = 1500

# Those of pylatexenc's characters whose commands LaTeX itself defines.
KNOWN = (
    "\xa0\xad\u2002\u2003\u2009¡¢£¤¥¦§¨©ª¬®¯°²³´µ¶·¹º¼½¾¿÷"
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
    "ĀāĂăĆćĈĉĊċČčĎďĒēĔĕĖėĚěĜĝĞğĠġĢģĤĥĨĩĪīĬĭİıĲĳĴĵĶķĹĺĻļĽľŁłŃńŅņŇň"
    "ŌōŎŏŐőŒœŔŕŖŗŘřŚśŜŝŞşŠšŢţŤťŨũŪūŬŭŮůŰűŴŵŶŷŸŹźŻżŽž"
    "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩαβγδεζηθικλμνξοπρςστυφχψωϑϕϖϱϵ"
    "‐‒—―‖‘’“”†‡•…‰′″⁄⁰⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿ₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₒₓₕₖₗₘₙₚₛₜ€℃ℏℓ№™ℵ"
    "←↑↓↔↕↖↗↘↙↦⇐⇑⇒⇓⇔∀∂∃∆∇∈∉∋∏∑−∓∗∘∙√∝∞∠∣∥∧∨∩∪∫∼≃≅≈≠≡≤≥≪≫≺≻"
    "⊂⊃⊆⊇⊕⊖⊗⊘⊙⊢⊣⊤⊥⋅⋆⋯⌈⌉⌊⌋⟨⟩"
)
KNOWN_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų‚„‹›"  # which the default font encoding lacks

_LIBRARY = get_builtin_uni2latex_dict()
_FORMS = {
    **{x: "{" + _LIBRARY[ord(x)] + "}" for x in KNOWN},
    **{x: r"{\fontencoding{T1}\selectfont" + _LIBRARY[ord(x)] + "}" for x in KNOWN_IN_T1},
    **{x: "\\" + x for x in "&%$#_{}"},
    **{x: "{" + x + "}" for x in "[*"},  # which the end of a table's previous line would take
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"$<$",
    ">": r"$>$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "→": r"$\to$",
    "–": "--",
    "\0": "{}",
}


def escape(text: str) -> str:
    """For a cell, a caption or running text. What pdflatex cannot set, such as Chinese or
    Cyrillic, it shows as code points like [U+4E2D]. The other engines get those words as typed."""
    text = unicodedata.normalize("NFC", one_line(text))
    # TeX would join "--" into a dash, and "!`" into "¡".
    apart = re.sub(r"(?<=([-,'`]))(?=\1)|(?<=[!?])(?=`)", "\0", text)
    return " ".join(map(_word, apart.split(" ")))


def cell(text: str) -> str:
    """Escaped, and cut to a length that TeX can measure."""
    return escape(text if len(text) <= LONGEST_CELL else text[:LONGEST_CELL] + "…")


def caption(title: str, notes: Sequence[str]) -> str:
    """Notes that are too long for a caption become a paragraph under it."""
    if len(whole := escape(" ".join([f"{title}.", *notes]))) <= LONGEST_CAPTION:
        return r"\caption{" + whole + "}"
    lines = [r"\caption{" + cell(f"{title}.") + "}", r"\raggedright\footnotesize"]
    return "\n".join([*lines, *map(escape, notes)])


def _word(word: str) -> str:
    if all(x.isascii() or x in _FORMS for x in word):
        return "".join(_FORMS.get(x, x) for x in word)
    typed = "".join(_FORMS.get(x, x) if x.isascii() else x for x in word)
    coded = "".join(_FORMS.get(x, x if x.isascii() else f"[U+{ord(x):04X}]") for x in word)
    return r"{\ifdefined\Uchar{}" + typed + r"\else{}" + coded + r"\fi}"
