"""The simulation of false findings, and the figures that the manual promises from it."""

from pathlib import Path

import pytest

from experiments import false_findings
from experiments.false_findings import Case, measure
from tests.helpers import read_json
from tests.reports.test_findings import TUNED


def test_the_stored_rates_are_within_their_limits():
    cases = read_json(Path(false_findings.__file__).parent / "results/false_findings.json")["cases"]
    assert cases.keys() == false_findings.CASES.keys()
    for case in cases.values():
        assert case["standard_error"] < 0.012
        assert case["seed_deviation"] == pytest.approx(0.4 if case["seeds"] else 0, abs=0.02)
        if case["gap"]:
            assert case["gap_found"] >= 0.9 and case["mean_gap"] == pytest.approx(4, abs=0.1)
        else:
            varies_alike = case["noise"] == 1 and not case["steady_rows"]
            assert case["any_false_finding"] <= (0.07 if varies_alike else 0.15)


@pytest.mark.slow
def test_a_short_simulation_of_todays_code_gives_such_rates():
    template = false_findings.read_template(TUNED)
    assert measure(Case(2, False), 300, *template)["any_false_finding"] <= 0.07
    assert measure(Case(2, False, gap=4), 100, *template)["gap_found"] >= 0.9
    assert measure(Case(2, True, gap=4), 2, *template)["gap_found"] == 1
