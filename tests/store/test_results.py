"""Results and manifests convert to records and back without any change."""

import json
import tarfile

import pytest

from jaxmt.runtime import files
from jaxmt.store import migrate
from jaxmt.store.manifest import Manifest
from jaxmt.store.results import Cause, SplitScores, Status, TrialResult
from jaxmt.store.run_folder import RunFolder, RunState
from tests.release.outputs import FOLDERS

DATA = {"name": "toy", "synthetic": True, "lines": 3, "sha256": ["a", "b"]}
DONE = {"status": "done", "epochs": None, "warnings": [], "dev": {}, "test": {}}


def stored_files(name):
    for path in sorted(FOLDERS.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(f"/{name}"):
                    yield json.load(archive.extractfile(member))


def test_every_released_result_keeps_all_that_it_had():
    results = list(stored_files("result.json"))
    assert len(results) > 20
    for stored in results:
        content = migrate.trial_result(stored, lambda: {"data.tokenize": "none", "data.target": ""})
        written = TrialResult.from_json(content).to_json()
        assert {key: written[key] for key in content} == content
        assert written.keys() - content.keys() <= {"warnings"}


def test_every_released_manifest_keeps_all_that_it_had():
    manifests = list(map(migrate.manifest, stored_files("manifest.json")))
    assert len(manifests) > 20
    for content in manifests:
        written = Manifest.from_json(content).to_json()
        assert {key: written[key] for key in content} == content


def test_the_keys_of_a_later_release_are_kept():
    content = DONE | {"energy": 3, "test.news": {"data": DATA, "chrf++": 40.0, "comet": 0.8}}
    result = TrialResult.from_json(content)
    assert result.to_json() == content
    assert result.splits["test.news"].figure("chrf++") == 40 and result.dev is None


@pytest.mark.parametrize(
    ("scores", "line"),
    [
        ({"word_perplexity": 9.0}, "perplexity 9.00"),
        ({"word_perplexity": 20.0, "unit": "character"}, "perplexity 9.00, 20.00 per character"),
        ({"bleu": 24.0, "signature": "tokenised"}, "perplexity 9.00, tokenised BLEU 24.00"),
        ({"bleu": 0.0, "aer": 0.25}, "perplexity 9.00, BLEU 0.00, AER 0.250"),
    ],
)
def test_the_line_of_scores(scores, line):
    split = SplitScores.from_json({"data": DATA, "perplexity": 9.0} | scores)
    assert split.line("dev") == f"dev (synthetic data): {line}"
    assert not any(name in split.line("dev", brief=True) for name in ("chrF", "AER", "replacement"))


@pytest.mark.parametrize(
    "damage",
    [{"status": "great"}, {"steps": "many"}, {"dev": 3}, {"dev": {"bleu": 1}}, {"convergence": 1}],
)
def test_a_result_of_the_wrong_form_is_a_failure(tmp_path, damage):
    files.write_json(tmp_path / "result.json", DONE | damage)
    result = RunFolder(tmp_path).read_result()
    assert (result.status, result.cause) == (Status.FAILED, Cause.RESULT_DAMAGED)


def test_a_failure_keeps_its_cause(tmp_path):
    run = RunFolder(tmp_path)
    assert run.state({}) is RunState.NOT_STARTED
    run.write_result(TrialResult.failure(Cause.FOLDER_DELETED))
    assert run.read_result().cause is Cause.FOLDER_DELETED and run.state({}) is RunState.FAILED
