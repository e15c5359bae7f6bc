import os
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from jaxmt.reports import formats
from jaxmt.runtime.notices import Notice, NoticeKind
from tests.reports.test_report import make, written_table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("α ≥ 5%", r"{\ensuremath{\alpha}} {\ensuremath{\geq}} 5\%"),
        ("u\u0308", r"{\"u}"),
        ("[a]--b!`", "{[}a]-{}-b!{}`"),
        ("a\n\nb\x1b", r"a  b\textbackslash{}x1b"),
        ("a 中_", r"a {\ifdefined\Uchar{}中\_\else{}[U+4E2D]\_\fi}"),
    ],
)
def test_escaping(text, expected):
    assert formats.escape_latex(text) == expected


@pytest.mark.slow
def test_pdflatex_sets_a_report_whatever_its_text(tmp_path):
    if not (shutil.which("pdflatex") or os.environ.get("JAXMT_REQUIRE_PDFLATEX")):
        pytest.skip("needs Debian's texlive-latex-base and texlive-latex-recommended")
    names = ["[1]", "*a", "α≥ж", "中" * 999, "\x1b[31m\u202e\udc9b", "😀 עברית", "a\n\n%b"]
    report = written_table(make(tmp_path / "sweep", {f"r{n}": [(1, 2)] for n in range(len(names))}))
    rows = [replace(row, name=name) for row, name in zip(report.rows, names, strict=True)]
    report = replace(report, rows=rows, pairs=[])
    long_warning = Notice(NoticeKind.OUTDATED, "Long ж. " * 700)
    parts = [formats.latex(replace(report, name="β ≤ 中"))]
    parts += [formats.latex(replace(report, warnings=[long_warning]))]
    known = (
        "".join(map(chr, range(256))) + formats.LATEX_CHARACTERS + formats.LATEX_CHARACTERS_IN_T1
    )
    for start in range(0, len(known), 40):
        text = formats.escape_latex(known[start : start + 40])
        parts += [rf"\begin{{table}}\caption{{{text}}}\end{{table}}\clearpage"]
    begin = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\listoftables"
    (tmp_path / "a.tex").write_text("\n".join([begin, *parts, r"\end{document}"]), "utf-8")
    for _ in range(2):  # the second time reads the captions back
        command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "a.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        log = (tmp_path / "a.log").read_text("latin-1").splitlines()
        assert not [line for line in log if line.startswith(("!", "Missing character"))]
        assert done.returncode == 0
