"""Tables as text for the terminal, Markdown and LaTeX. A row's name stays plain text in each."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from pylatexenc.latexencode import get_builtin_uni2latex_dict
from tabulate import tabulate

from jaxmt.metrics.tables import TextTable
from jaxmt.reports import paper
from jaxmt.reports.detail_tables import analysis_tables
from jaxmt.reports.score_tables import accompanying_tables, brief_table, main_table
from jaxmt.reports.short_summary import short_summary, wrapped
from jaxmt.reports.table import Table
from jaxmt.runtime.escaping import one_line

# TeX cannot measure a line of more than 16,383 points.
LONGEST_CELL = 255
LONGEST_CAPTION = 1500

# These are the characters for which pylatexenc gives a command that needs no package.
LATEX_CHARACTERS = (
    "\xa0\xad\u2002\u2003\u2009¡¢£¤¥¦§¨©ª¬®¯°²³´µ¶·¹º¼½¾¿÷"
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
    "ĀāĂăĆćĈĉĊċČčĎďĒēĔĕĖėĚěĜĝĞğĠġĢģĤĥĨĩĪīĬĭİıĲĳĴĵĶķĹĺĻļĽľŁłŃńŅņŇň"
    "ŌōŎŏŐőŒœŔŕŖŗŘřŚśŜŝŞşŠšŢţŤťŨũŪūŬŭŮůŰűŴŵŶŷŸŹźŻżŽž"
    "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩαβγδεζηθικλμνξοπρςστυφχψωϑϕϖϱϵ"
    "‐‒—―‖‘’“”†‡•…‰′″⁄⁰⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿ₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₒₓₕₖₗₘₙₚₛₜ€℃ℏℓ№™ℵ"
    "←↑↓↔↕↖↗↘↙↦⇐⇑⇒⇓⇔∀∂∃∆∇∈∉∋∏∑−∓∗∘∙√∝∞∠∣∥∧∨∩∪∫∼≃≅≈≠≡≤≥≪≫≺≻"
    "⊂⊃⊆⊇⊕⊖⊗⊘⊙⊢⊣⊤⊥⋅⋆⋯⌈⌉⌊⌋⟨⟩"
)
# The default font encoding lacks these.
LATEX_CHARACTERS_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų‚„‹›"

_PYLATEXENC = get_builtin_uni2latex_dict()
_LATEX_FORMS = {
    **{x: "{" + _PYLATEXENC[ord(x)] + "}" for x in LATEX_CHARACTERS},
    **{
        x: r"{\fontencoding{T1}\selectfont" + _PYLATEXENC[ord(x)] + "}"
        for x in LATEX_CHARACTERS_IN_T1
    },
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


def _further_tables(table: Table, brief: bool) -> list[TextTable]:
    """Return the tables that follow the main one in Markdown and LaTeX. `brief` leaves out those
    with a line for each pair of rows or each search trial."""
    return [*accompanying_tables(table), *analysis_tables(table, brief).values()]


def _escaped_cells(
    text: TextTable, escape: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Return the cells escaped for a format, with the bold ones put into `bold_template`."""
    return [
        [
            bold_template.format(escape(cell)) if (line, column) in text.bold else escape(cell)
            for column, cell in enumerate(cells)
        ]
        for line, cells in enumerate(text.cells)
    ]


def terminal(table: Table) -> str:
    """Return the findings, the table and a line for each warning, as a command prints them. The
    method, the notes and the other tables are left to the page."""
    text = brief_table(table).printable()
    findings, warnings = short_summary(table)
    parts = [findings, [text.title, _aligned(text)], warnings]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def as_text(text: TextTable) -> str:
    """Return one table with its title, notes and warnings, for the terminal."""
    text = text.printable()
    notes = "\n".join(line for note in (*text.notes, *text.warnings) for line in wrapped(note))
    return "\n\n".join(filter(None, [text.title, _aligned(text), notes])) + "\n"


def _aligned(text: TextTable) -> str:
    """Return a table's headers and cells in aligned columns, with bold cells between asterisks."""
    return tabulate(_escaped_cells(text, str, "*{}*"), text.headers, disable_numparse=True)


def markdown(table: Table) -> str:
    """Return report.md: the findings and every table."""
    findings = "".join(f"{_escape_markdown(one_line(line))}\n" for line in table.findings)
    tables = main_table(table), *_further_tables(table, brief=False)
    return "\n".join(filter(None, [findings, *map(as_markdown, tables)]))


def as_markdown(text: TextTable) -> str:
    """Return one table with its title, notes and warnings, as GitHub's Markdown."""
    text = text.printable()
    cells = _escaped_cells(text, _escape_markdown, "**{}**")
    headers = [_escape_markdown(header) for header in text.headers]
    body = tabulate(cells, headers, "github", disable_numparse=True)
    notes = [f"- {_escape_markdown(note)}" for note in (*text.notes, *text.warnings)]
    return "\n".join([f"**{_escape_markdown(text.title)}**", "", body, "", *notes]) + "\n"


def _escape_markdown(text: str) -> str:
    # An underscore within a word and "<" before a space are already plain text.
    return re.sub(r"[\\`*\[\]|$&~]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def latex(table: Table) -> str:
    """Return report.tex: the shorter tables, with the findings as comments before them."""
    needs = r"% Needs \usepackage{booktabs,graphicx}. Other scripts need LuaLaTeX and their fonts."
    tables = paper.captioned_brief_table(table), *_further_tables(table, brief=True)
    floats = (_latex_float(text, "table*") for text in tables)
    return "\n".join([needs, *_latex_comments(table.findings), *floats])


def _latex_comments(lines: Iterable[str]) -> list[str]:
    """Return each text as one line that LaTeX ignores."""
    return [f"% {one_line(line)}" for line in lines]


def paper_latex(text: TextTable) -> str:
    """Return one table as LaTeX, for a single column of a paper."""
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", _latex_float(text, "table")])


def _latex_float(text: TextTable, environment: str) -> str:
    """Return a table in this LaTeX environment, with its warnings as comments beside the caption.
    A table that is too wide is scaled down."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [
        rf"\begin{{{environment}}}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{l" + "r" * (len(text.headers) - 1) + "}",
        r"\toprule",
        line(map(_latex_cell, text.headers)),
        r"\midrule",
        *map(line, _escaped_cells(text, _latex_cell, r"{{\bfseries\boldmath {}}}")),
        r"\bottomrule",
        r"\end{tabular}}",
        *_latex_comments(text.warnings),
        _latex_caption(text.title, text.notes),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(text: str) -> str:
    """Return the text escaped, and cut to a length that TeX can measure."""
    return escape_latex(text if len(text) <= LONGEST_CELL else text[:LONGEST_CELL] + "…")


def _latex_caption(title: str, notes: Sequence[str]) -> str:
    """Return a caption with the notes or, if they are too long, with a paragraph under it."""
    if len(whole := escape_latex(" ".join([f"{title}.", *notes]))) <= LONGEST_CAPTION:
        return r"\caption{" + whole + "}"
    lines = [r"\caption{" + _latex_cell(f"{title}.") + "}", r"\raggedright\footnotesize"]
    return "\n".join([*lines, *map(escape_latex, notes)])


def escape_latex(text: str) -> str:
    """Return any text as LaTeX that pdflatex, LuaLaTeX and XeLaTeX compile without a package.

    pdflatex shows what it cannot set, such as Chinese or Cyrillic, as code points like [U+4E2D].
    The other engines get those words as they were typed.
    """
    text = unicodedata.normalize("NFC", one_line(text))
    # TeX would join "--" into a dash, and "!`" into "¡".
    without_ligatures = re.sub(r"(?<=([-,'`]))(?=\1)|(?<=[!?])(?=`)", "\0", text)
    return " ".join(map(_escape_latex_word, without_ligatures.split(" ")))


def _escape_latex_word(word: str) -> str:
    """Return one word as LaTeX that shows it as plain text.

    If the word has characters that pdflatex cannot set, the result is a TeX conditional. LuaLaTeX
    and XeLaTeX then print the word as it was typed, and pdflatex prints code points like [U+4E2D].
    """
    forms = _LATEX_FORMS
    if all(char.isascii() or char in forms for char in word):
        return "".join(forms.get(char, char) for char in word)
    typed = "".join(forms.get(char, char) if char.isascii() else char for char in word)
    coded = "".join(
        forms.get(char, char if char.isascii() else f"[U+{ord(char):04X}]") for char in word
    )
    return r"{\ifdefined\Uchar{}" + typed + r"\else{}" + coded + r"\fi}"
