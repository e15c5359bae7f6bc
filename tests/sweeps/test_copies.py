"""A sweep keeps copies of its files, and can be trained again from them."""

import json
import os
import shutil

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.store.run_folder import RunFolder
from tests.helpers import logged, read_json, write_corpus
from tests.store.ownership.folders import add, are_intact, state
from tests.sweeps.faults import KILL, failing_at

CONFIG = """
import runpy
from pathlib import Path
from idea import sharp

BASE = runpy.run_path(str(Path(__file__).with_name("base.py")))

def get_config(variant="narrow"):
    return {"options.power": BASE["POWER"], "model.attention.radius": len(variant)}

def sweep(add):
    add("soft", {})
    add("sharp", {"model.attention.normalizer": "plugin:sharp"})
"""
IDEA = """
import os
from pathlib import Path

FILES = ["../shared/.offset"]
OFFSET = float((Path(__file__).parent / FILES[0]).read_text())
Path(os.environ["MARK_OF_RUNNING"]).touch()

def sharp(logits, visible, power):
    import jax
    return jax.nn.softmax(logits * (power + OFFSET))
"""
PARTS = """
def first(logits, visible): return logits * {}
def second(logits, visible): return logits * {}
def get_config(): return {{}}
def sweep(add):
    for name in "first", "second":
        add(name, {{"model.attention.normalizer": "plugin:" + name}})
"""


@pytest.fixture
def sweep(made_up, tmp_path, monkeypatch):
    """A sweep whose config imports a part, runs another file, and has an unrelated neighbour."""
    made_up.project, made_up.mark = tmp_path / "project", tmp_path / "ran"
    made_up.config, made_up.copies = made_up.project / "code/mine.py", made_up.path / "sweep.copies"
    texts = {"mine.py": CONFIG, "idea.py": IDEA, "base.py": "POWER = 2.0", "unrelated.py": ""}
    for name, text in (texts | {"../shared/.offset": "0.5"}).items():
        (made_up.config.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (made_up.config.parent / name).write_text(text)
    monkeypatch.setenv("MARK_OF_RUNNING", str(made_up.mark))
    return made_up


def copies_in(folder):
    found = (folder / "sweep.copies").glob("*/**/*")
    return {x.relative_to(folder / "sweep.copies").as_posix() for x in found if x.is_file()}


def commands(sweep):
    return read_json(sweep.copies / "commands.json")["commands"]


def again(sweep, *options, source="sweep.copies"):
    """The command that trains the sweep again in the folder "again" beside it."""
    given = f"--config={sweep.path / source}", f"--workdir={sweep.path.with_name('again')}"
    return ["sweep", "run", *given, *options]


def assert_same_table(sweep):
    """The two folders have the same report, and their runs have the same provenance."""
    new = sweep.path.with_name("again")
    assert jaxmt.report(new).data == jaxmt.report(sweep.path).data
    for path in sweep.path.glob("[!.]*/se*-*"):
        old, copy = RunFolder(path), RunFolder(new / path.relative_to(sweep.path))
        assert not old.provenance().conflicts(copy.provenance())


def test_it_trains_again_after_the_originals_are_deleted(sweep):
    options = "--seeds=3,4", "--grid=options.power=1,8", "--select=bleu"
    trained = sweep.run(f"--config={sweep.config}:wide", "--config.model.dropout=0.3", *options)
    kept = {"1/code/mine.py", "1/code/idea.py", "1/code/base.py", "1/shared/.offset"}
    assert copies_in(sweep.path) == kept
    (command,) = commands(sweep)
    assert (command["config"], command["variant"]) == ("1/code/mine.py", "wide")
    assert (command["grid"], command["seeds"]) == ({"options.power": [1.0, 8.0]}, [3, 4])
    assert command["overrides"]["model.dropout"] == 0.3

    shutil.rmtree(sweep.project)
    before = state(sweep.path)
    sweep.executor.ran.clear()
    assert main(again(sweep)) == 0
    assert sweep.executor.ran == trained and state(sweep.path) == before
    assert_same_table(sweep)
    assert copies_in(sweep.path.with_name("again")) == kept


def test_it_trains_the_table_as_it_stands_after_edits(sweep):
    sweep.run("--seeds=1,2")
    assert main(["sweep", "rename", str(sweep.path), "sharp", "mine"]) == 0
    assert main(["sweep", "remove", str(sweep.path), "soft/seed-2"]) == 0
    sweep.config.write_text("def get_config(): return {}\ndef sweep(add): add('new', {})")
    sweep.run("--seeds=5", "--config.model.dropout=0.4")
    sweep.report("--baseline=mine")
    shutil.rmtree(sweep.project)
    new = sweep.path.with_name("again")
    report = jaxmt.sweep(sweep.copies, new)
    seeds = {row["name"]: row["seeds"] for row in report["rows"]}
    assert seeds == {"soft": [1], "mine": [1, 2], "new": [5]}
    assert_same_table(sweep)

    assert main(["sweep", "rename", str(new), "mine", "ours"]) == 0
    sweep.executor.ran.clear()
    assert main(again(sweep)) == 0 and not sweep.executor.ran
    assert [row.name for row in jaxmt.report(new).table.rows] == ["soft", "ours", "new"]


def test_tuning_and_reused_runs_are_repeated(made_up):
    tuning = "--tune=train.learning_rate=0.0001:0.1", "--budget=2"
    trained = made_up.run("--seeds=1", "--grid=decode.beam_size=1,2", *tuning)
    made_up.executor.ran.clear()
    assert main(again(made_up)) == 0 and made_up.executor.ran == trained
    assert_same_table(made_up)


def test_each_row_gets_the_version_of_the_code_that_it_had(sweep, refused):
    sweep.config.write_text(PARTS.format(1, 1))
    sweep.run("--only=first")
    sweep.config.write_text(PARTS.format(2, 2))
    sweep.run("--only=second")
    assert (sweep.copies / "1/mine.py").read_text() == PARTS.format(1, 1)
    assert "conflicting versions" in refused(*again(sweep))
    assert main(again(sweep, "--only=first")) == main(again(sweep, "--only=second")) == 0
    assert_same_table(sweep)

    shutil.rmtree(sweep.path.with_name("again"))
    sweep.config.write_text(PARTS.format(1, 3).replace("def second", "def third"))
    sweep.run("--only=first")
    assert main(again(sweep)) == 0
    assert_same_table(sweep)


def test_only_a_change_makes_another_copy(sweep, tmp_path):
    (plugin := tmp_path / "parts.py").write_text("# Nothing yet.")
    sweep.run(f"--plugin={plugin}")
    before = state(sweep.copies)
    sweep.run(f"--plugin={plugin}")
    assert state(sweep.copies) == before
    plugin.write_text("# Still nothing.")
    sweep.run(f"--plugin={plugin}")
    assert [x["plugins"] for x in commands(sweep)] == [
        ["1/code/mine.py", "2/parts.py"],
        ["1/code/mine.py", "3/parts.py"],
    ]


def test_a_refusal_or_a_dry_run_writes_nothing(sweep, refused):
    assert main(sweep.command("--dry-run")) == 0
    assert "no row matches" in refused(*sweep.command("--only=none"))
    assert not sweep.path.exists()
    sweep.run()
    before = state(sweep.path)
    sweep.config.write_text(f"{CONFIG}# An edit.")
    assert main(sweep.command("--dry-run")) == main(again(sweep, "--dry-run")) == 0
    assert "other settings" in refused(*sweep.command("--config.model.dropout=0.5"))
    assert "with the grid and the tuning" in refused(*again(sweep, "--grid=model.dropout=0,0.1"))
    assert "the row sharp sets it" in refused(
        *again(sweep, "--config.model.attention.normalizer=softmax")
    )
    assert "is a folder" in refused(*again(sweep, source="."))
    assert state(sweep.path) == before and not sweep.path.with_name("again").exists()


def test_no_copy_runs_unless_it_is_named(sweep, refused, tmp_path):
    sweep.run()
    sweep.mark.unlink()
    plan = read_json(sweep.path / "sweep.json")
    plan["published_settings"] = {"options.power": 1.0}
    plan["rows"][1]["config"]["plugin"] = str(sweep.copies / "1/code/mine.py")
    (sweep.path / "sweep.json").write_text(json.dumps(plan))
    for command in "status", "report":
        for place in sweep.path, tmp_path:
            assert main(["sweep", command, str(place)]) == 0
            assert main(["sweep", command, str(place), "--where=options.power=2"]) == 0
    assert "--plugin=FILE" in refused(*again(sweep, source="sweep.json"))
    assert "--plugin=FILE" in refused("translate", sweep.path / "sharp/seed-1")
    assert main(again(sweep, "--only=soft", source="sweep.json")) == 0
    assert not sweep.mark.exists()
    assert main(again(sweep, f"--plugin={sweep.config}", source="sweep.json")) == 0
    assert sweep.mark.exists()


def test_moved_data_and_other_seeds_can_be_given(sweep, tmp_path):
    sweep.run()
    (tmp_path / "moved").mkdir()
    moved = write_corpus(tmp_path / "moved")
    (tmp_path / "train.en").unlink()
    report = jaxmt.sweep(sweep.copies, tmp_path / "again", moved, seeds=[1, 2], only="sharp")
    assert [(row["name"], row["seeds"]) for row in report["rows"]] == [("sharp", [1, 2])]


def test_training_again_on_other_data_is_called_another_experiment(sweep, tmp_path, capsys):
    sweep.run()
    assert main(again(sweep, "--dry-run")) == 0
    assert "original experiment" not in capsys.readouterr().err
    source = tmp_path / "train.en"
    source.write_text("new " + source.read_text())
    assert main(again(sweep)) == 0
    assert "This is not the original experiment: the train data changed" in capsys.readouterr().err


def test_an_unfinished_sweep_resumes_from_its_own_copies(sweep):
    sweep.run("--seeds=1,2")
    shutil.rmtree(sweep.project)
    shutil.rmtree(sweep.path / "sharp/seed-2")
    before = copies_in(sweep.path)
    sweep.executor.ran.clear()
    jaxmt.sweep(sweep.copies, sweep.path)
    assert sweep.executor.ran == ["sharp/seed-2"] and copies_in(sweep.path) == before


def test_large_files_and_those_of_options_are_left_out(sweep, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jaxmt.sweeps.request.MAX_COPY_BYTES", 1000)
    for name, size in ("small.txt", 1), ("large.txt", 1001), ("vectors.txt", 1):
        sweep.config.with_name(name).write_text("x" * size)
    sweep.config.write_text(
        "FILES = [name + '.txt' for name in ('small', 'large')] + ['options.vectors']\n"
        "def own(logits, visible, vectors): return logits\n"
        "def get_config():\n"
        "    return {'options.vectors': '', 'model.attention.normalizer': 'plugin:own'}"
    )
    sweep.run(f"--config.options.vectors={sweep.config.with_name('vectors.txt')}")
    assert copies_in(sweep.path) == {"1/mine.py", "1/small.txt"}
    assert f"keeps no copy of {sweep.config.with_name('large.txt')}" in capsys.readouterr().err
    assert main(again(sweep)) == 2 and "lists large.txt in FILES" in capsys.readouterr().err
    os.symlink(sweep.config.with_name("large.txt"), sweep.copies / "1/large.txt")
    assert main(again(sweep)) == 0


def test_yaml_and_plain_settings_are_kept_too(made_up, tmp_path):
    (path := tmp_path / "table.yaml").write_text("rows: {a: {}, b: {model.input_feeding: no}}")
    jaxmt.sweep(path, made_up.path, made_up.settings)
    jaxmt.sweep(made_up.settings | {"model.dropout": 0.4}, made_up.path)
    first, second = read_json(made_up.path / "sweep.copies/commands.json")["commands"]
    assert (first["config"], first["rows"]) == ("1/table.yaml", ["a", "b"])
    assert (second["config"], second["settings"]["model.dropout"]) == ("", 0.4)
    assert main(again(made_up)) == 0
    assert_same_table(made_up)


def test_damage_to_the_copies_is_named(sweep, refused, capsys):
    sweep.run()
    (sweep.copies / "1/code/base.py").write_text("POWER = 3.0")
    assert main(again(sweep, "--dry-run")) == 0
    assert "base.py has been edited or deleted" in capsys.readouterr().err
    record = sweep.copies / "commands.json"
    record.write_text(record.read_text().replace("1/code/mine.py", "1/../../../rows.py"))
    before = state(sweep.path)
    for command in again(sweep), sweep.command("--seeds=2"):
        assert "is not one of the sweep's copies" in refused(*command)
    assert state(sweep.path) == before and sweep.report()["rows"]
    shutil.rmtree(sweep.copies)
    assert "give its sweep.json as --config" in refused(*again(sweep))


def test_a_kill_while_copying_leaves_no_half_copy(sweep):
    for number in 1, 6, 14:
        shutil.rmtree(sweep.path, ignore_errors=True)
        with failing_at(number, KILL, sweep.copies) as fault:
            main(sweep.command("--only=soft"))
        assert fault.has_struck
        sweep.run("--only=soft")
        assert [x["config"] for x in commands(sweep)] == ["1/code/mine.py"]


def test_the_copies_belong_to_the_sweep(sweep, refused):
    mine = add(sweep.path, "sweep.copies/notes.txt")
    assert "holds sweep.copies, which jaxmt did not write" in refused(*sweep.command())
    assert are_intact(mine)
    shutil.rmtree(sweep.path)
    sweep.run()
    output = f"--store={sweep.copies / '1/code/mine.py'}"
    assert "is part of the sweep" in refused("sweep", "report", sweep.path, output)
    assert "kept for the sweep's own" in refused(
        "sweep", "rename", sweep.path, "soft", "sweep.copies"
    )


def test_a_mirror_carries_them_and_a_report_does_not(sweep, tmp_path):
    sweep.run(mirror := f"--mirror={tmp_path / 'mirror'}")
    sweep.config.write_text(f"{CONFIG}# An edit.")
    sweep.run(mirror)
    before = state(sweep.copies)
    shutil.rmtree(sweep.path)
    assert not sweep.run(mirror) and state(sweep.copies) == before

    sweep.report(f"--store={tmp_path / 'results.json'}")
    for path in tmp_path / "results.json", *sweep.path.glob("report.*"):
        assert not any(x in path.read_text() for x in (str(tmp_path), "mine.py", "softmax(logits"))


@pytest.mark.slow
def test_real_training_gives_the_same_results_again(sweep, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv("MARK_OF_RUNNING", str(sweep.mark))
    sweep.settings["train.steps"] = 6
    sweep.run("--only=sharp")
    shutil.rmtree(sweep.project)
    assert main(again(sweep)) == 0
    old, new = (x / "sharp/seed-1" for x in (sweep.path, sweep.path.with_name("again")))
    assert read_json(old / "result.json")["test"] == read_json(new / "result.json")["test"]
    assert logged(old, "loss") == logged(new, "loss") != {}
