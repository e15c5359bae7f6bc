"""A report's warnings in one short line each, for the terminal. The page has them in full."""

import textwrap

from jaxmt.metrics.tables import WARNING
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.table import Table
from jaxmt.runtime.escaping import one_line
from jaxmt.runtime.notices import NoticeKind

LINE_WIDTH = 100
MOST_NOTES = 3  # on single trials and other differences between the rows

# These kinds of warning change how the table must be read.
_SUMMARIES = {
    NoticeKind.TEST_IN_TRAIN: "dev or test lines are in the training data, so scores are too good",
    NoticeKind.UNCHECKED_OVERLAP: "dev or test sentences may be in the training data",
    NoticeKind.MISALIGNED: "the sources and the targets look misaligned",
    NoticeKind.ENCODED_TWICE: "some of the text was encoded twice, which garbles its letters",
    NoticeKind.LOST_CHARACTERS: "the model cannot write some characters that the targets have",
    NoticeKind.NO_PREFIX: "the model expects a task prefix, and data.source_prefix is empty",
    NoticeKind.UNTAGGED: "the training sources have tags, but the dev or test sources do not",
    NoticeKind.UNKNOWN_WORDS: "many words are unknown, so perplexity looks better than it is",
    NoticeKind.UNSPACED_TEXT: "text without spaces is split at spaces, so scores mean little",
    NoticeKind.CHARACTER_BLEU: "BLEU counts characters, and is higher than the standard BLEU",
    NoticeKind.REACHED_LIMIT: "many outputs were cut off at the length limit",
    NoticeKind.DID_NOT_LEARN: "a run did not learn, so its scores say nothing about the model",
    NoticeKind.NOT_CONVERGED: "training had not converged, so the scores may still change",
    NoticeKind.JOINED: "joining pooled rows with different names, or kept namesakes apart",
    NoticeKind.MIXED_SEEDS: "the seeds of a row were trained with different software",
    NoticeKind.MIXED_ROWS: "the rows were trained with different software",
    NoticeKind.MIXED_SCORES: "BLEU was counted in different ways, which cannot be compared",
    NoticeKind.NOT_COMPARABLE: "not all rows can be compared: their sentences or tokens differ",
    NoticeKind.UNEQUAL_TUNING: "the rows were not tuned alike, which may explain a difference",
    NoticeKind.OPTIMUM_AT_EDGE: "a tuned value is at its range's edge; one beyond may be better",
    NoticeKind.SEARCH_FAILED: "search trials crashed or reached no dev score",
    NoticeKind.OUTDATED: "some figures are from before the last change of settings",
}
# If there are findings, they already state these.
_IN_FINDINGS = {NoticeKind.DID_NOT_LEARN, NoticeKind.NOT_CONVERGED, NoticeKind.HANDICAP}


def short_warnings(table: Table) -> list[str]:
    """Return a line for each warning that changes how the table must be read, and one that counts
    the other warnings. A kind of warning gets one line, however many rows have it."""
    stated = _IN_FINDINGS if table.findings else set()
    kinds = [notice.kind for notice in table.warnings if notice.kind not in stated]
    lines = [_summarize(table, kind) for kind in _SUMMARIES if kind in kinds]
    notes = [note for note in warning_notes(table) if not note.startswith(WARNING)]
    lines += notes[:MOST_NOTES]
    if others := sum(kind not in _SUMMARIES for kind in kinds) + len(notes[MOST_NOTES:]):
        count = f"{others} {'more ' * bool(lines)}warning{'s' * (others > 1)}"
        lines.append(f"report.html has {count}.")
    return [textwrap.shorten(one_line(line), LINE_WIDTH, placeholder=" …") for line in lines]


def _summarize(table: Table, kind: NoticeKind) -> str:
    """Return the line for one kind of warning. If only some rows have it, the line names them, or
    counts them if their names are too long."""
    names = [row.name for row in table.rows if any(x.kind is kind for x in row.warnings)]
    if not names or names == [row.name for row in table.finished_rows]:
        return f"{WARNING}{_SUMMARIES[kind]}."
    line = f"Warning ({', '.join(names)}): {_SUMMARIES[kind]}."
    count = f"{len(names)} row{'s' * (len(names) > 1)}"
    return line if len(line) <= LINE_WIDTH else f"Warning ({count}): {_SUMMARIES[kind]}."
