"""Training never deletes or replaces a user's file, in a folder of theirs or in a run's."""

import itertools
import shutil
from pathlib import Path

import pytest

import jaxmt
from jaxmt.config.merging import flatten
from jaxmt.runtime import files
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.ownership import claims, names
from jaxmt.store.ownership.written import RECORD
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import open_data
from jaxmt.training.new_run import set_up
from tests.helpers import TINY, flags, plain_config, write_corpus, write_pair
from tests.store.ownership.folders import add, are_intact, state


class Killed(BaseException):
    pass


@pytest.fixture
def holding_out(tiny):
    return TINY | {"data.train": tiny["data.train"], "data.holdout": 5}


def start(settings, folder):
    """Do all that `train` does before its first update."""
    config = merge_and_check(settings)
    with claims.claimed_run(folder, flatten(config)):
        set_up(RunFolder(folder), config, open_data(config), devices="CPU")


def test_a_project_folder_is_refused_and_left_as_it_was(tiny, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    add(tmp_path, "eval/notes.txt", "tensorboard/events", "metrics.jsonl", "holdout/README")
    dev = write_pair(tmp_path / "holdout/dev", ["cats eat red milk"], ["CATS EAT RED MILK"])
    line = "train", plain_config(tmp_path), "--workdir=.", *flags(tiny | {"data.dev": dev})
    before = state(tmp_path)
    for mirror in [], ["--mirror=memory://never-written"]:
        assert "holds holdout, eval, metrics.jsonl, tensorboard, which" in refused(*line, *mirror)
        assert state(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        *("config.json", "manifest.json", "result.json", "replacement.json", "word_counts.json"),
        *("links.npz", "trained_on.npz", "mirror.history", ".lock", "metrics.jsonl"),
        *("tokenizers/source.json", "checkpoints/7/model.pt", "eval/test.txt", "holdout/dev.en"),
    ],
)
def test_each_name_that_a_run_uses_is_refused(tiny, tmp_path, name):
    add(tmp_path, name)
    before = state(tmp_path)
    with pytest.raises(jaxmt.InputError, match=f"holds {name.split('/')[0]}, which jaxmt did not"):
        jaxmt.train(tiny, tmp_path)
    assert state(tmp_path) == before


def test_a_copy_of_a_runs_config_or_a_dead_link_makes_no_run(tiny, trained, tmp_path):
    shutil.copy(trained / "config.json", tmp_path)
    (tmp_path / "metrics.jsonl").symlink_to("unmounted/metrics.jsonl")
    with pytest.raises(jaxmt.InputError, match="holds config.json, metrics.jsonl, which"):
        jaxmt.train(tiny, tmp_path)


@pytest.mark.parametrize("inner", [".", "new/run"])
@pytest.mark.parametrize("mirror", [False, True])
def test_a_later_refusal_leaves_nothing_behind(tiny, tmp_path, inner, mirror):
    add(tmp_path / "mine", "notes.txt")
    before, url = state(tmp_path / "mine"), tmp_path / "mirror" if mirror else None
    with pytest.raises(jaxmt.InputError, match="absent"):
        jaxmt.train(tiny, tmp_path / "mine" / inner, {"train.init_from": "absent"}, mirror=url)
    assert state(tmp_path / "mine") == before


def test_no_run_begins_inside_another(tiny, trained):
    for name in "eval", "checkpoints/7":
        with pytest.raises(jaxmt.InputError, match="is part of the run"):
            jaxmt.train(tiny, trained / name)


def test_a_users_files_outlast_training_and_training_on(tmp_path):
    run, disk = tmp_path / "run", tmp_path / "large disk"
    mine = add(run, "log.txt", "report.md", "data/README", "profile/notes")
    disk.mkdir()
    (run / "checkpoints").symlink_to(disk)
    settings = TINY | write_corpus(run / "data") | {"train.checkpoint_every": 1}
    jaxmt.train(settings, run, {"train.steps": 1})
    written = {path.name for path in run.iterdir()} - {"log.txt", "report.md", "data", "profile"}
    assert written <= {*names.RUN, names.LOCK, RECORD}

    mine += add(run, "eval/comet/result.json", "eval/mine.txt", "tensorboard/mine/events")
    mine += add(run, "checkpoints/notes.partial/a", "checkpoints/old.deleted/a")
    assert jaxmt.train(settings, run, {"train.steps": 2})["steps"] == 2
    assert are_intact(mine) and len(list(run.glob("tensorboard/*.jaxmt"))) == 1


def test_deleting_a_checkpoint_spares_a_users_files_and_a_links_target(trained, tmp_path):
    folder = shutil.copytree(trained / "checkpoints/1200", tmp_path / "checkpoints/1").parent
    archived = shutil.copytree(folder / "1", tmp_path / "archive")
    shutil.copytree(folder / "1", folder / "3")
    (folder / "2").symlink_to(archived)
    add(folder, "1/notes.txt")
    before = state(archived)
    Checkpoints(folder).keep_only([])
    assert set(state(folder)) == {folder / "1.kept", folder / "1.kept/notes.txt"}
    assert are_intact([folder / "1.kept/notes.txt"]) and state(archived) == before


def test_a_start_that_is_killed_at_any_write_goes_on(holding_out, tmp_path):
    start(holding_out, tmp_path / "whole")
    wanted = {x.relative_to(tmp_path / "whole"): y for x, y in state(tmp_path / "whole").items()}
    for number in itertools.count():
        folder, calls = tmp_path / str(number), itertools.count()

        def replace(*arguments, real=Path.replace, calls=calls, number=number):
            if next(calls) == number:
                raise Killed
            return real(*arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            try:
                start(holding_out, folder)
                break
            except Killed:
                assert not (folder / "config.json").exists()
        start(holding_out, folder)
        assert {x.relative_to(folder): y for x, y in state(folder).items()} == wanted
    assert number > 8


@pytest.mark.parametrize("has_record", [True, False])
def test_starting_again_deletes_only_the_sets_that_it_held_out(
    tiny, holding_out, tmp_path, has_record
):
    start(holding_out, tmp_path)
    assert len(list(tmp_path.glob("holdout/*"))) == 4
    if not has_record:  # as in a folder of an earlier release
        (tmp_path / RECORD).unlink()
    mine = add(tmp_path, "holdout/test.fr", "holdout/test.de.2", "holdout/README")
    start(tiny, tmp_path)
    assert set(tmp_path.glob("holdout/*")) == set(mine) and are_intact(mine)

    mine += add(tmp_path, "holdout/dev.en")
    with pytest.raises(jaxmt.InputError, match="dev.en .* would be replaced"):
        start(holding_out, tmp_path)
    assert are_intact(mine)


@pytest.mark.parametrize("by_link", [False, True])
def test_a_run_cannot_start_again_on_its_own_held_out_set(tiny, holding_out, tmp_path, by_link):
    start(holding_out, run := tmp_path / "run")
    (tmp_path / "link").symlink_to(run / "holdout")
    dev, before = tmp_path / ("link" if by_link else "run/holdout") / "dev", state(run)
    with pytest.raises(jaxmt.InputError, match="dev.(en|de) is an input, and the run"):
        jaxmt.train(tiny | {"data.dev": str(dev)}, run)
    assert state(run) == before


def test_a_folder_is_recognised_whatever_its_format_version(tmp_path):
    files.write_json(tmp_path / "manifest.json", {"format_version": 99, "packages": {}})
    claims.check_run(tmp_path)
    assert names.is_run(tmp_path)


def test_a_start_of_an_earlier_release_that_failed_is_recognised(tmp_path):
    files.write_json(tmp_path / "result.json", {"status": "failed", "reason": "out of memory"})
    assert not names.is_run(tmp_path)
    (tmp_path / ".lock").touch()
    assert names.is_run(tmp_path)


def test_an_evaluation_does_not_take_a_users_folder(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    mine = add(run.path, "eval/comet/result.json", "eval/beam/notes.txt")
    with pytest.raises(jaxmt.InputError, match="holds result.json, .* another name"):
        run.reopen(run.config(), "comet")
    for _ in "interrupted", "given again":
        run.reopen(run.config(), "beam")
        run.write_hypotheses("dev", ["CATS"], "beam")
    assert are_intact(mine)
