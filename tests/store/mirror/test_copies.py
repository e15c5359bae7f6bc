"""What a mirror offers, whatever happens to the folder, the upload or the mirror."""

import hashlib
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from jaxmt import InputError
from jaxmt.runtime import digests, files
from jaxmt.runtime.signals import Stopped
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.manifest import Manifest
from jaxmt.store.mirror import sync, transfer
from jaxmt.store.mirror.local import LocalFolder
from jaxmt.store.mirror.remote import Remote, Unreachable
from jaxmt.store.mirror.sync import MirrorBehind, mirrored
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.words import WordTokenizer
from tests.helpers import wait_until
from tests.store.mirror.folders import (
    begin,
    command,
    finish,
    index,
    offered,
    save,
    steps,
    stored,
    tree,
    uploader,
)


class Killed(BaseException):
    pass


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "mirror"


@pytest.fixture
def run(tmp_path, mirror):
    """Mirrored at step 20, with 10 as its best."""
    run = begin(tmp_path / "run")
    save(run, 10)
    save(run, 20, best=10)
    command(run, mirror)
    return run


@pytest.fixture
def sweep(tmp_path, mirror):
    sweep = tmp_path / "sweep"
    files.write_json(sweep / "sweep.json", {"rows": []})
    for name in "a/seed-1", "b/seed-1":
        save(begin(sweep / name, name), 10)
    finish(sweep / "a/seed-1")
    command(sweep, mirror, "table")
    return sweep


def before(monkeypatch, owner, names, action):
    """Has `action` called with the arguments, ahead of each call."""
    for name in names.split():

        def call(*arguments, real=getattr(owner, name), **options):  # noqa: B008
            action(*arguments)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, call)


def killing_at(number):
    calls = itertools.count()

    def action(*_):
        if next(calls) == number:
            raise Killed

    return action


def unplug(*_):
    raise Unreachable("cannot use the mirror (unplugged)")


@pytest.mark.parametrize("form", ["{}", "file://{}", "memory://{}"])
def test_a_missing_folder_comes_back_with_only_its_own_files(tmp_path, form):
    run, url = begin(tmp_path / "run"), form.format(tmp_path / "mirror")
    save(run, 10)
    finish(run)
    whole = tree(run)
    for name in "notes.txt", "checkpoints/20.partial/d", "checkpoints/5.damaged/d", "eval/.x":
        files.write_text(run / name, "not for the mirror")
    command(run, url)
    shutil.rmtree(run)
    command(run, url)
    assert tree(run) == whole


def test_an_upload_killed_at_any_point_offers_the_old_state_or_the_new(run, mirror, tmp_path):
    old = tree(run)
    save(run, 30, drop=[10, 20])
    finish(run)
    seen = []
    for number in itertools.count():
        copy = shutil.copytree(mirror, tmp_path / f"mirror-{number}")
        folder = shutil.copytree(run, tmp_path / f"run-{number}")
        with pytest.MonkeyPatch.context() as patch:
            before(patch, Remote, "put write delete", killing_at(number))
            try:
                uploader(folder, copy)()
                break
            except Killed:
                pass
        seen.append([old, tree(run)].index(offered(copy)))
        command(folder, copy)
        assert offered(copy) == tree(run)
    assert seen == sorted(seen) and set(seen) == {0, 1}


def test_a_restore_killed_at_any_point_is_no_run_and_is_done_again(run, mirror, tmp_path):
    for number in itertools.count():
        folder, kill = tmp_path / f"new-{number}", killing_at(number)
        with pytest.MonkeyPatch.context() as patch:
            before(patch, Remote, "get", kill)
            before(patch, Path, "rename", kill)
            try:
                command(folder, mirror)
                break
            except Killed:
                assert not (folder / "config.json").exists()
        command(folder, mirror)
        assert tree(folder) == tree(run)
    assert number > len(tree(run))


def test_old_objects_go_and_other_files_stay(run, mirror):
    others = [mirror / "x", mirror / "objects" / ("a" * 64), mirror / "jaxmt-mirror/objects/x"]
    for path in others:
        files.write_text(path, "someone's")
    old = stored(mirror, "checkpoints/20/weights/d")
    save(run, 30, best=10, drop=[20])
    command(run, mirror)
    assert steps(offered(mirror)) == [10, 30]
    assert not old.exists() and all(path.exists() for path in others)


def test_a_checkpoint_deleted_during_its_upload_arrives_whole(run, mirror, monkeypatch):
    save(run, 30, drop=[10, 20])
    whole, upload = tree(run), uploader(run, mirror)

    def train_on(*_):
        if not (run / "checkpoints/40").exists():
            save(run, 40, drop=[30])

    before(monkeypatch, Remote, "put", train_on)
    assert upload() == [] and offered(mirror) == whole != tree(run)
    assert upload() == [] and offered(mirror) == tree(run)


@pytest.mark.parametrize("hard_links", [True, False])
def test_training_between_any_two_looks_leaves_a_consistent_state(tmp_path, hard_links):
    def no_links(*_):
        raise PermissionError

    for number in itertools.count():
        run, mirror = begin(tmp_path / f"run-{number}"), tmp_path / f"mirror-{number}"
        save(run, 10)

        def train_on(*_, run=run, calls=itertools.count(-number)):  # noqa: B008
            if next(calls) == 0:
                save(run, 20, drop=[10])
                finish(run)

        with pytest.MonkeyPatch.context() as patch:
            before(patch, LocalFolder, "_stage_file _file_stamps _digest", train_on)
            before(patch, Checkpoints, "steps best_steps", train_on)
            if not hard_links:
                patch.setattr(os, "link", no_links)
            assert uploader(run, mirror)() == []
        if not (run / "result.json").exists():
            break
        got = offered(mirror)
        [step] = steps(got)
        assert f'"step": {step}'.encode() in got["metrics.jsonl"]
        assert step == 10 and "result.json" not in got or got == tree(run)
    assert number > 10


def test_unchanged_files_are_neither_read_nor_sent_again(run, mirror, monkeypatch):
    read, sent, asked = [], [], []
    before(monkeypatch, hashlib, "file_digest", lambda file, _: read.append(Path(file.name).name))
    before(monkeypatch, Remote, "put", lambda _, path, __: sent.append(path.name))
    before(monkeypatch, Remote, "read", lambda *_: asked.append(1))
    upload = uploader(run, mirror)
    upload()
    assert "d" not in read and not sent
    save(run, 30, best=10)
    read.clear()
    upload()
    read.remove("metadata")  # the latest progress is checked once more, to trust its best step
    assert sorted(read) == sorted(sent) == ["checksums.json", "d", "metadata", "metrics.jsonl"]
    asked.clear()
    upload()
    assert not asked


@pytest.mark.parametrize("ending", [Stopped, MemoryError])
def test_a_stop_or_a_crash_is_followed_by_an_upload(run, mirror, ending):
    with pytest.raises(ending), mirrored(run, mirror):
        save(run, 23, best=10)
        raise ending
    assert offered(mirror) == tree(run)


@pytest.mark.parametrize("ending", [Stopped, MemoryError])
def test_a_stop_or_a_crash_stays_the_error_if_the_upload_fails_too(
    run, mirror, ending, warnings, monkeypatch
):
    with pytest.raises(ending), mirrored(run, mirror):
        before(monkeypatch, Remote, "read", unplug)
        raise ending
    assert "NOT up to date" in warnings[-1]


def test_the_list_of_what_a_run_was_trained_on_is_carried(run, mirror):
    (run / "trained_on.npz").write_text("hashes")
    command(run, mirror)
    assert offered(mirror)["trained_on.npz"] == b"hashes"


def test_a_users_files_do_not_fail_the_upload(run, mirror):
    files.write_text(run / "eval/sacrebleu.json", "[]")
    command(run, mirror)
    assert offered(mirror) == tree(run)


@pytest.mark.parametrize("name", ["eval/mine.txt", "result.json", "config.json", "checkpoints/1/a"])
def test_nothing_is_restored_over_a_users_files(run, mirror, tmp_path, name):
    files.write_text(tmp_path / "mine" / name, "mine")
    everything = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=f"holds {name.split('/')[0]}, which jaxmt did not write"):
        command(tmp_path / "mine", mirror)
    assert set(tmp_path.rglob("*")) == everything and tree(tmp_path / "mine") == {name: b"mine"}


@pytest.mark.parametrize("name", ["choices.json", "report.md", "b/notes.txt"])
def test_no_sweep_is_restored_over_a_users_files(sweep, mirror, tmp_path, name):
    files.write_text(tmp_path / "mine" / name, "mine")
    everything = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=f"holds {name.split('/')[0]}, which jaxmt did not write"):
        command(tmp_path / "mine", mirror, "table")
    assert set(tmp_path.rglob("*")) == everything


def test_a_restore_leaves_the_users_log_and_other_files_in_place(run, mirror, tmp_path):
    (run / "log.txt").write_text("the first machine's")
    command(run, mirror)
    mine = {"log.txt": b"this command's", "notes.txt": b"mine", "choices.json": b"mine"}
    for name, content in mine.items():
        files.write_bytes(tmp_path / "new" / name, content)
    command(tmp_path / "new", mirror)
    assert tree(tmp_path / "new") == tree(run) | mine


def test_a_second_command_is_refused(run, mirror):
    with mirrored(run, mirror), pytest.raises(InputError, match="another jaxmt command"):
        command(run, mirror)


def test_a_cleared_result_does_not_come_back(run, mirror):
    finish(run)
    command(run, mirror)
    assert "result.json" in offered(mirror)
    (run / "result.json").unlink()
    command(run, mirror)
    assert "result.json" not in offered(mirror)


@pytest.mark.parametrize("lost", ["checkpoints/10", "checkpoints/20/checksums.json", "tokenizers"])
def test_what_is_lost_here_stays_in_the_mirror(run, mirror, lost):
    save(run, 30, best=10)
    whole = tree(run)
    (run / lost).rename(run / ".gone")
    command(run, mirror)
    assert offered(mirror) == whole


def test_damage_here_does_not_reach_the_mirror(run, mirror, warnings):
    whole, upload = tree(run), uploader(run, mirror)
    (run / "checkpoints/20").rename(run / "checkpoints/20.damaged")
    assert "has step 20" in upload()[0]
    (run / "checkpoints/20.damaged").rename(run / "checkpoints/20")
    files.write_text(run / "manifest.json", "{")
    assert upload() == [f"{run / 'manifest.json'} is damaged"]
    assert offered(mirror) == whole
    files.write_bytes(run / "manifest.json", whole["manifest.json"])
    save(run, 30)
    (run / "checkpoints/30/weights/d").write_text("rotten")
    finish(run)
    assert upload() == upload(last=True) == []
    assert steps(offered(mirror)) == [10, 20] and "result.json" not in offered(mirror)
    assert warnings == [f"{run / 'checkpoints/30'} is damaged and is not uploaded"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda x: x.write_bytes(x.read_bytes()[::-1])])
def test_a_damaged_object_is_named_and_never_restored(run, mirror, tmp_path, warnings, damage):
    finish(run)
    command(run, mirror)
    for file in "checkpoints/20/weights/d", "eval/test.txt":
        damage(stored(mirror, file))
    command(tmp_path / "new", shutil.copytree(mirror, tmp_path / "copy"))
    lacking = tree(run).items() ^ tree(tmp_path / "new").items()
    assert sorted(dict(lacking)) == ["checkpoints/20/weights/d", "eval/test.txt", "result.json"]
    assert Checkpoints(tmp_path / "new/checkpoints").find("latest") == 10
    assert "20/weights/d" in warnings[0] and "scored again" in warnings[1]

    damage(stored(mirror, "tokenizers/source.json"))
    with pytest.raises(InputError, match="no intact copy of .*source.json"):
        command(tmp_path / "newer", mirror)
    assert not tree(tmp_path / "newer")


def test_the_rest_of_a_checkpoint_that_is_damaged_in_the_mirror_stays(run, mirror, tmp_path):
    stored(mirror, "checkpoints/10/progress/metadata").unlink()
    with mirrored(tmp_path / "new", mirror):
        save(tmp_path / "new", 30, best=10, drop=[20])
    got = offered(mirror)
    assert steps(got) == [10, 30] and "checkpoints/10/weights/d" in got


def test_objects_that_vanish_during_an_upload_are_not_offered(run, mirror):
    whole, upload = tree(run), uploader(run, mirror)
    save(run, 30, drop=[10, 20])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Remote, "put", lambda *_: None)
        with pytest.raises(Unreachable, match="lacks files"):
            upload()
    assert offered(mirror) == whole
    assert upload() == [] and offered(mirror) == tree(run)


def test_a_lost_or_cut_object_is_sent_again(run, mirror):
    stored(mirror, "config.json").unlink()
    stored(mirror, "checkpoints/10/weights/d").write_text("cut")
    command(run, mirror)
    assert offered(mirror) == tree(run)


def test_one_index_stands_in_for_the_other_and_none_is_refused(run, mirror, tmp_path):
    first, second = mirror / "jaxmt-mirror/index.json", mirror / "jaxmt-mirror/index.copy.json"
    first.write_text(first.read_text().replace("checkpoints/20", "checkpoints/21"))
    assert offered(mirror) == tree(run)
    second.write_text("{")
    for _ in "damaged", "missing":
        objects = tree(mirror)
        with pytest.raises(InputError, match="no intact index"):
            command(tmp_path / "new", mirror)
        assert tree(mirror) == objects
        first.unlink(missing_ok=True)
        second.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "folder, file, digest",
    [
        ("a/seed-1", "eval/../../../../out", None),
        ("a/seed-1", "{}/out", None),
        ("a/seed-1", "plugin.py", None),
        ("../seed-1", "config.json", None),
        ("{}/seed-1", "config.json", None),
        ("a/seed-1", "eval/out", "../index.json"),
    ],
)
def test_an_index_that_leads_elsewhere_is_refused(sweep, mirror, tmp_path, folder, file, digest):
    changed = index(mirror)
    del changed["sha256"]
    files_there = changed["folders"].setdefault(folder.format(tmp_path), {})
    files_there[file.format(tmp_path)] = digest or changed["folders"]["."]["sweep.json"]
    changed["sizes"] |= {digest: 1} if digest else {}
    changed["sha256"] = digests.digest_json(changed)
    (mirror / "jaxmt-mirror/index.json").write_text(json.dumps(changed))
    everything = tree(tmp_path)
    with pytest.raises(InputError, match="no part of a run or sweep"):
        command(tmp_path / "new", mirror, "table")
    assert tree(tmp_path) == everything


def test_another_run_or_an_older_copy_is_refused(run, mirror, tmp_path):
    older = shutil.copytree(run, tmp_path / "older")
    save(run, 30)
    command(run, mirror)
    other = begin(tmp_path / "other", "other")
    save(other, 99)
    emptied = shutil.copytree(run, tmp_path / "emptied")
    shutil.rmtree(emptied / "checkpoints")
    for folder, fault in (other, "another run"), (older, "later state"), (emptied, "step 30"):
        with pytest.raises(InputError, match=fault):
            command(folder, mirror)
    with pytest.raises(InputError, match="holds a run, not the sweep table"):
        command(tmp_path / "new", mirror, "table")
    assert offered(mirror) == tree(run)


def test_another_sweep_is_refused(sweep, mirror, tmp_path):
    for name in "other", None:
        with pytest.raises(InputError, match="holds the sweep table, not"):
            command(tmp_path / "new", mirror, name)
    with pytest.raises(InputError, match="holds a sweep"):
        command(sweep, tmp_path / "empty")
    assert not tree(tmp_path / "new")


def test_a_machine_that_was_replaced_does_not_overwrite_its_successor(
    run, mirror, tmp_path, monkeypatch
):
    new = tmp_path / "new"

    def take_over(*_):
        if not new.exists():
            with mirrored(new, mirror):
                save(new, 25)

    save(run, 30)
    before(monkeypatch, Remote, "put", take_over)
    assert "a later state" in uploader(run, mirror)()[0]
    assert offered(mirror) == tree(new)


def test_a_missing_trial_comes_back_without_the_remains_of_its_crash(sweep, mirror):
    whole = tree(sweep)
    shutil.rmtree(sweep / "b/seed-1")
    files.write_json(sweep / "b/seed-1/result.json", {"status": "failed"})
    command(sweep, mirror, "table")
    assert tree(sweep) == whole


def test_a_folder_deleted_under_its_command_leaves_the_mirror_whole(sweep, mirror):
    whole = tree(sweep)
    with pytest.raises(MirrorBehind, match="sweep.json is gone"), mirrored(sweep, mirror, "table"):
        shutil.rmtree(sweep)
        save(begin(sweep / "b/seed-1", "begun again"), 50)
    assert offered(mirror, "table") == whole


def test_nothing_starts_afresh_while_the_mirror_cannot_be_asked(sweep, mirror, warnings):
    mirror.rename(mirror.with_name("away"))
    mirror.write_text("no folder")
    with pytest.raises(MirrorBehind, match="NOT up to date"):
        command(sweep, mirror, "table")
    assert len(warnings) == 1 and "falling behind" in warnings[0]
    for lost in sweep / "b/seed-1", sweep:
        shutil.rmtree(lost)
        with pytest.raises(InputError, match=f"cannot use the mirror .* It may have {lost},"):
            command(sweep, mirror, "table")


def test_an_outage_is_one_warning_and_the_mirror_catches_up(run, mirror, warnings, eager):
    attempts = []
    with mirrored(run, mirror):
        with pytest.MonkeyPatch.context() as patch:
            before(patch, Remote, "read", unplug)
            before(patch, Remote, "read", lambda *_: attempts.append(1))
            save(run, 30, drop=[10, 20])
            wait_until(lambda: len(attempts) > 3)
        wait_until(lambda: steps(index(mirror)["folders"]["."]) == [30])
    assert len(warnings) == 1 and "unplugged" in warnings[0]
    assert offered(mirror) == tree(run)


def test_a_mirror_that_refuses_deletions_is_still_up_to_date(run, mirror, warnings, monkeypatch):
    before(monkeypatch, Remote, "delete", unplug)
    save(run, 30, drop=[10, 20])
    command(run, mirror)
    assert len(warnings) == 1 and "Old files stay" in warnings[0]
    assert offered(mirror) == tree(run)


def test_a_disk_that_is_unmounted_is_an_outage_and_no_new_mirror(run, mirror, warnings, eager):
    with mirrored(run, mirror):
        disk = mirror.rename(mirror.with_name("elsewhere"))
        save(run, 30, drop=[10, 20])
        wait_until(lambda: warnings)
        shutil.rmtree(mirror, ignore_errors=True)  # an upload that was under way may have made it
        disk.rename(mirror)
    assert "falling behind" in warnings[0] and "not mounted" in warnings[0]
    assert offered(mirror) == tree(run)


def test_a_url_with_no_mirror_is_announced(run, tmp_path, warnings, monkeypatch):
    said = []
    monkeypatch.setattr(transfer.log, "info", lambda text, *given: said.append(text % given))
    command(tmp_path / "new machine", tmp_path / "mirorr")
    assert said == [f"Beginning a new mirror at {tmp_path / 'mirorr'}: it has nothing to restore"]
    command(run, tmp_path / "unmounted")
    assert len(warnings) == 1 and "has had a mirror" in warnings[0]


def test_an_upload_that_hangs_gets_a_warning(run, mirror, warnings, eager, monkeypatch):
    monkeypatch.setattr(sync, "SLOW_SECONDS", 0.01)
    before(monkeypatch, Remote, "put", lambda *_: wait_until(lambda: warnings))
    with mirrored(run, mirror):
        save(run, 30)
    assert "has not ended in" in warnings[0]


def test_a_new_run_in_an_old_runs_folder_cannot_replace_it_in_the_mirror(run, mirror):
    kept = offered(mirror)
    (run / "config.json").unlink()
    shutil.rmtree(run / "checkpoints")
    RunFolder(run).create(merge_and_check(), Manifest(), (WordTokenizer([]),) * 2)
    save(run, 30)
    with pytest.raises(InputError, match="holds another run"):
        command(run, mirror)
    assert offered(mirror) == kept
