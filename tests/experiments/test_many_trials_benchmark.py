"""The benchmark of a large sweep, at a small size. Nothing here asserts a speed."""

import json
import sys

import pytest

from experiments.benchmark import many_trials
from experiments.benchmark.processes import Command, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.mark.slow
def test_the_report_is_of_finished_trials_that_all_differ(tmp_path, monkeypatch):
    def jaxmt(*arguments, cache):
        return Command([sys.executable, "-m", "jaxmt", *arguments], {"JAXMT_CACHE_DIR": str(cache)})

    def watched(command):
        if "report" not in command.line:
            return run(command)
        assert not list(command.line[-1].glob("report*"))
        timing = run(command)
        rows.extend(json.loads((command.line[-1] / "report.json").read_bytes())["rows"])
        return timing

    rows = []
    monkeypatch.setattr(many_trials, "run", watched)
    results = many_trials.measure(tmp_path, {"jaxmt": jaxmt}, trials=40)
    assert results["trials"] == len({x for row in rows for x in row["bleu"]["values"]}) == 40
    assert all(row["versus_baseline"] for row in rows[1:])
    for work in "dry_run", "report":
        assert results[work]["jaxmt"].keys() == {"seconds", "peak_gigabytes"}
