"""The stored files of results were written over many commits, before some settings existed."""

from pathlib import Path

import pytest

import jaxmt
from tests.helpers import read_json

RESULTS = Path(__file__).parents[2] / "experiments" / "results"
ENDING = ".results.json.gz"


@pytest.mark.parametrize("name", sorted(x.name for x in RESULTS.glob(f"*{ENDING}")))
def test_a_stored_file_gives_every_score_of_its_stored_report(name):
    def scores(report):
        return [(row["name"], row["seeds"], row["bleu"]["values"]) for row in report["rows"]]

    found = scores(jaxmt.report(RESULTS / name).data)
    assert found == scores(read_json(RESULTS / name.replace(ENDING, ".json")))
    assert all(seeds for _, seeds, _ in found)
