"""The tests between rows, against SciPy's and against simulations in which no row differs."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from jaxmt.metrics.factorial import Factorial, largest_blocks
from jaxmt.metrics.significance import (
    Difference,
    Sample,
    SeedSummary,
    WelchTest,
    holm,
    summarize,
    welch_test,
)

SENTENCES = 150
WEIGHTS = np.random.default_rng(0).multinomial(SENTENCES, [1 / SENTENCES] * SENTENCES, 200)


def simulated(rng, seeds, of_seed, of_sentences, of_both, mean=0.0):
    """A row whose score is a mean over sentences, with these three standard deviations."""
    noise = of_sentences * rng.normal(size=SENTENCES) + of_both * rng.normal(
        size=(seeds, SENTENCES)
    )
    each = mean + of_seed * rng.normal(size=(seeds, 1)) + noise * SENTENCES**0.5
    return Sample(each.mean(axis=1).tolist(), WEIGHTS @ each.T / SENTENCES)


def test_without_sentences_it_is_welchs_test_or_the_paired_one():
    ours, theirs = [20, 24, 25], [10, 11, 19]
    for paired, expected in (
        (False, stats.ttest_ind(ours, theirs, equal_var=False)),
        (True, stats.ttest_rel(ours, theirs)),
    ):
        test = Difference(Sample(ours), Sample(theirs), paired).significance()
        assert test.p == pytest.approx(expected.pvalue)
        assert (test.low, test.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_seeds_that_agree_exactly_leave_the_bootstraps_normal_test():
    noise = np.random.default_rng(0).normal(size=(200, 1)).repeat(2, axis=1)
    test = Difference(Sample([3, 3], 3 + noise), Sample([1, 1], 1 + 0 * noise)).significance()
    error = noise[:, 0].std(ddof=1)
    assert test.p == pytest.approx(2 * stats.norm.sf(2 / error))
    assert (test.low, test.high) == pytest.approx(stats.norm.interval(0.95, 2, error))


def test_the_perplexities_of_a_failed_row_do_not_overflow():
    found = Difference(Sample([1e99, 2e99]), Sample([1, 2])).significance()
    assert found.p == pytest.approx(stats.ttest_1samp([1, 2], 0).pvalue)


def test_one_seed_gives_no_test():
    assert Difference(Sample([1]), Sample([2, 3])).significance().p is None
    assert Factorial([Sample([1]), Sample([2])], [2]).p_value([0]) is None


def test_holms_correction():
    assert holm([0.01, None, 0.04, 0.03, 0.5]) == pytest.approx([0.04, None, 0.09, 0.09, 0.5])


@pytest.mark.parametrize("deviations", [(1, 0, 0), (0, 0, 1), (0.3, 0.5, 1), (0.2, 1, 0.3)])
def test_rows_that_are_alike_differ_at_the_stated_rate(deviations):
    """Of 600 tables, 5% would be 30, with a standard deviation of 5. A pair's test is cautious
    where the seeds and the sentences vary about alike."""
    rng, counts = np.random.default_rng(1), np.zeros(3)
    for _ in range(600):
        rows = [simulated(rng, 3, *deviations) for _ in range(4)]
        each = [Difference(*pair).significance().p for pair in itertools.combinations(rows, 2)]
        counts += np.less([each[0], Factorial(rows, (2, 2)).p_value([0]), min(holm(each))], 0.05)
    assert 6 <= counts[0] <= 45 and 6 <= counts[1] <= 45 and counts[2] <= 45


def test_the_correction_holds_among_many_rows_of_two_seeds():
    """Some rows' seeds then agree by chance. Of 200 tables, 5% would be 10."""
    rng, wrong = np.random.default_rng(1), 0
    for _ in range(200):
        rows = [simulated(rng, 2, 2.5, 0.3, 0.3) for _ in range(10)]
        each = [Difference(*pair).significance().p for pair in itertools.combinations(rows, 2)]
        wrong += min(holm(each)) < 0.05
    assert wrong <= 14


@pytest.mark.parametrize("paired", [False, True])
def test_a_factor_of_two_seeds_keeps_the_stated_rate(paired):
    """Of 600 tables, 5% would be 30."""
    rng = np.random.default_rng(1)
    tables = ([simulated(rng, 2, 2.5, 0.3, 0.3) for _ in "ab"] for _ in range(600))
    assert 12 <= sum(Factorial(rows, [2], paired).p_value([0]) < 0.05 for rows in tables) <= 42


@pytest.mark.parametrize("paired", [False, True])
def test_seeds_that_agree_by_chance_are_no_surer_than_the_bootstrap_alone(paired):
    rng = np.random.default_rng(0)
    rows = []
    for values in [36.33, 36.34], [36.89, 36.91]:
        drawn = simulated(rng, 2, 0, 0.1, 0.3)
        rows.append(Sample(values, drawn.resampled - drawn.values + values))
    error = (rows[0].resampled.mean(axis=1) - rows[1].resampled.mean(axis=1)).std(ddof=1)
    assert 1.96 * error > rows[1].mean - rows[0].mean
    factorial = Factorial(rows, [2], paired)
    pair = Difference(*rows, paired).significance()
    for test in pair, factorial.level_difference(0, 0, 1):
        assert test.high - test.difference > 1.959 * error
    assert min(pair.p, factorial.p_value([0])) > 0.05


def test_seeds_alone_would_call_such_rows_different_far_too_often():
    rng = np.random.default_rng(1)
    pairs = ([simulated(rng, 3, 0.2, 1, 0.3).values for _ in "ab"] for _ in range(100))
    assert sum(Difference(*map(Sample, pair)).significance().p < 0.05 for pair in pairs) > 30


def test_the_seeds_needed_have_the_stated_power():
    unit = np.array([-1, 0, 1])  # with a standard deviation of 1
    needed = Difference(Sample(unit + 1), Sample(unit)).seeds_needed(0.05)
    assert needed == 17  # as in tables of the t test's power
    rng = np.random.default_rng(0)
    found = stats.ttest_ind(*rng.normal([[[1]], [[0]]], 1, (2, 2000, needed)), axis=1)
    assert 0.78 < np.mean(found.pvalue < 0.05) < 0.84


def test_no_number_of_seeds_decides_what_the_sentences_cannot():
    rng = np.random.default_rng(0)
    ours, theirs = (simulated(rng, 3, 0.01, 1, 0) for _ in "ab")
    near = Sample((ours.values - ours.mean + theirs.mean + 1).tolist(), ours.resampled)
    assert Difference(near, theirs).seeds_needed(0.05) is None


def test_a_factorial_without_sentences_is_the_usual_analysis_of_variance():
    values = np.random.default_rng(0).normal(size=(3, 2, 4)) + [[0], [1]]
    found = Factorial([Sample(x.tolist()) for x in values.reshape(6, 4)], (3, 2))
    centred = values - values.mean()
    down, across = centred.mean((1, 2), keepdims=True), centred.mean((0, 2), keepdims=True)
    both = centred.mean(2, keepdims=True) - down - across
    error = np.square(centred - centred.mean(2, keepdims=True)).sum() / 18
    for axes, effect, freedom in ([0], down, 2), ([1], across, 1), ([0, 1], both, 2):
        squares = np.square(np.broadcast_to(effect, values.shape)).sum()
        assert found.variance_share(axes) == pytest.approx(squares / np.square(centred).sum())
        assert found.p_value(axes) == pytest.approx(
            stats.f.sf(squares / freedom / error, freedom, 18)
        )
    test = found.level_difference(1, 1, 0)
    half = stats.t.ppf(0.975, 18) * (error / 6) ** 0.5
    assert test.high == pytest.approx(np.ptp(across) + half)


def test_a_paired_factor_and_its_interval_are_those_of_repeated_measures():
    values = np.random.default_rng(0).normal(size=(4, 3)) + [[0], [1], [1], [3]]
    found = Factorial([Sample(x.tolist()) for x in values], [4], paired=True)
    means = values.mean(axis=1)
    residuals = values - means[:, None] - values.mean(axis=0) + values.mean()
    error = np.square(residuals).sum() / 6
    f = 3 * means.var(ddof=1) / error
    assert found.p_value([0]) == pytest.approx(stats.f.sf(f, 3, 6))
    half = stats.t.ppf(0.975, 6) * (2 * error / 3) ** 0.5
    assert found.level_difference(0, 3, 0).high == pytest.approx(means[3] - means[0] + half)
    epsilon = np.trace(np.cov(residuals)) ** 2 / 3 / np.square(np.cov(residuals)).sum()
    assert found.p_value([0], pooled=False) == pytest.approx(
        stats.f.sf(f, 3 * epsilon, 6 * epsilon)
    )


def test_a_factor_that_has_a_test_has_an_interval():
    found = Factorial([Sample([80, 84]), Sample([81, 84]), Sample([81, 85])], [3], paired=True)
    assert found.p_value([0]) == pytest.approx(0.25)
    assert found.level_difference(0, 2, 0).low < 0


def test_unpooled_a_factor_of_two_rows_has_welchs_test():
    ours, theirs = [20, 24, 25, 21], [10, 11, 19]
    found = Factorial([Sample(ours), Sample(theirs)], [2])
    expected = stats.ttest_ind(ours, theirs, equal_var=False)
    assert found.p_value([0], pooled=False) == pytest.approx(expected.pvalue)
    test = found.level_difference(0, 0, 1, pooled=False)
    assert (test.low, test.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert Factorial([Sample([1]), Sample(theirs)], [2]).p_value([0], pooled=False) is None


@pytest.mark.parametrize("paired", [False, True])
def test_unpooled_a_factor_allows_for_one_row_that_varies_far_more(paired):
    """Of 500 tables, 5% would be 25."""
    tables = np.random.default_rng(0).normal(30, [[0.3], [0.03], [0.03], [0.03]], (500, 4, 3))
    found = [Factorial([Sample(x.tolist()) for x in rows], [4], paired) for rows in tables]
    pooled, unpooled = (sum(x.p_value([0], how) < 0.05 for x in found) for how in (True, False))
    assert pooled > 55 and unpooled <= 40


def test_rounding_is_no_variance():
    ours, theirs = (Sample([x / 3 for x in own]) for own in ([250, 260, 190], [249, 259, 189]))
    assert ours.minus(theirs).variance
    assert Difference(ours, theirs, paired=True).significance().p is None
    assert Difference(Sample([0.1] * 3), Sample([0.7] * 3)).significance().p is None
    assert Difference(Sample([0.1] * 3), Sample([0.1] * 2)).significance().p == 1


def test_cells_that_repeat_the_same_runs_add_no_evidence():
    ours, theirs = Sample([1.0, 2.5, 3]), Sample([2.0, 5, 4.5])
    repeated = Factorial([ours, ours, theirs, theirs], (2, 2), paired=True)
    assert repeated.p_value([0]) == pytest.approx(
        stats.ttest_rel(ours.values, theirs.values).pvalue
    )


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


def test_welch_against_a_closed_form():
    """Against a constant baseline, three seeds leave 2 degrees of freedom."""
    t = 2 / math.sqrt(7 / 3)
    expected = {"difference": 2, "t": t, "p": 1 - t / math.sqrt(2 + t * t)}
    assert vars(welch_test([1, 2, 6], [1, 1, 1, 1])) == pytest.approx(expected)


@pytest.mark.parametrize(("row", "baseline"), [([3], [1, 1]), ([3, 3], [1, 1])])
def test_welch_gives_no_p_without_variance_to_go_by(row, baseline):
    assert welch_test(row, baseline) == WelchTest(difference=2, t=None, p=None)


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_welchs_test_is_scipys():
    random = np.random.default_rng(0)
    pairs = [
        [random.normal(20, 2, n).tolist() for n in random.integers(2, 7, 2)] for _ in range(50)
    ]
    for row, baseline in *pairs, ([1.0, 1.0], [2.0, 3.0]), ([1.0, 2.0], [2.0, 1.0]):
        found, expected = welch_test(row, baseline), stats.ttest_ind(row, baseline, equal_var=False)
        assert (found.t, found.p) == pytest.approx(tuple(expected), rel=1e-10)
