"""Edits of a sweep are all or nothing, on disk and in its mirror, and names are checked."""

import itertools
import json
import os
import shutil

import pytest

import jaxmt
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_json
from jaxmt.store.copies import Copies
from jaxmt.store.mirror.remote import Remote
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import edit
from jaxmt.sweeps.status import trial_statuses
from tests.helpers import read_json
from tests.store.mirror.folders import command, index, offered, tree, uploader
from tests.sweeps.faults import FULL_DISK, KILL, ONE_ERROR, failing_at
from tests.sweeps.made_up import ROWS, no_report

REUSING = ROWS + '    add("beam", {"decode.beam_size": 2}, reuses="plain")\n'


def without_ids(found):
    """The files of a sweep, apart from the random ids of its edits. The copies of a command's
    files are left out too, since they follow the edit, before any trial starts."""
    plan = json.loads(found["sweep.json"])
    found = {name: x for name, x in found.items() if not name.startswith("sweep.copies")}
    return found | {"sweep.json": plan | {"edits": len(plan["edits"])}}


def seen_by(reader, path, scratch):
    """What one kind of command sees, when it is the first to come after the fault."""
    if reader == "status":
        return trial_statuses(SweepFolder(path))
    if reader == "report":
        report = jaxmt.report(path).data
        return report["baseline"], [(x["name"], x["seeds"], x["pending"]) for x in report["rows"]]
    shutil.rmtree(scratch, ignore_errors=True)
    command(path, scratch, "rows")
    return sorted(index(scratch)["folders"])


def change_rows(made_up, path):
    """Rename a row in the config, add another and choose a baseline, all in one command."""
    made_up.config.write_text(
        REUSING.replace('"plain"', '"bare"') + '    add("new", {"train.clip_norm": 3})\n'
    )
    jaxmt.sweep(made_up.config, path, made_up.settings | {"sweep.baseline": "new"}, seeds=[1, 2])


EDITS = {
    "rename": lambda _, path: edit.rename(SweepFolder(path), "plain", "bare"),
    "remove": lambda _, path: edit.remove(SweepFolder(path), ["beam", "plain", "attends/seed-2"]),
    "change": change_rows,
}


@pytest.fixture
def swept(made_up, monkeypatch):
    """A finished sweep with a row that reuses another, and a baseline in its choices.json."""
    monkeypatch.setattr("jaxmt.sweeps.run.write_report", no_report)
    made_up.config.write_text(REUSING)
    settings = made_up.settings | {"sweep.baseline": "plain"}
    jaxmt.sweep(made_up.config, made_up.path, settings, seeds=[1, 2])
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", lambda *_: None)
    return made_up


@pytest.mark.parametrize("kind", [KILL, FULL_DISK, ONE_ERROR])
@pytest.mark.parametrize(
    "name", ["rename", "remove", pytest.param("change", marks=pytest.mark.slow)]
)
def test_an_edit_that_fails_at_any_point_is_all_or_nothing(swept, tmp_path, name, kind):
    readers, scratch = ("status", "report", "mirror"), tmp_path / "mirror"
    ends = [shutil.copytree(swept.path, tmp_path / end) for end in ("before", "after")]
    EDITS[name](swept, ends[1])
    states = [without_ids(tree(end)) for end in ends]
    views = [{reader: seen_by(reader, end, scratch) for reader in readers} for end in ends]
    outcomes = []
    for number, reader in zip(itertools.count(), itertools.cycle(readers)):
        path = shutil.copytree(swept.path, tmp_path / f"try-{number}")
        with failing_at(number, kind, path) as fault:
            EDITS[name](swept, path)
        if not fault.has_struck:
            break
        view = seen_by(reader, path, scratch)
        outcomes.append(states.index(without_ids(tree(path))))
        assert view == views[outcomes[-1]][reader]
        if not outcomes[-1] or name == "change":  # The same command can be given again.
            EDITS[name](swept, path)
            assert without_ids(tree(path)) == states[1]
            assert len(Copies(SweepFolder(path)).commands()) == 1 + (name == "change")
        assert len(list(path.glob("**/seed-*/result.json"))) == 6
    assert set(outcomes) == {0, 1}


def test_a_folder_that_cannot_be_moved_undoes_the_edit(swept, monkeypatch):
    before, replace = tree(swept.path), os.replace

    def across_disks(source, target):
        if str(source).endswith("plain"):
            raise OSError(18, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", across_disks)
    with pytest.raises(OSError, match="cross-device"):
        EDITS["remove"](swept, swept.path)
    assert len(trial_statuses(SweepFolder(swept.path))) == 6 and tree(swept.path) == before


def test_a_reader_that_an_edit_overtakes_reads_again(swept):
    folder, seen = SweepFolder(swept.path), []

    def read(plan):
        if not seen:
            EDITS["rename"](swept, swept.path)
        seen.append([folder.run(row, 1).exists() for row in plan.rows])
        return seen[-1]

    assert folder.read_between_edits(read) == [True] * 3 and not all(seen[0])


@pytest.mark.parametrize("name", ["rename", "remove"])
def test_an_upload_that_is_cut_off_after_an_edit_offers_the_old_state_or_the_new(
    swept, tmp_path, name
):
    command(swept.path, tmp_path / "mirror", "rows")
    old = tree(swept.path)
    EDITS[name](swept, swept.path)
    seen = []
    for number in itertools.count():
        mirror = shutil.copytree(tmp_path / "mirror", tmp_path / f"mirror-{number}")
        calls = itertools.count()
        with pytest.MonkeyPatch.context() as patch:
            for method in "put", "write", "delete":

                def cut_off(*given, real=getattr(Remote, method), calls=calls, number=number):  # noqa: B008
                    if next(calls) == number:
                        raise KeyboardInterrupt
                    return real(*given)

                patch.setattr(Remote, method, cut_off)
            try:
                uploader(swept.path, mirror, "rows")()
                break
            except KeyboardInterrupt:
                pass
        seen.append([old, tree(swept.path)].index(offered(mirror, "rows")))
    assert seen == sorted(seen) and set(seen) == {0, 1}


def test_an_edit_during_an_upload_is_uploaded_whole(swept, tmp_path, monkeypatch):
    mirror, put = tmp_path / "mirror", Remote.put

    def rename_meanwhile(*given):
        if "plain/seed-1" in index(mirror)["folders"] and not renamed:
            renamed.append(EDITS["rename"](swept, swept.path))
        put(*given)

    renamed = []
    monkeypatch.setattr(Remote, "put", rename_meanwhile)
    assert uploader(swept.path, mirror, "rows")(last=True) == []
    assert offered(mirror, "rows") == tree(swept.path) and renamed


def retrain_seed_1_and_restore(made_up, mirror):
    """Return the seeds of the row plain on a new machine."""
    options = f"--mirror={mirror}", "--only=plain", "--config.train.learning_rate=0.1"
    made_up.executor.before = lambda trial: trial.config.seed == 1 or 1 / 0
    with pytest.raises(ZeroDivisionError):
        made_up.run(*options, "--seeds=1,2")
    shutil.rmtree(made_up.path)
    assert made_up.run(*options, "--seeds=1") == []
    return made_up.rows()["plain"]["seeds"]


@pytest.mark.parametrize("lost_here", [False, True])
def test_removed_trials_stay_removed_on_a_new_machine(made_up, tmp_path, printed, lost_here):
    made_up.run(f"--mirror={tmp_path}/mirror", "--seeds=1,2")
    if lost_here:
        shutil.rmtree(made_up.path / "plain/seed-2")
    printed("sweep", "remove", made_up.path, "plain")
    assert retrain_seed_1_and_restore(made_up, tmp_path / "mirror") == [1]
    assert "plain/seed-2" not in index(tmp_path / "mirror")["folders"]


@pytest.mark.parametrize("on_new_machine", [False, True])
def test_trials_that_an_earlier_release_removed_stay_removed(made_up, tmp_path, on_new_machine):
    mirror, plan_path = tmp_path / "mirror", made_up.path / "sweep.json"
    made_up.run(f"--mirror={mirror}", "--seeds=1,2")
    copies = index(mirror)["folders"]
    with (made_up.path / "mirror.history").open("a") as history:
        for name in "plain/seed-1", "plain/seed-2":
            print(f"superseded:{digest_json([name, digest_json(copies[name])])}", file=history)
    shutil.rmtree(made_up.path / "plain")
    plan = read_json(plan_path)
    files.write_json(plan_path, plan | {"rows": plan["rows"][1:], "first_format": 1})
    if on_new_machine:  # That release uploaded the plan, and left the trials in the mirror.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("jaxmt.store.mirror.transfer.Mirror._dropped_copies", lambda *_: {})
            patch.setattr("jaxmt.store.mirror.sync.restore", lambda *_: False)
            command(made_up.path, mirror, "rows")
        assert "plain/seed-2" in index(mirror)["folders"]
        shutil.rmtree(made_up.path)
    assert retrain_seed_1_and_restore(made_up, mirror) == [1]


def test_a_trial_that_only_the_mirror_has_follows_a_rename(made_up, tmp_path, printed):
    options = f"--mirror={tmp_path}/mirror", "--seeds=1,2"
    made_up.config.write_text(REUSING)
    made_up.run(*options)
    for name in "plain/seed-2", "beam/seed-1":
        shutil.rmtree(made_up.path / name)
    printed("sweep", "rename", made_up.path, "plain", "bare")
    assert made_up.run(*options) == [
        "beam/seed-1"
    ]  # It is only scored, with its member's new path.
    assert [row["seeds"] for row in made_up.rows().values()] == [[1, 2]] * 3
    assert read_json(made_up.path / "beam/seed-1/manifest.json")["reuses"] == ["../../bare/seed-1"]


def test_a_restored_seed_does_not_join_a_row_that_was_trained_anew(made_up, tmp_path):
    mirror, other = f"--mirror={tmp_path}/mirror", "--config.train.learning_rate=0.1"
    made_up.run(mirror, "--only=plain", "--seeds=2")
    shutil.rmtree(made_up.path / "plain")
    made_up.executor.before = lambda trial: trial.config.seed == 1 or 1 / 0
    with pytest.raises(ZeroDivisionError):
        made_up.run(other, "--only=plain", "--seeds=1,2")
    made_up.executor.before = bool
    assert made_up.run(mirror, other, "--only=plain", "--seeds=1,2") == ["plain/seed-2"]
    assert (made_up.path / ".removed/plain/seed-2/result.json").exists()


BAD_NAMES = [
    *("mirror.history", "MIRROR.History", "Sweep.json", "choices.json", "config.json", "SLURM"),
    *("Report.html", "report-x", "table.TEX", "jaxmt-mirror", ".removed", "x" * 300, "é" * 128),
]


def test_a_name_that_no_row_can_have_is_refused_wherever_it_enters(made_up, refused):
    made_up.run()
    before = tree(made_up.path)
    for name in BAD_NAMES:
        assert f"row name {name!r}" in refused("sweep", "rename", made_up.path, "plain", name)
        made_up.config.write_text(ROWS.replace('"plain"', ascii(name)))
        assert f"row name {name!r}" in refused(*made_up.command())
    assert tree(made_up.path) == before


def test_a_name_that_a_grid_makes_too_long_or_reserved_is_refused(made_up, refused, printed):
    grid, long = "--grid=train.clip_norm=1", "x" * 250
    made_up.run("--only=plain")
    made_up.run("--only=attends", grid)
    assert "too long" in refused("sweep", "rename", made_up.path, "attends", long)
    printed("sweep", "rename", made_up.path, "plain", long)
    assert "too long" in refused(*made_up.command(grid))
    assert "too long" in refused("sweep", "evaluate", made_up.path, f"--name={long}")
    for _ in range(2):  # The second copy in .removed/ needs room for a number.
        made_up.run("--only=plain")
        printed("sweep", "remove", made_up.path, long)

    made_up.config.write_text(ROWS + '    add("a-x", {"data.source_prefix": "a"})\n')
    assert "'report-x' is kept" in refused(
        *made_up.command("--grid=data.source_prefix=report", "--only=a-x")
    )


def test_a_stored_name_or_journal_that_leads_out_of_the_sweep_is_refused(made_up, refused):
    made_up.run()
    journal = {"folders": {"plain": "../elsewhere"}, "new_files": []}
    files.write_json(made_up.path / ".edit.json", journal)
    assert "outside the sweep" in refused("sweep", "status", made_up.path)
    (made_up.path / ".edit.json").unlink()
    plan = read_json(made_up.path / "sweep.json")
    plan["rows"][0]["name"] = "../elsewhere"
    files.write_json(made_up.path / "sweep.json", plan)
    assert "no row can be named" in refused("sweep", "remove", made_up.path, "attends")
