"""A sweep's results as one small file, which can be reported and joined without its folders.

It holds no sentence of a corpus, and names files without saying where they are. Each trial keeps
its whole provenance, so that it can be checked wherever in whichever file it is found.
"""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

import msgspec

from jaxmt.config.merging import Flat
from jaxmt.config.settings import PATHS, portable, short_paths
from jaxmt.reports.checked_rows import (
    FinishedSeed,
    Results,
    RowResults,
    Seed,
    SentenceCounts,
    checked_row,
    conflicts,
    excluded_seed,
    outside_row,
    shared_settings,
)
from jaxmt.reports.sentences import read_sentences
from jaxmt.reports.table import Failure, FailureKind
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.store import migrate
from jaxmt.store.manifest import Manifest
from jaxmt.store.metrics_log import MetricsLine
from jaxmt.store.provenance import Provenance, name_conflicts
from jaxmt.store.records import Json
from jaxmt.store.results import TrialResult
from jaxmt.store.sweep_folder import Choices, Plan, Row, Tuning
from jaxmt.text import compression

_VERSION_KEY = "jaxmt_results"
_REMEDY = "store the results again from their sweep, with `jaxmt sweep report --store`"


# The file's records. Those parts that `migrate` may have to upgrade are kept as JSON in them.


@dataclasses.dataclass(frozen=True)
class _StoredFailure:
    """Why a stored trial has no scores, or why they could not be replaced."""

    status: FailureKind
    reason: str


@dataclasses.dataclass(frozen=True)
class _StoredSeed:
    """One trial. Only a finished one has a result, a manifest, metrics and counts."""

    seed: int
    failure: _StoredFailure | None = None
    result: Json | None = None
    manifest: Json = field(default_factory=dict)
    metrics: list[MetricsLine] = field(default_factory=list)
    counted: dict[str, SentenceCounts] = field(default_factory=dict)  # by split
    provenance: Provenance | None = None  # Without it, a trial is taken to have its row's settings.
    trained_with_seed: int | None = None


@dataclasses.dataclass(frozen=True)
class _StoredRow:
    """A `RowResults` as the file has it."""

    row: Json  # a `Row` whose config lacks the shared settings
    seeds: list[_StoredSeed]
    tuning: Tuning
    search_failures: list[str] = field(default_factory=list)
    awaited: Flat | None = None
    held_back: list[int] = field(default_factory=list)
    join_notices: list[Notice] = field(default_factory=list)
    is_outside: bool = False


@dataclasses.dataclass(frozen=True)
class _StoredResults:
    """The whole file."""

    jaxmt_results: int  # the format's version
    plan: Json  # a `Plan` without its rows
    evaluation: str
    choices: Choices
    shared_settings: dict[str, object]
    rows: list[_StoredRow]


# Writing.


def write_results(results: Results, path: Path) -> None:
    """Write the file, compressed if its name says so. Refuse to lose any trial that it holds."""
    if path.exists():
        _check_nothing_is_lost(path, results)
    rows = _without_paths([row.row for row in results.rows])
    shared = shared_settings([row.config for row in rows])
    stored_rows = []
    for row, row_results in zip(rows, results.rows, strict=True):
        config = {key: value for key, value in row.config.items() if key not in shared}
        stored_rows.append(
            _StoredRow(
                row=msgspec.to_builtins(dataclasses.replace(row, config=config)),
                seeds=[_stored_seed(seed, results.evaluation) for seed in row_results.seeds],
                tuning=row_results.tuning,
                search_failures=[_hide_folders(crash) for crash in row_results.search_failures],
                awaited=row_results.awaited,
                held_back=row_results.held_back,
                join_notices=row_results.join_notices,
                is_outside=row_results.is_outside,
            )
        )
    content = _StoredResults(
        jaxmt_results=migrate.FORMAT_VERSION,
        plan=msgspec.to_builtins(results.plan),
        evaluation=results.evaluation,
        choices=results.choices,
        shared_settings=shared,
        rows=stored_rows,
    )
    text = files.json_text(msgspec.to_builtins(content), ensure_ascii=False, separators=(",", ":"))
    with files.replacing(path) as stream, compression.packing(stream, path) as packed:
        packed.write(f"{text}\n".encode())


def _without_paths(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with file names in place of paths. A path that the rows vary keeps enough of
    its last parts to tell them apart."""
    varied = [key for key in PATHS if any(key in row.grid or key in row.overrides for row in rows)]
    short = {key: short_paths(key, [row.config[key] for row in rows]) for key in varied}

    def shortened(place: int, settings: Flat) -> dict[str, object]:
        return portable(settings) | {key: short[key][place] for key in varied if key in settings}

    return [
        dataclasses.replace(
            row,
            config=shortened(place, row.config),
            grid=shortened(place, row.grid),
            overrides=shortened(place, row.overrides),
        )
        for place, row in enumerate(rows)
    ]


def _portable_decode(decode: Flat) -> Flat:
    """Return a result's decode settings, whose keys lack "decode.", with file names for paths."""
    settings = portable({f"decode.{name}": value for name, value in decode.items()})
    return dict(zip(decode, settings.values(), strict=True))


def _hide_folders(message: str) -> str:
    """Return a message with each absolute path cut to its file name."""
    return re.sub(r"(?<![\w/])/(?:[^\s/]+/)+", "", message)


def _stored_seed(seed: Seed, evaluation: str) -> _StoredSeed:
    """Return what the file keeps of a trial: nothing of the corpus's text, and no path."""
    failure = seed.failure
    stored = _StoredSeed(
        seed=seed.number,
        failure=_StoredFailure(failure.status, _hide_folders(failure.reason)) if failure else None,
        provenance=seed.provenance.portable() if seed.provenance else None,
    )
    if not isinstance(seed, FinishedSeed):
        return stored
    result, picked_with = seed.result, seed.result.picked_with
    decode = _portable_decode(result.evaluation.decode)
    result = dataclasses.replace(
        result,
        evaluation=dataclasses.replace(result.evaluation, examples=None, decode=decode),
        picked_with=picked_with and _portable_decode(picked_with),
    )
    split = "test" if seed.result.test else "dev"
    counts, _ = read_sentences(seed, split, evaluation)
    return dataclasses.replace(
        stored,
        result=result.to_json(),
        manifest=seed.manifest.to_json(),
        metrics=seed.metrics,
        counted={split: counts} if counts else {},
        trained_with_seed=seed.trained_with_seed,
    )


def _check_nothing_is_lost(path: Path, new: Results) -> None:
    """Refuse to store `new` over a file unless it is a later state of the trials in that file."""
    try:
        old = read_results_file(path)
    except InputError:
        raise InputError(
            f"{path} exists and is not a file of results that can be read; choose another name"
        ) from None
    trained = (row for row in old.rows if not row.is_outside)  # A system may be replaced.
    finished = [(row.row, seed) for row in trained for seed in row.finished]
    lost = [
        row.trial_name(seed.number)
        for row, seed in finished
        if not _has_later_state(new, seed, old.name_in_config(row))
    ]
    if lost:
        held = f"{lost[0]} of another sweep, or of an earlier state of this one"
    elif old.evaluation != new.evaluation:
        held = "the scores of another evaluation"
    elif not finished and old.plan.name != new.plan.name:
        held = f"the sweep {old.plan.name}"
    else:
        return
    raise InputError(f"{path} holds {held}; choose another name, or delete that file first")


def _has_later_state(results: Results, old: FinishedSeed, row_name: str) -> bool:
    """Return True if `results` has the trial `old`, maybe renamed, trained on or scored again.

    A trial that trained nothing has no fingerprint. It must then be unchanged, or still be in the
    row that the config calls `row_name`.
    """
    fingerprint = old.training_fingerprint()
    for row in results.rows:
        for seed in row.finished:
            if (seed.number, seed.training_fingerprint()) != (old.number, fingerprint):
                continue
            may_change = fingerprint or results.name_in_config(row.row) == row_name
            if all(may_change and not x.is_lasting for x in conflicts([old], [seed])):
                return True
    return False


# Reading.


def read_results_file(path: Path) -> Results:
    """Read and check a file of results, of this release or an earlier one."""
    content = _read_json(path)
    migrate.check_version(content[_VERSION_KEY], path)
    try:
        stored = msgspec.convert(content, _StoredResults)
        rows = [x.row | {"config": stored.shared_settings | x.row["config"]} for x in stored.rows]
        plan = Plan.from_json(stored.plan | {"rows": rows}, path)
        if not plan.rows:
            raise InputError(f"{path} is damaged: it has no rows")
        if len({row.name for row in plan.rows}) < len(plan.rows):
            raise InputError(f"{path} is damaged: two of its rows have the same name")
        checked = [
            _read_row(stored_row, row, plan, stored, path)
            for stored_row, row in zip(stored.rows, plan.rows, strict=True)
        ]
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    return Results(dataclasses.replace(plan, rows=[]), checked, stored.evaluation, stored.choices)


def _read_json(path: Path) -> Json:
    """Return the file's content, and refuse any file that is not one of results."""
    try:
        with compression.reading(path) as stream:
            content = json.loads(stream.read())
    except InputError:
        raise
    except (ValueError, *compression.DAMAGE_ERRORS) as error:
        raise InputError(f"{path} is damaged, or is not a file of results: {error}") from None
    if not isinstance(content, dict) or _VERSION_KEY not in content:
        raise InputError(f"{path} is not a file of results, as `sweep report --store` writes")
    return content


def _read_row(
    stored: _StoredRow, row: Row, plan: Plan, file: _StoredResults, path: Path
) -> RowResults:
    """Check a stored row's seeds, since the file may have been edited."""
    if stored.is_outside:
        if len(stored.seeds) != 1 or not stored.seeds[0].result:
            raise InputError(f"{path} is damaged: the system {row.name} has no scores")
        result, counts = TrialResult.from_json(stored.seeds[0].result), stored.seeds[0].counted
        system = outside_row(row.name, row.config, result, {}, counts)
        return dataclasses.replace(system, join_notices=stored.join_notices)
    has_provenance = any(seed.provenance for other in file.rows for seed in other.seeds)
    try:
        results = RowResults(
            row=row,
            seeds=[_read_seed(seed, row, has_provenance, path) for seed in stored.seeds],
            tuning=stored.tuning,
            search_failures=stored.search_failures,
            awaited=stored.awaited,
            held_back=stored.held_back,
            join_notices=stored.join_notices,
        )
        return checked_row(results, plan.rows, file.evaluation, _REMEDY)
    except InputError as error:
        raise InputError(f"{path}, row {row.name}: {error}") from None


def _read_seed(stored: _StoredSeed, row: Row, needs_provenance: bool, path: Path) -> Seed:
    """Return a stored trial. It is excluded if its provenance does not fit its other records, or if
    it has none in a file whose other trials have."""
    number, failure = stored.seed, None
    if stored.failure:
        failure = Failure(number, stored.failure.status, stored.failure.reason)
    if not stored.result:
        return Seed(number=number, failure=failure, provenance=stored.provenance)
    if needs_provenance and not stored.provenance:
        return excluded_seed(number, f"it has no record of what it was made from; {_REMEDY}")

    result = TrialResult.from_json(migrate.trial_result(stored.result, lambda: row.config))
    manifest = Manifest.from_stored(stored.manifest, path)
    settings, claimed = row.config, stored.provenance
    if claimed:
        settings = {
            **settings,
            **claimed.idle_settings,
            **claimed.settings,
            **claimed.free_settings,
        }
    provenance = Provenance.scored(settings, manifest, result)
    if claimed and (edited := claimed.conflicts(provenance)):
        reason = f"its records disagree on {name_conflicts(edited)}; {_REMEDY}"
        return excluded_seed(number, reason)
    return FinishedSeed(
        number=number,
        failure=failure,
        provenance=provenance,
        metrics=stored.metrics,
        result=result,
        manifest=manifest,
        trained_with_seed=stored.trained_with_seed,
        sentence_counts=stored.counted,
    )
