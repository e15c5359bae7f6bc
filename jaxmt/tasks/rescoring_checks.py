"""The checks of a finished run that is scored again, perhaps on new test sets.

The run's training files may be gone by then, so these checks go by what the run recorded.
"""

from collections.abc import Mapping

from jaxmt.config.merging import merge
from jaxmt.config.schema import Config
from jaxmt.data.overlap import LineHashes
from jaxmt.data.splits import Split
from jaxmt.metrics import convergence
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind, unique
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import leaks
from jaxmt.tasks.data_checks import DataChecks, TrainingSample
from jaxmt.tasks.task import open_data, seen_by

# A stored result's warnings of these kinds are about its training or its search, not its data.
_NOT_ABOUT_DATA = *convergence.KINDS, NoticeKind.REACHED_LIMIT, NoticeKind.PICKED_OTHERWISE


def check_new_tests(
    config: Config, run: RunFolder, splits: Mapping[str, Split], run_name: str
) -> None:
    """Refuse to score a finished run on a new test set that overlaps much with its training data,
    or with the dev set that picked its checkpoint. `run_name` names the run in the message."""
    recorded = run.read_manifest().data
    earlier_tests = [recorded[name].sha256 for name in recorded.keys() - {"train", "dev"}]
    new_tests = {
        name: split
        for name, split in splits.items()
        if name != "dev"
        and split.references
        and not any(map(split.identity().has_checksums, earlier_tests))
    }
    if not new_tests:
        return
    if refusal := leaks.seen_test_refusal(config, new_tests, seen_by(run), run_name):
        raise InputError(refusal)
    if "dev" not in splits or config.data.dev != run.config().data.dev:
        return
    dev = LineHashes.of_split(splits["dev"], leaks.corpus_tags(config)).as_set(with_targets=False)
    for name, count in leaks.count_seen(config, new_tests, dev).items():
        total = len(new_tests[name].sources)
        if count > leaks.MOST_LEFT_OUT * total:
            raise InputError(
                f"{count:,} of the {total:,} lines of {new_tests[name].name} are in the dev set "
                f"that picked the checkpoint of {run_name}. Test on other text, or set "
                "data.keep_overlap=True"
            )


def warnings_again(
    run: RunFolder, config: Config, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    """Return the warnings to store when a finished run is scored again on these `splits`.

    They are the warnings about that data, and the convergence warnings from the run's training.
    """
    about_data = [
        notice
        for notice in _data_warnings(run, config, splits, tokenizers)
        if notice.kind not in _NOT_ABOUT_DATA
    ]
    results = filter(None, (member.read_result() for member in run.members()))
    about_training = [
        notice
        for result in results
        for notice in result.warnings
        if notice.kind in convergence.KINDS
    ]
    return unique(about_data + about_training)


def _data_warnings(
    run: RunFolder, config: Config, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    """Return the run's stored warnings if neither its splits nor their scoring have changed, and
    otherwise check the data again."""
    member, recorded = run.members()[0], run.read_manifest().data
    trained = merge(member.config(), {"plugin": config.plugin})
    has_same_splits = recorded.keys() == {"train", *splits} and all(
        split.identity().sha256 == recorded[name].sha256 for name, split in splits.items()
    )
    has_same_scoring = (
        config.decode.metric == trained.decode.metric
        and config.decode.bleu_tokenize == trained.decode.bleu_tokenize
    )
    result = member.read_result()
    # A run that has no record of what it was trained on was never checked for overlap.
    if result and result.is_done and has_same_splits and has_same_scoring and member.trained_on():
        return result.warnings

    training = _training_sample(member, trained, recorded["train"].sha256)
    return DataChecks(config, splits, training, seen_by(run)).findings(config, tokenizers).warnings


def _training_sample(run: RunFolder, config: Config, checksums: list[str]) -> TrainingSample | None:
    """Read a run's training data again, and return the sample that the data checks need. Return
    None if the files are gone or no longer have these `checksums`."""
    try:
        data = open_data(merge(config, {"train.evaluate": False}), run)
    except InputError:
        return None
    return data.sample_for_checks() if data.identity.has_checksums(checksums) else None
