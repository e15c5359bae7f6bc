"""The tables of scores, as text: each task's main table and those that accompany it."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from jaxmt.config.merging import Flat
from jaxmt.config.schema import FURTHER_SCORES, TaskKind
from jaxmt.config.settings import listed
from jaxmt.metrics import applications, convergence, preparation
from jaxmt.metrics.significance import SeedSummary
from jaxmt.metrics.tables import NOTHING, TextTable, interval, number, signed, table_from_columns
from jaxmt.metrics.translation import LABELS, TOKENISED
from jaxmt.reports import findings
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.table import (
    NO_SCORES,
    SAME_SIZE,
    FailureKind,
    SplitSummary,
    Standing,
    Table,
    TableRow,
    distinct,
    metric_score_names,
    ranking_score_name,
    unit_name,
)

WINDOW_TRUNCATES = "Window truncates"  # the header of `window_cut`
_BASELINE, _BASELINE_WITH_INTERVAL = "vs baseline", "vs baseline (95% CI)"
_RARE_VERDICTS = {
    Standing.NOT_RANKED: " A row with a handicap is not ranked.",
    Standing.TOO_NOISY: " A row is too noisy if none beats it, yet it is behind a beaten row.",
}

_Columns: TypeAlias = dict[str, list[str]]  # the cells under each header

# These columns would mislead without their notes, or describe how a row was trained.
_DETAIL_HEADERS = WINDOW_TRUNCATES, "Paper", "At its size", "Dev perplexity"

# Rows that differ in one of these settings treat rare words differently.
_RARE_WORD_KEYS = {
    "data.units",
    "data.merges",
    "data.joint",
    "data.source_codes",
    "data.annotation",
    "data.vocab_size",
    "data.target_vocab_size",
    "data.min_count",
    "model.embedder",
    "model.output",
    "model.speller",
    "model.tree.kind",
}


def main_table(table: Table) -> TextTable:
    """Return the table of all scores, with the notes that explain it and every warning."""
    columns = _main_columns(table)
    text = table_from_columns(title(table), columns, [])
    if table.task is TaskKind.TRANSLATION:
        notes = _translation_notes(table, text)
    elif table.task is TaskKind.LANGUAGE_MODEL:
        notes = _language_model_notes(table, text)
    else:
        notes = _application_notes(table, text)
    if any(row.on(table.split).by_pair for row in table.rows):
        notes.append(
            f"Each language pair's column has its {table.compared.label}. The other scores are "
            "means over the pairs."
        )
    notes += signature_notes(table.rows, added_names(table))
    notes += [*comparison_notes(table, text), *findings.describe_method(table)]
    return text._replace(notes=distinct(notes), warnings=warning_notes(table))


def brief_table(table: Table) -> TextTable:
    """Return those columns of the main table that need no notes, and the compared score on each
    further test set. Dev scores are included only if they choose among the points of a grid."""
    rows, columns, left_out = table.rows, _main_columns(table), set(_DETAIL_HEADERS)
    if not any(row.chosen_on_dev for row in rows):
        left_out.add(_dev_header(table))
    if table.compares_bleu and _tokens_differ(rows):
        left_out.add("Perplexity")
    left_out.discard(_compared_header(table))
    for name in distinct(name for row in rows for name in row.tests):
        columns[further_test_header(table.compared.label, name)] = [
            _compared_cell(table, row.tests.get(name)) for row in rows
        ]
    kept = {header: cells for header, cells in columns.items() if header not in left_out}
    return table_from_columns(title(table), _padded(kept), [])


def _main_columns(table: Table) -> _Columns:
    """Return the main table's columns: first the compared score with its tests, then the rest."""
    rows, style = table.rows, _compared_style(table)
    columns = {
        "Row": [row.name for row in rows],
        "Seeds": [_seed_counts(row) for row in rows],
        _compared_header(table): [_compared_cell(table, row.on(table.split)) for row in rows],
        _baseline_header(table): _baseline_cells(table),
        "Verdict": [row.standing.label if row.standing else NOTHING for row in rows],
    }
    by_pair = [row.on(table.split).by_pair or {} for row in rows]
    for name in sorted(set().union(*by_pair)):
        columns[name] = [_compared_cell(table, scores.get(name)) for scores in by_pair]
    if table.task is TaskKind.TRANSLATION:
        columns |= _translation_columns(table)
    elif table.task is TaskKind.LANGUAGE_MODEL:
        columns |= _language_model_columns(table)
    else:
        columns |= _application_columns(table)
    for name in added_names(table):
        cells = [mean_and_deviation(row.by_key(name), applications.style(name)) for row in rows]
        columns[_bleu_header(rows) if name == "bleu" else applications.label(name)] = cells
    dev_cells = [number(row.dev.by_key(table.compared.metric).mean, style) for row in rows]
    columns.setdefault(_dev_header(table), dev_cells)
    columns["Chosen on dev"] = ["yes" if row.chosen_on_dev else NOTHING for row in rows]
    return _padded(columns)


def count_leading_columns(table: Table, text: TextTable) -> int:
    """Return how many of the main table's columns, in `text`, come before those of other scores:
    the row's name, its seeds, the compared score and its tests."""
    leading = "Row", "Seeds", _compared_header(table), _baseline_header(table), "Verdict"
    return sum(header in leading for header in text.headers)


def _padded(columns: _Columns) -> _Columns:
    """Fill each column with dashes up to the length of the column "Row". That one may be longer,
    because it also names any baselines that are rules rather than models."""
    count = len(columns["Row"])
    return {header: [*x, *[NOTHING] * (count - len(x))] for header, x in columns.items()}


def accompanying_tables(table: Table) -> list[TextTable]:
    """Return the further tables of scores that Markdown and LaTeX show."""
    tables = []
    if table.compares_bleu and any(_RARE_WORD_KEYS & row.settings.keys() for row in table.rows):
        tables += rare_word_tables(table)
    tables += [agreement_table(table), further_tests_table(table)]
    return [text for text in tables if text.cells]


# Cells and notes that several tables share.


def title(table: Table) -> str:
    """Return the sweep's name with the test sets that its rows were scored on."""
    return f"{table.name}: {describe_test_sets(table)}"


def describe_test_sets(table: Table) -> str:
    """Return the names and sizes of the rows' test sets, and say if the data is synthetic."""
    tested = [row for row in table.rows if row.test_set]
    names = distinct(f"{row.test_set}, {row.test_lines:,} sentences" for row in tested)
    test_sets = " and ".join(names) or ("no test set" if table.finished_rows else "no scores")
    return test_sets + (" (synthetic data)" if table.synthetic else "")


def mean_and_deviation(scores: SeedSummary, style: str) -> str:
    """Format a score as "mean ± standard deviation", or as the mean alone for one seed."""
    if style == ".4g" and 1e-4 <= abs(scores.mean or 0) < 1e6:
        # Both figures get the decimals that give the mean four significant digits.
        style = f".{max(0, 3 - math.floor(math.log10(abs(scores.mean or 0))))}f"
    mean = number(scores.mean, style)
    return mean if scores.std is None else f"{mean} ± {number(scores.std, style)}"


def signature_notes(rows: Sequence[TableRow], keys: Iterable[str]) -> list[str]:
    """Return a note with the rows' sacreBLEU signatures for each of these scores that has any."""
    notes = []
    for key in keys:
        if key == "bleu":
            signatures = distinct(signature for row in rows for signature in row.signatures)
        else:
            signatures = distinct(row.further_signatures().get(key) for row in rows)
        if signed := [signature for signature in signatures if signature != TOKENISED]:
            notes.append(f"{applications.label(key)} signature: {' or '.join(signed)}.")
    return notes


def has_tokenised_bleu(rows: Iterable[TableRow]) -> bool:
    """Return True if some row's BLEU is of tokenised text, and so is not sacreBLEU's figure."""
    return any(TOKENISED in row.signatures for row in rows)


def _seed_counts(row: TableRow) -> str:
    """Return the number of finished seeds followed by the others, as in "3, 1 failed"."""
    if row.outside:
        return NOTHING
    excluded = sum(failure.status is FailureKind.EXCLUDED for failure in row.failures)
    others = {
        "failed": len(row.failed) - excluded,
        "excluded": excluded,
        "pending": len(row.pending),
    }
    counted = [f"{count} {kind}" for kind, count in others.items() if count]
    return ", ".join([str(len(row.seeds)), *counted])


def added_names(table: Table) -> list[str]:
    """Return the names of the scores that `sweep report --metric` added to the finished sweep."""
    return distinct(name for row in table.rows for name in row.on(table.split).added or ())


def _bleu_header(rows: Iterable[TableRow]) -> str:
    """Return the header of the BLEU column, which says so if some row's text was tokenised."""
    return "Tokenised BLEU" if has_tokenised_bleu(rows) else "BLEU"


def further_test_header(score: str, test_set: str) -> str:
    """Return the header of a score on a further test set, such as "BLEU on news"."""
    return f"{score} on {'longer inputs' if test_set == 'longer' else test_set}"


def _dev_header(table: Table) -> str:
    """Return the header of the column with the dev value of the score that the rows are compared
    by."""
    return f"Dev {table.compared.label}"


def _compared_header(table: Table) -> str:
    """Return the header of the column with the score that the rows are compared by."""
    metric, label = table.compared.metric, table.compared.label
    if table.split == "dev":
        return _dev_header(table)
    headers = {"bleu": _bleu_header(table.rows), "word_perplexity": label.capitalize()}
    return headers.get(metric, label)


def _compared_style(table: Table) -> str:
    """Return the format specification of the score that the rows are compared by."""
    if (metric := table.compared.metric) in ("bleu", "word_perplexity"):
        return ".1f"
    return applications.style(ranking_score_name(table.rows) if metric == "score" else metric)


def _compared_cell(table: Table, split: SplitSummary | None) -> str:
    """Format a row's compared score on one split, which the row may lack."""
    scores = split.by_key(table.compared.metric) if split else NO_SCORES
    return mean_and_deviation(scores, _compared_style(table))


def _baseline_header(table: Table) -> str:
    """Return the header of the differences from the baseline, which names any intervals."""
    has_interval = any(x.versus_baseline and x.versus_baseline.low is not None for x in table.rows)
    return _BASELINE_WITH_INTERVAL if has_interval else _BASELINE


def _baseline_cells(table: Table) -> list[str]:
    """Format each row's difference from its baseline, as in "+1.2 (+0.3 to +2.1)"."""
    style = findings.number_style(table)
    baselines = {row.versus_baseline.row for row in table.rows if row.versus_baseline}

    def cell(row: TableRow) -> str:
        if not (versus := row.versus_baseline):
            return "baseline" if row.name in baselines else NOTHING
        ends = interval(versus.low, versus.high, style).replace(NOTHING, "not tested")
        return f"{signed(versus.difference, style)} ({ends})"

    return [cell(row) for row in table.rows]


def comparison_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes that explain the baseline, verdict and "Chosen on dev" columns, for those of
    them that the printed table `text` has."""
    used = distinct(row.versus_baseline.row for row in table.rows if row.versus_baseline)
    baseline = used[0] if len(used) == 1 else f"{table.baseline} at the nearest grid point"
    versus = f"{_BASELINE}: {table.compared.label} minus that of {baseline}"
    standings = {row.standing for row in table.rows}
    exceptions = [text for standing, text in _RARE_VERDICTS.items() if standing in standings]
    if any(row.chosen_on_dev is False for row in table.rows):
        exceptions.append(" A grid point that was not chosen on dev data beats no row.")
    notes = {
        _BASELINE: f"{versus}.",
        _BASELINE_WITH_INTERVAL: f"{versus}, with its 95% confidence interval, corrected for the "
        "number of comparisons.",
        "Verdict": "Verdict: a row is best if it significantly beats every other, is not the best "
        "if another significantly beats it, and otherwise may be best." + "".join(exceptions),
        "Chosen on dev": "Chosen on dev: the row's grid point with the best dev score.",
    }
    return direction_notes(table) + _notes_for(text, notes)


def direction_notes(table: Table) -> list[str]:
    """Return a note if lower is better in the compared score, unless that is a perplexity."""
    is_obvious = table.direction > 0 or "perplexity" in table.compared.metric
    return [] if is_obvious else [f"{table.compared.label}: lower is better."]


def _tokens_differ(rows: Iterable[TableRow]) -> bool:
    """Return True if the rows split words differently, so their perplexities per token do not
    compare."""
    return len({round(row.tokens_per_word, 6) for row in rows if row.tokens_per_word}) > 1


def _normalization_notes(table: Table) -> list[str]:
    """Return a note for each change that was made to the text before it was scored."""
    applied = distinct(name for row in table.rows for name in row.normalization)
    return preparation.describe(preparation.Treatment(unit="word", normalization=applied))


def _notes_for(text: TextTable, notes_by_header: dict[str, str]) -> list[str]:
    """Return the notes of those columns that the table has."""
    return [note for header, note in notes_by_header.items() if header in text.headers]


# Translation.


def _translation_columns(table: Table) -> _Columns:
    """Return the columns of a translation table's scores."""
    rows = table.rows

    def spreads(key: str, style: str) -> list[str]:
        return [mean_and_deviation(row.by_key(key), style) for row in rows]

    columns = {
        _bleu_header(rows): spreads("bleu", ".1f"),
        **{LABELS[key]: spreads(key, ".1f") for key in _requested_scores(table)},
        "BLEU replaced": spreads("bleu_replaced", ".1f") if _replacing_matters(table) else [],
        "Perplexity": spreads("perplexity", ".2f"),
        "AER": spreads("aer", ".3f"),
    }
    for place, name in enumerate(metric_score_names(rows)):  # those of a plugin's metric
        columns[name] = [mean_and_deviation(row.metric_score(name), ".4g") for row in rows]
        if place == 0:
            columns[f"Dev {name}"] = [number(row.dev.by_key("score").mean, ".4g") for row in rows]
    return columns | {
        WINDOW_TRUNCATES: [number(row.window_cut.mean, ".0%") for row in rows],
        "Paper": [] if table.synthetic else [_published_translation_scores(row) for row in rows],
        "Dev perplexity": [number(row.dev.perplexity.mean, ".2f") for row in rows],
    }


def _replacing_matters(table: Table) -> bool:
    """Return True if some row writes whole words rather than subwords, and replacing each <unk> by
    a source word changes its BLEU in the first decimal."""
    return any(
        table.all_settings(row).get("data.units") == "words"
        and number(row.bleu_replaced.mean, ".1f") != number(row.bleu.mean, ".1f")
        for row in table.rows
        if row.bleu_replaced.values
    )


def _requested_scores(table: Table) -> list[str]:
    """Return the keys of the scores besides BLEU that some row's settings ask for. A table of only
    outside systems shows all that it has."""
    if not (trained := [row for row in table.rows if not row.outside]):
        return list(FURTHER_SCORES)
    requested = set()
    for row in trained:
        requested.add(table.all_settings(row)["train.best_metric"])
        requested.update(listed((row.decode or {}).get("scores", "")))
    return [key for key in FURTHER_SCORES if key in requested]


def _published_translation_scores(row: TableRow) -> str:
    """Return the paper's "perplexity / BLEU / BLEU replaced" for the row."""
    scores = [row.published.get(key) for key in ("perplexity", "bleu", "bleu_replaced")]
    if all(score is None for score in scores):
        return NOTHING
    return " / ".join(NOTHING if score is None else str(score) for score in scores)


def _describe_decoding(decode: Flat) -> str:
    """Return the search method in a few words, such as "beam 5" or "MBR over 16 samples"."""
    beam, mbr = f"beam {decode['beam_size']}", decode.get("mbr", "none")
    if mbr == "none":
        return beam
    return f"MBR over {beam}" if mbr == "beam" else f"MBR over {decode['mbr_samples']} samples"


def _translation_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes on a translation table's scoring, columns and rows."""
    notes = [*_scoring_notes(table, text), *_column_notes(table, text), *_row_notes(table)]
    return [" ".join(note.split()) for note in notes]


def _scoring_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes on how the translations were made and scored."""
    rows, notes = table.rows, []
    if methods := distinct(
        _describe_decoding(x.decode) for x in rows if x.decode and not x.outside
    ):
        notes.append(
            "Mean ± standard deviation over finished seeds, at the best dev checkpoint, "
            f"{' or '.join(methods)}."
        )
    notes += signature_notes(rows, ["bleu"])
    notes += signature_notes(rows, [key for key in FURTHER_SCORES if LABELS[key] in text.headers])
    if has_tokenised_bleu(rows):
        notes.append(
            "Tokenised: output and references were compared as the model reads them, so this is "
            "not sacreBLEU's figure and has no signature."
        )
    notes += _normalization_notes(table) + _notes_for(text, {"TER": "TER: lower is better."})
    if _tokens_differ(rows):
        notes.append(
            "Perplexity is per token, and these rows' tokens differ: compare it per "
            f"{unit_name(rows)}."
        )
    return notes


def _column_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes that explain a translation table's columns."""
    reading = ", ".join(row.name for row in table.rows if "read" in row.link_alignments)
    source = table.published_label or "published figures, from another corpus and size"
    notes = {
        "BLEU replaced": "Replaced: each unknown word is replaced by the most attended source "
        "word.",
        "AER": "AER: the error rate of each reference word's most attended source word against the "
        "true links; lower is better. It uses the attention of the step that emits the word"
        + (f" or, in seeds of {reading}, that reads it." if reading else "."),
        WINDOW_TRUNCATES: f"{WINDOW_TRUNCATES}: the share of test sentences in which the attention "
        "window leaves out a source word at some step.",
        "Paper": f"Paper: perplexity / BLEU / BLEU replaced. {source}.",
    }
    return _notes_for(text, notes)


def _row_notes(table: Table) -> list[str]:
    """Return the notes on what a translation table's rows are, and how they differ from a paper."""
    rows, notes = table.rows, []
    if 0 < len(outside := [row.name for row in rows if row.outside]) < len(rows):
        notes.append(f"Outside systems, which have no seeds: {', '.join(outside)}.")
    if table.selected_by:
        notes.append(f"Each row is shown at the grid point with its best dev {table.selected_by}.")
    if table.departures and not table.synthetic:
        departures = ", ".join(
            f"{key.rpartition('.')[2]} {' or '.join(map(str, values.ours))} ({values.published})"
            for key, values in table.departures.items()
        )
        notes.append(f"Settings that depart from the paper's (in brackets): {departures}.")
    notes += [f"Paper, {group}: {remark}." for group, remark in _published_notes(table).items()]
    for row in rows:
        if row.reuses:
            kind = "an ensemble of the runs" if len(row.reuses) > 1 else "the run"
            notes.append(f"{row.name}: at each seed, {kind} of {' and '.join(row.reuses)}.")
    replacing = [
        row.name
        for row in rows
        if row.bleu_replaced.values and (row.decode or {}).get("replace_unk")
    ]
    if replacing:
        notes.append(f"BLEU is after replacement in {', '.join(replacing)}.")
    return notes


def _published_notes(table: Table) -> dict[str, str]:
    """Return the config file's remarks on the paper's figures, by the row's name without its grid
    point. Synthetic data shows no such figures, and so has none."""
    rows = [] if table.synthetic else table.rows
    return {row.group: row.published["note"] for row in rows if row.published.get("note")}


def rare_word_tables(table: Table) -> list[TextTable]:
    """Return the tables for comparing rows with different vocabularies, if they have any scores."""
    if all(row.outside for row in table.rows):
        return []
    tables = _rare_word_scores(table), _f1_by_frequency(table)
    return [text for text in tables if len(text.headers) > 1]


def _rare_word_scores(table: Table) -> TextTable:
    """Return the scores and speeds by which different vocabularies can be compared."""
    rows, unit = table.rows, unit_name(table.rows)
    splits = [row.on(table.split) for row in rows]

    def words_per_second(row: TableRow) -> float | None:
        # `tokens_per_word` counts words by spaces, which do not separate them in every script.
        if row.frequency_unit != "word" or row.tokens_per_second is None:
            return None
        return row.tokens_per_second / (row.tokens_per_word or 1)

    columns = {
        "Row": [row.name for row in rows],
        "chrF": [mean_and_deviation(split.chrf, ".1f") for split in splits],
        "Unknown": [number(split.unknown_share.mean, ".1%") for split in splits],
        f"Perplexity per {unit}": [mean_and_deviation(x.word_perplexity, ".2f") for x in splits],
        "Words trained a second": [number(words_per_second(row), ",.0f") for row in rows],
        "Lines translated a second": [number(row.sentences_per_second, ",.0f") for row in rows],
    }
    notes = [
        f"On the {table.split} set. Unknown: the share of the output's {unit}s that are <unk>.",
        f"Perplexity per {unit} is comparable between rows that can write any word, with subwords, "
        "characters or a speller. Any other row only has to predict <unk> for a rare word, which "
        "makes its perplexity lower.",
        "Speeds depend on what else the machine was doing, and may include compilation.",
    ]
    return table_from_columns("Rare words", columns, notes)


def _f1_by_frequency(table: Table) -> TextTable:
    """Return each row's F1 on words, by how often they occur in training.

    Rows that were trained or tested on other text than the first have other buckets, and are left
    out with a note.
    """

    def layout(row: TableRow) -> list[tuple[int, int]]:
        return [(bucket.least, bucket.words) for bucket in row.by_frequency]

    scored = [row for row in table.rows if row.by_frequency]
    rows = [row for row in scored if layout(row) == layout(scored[0])]
    unit = " or ".join(distinct(row.frequency_unit for row in rows)) or "word"
    columns = {"Times in training": [f"{unit}s", *(row.name for row in rows)]}
    for buckets in zip(*(row.by_frequency for row in rows), strict=True):
        least, most = buckets[0].least, buckets[0].most
        header = f"{least:,}+" if most is None else f"{least}–{most}" if most else "never"
        columns[header] = [f"{buckets[0].words:,}", *(_per_cent(x.f1, ".1f") for x in buckets)]
    note = (
        f"F1 in per cent of the output's {unit}s against the {table.split} references', by how "
        f"often the training targets have the {unit}; means over seeds."
    )
    if others := [row.name for row in scored if layout(row) != layout(scored[0])]:
        note += f" Left out, for other training or test text: {', '.join(others)}."
    return table_from_columns(f"F1 by {unit} frequency", columns, [note])


def _per_cent(scores: SeedSummary, style: str) -> str:
    """Format the mean of a fraction as per cent, without the sign."""
    return number(scores.mean and 100 * scores.mean, style)


def further_tests_table(table: Table) -> TextTable:
    """Return the scores on the sets of data.tests and data.test_longer, grouped by test set."""
    names = distinct(name for row in table.rows for name in row.tests)
    lines = [(row, name) for name in names for row in table.rows if name in row.tests]
    tests = [row.tests[name] for row, name in lines]
    columns = {
        "Row": [row.name for row, _ in lines],
        "Test set": [name for _, name in lines],
        "Lines": [f"{test.lines:,}" for test in tests],
        "Perplexity": [mean_and_deviation(test.perplexity, ".2f") for test in tests],
    }
    for name in distinct(name for test in tests for name in test.scores or ()):
        style = applications.style(name)
        cells = [mean_and_deviation(test.metric_score(name), style) for test in tests]
        columns[applications.label(name)] = cells
    for name in distinct(name for test in tests for name in test.added or ()):
        cells = [mean_and_deviation(test.by_key(name), applications.style(name)) for test in tests]
        columns[applications.label(name)] = cells
    notes = []
    if table.compares_bleu:
        for key, header in LABELS.items():
            columns[header] = [mean_and_deviation(test.by_key(key), ".1f") for test in tests]
        if signatures := distinct(signature for test in tests for signature in test.signatures):
            notes.append(f"BLEU: {' or '.join(signatures)}.")
    return table_from_columns("Further test sets", columns, notes)


# Language models.


def _language_model_columns(table: Table) -> _Columns:
    """Return the columns that say what a table's language models are, beside their perplexity."""
    rows = table.rows
    published = [] if table.synthetic else rows
    return {
        "Parameters": [_in_millions(row.parameters) for row in rows],
        "Converged": [
            "did not learn" if verdict["did_not_learn"] else _yes_or_no(verdict["converged"])
            for verdict in (row.convergence for row in rows)
        ],
        "Paper": [str(row.published.get("perplexity", NOTHING)) for row in published],
        "At its size": [_yes_or_no(row.at_published_size) for row in published],
    }


def _language_model_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes on the columns of a table of language models."""
    rows = table.rows
    sources = "; ".join(f"{group}: {note}" for group, note in _published_notes(table).items())
    notes = {
        "Parameters": f"Perplexity is per {unit_name(rows)} and line end, as a mean ± standard "
        "deviation over finished seeds, at the best dev checkpoint. A neural model reads the text "
        "as one stream. A count-based one starts afresh at each line, and its parameters are its "
        "n-grams.",
        "Converged": f"Converged: no if a seed's dev perplexity still fell by "
        f"{convergence.MAX_GAIN_AT_HIGH_RATE:.0%} over the last {convergence.LATE_SHARE:.0%} of "
        f"its updates at a high learning rate, or by {convergence.MAX_GAIN_AT_END:.0%} over the "
        f"last {convergence.LATE_SHARE:.0%} of all its updates.",
        "Paper": f"Paper: {table.published_label or 'published figures'}."
        + (f" Sources: {sources}." if sources else ""),
        "At its size": f"At its size: the row is within {SAME_SIZE:.0%} of the published model's "
        "number of parameters, or has its n-gram order or its width.",
    }
    return _notes_for(text, notes) + _normalization_notes(table)


def agreement_table(table: Table) -> TextTable:
    """Return the language models' accuracy in the probe of subject-verb agreement."""
    probes = {row.name: row.agreement for row in table.rows if row.agreement}
    columns, pairs = {"Row": list(probes)}, 0
    for at_distance in zip(*probes.values(), strict=True):
        columns[str(at_distance[0].distance)] = [_per_cent(x.accuracy, ".0f") for x in at_distance]
        pairs = pairs or at_distance[0].pairs
    note = (
        f"Per cent of {pairs} synthetic sentence pairs in which the model prefers the sentence "
        "whose verb agrees with its subject, by the distance in words between the two. Chance "
        "is 50."
    )
    return table_from_columns("Subject-verb agreement by distance", columns, [note])


def _in_millions(count: int | None) -> str:
    """Format a count as "12.3M", or in full if it is below a million."""
    if not count:
        return NOTHING
    return f"{count:,}" if count < 1e6 else f"{count / 1e6:.1f}M"


def _yes_or_no(value: object) -> str:
    return "yes" if value is True else "no" if value is False else NOTHING


# Applications and plugin tasks.


def _application_columns(table: Table) -> _Columns:
    """Return a column for each score of decode.metric. Any baseline that is a simple rule rather
    than a model gets a line after the rows."""
    rows = table.rows
    rules = list({repr(row.rule): (row.name, row.rule) for row in rows if row.rule}.values())
    rule_names = [rule.name + (f", for {name}" if len(rules) > 1 else "") for name, rule in rules]
    columns = {"Row": [row.name for row in rows] + rule_names}
    for name in distinct(name for row in rows for name in row.scores or ()):
        columns[applications.label(name)] = [
            *(mean_and_deviation(row.metric_score(name), applications.style(name)) for row in rows),
            *(number(rule.scores.get(name), ".1f") for _, rule in rules),
        ]
    style = applications.style(ranking_score_name(rows))
    longer = [next(iter((row.longer or {}).values()), NO_SCORES) for row in rows]
    return columns | {"Longer": [mean_and_deviation(scores, style) for scores in longer]}


def _application_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes on the columns of an application's or a plugin task's table."""
    rows, label = table.rows, applications.label(ranking_score_name(table.rows))
    built_in = applications.METRICS.get(rows[0].metric or "")
    opening = "mean ± standard deviation over finished seeds, at the best dev checkpoint."
    column_notes = {
        "Row": f"Per cent, as a {opening} {built_in.note}".strip() if built_in else f"A {opening}",
        "Longer": f"Longer: {label} on a second test set, of longer inputs than any in training.",
    }
    notes = _notes_for(text, column_notes)
    if (unit := unit_name(rows)) != "word":
        notes.append(f"The text has no spaces between words, so the scores' unit is the {unit}.")
    return notes + _normalization_notes(table)
