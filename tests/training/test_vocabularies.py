"""Runs with each kind of vocabulary, from training to a report. The corpus is synthetic."""

import json
import shutil

import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.store.run_folder import RunFolder
from jaxmt.sweeps.grid import expand
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text import word_trees
from tests.helpers import TINY, WORDS, flags, flat_weights, plain_config, read_json, write_corpus


def linked_corpus(folder, pairs):
    settings = TINY | write_corpus(folder, pairs)
    lengths = (len(line.split()) for line in (folder / "train.en").read_text().splitlines())
    lines = (" ".join(f"{i}-{i}" for i in range(length)) + "\n" for length in lengths)
    (folder / "pharaoh").write_text("".join(lines))
    return settings | {"data.links": str(folder / "pharaoh")}


@pytest.mark.slow
def test_posunk_copies_and_looks_up_without_attention_and_keeps_its_files(tmp_path, printed):
    (dictionary := tmp_path / "dictionary").write_text("Paris Parigi\n")
    settings = linked_corpus(tmp_path, 3000) | {"data.annotation": "posunk", "train.steps": 1200}
    settings |= {"model.attention.window": "none", "decode.dictionary": dictionary}
    settings |= {"train.schedule": "linear", "train.epochs": 1, "model.dropout": 0}
    run = tmp_path / "run"
    assert jaxmt.train(settings, run)["test"]["by_frequency"][0]["recall"] == 1

    moved = {"decode.dictionary": dictionary.rename(tmp_path / "moved")}
    assert jaxmt.train(settings | moved, run)["status"] == "done"
    (tmp_path / "moved").write_text("Paris Pariz\n")
    shutil.copy(tmp_path / "moved", dictionary)
    for changed in settings, settings | moved:
        with pytest.raises(jaxmt.InputError, match="the file of decode.dictionary changed"):
            jaxmt.train(changed, run)

    dictionary.unlink()
    assert jaxmt.train(settings, run)["status"] == "done"
    (trace,) = jaxmt.load(run).trace(["the Paris"])
    assert (trace.target, trace.replaced) == (["THE", "<unk+0>", "</s>"], {1: "Parigi"})

    jaxmt.export(run, tmp_path / "export")
    (source := tmp_path / "source").write_text("the Paris\nZorblat see\n")
    command = "translate", tmp_path / "export", f"--input={source}"
    assert printed(*command) == "THE Parigi\nZorblat SEE\n"
    assert printed(*command, f"--dictionary={tmp_path / 'moved'}") == "THE Pariz\nZorblat SEE\n"


@pytest.mark.slow
def test_a_resumed_run_keeps_its_links_spellings_and_tree(tmp_path, monkeypatch):
    settings = linked_corpus(tmp_path, 203) | {"train.evaluate": False, "train.steps": 6}
    settings |= {"data.annotation": "posall", "model.embedder": "char_cnn", "train.accumulate": 2}
    settings |= {"model": {"output": "hierarchical", "characters": {"widths": 2, "filters": 3}}}
    jaxmt.train(settings, tmp_path / "straight")
    jaxmt.train(settings | {"train.steps": 3}, tmp_path / "resumed")
    shutil.copytree(tmp_path / "resumed", tmp_path / "damaged")
    monkeypatch.setattr("jaxmt.tasks.training_data.align", None)
    jaxmt.train(settings, tmp_path / "resumed")
    assert (flat_weights(tmp_path / "straight") == flat_weights(tmp_path / "resumed")).all()

    (tmp_path / "damaged" / "links.npz").write_bytes(b"PK\3\4")
    with pytest.raises(jaxmt.InputError, match="links.npz is damaged"):
        jaxmt.train(settings, tmp_path / "damaged")
    with pytest.raises(jaxmt.InputError, match="no table of word vectors"):
        jaxmt.inspect(tmp_path / "resumed").nearest("cats")


def test_a_tree_is_clustered_by_a_trained_runs_features(trained, tmp_path, monkeypatch):
    described, cluster = [], word_trees.cluster_tree
    monkeypatch.setattr(word_trees, "cluster_tree", lambda x: cluster(described.append(x) or x))
    monkeypatch.setattr("jaxmt.training.new_run.PAIRS_FOR_VECTORS", 300)
    monkeypatch.setattr("jaxmt.training.loop.fit", lambda *_: None)
    tree = {"kind": "cluster", "vectors_from": trained}
    overrides = {"model": {"output": "hierarchical", "tree": tree}, "train.evaluate": False}
    jaxmt.train(RunFolder(trained).config(), tmp_path, overrides)
    # The trained model is nearly always right, so each word's mean must predict that word.
    weights = jaxmt.inspect(trained).weights()
    logits = described[0] @ weights["output.project.kernel"] + weights["output.project.bias"]
    assert logits.argmax(axis=1)[3:].tolist() == list(range(3, 4 + len(WORDS)))
    assert RunFolder(tmp_path).tokenizers()[1].tree == cluster(described[0])


@pytest.mark.parametrize(
    ("key", "others"),
    [
        ("data.source_codes", {"data.units": "bpe"}),
        ("data.links", {"data.annotation": "posunk"}),
        ("decode.dictionary", {}),
        ("model.tree.file", {"model.output": "hierarchical", "model.tree.kind": "ontology"}),
    ],
)
def test_a_bad_file_stops_a_sweep_before_it_starts(key, others, tiny, tmp_path, refused):
    (tmp_path / "bad").write_text("\nthis is not right\n")
    settings = flags(tiny | others | {key: tmp_path / "bad"})
    message = refused("sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/s", *settings)
    assert "bad, line 2" in message and not list(tmp_path.glob("s/*/seed-*"))


@pytest.mark.slow
@pytest.mark.pages
def test_a_table_of_vocabularies(tmp_path, printed, refused):
    settings = linked_corpus(tmp_path, 1000) | {"train.steps": 400, "data.vocab_size": 9}
    (config := tmp_path / "rows.py").write_text(
        f"def get_config(): return {settings!r}\n"
        "def sweep(add):\n"
        "    add('words', {})\n"
        "    looking_up = {'replace_unk': True, 'learn_dictionary': True}\n"
        "    add('dictionary', {'decode': looking_up}, reuses='words')\n"
        "    add('bpe', {'data': {'units': 'bpe', 'merges': 70, 'vocab_size': 0}})\n"
    )
    report = jaxmt.sweep(config, sweep := tmp_path / "sweep")
    words, dictionary, bpe = report["rows"]
    assert words["unknown_share"]["mean"] > 0 == bpe["unknown_share"]["mean"]
    assert dictionary["chrf"]["mean"] > words["chrf"]["mean"]
    assert words["by_frequency"][0]["f1"]["mean"] == 0 < dictionary["by_frequency"][0]["f1"]["mean"]
    (rarest,) = set(WORDS) - set(RunFolder(sweep / "words/seed-1").tokenizers()[0].words)
    assert RunFolder(sweep / "dictionary/seed-1").dictionary()[rarest] == rarest.upper()
    written = [(sweep / f"report.{suffix}").read_text() for suffix in ("html", "md", "tex")]
    for text in written:
        assert "F1 by word frequency" in text and "Perplexity per word" in text

    run, pair = (
        sweep / "bpe/seed-1",
        [f"--source={tmp_path}/test.en", f"--target={tmp_path}/test.de"],
    )
    scores, lines = json.loads(printed("score", run, *pair, "--json")), (tmp_path / "test.de")
    count = len(lines.read_text().split()) + 9
    assert scores["word_perplexity"] == pytest.approx(bpe["word_perplexity"]["mean"], rel=1e-4)
    assert scores["word_perplexity"] == pytest.approx(
        scores["perplexity"] ** (scores["tokens"] / count)
    )
    assert scores["tokens"] > count and "@@" not in (run / "eval/test.txt").read_text()
    assert len(printed("align", run, *pair).split()) == count - 9
    assert (
        bpe["tokens_per_word"]
        > 1
        == read_json(sweep / "words/seed-1/result.json")["tokens_per_word"]
    )
    (tmp_path / "long").write_text("a\n" + "x" * 4001)
    assert "long, line 2: 4001 pieces" in refused("translate", run, f"--input={tmp_path}/long")


def test_a_grid_crosses_only_the_rows_that_read_its_setting():
    def crossed(key, *values):
        table = load_experiment("vocabulary")
        return {row.group for row in expand(table, table.config, {key: values}) if row.grid}

    assert crossed("decode.dictionary_min_count", 1, 5) == {"words-dictionary", "posunk"}
    assert crossed("model.tree.vectors_from", "a", "b") == {"hsoftmax-cluster"}
    assert "bpe-small" not in crossed("decode.learn_dictionary", True, False)


@pytest.mark.parametrize("variant", ["toy", "multi30k", "paper", "paper-en-fi", "paper-cs-en"])
def test_every_row_of_the_built_in_table_is_a_valid_model(variant):
    experiment = load_experiment(f"vocabulary:{variant}")
    configs = {repr(merge_and_check(experiment.config, row.overrides)) for row in experiment.rows}
    assert len(configs) == (3 if variant.startswith("paper") else 12)
