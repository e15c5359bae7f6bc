"""Every statistical claim of a report: about pairs of rows, settings, the baseline and the best.

`analyse` is the only way in. It decides which rows can be compared and which tests to make, and
leaves the mathematics to `jaxmt.metrics`.
"""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import asdict

from jaxmt.config.active_settings import effective
from jaxmt.config.settings import VOCABULARY_KEYS, short_paths
from jaxmt.metrics import applications
from jaxmt.metrics.factorial import Block, Factorial, count_contrasts, largest_blocks
from jaxmt.metrics.significance import Estimate, Sample, ScoreModel, Verdict
from jaxmt.metrics.translation import TOKENISED
from jaxmt.reports.handicaps import NO_HANDICAP, Handicap
from jaxmt.reports.sentences import Breakdown
from jaxmt.reports.table import (
    Factor,
    Level,
    Pair,
    Pivot,
    SplitName,
    Standing,
    TableRow,
    VersusBaseline,
    ranking_score_name,
)
from jaxmt.store.sweep_folder import Row

# Of more rows than this, only the leader, the best and the baseline are compared with each other
# row. Likewise, of more levels of a setting, only the best is.
MOST_ROWS = 100
TOKENISING_KEYS = "data.tokenize", "data.split_hyphens"


@dataclasses.dataclass
class Statistics:
    """The outcome of all tests. A row that is missing from a mapping by name has no such result."""

    groups: list[list[str]]  # the names of rows that can be compared, the largest group first
    over: list[Literal["seeds", "sentences"]]  # the variation that the tests allow for
    comparisons: int  # how many the tests are corrected for
    pairs: list[Pair] = dataclasses.field(default_factory=list)
    factors: list[Factor] = dataclasses.field(default_factory=list)
    pivots: list[Pivot] = dataclasses.field(default_factory=list)
    leaders: set[str] = dataclasses.field(default_factory=set)
    standings: dict[str, Standing] = dataclasses.field(default_factory=dict)
    versus_baseline: dict[str, VersusBaseline] = dataclasses.field(default_factory=dict)

    def group_number(self, name: str) -> int | None:
        """Return the number, from 1, of the group of comparable rows that has the row with this
        name, or None if none has."""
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
    handicap: Handicap = NO_HANDICAP,
) -> Statistics:
    """Test the rows' differences in the score with the key `metric`.

    `breakdowns` has the per-sentence statistics of those rows that stored any. `planned` has each
    row's definition, and `uncontrolled` the settings that differ though no row names them.
    `changed_inputs` has each row's digest of any parent, file or code that differs unintentionally.
    No comparison is made that the `handicap` would make unfair.
    """
    groups = _comparable_groups(rows, split, metric, breakdowns)
    largest = groups[0].rows if groups else []
    design = _design(largest, planned, uncontrolled, changed_inputs, handicap)
    # The best row and the best levels are chosen by their scores, so every comparison that might
    # have been reported counts, whether or not it is made.
    comparisons = sum(math.comb(len(group.rows), 2) for group in groups) + design.count_contrasts()
    compared = [group for group in groups if len(group.rows) > 1]
    over: list[Literal["seeds", "sentences"]] = []
    if any(row.depends_on_seed for row in rows):
        over.append("seeds")
    if compared and all(group.sentences for group in compared):
        over.append("sentences")
    found = Statistics([[row.name for row in group.rows] for group in groups], over, comparisons)
    for group in compared:
        name = ranking_score_name(rows) if metric == "score" else metric
        ceiling = 100 if group.direction > 0 and applications.is_percentage(name) else math.inf
        model = ScoreModel(group.samples, comparisons, group.sentences, ceiling)
        _compare_rows(group, model, baseline, handicap, found)
        if group is groups[0]:
            found.factors, found.pivots = _analyse_settings(group, model, design)
    return found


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
    if metric in (row.added_signatures or ()):  # An added metric sees the text that BLEU saw.
        counts_model_tokens = TOKENISED in row.signatures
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


class _Group(NamedTuple):
    """Rows that were scored alike and so can be compared, with their seeds' values of the score
    that is tested."""

    rows: list[TableRow]
    samples: list[Sample]
    sentences: int  # the number that were resampled, or 0
    direction: int  # 1 if a higher score is better, and -1 if a lower is

    def best(self, indices: Iterable[int]) -> int:
        """Return the index, among these, of the row with the best mean."""
        return max(indices, key=lambda index: self.direction * self.samples[index].mean)


def _comparable_groups(
    rows: Sequence[TableRow], split: SplitName, metric: str, breakdowns: Mapping[str, Breakdown]
) -> list[_Group]:
    """Group the rows that were scored alike, with the largest group first.

    A row is left out unless all its finished seeds have a finite score.
    """
    by_basis = collections.defaultdict(list)
    for row in rows:
        values = row.on(split).by_key(metric).values
        if values and len(values) == len(row.seeds) and all(map(math.isfinite, values)):
            by_basis[_scoring_basis(row, split, metric)].append(row)

    groups = []
    for members in by_basis.values():
        resampled = _resampled_scores(members, metric, breakdowns)
        samples = [
            Sample(
                dict(zip(row.seeds, row.on(split).by_key(metric).values, strict=True)),
                resampled.get(row.name),
                runs=frozenset(row.reuses or [row.name]),
                is_fixed=not row.depends_on_seed,
            )
            for row in members
        ]
        sentences = len(breakdowns[members[0].name].lengths) if resampled else 0
        groups.append(_Group(members, samples, sentences, members[0].direction(metric)))
    return sorted(groups, key=lambda group: len(group.rows), reverse=True)


def _resampled_scores(
    rows: Sequence[TableRow], metric: str, breakdowns: Mapping[str, Breakdown]
) -> dict[str, np.ndarray]:
    """Return each row's scores on bootstrap resamples of the test set, by the row's name.

    The result is empty unless all the rows stored statistics of the same sentences. It is also
    empty if no two rows could be tested, as when each has one seed.
    """
    fixed = sum(not row.depends_on_seed for row in rows)
    if len(rows) < 2 or (fixed < 2 and all(len(row.seeds) < 2 for row in rows)):
        return {}
    resampled = {}
    for row in rows:
        stored = breakdowns.get(row.name)
        if not (stored and stored.has_same_sentences(breakdowns[rows[0].name])):
            return {}
        if (scores := stored.resampled_scores(metric)) is None:
            return {}
        resampled[row.name] = scores
    return resampled


# Pairs of rows.


def _compare_rows(
    group: _Group, model: ScoreModel, baseline: str, handicap: Handicap, found: Statistics
) -> None:
    """Test the pairs of a group's rows, except those that the `handicap` makes unfair.

    The results are added to `found`: the pairs, the leading row, each row's verdict, and each row's
    difference from the row named `baseline`.
    """
    rows, indices = group.rows, range(len(group.rows))
    best = group.best(indices)
    leader = group.best([i for i in indices if rows[i].chosen_on_dev is not False] or indices)
    baselines = [index for index in indices if rows[index].is_named(baseline)]
    baseline_of = {
        index: min(baselines, key=lambda other: len(rows[other].grid.items() ^ row.grid.items()))
        for index, row in enumerate(rows)
        if baselines and not row.is_named(baseline)
    }
    couples = [*baseline_of.items(), *itertools.product({best, leader}, indices)]
    if len(rows) <= MOST_ROWS:
        couples = list(itertools.combinations(indices, 2))
    pairs = {
        (first, second): Pair(
            rows=[rows[first].name, rows[second].name],
            **asdict(model.estimate({first: 1, second: -1})),
        )
        for first, second in sorted({(min(x), max(x)) for x in couples if x[0] != x[1]})
        if not handicap.is_unfair(rows[first].name, rows[second].name)
    }
    found.pairs += pairs.values()
    for index, other in baseline_of.items():
        if pair := pairs.get((min(index, other), max(index, other))):
            fields = asdict(pair.starting_with(rows[index].name))
            versus = VersusBaseline(row=fields.pop("rows")[1], **fields)
            found.versus_baseline[rows[index].name] = versus

    if any(leader in couple for couple in pairs):
        found.leaders.add(rows[leader].name)
    found.standings |= _standings(group, leader, pairs, handicap)


def _standings(
    group: _Group, leader: int, pairs: Mapping[tuple[int, int], Pair], handicap: Handicap
) -> dict[str, Standing]:
    """Return the verdict on each of a group's rows, by name, given the tests of its `pairs` and the
    index of its leading row. A row that was not tested against the leader may have none."""
    rows, means = group.rows, [group.direction * sample.mean for sample in group.samples]
    untested = {x for x, pair in pairs.items() if pair.verdict is Verdict.NOT_TESTED}
    tested = {index for couple in pairs.keys() - untested for index in couple}
    decided = [couple for couple, pair in pairs.items() if pair.verdict is Verdict.DIFFER]
    wins = [sorted(couple, key=means.__getitem__, reverse=True) for couple in decided]
    # The test set must not choose among grid points, so one that lost on dev data beats no row.
    beaten = {loser for winner, loser in wins if rows[winner].chosen_on_dev is not False}
    best_beaten = max((means[index] for index in beaten), default=-math.inf)

    def standing(index: int) -> Standing | None:
        """Return the verdict on the row with this index."""
        if index in beaten:
            return Standing.WORSE
        if tested and index != leader and rows[index].name in handicap.rows:
            return Standing.NOT_RANKED
        if index not in tested or (min(index, leader), max(index, leader)) in untested:
            return None
        if sum(winner == index == leader for winner, _ in wins) == len(rows) - 1:
            return Standing.BEST
        is_far_behind = means[index] < best_beaten and index != leader
        return Standing.TOO_NOISY if is_far_behind else Standing.MAY_BE_BEST

    return {row.name: x for index, row in enumerate(rows) if (x := standing(index))}


# The effects of settings.


class _Design(NamedTuple):
    """The settings in which rows differ. Each is judged on a block: a set of rows with every
    combination of its values and those of some other settings."""

    keys: list[str]
    block_of_setting: dict[int, Block]  # by the index of the setting's key

    def pivots(self) -> list[tuple[Block, tuple[int, int]]]:
        """Return every two settings whose interaction can be tested, each as their block of rows
        and their two positions among the block's settings."""
        return [
            (block, places)
            for block in dict.fromkeys(self.block_of_setting.values())
            for places in itertools.combinations(range(len(block.axes)), 2)
        ]

    def count_contrasts(self) -> int:
        """Return how many comparisons the settings add to those of the pairs of rows: of two values
        averaged over several rows, and of interactions."""
        of_factors = sum(
            count_contrasts(block, [block.axes.index(axis)])
            for axis, block in self.block_of_setting.items()
            if len(block.axes) > 1
        )
        return of_factors + sum(count_contrasts(*pivot) for pivot in self.pivots())


def _design(
    rows: Sequence[TableRow],
    planned: Mapping[str, Row],
    uncontrolled: Collection[str],
    changed_inputs: Mapping[str, Mapping[str, str]],
    handicap: Handicap,
) -> _Design:
    """Find the settings in which the rows differ, and for each the largest set of rows that has
    every combination of its values with those of other settings.

    Ensembles and outside systems are left out, since they have no one value of a setting. If the
    `handicap` makes a setting's values unfair to compare, that setting is judged without the rows
    that are held back. The other arguments are as in `analyse`.
    """
    usable = [index for index, row in enumerate(rows) if len(row.reuses) < 2 and not row.outside]
    if len(usable) < 2:
        return _Design([], {})
    varied = _varied_settings([rows[i] for i in usable], planned, uncontrolled, changed_inputs)
    points = dict(zip(usable, zip(*varied.values(), strict=True), strict=False))

    def blocks_among(indices: Sequence[int]) -> dict[int, Block]:
        """Return each setting's largest block of the rows with these indices."""
        return {
            axis: block._replace(rows=tuple(indices[row] for row in block.rows))
            for axis, block in largest_blocks([points[index] for index in indices]).items()
        }

    blocks = blocks_among(list(points))
    if unfair := [x for x, block in blocks.items() if _is_unfair(block, x, rows, handicap)]:
        fair = blocks_among([index for index in points if rows[index].name not in handicap.rows])
        chosen = {x: fair.get(x) if x in unfair else block for x, block in blocks.items()}
        blocks = {axis: block for axis, block in chosen.items() if block}
    return _Design(list(varied), blocks)


def _is_unfair(block: Block, axis: int, rows: Sequence[TableRow], handicap: Handicap) -> bool:
    """Return True if some of a block's rows that differ only in the setting with the index `axis`
    cannot be compared fairly."""
    grid = np.reshape(block.rows, [len(levels) for levels in block.levels])
    along = np.moveaxis(grid, block.axes.index(axis), -1)
    lines = along.reshape(-1, along.shape[-1]).tolist()
    return any(handicap.is_unfair(*(rows[index].name for index in line)) for line in lines)


def _analyse_settings(
    group: _Group, model: ScoreModel, design: _Design
) -> tuple[list[Factor], list[Pivot]]:
    """Return the effect of each setting that the rows vary, and the interaction of each two."""

    def names(indices: Iterable[int]) -> list[str]:
        return [group.rows[index].name for index in sorted(indices)]

    factors, pivots = [], []
    for axis, block in design.block_of_setting.items():
        scores, place = Factorial(block, group.samples), block.axes.index(axis)
        levels, means = block.levels[place], scores.means([place])
        ranking = np.argsort(-group.direction * means, kind="stable").tolist()
        couples = list(itertools.combinations(ranking, 2))
        estimates = {
            couple: model.estimate(scores.contrast({place: couple}))
            for couple in (couples if len(levels) <= MOST_ROWS else couples[: len(levels) - 1])
        }
        best, worst = max(estimates, key=lambda couple: _importance(estimates[couple]))
        weights = scores.contrast({place: (best, worst)})
        factors.append(
            Factor(
                key=design.keys[axis],
                levels=list(levels),
                rows=names(block.rows),
                crossed_with=[design.keys[other] for other in block.axes if other != axis],
                means=means.tolist(),
                effects=(means - means.mean()).tolist(),
                best=levels[best],
                worst=levels[worst],
                sides=[names(i for i in weights if sign * weights[i] > 0) for sign in (1, -1)],
                share=scores.variance_share([place]),
                **asdict(estimates[best, worst]),
            )
        )
    for block, places in design.pivots():
        scores = Factorial(block, group.samples)
        corners = scores.strongest_interaction(*places)
        pivots.append(
            Pivot(
                keys=[design.keys[block.axes[place]] for place in places],
                levels=[list(block.levels[place]) for place in places],
                rows=names(block.rows),
                means=scores.means(places).tolist(),
                corners=[[block.levels[place][i] for i in corners[place]] for place in places],
                share=scores.variance_share(places),
                **asdict(model.estimate(scores.contrast(corners))),
            )
        )
    return factors, pivots


def _importance(estimate: Estimate) -> tuple[int, float]:
    """Rank the difference between two values of a setting, so that the highest can be reported.

    Significant differences rank above undecided ones, and both rank by size. Those with no effect
    rank last, by how far their interval reaches from 0.
    """
    if estimate.verdict is Verdict.NO_EFFECT:
        return 0, max(abs(estimate.low or 0), abs(estimate.high or 0))
    return 2 if estimate.verdict is Verdict.DIFFER else 1, abs(estimate.difference)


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
