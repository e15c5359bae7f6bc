"""Holding out, filtering, weighting and tagging."""

import collections
import random
import re

import numpy as np
import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import TrainingData, describe_dropped
from tests.helpers import write_pair

# Each of 60 sentences comes in three spellings, with a translation for each.
PAIRS = [
    (form.format(n), f"Satz {n} Form {k}")
    for n in range(60)
    for k, form in enumerate(["Café no {}.", "CAFE\u0301, no {}!", "café  no {}"])
]


def opened(folder, pairs=PAIRS, seed=1, **data):
    prefix = write_pair(folder / "train", *zip(*pairs, strict=True))
    return TrainingData(merge_and_check({"seed": seed, "data": {"train": prefix, **data}}))


def numbers(lines):
    return [int(re.search(r"\d+", line)[0]) for line in lines]


def epoch(data):
    return list(zip(*data.lines(np.arange(data.pair_count)), strict=True))


def test_held_out_sets_share_no_source_sentence_with_training_or_each_other(tmp_path):
    data = opened(tmp_path, holdout=7)
    dev, test = (set(numbers(data.held_out[x].sources)) for x in ("dev", "test"))
    trained = collections.Counter(numbers(source for source, _ in epoch(data)))
    assert len(dev) == len(test) == 7 and not dev & test
    assert trained == dict.fromkeys(set(range(60)) - dev - test, 3)
    assert data.dropped["held_out"] == 42
    for split in data.held_out.values():
        assert set(zip(split.sources, split.targets, strict=True)) <= set(PAIRS)


def test_the_split_depends_on_no_seed_order_filter_or_other_split(tmp_path):
    def sets(data):
        return {name: (x.sources, x.targets) for name, x in data.held_out.items()}

    first = sets(opened(tmp_path, holdout=7))
    shuffled = random.Random(0).sample(PAIRS, len(PAIRS))
    assert sets(opened(tmp_path, shuffled, seed=9, holdout=7, drop_repeats=True)) == first
    own = write_pair(tmp_path / "own", ["a"], ["b"])
    assert sets(opened(tmp_path, holdout=7, test=own)) == first | {"test": (["a"], ["b"])}


def test_a_holdout_that_leaves_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="60 different source sentences.*lower data.holdout"):
        opened(tmp_path, holdout=30)


def test_each_filter_counts_what_it_drops(tmp_path):
    kept = [("a b", "x y"), ("a b", "x z"), ("a", "x y")]
    pairs = [*kept, ("a  b", "x y"), ("a", "x y z"), ("a b c", "x"), ("Berlin!", "berlin")]
    data = opened(tmp_path, pairs, drop_repeats=True, max_ratio=2, drop_copies=True)
    assert epoch(data) == kept
    assert data.dropped == {"empty": 0, "too_long": 0, "repeats": 1, "ratio": 2, "copies": 1}
    assert "1 whose target copies the source, 2 past" in describe_dropped(data.dropped)


def test_the_ratio_of_unspaced_text_goes_by_characters(tmp_path):
    pairs = [("the cat sleeps on the sofa", "猫がソファで眠る")] * 9 + [("no", "猫がソファで眠る")]
    assert opened(tmp_path, pairs, max_ratio=2).dropped["ratio"] == 1


def test_corpora_come_in_proportion_to_their_weights_and_with_their_tags(tmp_path):
    (tmp_path / "back.tsv").write_text("".join(f"b{n}\ty{n}\n" for n in range(6)))
    pairs = [(f"a{n}", f"x{n}") for n in range(4)]
    data = opened(tmp_path, pairs, mix=str(tmp_path / "back.tsv"), weights="1.25:.5", tags=":<bt>")
    times = collections.Counter(epoch(data))
    assert sorted(times[pair] for pair in pairs) == [2, 2, 3, 3]
    assert [times[f"<bt> b{n}", f"y{n}"] for n in range(6)] == [1] * 6
    assert data.word_counts(0)["a0"] == 1
    config = merge_and_check({"train.batch_size": 16})
    tokenizers = data.initial_tokenizers(config)
    batch = data.batches(data.encoded(tokenizers), config)[0]
    decoded = [tokenizers[0].decode(row[row > 0]) for row in batch.source]
    assert sorted(decoded) == sorted(source for source, _ in times.elements())


def test_a_held_out_source_leaves_every_corpus_and_comes_only_from_the_first(tmp_path):
    other = write_pair(tmp_path / "other", [f"café no {n}" for n in range(90)], ["x"] * 90)
    data = opened(tmp_path, holdout=7, mix=other, tags="<a>:<b>")
    held = {n for x in data.held_out.values() for n in numbers(x.sources)}
    assert max(held) < 60 and not held & set(numbers(x for x, _ in epoch(data)))
    assert all(line.startswith("<a> ") for line in data.held_out["test"].sources)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"data.mix": "a", "data.weights": "1"}, "needs 2 items"),
        ({"data.mix": "a", "data.weights": "1:0"}, "above 0"),
        ({"data.weights": "2,1"}, "like 2:1"),
        (
            {"data.mix": "a", "data.source": "audio", "data.format": "tsv", "data.train": "b"},
            "data.source",
        ),
        ({"data.holdout": 5, "model.encoder": "none"}, "is for translation"),
        ({"data.max_ratio": 0.5}, "at least 1"),
        ({"data.tests": "a=x:A=y"}, "twice"),
        ({"data.bpe_dropout": 0.1}, "needs data.units=bpe"),
        ({"data.units": "unigram", "data.vocab_size": 100}, "300 or more"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        merge_and_check(settings)


def test_a_spreadsheets_error_is_neither_trained_on_nor_held_out(tmp_path):
    rows = [f"No {n},{'#N/A' if n % 2 else f'Nr {n}'}" for n in range(40)]
    (table := tmp_path / "pairs.csv").write_text("\n".join(["en,de", *rows]))
    data = TrainingData(merge_and_check({"data": {"train": table, "holdout": 5}}))
    assert (data.pair_count, data.dropped["empty"]) == (10, 20)
    assert all(target.startswith("Nr") for target in data.held_out["test"].targets)
