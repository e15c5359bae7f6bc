"""A report for the terminal, Markdown, LaTeX and spreadsheets. Names stay text in each."""

import csv as csv_module
import io
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from tabulate import tabulate

from jaxmt.metrics.tables import Table
from jaxmt.metrics.translation import LABELS
from jaxmt.metrics.words import BUCKETS
from jaxmt.reports.caveats import OF_A_TABLE
from jaxmt.reports.columns.by_task import report_columns
from jaxmt.reports.latex import caption, cell
from jaxmt.reports.report_tables import tables
from jaxmt.runtime.printable import one_line, printable

Report = dict[str, Any]

_OF_BLEU = re.compile(r"bleu|chrf|window_cut|aer|unknown|f1_|sentences")


def terminal(report: Report) -> str:
    findings = "".join(f"{_wrapped(one_line(line))}\n" for line in report["findings"])
    return "\n".join(filter(None, [findings, *map(as_text, tables(report, brief=True))]))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def as_text(table: Table) -> str:
    table = table.printable()
    notes = list(map(_wrapped, table.notes))
    body = tabulate(_marked(table, str, "*{}*".format), table.headers, disable_numparse=True)
    return "\n\n".join(filter(None, [table.title, body, "\n".join(notes)])) + "\n"


def _marked(table: Table, escape: Callable[[str], str], bold: Callable) -> list[list[str]]:
    return [
        [bold(escape(x)) if (line, n) in table.bold else escape(x) for n, x in enumerate(cells)]
        for line, cells in enumerate(table.cells)
    ]


def markdown(report: Report) -> str:
    findings = "".join(f"{_escape_markdown(one_line(line))}\n" for line in report["findings"])
    return "\n".join(filter(None, [findings, *map(as_markdown, tables(report))]))


def _escape_markdown(text: str) -> str:
    # An underscore within a word and "<" before a space are already plain text.
    return re.sub(r"[\\`*\[\]|$&~]|<(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def as_markdown(table: Table) -> str:
    table, escape = table.printable(), _escape_markdown
    cells, headers = _marked(table, escape, "**{}**".format), list(map(escape, table.headers))
    body = tabulate(cells, headers, "github", disable_numparse=True)
    notes = [f"- {escape(note)}" for note in table.notes]
    return "\n".join([f"**{escape(table.title)}**", "", body, "", *notes]) + "\n"


def latex(report: Report) -> str:
    needs = r"% Needs \usepackage{booktabs,graphicx}. Other scripts need LuaLaTeX and their fonts."
    first, *others = tables(report, brief=True)
    first = first._replace(notes=[*report["findings"], *first.notes])
    return "\n".join([needs, *(_latex(table, "table*") for table in (first, *others))])


def paper_latex(table: Table) -> str:
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", _latex(table, "table")])


def _latex(table: Table, environment: str) -> str:
    """A table that is wider than its column is scaled down."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [
        rf"\begin{{{environment}}}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{l" + "r" * (len(table.headers) - 1) + "}",
        r"\toprule",
        line(map(cell, table.headers)),
        r"\midrule",
        *map(line, _marked(table, cell, r"{{\bfseries\boldmath {}}}".format)),
        r"\bottomrule",
        r"\end{tabular}}",
        caption(table.title, table.notes),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def csv(report: Report) -> str:
    """One line per row, with unrounded numbers."""
    records = [_record(row, report) for row in report["rows"]]
    text = io.StringIO()
    names = list(dict.fromkeys(key for record in records for key in record))
    writer = csv_module.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in record.items()} for record in records)
    return printable(text.getvalue())


def _record(row: dict[str, Any], report: Report) -> dict[str, Any]:
    record = {key: row[key] for key in ("name", "test_set", "synthetic", "epochs", "seconds")}
    record |= {key: len(row[key]) for key in ("seeds", "failed", "pending")}
    for prefix, figures in ("", row), ("dev_", row["dev"]):
        for metric in [name for name in row["dev"] if name not in ("score", "scores")]:
            own = figures.get(metric, {})
            record |= {f"{prefix}{metric}_{s}": own.get(s) for s in ("mean", "std")}
    record |= {key: row[key] for key in ("tokens_per_second", "sentences_per_second")}
    scores = {bucket["from"]: bucket["f1"]["mean"] for bucket in row["by_frequency"]}
    record |= {f"f1_from_{least}": scores.get(least) for least in BUCKETS}
    versus = row["versus_baseline"] or {}
    # Rows are compared per word, which is not the perplexity beside it if they read pieces.
    per_word, per_token = (versus.get(x, {}) for x in ("perplexity", "token_perplexity"))
    versus = versus | {"perplexity": per_token}
    record["baseline"] = versus.get("row")
    for metric in "perplexity", "bleu", "bleu_replaced":
        record |= {f"{metric}_{s}": versus.get(metric, {}).get(s) for s in ("difference", "p")}
        record[f"paper_{metric}"] = row["published"].get(metric)
    for key in "low", "high", "p":
        record[f"bleu_bootstrap_{key}"] = (versus.get("bootstrap") or {}).get(key)
    if not (columns := report_columns(report)).compares_bleu:
        record = {key: x for key, x in record.items() if not _OF_BLEU.search(key)}
    record |= columns.record(row, report)
    record["paper_note"] = row["published"].get("note")
    record["paper_source"] = report["published_label"] if row["published"] else None
    record["signature"] = row["signature"]
    record |= {
        key: x for key, x in row.items() if key.endswith("_signature") and columns.compares_bleu
    }
    for name, figures in row["tests"].items():
        scores = figures.get("scores", {}) | {"perplexity": figures["perplexity"]}
        scores |= {key: figures[key] for key in LABELS if key in figures and columns.compares_bleu}
        each = itertools.product(scores, ("mean", "std"))
        record |= {f"test.{name}_{key}_{s}": scores[key][s] for key, s in each}
    record |= {key: row[key] for key in ("unit", "frequency_unit")}
    record |= {f"word_perplexity_{s}": per_word.get(s) for s in ("difference", "p")}
    record |= {"standing": row["standing"], "converged": row["convergence"]["converged"]}
    record |= {f"tuned_{key}": x for key, x in ((row["search"] or {}).get("best") or {}).items()}
    own = [x["message"] for x in row["warnings"]]
    shared = [x["message"] for x in report["warnings"] if x["kind"] in OF_A_TABLE]
    return record | {"warnings": " ".join(own + shared)}


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
