"""The HTML page of a sweep, and the pages of its runs to which it links.

A run's brief page needs no model, so a report always has time for it. Its full page is that of
`jaxmt inspect`. A comment at the end of a page says which of the two it is, and what state the run
was in, so that it is drawn again only after a change.
"""

import dataclasses
import enum
import functools
import itertools
import logging
import math
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from jaxmt.config.parts import PLUGIN
from jaxmt.inspection.inspection import Inspection
from jaxmt.inspection.pages import rendering
from jaxmt.inspection.pages.run_page import brief_page
from jaxmt.inspection.plots.figures import Figure
from jaxmt.inspection.summary import summarize
from jaxmt.metrics.tables import WARNING
from jaxmt.reports import detail_tables, findings, plots, score_tables
from jaxmt.reports.checked_rows import FinishedSeed, Results, Seed
from jaxmt.reports.sentences import Breakdown
from jaxmt.reports.table import Table
from jaxmt.runtime.digests import digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.records import Json
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.opened import PluginFiles
from jaxmt.tasks.translation.traces import Trace

RUNS_FOLDER = "report.runs"
MOST_BRIEF = 100  # Past this many trials, their pages would take longer than the report.
DIFFERENCES = 5  # the number of sentences shown for each two rows
# Every run's page begins with this link. It lies two folders below the report.
_LINK_TO_REPORT = '<nav class="on-screen"><a href="../../report.html">← The report</a></nav>'

log = logging.getLogger(__name__)


# The sweep's page.


def report_page(
    table: Table,
    *,
    missing: Sequence[str],
    figures: Mapping[str, Figure | None],
    line: int,
    traces: Mapping[str, Trace],
    breakdowns: Mapping[str, Breakdown],
    links: Mapping[str, Mapping[int, str]],
) -> str:
    """Return report.html.

    `traces` has each row's attention on the example `line`, which is 0 if there is none. The reader
    can compare any two rows that have `breakdowns`. `links` lead to runs' pages, by row and seed.
    """
    main = score_tables.main_table(table)
    maps = [
        {"name": name, "shift": int(trace.alignment == "read")}
        | rendering.words(trace)
        | rendering.frame(trace)
        for name, trace in traces.items()
        if not trace.picture and trace.source
    ]
    attends = any(attention_map["attention"] for attention_map in maps)
    comparison = msgspec.to_builtins(_comparison(table, breakdowns, line))
    further_tests = score_tables.further_tests_table(table)
    scale, dots = _seed_dots(table)
    return rendering.page(
        __package__,
        "report",
        [],
        title=main.title,
        split=table.split,
        evaluation=table.evaluation,
        findings=table.findings,
        warnings=[warning.removeprefix(WARNING) for warning in main.warnings],
        missing=missing,
        table=main,
        reference=table.leaders[0].name if table.leaders else "",
        is_tested=any(pair.low is not None for pair in table.pairs),
        settings=plots.numeric_settings(table),
        links=[links.get(row.name, {}) for row in table.rows],
        scale=scale,
        dots=dots,
        before_dots=score_tables.count_leading_columns(table, main),
        metric=table.compared.label,
        further_tests=[further_tests] if further_tests.cells else [],
        statistics=detail_tables.analysis_tables(table).items(),
        lengths=detail_tables.lengths_table(table),
        agreement=score_tables.agreement_table(table),
        rare_words=score_tables.rare_word_tables(table) if table.compares_bleu else [],
        costs=detail_tables.cost_table(table),
        figures=figures,
        attends=attends,
        compared=_first_compared(table, list(breakdowns)),
        data={"maps": maps if attends else [], "line": line, **comparison},
    )


class _Dot(NamedTuple):
    """One seed's score, drawn beside its row."""

    x: str  # in per cent of the scale
    text: str


def _seed_dots(table: Table) -> tuple[tuple[int, int] | None, list[list[_Dot]]]:
    """Return the ends of a scale that holds every seed's compared score, and each row's dots on it.

    The scale is None if there is no finite score.
    """
    by_row = [table.compared_scores(row).values for row in table.rows]
    by_row = [values if all(map(math.isfinite, values)) else [] for values in by_row]
    if not (every := [value for values in by_row for value in values]):
        return None, []
    low, high = math.floor(min(every)), math.floor(max(every)) + 1
    dots = [
        [
            _Dot(
                f"{100 * (value - low) / (high - low):.1f}",
                f"{value:.2f}" if row.outside else f"seed {seed}: {value:.2f}",
            )
            for seed, value in zip(row.seeds, values, strict=False)
        ]
        for row, values in zip(table.rows, by_row, strict=True)
    ]
    return (low, high), dots


@dataclasses.dataclass(frozen=True)
class _ComparedRow:
    """A row's translations of the lines that the page can show."""

    name: str
    translations: dict[int, tuple[Json, str]]  # each shown line's text and sentence BLEU


@dataclasses.dataclass(frozen=True)
class _ComparedPair:
    """What the page shows when the reader picks two rows."""

    lines: list[int]  # those on which the two rows differ most
    set: int  # the index of their test set in `_Comparison.lines`
    verdict: str


@dataclasses.dataclass(frozen=True)
class _Comparison:
    """The data with which report.js sets any two rows side by side, for only the lines shown."""

    rows: list[_ComparedRow]
    pairs: dict[str, _ComparedPair]  # by "I,J", the two rows' indices
    # For each distinct test set, the source and the reference of each shown line.
    lines: list[dict[int, list[Json]]]


def _comparison(table: Table, breakdowns: Mapping[str, Breakdown], example: int) -> _Comparison:
    """Compare each two rows that were scored on the same sentences. The `example` line, unless it
    is 0, is shown for the rows that have the first row's test set."""
    names, each = list(breakdowns), list(breakdowns.values())
    verdicts = findings.describe_pairs(table, breakdowns.keys())
    test_sets = list(dict.fromkeys(breakdown.text_sha256 for breakdown in each))
    # An outside system is in the languages of any run that has its test set.
    of_runs = {x.text_sha256: x.texts for x in each if x.texts and x.texts.run}
    comparison = _Comparison(
        [_ComparedRow(name, {}) for name in names], {}, [{} for _ in test_sets]
    )
    for first, second in itertools.combinations(range(len(names)), 2):
        if not each[first].has_same_sentences(each[second]):
            continue
        different = [x.line for x in each[first].most_different(each[second], DIFFERENCES)]
        test_set = test_sets.index(each[first].text_sha256)
        shown = [*different, example] if example and test_set == 0 else different
        for line, index in itertools.product(shown, (first, second)):
            texts = of_runs.get(test_sets[test_set], each[index].texts)
            assert texts
            languages, (text, bleu) = texts.languages(line), each[index].typical_translation(line)
            translation = rendering.prose(text, languages[1])
            comparison.rows[index].translations[line] = translation, f"{bleu:.0f}"
            comparison.lines[test_set][line] = [*map(rendering.prose, texts.pair(line), languages)]
        for row, other in (first, second), (second, first):
            verdict = verdicts.get((names[row], names[other]), "")
            comparison.pairs[f"{row},{other}"] = _ComparedPair(different, test_set, verdict)
    return comparison


def _first_compared(table: Table, names: Sequence[str]) -> list[str]:
    """Return the two of these rows' `names` that "Compare two rows" shows when the page opens: if
    possible, the leading row and the baseline."""
    leaders = [row.name for row in table.leaders if row.name in names]
    baseline = [x.name for x in table.rows if x.name in names and x.is_named(table.baseline)]
    return list(dict.fromkeys([*leaders[:1], *baseline[:1], *names]))[:2]


# The runs' pages.


class _PageKind(enum.StrEnum):
    """Whether a run's page is the brief one, which needs no model, or that of `jaxmt inspect`."""

    BRIEF = "brief"
    FULL = "full"


@dataclasses.dataclass(frozen=True)
class _RunPage:
    """The page of one seed of one row."""

    row: str
    seed: Seed
    run: RunFolder
    advice: str  # how to get the full page, which the brief one says

    @property
    def name(self) -> str:
        """Its path from the report's folder."""
        return f"{RUNS_FOLDER}/{self.row.replace('/', '%2F')}/seed-{self.seed.number}.html"

    def stamp(self, kind: _PageKind) -> str:
        """Return the comment that ends a page of this kind for the run's present state."""
        advice = f" {digest_json(self.advice)}" if kind is _PageKind.BRIEF else ""
        return f"<!-- {kind} {self._state_digest}{advice} -->"

    @functools.cached_property
    def _state_digest(self) -> str:
        """A digest of the run's result, failure and logged metrics, and of whether it is
        running."""
        seed = self.seed
        result = seed.result.to_json() if isinstance(seed, FinishedSeed) else None
        is_running = not result and in_use(self.run.path)
        return digest_json([result, msgspec.to_builtins(seed.failure), seed.metrics, is_running])


def _advice_for_full_pages(results: Results, is_sweeps_own: bool) -> str:
    """Return how to get the full pages of a report's runs, as the end of a sentence.

    It names no path, because pages are moved and published. A report that is not a sweep's own may
    have joins, filters and other options, which only the command that wrote it knows.
    """
    if is_sweeps_own:
        option = f" --evaluation={shlex.quote(results.evaluation)}" if results.evaluation else ""
        advice = f"run `jaxmt sweep report . --pages{option}` in the sweep's folder"
    else:
        advice = "add `--pages` to the `jaxmt sweep report` that wrote the report"
    values = (value for row in results.rows for value in row.row.config.values())
    if any(PLUGIN in str(value) for value in values):
        advice += ", with `--plugin` for the file that defines your own parts"
    return advice


class RunPages:
    """Writes the pages of the `reported` rows' runs into the folder that `written` records.
    `is_sweeps_own` says whether that is where a single sweep keeps its report."""

    def __init__(
        self,
        results: Results,
        reported: Collection[str],
        written: WrittenFiles,
        plugin: PluginFiles,
        is_sweeps_own: bool,
    ) -> None:
        self._results, self._written, self._plugin = results, written, plugin
        self._advice = _advice_for_full_pages(results, is_sweeps_own)
        # The pages of rows that a selection leaves out are kept, though they are not drawn.
        self._kept = [
            _RunPage(row.name, seed, seed.run, self._advice)
            for row in results.rows
            for seed in row.seeds
            if seed.run and not row.row.reuses
            if isinstance(seed, FinishedSeed) or seed.failure or seed.metrics
        ]
        shown = {
            row.name for row in results.rows if {row.name, row.row.name_in_table} & {*reported}
        }
        self._pages = [page for page in self._kept if page.row in shown]

    def _is_up_to_date(self, page: _RunPage, *kinds: _PageKind) -> bool:
        """Return True if the page exists as one of these kinds, and its run has not changed."""
        path = self._written.folder / page.name
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        return bool(text) and text.endswith(tuple(map(page.stamp, kinds)))

    def _write(self, page: _RunPage, html: str, kind: _PageKind) -> None:
        """Write a run's page, with the link to the report and the stamp of its kind."""
        linked = html.replace("<main>", f"<main>{_LINK_TO_REPORT}", 1)
        self._written.write(page.name, (linked + page.stamp(kind)).encode())

    def write_full(self) -> None:
        """Load each finished run's model and write its full page, unless that is up to date."""
        for page in self._pages:
            if not isinstance(page.seed, FinishedSeed) or self._is_up_to_date(page, _PageKind.FULL):
                continue
            name = f"{page.row}/seed-{page.seed.number}"
            log.info("Drawing %s", name)
            try:
                text = Inspection(page.run, "best", self._plugin).html()
            except InputError as error:
                log.warning("%s has no full page: %s", name, error)
            else:
                self._write(page, text, _PageKind.FULL)

    def write_brief(self, split: str) -> tuple[dict[str, dict[int, str]], list[str]]:
        """Write a brief page wherever no page is up to date, and delete the pages of no run.

        Return the links to the pages, by row and seed, and a sentence for each that is missing.
        """
        links: dict[str, dict[int, str]] = {}
        missing, kept = [], {page.name for page in self._kept}
        for page in self._pages:
            if not self._is_up_to_date(page, *_PageKind) and (why := self._try_brief(page, split)):
                missing.append(why)
                kept.remove(page.name)
            else:
                links.setdefault(page.row, {})[page.seed.number] = quote(page.name)
        for row in self._results.rows:
            if len(row.row.reuses) == 1:
                links[row.name] = links.get(row.row.reuses[0], {})
            # A set of bilingual models links to the pages of its first.
            links.setdefault(row.row.name_in_table, links.get(row.name, {}))
        self._written.delete(f"{re.escape(RUNS_FOLDER)}/.+", keep=kept)
        return links, list(dict.fromkeys(missing))

    def _try_brief(self, page: _RunPage, split: str) -> str | None:
        """Write a brief page and return None, or return why it could not be written."""
        if len(self._pages) > MOST_BRIEF:
            return f"Past {MOST_BRIEF} trials, runs get pages only if you {self._advice}."
        try:
            text = self._brief_html(page, split)
        except Exception:  # The run's files are read unchecked, and no damage may stop the report.
            log.debug("No page for %s", page.run.path, exc_info=True)
            return f"{page.row}: seed {page.seed.number} has no page; `jaxmt inspect` says why."
        self._write(page, text, _PageKind.BRIEF)
        return None

    def _brief_html(self, page: _RunPage, split: str) -> str:
        """Return a run's brief page, with its stored example sentence from `split` if it has
        one."""
        run, seed, example = page.run, page.seed, None
        summary = run.checkpoints.retry_if_pruned(lambda: summarize(run, "best", read_values=False))
        breakdown = Breakdown.read([seed], split, "") if isinstance(seed, FinishedSeed) else None
        texts = breakdown.texts if breakdown else None
        if texts and texts.example and texts.can_trace(line := texts.example.line):
            trace = texts.trace_if_possible(line, self._plugin)
            example = (line, trace) if trace else None
        return brief_page(run, summary, example, self._results.evaluation, self._advice)
