import msgspec
import pytest

from jaxmt.config.merging import merge
from jaxmt.data.splits import SplitRecord
from jaxmt.store.manifest import Manifest
from jaxmt.store.provenance import (
    Provenance,
    describe_changes,
    member_digests,
    name_conflicts,
)
from jaxmt.store.results import Evaluation, SplitScores, Status, TrialResult

PLUGGED = {"model.attention.normalizer": "plugin:sharp"}


def record(settings=(), result=None, **manifest):
    begun = merge(dict(settings)).flat, Manifest(**manifest)
    return Provenance.scored(*begun, result) if result else Provenance.begun(*begun)


def split(*digests):
    return SplitRecord("toy", True, 3, list(digests))


def done(**fields):
    return TrialResult(status=Status.DONE, **fields)


def differences(old, new):
    """Return the words for the conflicts, which must be the same in both directions."""
    assert {x.subject for x in old.conflicts(new)} == {x.subject for x in new.conflicts(old)}
    return name_conflicts(old.conflicts(new))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"train.log_every": 7},
        {"slurm.minutes": 99},
        {"tracker.project": "other"},
        {"model.transformer.heads": 2},
    ],
)
def test_a_setting_that_cannot_change_a_result_is_no_conflict(change):
    assert differences(record(), record(change)) == ""


def test_a_setting_counts_if_it_has_an_effect_in_either_record():
    scored = {"model.pretrained": "t5-small", "train.epochs": 0, "train.learning_rate": 0.5}
    trained = scored | {"train.epochs": 1, "train.learning_rate": 0.1}
    assert "train.learning_rate" in differences(record(scored), record(trained))


def test_a_conflict_says_what_would_remove_it():
    changes = {
        "train.steps": 9,
        "decode.beam_size": 3,
        "decode.metric": "wer",
        "model.dropout": 0.5,
    }
    conflicts = record({"model.dropout": 0.1}).conflicts(record(changes))
    assert [x.name for x in conflicts if x.is_length] == ["train.steps"]
    assert [x.name for x in conflicts if x.is_scoring] == ["decode.beam_size"]
    assert "model.dropout was 0.1, now 0.5" in describe_changes(conflicts)


@pytest.mark.parametrize(
    ("field", "old", "new", "words"),
    [
        ("data", {"dev": split("a", "b")}, {"dev": split("a", "c")}, "the dev data"),
        ("parts", {"plugin:f": "a"}, {"plugin:f": "b"}, "the code of plugin:f"),
        ("files", {"data.links": "a"}, {"data.links": "b"}, "the file of data.links"),
        ("declared_files", {"w.txt": "a"}, {"w.txt": "b"}, "the plugin's file w.txt"),
        ("pretrained_sha256", ["a"], ["b"], "the weights of model.pretrained"),
        ("init_from_step", 10, 20, "the best checkpoint of train.init_from"),
    ],
)
def test_an_input_conflicts_by_content_unless_it_is_unknown(field, old, new, words):
    assert differences(record(**{field: old}), record(**{field: new})) == words
    assert differences(record(**{field: old}), record()) == ""


def test_a_parent_counts_by_its_weights_and_only_without_them_by_its_place():
    def child(path, digest="", step=1):
        weights = {"train.init_from": digest} if digest else {}
        return record({"train.init_from": path}, weights=weights, init_from_step=step)

    first = child("/base/a/seed-1", "x")
    assert differences(first, child("/copy", "x", step=2)) == ""
    assert differences(first, child("/base/a/seed-1", "y")) == "the weights of train.init_from"
    assert differences(first, child("/base/a/seed-1")) == ""
    assert differences(first, child("/base/b/seed-1")) == "train.init_from"
    assert differences(child("/base/a/seed-1").portable(), first) == ""
    assert differences(first, record()) == "train.init_from"


def test_data_may_move_and_is_known_before_or_after_tokenising():
    new = record({"data.train": "/a"}, data={"train": split("x")}, tokenized_data={"train": ["y"]})
    assert differences(new, record({"data.train": "/b"}, data={"train": split("y")})) == ""


def test_only_an_option_that_a_plugin_takes_counts():
    def plugged(known=("options.power",), **options):
        return record(PLUGGED | {"options": options}, options=known and list(known))

    first = plugged(power=2)
    assert differences(first, plugged(power=2, unread=1)) == ""
    assert differences(first, plugged(None, power=2, unread=1)) == ""
    assert differences(first, plugged(power=3)) == "options.power"
    assert differences(first, plugged([])) == "options.power"
    assert differences(plugged(None, power=2), plugged(None, power=3)) == "options.power"


def test_rows_conflict_only_in_inputs_that_they_take_from_the_same_place():
    def row(path, digest, **settings):
        return record({"data.train": path, "data": settings}, data={"train": split(digest)})

    assert not row("/a", "x").conflicts_between_rows(row("/b", "y"))
    assert row("/a", "x").conflicts_between_rows(row("/a", "y", vocab_size=77))
    assert record(parts={"plugin:f": "a"}).conflicts_between_rows(record(parts={"plugin:f": "b"}))


def test_a_result_adds_how_it_was_scored():
    def scored(digest, beam_size):
        splits = {"test": SplitScores(data=split(digest))}
        evaluation = Evaluation(splits=splits, decode={"beam_size": beam_size})
        return record(result=done(evaluation=evaluation), data={"test": split("x")})

    assert differences(scored("x", 1), scored("y", 5)) == "decode.beam_size and the test data"
    assert all(x.is_scoring for x in scored("x", 1).conflicts(scored("y", 5)))


def test_splitting_sentences_counts_only_if_a_line_was_split():
    def scored(is_on, split_lines=None):
        splits = {"test": SplitScores(data=split("x"), split_lines=split_lines)}
        evaluation = Evaluation(splits=splits, decode={"split_sentences": is_on})
        return record(result=done(evaluation=evaluation))

    assert differences(scored(False), scored(True, 0)) == ""
    assert differences(scored(False), scored(True, 2)) == "decode.split_sentences"


def test_a_reusing_trial_is_known_by_what_its_members_were_made_from():
    def reusing(**settings):
        members = [record(), record(settings)]
        return record(result=done(member_digests=member_digests(members)))

    assert differences(reusing(), reusing(seed=2)) == ""
    assert (
        differences(reusing(), reusing(model={"dropout": 0.77})) == "the runs that it decodes with"
    )


def test_a_record_survives_json():
    first = record({"data.train": "/a"}, data={"train": split("x")})
    assert msgspec.json.decode(msgspec.json.encode(first), type=Provenance) == first
