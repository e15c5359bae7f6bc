"""The real TFDS library, on small data sets that these tests build."""

import importlib
import os

import pytest
import tensorflow_datasets as tfds

import jaxmt
from jaxmt.data import user_files
from jaxmt.data.corpora import catalog
from jaxmt.runtime.errors import InputError
from tests.helpers import newstest

PAIRS = [{"en": "One\nline.", "de": "Eine Zeile."}, {"en": "Two.", "de": "Zwei."}]


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    # Should a set not be found on disk, no request can leave for its real address.
    for scheme in "http", "https":
        monkeypatch.setenv(f"{scheme}_proxy", "none://no-downloads.invalid")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def build(builder, splits):
    """Stores these examples as that data set, through TFDS's own writer."""
    builder._split_generators = lambda _: {k: enumerate(v) for k, v in splits.items()}
    builder.download_and_prepare(file_format="array_record")


def builder(name):
    importlib.import_module("tensorflow_datasets.translate")
    return tfds.builder(name, data_dir=os.environ["TFDS_DATA_DIR"])


@pytest.mark.slow
def test_wmt14s_config_trains_on_what_tfds_stores_and_names_its_test_set(tmp_path):
    def examples(name, rows):
        split = user_files.from_files(str(newstest() / name), ("en", "de")).read()
        pairs = zip(split.sources[rows], split.targets[rows], strict=True)
        return [{"en": english, "de": german} for english, german in pairs]

    splits = {
        "train": examples("newstest2013", slice(200)),
        "validation": examples("newstest2013", slice(200, 204)),
        "test": examples("newstest2014", slice(5)),
    }
    build(builder("wmt14_translate/de-en"), splits)
    small = {"model.hidden_size": 8, "model.embed_size": 8, "model.num_layers": 1}
    small |= {"train.steps": 2, "train.shapes": 1, "decode.beam_size": 1}
    report = jaxmt.sweep("luong:wmt14", tmp_path / "sweep", small, seeds=[1], only="global-dot")
    assert report["rows"][0]["seeds"] == [1]
    assert set(report["departures"]) == {key for key in small if key.startswith("model.")}
    title = "TFDS wmt14_translate/de-en test, newstest2014, 5 sentences"
    assert title in (tmp_path / "sweep/report.md").read_text("utf-8").replace("\\", "")

    # TFDS shuffles, and has only German→English.
    read = catalog.from_name("tfds:wmt14_translate/de-en", "train", ("en", "de")).read()
    assert sorted(zip(read.sources, read.targets, strict=True)) == sorted(
        (" ".join(x["en"].split()), " ".join(x["de"].split())) for x in splits["train"]
    )


def test_a_set_of_many_languages_without_held_out_splits_works_by_name(tmp_path):
    examples = [{"translations": x, "talk_name": "t"} for x in (*PAIRS, {"en": "a", "fr": "b"})]
    build(builder("ted_multi_translate"), {"train": examples})
    corpus, languages = "tfds:ted_multi_translate", ("de", "en")
    split = catalog.from_name(corpus, "train", languages).read()
    assert sorted(split.targets) == ["One line.", "Two."]
    assert catalog.from_name(corpus, "dev", languages) is None
    with pytest.raises(InputError, match="has no dev set"):
        jaxmt.train({"data.corpus": corpus, "train.patience": 1}, tmp_path / "run")


def test_other_languages_are_refused_with_those_there_are():
    build(builder("wmt14_translate/de-en"), {"train": PAIRS})
    with pytest.raises(InputError, match="wmt14_translate/de-en: it has de, en, not en and fr"):
        catalog.from_name("tfds:wmt14_translate/de-en", "train", ("en", "fr"))
