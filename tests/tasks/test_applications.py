"""Each application from its config to its scores, and users' own recordings and images."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from tests.helpers import flags, logged, read_json, write_pair

APPLICATIONS = ["algorithms", "summarization", "parsing", "question_answering", "inference"]
APPLICATIONS += ["speech", "image_to_latex", "captioning"]
SHORT = {"train.shapes": 1, "train.batch_size": 8, "train.devices": 1, "decode.beam_size": 1}
SHORT |= {"train.checkpoint_every": 1000, "train.learning_rate": 0.01}


def own_files(folder, lines, **more):
    """One file as all three splits, which a model has only to memorise."""
    (folder / "list.txt").write_text("".join(f"{line}\n" for line in lines))
    splits = {f"data.{split}": folder / "list.txt" for split in ("train", "dev", "test")}
    return flags(SHORT | splits | {"data.keep_overlap": True} | more)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_every_row_is_a_valid_config_and_a_toy_needs_no_download(name):
    for variant in "", ":toy":
        experiment = load_experiment(f"applications/{name}{variant}")
        corpora = {
            merge_and_check(experiment.config, x.overrides).data.corpus for x in experiment.rows
        }
        assert corpora
    assert all(name == "algorithms" or x.startswith("toy_") for x in corpora)


TEXTS = {
    "algorithms": ("exact_match", {"3 1 2": "1 2 3", "2 2 1 3": "1 2 2 3", "9 4": "4 9"}),
    "summarization": (
        "rouge1",
        {"Ann said it's up.": "Ann's up", "So Bo fell, he said": "Bo fell"},
    ),
    "inference": ("accuracy", {"a dog | a dog": "yes", "a dog | no dog": "no", "a b | c": "so so"}),
    "question_answering": ("accuracy", {"Ann ran. Who?": "Ann", "Ann ran. Bo sat. Who?": "Bo"}),
    "parsing": ("f1", {"a b": "(S (NP (XX a)) (XX b))", "b a c": "(S (XX b) (VP (XX a) (XX c)))"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TEXTS)
def test_an_application_of_text_learns_its_file_and_answers_in_its_form(name, tmp_path, printed):
    (score, pairs), run = TEXTS[name], tmp_path / "run"
    more = {"data.format": "tsv", "data.min_count": 1, "data.case": "keep", "train.steps": 120}
    options = own_files(tmp_path, map("\t".join, pairs.items()), **more)
    printed("train", f"--config=applications/{name}:toy", f"--workdir={run}", *options)
    assert read_json(run / "result.json")["test"]["scores"][score] == 100
    model = jaxmt.load(run)
    assert model.translate([*pairs, ""]) == [*pairs.values(), ""]
    if score == "accuracy":  # a label is one token, whatever its words and hops
        scores = model.score([*pairs, ""], [*pairs.values(), ""])
        assert (scores.tokens, scores.log_probs[-1]) == (len(pairs), 0)
        assert scores.perplexity == pytest.approx(np.exp(-np.mean(scores.log_probs[:-1])))


@pytest.mark.slow
def test_the_score_that_picks_a_checkpoint_has_unknown_words_replaced(tmp_path, printed):
    options = own_files(tmp_path, ["1\t1", "2\t2"], **{"train.steps": 30})
    (tmp_path / "dev.txt").write_text("1\t1\nnew\tnew\n")
    options += [f"--config.data.dev={tmp_path / 'dev.txt'}", f"--workdir={tmp_path / 'run'}"]
    printed("train", "--config=applications/algorithms:toy", *options)
    assert logged(tmp_path / "run", "dev_score") == {30: 100}


def test_rows_for_several_corpora_do_not_all_take_the_users_file(tmp_path, refused):
    sweep = "--config=applications/algorithms:toy", f"--workdir={tmp_path / 'sweep'}"
    assert "--only" in refused("sweep", "run", *sweep, *own_files(tmp_path, ["1\t1"]))


@pytest.mark.slow
@pytest.mark.pages
def test_a_report_sets_the_commonest_class_beside_the_rows(tmp_path, printed):
    lines = ["sentence1\tsentence2\tgold_label", *(f"a\t{x} b\t{x}" for x in "yyyn")]
    sweep = "--config=applications/inference:toy", f"--workdir={tmp_path / 'sweep'}"
    options = own_files(tmp_path, lines, **{"train.steps": 2})
    table = printed("sweep", "run", *sweep, "--only=attention", *options)
    assert "75.0" in next(x for x in table.splitlines() if "the commonest class" in x)
    assert "<td>the commonest class</td>" in (tmp_path / "sweep" / "report.html").read_text("utf-8")


def tone(path, pitch, rate, channels):
    times = np.arange(rate // 4) / rate
    wave = np.pad(np.sin(2 * np.pi * pitch * times) / 2, (0, rate // 10))
    soundfile.write(path, np.outer(wave, np.ones(channels)), rate)


@pytest.mark.slow
@pytest.mark.pages
def test_a_sweep_on_recordings_of_ones_own(tmp_path, printed, refused):
    tone(tmp_path / "low.wav", 400, 8000, 1)
    tone(tmp_path / "high one.wav", 2000, 44_100, 2)
    options = own_files(tmp_path, ["low.wav\tlow", "high one.wav\tso high"], **{"train.steps": 80})
    sweep = "--config=applications/speech:toy", f"--workdir={tmp_path / 'sweep'}"
    assert "WER" in printed("sweep", "run", *sweep, "--only=attention", *options)
    rows = {x["name"]: x for x in read_json(tmp_path / "sweep" / "report.json")["rows"]}
    assert rows["attention"]["scores"]["wer"]["mean"] == 0
    printed("sweep", "evaluate", tmp_path / "sweep", "--config.decode.metric=rouge", "--name=r")
    row = read_json(tmp_path / "sweep" / "report-r" / "report.json")["rows"][-1]
    assert (row["metric"], row["score"]["mean"]) == ("rouge", 100)

    run, given = tmp_path / "sweep" / "attention" / "seed-1", tmp_path / "new.txt"
    tone(tmp_path / "new.flac", 2000, 16_000, 1)
    given.write_text(f"{tmp_path / 'new.flac'}\n")
    assert printed("translate", run, f"--input={given}") == "so high\n"
    printed("inspect", run, f"--input={given}", f"--html={tmp_path / 'run.html'}")
    page = (tmp_path / "run.html").read_text("utf-8")
    assert re.search("new.flac</bdi>: <bdi[^>]*>so high", page)
    assert 'alt="Attention over the source"' in page
    (tmp_path / "new.flac").write_text("words")
    assert "new.flac" in refused("translate", run, f"--input={given}")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["image", "features"])
def test_a_run_on_pictures_of_ones_own(source, tmp_path, printed, refused):
    (data := tmp_path / "data").mkdir()
    names = ["red.png", "blue.jpg"] if source == "image" else ["red.npy", "blue.npy"]
    for number, name in enumerate(names):
        if source == "image":
            Image.new("RGB", (30 + 200 * number, 120), name[:-4]).save(data / name)
        else:
            np.save(data / name, np.eye(3)[number] * np.ones((2, 3, 1)))
    more = {"data.source": source, "train.steps": 60, "train.best_metric": "perplexity"}
    lines, run = [f"{name}\tall {name[:-4]}" for name in names], tmp_path / "run"
    command = "train", "--config=applications/captioning:toy", f"--workdir={run}"
    (data / f"bad-{names[0]}").write_text("words")
    assert "bad-red" in refused(*command, *own_files(data, [*lines, f"bad-{names[0]}\tx"], **more))
    assert not run.exists()

    printed(*command, *own_files(data, lines, **more))
    moved = shutil.move(data, tmp_path / "moved")
    assert jaxmt.load(run).translate([moved / x for x in names]) == ["all red", "all blue"]
    assert RunFolder(run).read_manifest().data["train"].lines == 2
    (tmp_path / "one.txt").write_text(str(moved / names[1]))
    printed("inspect", run, f"--input={tmp_path / 'one.txt'}", f"--figures={tmp_path / 'drawn'}")
    assert list((tmp_path / "drawn").glob("attention*.png"))


def test_evaluate_takes_an_applications_metric(tmp_path, printed, refused):
    (tmp_path / "hyp").write_text("a b\nc\n")
    (tmp_path / "ref").write_text("a b\nc d\n")
    files = f"--hyp={tmp_path / 'hyp'}", f"--ref={tmp_path / 'ref'}"
    assert json.loads(printed("evaluate", *files, "--metric=wer", "--json"))["wer"] == 25
    assert "hyp, line 1" in refused("evaluate", *files, "--metric=brackets")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model.encoder": "pyramidal"}, "needs data.source=audio"),
        ({"data.corpus": "fsdd"}, "needs data.source=audio"),
        ({"data.corpus": "scenes", "data.source": "image"}, "a list of paths"),
        ({"model.hops": 2}, "is for model.output=class"),
        ({"model.output": "pointer", "model.attention.window": "none"}, "needs a window"),
        ({"model.output": "class", "decode.replace_unk": True}, "does not go with"),
        ({"decode.metric": "brackets"}, "needs data.target=tree"),
    ],
)
def test_parts_that_do_not_fit_are_refused_with_the_reason(settings, reason):
    with pytest.raises(jaxmt.InputError, match=reason):
        merge_and_check(settings)


@pytest.mark.slow
def test_a_summarys_baseline_is_as_long_as_the_targets_that_were_trained_on(tiny, tmp_path):
    sources = [f"story {n} goes on for quite a while" for n in range(40)] + ["word " * 90]
    targets = [f"story {n} ends" for n in range(41)]
    train = write_pair(tmp_path / "train", sources, targets)
    data = {"train": train, "dev": "", "test": "", "holdout": 12, "max_length": 20}
    settings = {"data": data, "decode.metric": "rouge", "train.steps": 1}
    result = jaxmt.train(tiny, tmp_path / "run", settings)
    assert result["test"]["rule"]["name"] == "the first 3 words"
