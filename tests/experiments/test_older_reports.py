import json

import pytest

from experiments.older_reports import REPORTS, RESULTS, compare_pairs


@pytest.mark.parametrize("name", REPORTS)
def test_the_stored_tests_are_those_of_todays_model(name):
    stored = json.loads((RESULTS / "older_reports.json").read_text())["pairs"][name]
    rows = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))["rows"]
    means = {row["name"]: row["bleu"]["mean"] for row in rows}
    for pair, expected in zip(compare_pairs(RESULTS / f"{name}.json"), stored, strict=True):
        first, second = pair.rows
        assert pair.difference == pytest.approx(means[first] - means[second])
        assert (pair.rows, pair.verdict) == (expected["rows"], expected["verdict"])
        assert [pair.low, pair.high] == pytest.approx([expected["low"], expected["high"]])


def test_the_scaled_dot_score_is_compared_only_with_rows_without_attention():
    pairs = compare_pairs(RESULTS / "architectures.json")
    others = {name for pair in pairs if "dot-mlp" in pair.rows for name in pair.rows}
    assert others == {"dot-mlp", "sutskever", "sutskever-reversed", "cho", "mlp-encoder"}
