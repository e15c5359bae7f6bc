"""Every statistical claim of a report: about pairs of rows, settings, the baseline and the best.

`analyse` is the only way in. It decides which rows can be compared and which tests to make, and
leaves the mathematics to `jaxmt.metrics`.
"""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from jaxmt.config.active_settings import effective
from jaxmt.config.settings import VOCABULARY_KEYS, short_paths
from jaxmt.metrics.factorial import Block, Factorial, largest_blocks
from jaxmt.metrics.significance import LEVEL, Difference, Sample, WelchTest, holm, welch_test
from jaxmt.metrics.translation import TOKENISED
from jaxmt.reports.selection import scores_per_word
from jaxmt.reports.sentences import Breakdown
from jaxmt.reports.table import (
    Effect,
    Factor,
    Level,
    Pair,
    Pivot,
    SplitName,
    Standing,
    TableRow,
    VersusBaseline,
)
from jaxmt.store.sweep_folder import Row

MOST_ROWS = 100  # A larger table has only the pairs with its best row.
TOKENISING_KEYS = "data.tokenize", "data.split_hyphens"

AnyEffect = TypeVar("AnyEffect", bound=Effect)


@dataclasses.dataclass(frozen=True)
class Statistics:
    """The outcome of all tests. A row that is missing from a mapping by name was not tested."""

    groups: list[list[str]]  # the names of rows that can be compared, the largest group first
    resamples_sentences: bool  # whether the tests allow for other sentences as well as other seeds
    pairs: list[Pair]
    factors: list[Factor]
    pivots: list[Pivot]
    standings: dict[str, Standing]
    versus_baseline: dict[str, VersusBaseline]

    def group_number(self, name: str) -> int | None:
        """Return the number, from 1, of the group that has this row."""
        return next((n for n, group in enumerate(self.groups, 1) if name in group), None)


def analyse(
    rows: Sequence[TableRow],
    split: SplitName,
    metric: str,
    *,
    baseline: str,
    breakdowns: Mapping[str, Breakdown],
    planned: Mapping[str, Row],
    uncontrolled: Collection[str],
    changed_inputs: Mapping[str, Mapping[str, str]],
) -> Statistics:
    """Test the rows' differences in the score with the key `metric`.

    `breakdowns` has the per-sentence BLEU counts of those rows that can be resampled. `planned` has
    each row's definition, and `uncontrolled` the settings that differ though no row names them.
    `changed_inputs` has each row's digest of any parent, file or code that differs unintentionally.
    """
    groups = _comparable_groups(rows, split, metric, breakdowns)
    pairs, standings = _compare_pairs(groups, metric)
    factors, pivots = _analyse_settings(
        groups[0] if groups else [], planned, metric, uncontrolled, changed_inputs
    )
    versus_baseline = {}
    baselines = [row for row in rows if row.is_named(baseline)]
    for row in rows:
        if baselines and not row.is_named(baseline):
            other = _at_nearest_grid_point(baselines, row)
            if _scoring_basis(row, split, metric) == _scoring_basis(other, split, metric):
                versus_baseline[row.name] = _versus(row, other, breakdowns)
    samples = [scored.sample for group in groups for scored in group]
    return Statistics(
        groups=[[scored.row.name for scored in group] for group in groups],
        resamples_sentences=bool(samples) and all(x.resampled is not None for x in samples),
        pairs=pairs,
        factors=factors,
        pivots=pivots,
        standings=standings,
        versus_baseline=versus_baseline,
    )


def is_significant(p: float | None) -> bool:
    """Return True if a test was possible, and its p-value is below the significance level."""
    return p is not None and p < LEVEL


# Which rows can be compared.


def bleu_methods(row: TableRow) -> set[str]:
    """Return the ways in which the row's BLEU was computed: its signatures without the version."""
    return {re.sub(r"\|version:.*", "", signature) for signature in row.signatures}


class _ScoringBasis(NamedTuple):
    """What a score was measured on. Two rows' scores can be compared only if this is equal."""

    sentences: tuple[str, ...]  # the digests of the split's files
    bleu_methods: frozenset[str]
    tokenisation: tuple[object, ...]  # if the score counts the tokens that the model reads
    vocabulary: tuple[object, ...]  # if the score is a language model's perplexity


def _scoring_basis(row: TableRow, split: SplitName, metric: str) -> _ScoringBasis:
    """Return what the row's score with the key `metric` was measured on."""
    methods = bleu_methods(row) if metric == "bleu" else set()
    counts_model_tokens = metric != "bleu" or TOKENISED in methods
    tokenisation = [row.settings.get(key) for key in TOKENISING_KEYS if counts_model_tokens]
    vocabulary = []
    if metric == "word_perplexity":
        # A model that predicts <unk> for more words, or ignores case, has an easier task. Where the
        # share of such words is not known, the settings that decide it stand in for it.
        unknown = row.on(split).unknown_share.mean
        vocabulary = [row.settings.get("data.case"), row.unit, unknown and round(unknown, 4)]
        vocabulary += [row.settings.get(key) for key in VOCABULARY_KEYS if unknown is None]
    sentences = tuple(row.sha256.get(split, ()))
    return _ScoringBasis(sentences, frozenset(methods), tuple(tokenisation), tuple(vocabulary))


class _ScoredRow(NamedTuple):
    """A row with its values of the compared score."""

    row: TableRow
    sample: Sample

    @property
    def trained_rows(self) -> set[str]:
        """The names of the rows whose trained models this row decodes with."""
        return set(self.row.reuses or [self.row.name])

    def sample_at(self, seeds: Sequence[int]) -> Sample:
        """Return the sample with only these seeds, in this order."""
        places = [self.row.seeds.index(seed) for seed in seeds]
        resampled = self.sample.resampled
        values = self.sample.values[places].tolist()
        return Sample(values, None if resampled is None else resampled[:, places])


def _comparable_groups(
    rows: Sequence[TableRow], split: SplitName, metric: str, breakdowns: Mapping[str, Breakdown]
) -> list[list[_ScoredRow]]:
    """Group the rows that were scored alike, with the largest group first.

    A row is left out unless all its finished seeds have a finite score. A group's sentences are
    resampled if all its rows stored the same ones, and if it has the seeds for a test.
    """
    by_basis = collections.defaultdict(list)
    for row in rows:
        values = row.on(split).by_key(metric).values
        if values and len(values) == len(row.seeds) and all(map(math.isfinite, values)):
            by_basis[_scoring_basis(row, split, metric)].append(row)

    groups = []
    for members in by_basis.values():
        stored = [breakdowns[row.name] for row in members if row.name in breakdowns]
        share_sentences = len(stored) == len(members) and all(
            breakdown.has_same_sentences(stored[0]) for breakdown in stored
        )
        resamples = share_sentences and any(len(row.seeds) > 1 for row in members)
        group = []
        for row in members:
            resampled = breakdowns[row.name].resampled if resamples else None
            group.append(_ScoredRow(row, Sample(row.on(split).by_key(metric).values, resampled)))
        groups.append(group)
    return sorted(groups, key=len, reverse=True)


# Each row against the baseline.


def _at_nearest_grid_point(candidates: Sequence[TableRow], row: TableRow) -> TableRow:
    """Return the candidate whose grid point differs from the row's in the fewest settings."""
    return min(candidates, key=lambda other: len(other.grid.items() ^ row.grid.items()))


def _versus(row: TableRow, other: TableRow, breakdowns: Mapping[str, Breakdown]) -> VersusBaseline:
    """Test the differences of the row's test scores from those of the `other` row."""

    def tested(key: str) -> WelchTest:
        return welch_test(scores_per_word(row, key).values, scores_per_word(other, key).values)

    ours, theirs = breakdowns.get(row.name), breakdowns.get(other.name)
    bootstrap = None
    if ours and theirs and ours.has_same_sentences(theirs):
        bootstrap = ours.bootstrap(theirs)
    return VersusBaseline(
        row=other.name,
        perplexity=tested("perplexity"),
        bleu=tested("bleu"),
        bleu_replaced=tested("bleu_replaced"),
        token_perplexity=welch_test(row.perplexity.values, other.perplexity.values),
        bootstrap=bootstrap,
        score=tested("score") if row.score and other.score else None,
    )


# Pairs of rows.


def _compare_pairs(
    groups: Sequence[Sequence[_ScoredRow]], metric: str
) -> tuple[list[Pair], dict[str, Standing]]:
    """Test the pairs of rows within each group, and return them with each row's verdict by name."""

    def merit(scored: _ScoredRow) -> float:
        return scored.row.direction(metric) * scored.sample.mean

    bests = [max(group, key=merit) for group in groups]
    couples: list[tuple[_ScoredRow, _ScoredRow]] = []
    for group, best in zip(groups, bests, strict=True):
        if len(group) <= MOST_ROWS:
            couples += itertools.combinations(group, 2)
        else:
            couples += [(best, other) for other in group if other is not best]
    pairs = _test_pairs(couples)

    tested = {frozenset(pair.rows) for pair in pairs if pair.p_adjusted is not None}
    beaten = {
        min(couple, key=merit).row.name
        for couple, pair in zip(couples, pairs, strict=True)
        if is_significant(pair.p_adjusted)
    }
    standings = {}
    for group, best in zip(groups, bests, strict=True):
        for name in (scored.row.name for scored in group if len(group) > 1):
            if name == best.row.name:
                standings[name] = Standing.BEST
            elif name in beaten:
                standings[name] = Standing.WORSE
            elif frozenset([name, best.row.name]) in tested:
                standings[name] = Standing.MAY_BE_BEST
    return pairs, standings


def _test_pairs(couples: Sequence[tuple[_ScoredRow, _ScoredRow]]) -> list[Pair]:
    """Test each couple's difference, with Holm's correction over all of them.

    Two rows that decode with the same trained models are paired seed by seed.
    """
    differences = []
    for ours, theirs in couples:
        share_models = bool(ours.trained_rows & theirs.trained_rows)
        paired = share_models and ours.row.seeds == theirs.row.seeds
        differences.append(Difference(ours.sample, theirs.sample, paired))
    tests = [difference.significance() for difference in differences]
    adjusted = holm([test.p for test in tests])
    is_undecided = [p is not None and not is_significant(p) for p in adjusted]
    # This is the level that Holm's method would ask of the next pair to be decided.
    level = LEVEL / max(1, sum(is_undecided))
    return [
        Pair(
            rows=[scored.row.name for scored in couples[index]],
            difference=test.difference,
            low=test.low,
            high=test.high,
            p=test.p,
            p_adjusted=adjusted[index],
            seeds_needed=differences[index].seeds_needed(level) if is_undecided[index] else None,
        )
        for index, test in enumerate(tests)
    ]


# The effects of settings.


def _analyse_settings(
    group: Sequence[_ScoredRow],
    planned: Mapping[str, Row],
    metric: str,
    uncontrolled: Collection[str],
    changed_inputs: Mapping[str, Mapping[str, str]],
) -> tuple[list[Factor], list[Pivot]]:
    """Return the effect of each setting that the rows vary, and the interaction of each two.

    A setting is judged on the largest block of rows that cross it in full with other settings.
    Ensembles are left out, since an ensemble has no one value of a setting.
    """
    group = [scored for scored in group if len(scored.row.reuses) < 2]
    if len(group) < 2:
        return [], []
    varied = _varied_settings(
        [scored.row for scored in group], planned, uncontrolled, changed_inputs
    )
    keys = list(varied)
    block_of_axis = largest_blocks(list(zip(*varied.values(), strict=True)))
    designs = {block: _design(group, block) for block in dict.fromkeys(block_of_axis.values())}

    def row_names(block: Block) -> list[str]:
        return [group[index].row.name for index in sorted(block.rows)]

    factors = []
    for axis, block in block_of_axis.items():
        design, place = designs[block], block.axes.index(axis)
        levels, means = block.levels[place], design.means([place])
        ranking = np.argsort(-group[0].row.direction(metric) * means, kind="stable").tolist()
        best, worst = ranking[0], ranking[-1]
        pooled = design.level_difference(place, best, worst)
        unpooled = design.level_difference(place, best, worst, pooled=False)
        factors.append(
            Factor(
                key=keys[axis],
                levels=list(levels),
                rows=row_names(block),
                crossed_with=[keys[other] for other in block.axes if other != axis],
                means=means.tolist(),
                effects=(means - means.mean()).tolist(),
                best=levels[best],
                worst=levels[worst],
                difference=pooled.difference,
                low=pooled.low,
                high=pooled.high,
                low_unpooled=unpooled.low,
                high_unpooled=unpooled.high,
                share=design.variance_share([place]),
                p=design.p_value([place]),
                p_unpooled=design.p_value([place], pooled=False),
                p_adjusted=None,
                p_unpooled_adjusted=None,
            )
        )
    pivots = [
        Pivot(
            keys=[keys[block.axes[place]] for place in places],
            levels=[list(block.levels[place]) for place in places],
            rows=row_names(block),
            means=design.means(places).tolist(),
            share=design.variance_share(places),
            p=design.p_value(places),
            p_unpooled=design.p_value(places, pooled=False),
            p_adjusted=None,
            p_unpooled_adjusted=None,
        )
        for block, design in designs.items()
        for places in itertools.combinations(range(len(block.axes)), 2)
    ]
    return _with_holm_correction(factors), _with_holm_correction(pivots)


def _with_holm_correction(effects: Sequence[AnyEffect]) -> list[AnyEffect]:
    """Return the effects with their p-values adjusted for how many of them were tested."""
    pooled = holm([effect.p for effect in effects])
    unpooled = holm([effect.p_unpooled for effect in effects])
    return [
        replace(effect, p_adjusted=p, p_unpooled_adjusted=p_unpooled)
        for effect, p, p_unpooled in zip(effects, pooled, unpooled, strict=True)
    ]


def _varied_settings(
    rows: Sequence[TableRow],
    planned: Mapping[str, Row],
    uncontrolled: Collection[str],
    changed_inputs: Mapping[str, Mapping[str, str]],
) -> dict[str, list[Level | None]]:
    """Return each row's value of each setting that varies, or None where it has no effect.

    Tuned settings are left out, since their values follow from the row. Settings that always change
    together are one entry, with their keys and their values joined by " + ".
    """
    definitions = [planned[row.name] for row in rows]
    tuned = {key for row in definitions for key in row.tuned}
    named = [key for row in definitions for key in (*row.overrides, *row.grid)]
    unnamed = sorted(key for key in uncontrolled if key in definitions[0].config)
    in_effect = [effective(row.config) for row in definitions]
    columns: dict[str, list[Level | None]] = {}
    for key in dict.fromkeys([*named, *unnamed]):
        if key not in tuned:
            values = short_paths(key, [row.config.get(key) for row in definitions])
            each = zip(values, in_effect, strict=True)
            columns[key] = [value if key in settings else None for value, settings in each]
    if "data.train" in uncontrolled:  # Files with one name may have different content.
        digests = ("/".join(digest[:6] for digest in row.sha256["train"]) for row in rows)
        columns["data.train"] = [f"SHA-256 {digest}" for digest in digests]
    for label, by_row in changed_inputs.items():
        found = (by_row.get(row.name) for row in rows)
        columns[label] = [digest and f"SHA-256 {digest[:6]}" for digest in found]

    keys_by_pattern = collections.defaultdict(list)
    for key, column in columns.items():
        if len(set(column) - {None}) > 1:
            pattern = tuple(None if value is None else column.index(value) for value in column)
            keys_by_pattern[pattern].append(key)
    return {
        " + ".join(keys): _joined_levels([columns[key] for key in keys])
        for keys in keys_by_pattern.values()
    }


def _joined_levels(columns: Sequence[list[Level | None]]) -> list[Level | None]:
    """Return each row's values of settings that change together as one value, like "lstm + 2"."""
    if len(columns) == 1:
        return columns[0]
    by_row = zip(*columns, strict=True)
    return [None if None in values else " + ".join(map(str, values)) for values in by_row]


def _design(group: Sequence[_ScoredRow], block: Block) -> Factorial:
    """Return the factorial design of a block's rows.

    If some of them decode with the same trained models, all are paired on their common seeds.
    """
    cells = [group[index] for index in block.rows]
    shape = [len(levels) for levels in block.levels]
    trained = [name for cell in cells for name in cell.trained_rows]
    common = [seed for seed in cells[0].row.seeds if all(seed in x.row.seeds for x in cells)]
    if len(set(trained)) < len(trained) and common:
        return Factorial([cell.sample_at(common) for cell in cells], shape, paired=True)
    return Factorial([cell.sample for cell in cells], shape)
