"""The model of the scores, against SciPy, figures worked out by hand, and brute force."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from jaxmt.metrics.factorial import Factorial, largest_blocks
from jaxmt.metrics.significance import Sample, ScoreModel, SeedSummary, Verdict, summarize

FIRST_MINUS_SECOND = {0: 1, 1: -1}


def seeded(*values, **fields):
    return Sample(dict(enumerate(values)), **fields)


def first_minus_second(*samples, comparisons=1, sentences=0):
    return ScoreModel(samples, comparisons, sentences).estimate(FIRST_MINUS_SECOND)


def from_sentences(scores, **fields):
    """Return the sample whose score is the mean of `scores`, which are [seed, sentence]."""
    count = scores.shape[1]
    drawn = np.random.default_rng(0).integers(count, size=(4000, count))
    return seeded(*scores.mean(axis=1), resampled=scores[:, drawn].mean(axis=2).T, **fields)


@pytest.mark.parametrize("comparisons", [1, 6])
def test_two_rows_that_vary_alike_get_students_test_with_bonferronis_correction(comparisons):
    ours, theirs = [31.0, 32, 34], [25.0, 26, 28]
    found = first_minus_second(seeded(*ours), seeded(*theirs), comparisons=comparisons)
    expected = stats.ttest_ind(ours, theirs)
    assert found.p_adjusted == pytest.approx(comparisons * expected.pvalue)
    interval = expected.confidence_interval(1 - 0.05 / comparisons)
    assert (found.low, found.high) == pytest.approx(tuple(interval))


def test_a_steady_row_takes_the_variance_of_the_others_and_a_noisy_one_keeps_its_own():
    rows = seeded(30, 30), seeded(20, 24), seeded(9, 11), seeded(9, 11), seeded(5, 7)
    pooled = (0 + 8 + 2 + 2 + 2) / 5
    error = math.sqrt((4 * pooled / 5) / 2 + 8 / 2)
    assert first_minus_second(*rows).p_adjusted == pytest.approx(2 * stats.t.sf(8 / error, 5))


def test_a_row_with_a_seed_that_did_not_learn_leaves_other_pairs_decided():
    steady = [seeded(x, x + 0.3, x - 0.3) for x in (36, 33, 35, 35, 34)]
    found = first_minus_second(*steady, seeded(35, 35, 2), comparisons=15)
    assert found.verdict is Verdict.DIFFER and found.high - found.low < 2


def test_rows_that_share_their_runs_get_the_paired_test():
    ours, theirs = [21.0, 32.5, 43], [20.0, 31, 41.2]
    found = first_minus_second(seeded(*ours, runs="a"), seeded(*theirs, runs="a"))
    assert found.p_adjusted == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    assert first_minus_second(seeded(*ours), seeded(*theirs)).verdict is Verdict.UNDECIDED


@pytest.mark.parametrize("repeated_seeds", [3, 2])
def test_rows_that_repeat_the_same_runs_add_no_evidence(repeated_seeds):
    rows = [seeded(1.0, 2, 3, runs="a"), seeded(3.0, 4, 5, runs="b")]
    again = [Sample(dict(list(x.by_seed.items())[:repeated_seeds]), runs=x.runs) for x in rows]
    once = first_minus_second(*rows)
    twice = ScoreModel(rows + again, 1).estimate({0: 0.5, 2: 0.5, 1: -0.5, 3: -0.5})
    assert twice.high - twice.low >= 0.999 * (once.high - once.low)


def test_fixed_systems_get_the_paired_test_over_sentences():
    ours, theirs = np.random.default_rng(1).normal([[0.4], [0]], 1, (2, 40))
    rows = [from_sentences(x[None], is_fixed=True) for x in (ours, theirs)]
    found, expected = first_minus_second(*rows, sentences=40), stats.ttest_rel(ours, theirs)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=0.02)


def test_a_fixed_system_adds_no_variance_of_seeds():
    found = first_minus_second(seeded(31.0, 32, 34), seeded(28.0, is_fixed=True))
    assert found.p_adjusted == pytest.approx(stats.ttest_1samp([31, 32, 34], 28).pvalue)


def test_seeds_that_agree_are_no_surer_than_the_sentences_allow():
    ours, theirs = np.random.default_rng(1).normal([[0.2], [0]], 1, (2, 40))
    rows = [from_sentences(np.array([x, x + 1e-4])) for x in (ours, theirs)]
    expected = stats.ttest_rel(ours, theirs).pvalue
    assert first_minus_second(*rows, sentences=40).p_adjusted == pytest.approx(expected, abs=0.02)
    assert first_minus_second(*(Sample(x.by_seed) for x in rows)).p_adjusted < 1e-4


def test_counting_sentences_never_narrows_an_interval_which_always_agrees_with_the_verdict():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(30):
        scale = rng.choice([0.1, 1])
        shifts = rng.normal(0, scale, (3, 2, 1)) + rng.normal(0, 6 * scale**2, (3, 1, 1))
        rows = [from_sentences(100 + x + rng.normal(0, 0.5, 20)) for x in shifts]
        both = first_minus_second(*rows, comparisons=3, sentences=20)
        seeds = first_minus_second(*(Sample(x.by_seed) for x in rows), comparisons=3)
        assert both.high >= seeds.high
        differs = both.verdict is Verdict.DIFFER
        assert differs == (both.low * both.high > 0) == (both.p_adjusted < 0.05)
        verdicts.add(both.verdict)
    assert verdicts == {Verdict.DIFFER, Verdict.UNDECIDED, Verdict.NO_EFFECT}


def test_the_seeds_needed_are_those_of_a_power_analysis():
    found = first_minus_second(seeded(30.0, 31, 32), seeded(29.0, 30, 31))

    def power(seeds):
        freedom = 2 * seeds - 2
        return stats.nct.sf(stats.t.isf(0.025, freedom), freedom, math.sqrt(seeds / 2))

    assert found.seeds_needed == next(n for n in range(2, 99) if power(n) >= 0.8)


def test_a_gap_near_zero_needs_the_seeds_that_would_show_no_effect():
    found = first_minus_second(seeded(30.0, 31, 32), seeded(30.0, 31, 32))
    margins = {n: stats.t.isf(0.025, 2 * n - 2) * math.sqrt(2 / n) for n in range(2, 99)}
    assert found.seeds_needed == next(n for n, margin in margins.items() if margin <= 0.02 * 31)


@pytest.mark.parametrize(
    ("of_seeds", "of_sentences", "limit"),
    [(9, 0, "seeds"), (9, 20, "both"), (0.1, 20, "sentences")],
)
def test_the_test_set_is_blamed_only_where_its_variance_matters(of_seeds, of_sentences, limit):
    noise = np.random.default_rng(0).normal(0, of_sentences, (2, 40))
    shifts = np.array([[-of_seeds], [0], [of_seeds]])
    rows = [from_sentences(30 + shifts + x - x.mean()) for x in noise]
    found = first_minus_second(*rows, sentences=40)
    assert (found.seeds_needed, found.limited_by) == (None, limit)


def test_near_100_per_cent_a_small_gap_is_not_called_no_effect():
    rows = seeded(98.6, 99, 99.4), seeded(97.8, 98.2, 98.6)
    assert ScoreModel(rows, 1).estimate(FIRST_MINUS_SECOND).verdict is Verdict.NO_EFFECT
    assert (
        ScoreModel(rows, 1, ceiling=100).estimate(FIRST_MINUS_SECOND).verdict is Verdict.UNDECIDED
    )


def test_ordinary_rows_are_pooled_beside_rows_that_hardly_vary():
    dead = [seeded(1, 1.02)] * 4
    rows = seeded(30, 30.02), seeded(30.5, 30.52), seeded(30, 30.8), seeded(30, 30.9), *dead
    assert first_minus_second(*rows, comparisons=28).verdict is Verdict.UNDECIDED


def test_two_seeds_that_agree_by_chance_get_an_interval_near_that_of_their_sentences():
    noise = np.random.default_rng(0).normal(0, 30, (2, 2, 120))
    scores = noise - noise.mean(axis=2, keepdims=True) + [[[90], [90.5]], [[90], [90]]]
    found = first_minus_second(*map(from_sentences, scores), comparisons=21, sentences=120)
    error = math.sqrt(30**2 / 120)
    assert stats.norm.isf(0.025 / 21) * error < found.high < 7 * error


@pytest.mark.parametrize(
    "rows",
    [
        (seeded(3.0), seeded(1.0)),
        (seeded(3.0, is_fixed=True), seeded(1.0, is_fixed=True)),
        (seeded(0.1, 0.1, 0.1), seeded(0.7, 0.7, 0.7)),
        (seeded(250 / 3, 190 / 3, runs=1), seeded(249 / 3, 189 / 3, runs=1)),
    ],
)
def test_nothing_is_tested_without_a_variance_to_go_by(rows):
    found = first_minus_second(*rows)
    assert (found.verdict, found.low, found.p_adjusted) == (Verdict.NOT_TESTED, None, None)


def test_rows_with_one_score_at_every_seed_do_not_differ():
    assert first_minus_second(seeded(0.1, 0.1, 0.1), seeded(0.1, 0.1)).verdict is Verdict.NO_EFFECT


def test_a_blocks_contrasts_and_shares_are_those_of_its_array_of_scores():
    scores = np.random.default_rng(0).normal(size=(3, 4, 2, 3))  # the last axis is the seeds
    samples, means = [seeded(*x) for x in scores.reshape(-1, 3)], scores.mean(axis=(2, 3))
    block = largest_blocks(list(itertools.product(range(3), range(4), range(2))))[0]
    factorial, model = Factorial(block, samples), ScoreModel(samples, 1)
    found = model.estimate(factorial.contrast({1: (3, 0)}))
    assert found.difference == pytest.approx(means[:, 3].mean() - means[:, 0].mean())
    largest = max(
        means[a, c] - means[b, c] - means[a, d] + means[b, d]
        for a, b, c, d in itertools.product(range(3), range(3), range(4), range(4))
    )
    found = model.estimate(factorial.contrast(factorial.strongest_interaction(0, 1)))
    assert found.difference == pytest.approx(largest)
    effects = [x for n in (1, 2, 3) for x in itertools.combinations(range(3), n)]
    unexplained = scores.var(axis=3).mean() / scores.var()
    assert sum(map(factorial.variance_share, effects)) == pytest.approx(1 - unexplained)
    assert factorial.variance_share([0]) == pytest.approx(means.mean(axis=1).var() / scores.var())


def test_the_largest_block_is_that_of_brute_force():
    rng, levels = random.Random(0), [range(3), range(3), range(2)]
    choices = [[x for n in (1, 2, 3) for x in itertools.combinations(own, n)] for own in levels]
    for _ in range(40):
        points = rng.sample(list(itertools.product(*levels)), rng.randint(3, 17))
        found = largest_blocks(points)
        full = [x for x in itertools.product(*choices) if set(itertools.product(*x)) <= set(points)]
        for axis in range(3):
            sizes = [np.prod(list(map(len, x))) for x in full if len(x[axis]) > 1]
            assert (len(found[axis].rows) if axis in found else 0) == max(sizes, default=0)


def test_a_wide_grid_with_a_hole_loses_one_level():
    points = list(itertools.product(range(20), range(30)))[1:]
    assert len(largest_blocks(points)[0].rows) == 20 * 29


def test_a_summary_uses_the_sample_deviation():
    assert summarize([1, 2, 6]) == SeedSummary(3, pytest.approx(math.sqrt(7)), [1, 2, 6])
    assert summarize([4]) == SeedSummary(4, None, [4])
    assert summarize([]) == SeedSummary(None, None, [])
