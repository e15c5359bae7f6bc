"""A sweep that format 1 stored. Every release must open it: never make these files anew."""

import json
import shutil
from pathlib import Path

import pytest

import jaxmt
from tests.release.outputs import updates
from tests.release.surface import command, read_json
from tests.release.test_folders import assert_reports

STORED = Path(__file__).with_name("format_1")
RUN = "local_p-general/seed-1"


@pytest.fixture
def sweep(tmp_path):
    return shutil.copytree(STORED / "sweep", tmp_path / "sweep")


@pytest.fixture(scope="module")
def expected():
    return read_json(STORED / "expected.json")


def test_the_run_translates_and_scores_as_it_did(sweep, expected):
    translator = jaxmt.load(sweep / RUN)
    assert translator.translate(expected["sources"]) == expected["translations"]
    scores = translator.score(expected["sources"], expected["translations"])
    assert scores.log_probs == pytest.approx(expected["log_probs"], rel=1e-4)


@pytest.mark.slow
def test_the_run_trains_on_as_it_did(sweep, expected):
    config = read_json(sweep / RUN / "config.json")
    reached = config["train"]["steps"]
    steps = reached + len(expected["next_losses"])
    jaxmt.train(config, sweep / RUN, {"train.steps": steps, "train.log_every": 1})
    losses = [line["loss"] for line in updates(sweep / RUN, reached)]
    assert losses == pytest.approx(expected["next_losses"], rel=1e-4)


def test_the_sweep_reports_all_that_it_did(sweep):
    report = json.loads(command("sweep", "report", sweep, "--json"))
    assert_reports(read_json(STORED / "sweep/report.json"), report)
    trials = json.loads(command("sweep", "status", sweep, "--json"))["trials"]
    assert [trial["status"] for trial in trials] == ["done"]
