"""Which task a config describes, and that the format of its files plays no part in that."""

import csv
import subprocess
import sys

import numpy as np
import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import merge, merge_unresolved
from jaxmt.config.schema import TaskKind
from jaxmt.data.corpora import toy
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.resolution import resolve_for_run
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import check_one_table, open_data, task_of
from tests.helpers import TINY

PAIRS = [(pair.english, pair.german) for pair in toy.generate()["train"][:400]]


def write_table(path, pairs):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(pairs)
    return path


def training_pairs(data):
    return list(zip(*data.lines(np.arange(data.pair_count)), strict=True))


@pytest.mark.parametrize("units", ["auto", "words"])
def test_the_same_pairs_as_tsv_and_csv_give_the_same_task_data_and_tokenizers(units, tmp_path):
    def everything(file_format):
        path = write_table(tmp_path / f"pairs.{file_format}", PAIRS)
        given = {"data.train": path, "data.format": file_format, "data.units": units}
        settings = merge_unresolved(load_experiment({}).config, given)
        config = resolve_for_run(settings, given, RunFolder(tmp_path / "none"))
        task = task_of(config)
        data = task.data.open()
        return {
            "task": (config.task_kind, type(data), task.model.build, task.evaluator),
            "settings": {key: value for key, value in config.flat.items() if key not in given},
            "pairs": training_pairs(data),
            "checksums": {name: split.sha256 for name, split in data.split_records().items()},
            "tokenizers": [side.to_json() for side in data.initial_tokenizers(config)],
            "warnings": data.check(config).warnings,
        }

    from_tsv = everything("tsv")
    assert from_tsv == everything("csv")
    assert from_tsv["task"][0] is TaskKind.TRANSLATION
    assert from_tsv["checksums"].keys() == {"train", "dev", "test"}


TREES = "(S (NP (XX a)) (XX b))\n(S (XX b)\n (VP (XX a) (XX c)))\n"
BABI = "1 Ann ran.\n2 Who ran?\tAnn\t1\n1 Bo sat.\n2 Who sat?\tBo\t1\n"
INFERENCE = "sentence1\tsentence2\tgold_label\na dog\ta dog\tyes\na dog\tno dog\tno\n"


@pytest.mark.parametrize(
    ("file_format", "content", "application", "first_source"),
    [
        ("trees", TREES, {"data.target": "tree"}, "a b"),
        ("babi", BABI, {"model.embedder": "sentences"}, "Ann ran. Who ran?"),
        ("inference", INFERENCE, {"model.encoder": "comparing"}, "a dog | a dog"),
    ],
    ids=["trees", "babi", "inference"],
)
def test_an_applications_format_is_read_in_either_task(
    file_format, content, application, first_source, tmp_path
):
    (tmp_path / "train.txt").write_text(content)
    files = {"data.train": tmp_path / "train.txt", "data.format": file_format}
    configs = merge_and_check(files), merge_and_check(files, application)
    assert [config.task_kind for config in configs] == [TaskKind.TRANSLATION, TaskKind.APPLICATION]
    plain, special = (training_pairs(open_data(config)) for config in configs)
    assert plain == special and plain[0][0] == first_source and len(plain) == 2
    check_one_table(configs)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"data.format": "im2latex"}, "needs data.source=image"),
        ({"data.reduction": 6}, "must be a power of two"),
        ({"data.format": "trees", "model.variational": True}, "is for a language model"),
    ],
)
def test_a_setting_that_selects_no_application_is_checked_all_the_same(settings, reason):
    assert merge(settings).task_kind is TaskKind.TRANSLATION
    with pytest.raises(jaxmt.InputError, match=reason):
        merge_and_check(settings)


@pytest.mark.slow
def test_a_stored_run_on_a_tsv_file_translates_and_is_carried_on(tmp_path):
    settings = TINY | {"data.format": "tsv", "train.steps": 1, "decode.beam_size": 1}
    for name, pairs in ("train", PAIRS[:200]), ("dev", PAIRS[200:205]), ("test", PAIRS[205:210]):
        settings[f"data.{name}"] = write_table(tmp_path / f"{name}.tsv", pairs)
    result = jaxmt.train(settings, tmp_path / "run")
    run = RunFolder(tmp_path / "run")
    assert traits.translates(run.config()) and not traits.alignment_is_a_guess(run)
    assert "bleu" in result["test"] and "scores" not in result["test"]
    assert jaxmt.train(settings, run.path) == result
    translations = jaxmt.load(run.path).translate([source for source, _ in PAIRS[205:210]])
    assert translations == (run.path / "eval/test.txt").read_text("utf-8").splitlines()


def test_only_a_count_based_model_has_ngrams():
    language_model = {"model.encoder": "none"}
    assert task_of(merge_and_check(language_model, {"model.decoder": "counts"})).ngrams
    assert not task_of(merge_and_check(language_model)).ngrams
    assert not task_of(merge_and_check()).ngrams


def test_a_config_is_resolved_and_its_data_read_without_jax(tmp_path):
    code = """
import sys
from jaxmt.config.merging import default_config
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import resolution, task
settings = default_config()
settings.data.train, settings.data.units = "pairs.tsv", "words"
config = resolution.resolve_for_run(settings, (), RunFolder("none"))
task.open_data(config).check(config)
assert "jax" not in sys.modules
"""
    write_table(tmp_path / "pairs.tsv", PAIRS)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
