import itertools
import threading

import numpy as np
import pytest

from jaxmt.data.batches import BatchLayout, TrainingBatches, bucket_limits, prefetch, stack_batches
from jaxmt.text.tokenizers.words import BOS, EOS, PAD


class Pairs:
    depths = 0, 0

    def __init__(self, lengths):
        self._sides = [[[10 + i] * n for i, n in enumerate(side)] for side in lengths.T]

    def take(self, indices):
        return [[side[index] for index in indices] for side in self._sides]

    def given_lines(self, indices):
        return indices


def batches(seed=1, tokens=0, weights=None):
    """Pair i is made of the word 10 + i, so that a row shows which pair it holds."""
    lengths = np.random.default_rng(0).integers(1, 30, size=(101, 1)) + [0, 2]
    layout = BatchLayout(lengths.T, 8, tokens, 3)
    return TrainingBatches(Pairs(lengths), layout, seed, weights), lengths


def test_each_epoch_holds_every_pair_once_and_whole_in_few_shapes():
    made, lengths = batches()
    assert made.steps_per_epoch == 13
    for epoch in range(2):
        seen = []
        for step in range(13 * epoch, 13 * epoch + 13):
            for source, previous, target, *_ in zip(*made[step], strict=True):
                if source[0] == PAD:
                    assert not previous.any() and not target.any()
                    continue
                word = source[0]
                seen.append(word - 10)
                assert source[source != PAD].tolist() == [word] * lengths[word - 10, 0]
                assert previous[previous != PAD].tolist() == [BOS] + [word] * lengths[word - 10, 1]
                assert target[target != PAD].tolist() == [word] * lengths[word - 10, 1] + [EOS]
        assert sorted(seen) == list(range(101))
    assert len({(made[s].source.shape, made[s].target.shape) for s in range(26)}) == 3


def test_batches_sized_in_tokens_are_as_full_as_their_shape_allows():
    made = batches(tokens=100)[0]
    epoch = [made[step] for step in range(made.steps_per_epoch)]
    assert sorted(w for batch in epoch for w in batch.source[:, 0] if w) == list(range(10, 111))
    assert len({batch.target.shape for batch in epoch}) == 3
    assert all(100 - batch.target.shape[1] < batch.target.size <= 100 for batch in epoch)
    assert sum(not batch.source[:, 0].all() for batch in epoch) <= 3
    for number, batch in enumerate(epoch):
        stacked = stack_batches(epoch).target[:, number]
        assert stacked[stacked != PAD].tolist() == batch.target[batch.target != PAD].tolist()


def test_the_order_follows_from_seed_and_step_alone():
    def order(made, steps):
        return {step: made[step].source[:, 0].tolist() for step in steps}

    forwards = order(batches()[0], range(30))
    assert order(batches()[0], reversed(range(30))) == forwards
    assert order(batches(seed=2)[0], range(30)) != forwards
    assert [forwards[step] for step in range(13)] != [forwards[step] for step in range(13, 26)]


def test_later_batches_are_made_while_one_is_in_use():
    third = threading.Event()

    def make(step):
        if step == 3:
            third.set()
        return -step

    stream = prefetch(make, range(9))
    assert next(stream) == 0
    assert third.wait(60)
    assert list(stream) == [-step for step in range(1, 9)]


@pytest.mark.parametrize("count", [1, 2, 3, 20])
def test_bucket_limits_leave_the_least_padding(count):
    lengths = np.random.default_rng(count).poisson(6, 200).clip(1, 12)

    def padded(limits):
        return sum(min(limit for limit in limits if limit >= n) for n in lengths)

    *shorter, longest = sorted(set(lengths))
    choices = itertools.combinations(shorter, min(count - 1, len(shorter)))
    limits = bucket_limits(lengths, count)
    assert len(limits) <= count
    assert padded(limits) == min(padded([*choice, longest]) for choice in choices)


@pytest.mark.parametrize("tokens", [0, 100])
def test_new_shapes_are_the_first_batches_of_each_shape_in_the_rest_of_an_epoch(tokens):
    made, _ = batches(tokens=tokens)
    epoch = made.steps_per_epoch
    for start, stop in (0, 3 * epoch), (epoch + 2, epoch + 5), (epoch - 1, epoch + 4):
        steps = range(start, min(stop, (start // epoch + 1) * epoch))
        shapes = [tuple(x.shape for x in made[step]) for step in steps]
        expected = sorted({steps[shapes.index(shape)] for shape in shapes})
        assert made.new_shapes(start, stop) == expected


def pairs_of_epoch(made, epoch):
    steps = range(epoch * made.steps_per_epoch, (epoch + 1) * made.steps_per_epoch)
    return np.concatenate([x.index[x.target_mask[:, 0]] for x in map(made.__getitem__, steps)])


@pytest.mark.parametrize("tokens", [0, 100])
def test_equal_pair_weights_give_the_usual_batches(tokens):
    usual, weighted = (batches(1, tokens, x)[0] for x in (None, lambda _: np.full(101, 0.3)))
    assert np.array_equal(pairs_of_epoch(usual, 1), pairs_of_epoch(weighted, 1))


def test_a_pair_comes_as_often_as_its_weight_asks_rounded_either_way():
    weights = np.arange(101) % 4
    made, due = batches(weights=lambda _: weights)[0], weights * 101 / weights.sum()
    counts = np.array([np.bincount(pairs_of_epoch(made, x), minlength=101) for x in range(100)])
    assert (counts.sum(axis=1) == 101).all() and (abs(counts - due) < 1).all()
    assert abs(counts.mean(axis=0) - due).max() < 0.2


def test_an_epoch_of_short_pairs_fills_the_same_number_of_token_batches_in_any_order():
    lengths = batches()[1][:, 1]
    made, resumed = (batches(1, 100, lambda epoch: lengths < 10 * (epoch + 1))[0] for _ in "ab")
    first, second = (pairs_of_epoch(made, epoch) for epoch in (0, 1))
    assert made.steps_per_epoch == batches(1, 100)[0].steps_per_epoch
    assert lengths[first].max() == 9 and lengths[second].max() == 19 and len(first) > 130
    assert np.array_equal(pairs_of_epoch(resumed, 1), second)
