"""The tables of scores, as text: each task's main table and those that accompany it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxmt.config.merging import Flat
from jaxmt.config.schema import FURTHER_SCORES, TaskKind
from jaxmt.config.settings import listed
from jaxmt.metrics import applications, convergence, preparation
from jaxmt.metrics.significance import LEVEL, Estimate, SeedSummary
from jaxmt.metrics.tables import NOTHING, TextTable, number, p_value, table_from_columns
from jaxmt.metrics.translation import LABELS, TOKENISED
from jaxmt.reports.caveats import warning_notes
from jaxmt.reports.table import (
    NO_SCORES,
    SAME_SIZE,
    FailureKind,
    Table,
    TableRow,
    distinct,
    metric_score_names,
    ranking_score_name,
    unit_name,
)

WINDOW_TRUNCATES = "Window truncates"  # the header of `window_cut`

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
    """Return the task's table of scores with the rows' verdicts, and with every warning last."""
    if table.task is TaskKind.TRANSLATION:
        text = _translation_table(table)
    elif table.task is TaskKind.LANGUAGE_MODEL:
        text = _language_model_table(table)
    else:
        text = _application_table(table)
    return _with_verdicts(text._replace(notes=text.notes + warning_notes(table)), table)


def accompanying_tables(table: Table) -> list[TextTable]:
    """Return the further tables of scores that the terminal, Markdown and LaTeX show."""
    tables = []
    if table.compares_bleu and any(_RARE_WORD_KEYS & row.settings.keys() for row in table.rows):
        tables += rare_word_tables(table)
    tables += [agreement_table(table), further_tests_table(table)]
    return [text for text in tables if text.cells]


# Cells and notes that several tables share.


def title(table: Table) -> str:
    """Return the sweep's name with the test sets that its rows were scored on."""
    tested = [row for row in table.rows if row.test_set]
    names = distinct(f"{row.test_set}, {row.test_lines:,} sentences" for row in tested)
    test_sets = " and ".join(names) or ("no test set" if table.finished_rows else "no scores")
    return f"{table.name}: {test_sets}" + (" (synthetic data)" if table.synthetic else "")


def mean_and_deviation(scores: SeedSummary, style: str) -> str:
    """Format a score as "mean ± standard deviation", or as the mean alone for one seed."""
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
            notes.append(f"{LABELS[key]} signature: {' or '.join(signed)}.")
    return notes


def has_tokenised_bleu(rows: Iterable[TableRow]) -> bool:
    """Return True if some row's BLEU is of tokenised text, and so is not sacreBLEU's figure."""
    return any(TOKENISED in row.signatures for row in rows)


def _seed_counts(row: TableRow) -> str:
    """Return the number of finished seeds followed by the others, as in "3, 1 failed"."""
    excluded = sum(failure.status is FailureKind.EXCLUDED for failure in row.failures)
    others = {
        "failed": len(row.failed) - excluded,
        "excluded": excluded,
        "pending": len(row.pending),
    }
    counted = [f"{count} {kind}" for kind, count in others.items() if count]
    return ", ".join([str(len(row.seeds)), *counted])


class _BaselineColumns(NamedTuple):
    """The cells of "vs baseline" for each score that a table can show that column for."""

    bleu: list[str]
    perplexity: list[str]
    score: list[str]


def _baseline_columns(rows: Sequence[TableRow], score_style: str = ".4g") -> _BaselineColumns:
    """Format each row's differences from the baseline, as in "+1.2, p = 0.031"."""

    def cell(test: Estimate | None, style: str) -> str:
        if test is None:
            return NOTHING
        if (p := test.p_adjusted) is None:
            return f"{test.difference:+{style}}"
        return f"{test.difference:+{style}}, p {'' if p < 0.001 else '= '}{p_value(p)}"

    cells = [cell(row.versus_baseline, ".1f") for row in rows]
    return _BaselineColumns(cells, cells, [cell(x.versus_baseline, score_style) for x in rows])


def _baseline_note(table: Table, label: str) -> str:
    """Explain the column "vs baseline" of the score with this label."""
    used = distinct(row.versus_baseline.row for row in table.rows if row.versus_baseline)
    baseline = used[0] if len(used) == 1 else f"{table.baseline} at the nearest grid point"
    return f"vs baseline: {label} minus that of {baseline}, with the corrected p."


def _normalization_notes(table: Table) -> list[str]:
    """Return a note for each change that was made to the text before it was scored."""
    applied = distinct(name for row in table.rows for name in row.normalization)
    return preparation.describe(preparation.Treatment(unit="word", normalization=applied))


def _notes_for(text: TextTable, notes_by_header: dict[str, str]) -> list[str]:
    """Return the notes of those columns that the table has."""
    return [note for header, note in notes_by_header.items() if header in text.headers]


def _with_verdicts(text: TextTable, table: Table) -> TextTable:
    """Add the column of each row's verdict, unless no row could be tested against the best."""
    if all(row.standing is None for row in table.rows):
        return text
    verdicts = [row.standing.value if row.standing else NOTHING for row in table.rows]
    verdicts += [NOTHING] * (len(text.cells) - len(verdicts))  # for the lines of rules
    cells = [[*line, verdict] for line, verdict in zip(text.cells, verdicts, strict=True)]
    note = (
        f"Verdict: by {table.compared.label}. A row may be best if no other beats it at the "
        f"{LEVEL:.0%} level, corrected for the number of pairs."
    )
    notes = [*text.notes[:1], note, *text.notes[1:]]
    return TextTable(text.title, [*text.headers, "Verdict"], cells, notes)


# Translation.


def _translation_table(table: Table) -> TextTable:
    rows, versus = table.rows, _baseline_columns(table.rows)

    def spreads(key: str, style: str) -> list[str]:
        return [mean_and_deviation(row.by_key(key), style) for row in rows]

    columns = {
        "Row": [row.name for row in rows],
        "Seeds": [_seed_counts(row) for row in rows],
        "Perplexity": spreads("perplexity", ".2f"),
        "Tokenised BLEU" if has_tokenised_bleu(rows) else "BLEU": spreads("bleu", ".1f"),
        **{LABELS[key]: spreads(key, ".1f") for key in _requested_scores(table)},
        "BLEU replaced": spreads("bleu_replaced", ".1f"),
        "vs baseline": versus.bleu,
        "AER": spreads("aer", ".3f"),
        WINDOW_TRUNCATES: [number(row.window_cut.mean, ".0%") for row in rows],
        "Dev ppl": [number(row.dev.perplexity.mean, ".2f") for row in rows],
        "Dev BLEU": [number(row.dev.bleu.mean, ".1f") for row in rows],
        "Paper": [_published_translation_scores(row) for row in rows],
    }
    for place, name in enumerate(metric_score_names(rows)):  # those of a plugin's metric
        columns[name] = [mean_and_deviation(row.metric_score(name), ".4g") for row in rows]
        if place == 0:
            columns[f"Dev {name}"] = [number(row.dev.by_key("score").mean, ".4g") for row in rows]
    text = table_from_columns(title(table), columns, [])
    notes = [*_scoring_notes(table, text), *_column_notes(table, text), *_row_notes(table)]
    return text._replace(notes=[" ".join(note.split()) for note in notes])


def _requested_scores(table: Table) -> list[str]:
    """Return the keys of the scores besides BLEU that some row's settings ask for."""
    requested = set()
    for row in table.rows:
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


def _scoring_notes(table: Table, text: TextTable) -> list[str]:
    """Return the notes on how the translations were made and scored."""
    rows, notes = table.rows, []
    if any(row.signatures for row in rows):
        methods = " or ".join(distinct(_describe_decoding(x.decode) for x in rows if x.decode))
        opening = (
            f"Mean ± standard deviation over finished seeds, at the best dev checkpoint, {methods}."
        )
        notes.append(" ".join([opening, *signature_notes(rows, ["bleu"])]))
    notes += signature_notes(rows, [key for key in FURTHER_SCORES if LABELS[key] in text.headers])
    if has_tokenised_bleu(rows):
        notes.append(
            "Tokenised: output and references were compared as the model reads them, so this is "
            "not sacreBLEU's figure and has no signature."
        )
    notes += _normalization_notes(table) + _notes_for(text, {"TER": "TER: lower is better."})
    if len({round(row.tokens_per_word, 6) for row in rows if row.tokens_per_word}) > 1:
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
        "vs baseline": _baseline_note(table, "BLEU"),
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
    if table.selected_by:
        notes.append(f"Each row is shown at the grid point with its best dev {table.selected_by}.")
    if table.departures:
        departures = ", ".join(
            f"{key.rpartition('.')[2]} {' or '.join(map(str, values.ours))} ({values.published})"
            for key, values in table.departures.items()
        )
        notes.append(f"Settings that depart from the paper's (in brackets): {departures}.")
    notes += [f"Paper, {group}: {remark}." for group, remark in _published_notes(rows).items()]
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


def _published_notes(rows: Iterable[TableRow]) -> dict[str, str]:
    """Return the config's remarks on the published figures, by the rows' groups."""
    return {row.group: row.published["note"] for row in rows if row.published.get("note")}


def rare_word_tables(table: Table) -> list[TextTable]:
    """Return the tables for comparing rows with different vocabularies, if they have any scores."""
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
    notes = []
    if table.compares_bleu:
        for key, header in LABELS.items():
            columns[header] = [mean_and_deviation(test.by_key(key), ".1f") for test in tests]
        if signatures := distinct(signature for test in tests for signature in test.signatures):
            notes.append(f"BLEU: {' or '.join(signatures)}.")
    return table_from_columns("Further test sets", columns, notes)


# Language models.


def _language_model_table(table: Table) -> TextTable:
    rows = table.rows
    columns = {
        "Row": [row.name for row in rows],
        "Seeds": [_seed_counts(row) for row in rows],
        "Parameters": [_in_millions(row.parameters) for row in rows],
        "Perplexity": [mean_and_deviation(row.word_perplexity, ".1f") for row in rows],
        "vs baseline": _baseline_columns(rows).perplexity,
        "Dev ppl": [number(row.dev.word_perplexity.mean, ".1f") for row in rows],
        "Converged": [
            "did not learn" if verdict["did_not_learn"] else _yes_or_no(verdict["converged"])
            for verdict in (row.convergence for row in rows)
        ],
        "Paper": [str(row.published.get("perplexity", NOTHING)) for row in rows],
        "At its size": [_yes_or_no(row.at_published_size) for row in rows],
    }
    text = table_from_columns(title(table), columns, [])
    sources = "; ".join(f"{group}: {note}" for group, note in _published_notes(rows).items())
    notes = {
        "Parameters": f"Perplexity is per {unit_name(rows)} and line end, as a mean ± standard "
        "deviation over finished seeds, at the best dev checkpoint. A neural model reads the text "
        "as one stream. A count-based one starts afresh at each line, and its parameters are its "
        "n-grams.",
        "vs baseline": _baseline_note(table, "perplexity"),
        "Converged": f"Converged: no if a seed's dev perplexity still fell by "
        f"{convergence.MAX_GAIN_AT_HIGH_RATE:.0%} over the last {convergence.LATE_SHARE:.0%} of "
        f"its updates at a high learning rate, or by {convergence.MAX_GAIN_AT_END:.0%} over the "
        f"last {convergence.LATE_SHARE:.0%} of all its updates.",
        "Paper": f"Paper: {table.published_label or 'published figures'}."
        + (f" Sources: {sources}." if sources else ""),
        "At its size": f"At its size: the row is within {SAME_SIZE:.0%} of the published model's "
        "number of parameters, or has its n-gram order or its width.",
    }
    return text._replace(notes=_notes_for(text, notes) + _normalization_notes(table))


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


def _application_table(table: Table) -> TextTable:
    """Return the rows' scores by decode.metric, and then those of any rule without a model."""
    rows, ranking = table.rows, ranking_score_name(table.rows)
    label, style = applications.label(ranking), applications.style(ranking)
    rules = list({repr(row.rule): (row.name, row.rule) for row in rows if row.rule}.values())
    rule_names = [rule.name + (f", for {name}" if len(rules) > 1 else "") for name, rule in rules]
    blanks = [NOTHING] * len(rules)

    columns = {
        "Row": [row.name for row in rows] + rule_names,
        "Seeds": [_seed_counts(row) for row in rows] + blanks,
    }
    for name in distinct(name for row in rows for name in row.scores or ()):
        columns[applications.label(name)] = [
            *(mean_and_deviation(row.metric_score(name), applications.style(name)) for row in rows),
            *(number(rule.scores.get(name), ".1f") for _, rule in rules),
        ]
    longer = [next(iter((row.longer or {}).values()), NO_SCORES) for row in rows]
    columns["vs baseline"] = _baseline_columns(rows, style).score + blanks
    columns["Longer"] = [mean_and_deviation(scores, style) for scores in longer] + blanks
    columns["Dev"] = [number(row.dev.by_key("score").mean, style) for row in rows] + blanks
    text = table_from_columns(title(table), columns, [])

    built_in = applications.METRICS.get(rows[0].metric or "")
    opening = "mean ± standard deviation over finished seeds, at the best dev checkpoint."
    column_notes = {
        "Row": f"Per cent, as a {opening} {built_in.note}".strip() if built_in else f"A {opening}",
        "vs baseline": _baseline_note(table, label),
        "Longer": f"Longer: {label} on a second test set, of longer inputs than any in training.",
        "Dev": f"Dev: {label} on the dev set.",
    }
    notes = _notes_for(text, column_notes)
    if (unit := unit_name(rows)) != "word":
        notes.append(f"The text has no spaces between words, so the scores' unit is the {unit}.")
    return text._replace(notes=notes + _normalization_notes(table))
