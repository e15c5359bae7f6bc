"""An output may replace a file, unless that is an input or part of a run, an export or a sweep."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

import jaxmt
from jaxmt.cli.main import build_parser, parse
from jaxmt.cli.streams import OUTPUTS, check_outputs
from jaxmt.runtime import files
from tests.cli.test_paths import commands, words_for
from tests.helpers import read_json, started
from tests.store.ownership.folders import add, are_intact, state


@pytest.fixture
def run(trained, tmp_path):
    """A copy whose data files are copies too, so that a failure here harms no other test."""
    run = shutil.copytree(trained, tmp_path / "run")
    config = read_json(run / "config.json")
    data = shutil.copytree(Path(config["data"]["train"]).parent, tmp_path / "data")
    config["data"] |= {split: str(data / split) for split in ("train", "dev", "test")}
    files.write_json(run / "config.json", config)
    return run


def check(*words):
    check_outputs(parse(list(map(str, words))))


def test_no_output_of_any_command_may_be_any_of_its_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (mine,), tried = add(tmp_path, "x"), set()
    for parser in commands(build_parser()):
        paths = [x for x in parser._actions if x.type is Path and x.dest != "figures"]
        command = parser.get_default("command")
        for output in (x for x in paths if x.dest in OUTPUTS):
            for given in (x for x in paths if x.dest not in OUTPUTS):
                if command in ("sweep report", "evaluate") and output.dest == "output":  # a folder
                    continue
                chosen = [x for x in parser._actions if x.required or x in (given, output)]
                words = [
                    words_for(x) if x in (given, output) else words_for(x).replace("~/x", "~/y")
                    for x in chosen
                ]
                with pytest.raises(jaxmt.InputError, match=f"overwrite {mine}, which is an input"):
                    check(*command.split(), *words)
                tried.add(given.dest)
    assert tried >= {"input", "prefix", "dictionary", "plugin", "dev_ref", "weights", "runs"}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_an_input_is_the_input(run, tmp_path, refused, link):
    mine = add(tmp_path, "in")
    link(tmp_path / "in", tmp_path / "link")
    for one, other in ("in", "link"), ("link", "in"):
        line = f"--input={tmp_path / one}", f"--output={tmp_path / other}"
        assert "is an input" in refused("translate", run, *line)
    assert are_intact([*mine, tmp_path / "link"])


def test_two_outputs_cannot_be_one_file(refused):
    line = "rerank", "run", "--source=a", "--nbest=b", "--output=c", "--save-weights=./c"
    assert "two outputs" in refused(*line)


@pytest.mark.slow
def test_the_output_cannot_be_what_the_shell_gives_as_input(run, tmp_path):
    mine = add(tmp_path, "in")
    redirect = f"import os; os.dup2(os.open({str(mine[0])!r}, os.O_RDONLY), 0); "
    with started("translate", run, f"--output={mine[0]}", prelude=redirect) as process:
        assert "is an input" in process.communicate()[1]
    assert are_intact(mine)


def test_no_file_of_any_run_or_export_is_an_output(run, trained, tmp_path, refused):
    jaxmt.export(run, tmp_path / "export")
    (tmp_path / "link").symlink_to(run / "tokenizers")
    later = "trained_on.npz", "eval/beam/test.txt", "holdout/test.de", "checkpoints/5"
    found = [x for folder in (run, tmp_path / "export") for x in folder.rglob("[!.]*")]
    before = state(tmp_path)
    for path in *found, *(run / name for name in later), tmp_path / "link/target.json":
        assert "is part of the" in refused("translate", trained, f"--output={path}"), path
    assert "part of the run" in refused("translate", run, f"--output={run}/tokenizers/target.json")
    assert "part of the run" in refused("export", run, f"--output={run}/checkpoints/100")
    with pytest.raises(jaxmt.InputError, match="part of the run"):
        jaxmt.average(run, run / "checkpoints/100")
    assert len(found) > 30 and state(tmp_path) == before


def test_nor_is_a_mirrors_file_or_that_of_another_librarys_model(run, tmp_path, refused):
    model = add(tmp_path / "model", "model.bin", "config.json", "target_vocabulary.json")
    for path in *model, *add(tmp_path, "jaxmt-mirror/index.json"):
        assert "is part of the" in refused("translate", run, f"--output={path}")


def test_nor_is_the_runs_data(run, tmp_path, refused, monkeypatch):
    data = tmp_path / "data"
    add(data, "test.de.2", "test.links")
    (data / "dev.en.gz").write_bytes(gzip.compress((data / "dev.en").read_bytes()))
    assert len(list(data.iterdir())) == 9
    for path in data.iterdir():
        assert f"is a file of {run}" in refused("translate", run, f"--output={path}")
    moved = data.rename(tmp_path / "moved")
    assert "is a file of" in refused("inspect", run, f"--html={moved}/test.de")
    monkeypatch.setenv("JAXMT_DATA_DIR", str(moved))
    named = (moved / "dev.en.gz").rename(moved / "val.en.gz")
    assert "is a file of" in refused("translate", run, f"--output={named}")


def test_any_other_file_may_be_an_output_again_and_again(run, tmp_path):
    """Even one beside the data or in the run, and even if it equals the reference."""
    reference = (tmp_path / "data/test.de").read_bytes()
    beside = "data/test.hyp", "data/test.de.out", "data/test.hyp.de", "out/test.txt", "config.json"
    inside = "run/test.de", "run/eval/mine.txt", "run/holdout/test.hyp", "run/page.html"
    for path in (tmp_path / name for name in (*beside, *inside)):
        files.write_bytes(path, reference if path.name != "test.de" else b"ANOTHER\n")
        check("translate", run, f"--input={tmp_path}/data/test.en", f"--output={path}")
    for seed in 1, 2:
        assert jaxmt.export(run, tmp_path / f"exports/row/seed-{seed}")
    assert jaxmt.export(run, run / "export")
