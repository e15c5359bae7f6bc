"""The benchmark's own code. No test here asserts a speed."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

from experiments.benchmark import __main__ as benchmark
from experiments.benchmark.processes import Command, TimedCommand, in_turns, race, run
from experiments.benchmark.targets import verdicts
from experiments.benchmark.workload import EarlierVersion, Workload
from jaxmt.tasks.translation.network import TranslationNetwork
from tests.helpers import read_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def python(code):
    return Command([sys.executable, "-u", "-c", code])


def test_the_warm_up_is_left_out_and_each_line_ends_one_turn():
    seen = []
    counter = TimedCommand(
        python("for n in range(5): print('noise'); print('turn', n)"),
        r"turn (\d)",
        lambda line: seen.append(int(line[1])) or 1,
    )
    results = in_turns({"a": counter, "b": counter}, warm_up=2, turns=3)
    assert seen == [2, 2, 3, 3, 4, 4]
    assert results["b"]["tokens_per_second"]["count"] == 3


def test_a_program_that_fails_or_ends_early_stops_the_benchmark_with_its_output():
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        run(python("1 / 0"))
    with pytest.raises(SystemExit, match="turn 0"):
        in_turns({"a": TimedCommand(python("print('turn', 0)"), "turn", lambda _: 1)}, 1, 1)


def test_a_race_compares_medians_and_a_target_is_judged_only_if_it_was_measured():
    ours, theirs = iter([(1, 0.1), (2, 0.3), (9, 0.2)]), iter([(1, 1), (1, 1), (5, 1)])
    figures = race({"jaxmt": ours.__next__, "peer": theirs.__next__}, 3)
    assert figures["ratios"] == {"peer": 0.5} and figures["jaxmt"]["peak_gigabytes"] == 0.3
    results = {"search": figures, "trials": {"ratios": {"peer": 1.5}}, "table": {"ratios": {}}}
    assert [x["met"] for x in verdicts(results).values()] == [False, True]


@pytest.mark.slow
def test_an_earlier_commit_is_named_and_no_target_is_judged_by_it(tmp_path, monkeypatch):
    git = "git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message=a"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(
        benchmark.Benchmark, "table", lambda x: {"beside": list(map(str, x.earlier))}
    )
    benchmark.main([f"--earlier={tmp_path}", "--parts=table", f"--output={tmp_path}/found.json"])
    found = read_json(tmp_path / "found.json")
    assert found["table"] == {"beside": [sys.executable, str(tmp_path.resolve())]}
    assert found["setting"]["release"][:7] == commit[:7] and "targets" not in found


def test_an_earlier_checkout_runs_its_own_code_whatever_the_python_path(tmp_path, monkeypatch):
    (tmp_path / "jaxmt").mkdir()
    (tmp_path / "jaxmt/__init__.py").touch()
    (tmp_path / "jaxmt/__main__.py").write_text("raise SystemExit('the earlier code')")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    workload = Workload("luong:w1", {}, tmp_path, 1, 1, EarlierVersion(sys.executable, tmp_path))
    with pytest.raises(SystemExit, match="the earlier code"):
        run(workload.jaxmt("--help"))


@pytest.mark.slow
def test_jaxmts_turns_and_flops_are_counted_from_the_real_model(tiny, tmp_path):
    workload = Workload("luong:w1", tiny | {"train.batch_size": 203}, tmp_path, updates=2, turns=1)
    sides = [Path(f"{tiny['data.train']}.{code}").read_text().split() for code in ("en", "de")]
    sources, targets = len(sides[0]), len(sides[1]) + 203

    training, seen = workload.training({}), []
    watched = TimedCommand(training.command, training.turn_pattern, lambda x: seen.append(x) or 1)
    in_turns({"jaxmt": watched}, warm_up=3, turns=1)
    assert [training.count_work(line) for line in seen] == [2 * targets]

    def matrices(*parts):
        return sum(x.size for x in jax.tree.leaves(parts) if x.ndim == 2)

    shapes = TranslationNetwork(workload.config, workload.tokenizers).weight_shapes
    keys = shapes["decoder"].pop("attention")
    multiplications = sources * matrices(shapes["encoder"], keys)
    multiplications += targets * matrices(shapes["decoder"], shapes["output"])
    multiplications += sum(2 * 32 * len(s) * (len(t) + 1) for s, t in workload.pairs)
    assert workload.flops_per_target_token() == pytest.approx(6 * multiplications / targets)
