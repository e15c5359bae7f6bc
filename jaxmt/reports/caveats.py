"""A report's warnings, about one row's trials and about the table as a whole."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from jaxmt.metrics import convergence
from jaxmt.metrics.tables import WARNING
from jaxmt.metrics.translation import TOKENISED
from jaxmt.reports.checked_rows import RowResults
from jaxmt.reports.findings import describe_handicaps, in_words
from jaxmt.reports.significance import TOKENISING_KEYS, bleu_methods
from jaxmt.reports.table import Search, Table, TableRow, position_in_range
from jaxmt.runtime.notices import Notice, NoticeKind, unique
from jaxmt.store.manifest import different_software
from jaxmt.store.sweep_folder import SearchStatus

# These warnings are about the whole table, and are in no row's list.
TABLE_KINDS = (
    NoticeKind.HANDICAP,
    NoticeKind.MIXED_SCORES,
    NoticeKind.MIXED_ROWS,
    NoticeKind.UNEQUAL_TUNING,
    NoticeKind.NOT_COMPARABLE,
)


def row_warnings(
    results: RowResults, verdict: convergence.Convergence, search: Search | None
) -> list[Notice]:
    """Return the warnings of a row's finished seeds, and those about the row itself.

    The row's `verdict` on convergence replaces the verdicts of its single seeds.
    """
    finished = results.finished
    notices = [notice for trial in finished for notice in trial.result.warnings]
    if verdict["converged"] is not None:
        notices = [notice for notice in notices if notice.kind not in convergence.KINDS]
        subject = "At least one seed" if len(finished) > 1 else "The run"
        notices += convergence.notices(verdict, subject)
    # Software is no part of a trial's provenance, so that an upgrade does not strand a sweep.
    if differences := different_software([trial.manifest for trial in finished]):
        message = (
            f"These seeds are not repeats of one run: they differ in {'; '.join(differences)}."
        )
        notices.append(Notice(NoticeKind.MIXED_SEEDS, message))
    notices += _outdated_warnings(results) + results.join_notices
    return unique(notices) + (_search_warnings(search) if search else [])


def _outdated_warnings(results: RowResults) -> list[Notice]:
    """Return the warnings for a row that is being trained longer or scored again."""
    messages = []
    if results.awaited:
        shown = ", ".join(f"{key}={results.row.config[key]}" for key in results.awaited)
        awaited = ", ".join(f"{key}={value}" for key, value in results.awaited.items())
        messages.append(f"These figures are of {shown}; those of {awaited} are not complete.")
    elif results.awaited is not None:
        messages.append("These are the earlier figures, since scoring again is not complete.")
    if seeds := ", ".join(map(str, results.held_back)):
        messages.append(
            f"Seeds with another training length or other decode settings are left out: {seeds}."
        )
    return [Notice(NoticeKind.OUTDATED, message) for message in messages]


def _search_warnings(search: Search) -> list[Notice]:
    """Return the warnings for a search that crashed, found nothing, or ended at a range's edge."""
    failed = [
        f"Search trial {crash}. The same command tries it again." for crash in search.failures
    ]
    if not search.best and all(x.status is not SearchStatus.PENDING for x in search.trials):
        failed.append(
            "No search trial reached a dev score, so no seed was trained. Try other ranges."
        )
    notices = [Notice(NoticeKind.SEARCH_FAILED, message) for message in failed]
    for key, value in (search.best or {}).items():
        if key in search.at_edge:
            span = search.ranges[key]
            beyond = "above" if position_in_range(value, span) > 0.5 else "below"
            message = (
                f"The best {key} is at the edge of its range, {span.low} to {span.high}. A value "
                f"{beyond} it may do better."
            )
            notices.append(Notice(NoticeKind.OPTIMUM_AT_EDGE, message))
    return notices


def merge_warnings(by_row: Mapping[str, Iterable[Notice]], everyone: Sequence[str]) -> list[Notice]:
    """Return each of the rows' warnings once. A warning begins with the names of the rows that have
    it, unless all the rows that `everyone` names do."""
    rows_by_notice = collections.defaultdict(list)
    for name, notices in by_row.items():
        for notice in notices:
            rows_by_notice[notice].append(name)
    return [
        notice
        if names == list(everyone)
        else Notice(notice.kind, f"{', '.join(names)}: {notice.message}")
        for notice, names in rows_by_notice.items()
    ]


def table_warnings(
    rows: Sequence[TableRow], results: Iterable[RowResults], compares_bleu: bool
) -> list[Notice]:
    """Return all warnings of a table: those of single rows, and those about how rows differ.

    `results` has the trials of the same rows, without the outside systems.
    """
    everyone = [row.name for row in rows if row.seeds] or [row.name for row in rows]
    notices = merge_warnings({row.name: row.warnings for row in rows}, everyone)
    notices += [Notice(NoticeKind.HANDICAP, message) for message in describe_handicaps(rows)]
    finished = [row for row in results if row.finished]
    if any(row.tuning != finished[0].tuning for row in finished):  # as joined sweeps may be
        message = "The rows were not tuned alike, so a difference may come from the tuning."
        notices.append(Notice(NoticeKind.UNEQUAL_TUNING, message))
    if differences := different_software([row.finished[0].manifest for row in finished]):
        message = f"The rows were trained with different software: {'; '.join(differences)}."
        notices.append(Notice(NoticeKind.MIXED_ROWS, message))
    methods = sorted({method for row in rows for method in bleu_methods(row)})
    if compares_bleu and len(methods) > 1:
        message = (
            f"BLEU was counted in different ways ({' and '.join(methods)}), so the figures "
            "cannot be compared. `jaxmt sweep evaluate` with one decode.bleu_tokenize, such as "
            "auto, scores them all alike."
        )
        notices.append(Notice(NoticeKind.MIXED_SCORES, message))
    return notices


def comparability_warnings(groups: Sequence[Sequence[str]], label: str) -> list[Notice]:
    """Return a warning if the rows' names fall into several groups that cannot be compared."""
    if not (others := [name for group in groups[1:] for name in group]):
        return []
    message = (
        f"The {label} of {in_words(others)} cannot be compared with that of {in_words(groups[0])}: "
        "their sentences, tokens or unknown words differ."
    )
    return [Notice(NoticeKind.NOT_COMPARABLE, message)]


def warning_notes(table: Table) -> list[str]:
    """Return all that must be printed with the scores: warnings, differences and failed trials."""
    notes = [WARNING + notice.message for notice in table.warnings]
    notes += _notes_on_differences(table)
    notes += [note for row in table.rows for note in _notes_on_trials(row)]
    notes += _notes_on_precision(table)
    return [" ".join(note.split()) for note in notes]


def _notes_on_differences(table: Table) -> list[str]:
    """Return notes on differences between rows that could be mistaken for an effect."""
    rows, notes = table.rows, []
    if keys := table.uncontrolled_settings:
        notes.append(f"Not a controlled comparison: the rows also differ in {', '.join(keys)}.")
    versions = {(name, digest) for row in rows for name, digest in row.plugins}
    for name, count in sorted(collections.Counter(name for name, _ in versions).items()):
        if count > 1:
            notes.append(f"Not one model: the trials ran {count} versions of the code of {name}.")
    if any(row.lower_is_better for row in rows):
        notes.append(f"For {rows[0].metric}, a lower first score is better.")
    is_sacrebleu = all(row.signature not in (None, TOKENISED) for row in table.finished_rows)
    for key in TOKENISING_KEYS:
        if any(key in row.settings for row in rows):
            notes.append(
                f"Rows that differ in {key} split the same text into different tokens, so their "
                f"perplexity{'' if is_sacrebleu else ' and BLEU'} cannot be compared."
            )
    return notes


def _notes_on_trials(row: TableRow) -> list[str]:
    """Return a note for each seed that failed, lost its best checkpoint or skipped updates."""
    notes = [f"seed {failure.seed} {failure.status}: {failure.reason}." for failure in row.failures]
    notes += [
        f"seed {seed}: its best checkpoint was damaged, so a worse one may have been scored."
        for seed in row.best_was_damaged
    ]
    notes += [
        f"seed {seed}: skipped updates that were not finite: {count}."
        for seed, count in zip(row.seeds, row.skipped_updates, strict=True)
        if count
    ]
    return [f"{row.name}, {note}" for note in notes]


def _notes_on_precision(table: Table) -> list[str]:
    """Return notes on runs whose precision differed by device, or from train.precision."""
    used_by_setting = collections.defaultdict(set)
    for row in (row for row in table.rows if not row.outside):
        used_by_setting[table.all_settings(row)["train.precision"]].update(row.products)
    return [
        f"With train.precision={asked}, the matrix multiplications were in "
        f"{' and '.join(sorted(used))}."
        for asked, used in used_by_setting.items()
        if len(used) > 1 or (asked in ("tf32", "bfloat16") and used - {asked})
    ]
