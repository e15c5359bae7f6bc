import numpy as np
import optax
import pytest

from jaxmt.store.progress import Progress
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.training.schedules import learning_rate, total_steps


def rates(count, steps_per_epoch=10, **settings):
    train = merge_and_check({"train": {"learning_rate": 1, **settings}}).train
    return [learning_rate(train, step, steps_per_epoch) for step in range(1, count + 1)]


def test_the_papers_schedule_halves_every_epoch_after_the_fifth():
    by_epoch = [1] * 5 + [1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32]
    assert rates(100, schedule="halving", decay_after=5) == list(np.repeat(by_epoch, 10))


def test_sutskevers_halves_every_half_epoch_after_the_fifth_of_seven_and_a_half():
    by_half = [1] * 10 + [1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32]
    assert rates(75, schedule="halving", decay_every=0.5) == list(np.repeat(by_half, 5))
    assert total_steps(merge_and_check({"train.epochs": 7.5}).train, 10) == 75


def test_linear_decay_equals_optax():
    expected = optax.linear_schedule(1, 0, transition_steps=20, transition_begin=20)(np.arange(40))
    assert rates(40, schedule="linear", epochs=4) == pytest.approx(expected.tolist(), abs=1e-6)


@pytest.mark.parametrize("warmup", [0, 7])
def test_cosine_decay_equals_optax_after_the_warm_up(warmup):
    decay = optax.cosine_decay_schedule(1, 40 - warmup)(np.arange(40 - warmup)).tolist()
    expected = [step / warmup for step in range(1, warmup + 1)] + decay
    found = rates(40, schedule="cosine", epochs=4, warmup_steps=warmup)
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_step_limit_stops_the_linear_schedule_early_or_stretches_it():
    whole = rates(40, schedule="linear", epochs=4)
    assert rates(30, schedule="linear", epochs=4, steps=30) == whole[:30]
    assert rates(40, schedule="linear", epochs=1, steps=40) == whole


def test_inverse_square_root_is_vaswanis_formula():
    expected = [8**0.5 * min(step**-0.5, step * 8**-1.5) for step in range(1, 31)]
    assert rates(30, schedule="inverse_sqrt", warmup_steps=8) == pytest.approx(expected)


def test_plateaus_patience_and_the_best_step_follow_the_dev_scores():
    settings = {"schedule": "plateau", "decay_patience": 2, "patience": 4, "learning_rate": 1}
    train, progress, seen = merge_and_check({"train": settings}).train, Progress(), []
    for progress.step, score in enumerate([9, 10, 8, 8, 9, 9, 9], 1):
        progress.record_cost(score, train, is_scheduled=True)
        rate = learning_rate(train, progress.step, 1, progress.plateaus)
        seen.append((progress.best_step, rate, progress.is_out_of_patience(train)))
    best, rate, stopped = zip(*seen, strict=True)
    assert best == (1, 1, 3, 3, 3, 3, 3)
    assert rate == (1, 1, 1, 1, 0.5, 0.5, 0.25)
    assert stopped == (False,) * 6 + (True,)


def test_an_evaluation_at_a_stop_can_be_best_but_is_no_plateau():
    train, progress = merge_and_check({"train.best_metric": "bleu"}).train, Progress()
    for progress.step, score, scheduled in (
        (1, 10, True),
        (2, 5, False),
        (3, 30, False),
        (4, 20, True),
    ):
        progress.record_cost(-score, train, scheduled)
    assert (progress.best_step, progress.stalled, progress.plateaus) == (3, 0, 0)
