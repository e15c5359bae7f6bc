"""Keeping the training, dev and test data apart, and stating what they still share.

A named corpus is used as it was published, so a match between two of its own splits stays. So does
every match under data.keep_overlap. A language model's continuous text is never cut.
"""

import contextlib
from collections.abc import Mapping

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.data.overlap import LineHashes, SentenceSet
from jaxmt.data.splits import Location, Split
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.store.run_folder import RunFolder, TrainedOn
from jaxmt.tasks.held_out import is_published, needs_download
from jaxmt.tasks.task import task_of

Splits = Mapping[str, Split]

MOST_LEFT_OUT = 0.5  # the share of a split that may be left out without asking the user
MOST_SEEN = 0.05  # the share of a test set that a trained model may have seen

UNKNOWN = SentenceSet(is_complete=False)


def tags_of(config: Config) -> list[str]:
    return list(filter(None, listed(config.data.tags)))


def leaking_pairs(
    config: Config, corpus: Location, hashes: LineHashes, held_out: Splits, by_target: bool
) -> np.ndarray:
    """Return for each line of the training `corpus` whether it matches a dev or test pair."""
    is_users = np.full(len(hashes.sources), bool(config.data.train))
    if corpus.sizes:
        is_users[corpus.sizes[0] :] = True  # the corpora of data.mix follow the first
    leaks = np.zeros(len(is_users), bool)
    for name, split in held_out.items():
        sentences = LineHashes.of_split(split, tags_of(config)).as_set(by_target)
        leaks |= hashes.found_in(sentences) & (is_users | (not is_published(config, name)))
    return leaks


def check_enough_is_left(corpus: Location, leaking: int, pairs: int) -> None:
    if leaking > MOST_LEFT_OUT * pairs:
        raise InputError(
            f"{leaking:,} of the {pairs:,} training pairs in {corpus.name} match a dev or test "
            "pair, so leaving them out would take over half of the data. Check that the files "
            "differ, or set data.keep_overlap=True to train on them all the same"
        )


def with_separate_dev(config: Config, held_out: Splits, by_target: bool) -> dict[str, Split]:
    """Return the splits, with the dev set less any lines that are in a test set too."""
    if not (dev := held_out.get("dev")):
        return dict(held_out)
    tags, shared = tags_of(config), np.zeros(len(dev.sources), bool)
    hashes = LineHashes.of_split(dev, tags)
    for name, split in held_out.items():
        if name == "dev" or is_published(config, "dev") and is_published(config, name):
            continue
        theirs = LineHashes.of_split(split, tags)
        # Two continuous texts may well share lines, and are the same only as a whole.
        if dev.references or np.array_equal(hashes.sources, theirs.sources):
            shared |= hashes.found_in(theirs.as_set(by_target))
    if shared.sum() > MOST_LEFT_OUT * sum(bool(line.strip()) for line in dev.sources):
        raise InputError(
            f"{shared.sum():,} of the {len(shared):,} lines of the dev set {dev.name} are test "
            "lines too, so the test set would pick the checkpoint. Give another data.dev, or none"
        )
    separate = dev.without(np.flatnonzero(shared).tolist()) if shared.any() else dev
    return {**held_out, "dev": separate}


def count_seen(config: Config, splits: Splits, seen: SentenceSet) -> dict[str, int]:
    """Return how many lines of each split a model has met, if it was trained on `seen`."""
    hashes = {name: LineHashes.of_split(split, tags_of(config)) for name, split in splits.items()}
    return {name: int(lines.found_in(seen).sum()) for name, lines in hashes.items()}


def notices(splits: Splits, counts: Mapping[str, int], seen: SentenceSet) -> list[Notice]:
    """State the overlap that `count_seen` found, however small."""
    found = []
    sides = "their source or target" if len(seen.targets) else "their source"
    for name, count in ((name, count) for name, count in counts.items() if count):
        total = len(splits[name].sources)
        what = f"pairs share {sides} with" if splits[name].references else "lines are also in"
        message = (
            f"{count:,} of the {total:,} {name} {what} the training data ({count / total:.1%}, "
            "ignoring case and punctuation), so the scores on those are too good."
        )
        found.append(Notice(kind="test_in_train", message=message))
    if splits and not seen.is_complete:
        message = (
            "Some of the files that this model was trained on are gone or have changed, so nothing "
            "shows whether they hold dev or test sentences."
        )
        found.append(Notice(kind="unchecked_overlap", message=message))
    return found


def refusal(config: Config, splits: Splits, seen: SentenceSet, model: str) -> str:
    """Say why a trained `model` cannot be tested on the user's test sets, or return ""."""
    tests = {x: split for x, split in splits.items() if x != "dev" and not is_published(config, x)}
    for name, count in count_seen(config, {} if config.data.keep_overlap else tests, seen).items():
        if count > MOST_SEEN * (total := len(tests[name].sources)):
            return (
                f"{model} was trained on {count:,} of the {total:,} lines of {tests[name].name} "
                f"({count / total:.0%}). Test on other text, or set data.keep_overlap=True"
            )
    return ""


def check_new_tests(config: Config, run: RunFolder, splits: Splits, name: str) -> None:
    """Refuse to score the finished run `name` on a new test set that it was trained on, or on the
    dev set that picked its checkpoint."""
    recorded = run.manifest()["data"]
    earlier = [facts["sha256"] for key, facts in recorded.items() if key not in ("train", "dev")]
    new = {
        key: split
        for key, split in splits.items()
        if key != "dev"
        and split.references
        and not any(map(split.identity().has_checksums, earlier))
    }
    if not new:
        return
    if problem := refusal(config, new, seen_by(run), name):
        raise InputError(problem)
    if "dev" in splits and config.data.dev == run.config().data.dev:
        picked_by = LineHashes.of_split(splits["dev"], tags_of(config)).as_set(with_targets=False)
        for key, count in count_seen(config, new, picked_by).items():
            if count > MOST_LEFT_OUT * len(new[key].sources):
                raise InputError(
                    f"{count:,} of the {len(new[key].sources):,} lines of {new[key].name} are in "
                    f"the dev set that picked the checkpoint of {name}. Test on other text, or set "
                    "data.keep_overlap=True"
                )


def seen_by(run: RunFolder) -> SentenceSet:
    """Return all that a run's weights were trained on, in the run itself and in its ancestors."""
    seen = SentenceSet()
    for member in run.members():
        record = member.trained_on() or _from_training_files(member)
        seen |= record.own | record.ancestors
    return seen


def seen_by_ancestors(config: Config, run: RunFolder | None = None) -> SentenceSet:
    """Return all that train.init_from was trained on. A run that has begun has its own copy."""
    if not config.train.init_from:
        return SentenceSet()
    if run and run.has_begun() and (record := run.trained_on()):
        return record.ancestors
    parent = RunFolder(config.train.init_from)
    return seen_by(parent) if parent.exists() else UNKNOWN


def _from_training_files(run: RunFolder) -> TrainedOn:
    """Read a run's training text again, for a run that holds no record of it."""
    config = run.config()
    # An export names its parent without saying where that is.
    ancestors = UNKNOWN if run.export and config.train.init_from else seen_by_ancestors(config)
    alone = merge(config, {"train.init_from": "", "train.evaluate": False})
    with contextlib.suppress(InputError):
        if not needs_download(alone):
            data = task_of(alone).open_data()
            if data.identity.has_checksums(run.manifest()["data"]["train"]["sha256"]):
                return TrainedOn(data.trained_on.own, ancestors)
    return TrainedOn(UNKNOWN, ancestors)
