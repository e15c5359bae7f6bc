"""Keeping the training, dev and test data apart, and stating what they still share.

A named corpus is used as it was published, so a match between two of its own splits stays. So does
every match under data.keep_overlap. A language model's continuous text is never cut.
"""

from collections.abc import Mapping

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.data.overlap import LineHashes, SentenceSet
from jaxmt.data.splits import Location, Split
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.tasks.splits import is_published

Splits = Mapping[str, Split]

MOST_LEFT_OUT = 0.5  # the share of a split that may be left out without asking the user
MOST_SEEN = 0.05  # the share of a test set that a trained model may have seen


def corpus_tags(config: Config) -> list[str]:
    """Return the words that data.tags puts before sources. Comparing sentences ignores them."""
    return list(filter(None, listed(config.data.tags)))


def leaking_pairs(
    config: Config, corpus: Location, hashes: LineHashes, held_out: Splits, by_target: bool
) -> np.ndarray:
    """Return for each line of the training `corpus` whether it matches a dev or test pair.

    `hashes` are that corpus's. Pairs match by their sources or, with `by_target`, by either side. A
    match between two published splits of a named corpus does not count, if they are of one
    language pair.
    """
    is_from_user = np.full(len(hashes.sources), bool(config.data.train))
    if config.data.mix:
        is_from_user[corpus.sizes[0] :] = True  # the corpora of data.mix follow the first

    def found_in(split: Split) -> np.ndarray:
        return hashes.found_in(LineHashes.of_split(split, corpus_tags(config)).as_set(by_target))

    leaks = np.zeros(len(is_from_user), bool)
    for name, split in held_out.items():
        matches = as_published = found_in(split)
        if split.by_pair:
            pair_of_line = np.repeat(list(corpus.by_pair), corpus.sizes)
            by_pair = (found_in(split.by_pair[x]) & (pair_of_line == x) for x in corpus.by_pair)
            as_published = np.logical_or.reduce(list(by_pair))
        leaks |= matches & ~(as_published & ~is_from_user & is_published(config, name))
    return leaks


def check_enough_is_left(corpus: Location, leaking: int, pairs: int) -> None:
    """Refuse a training corpus if dropping the pairs that match a dev or test pair would remove
    over half of it. `leaking` counts those pairs, and `pairs` all the usable ones."""
    if leaking > MOST_LEFT_OUT * pairs:
        raise InputError(
            f"{leaking:,} of the {pairs:,} training pairs in {corpus.name} match a dev or test "
            "pair, so leaving them out would take over half of the data. Check that the files "
            "differ, or set data.keep_overlap=True to train on them all the same"
        )


def with_separate_dev(config: Config, held_out: Splits, by_target: bool) -> dict[str, Split]:
    """Return the splits, after removing from the dev set every line that is in a test set too.

    Refuse a dev set that would lose most of its lines. With `by_target`, a shared target counts as
    a match too.
    """
    if not (dev := held_out.get("dev")):
        return dict(held_out)
    tags, shared = corpus_tags(config), np.zeros(len(dev.sources), bool)
    dev_hashes = LineHashes.of_split(dev, tags)
    for name, split in held_out.items():
        if name == "dev" or is_published(config, "dev") and is_published(config, name):
            continue
        test_hashes = LineHashes.of_split(split, tags)
        # Two continuous texts may well share lines, and are the same only as a whole.
        if dev.references or np.array_equal(dev_hashes.sources, test_hashes.sources):
            shared |= dev_hashes.found_in(test_hashes.as_set(by_target))
    if shared.sum() > MOST_LEFT_OUT * sum(bool(line.strip()) for line in dev.sources):
        raise InputError(
            f"{shared.sum():,} of the {len(shared):,} lines of the dev set {dev.name} are test "
            "lines too, so the test set would pick the checkpoint. Give another data.dev, or none"
        )
    separate = dev.without(np.flatnonzero(shared).tolist()) if shared.any() else dev
    return {**held_out, "dev": separate}


def count_seen(config: Config, splits: Splits, seen: SentenceSet) -> dict[str, int]:
    """Return how many lines of each split are in `seen`, a set of hashed sentences such as those
    that a model was trained on."""
    tags = corpus_tags(config)
    return {
        name: int(LineHashes.of_split(split, tags).found_in(seen).sum())
        for name, split in splits.items()
    }


def overlap_notices(splits: Splits, counts: Mapping[str, int], seen: SentenceSet) -> list[Notice]:
    """Return a warning for each dev or test set that shares any line with the training data.

    `counts` has the number of shared lines by split, and `seen` the hashed training sentences.
    There is one more warning if `seen` is incomplete.
    """
    notices = []
    sides = "their source or target" if len(seen.targets) else "their source"
    for name, count in counts.items():
        if not count:
            continue
        total = len(splits[name].sources)
        overlap = f"pairs share {sides} with" if splits[name].references else "lines are also in"
        message = (
            f"{count:,} of the {total:,} {name} {overlap} the training data ({count / total:.1%}, "
            "ignoring case and punctuation), so the scores on those are too good."
        )
        notices.append(Notice(NoticeKind.TEST_IN_TRAIN, message))
    if splits and not seen.is_complete:
        message = (
            "Some of the files that this model was trained on are gone or have changed, so nothing "
            "shows whether they hold dev or test sentences."
        )
        notices.append(Notice(NoticeKind.UNCHECKED_OVERLAP, message))
    return notices


def seen_test_refusal(config: Config, splits: Splits, seen: SentenceSet, model_name: str) -> str:
    """Return an error message if a model was trained on too much of one of the user's test sets,
    and otherwise "".

    `seen` has the hashed sentences that it was trained on. `model_name` names it in the message.
    data.keep_overlap turns the check off.
    """
    if config.data.keep_overlap:
        return ""
    tests = {
        name: split
        for name, split in splits.items()
        if name != "dev" and not is_published(config, name)
    }
    for name, count in count_seen(config, tests, seen).items():
        total = len(tests[name].sources)
        if count > MOST_SEEN * total:
            return (
                f"{model_name} was trained on {count:,} of the {total:,} lines of "
                f"{tests[name].name} ({count / total:.0%}). Test on other text, or set "
                "data.keep_overlap=True"
            )
    return ""
