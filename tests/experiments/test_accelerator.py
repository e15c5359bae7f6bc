"""The accelerator check, with tiny models on a CPU. Nothing here asserts a speed."""

import argparse
import os
import shlex
import subprocess
import sys
import zipfile
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

import numpy as np
import packaging
import psutil
import pytest

import jaxmt
from experiments.accelerator import needs, pack, speed, turns
from experiments.accelerator.check import CHECKS, Check, _perform, main, parse
from experiments.accelerator.learning import check_data
from experiments.accelerator.part import Machine, Part
from experiments.accelerator.split import split
from experiments.accelerator.turns import Program, time_in_turns
from experiments.benchmark.processes import TimedCommand
from experiments.curves import curves
from jaxmt.data.corpora import catalog
from jaxmt.store.run_folder import RunFolder
from tests.experiments.peer import has_torch
from tests.helpers import read_json, write_pair

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the check needs Linux")


needs_corpora = pytest.mark.skipif(not os.environ.get("JAXMT_DATA_DIR"), reason="needs the corpora")


@pytest.fixture(autouse=True)
def without_unused_packages(tmp_path_factory, monkeypatch):
    """The check's processes cannot import what its list of needs leaves out."""
    folder = tmp_path_factory.mktemp("unused")
    for module in needs.UNUSED.values():
        (folder / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def tiny_check(name, folder, *options):
    code = main([f"--output={folder}", "--tiny", "--minutes=20", f"--parts={name}", *options])
    figures = read_json(folder / f"{name}.json")
    assert (code, figures["status"], figures["failures"]) == (0, "done", {})
    assert figures["tiny"] and figures["machine"]["device"]
    assert figures["machine"]["packages"]["jax"]
    assert str(folder.parent.parent) not in (folder / f"{name}.json").read_text()
    return figures


@pytest.mark.slow
def test_speed_measures_every_way(tmp_path):
    figures = tiny_check("speed", tmp_path)
    ways, peers = figures["w1"]["ways"], {"pytorch-auto", "pytorch-bfloat16"}
    assert ways.keys() == speed.WAYS.keys() | speed.CANDIDATES.keys()
    assert {k for k, x in ways.items() if "unmeasured" in x} == (set() if has_torch() else peers)
    assert ways["translation"]["sentences_per_second"]["count"] == speed.TURNS
    for key in "auto-together", *speed.CANDIDATES:  # each is the same model on the same batches
        assert ways[key]["losses"] == pytest.approx(ways["auto"]["losses"], rel=1e-2)
    if has_torch():  # its bfloat16 copy follows the float32 weights
        exact, rounded = (ways[f"pytorch-{x}"]["losses"] for x in ("auto", "bfloat16"))
        assert rounded == pytest.approx(exact, abs=0.02) and exact[-1] < exact[0] - 0.05
    for model in "w1", "4x1000":
        assert figures[model]["synthetic"]
        assert ("to_pytorch" in figures[model]["ratios"]) == has_torch()


@pytest.mark.slow
def test_a_sweep_is_killed_and_resumed(tmp_path):
    figures = tiny_check("sweep", tmp_path)
    assert figures["killed_at"] and all(0 < step < 1500 for step in figures["killed_at"].values())
    assert figures["bleu"].keys() == {"local_p-dot", "local_p-general"}


@pytest.mark.slow
@needs_corpora
def test_iwslt_stores_results_that_can_be_joined(tmp_path):
    figures = tiny_check("iwslt", tmp_path)
    stored = jaxmt.report(tmp_path / "iwslt.results.json.gz").data
    for report in figures["report"], stored:
        assert [row["name"] for row in report["rows"]] == ["global-general", "local_p-dot"]


@pytest.mark.slow
def test_the_table_is_trained_and_stored(tmp_path):
    figures = tiny_check("table", tmp_path)
    assert [trial["status"] for trial in figures["trials"]] == ["done", "done"]
    assert figures["report"]["rows"][0]["seeds"] == [1, 2]


@pytest.mark.slow
def test_learning_trains_on_the_given_files(tmp_path):
    for name in "train", "dev":
        end = {"train": "", "dev": " cat"}[name], {"train": "", "dev": " Katze"}[name]
        sources = [f"A well-known cat{end[0]}.", f"Hi{end[0]}!"]
        write_pair(tmp_path / name, sources * 9, [f"Eine Katze{end[1]}.", f"Ho{end[1]}!"] * 9)
    runs = tiny_check("learning", tmp_path / "out", f"--data={tmp_path}")["runs"]
    assert len(runs) == 3
    for run in runs.values():
        assert [line["step"] for line in run["dev"]] == [2, 4]
        assert (run["data"]["train"]["lines"], run["changes"]["data.train"]) == (18, "train")


@pytest.mark.slow
def test_recovery_kills_a_run_and_counts_the_tests(tmp_path):
    figures = tiny_check("recovery", tmp_path)
    assert all(figures["kills"]["deterministic"]["identical"].values())
    assert figures["tests"]["passed"] == figures["tests"]["collected"] > 0


@pytest.mark.slow
def test_zaremba_tries_each_remedy(tmp_path):
    runs = tiny_check("zaremba", tmp_path)["runs"]
    losses = {name: run["training"]["loss"] for name, run in runs.items()}
    assert len(losses) == 6 and losses["float32"] == losses["seed-1"]
    assert losses["seed-1"] not in (losses["warm-up"], losses["seed-2"], losses["seed-3"])


def test_missing_packages_are_named_before_anything_imports_them():
    assert needs.missing() == needs.unsupported() == []
    site = Path(packaging.__file__).parents[1]
    # Only `packaging` can be imported, and only it and filelock seem to be installed.
    script = f"""
import runpy, sys
sys.path.append({str(site)!r})
import packaging.requirements
sys.path.pop()
from experiments.accelerator import needs
needs._version = {{"packaging": "26", "filelock": "3.1"}}.get
runpy.run_module("experiments.accelerator", run_name="__main__")
"""
    ended = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 2 and "msgspec" in line and "filelock" not in line
    assert "tensorboard" not in line.lower() and "tensorflow" not in line


def test_an_unsupported_version_is_named(monkeypatch):
    monkeypatch.setattr(needs, "_version", {"filelock": "3.1", "numpy": "2.5"}.get)
    assert needs.unsupported() == ["filelock 3.1 (not >=4.7)"]


def test_the_packed_wheels_are_the_small_ones_with_their_dependencies():
    names = {pin.partition("==")[0] for pin in pack.wheels_to_pack("3.12")}
    assert {"ml-collections", "sacremoses", "babel", "sentencex", "pytest", "pluggy"} <= names
    assert names.isdisjoint({"jax", "jaxlib", "numpy", "scipy", "tensorstore", *needs.UNUSED})


@needs_corpora
@pytest.mark.slow
def test_a_pack_has_the_corpora_under_the_names_that_are_looked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "_download_wheels", lambda *_: None)
    for name in "train", "dev":
        write_pair(tmp_path / name, ["A cat."], ["Eine Katze."])
    pack.pack(folder := tmp_path / "my pack", "3.12", tmp_path)
    monkeypatch.setenv("JAXMT_DATA_DIR", str(folder / "corpora"))
    assert folder in catalog.iwslt_path("train", "vi").parents
    assert folder in catalog.multi30k_path("dev", "de").parents
    assert folder in catalog.ptb_path("test").parents
    lines = [shlex.split(line) for line in pack.commands(folder)]
    assert [parse(words[2:]).parts for words in lines] == [[number] for number in CHECKS]
    assert all(Path(words[1]).is_file() for words in lines)
    check_data(folder / "data")
    with pytest.raises(jaxmt.InputError, match="name a new folder"):
        pack.pack(folder, "3.12", None)


def make_part(folder, seconds=600, why_no_pytorch="", has_bfloat16=True):
    machine = Machine(
        platform="cpu",
        cores=2,
        device_gigabytes=0,
        is_nvidia=False,
        has_bfloat16=has_bfloat16,
        why_no_pytorch=why_no_pytorch,
        description={},
    )
    given = argparse.Namespace(tiny=False, at_once=None, data=None)
    return Part(folder / "part.json", folder, seconds, machine, given)


def test_the_time_limit_ends_a_parts_processes_and_keeps_its_figures(tmp_path):
    def measure(part):
        code = "import os, time; print(os.getpid()); time.sleep(600)"
        commands = {"slow": part.python("-c", code)}

        def observe():
            if pid := part.log("slow").read_text():
                part.figures["pid"], part.seconds = int(pid), lambda: 601

        part.conclude(commands, part.run(commands, 1, observe))

    assert _perform(Check("slow", measure), make_part(tmp_path)) == "out of time"
    assert not psutil.pid_exists(read_json(tmp_path / "part.json")["pid"])


def test_a_program_that_never_reports_is_ended_by_the_time_limit(tmp_path):
    def measure(part):
        silent = TimedCommand(part.python("-c", "import time; time.sleep(600)"), "turn", len)
        time_in_turns(part, {"silent": Program(silent, 1)}, 1, print)

    assert _perform(Check("slow", measure), make_part(tmp_path, 0.1)) == "out of time"


def test_a_program_that_is_slow_to_warm_up_does_not_cost_the_others_their_turns(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(turns, "wait", lambda futures, _: wait(futures, None, FIRST_COMPLETED))

    def measure(part):
        codes = {"hung": "import time; time.sleep(600)", "good": "while 1: print('turn')"}
        programs = {
            name: Program(TimedCommand(part.python("-c", code), "^turn", lambda _: 7), 1)
            for name, code in codes.items()
        }
        time_in_turns(part, programs, 2, part.figures.__setitem__)

    assert _perform(Check("mixed", measure), make_part(tmp_path)) == "out of time"
    assert read_json(tmp_path / "part.json")["good"]["tokens_per_second"]["count"] == 2


def test_a_program_that_fails_is_named_without_its_folder_and_the_others_are_timed(tmp_path):
    def measure(part):
        codes = {"bad": f"open('{tmp_path}/gone.txt')", "good": "while 1: print('turn')"}
        programs = {
            name: Program(TimedCommand(part.python("-c", code), "^turn", lambda _: 7), 1)
            for name, code in codes.items()
        }
        time_in_turns(part, programs, 2, part.figures.__setitem__)

    assert _perform(Check("mixed", measure), make_part(tmp_path)) == "failed"
    figures = read_json(tmp_path / "part.json")
    assert "No such file or directory: 'gone.txt'" in figures["failures"]["bad"]
    assert figures["good"]["tokens_per_second"]["count"] == 2 and "bad" not in figures


def test_what_cannot_be_measured_is_recorded_as_such(tmp_path):
    part = make_part(tmp_path, why_no_pytorch="PyTorch is not installed", has_bfloat16=False)
    part.figures["w1"] = {"ways": {}}
    ways = speed.WAYS | speed.CANDIDATES
    speed._time_ways(
        part, "w1", None, {k: ways[k] for k in ("pytorch-auto", "bfloat16", "cudnn_lstm")}
    )
    assert [way["unmeasured"] for way in part.figures["w1"]["ways"].values()] == [
        "PyTorch is not installed",
        "the device has no bfloat16",
        "it needs an NVIDIA GPU",
    ]
    assert _perform(CHECKS["3"], part) == "skipped"


def test_ratios_are_to_pytorchs_faster_way():
    given = {"auto": 30, "bfloat16": 60, "pytorch-auto": 20, "pytorch-bfloat16": 10}
    ways = {k: {"tokens_per_second": {}, "overall_tokens_per_second": x} for k, x in given.items()}
    assert speed.ratios(ways | {"unroll-1": {"unmeasured": "no time"}}) == {
        "to_pytorch": {"auto": 1.5, "bfloat16": 3},
        "to_auto": {"auto": 1, "bfloat16": 2},
    }


@pytest.mark.slow
def test_the_unigram_perplexity_is_the_one_worked_by_hand(tiny, tmp_path):
    train = write_pair(tmp_path / "train", ["a", "a", "a"], ["X Y", "X Y X Z", ""])
    dev = write_pair(tmp_path / "dev", ["a"], ["X Q"])
    settings = {"data.train": train, "data.dev": dev, "train.steps": 1, "train.evaluate": False}
    jaxmt.train(tiny, tmp_path / "run", settings)
    # Three X, two Y, one unknown and two ends; and one more of each of six ids.
    expected = np.prod([4 / 14, 2 / 14, 3 / 14]) ** (-1 / 3)
    figures = curves(RunFolder(tmp_path / "run"), "luong")
    assert figures["unigram_dev_perplexity"] == pytest.approx(expected)


def test_a_table_is_split_so_that_no_english_sentence_is_on_both_sides(tmp_path):
    rows = [f"{word} {n}{end}\tNr. {n}\tCC BY" for n in range(600) for word, end in ("A.", "a!")]
    with zipfile.ZipFile(tmp_path / "pairs.zip", "w") as archive:
        archive.writestr("_about.txt", "no table")
        archive.writestr("deu.txt", "\ufeff" + "\r\n".join(["", *rows]))
    counts = split(tmp_path / "pairs.zip", tmp_path / "new")
    train, dev = ((tmp_path / "new" / f"{x}.de").read_text().splitlines() for x in ("train", "dev"))
    assert counts == {"train": len(train), "dev": len(dev)} and len(train) + len(dev) == 1200
    assert dev and not set(train) & set(dev) and train[0] == "Nr. 0"
    with pytest.raises(jaxmt.InputError, match="name a new folder"):
        split(tmp_path / "pairs.zip", tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.txt", "Hi.\tHallo!\nGo.\n", "line 2: expected English, a tab"),
        ("bad.txt", "Hi.\tHallo!\nGo.\t \n", "line 2: expected English, a tab"),
        ("bad.txt", "Hi.\tHallo!\n", "too few pairs"),
        ("bad.txt", "".join(f"{n}\tHi.\t7\tHallo!\n" for n in range(900)), "has numbers"),
        ("bad.txt", "".join(f'"No. {n}"\t"Nr."\n' for n in range(900)), "in quotes"),
        ("bad.zip", "PK cut short", "not a whole zip"),
    ],
    ids=["one cell", "empty cell", "few", "numbered", "quoted", "cut"],
)
def test_a_table_that_cannot_be_split_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(jaxmt.InputError, match=message):
        split(tmp_path / name, tmp_path / "new")
    assert not (tmp_path / "new").exists()
