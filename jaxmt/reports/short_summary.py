"""A report's findings and warnings, shortened for the terminal. The page has them in full."""

import textwrap
from collections.abc import Sequence

from jaxmt.metrics.tables import WARNING
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.findings import main_and_further_results
from jaxmt.reports.table import Table
from jaxmt.runtime.escaping import one_line
from jaxmt.runtime.notices import NoticeKind

LINE_WIDTH = 100
# The findings and the warnings share this many lines. With a table of eight rows, and the line that
# says where the files are, a command then prints at most 30.
MOST_LINES = 16
LINES_FOR_WARNINGS = 5  # Long findings leave the warnings at least this many, if they need them.
MOST_NOTES = 3  # on single trials and other differences between the rows

# These kinds of warning change how the table must be read.
_SUMMARIES = {
    NoticeKind.TEST_IN_TRAIN: "dev or test lines are in the training data, so scores are too good",
    NoticeKind.UNCHECKED_OVERLAP: "dev or test sentences may be in the training data",
    NoticeKind.MISALIGNED: "sentences and their translations look misaligned",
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
    NoticeKind.JOINED: "rows of one name were kept apart, or one experiment had two names",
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


def short_summary(table: Table) -> tuple[list[str], list[str]]:
    """Return the lines of findings and the lines of warnings, at most `MOST_LINES` in all.

    If anything is left out, the last line of the warnings says how much more the page has.
    """
    warnings, other_warnings = _warning_lines(table)
    kept = list(table.findings)
    room = MOST_LINES - min(len(warnings) + bool(other_warnings), LINES_FOR_WARNINGS)
    if len(findings := _wrapped_lines(kept)) > room:
        room = MOST_LINES - min(len(warnings) + 1, LINES_FOR_WARNINGS)
        kept, findings = _findings_that_fit(table, room)
    other_findings, room = len(table.findings) - len(kept), MOST_LINES - len(findings)
    if other_findings or other_warnings or len(warnings) > room:
        warnings, other_warnings = warnings[: room - 1], other_warnings + len(warnings[room - 1 :])
        counts = [
            f"{count} {'more ' * bool(shown)}{noun}{'s' * (count > 1)}"
            for count, shown, noun in [
                (other_findings, findings, "finding"),
                (other_warnings, warnings, "warning"),
            ]
            if count
        ]
        warnings.append(f"report.html has {' and '.join(counts)}.")
    return findings, warnings


def wrapped(text: str, most_lines: int | None = None) -> list[str]:
    """Return the text broken into lines for the terminal, with all but the first indented. Text
    that needs more than `most_lines` is cut, and ends in an ellipsis."""
    return textwrap.wrap(
        text,
        LINE_WIDTH,
        subsequent_indent="  ",
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" …",
    )


def _wrapped_lines(findings: Sequence[str], most_lines: int | None = None) -> list[str]:
    """Return the lines of all these findings, each of which is cut to `most_lines`."""
    return [line for finding in findings for line in wrapped(one_line(finding), most_lines)]


def _findings_that_fit(table: Table, room: int) -> tuple[list[str], list[str]]:
    """Return the findings to keep, and their lines, of which there are at most `room`.

    The smaller results are dropped first. If that is not enough, the longest findings are cut.
    """
    further, kept = main_and_further_results(table)[1], list(table.findings)
    while further and len(_wrapped_lines(kept)) > room:
        dropped = further.pop()
        kept = [finding for finding in kept if finding != dropped]
    kept = kept[:room]
    attempts = (_wrapped_lines(kept, most_lines) for most_lines in range(room, 0, -1))
    return kept, next(lines for lines in attempts if len(lines) <= room)


def _warning_lines(table: Table) -> tuple[list[str], int]:
    """Return a line for each warning that changes how the table must be read, and the number of the
    other warnings. A kind of warning gets one line, however many rows have it."""
    stated = _IN_FINDINGS if table.findings else set()
    kinds = [notice.kind for notice in table.warnings if notice.kind not in stated]
    lines = [_summarize(table, kind) for kind in _SUMMARIES if kind in kinds]
    notes = [note for note in warning_notes(table) if not note.startswith(WARNING)]
    others = sum(kind not in _SUMMARIES for kind in kinds) + len(notes[MOST_NOTES:])
    return _wrapped_lines(lines + notes[:MOST_NOTES], most_lines=1), others


def _summarize(table: Table, kind: NoticeKind) -> str:
    """Return the terminal's line for one kind of warning. If only some rows have it, the line names
    them, or counts them if their names are too long."""
    names = [row.name for row in table.rows if any(x.kind is kind for x in row.warnings)]
    if not names or names == [row.name for row in table.finished_rows]:
        return f"{WARNING}{_SUMMARIES[kind]}."
    line = f"Warning ({', '.join(names)}): {_SUMMARIES[kind]}."
    count = f"{len(names)} row{'s' * (len(names) > 1)}"
    return line if len(line) <= LINE_WIDTH else f"Warning ({count}): {_SUMMARIES[kind]}."
