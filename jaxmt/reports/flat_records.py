"""A report as flat records: one per row for report.csv, and one per trial for a data frame."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from jaxmt.config.merging import Flat
from jaxmt.config.schema import TaskKind
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.data.corpora.agreement import DISTANCES
from jaxmt.metrics.significance import SeedSummary
from jaxmt.metrics.translation import LABELS
from jaxmt.metrics.word_frequency import BUCKETS
from jaxmt.reports.caveats import TABLE_KINDS
from jaxmt.reports.checked_rows import FinishedSeed, Results, Seed, shared_settings
from jaxmt.reports.table import (
    BUILT_IN_METRICS,
    NO_SCORES,
    SplitSummary,
    Table,
    TableRow,
    metric_score_names,
)
from jaxmt.runtime.escaping import printable

# The names of the columns depend on the task, the metric and the settings.
FlatRecord: TypeAlias = dict[str, object]

_TRANSLATION_COLUMNS = re.compile(r"bleu|chrf|window_cut|aer|unknown|f1_|sentences")


def _with_all_keys(records: list[FlatRecord]) -> list[FlatRecord]:
    """Return the records with the same keys in the same order, and None where one lacked a key."""
    blank = dict.fromkeys(key for record in records for key in record)
    return [blank | record for record in records]


def trial_records(tables: Sequence[tuple[Results, Table]]) -> list[FlatRecord]:
    """Return a record for each seed of each reported row, with the settings in which the rows of
    these tables differ."""
    everywhere = shared_settings([table.shared_settings for _, table in tables])
    records = []
    for results, table in tables:
        seeds = {row.name: row.seeds for row in results.rows}
        of_table = {key: x for key, x in table.shared_settings.items() if key not in everywhere}
        for row in table.rows:
            settings = {**({} if row.outside else of_table), **row.settings}
            records += [_trial_record(table, row, seed, settings) for seed in seeds[row.name]]
    return _with_all_keys(records)


def _trial_record(table: Table, row: TableRow, seed: Seed, settings: Flat) -> FlatRecord:
    """Return one trial's record: its sweep, its `settings`, how it ended, its cost and its
    scores."""
    result = seed.result if isinstance(seed, FinishedSeed) else None
    status = "done" if result else seed.failure.status.value if seed.failure else "pending"
    record: FlatRecord = {"sweep": seed.sweep or None, "row": row.name, "group": row.group}
    record |= {"seed": seed.number, **settings}
    record |= {
        "status": status,
        "synthetic": table.synthetic,
        "steps": result and result.steps,
        "best_step": result and result.best_step,
        "epochs": result and result.epochs,
        "seconds": result and result.seconds,
        "parameters": result and result.parameters,
    }
    for name in "dev", "test", "longer", *(TEST_PREFIX + test for test in row.tests):
        if result and (split := result.splits.get(name)):
            scores = {key: split.figure(key) for key in BUILT_IN_METRICS} | split.scores
            scores |= {key: score.value for key, score in split.added.items()}
            record |= {f"{name}_{key}": x for key, x in scores.items() if x is not None}
            for pair, own in split.by_pair.items():
                scores = {key: own.figure(key) for key in BUILT_IN_METRICS} | own.scores
                record |= {f"{name}_{pair}_{key}": x for key, x in scores.items() if x is not None}
    return record


def as_csv(table: Table) -> str:
    """Return report.csv, which has one line for each row, with unrounded numbers."""
    records = _with_all_keys([_row_record(table, row) for row in table.rows])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_defused, record.values()) for record in records)
    return printable(text.getvalue())


def _defused(value: object) -> object:
    """Return a value that is safe in a CSV cell. Text that begins like a formula, which a
    spreadsheet would run, gets a quote before it."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _summary_columns(
    prefix: str, scores: Mapping[str, SeedSummary], names: Iterable[str]
) -> FlatRecord:
    """Return the columns PREFIXNAME_mean and PREFIXNAME_std for each of these names."""
    record: FlatRecord = {}
    for name in names:
        summary = scores.get(name, NO_SCORES)
        record |= {f"{prefix}{name}_mean": summary.mean, f"{prefix}{name}_std": summary.std}
    return record


def _baseline_columns(table: Table, row: TableRow) -> FlatRecord:
    """Return the columns of the row's difference from the baseline in the compared score."""
    versus, name = row.versus_baseline, table.compared.metric
    return {
        "baseline": versus and versus.row,
        f"{name}_difference": versus and versus.difference,
        f"{name}_low": versus and versus.low,
        f"{name}_high": versus and versus.high,
        f"{name}_p": versus and versus.p_adjusted,
    }


def _row_record(table: Table, row: TableRow) -> FlatRecord:
    """Return the row's line of report.csv, by the names of its columns."""
    record = _common_columns(row)
    if not table.compares_bleu:
        record = {key: x for key, x in record.items() if not _TRANSLATION_COLUMNS.search(key)}
    record |= _task_columns(table, row)
    record |= _summary_columns("", row.added or {}, row.added or ())
    record |= _baseline_columns(table, row)
    record["paper_note"] = row.published.get("note")
    record["paper_source"] = table.published_label if row.published else None
    record["signature"] = row.signature
    for key, text in row.further_signatures().items():
        if table.compares_bleu or key in (row.added or ()):
            record[f"{key}_signature"] = text
    further: dict[str, SplitSummary] = {TEST_PREFIX + name: x for name, x in row.tests.items()}
    for name, test in (further | (row.by_pair or {})).items():
        scores = (test.scores or {}) | (test.added or {}) | {"perplexity": test.perplexity}
        if table.compares_bleu:
            scores |= {key: x for key, x in test.built_in_scores().items() if key in LABELS}
        record |= _summary_columns(f"{name}_", scores, scores)
    record |= {"unit": row.unit, "frequency_unit": row.frequency_unit}
    record |= {"standing": row.standing, "converged": row.convergence["converged"]}
    record |= {f"tuned_{key}": value for key, value in row.tuned.items()}
    about_table = [notice for notice in table.warnings if notice.kind in TABLE_KINDS]
    record["warnings"] = " ".join(notice.message for notice in row.warnings + about_table)
    return record


def _common_columns(row: TableRow) -> FlatRecord:
    """Return the columns of the seeds, the cost, and the built-in and published scores."""
    record: FlatRecord = {
        "name": row.name,
        "test_set": row.test_set,
        "synthetic": row.synthetic,
        "epochs": row.epochs,
        "seconds": row.seconds,
        "training_flops": row.training_flops,
        "seeds": 0 if row.outside else len(row.seeds),
        "failed": len(row.failed),
        "pending": len(row.pending),
    }
    dev_scores = row.dev.built_in_scores()
    record |= _summary_columns("", row.built_in_scores(), dev_scores)
    record |= _summary_columns("dev_", dev_scores, dev_scores)
    record["tokens_per_second"] = row.tokens_per_second
    record["sentences_per_second"] = row.sentences_per_second
    f1 = {bucket.least: bucket.f1.mean for bucket in row.by_frequency}
    record |= {f"f1_from_{least}": f1.get(least) for least in BUCKETS}
    for name in "perplexity", "bleu", "bleu_replaced":
        record[f"paper_{name}"] = row.published.get(name)
    return record


def _task_columns(table: Table, row: TableRow) -> FlatRecord:
    """Return the columns that only a language model, or only a decode.metric, has."""
    record: FlatRecord = {}
    if table.task is TaskKind.LANGUAGE_MODEL:
        accuracy = {probe.distance: probe.accuracy.mean for probe in row.agreement or ()}
        record["parameters"] = row.parameters
        record |= {"at_published_size": row.at_published_size, "late_gain": row.late_gain}
        record |= {f"agreement_at_{distance}": accuracy.get(distance) for distance in DISTANCES}
    elif row.scores is not None:
        for prefix, scores in ("", row.scores), ("dev_", row.dev.scores), ("longer_", row.longer):
            if scores is not None:
                record |= _summary_columns(prefix, scores, metric_score_names(table.rows))
    return record
