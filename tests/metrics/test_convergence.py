import math

import pytest

from jaxmt.config.merging import merge
from jaxmt.metrics.convergence import judge
from jaxmt.training.schedules import learning_rate


def log(perplexity, schedule="constant", dev=True, **settings):
    """Twenty epochs of 100 updates. `perplexity` is of the rates' sum so far, in epochs."""
    train = merge(
        {"train": {"schedule": schedule, "epochs": 20, "learning_rate": 1, **settings}}
    ).train
    lines, learned = [], 0
    for step in range(1, 2001):
        learned += (rate := learning_rate(train, step, 100)) / 100
        if step % 30 == 0:
            lines.append(
                {"step": step, "learning_rate": rate, "loss": math.log(perplexity(learned))}
            )
        if step % 100 == 0 and dev:
            lines.append({"step": step, "dev_perplexity": perplexity(learned)})
    return lines


SCHEDULES = [
    {"schedule": "constant"},
    {"schedule": "linear"},
    {"schedule": "halving", "decay_after": 3},
    {"schedule": "inverse_sqrt", "warmup_steps": 200},
]


@pytest.mark.parametrize("dev", [True, False])
@pytest.mark.parametrize("settings", SCHEDULES)
def test_a_curve_that_is_flat_only_for_lack_of_rate_has_not_converged(settings, dev):
    assert judge(log(lambda x: 100 * math.exp(-x / 8), dev=dev, **settings))["converged"] is False
    assert judge(log(lambda x: 5 + 100 * math.exp(-9 * x), dev=dev, **settings))["converged"]


def test_the_gain_is_of_the_last_fifth_at_a_high_rate():
    assert judge(log(lambda x: 100 - x))["gain"] == pytest.approx(1 - 80 / 84)
    assert judge(log(lambda x: 100 - x, "linear"))["gain"] == pytest.approx(1 - 90 / 92)


def test_overfitting_has_converged_and_late_learning_has_not():
    assert judge(log(lambda x: 5 + (x - 4) ** 2)) == {"converged": True, "gain": 0}
    assert judge(log(lambda x: 9 if x < 14.5 else 5, "linear"))["converged"] is False


def test_too_short_a_log_shows_nothing_and_no_log_needs_no_verdict():
    assert judge([{"step": 9, "learning_rate": 1, "loss": 2}])["converged"] is False
    assert judge([])["converged"] is None
