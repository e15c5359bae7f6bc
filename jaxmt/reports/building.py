"""From a sweep's results to its `Table`: each row summarised over its seeds, and then compared."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from msgspec import UNSET
from msgspec.structs import asdict, replace

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Flat, is_option
from jaxmt.config.parts import ENDING
from jaxmt.config.schema import TaskKind
from jaxmt.config.settings import DATA_PATHS, FOLLOW_THE_LIMIT, SETTINGS, TEST_PREFIX, portable
from jaxmt.metrics import applications, convergence
from jaxmt.metrics.significance import SeedSummary, summarize
from jaxmt.reports import caveats, handicaps, selection, significance
from jaxmt.reports.checked_rows import FinishedSeed, Results, RowResults, shared_settings
from jaxmt.reports.findings import state_findings
from jaxmt.reports.sentences import Breakdown
from jaxmt.reports.table import (
    FORMAT_VERSION,
    NO_SCORES,
    SAME_SIZE,
    Agreement,
    Compared,
    Departure,
    FrequencyBucket,
    FurtherTest,
    RejectedRow,
    Search,
    SearchTrialSummary,
    SplitName,
    SplitSummary,
    Table,
    TableRow,
    distinct,
    position_in_range,
    ranking_score_name,
    unit_name,
)
from jaxmt.runtime.errors import InputError
from jaxmt.store.provenance import FREE_KEYS, Conflict, Kind
from jaxmt.store.results import SplitScores, TrialResult
from jaxmt.store.sweep_folder import Row, SearchRange
from jaxmt.tasks.task_checks import SELECTION_SETTINGS

# A search's winner is at an edge if it is within the first of these shares of its range from an
# end, or within the second if nothing was tried beyond it.
EDGE, OPEN_EDGE = 0.1, 0.26


def build_table(
    results: Results, select: str | None, baseline: str
) -> tuple[Table, dict[str, Breakdown]]:
    """Return the table and, by row name, the per-sentence counts behind its scores.

    Where `select` or `baseline` is not given, the one that the sweep has stored holds.
    """
    by_name = {row.name: row for row in results.rows}
    planned = {name: row.row for name, row in by_name.items()}
    # An outside system has no settings of its own, so these are only of the trained rows.
    definitions = [row.row for row in results.rows if not row.is_outside] or [results.rows[0].row]
    task = _report_task(definitions[0].config)
    select = selection.selection_in_force(select, results.choices.select, definitions)
    baseline = _baseline_in_force(baseline, results)

    shared = shared_settings([portable(row.config) for row in definitions])
    every_row = [_summarize_row(row, task, shared) for row in results.rows]
    rows = selection.best_of_each_group(every_row, select) if select else every_row
    reported = {row.name for row in rows}
    changed_inputs = _changed_inputs(results.rows)
    trained = [row for row in every_row if not row.outside]
    uncontrolled = _uncontrolled_settings(definitions, trained, task) | changed_inputs.keys()

    has_only_dev = any(row.seeds for row in rows) and not any(row.test_set for row in rows)
    split: SplitName = "dev" if has_only_dev else "test"
    breakdowns = {
        row.name: breakdown
        for row in rows
        if (breakdown := Breakdown.read(by_name[row.name].finished, split, results.evaluation))
    }
    of_bleu = breakdowns if task is TaskKind.TRANSLATION else {}
    metric, label = _compared_score(task, rows)
    if not (metric == "word_perplexity" and selection.unfair_selection("perplexity", definitions)):
        rows = selection.with_choices_marked(rows, metric)
    shown = [by_name[row.name] for row in rows if not row.outside]
    handicap = handicaps.find_handicap(row.row for row in shown if row.finished)
    rows = [replace(x, handicap=handicaps.CAUSE) if x.name in handicap.rows else x for x in rows]
    tests = significance.analyse(
        rows,
        split,
        metric,
        baseline=baseline,
        breakdowns=breakdowns,
        planned=planned,
        uncontrolled=uncontrolled,
        changed_inputs=changed_inputs,
        handicap=handicap,
    )

    def completed(row: TableRow) -> TableRow:
        """Fill in the fields that depend on the other rows, or on the split that they share."""
        has_lengths = row.name in of_bleu and planned[row.name].config["data.source"] == "text"
        return replace(
            row,
            by_length=of_bleu[row.name].by_length() if has_lengths else [],
            versus_baseline=tests.versus_baseline.get(row.name),
            standing=tests.standings.get(row.name),
            leads=row.name in tests.leaders,
            compared_in=tests.group_number(row.name),
        )

    table = Table(
        format_version=FORMAT_VERSION,
        name=results.plan.name,
        task=task,
        evaluation=results.evaluation,
        synthetic=any(row.synthetic for row in rows),
        split=split,
        baseline=baseline,
        selected_by=select,
        published_label=results.plan.published_label,
        departures=_departures([row.row for row in shown], results.plan.published_settings),
        findings=[],
        warnings=caveats.table_warnings(rows, shown, task is TaskKind.TRANSLATION)
        + caveats.comparability_warnings(tests.groups, label),
        rows=[completed(row) for row in rows],
        rejected=[
            RejectedRow(row.name, row.group, row.grid, row.failures, row.dev)
            for row in every_row
            if row.name not in reported
        ],
        shared_settings=shared if trained else {},
        uncontrolled_settings=sorted(uncontrolled),
        compared=Compared(metric, label, tests.over, tests.comparisons),
        pairs=tests.pairs,
        factors=tests.factors,
        pivots=tests.pivots,
    )
    return replace(table, findings=state_findings(table)), breakdowns


def _report_task(settings: Flat) -> TaskKind:
    """Return the task whose columns suit these settings. That is translation for any
    encoder-decoder that is scored by BLEU or by a plugin's metric."""
    kind = TaskKind.of(settings)
    if kind in (TaskKind.PLUGIN, TaskKind.LANGUAGE_MODEL):
        return kind
    is_application = settings["decode.metric"] in applications.METRICS
    return TaskKind.APPLICATION if is_application else TaskKind.TRANSLATION


def _compared_score(task: TaskKind, rows: Sequence[TableRow]) -> tuple[str, str]:
    """Return the key and the label of the score that the statistics are about: the first that was
    added to the report, or else the task's own, which a plugin's metric replaces."""
    if added := distinct(name for row in rows for name in row.added_signatures or ()):
        return added[0], applications.label(added[0])
    metrics = {row.metric for row in rows}
    if task is TaskKind.TRANSLATION and (None in metrics or len(metrics) > 1):
        return "bleu", "BLEU"
    if task is TaskKind.LANGUAGE_MODEL:
        unit = unit_name(rows)
        return "word_perplexity", "perplexity" if unit == "word" else f"perplexity per {unit}"
    return "score", applications.label(ranking_score_name(rows))


def _baseline_in_force(asked: str, results: Results) -> str:
    """Return the baseline that is asked for, or else the stored one, the config's or the first."""
    names = {name for row in results.rows for name in (row.name, row.row.group)}
    if asked and asked not in names:
        known = ", ".join(row.name for row in results.rows)
        raise InputError(f"the baseline {asked} is not a row; there are {known}")
    stored = results.choices.baseline if results.choices.baseline in names else None
    return asked or stored or results.plan.baseline or results.rows[0].row.group


def _uncontrolled_settings(
    definitions: Sequence[Row], rows: Sequence[TableRow], task: TaskKind
) -> set[str]:
    """Return the settings in which the rows differ, although no row, grid or search names them.

    A row's value counts only if it has an effect on that row. Data counts as different if its
    content is, wherever the files were.
    """
    configs = [row.config for row in definitions]
    ignored = {*FREE_KEYS, *DATA_PATHS}
    if all(config["train.steps"] and config["train.schedule"] not in ENDING for config in configs):
        ignored.add("train.epochs")
    values = {
        (key, value)
        for config in configs
        for key, value in config.items()
        if key not in ignored and (is_option(key) or has_effect(key, config))
    }
    values |= {(f"data.{split}", str(x)) for row in rows for split, x in row.sha256.items()}
    counts = collections.Counter(key for key, _ in values)

    intended = {key for row in definitions for key in (*row.overrides, *row.grid, *row.tuned)}
    if intended.intersection([*SELECTION_SETTINGS, "data.pairs", "data.only_pair"]):
        intended.add("data.train")
    if "data.limit" in intended:
        intended.update(x for row in definitions for x in row.automatic if x in FOLLOW_THE_LIMIT)
    # The rows of an application may compare corpora.
    if task in (TaskKind.APPLICATION, TaskKind.PLUGIN) and "data.corpus" in intended:
        intended.update(DATA_PATHS)
    return {key for key, count in counts.items() if count > 1} - intended


def _changed_inputs(rows: Sequence[RowResults]) -> dict[str, dict[str, str]]:
    """Return the parents, files and code that rows take from one place, yet with other content.

    Each is named by its setting, or else in words, and has each row's digest by the row's name.
    """
    digests = collections.defaultdict[str, dict[str, str]](dict)
    versions = collections.defaultdict(set)  # by the input's label and its path
    for row in rows:
        for source in row.inputs:
            if source.kind in (Kind.WEIGHTS, Kind.FILE, Kind.CODE, Kind.DECLARED_FILE):
                label = source.setting or Conflict(source.kind, source.name).subject
                digests[label][row.name] = source.digests[0]
                versions[label, row.row.config.get(label)].add(source.digests)
    return {label: digests[label] for (label, _), found in versions.items() if len(found) > 1}


def _departures(rows: Sequence[Row], published: Flat) -> dict[str, Departure]:
    """Return the published settings that the rows do not all have, with the rows' values."""
    departures = {}
    for key, value in published.items():
        ours = [x.config[key] for x in rows if key in x.config and has_effect(key, x.config)]
        if any(our_value != value for our_value in ours):
            departures[key] = Departure(list(dict.fromkeys(ours)), value)
    return departures


# One row.


def _summarize_row(row_results: RowResults, task: TaskKind, shared: Flat) -> TableRow:
    """Return a row's record, without its comparisons with other rows.

    Its scores come from its finished seeds. The other seeds are only listed.
    """
    row, finished = row_results.row, row_results.finished
    results, numbers = [seed.result for seed in finished], [seed.number for seed in finished]
    unfinished = [seed for seed in row_results.seeds if seed.number not in numbers]
    has_metric = row.config["decode.metric"] != "bleu"
    is_language_model = task is TaskKind.LANGUAGE_MODEL
    is_application = task in (TaskKind.APPLICATION, TaskKind.PLUGIN)

    def scores_on(split: str) -> list[SplitScores]:
        return [result.splits[split] for result in results if split in result.splits]

    # The seeds agree in their provenance, so the first one speaks for all about what was scored.
    first = results[0] if results else None
    data = {name: x.data for name, x in first.splits.items() if name != "longer"} if first else {}
    if finished and not row_results.is_outside:
        data["train"] = finished[0].manifest.data["train"]
    scored = scores_on("test") or scores_on("dev")
    first_scored = scored[0] if scored else None
    added = first_scored.added if first_scored else {}
    unit = (first_scored.unit if first_scored else None) or "word"
    signatures = distinct(scores.signature for scores in scored)
    models = [model for seed in finished for model in seed.parts or [seed]]
    logged = [line for model in models for line in model.metrics]
    speeds = [x["target_tokens_per_second"] for x in logged if "target_tokens_per_second" in x]
    verdict = convergence.combine_seeds([_judge_convergence(model, row) for model in models])
    search = _summarize_search(row_results)
    code = {
        x for seed in finished for x in (*seed.manifest.parts.items(), *seed.result.parts.items())
    }

    settings = {key: x for key, x in portable(row.config).items() if key not in shared}
    if row_results.is_outside:  # Only these say anything about it: how its text was scored.
        settings = {key: x for key, x in settings.items() if key in significance.TOKENISING_KEYS}

    return TableRow(
        name=row.name,
        group=row.group,
        reuses=row.reuses,
        grid=portable(row.grid),
        settings=settings,
        outside=row_results.is_outside,
        seeds=numbers,
        failed=[seed.number for seed in unfinished if seed.failure],
        pending=[seed.number for seed in unfinished if not seed.failure],
        failures=[seed.failure for seed in row_results.seeds if seed.failure],
        best_was_damaged=[seed.number for seed in finished if seed.result.best_was_damaged],
        skipped_updates=[result.skipped_updates or 0 for result in results],
        warnings=caveats.row_warnings(row_results, verdict, search),
        convergence=verdict,
        search=search,
        **asdict(_summarize_split(scores_on("test"), has_metric)),
        dev=_summarize_split(scores_on("dev"), has_metric),
        tests={
            name.removeprefix(TEST_PREFIX): _summarize_further_test(scores_on(name), has_metric)
            for name in data
            if name.startswith(TEST_PREFIX)
        },
        by_frequency=_summarize_frequencies(scored),
        by_length=[],
        versus_baseline=None,
        standing=None,
        compared_in=None,
        epochs=_mean(result.epochs for result in results),
        seconds=_mean(result.seconds for result in results),
        tokens_per_second=statistics.median(speeds) if speeds else None,
        tokens_per_word=_mean(result.tokens_per_word for result in results),
        sentences_per_second=_mean(result.evaluation.sentences_per_second for result in results),
        parameters=first.parameters if first else None,
        training_flops=None if row.reuses else _mean(map(_training_flops, finished)),
        trained_parameters=first.trained_parameters if first else None,
        test_set=data["test"].name if "test" in data else None,
        test_lines=data["test"].lines if "test" in data else None,
        synthetic=any(record.synthetic for record in data.values()),
        sha256={name: record.sha256 for name, record in data.items()},
        signature=signatures[0] if len(signatures) == 1 else None,
        signatures=signatures,
        chrf_signature=first_scored.chrf_signature if first_scored else None,
        chrf_plus_signature=first_scored.chrf_plus_signature if first_scored else None,
        ter_signature=first_scored.ter_signature if first_scored else None,
        added_signatures={name: score.signature for name, score in added.items()} or None,
        added_costs=[name for name, score in added.items() if score.lower_is_better] or None,
        unit=unit,
        frequency_unit=(first_scored.frequency_unit if first_scored else None) or unit,
        normalization=distinct(name for scores in scored for name in scores.normalization or ()),
        decode=(first.evaluation.decode or None) if first else None,
        alignments=[result.evaluation.alignment for result in results],
        link_alignments=[result.evaluation.link_alignment for result in results],
        devices=sorted(distinct(seed.manifest.devices for seed in finished)),
        products=sorted({name for result in results for name in result.products or ()}),
        plugins=[list(part) for part in sorted(code)],
        published=row.published,
        metric=row.config["decode.metric"] if has_metric else None,
        lower_is_better=any(result.evaluation.lower_is_better for result in results),
        longer=_summarize_metric(scores_on("longer")) if is_application else None,
        rule=(first.test.rule if first and first.test else None) if is_application else UNSET,
        at_published_size=_has_published_size(row, first) if is_language_model else UNSET,
        late_gain=_largest_late_gain(finished) if is_language_model else UNSET,
        agreement=_summarize_agreement(results) if is_language_model else None,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _training_flops(seed: FinishedSeed) -> float | None:
    """Estimate the operations of a trial's training, as 6 per parameter and target token."""
    if seed.parts:
        return sum(_training_flops(part) or 0 for part in seed.parts) or None
    tokens = sum(line.get("target_tokens", 0) for line in seed.metrics)
    return 6.0 * (seed.result.parameters or 0) * tokens or None


def _judge_convergence(seed: FinishedSeed, row: Row) -> convergence.Convergence:
    """Judge a trial from its metrics, so that runs of every release are judged by the same rule."""
    dev = seed.result.dev.to_json() if seed.result.dev else {}
    return convergence.judge(seed.metrics, row.config, dev)


def _summarize_split(seeds: Sequence[SplitScores], has_metric: bool) -> SplitSummary:
    """Summarise each score over the seeds. `has_metric` says that decode.metric is not BLEU."""

    def summary(values: Iterable[float | None]) -> SeedSummary:
        return summarize([value for value in values if value is not None])

    chrf_plus, ter = summary(x.chrf_plus for x in seeds), summary(x.ter for x in seeds)
    scores, added = _summarize_metric(seeds), seeds[0].added if seeds else {}
    return SplitSummary(
        perplexity=summary(x.perplexity for x in seeds),
        bleu=summary(x.bleu for x in seeds),
        bleu_replaced=summary(x.bleu_replaced for x in seeds),
        chrf=summary(x.chrf for x in seeds),
        window_cut=summary(x.window_cut for x in seeds),
        aer=summary(x.aer for x in seeds),
        word_perplexity=summary(x.word_perplexity for x in seeds),
        unknown_share=summary(x.unknown_share for x in seeds),
        chrf_plus=chrf_plus if chrf_plus.values else None,
        ter=ter if ter.values else None,
        score=next(iter(scores.values()), NO_SCORES) if has_metric else None,
        scores=scores if has_metric else None,
        added={name: summary(x.added[name].value for x in seeds) for name in added} or None,
        by_pair={
            name: _summarize_split([seed.by_pair[name] for seed in seeds], has_metric)
            for name in (seeds[0].by_pair if seeds else ())
        }
        or None,
    )


def _summarize_metric(seeds: Sequence[SplitScores]) -> dict[str, SeedSummary]:
    """Summarise each of decode.metric's scores over the seeds, by its name."""
    names = distinct(name for seed in seeds for name in seed.scores)
    return {name: summarize([x.scores[name] for x in seeds if name in x.scores]) for name in names}


def _summarize_further_test(seeds: Sequence[SplitScores], has_metric: bool) -> FurtherTest:
    """Summarise the seeds' scores on one further test set, with that set's name and size."""
    return FurtherTest(
        name=seeds[0].data.name,
        lines=seeds[0].data.lines,
        signatures=distinct(seed.signature for seed in seeds),
        **asdict(_summarize_split(seeds, has_metric)),
    )


def _summarize_frequencies(seeds: Sequence[SplitScores]) -> list[FrequencyBucket]:
    """Summarise the recall and F1 of each bucket of word frequencies over the seeds."""
    by_seed = [seed.by_frequency for seed in seeds if seed.by_frequency]
    return [
        FrequencyBucket(
            least=buckets[0]["from"],
            most=buckets[0]["to"],
            words=buckets[0]["words"],
            recall=summarize([bucket["recall"] for bucket in buckets]),
            f1=summarize([bucket["f1"] for bucket in buckets]),
        )
        for buckets in zip(*by_seed, strict=True)
    ]


def _has_published_size(row: Row, result: TrialResult | None) -> bool | None:
    """Return whether a language model has the paper's number of parameters or, if the paper gives
    none, its settings. It is None if that cannot be told."""
    if result and result.parameters is not None and row.published.get("parameters"):
        return abs(result.parameters / row.published["parameters"] - 1) <= SAME_SIZE
    if result and row.published.get("settings"):
        return row.published["settings"].items() <= row.config.items()
    return None


def _largest_late_gain(seeds: Sequence[FinishedSeed]) -> float | None:
    """Return the largest share that the end of training took off a seed's best dev perplexity."""
    gains = (convergence.late_gain(convergence.dev_curve(seed.metrics)) for seed in seeds)
    return max((gain for gain in gains if gain is not None), default=None)


def _summarize_agreement(results: Sequence[TrialResult]) -> list[Agreement]:
    """Summarise the accuracy of subject-verb agreement at each distance over the seeds."""
    by_seed = [result.evaluation.agreement for result in results if result.evaluation.agreement]
    return [
        Agreement(probes[0].distance, probes[0].pairs, summarize([x.accuracy for x in probes]))
        for probes in zip(*by_seed, strict=True)
    ]


def _summarize_search(results: RowResults) -> Search | None:
    """Return how the row was tuned, or None if it was not. A row that decodes with another's runs
    has that row's tuned values, but no trials."""
    row, tuning = results.row, results.tuning
    if not (row.search or row.tuned):
        return None
    ranges = {key: tuning.ranges[key] for key in row.tuned or row.search[0].values}
    return Search(
        ranges=ranges,
        budget=tuning.budget,
        share=tuning.share,
        metric=tuning.metric,
        trials=[
            SearchTrialSummary(x.values, x.status, x.reason, x.steps, x.score) for x in row.search
        ],
        best=row.tuned or None,
        at_edge=[key for key in row.tuned if row.search and _is_at_edge(row, key, ranges[key])],
        failures=results.search_failures,
    )


def _is_at_edge(row: Row, key: str, span: SearchRange) -> bool:
    """Return True if a setting's tuned value is so near an end of its range that a value beyond it
    may do better. Nothing lies beyond the setting's own limit, such as a dropout of 0."""
    value, tried = row.tuned[key], [trial.values[key] for trial in row.search]
    position, setting = position_in_range(value, span), SETTINGS.get(key)
    ends = (span.low, position, min(tried)), (span.high, 1 - position, max(tried))
    return any(
        distance <= (OPEN_EDGE if value == nearest_tried else EDGE)
        for end, distance, nearest_tried in ends
        if not (setting and end in (setting.least, setting.most))
    )
