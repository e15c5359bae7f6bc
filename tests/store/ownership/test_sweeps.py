"""Sweeps, reports and figures never delete or replace a user's file."""

import shutil

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.runtime import files
from jaxmt.store.ownership.written import RECORD
from tests.store.ownership.folders import add, are_intact, state
from tests.sweeps.conftest import made_up  # noqa: F401


@pytest.fixture
def sweep(made_up):  # noqa: F811
    return made_up


@pytest.mark.parametrize(
    "name, named",
    [
        *((x, x) for x in ("config.json", "choices.json", ".cancel", ".lock", "slurm/jobs.json")),
        *((x, x) for x in ("report.md", "report.json", "table.tex", "report.figures/loss.png")),
        ("plain/notes.txt", "plain"),
        ("plain", "plain"),
        ("attends/seed-1/log.txt", "attends"),
        ("attends/seed-1/result.json", "attends"),
    ],
)
def test_a_users_folder_is_refused_and_left_as_it_was(sweep, refused, name, named):
    add(sweep.path, name)
    before = state(sweep.path)
    for options in [], ["--dry-run"]:
        assert f"holds {named}, which jaxmt did not write" in refused(*sweep.command(*options))
        assert state(sweep.path) == before


def test_other_files_may_lie_beside_a_sweep(sweep):
    mine = add(sweep.path, "README.md", "slurm/train.sh", "eval/a", "log.txt", "report.pdf")
    assert len(sweep.run("--seeds=1")) == 2
    mine += add(sweep.path, "plain/notes.txt", "table.tex")
    assert len(sweep.run("--seeds=1,2")) == 2 and are_intact(mine)


def test_a_new_row_or_seed_does_not_take_a_users_folder(sweep, refused):
    sweep.run("--seeds=1", "--only=plain")
    add(sweep.path, "attends/notes.txt", "plain/seed-2/result.json", "paper/draft.tex")
    before = state(sweep.path)
    assert "holds attends, which" in refused(*sweep.command("--seeds=1"))
    assert "seed-2 holds result.json" in refused(*sweep.command("--seeds=2", "--only=plain"))
    assert state(sweep.path) == before
    shutil.rmtree(sweep.path / "plain")
    assert "holds paper, which" in refused("sweep", "rename", sweep.path, "plain", "paper")


@pytest.mark.parametrize("name", ["table.tex", "report.md"])
@pytest.mark.parametrize("own_folder", [True, False])
def test_a_report_replaces_no_file_that_the_user_wrote(sweep, tmp_path, refused, name, own_folder):
    sweep.run("--seeds=1")
    folder = sweep.path if own_folder else tmp_path / "paper"
    (mine,) = add(folder, name)
    before = state(folder)
    options = "--columns=bleu", *([] if own_folder else [f"--output={folder}"])
    assert f"{mine} " in refused("sweep", "report", sweep.path, *options)
    with pytest.raises(jaxmt.InputError, match="report.csv .* would be replaced"):
        jaxmt.report(sweep.path).write(output=add(tmp_path / "other", "report.csv")[0].parent)
    assert state(folder) == before
    mine.unlink()
    for _ in "written", "written again":
        sweep.report(*options)
    assert "plain" in mine.read_text()


def test_a_report_without_its_record_is_still_jaxmts(sweep, refused):
    """The record is missing in a folder of an earlier release, and in a copy of FOLDER/*."""
    sweep.run("--seeds=1")
    (sweep.path / RECORD).unlink()
    mine = add(sweep.path, "table.tex")
    sweep.run("--seeds=1,2")
    assert [row["seeds"] for row in sweep.report()["rows"]] == [[1, 2], [1, 2]]
    assert "table.tex is not a file" in refused("sweep", "report", sweep.path, "--columns=bleu")
    assert are_intact(mine)


@pytest.mark.slow
@pytest.mark.pages
def test_only_the_reports_own_pages_and_figures_are_cleared_away(sweep, printed):
    sweep.run("--seeds=1")
    outdated = sweep.path / "report.runs/plain/seed-1.html"
    files.write_text(outdated, "a page that an earlier release drew")
    (sweep.path / RECORD).unlink()
    sweep.report()
    mine = add(sweep.path, "report.figures/agreement.png", "report.runs/mine/seed-1.html")
    printed("sweep", "remove", sweep.path, "plain")
    assert are_intact(mine) and not outdated.parent.exists()


def test_a_file_of_results_is_replaced_only_by_a_later_state_of_it(sweep, tmp_path, refused):
    def train(*options):
        for name in sweep.run(*options):
            if not (path := sweep.path / name / "metrics.jsonl").exists():
                line = {"step": 1, "target_tokens_per_second": next(speeds)}
                files.write_text(path, files.json_text(line) + "\n")

    speeds, stored = iter(range(1, 99)), tmp_path / "results.json.gz"
    train("--seeds=1")
    sweep.report(f"--store={stored}")
    train("--seeds=1,2", "--config.train.steps=200")
    assert main(["sweep", "rename", str(sweep.path), "plain", "renamed"]) == 0
    sweep.report(f"--store={stored}")
    rows = jaxmt.report(stored).data["rows"]
    assert {row["name"]: row["seeds"] for row in rows} == {"renamed": [1, 2], "attends": [1, 2]}

    before, first, sweep.path = stored.read_bytes(), sweep.path, tmp_path / "another"
    train("--seeds=1,2", "--config.train.steps=300")
    assert "of another sweep" in refused("sweep", "report", sweep.path, f"--store={stored}")
    assert "is an input" in refused("sweep", "report", stored, f"--store={stored}")
    with pytest.raises(jaxmt.InputError, match="of another sweep"):
        jaxmt.report(sweep.path).store(stored)
    with pytest.raises(jaxmt.InputError, match="is part of the sweep"):
        jaxmt.report(sweep.path).store(first / "choices.json")
    assert stored.read_bytes() == before


def test_no_output_goes_where_a_sweep_will_write(sweep, trained, refused):
    sweep.run("--seeds=1")
    shutil.rmtree(sweep.path / "plain")
    before = state(sweep.path)
    for name in "plain", "attends/seed-2", "report.figures", "slurm":
        assert "part of the sweep" in refused("export", trained, f"--output={sweep.path / name}")
    for name in "sweep.json", "report.html", "attends/seed-1/log.txt":
        assert "is part of the" in refused("inspect", trained, f"--html={sweep.path / name}")
    checkpoint = sweep.path / "attends/seed-1/checkpoints/7"
    assert "part of the run" in refused("sweep", "report", sweep.path, f"--output={checkpoint}")
    other, output = shutil.copytree(sweep.path, sweep.path.with_name("other")), "report-beam"
    assert "part of the sweep" in refused(
        "sweep", "report", other, f"--output={sweep.path / output}"
    )
    assert state(sweep.path) == before
    assert jaxmt.report(other).write(output=other / output)


def test_figures_replace_only_figures_of_jaxmts(trained, tmp_path, refused):
    mine = add(tmp_path, "loss.png")
    assert "loss.png is not a file that jaxmt" in refused(
        "inspect", trained, f"--figures={tmp_path}"
    )
    assert are_intact(mine) and list(tmp_path.iterdir()) == mine
    with pytest.raises(jaxmt.InputError, match="is part of the run"):
        jaxmt.inspect(trained).save_figures(trained / "checkpoints")
