"""Showing a set of bilingual models, one for each language pair, as one row of a table.

A sweep trains each of them as a row of its own. They are joined only when the table is made, so
that everything else treats them as it treats any row.
"""

import dataclasses
from collections.abc import Sequence

from jaxmt.config.settings import listed
from jaxmt.reports.checked_rows import FinishedSeed, Results, RowResults, Seed, SentenceCounts
from jaxmt.reports.sentences import read_sentences
from jaxmt.store.results import ScoredSentences, SplitScores
from jaxmt.tasks import multilingual

# The joined row's data.only_pair. It differs from a multilingual row's, so that the gap between the
# two is not put down to some other setting.
EACH_PAIR = "each"


def with_bilingual_rows_joined(results: Results) -> Results:
    """Return the results with each set of bilingual rows replaced by one row, in the place of its
    first member. The members of a set that lacks a language pair stay rows of their own."""
    sets: dict[str, list[RowResults]] = {}
    for row in results.rows:
        sets.setdefault(row.row.name_in_table, []).append(row)
    rows = []
    for members in sets.values():
        members.sort(key=_pair)
        first = members[0].row
        if first.part_of and list(map(_pair, members)) == sorted(
            listed(first.config["data.pairs"])
        ):
            rows.append(_joined_row(members, results.evaluation))
        else:
            rows += members
    return dataclasses.replace(results, rows=rows)


def _pair(member: RowResults) -> str:
    return member.row.config.get("data.only_pair", "")


def _joined_row(members: Sequence[RowResults], evaluation: str) -> RowResults:
    """Return one row for the bilingual `members`. A seed has scores once all of them have."""
    first = members[0]
    row = dataclasses.replace(
        first.row,
        name=first.row.name_in_table,
        group=first.row.part_of,
        part_of="",
        config=first.row.config | {"data.only_pair": EACH_PAIR},
        search=[],
    )
    by_number = [{seed.number: seed for seed in member.seeds} for member in members]
    seeds = [
        _joined_seed([own.get(number, Seed(number=number)) for own in by_number], evaluation)
        for number in sorted(set().union(*by_number))
    ]
    failures = [failure for member in members for failure in member.search_failures]
    return dataclasses.replace(first, row=row, seeds=seeds, search_failures=failures)


def _joined_seed(seeds: Sequence[Seed], evaluation: str) -> Seed:
    """Return the bilingual models of one seed as one trial, whose scores are their means."""
    failure = next((seed.failure for seed in seeds if seed.failure), None)
    parts = [seed for seed in seeds if isinstance(seed, FinishedSeed)]
    if len(parts) < len(seeds):
        return Seed(number=seeds[0].number, failure=failure, sweep=seeds[0].sweep)
    first, results = parts[0], [part.result for part in parts]
    splits: dict[str, SplitScores] = {}
    counts: dict[str, SentenceCounts] = {}
    sentences: dict[str, ScoredSentences] = {}
    for name in (x for x in first.result.splits if all(x in one.splits for one in results)):
        by_pair = {pair: x for one in results for pair, x in one.splits[name].by_pair.items()}
        splits[name] = multilingual.mean_scores(by_pair)
        stored = [read_sentences(part, name, evaluation) for part in parts]
        if len(texts := [text for _, text in stored if text]) == len(parts):
            sentences[name] = dataclasses.replace(
                multilingual.joined_sentences(texts), example=None
            )
        elif len(counted := [own for own, _ in stored if own]) == len(parts):
            counts[name] = SentenceCounts(
                text_sha256="",  # A multilingual split is known by the checksums of its files.
                lengths=[x for own in counted for x in own.lengths],
                bleu_counts=[x for own in counted for x in own.bleu_counts],
                statistics=multilingual.joined_statistics([own.statistics for own in counted]),
            )
    result = dataclasses.replace(
        first.result,
        seconds=sum(one.seconds or 0 for one in results),
        parameters=sum(one.parameters or 0 for one in results),
        skipped_updates=sum(one.skipped_updates or 0 for one in results),
        best_was_damaged=any(one.best_was_damaged for one in results),
        warnings=[warning for one in results for warning in one.warnings],
        evaluation=dataclasses.replace(first.result.evaluation, splits=splits),
    )
    trained_on = {x.manifest.data["train"].name: x.manifest.data["train"] for x in parts}
    data = first.manifest.data | {"train": multilingual.joined_record(trained_on)}
    return dataclasses.replace(
        first,
        failure=failure,
        metrics=[],
        run=None,
        result=result,
        manifest=dataclasses.replace(first.manifest, data=data),
        sentence_counts=counts,
        sentences=sentences,
        parts=parts,
    )
