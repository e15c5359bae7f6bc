"""A sweep never loses a result, and never averages unlike ones silently."""

import json
import shutil
from pathlib import Path

import pytest

from jaxmt.cli.main import main
from jaxmt.runtime import files
from jaxmt.store.results import TrialResult
from jaxmt.store.run_folder import RunFolder
from tests.helpers import flags, plain_config, read_json, started, wait_until, write_pair
from tests.sweeps.made_up import ROWS

PLUGIN = """
from flax import nnx
SCALE = 2
class Mine(nnx.Module):
    def __init__(self, size): pass
    def keys(self, memory): return memory
    def __call__(self, query, keys): return SCALE * (query[:, None] * keys).sum(-1)
def get_config(): return {"model.attention.score": "plugin:Mine"}
"""


def interrupt_at(made_up, name):
    def before(trial):
        if trial.name == name:
            raise KeyboardInterrupt

    made_up.executor.before = before


def figures(made_up):
    return {name: (row["seeds"], row["bleu"]) for name, row in made_up.rows().items()}


def edit(path, **changes):
    files.write_json(path, read_json(path) | changes)


def test_a_table_stands_until_its_replacement_is_complete(made_up, printed):
    made_up.run("--seeds=1,2")
    first = figures(made_up)
    interrupt_at(made_up, "plain/seed-1")
    assert main(made_up.command("--seeds=1,2", "--config.train.steps=100000")) == 130
    assert figures(made_up) == first
    assert made_up.report()["shared_settings"]["train.steps"] == 100
    assert made_up.warnings("outdated") == [
        "These figures are of train.steps=100; those of train.steps=100000 are not complete."
    ]
    assert "done" not in printed("sweep", "status", made_up.path)
    assert made_up.run("--seeds=1,2") == []
    assert figures(made_up) == first and not made_up.warnings("outdated")
    assert printed("sweep", "status", made_up.path).count("done") == 4


def test_seeds_of_two_lengths_are_never_averaged(made_up):
    made_up.run("--seeds=1,2")
    interrupt_at(made_up, "attends/seed-1")
    assert main(made_up.command("--config.train.steps=200")) == 130
    plain, attends = made_up.rows().values()
    assert (plain["seeds"], plain["pending"], plain["settings"]["train.steps"]) == ([1], [2], 200)
    assert (attends["seeds"], attends["settings"]["train.steps"]) == ([1, 2], 100)
    assert made_up.report()["uncontrolled_settings"] == ["train.steps"]
    assert made_up.warnings("outdated")[0].endswith("are left out: 2.")


def test_a_longer_run_that_fails_leaves_the_result(made_up, monkeypatch):
    made_up.run("--only=plain")
    first = figures(made_up)

    def crash(groups, *_):
        groups[0][0].run.write_result(TrialResult.failure("out of memory"))

    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", crash)
    assert main(made_up.command("--only=plain", "--config.train.steps=200")) == 1
    assert figures(made_up) == first
    assert "out of memory" in (made_up.path / "report.md").read_text()


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_waiting_seed_refuses_data_that_has_changed(made_up, refused, split):
    def shuffle(trial):
        for language in ("en", "de") if trial.name == "plain/seed-2" else ():
            path = Path(f"{made_up.settings[f'data.{split}']}.{language}")
            path.write_text("".join(reversed(path.read_text().splitlines(True))))

    made_up.executor.before = shuffle
    assert main(made_up.command("--seeds=1,2", "--only=plain")) == 2
    assert made_up.rows()["plain"]["seeds"] == [1]
    assert f"{split}.de changed since" in refused(*made_up.command("--seeds=2", "--only=plain"))
    assert f"{split} data changed since the row plain" in refused(*made_up.command("--only=att*"))


def test_an_edit_of_a_part_is_refused_and_a_new_part_is_not(made_up, refused):
    made_up.config.write_text(PLUGIN)
    made_up.run()
    made_up.config.write_text("import math\n" + PLUGIN + "RATE = 3\nclass Other(Mine): pass\n")
    assert made_up.run("--seeds=2") == ["default/seed-2"]
    assert not made_up.warnings("mixed_seeds")
    made_up.config.write_text(PLUGIN.replace("SCALE = 2", "SCALE = 3"))
    assert "the code of plugin:Mine changed" in refused(*made_up.command("--seeds=3"))
    assert "the code of plugin:Mine changed" in refused(*made_up.command("--seeds=1,2"))
    made_up.config.write_text(PLUGIN)
    assert made_up.run("--seeds=1,2") == []


@pytest.mark.pages
@pytest.mark.slow
def test_mixed_seeds_are_named_in_every_format(made_up, printed):
    made_up.run("--seeds=1,2", "--only=plain")
    edit(made_up.path / "plain/seed-2/manifest.json", git_commit="abcdef0123")
    assert "trained with different software" in printed("sweep", "report", made_up.path)
    for suffix in "json", "md", "csv", "tex", "html":
        assert "not repeats of one run" in (made_up.path / f"report.{suffix}").read_text()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda x: x.update(git_commit="abcdef0123"), "abcdef0"),
        (lambda x: x.update(source_sha256="0"), "jaxmt's source"),
        (lambda x: x["packages"].update(jax="0.1"), "0.1)"),
    ],
)
def test_seeds_that_differ_in_their_software_are_mixed(made_up, change, named):
    made_up.run("--seeds=1,2")
    assert not made_up.warnings("mixed_seeds")
    manifest = read_json(path := made_up.path / "plain/seed-2/manifest.json")
    change(manifest)
    files.write_json(path, manifest)
    (warning,) = made_up.warnings("mixed_seeds")
    assert warning.startswith("plain: ") and named in warning


def test_seeds_that_differ_in_their_data_are_not_reported(made_up, refused):
    made_up.run("--seeds=1,2")
    manifest = read_json(path := made_up.path / "plain/seed-2/manifest.json")
    manifest["data"]["train"]["sha256"] = ["0", "1"]
    files.write_json(path, manifest)
    assert "row plain differ in the train data" in refused("sweep", "report", made_up.path)


def test_a_sweep_of_other_software_goes_on_with_a_warning(made_up, capsys):
    made_up.run("--only=plain")
    edit(made_up.path / "plain/seed-1/manifest.json", git_commit="abcdef0123")
    capsys.readouterr()
    assert made_up.run() == ["attends/seed-1"]
    assert "began with other software" in capsys.readouterr().err
    assert "abcdef0" in made_up.warnings("mixed_rows")[0]


def test_files_with_one_name_make_two_rows(made_up, tmp_path):
    prefixes = []
    for name, lines in ("small", 30), ("big", 60), ("third", 90):
        (tmp_path / name).mkdir()
        sides = (Path(f"{made_up.settings['data.train']}.{x}") for x in ("en", "de"))
        texts = (side.read_text().splitlines()[:lines] for side in sides)
        prefixes.append(write_pair(tmp_path / name / "train", *texts))
    del made_up.settings["data.train"]
    for grid in prefixes[:2], prefixes[2:], prefixes[:1]:
        made_up.run("--only=plain", f"--grid=data.train={','.join(grid)}")
    names = ["plain,train=small_train", "plain,train=big_train", "plain,train=train"]
    assert list(made_up.rows()) == names
    assert made_up.report()["factors"][0]["levels"] == ["small/train", "big/train", "third/train"]


def test_a_grid_point_that_equals_a_finished_row_reuses_it(made_up, printed):
    made_up.run("--only=plain")
    options = "--only=plain", "--grid=train.learning_rate=0.004,0.002"  # jaxmt chose the first
    found = json.loads(printed(*made_up.command(*options, "--dry-run", "--json")))
    assert [(x["trial"], x["action"]) for x in found["trials"]] == [
        ("plain,learning_rate=0.002/seed-1", "start")
    ]
    assert found["reused"] == [
        {"trial": "plain,learning_rate=0.004/seed-1", "runs": ["plain/seed-1"]}
    ]
    made_up.run(*options)
    assert made_up.rows()["plain,learning_rate=0.004"]["reuses"] == ["plain"]


def test_a_row_that_the_config_renames_keeps_its_runs(made_up, printed):
    made_up.run("--grid=decode.beam_size=1,2")
    first = list(figures(made_up).values())
    made_up.config.write_text(ROWS.replace('"plain"', '"bare"'))
    text = printed(*made_up.command("--grid=decode.beam_size=1,2", "--dry-run"))
    assert "bare,beam_size=1/seed-1: reused from plain,beam_size=1/seed-1" in text
    assert made_up.run("--grid=decode.beam_size=1,2") == []
    assert list(figures(made_up).values()) == first
    assert list(made_up.rows())[:2] == ["bare,beam_size=1", "bare,beam_size=2"]
    manifest = read_json(made_up.path / "bare,beam_size=2/seed-1/manifest.json")
    assert manifest["reuses"] == ["../../bare,beam_size=1/seed-1"]


def test_a_renamed_row_stays_so_though_the_config_has_its_old_name(made_up, printed, refused):
    made_up.run()
    made_up.report("--baseline=attends")
    assert "already has plain" in refused("sweep", "rename", made_up.path, "attends", "plain")
    assert "may hold only" in refused("sweep", "rename", made_up.path, "attends", "../x")
    for old, new in ("attends", "first"), ("first", "second"):
        printed("sweep", "rename", made_up.path, old, new)
    assert made_up.run("--seeds=1,2") == ["plain/seed-2", "second/seed-2"]
    assert made_up.report()["baseline"] == "second"
    made_up.config.write_text(ROWS.replace('"attends"', '"second"'))
    assert made_up.run() == []


def test_names_can_be_passed_on_and_a_grid_point_keeps_its_own(made_up, printed):
    made_up.run("--grid=train.clip_norm=1,2")
    for old, new in ("plain,clip_norm=1.0", "low"), ("plain", "old"), ("attends", "plain"):
        printed("sweep", "rename", made_up.path, old, new)
    assert made_up.run("--grid=train.clip_norm=1,2") == []
    names = ["low", "old,clip_norm=2.0", "plain,clip_norm=1.0", "plain,clip_norm=2.0"]
    assert list(made_up.rows()) == names


@pytest.mark.parametrize("cause", ["seed", "row", "damage"])
def test_a_trial_that_is_made_anew_replaces_its_copy_in_the_mirror(
    made_up, printed, tmp_path, cause
):
    options = [f"--mirror={tmp_path}/mirror", "--seeds=1,2", "--only=plain"]
    made_up.run(*options[:2])
    if cause == "damage":
        (made_up.path / "plain/seed-2/manifest.json").write_text("{")
    else:
        printed("sweep", "remove", made_up.path, "plain" if cause == "row" else "plain/seed-2")
    options += ["--config.train.learning_rate=0.1"] if cause == "row" else []
    assert "plain/seed-2" in made_up.run(*options)
    assert made_up.run(*options) == []
    kept = figures(made_up)
    shutil.rmtree(made_up.path)
    assert made_up.run(*options) == [] and figures(made_up) == kept


def test_a_row_is_not_scored_again_with_members_that_have_moved_on(made_up, monkeypatch):
    options = "--only=plain", "--seeds=1,2", "--grid=decode.beam_size=1,2"
    made_up.run(*options)
    interrupt_at(made_up, "plain,beam_size=1/seed-2")
    assert main(made_up.command(*options, "--config.train.steps=200")) == 130
    scored = []
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", lambda groups, *_: scored.extend(groups))
    main(["sweep", "evaluate", str(made_up.path), "--beam=3"])
    assert [x.name for (x,) in scored if x.reuses] == ["plain,beam_size=2/seed-2"]


def test_epochs_that_the_steps_overrule_are_no_difference(made_up, capsys):
    made_up.run()
    made_up.run("--only=plain", "--config.train.epochs=50")
    assert "train.epochs adds no update" in capsys.readouterr().err
    assert made_up.report()["uncontrolled_settings"] == []


def test_a_sweep_without_its_plan_finds_its_trials_again(made_up):
    options = "--tune=train.learning_rate=0.0001:1", "--budget=4", "--only=plain"
    made_up.run(*options)
    first = figures(made_up)
    (made_up.path / "sweep.json").unlink()
    assert made_up.run(*options) == [] and figures(made_up) == first


def test_a_selection_that_cannot_work_is_not_stored(made_up, refused):
    assert "add it to decode.scores" in refused(*made_up.command("--select=ter"))
    assert len(made_up.run()) == 2


def test_a_row_leaves_once_neither_the_config_nor_the_disk_has_it(made_up):
    made_up.run()
    made_up.config.write_text(ROWS.replace('add("attends", {})', ""))
    made_up.run()
    assert list(made_up.rows()) == ["plain", "attends"]
    shutil.rmtree(made_up.path / "attends")
    made_up.run()
    assert list(made_up.rows()) == ["plain"]


def test_removing_keeps_the_files(made_up, printed, refused):
    made_up.run("--seeds=1,2", "--grid=decode.beam_size=1,2")
    command = "sweep", "remove", made_up.path
    assert "reuses plain,beam_size=1" in refused(*command, "plain,beam_size=1")
    assert "is not a row" in refused(*command, "other")
    assert "would leave no row" in refused(*command, "plain", "attends")
    printed(*command, "plain", "attends/seed-2")
    report = read_json(made_up.path / "report.json")
    assert [(x["group"], x["seeds"], x["pending"]) for x in report["rows"]] == [
        ("attends", [1], [])
    ] * 2
    assert len(list(made_up.path.glob(".removed/*/seed-*/result.json"))) == 6


def test_the_baseline_and_the_selection_are_stored(made_up):
    made_up.run("--grid=train.learning_rate=0.001,0.03", "--select=perplexity")
    assert list(made_up.rows()) == ["plain,learning_rate=0.001", "attends,learning_rate=0.03"]
    made_up.report("--baseline=attends")
    made_up.run("--grid=train.learning_rate=0.001,0.03")
    assert [made_up.report()[x] for x in ("baseline", "selected_by")] == ["attends", "perplexity"]
    made_up.report("--select=none")
    assert len(made_up.rows()) == 4


@pytest.mark.parametrize("name", ["result.json", "manifest.json", "config.json"])
@pytest.mark.parametrize("content", ["{", "[]", '{"status": "done"}', None])
def test_a_damaged_trial_is_named_and_redone(made_up, printed, name, content):
    made_up.run()
    first, path = figures(made_up), made_up.path / "plain/seed-1" / name
    path.write_text(content) if content else path.unlink()
    if content or name != "result.json":
        assert name in printed("sweep", "status", made_up.path)
    assert figures(made_up)["attends"] == first["attends"]
    assert made_up.run() == ["plain/seed-1"]
    assert figures(made_up) == first
    assert (made_up.path / "plain/seed-1.damaged").exists() == (name != "result.json")


def test_a_trial_without_an_intact_checkpoint_starts_again(made_up):
    made_up.run()
    (made_up.path / "plain/seed-1/result.json").unlink()
    (made_up.path / "plain/seed-1/checkpoints/100/progress/metadata").write_text("")
    assert made_up.run("--seeds=1,2")[0] == "plain/seed-1"
    assert (made_up.path / "plain/seed-1.damaged/checkpoints/100").exists()


def test_the_dry_run_says_what_would_happen_to_each_trial(made_up, printed):
    made_up.run("--seeds=1,2", "--only=plain")
    (made_up.path / "plain/seed-2/result.json").unlink()
    text = printed(*made_up.command("--seeds=1,2", "--dry-run"))
    lines = {line.split()[0]: line for line in text.splitlines()}
    assert "resume from step 100" in lines["plain/seed-2"] and "start" in lines["attends/seed-1"]
    assert lines["plain/seed-1:"].endswith("reused")
    text = printed(*made_up.command("--only=plain", "--config.decode.beam_size=2", "--dry-run"))
    assert "be scored again" in text


@pytest.mark.slow
def test_a_trial_whose_folder_is_deleted_while_it_runs_is_redone(tiny, tmp_path):
    settings = flags(tiny | {"train.steps": 600, "train.log_every": 5})
    options = plain_config(tmp_path), f"--workdir={tmp_path / 'work'}", "--seeds=1,2", *settings
    run = tmp_path / "work/default/seed-1"
    with started("sweep", "run", *options) as sweep:
        wait_until(lambda: RunFolder(run).metrics(), sweep)
        run.rename(tmp_path / "gone")
        errors = sweep.communicate()[1]
    assert sweep.returncode == 0, errors
    assert "default/seed-1: failed: its folder was deleted while it ran" in errors
    assert read_json(tmp_path / "work/report.json")["rows"][0]["seeds"] == [1, 2]


def write_rows(made_up, **rows):
    lines = (f"    add({name!r}, {overrides!r})" for name, overrides in rows.items())
    made_up.config.write_text("\n".join(["get_config = dict", "def sweep(add):", *lines]))


def copy_trial(made_up, source, target):
    shutil.rmtree(made_up.path / target, ignore_errors=True)
    shutil.copytree(made_up.path / source, made_up.path / target)


def test_rows_that_the_config_renames_keep_their_own_runs(made_up):
    write_rows(made_up, a={"train.accumulate": 1}, b={"train.accumulate": 2}, c={})
    made_up.run()
    write_rows(made_up, two={"train.accumulate": 2}, one={"train.accumulate": 1}, three={})
    assert made_up.run("--config.train.log_every=7") == []
    runs = {name: RunFolder(made_up.path / name / "seed-1") for name in made_up.rows()}
    assert {x: run.config().train.accumulate for x, run in runs.items()} == {
        "one": 1,
        "two": 2,
        "three": 1,
    }


def test_a_name_that_stands_for_another_row_of_the_config_is_refused(made_up, printed, refused):
    rename = "sweep", "rename", made_up.path
    made_up.run("--only=plain")
    assert "already has attends" in refused(*rename, "plain", "attends")
    made_up.run()
    printed(*rename, "plain", "x")
    printed("sweep", "remove", made_up.path, "x")
    assert "already has x" in refused(*rename, "attends", "x")
    write_rows(made_up, attends={})
    made_up.run()
    printed(*rename, "attends", "x")
    assert made_up.run("--only=x", "--seeds=1,2") == ["x/seed-2"]


@pytest.mark.parametrize(("source", "target"), ["ab", "ba"])
def test_rows_that_differ_in_a_free_setting_are_not_mixed_by_a_copy(made_up, source, target):
    write_rows(made_up, a={}, b={"train.accumulate": 2})
    made_up.run("--seeds=1,2")
    copy_trial(made_up, f"{source}/seed-2", f"{target}/seed-2")
    (failure,) = made_up.rows()[target]["failures"]
    assert failure["status"] == "excluded" and "train.accumulate" in failure["reason"]


def test_a_row_may_change_a_free_setting_that_it_states(made_up):
    write_rows(made_up, a={"train.accumulate": 1}, b={"train.clip_norm": 3})
    made_up.run()
    write_rows(made_up, a={"train.accumulate": 2}, b={"train.clip_norm": 3})
    made_up.run("--seeds=1,2")
    assert made_up.rows()["a"]["seeds"] == [1, 2]


@pytest.mark.parametrize("source", ["b/seed-3", "a/seed-1"])
def test_a_row_is_not_evaluated_with_a_member_that_was_copied_in(made_up, monkeypatch, source):
    write_rows(made_up, a={}, b={"train.clip_norm": 3}, wide={"decode.beam_size": 7})
    made_up.run("--seeds=1,2,3")
    copy_trial(made_up, source, "a/seed-3")
    scored = []
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", lambda groups, *_: scored.extend(groups))
    main(["sweep", "evaluate", str(made_up.path), "--beam=3"])
    assert [x.name for (x,) in scored if x.reuses] == ["wide/seed-1", "wide/seed-2"]


def test_a_divergence_is_not_charged_to_other_settings(made_up):
    made_up.run("--only=plain", "--seeds=1,2", "--config.train.learning_rate=100")
    assert made_up.rows()["plain"]["failed"] == [1, 2]
    for path in list(made_up.path.glob("*/*/checkpoints")):
        shutil.rmtree(path)
    made_up.run("--only=plain", "--config.train.learning_rate=0.01")
    row = made_up.rows()["plain"]
    assert (row["seeds"], row["failed"], row["pending"]) == ([1], [], [2])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", lambda x: x["model"].update(cell="mgu")),
        ("manifest.json", lambda x: x.pop("devices")),
        ("manifest.json", lambda x: x["data"].pop("train")),
    ],
)
def test_what_a_report_calls_damaged_is_redone(made_up, name, change):
    made_up.run()
    change(content := read_json(path := made_up.path / "plain/seed-1" / name))
    files.write_json(path, content)
    assert name in made_up.rows()["plain"]["failures"][0]["reason"]
    assert made_up.run() == ["plain/seed-1"]


def test_a_trial_of_a_later_format_is_refused_and_stays(made_up, refused):
    made_up.run()
    edit(made_up.path / "plain/seed-1/manifest.json", format_version=99)
    assert "upgrade jaxmt" in refused(*made_up.command())


def test_the_sweeps_own_files_are_checked_as_they_are_read(made_up, refused):
    made_up.run()
    files.write_json(made_up.path / "choices.json", {"layout": None})
    plan = read_json(path := made_up.path / "sweep.json")
    del plan["rows"][0]["config"]["model.cell"]
    files.write_json(path, plan)
    assert made_up.rows()["plain"]["seeds"] == [1] and made_up.run() == []
    files.write_json(made_up.path / "choices.json", {"layout": 3})
    assert "so delete it" in refused(*made_up.command())
    plan["rows"][0]["config"]["model.cell"] = "mgu"
    files.write_json(path, plan)
    assert "sweep.json: model.cell must be" in refused("sweep", "report", made_up.path)


def test_a_file_of_results_does_not_say_where_the_dictionary_is(made_up, tmp_path):
    (tmp_path / "words.txt").write_text("cats\tCATS\n")
    made_up.run("--only=attends", f"--config.decode.dictionary={tmp_path}/words.txt")
    path = made_up.path / "attends/seed-1/result.json"
    edit(path, picked_with=read_json(path)["decode"])
    made_up.report(f"--store={tmp_path}/results.json")
    assert str(tmp_path) not in (tmp_path / "results.json").read_text()


@pytest.mark.parametrize("lost", ["plain/seed-2", "plain"])
def test_a_mirror_gives_back_what_was_lost_and_left_the_plan(made_up, tmp_path, lost):
    mirror = f"--mirror={tmp_path}/mirror"
    made_up.run(mirror, "--seeds=1,2")
    shutil.rmtree(made_up.path / lost)
    if lost == "plain":
        write_rows(made_up, attends={})
    made_up.run("--seeds=1")
    assert made_up.run(mirror, "--seeds=1") == []
    shutil.rmtree(made_up.path)
    made_up.config.write_text(ROWS)
    assert made_up.run(mirror, "--seeds=1") == []
    assert made_up.run(mirror, "--seeds=1,2") == []
    assert made_up.rows()["plain"]["seeds"] == [1, 2]


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_renamed_row_is_recognised_by_the_content_of_its_files(made_up, tmp_path, is_changed):
    write_rows(made_up, old={})
    made_up.run()
    (tmp_path / "moved").mkdir()
    prefix = Path(made_up.settings["data.train"])
    sides = (Path(f"{prefix}.{x}").read_text().splitlines()[is_changed:] for x in ("en", "de"))
    made_up.settings["data.train"] = write_pair(tmp_path / "moved" / prefix.name, *sides)
    write_rows(made_up, new={})
    assert made_up.run() == (["new/seed-1"] if is_changed else [])


@pytest.mark.parametrize("seed", [2, 3])
def test_a_seed_that_was_copied_in_can_be_removed_as_the_refusal_says(
    made_up, printed, refused, seed
):
    write_rows(made_up, a={}, b={"train.clip_norm": 3})
    made_up.run("--only=a", "--seeds=1,2")
    made_up.run("--only=b", "--seeds=2,3")
    copy_trial(made_up, f"b/seed-{seed}", f"a/seed-{seed}")
    line = refused(*made_up.command("--only=a", "--seeds=1,2,3"))
    assert f"`jaxmt sweep remove {made_up.path} a/seed-{seed}`" in line
    printed("sweep", "remove", made_up.path, f"a/seed-{seed}")
    assert f"a/seed-{seed}" in made_up.run("--only=a", "--seeds=1,2,3")
