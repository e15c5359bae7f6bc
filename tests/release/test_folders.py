"""What users stored with the first release opens whole, and trains on as it would have."""

import json
import tarfile

import pytest

import jaxmt
from tests.release import outputs
from tests.release.outputs import FOLDERS
from tests.release.surface import command, read_json

TRANSLATION = ["recurrent", "transformer", "speller", "plugin"]
LANGUAGE = ["lm_recurrent", "lm_transformer"]
APPLICATIONS = ["algorithms", "summarization", "parsing", "question_answering", "inference"]
APPLICATIONS += ["speech", "image_to_latex", "captioning"]
TRAINED = [*TRANSLATION, *LANGUAGE, *APPLICATIONS]
EXPORTS = ["export", "average"]
QUICK = ["recurrent", "lm_counts", "lm_recurrent"]
# Scoring a run compiles for longer than training it, so one run of each task is scored again.
SCORED_AGAIN = ["recurrent", "lm_recurrent", "question_answering"]
# Above the rounding in which processors differ, and below what another batch or mask changes.
TOLERANCE = 2e-4


def slow_unless_quick(names):
    return [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in names]


def assert_kept(old, new, tolerance=TOLERANCE, place="the answer"):
    """`new` has all that `old` has, and may have more keys."""
    if isinstance(old, dict):
        assert not old.keys() - new.keys(), f"{place} has lost keys"
        for key, value in old.items():
            assert_kept(value, new[key], tolerance, f"{place}[{key!r}]")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=tolerance, abs=tolerance / 20), place
    else:
        assert new == old, place


def assert_reports(old, new):
    """`new` has all that the stored report `old` has, in today's terms: data.reading is gone, the
    default precision has another name, and a part's hash is that of the code which it reaches.
    Statistical claims are made anew by today's test, so only the scores behind them must stay."""
    for key in "format_version", "findings", "pairs", "factors", "pivots":
        old.pop(key, None)
    old["shared_settings"].pop("data.reading", None)
    assert old["shared_settings"].pop("train.precision", "float32") == "float32"
    assert new["shared_settings"]["train.precision"] == "auto"
    for then, now in zip(old["rows"], new["rows"], strict=True):
        assert [x for x, _ in then.pop("plugins", ())] == [x for x, _ in now["plugins"]]
        del then["versus_baseline"]
        then.pop("standing", None)
    assert_kept(old, new, 1e-9)


def assert_answers(model, case):
    """Only the texts that noise on the weights did not change were stored."""
    assert model.step == case["step"]
    assert_kept(case["scores"], outputs.scores(model, case))
    for old, new in zip(case["written"], outputs.written(model, case), strict=True):
        if old:
            assert_kept(old, new)


def unpack(name, into):
    with tarfile.open(FOLDERS / f"{name}.tar.xz") as archive:
        archive.extractall(into, filter="data")
    return into / name


def contents(folder, pattern):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return unpack("inputs", tmp_path_factory.mktemp("data")).parent


@pytest.fixture
def stored(tmp_path, data):
    """A copy of a folder, and what the release gave for it."""

    def opened(name):
        return unpack(name, tmp_path), outputs.moved(read_json(FOLDERS / f"{name}.json"), data)

    return opened


@pytest.mark.parametrize("name", [*TRAINED, "lm_counts", *EXPORTS])
def test_a_folder_has_the_weights_that_it_had(name, stored):
    folder, case = stored(name)
    weights = outputs.weights(folder)
    assert weights.keys() == case["weights"].keys()
    assert_kept(case["weights"], weights)


@pytest.mark.parametrize("name", slow_unless_quick([*TRAINED, "lm_counts", "export"]))
def test_a_folder_answers_as_it_did(name, stored):
    folder, case = stored(name)
    model = jaxmt.load(folder, **outputs.plugin(case))
    assert_answers(model, case)
    if "insides" in case:
        assert_kept(case["insides"], outputs.insides(model, case))


@pytest.mark.parametrize("name", [*TRAINED, "lm_counts"])
def test_the_call_that_made_a_run_finds_it_finished(name, stored):
    """So its settings and its corpus, built-in ones too, are still the same."""
    folder, case = stored(name)
    before, result = contents(folder, "checkpoints/**/*"), read_json(folder / "result.json")
    assert_kept(result, outputs.train(case, folder, {}), tolerance=0)
    assert before and contents(folder, "checkpoints/**/*") == before


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in TRAINED if x not in SCORED_AGAIN])
def test_a_run_trains_on_as_it_did(name, stored):
    folder, case = stored(name)
    settings = read_json(folder / "config.json")
    settings["train"]["evaluate"] = False
    (folder / "config.json").write_text(json.dumps(settings))
    steps = settings["train"]["steps"]
    outputs.train(case, folder, {"train.steps": steps + outputs.UPDATES, "train.evaluate": False})
    assert_kept(case["resumed"]["updates"], outputs.updates(folder, steps))


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORED_AGAIN)
def test_a_run_trains_on_to_the_result_that_it_did(name, stored):
    folder, case = stored(name)
    old = read_json(folder / "result.json")
    assert_kept(case["resumed"], outputs.resumed(case, folder))
    new = read_json(folder / "result.json")
    assert old.keys() <= new.keys() and old["test"].keys() <= new["test"].keys()


def test_counts_give_the_model_that_they_did(stored, tmp_path):
    folder, case = stored("lm_counts")
    case["overrides"]["data.keep_overlap"] = True  # its dev set is its test set
    assert_kept(case["recounted"], outputs.recounted(case, tmp_path / "new"))
    for run in folder, tmp_path / "new":
        assert_kept(case["arpa"], outputs.arpa(run)[::10])


@pytest.mark.parametrize("name", EXPORTS)
def test_a_run_exports_what_it_did(name, stored, tmp_path):
    old, case = stored(name)
    run, _ = stored(case["run"])
    assert getattr(jaxmt, name)(run, tmp_path / "new") == case["steps"]
    assert_kept(case["weights"], outputs.weights(tmp_path / "new"))
    assert_kept(read_json(old / "export.json"), read_json(tmp_path / "new" / "export.json"))


def test_a_sweep_reports_all_that_it_did(stored):
    folder, case = stored("sweep")
    assert_reports(read_json(folder / "report.json"), jaxmt.report(folder).data)
    evaluated = jaxmt.report(folder, evaluation="wider").data
    assert_reports(read_json(folder / "report-wider" / "report.json"), evaluated)
    assert_kept(case["status"], json.loads(command("sweep", "status", folder, "--json"))["trials"])


@pytest.mark.slow
def test_a_row_that_reuses_runs_answers_as_it_did(stored):
    folder, case = stored("sweep")
    assert_answers(jaxmt.load(folder.parent / case["reusing"]), case)


@pytest.mark.slow
@pytest.mark.pages
def test_the_command_that_made_a_sweep_finds_it_finished(stored):
    folder, case = stored("sweep")
    before, report = contents(folder, "*/seed-*/**/*"), read_json(folder / "report.json")
    printed = command(*case["command"], f"--workdir={folder}", "--json")
    assert before and contents(folder, "*/seed-*/**/*") == before
    assert_reports(report, json.loads(printed))
    assert (folder / "report.html").is_file()
