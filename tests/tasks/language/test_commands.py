"""A language model's runs, through the commands and the API."""

import gzip
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.data.corpora import agreement
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from tests.helpers import flags


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.skipif("JAXMT_DATA_DIR" not in os.environ, reason="needs PTB in JAXMT_DATA_DIR")
def test_the_default_is_the_published_kneser_ney_model(tmp_path):
    result = jaxmt.train("lm:ptb", tmp_path)
    assert (result["dev"]["tokens"], result["test"]["tokens"]) == (73_760, 82_430)
    assert result["test"]["perplexity"] == pytest.approx(141.2, abs=0.1)
    accuracy = {x["distance"]: x["accuracy"] for x in result["agreement"]}
    assert accuracy[1] > 0.6
    assert [accuracy[distance] for distance in (7, 10, 13)] == [0.5] * 3


def test_state_carries_across_lines_unless_they_are_independent(recurrent, text, printed):
    def scored(*options):
        return strict(
            printed("score", recurrent, f"--target={text['data.test']}", "--json", *options)
        )

    whole, apart = scored("--per-token"), scored("--independent")
    assert whole["tokens"] == apart["tokens"] == 4 * (5 + 4 + 3 + 2) + 16
    assert whole["perplexity"] == pytest.approx(RunFolder(recurrent).read_result().test.perplexity)
    assert whole["perplexity"] < 1.1
    assert apart["perplexity"] > 4 ** (16 / 72)  # a line's first word is one of four
    tokens, log_probs = zip(*whole["token_log_probs"][3], strict=True)
    assert tokens == ("four", "after-four", "</s>")
    assert sum(log_probs) == pytest.approx(whole["log_probs"][3])


@pytest.mark.parametrize("model", ["recurrent", "counted"])
def test_a_file_as_people_save_it_scores_as_the_clean_one(model, request, tmp_path, printed):
    run, results = request.getfixturevalue(model), []
    for content in b"one two\nfour new\n", b"\xef\xbb\xbf one  two\r\n\r\nfour new":
        (tmp_path / "text").write_bytes(content)
        results.append(strict(printed("score", run, f"--target={tmp_path / 'text'}", "--json")))
    assert results[1]["log_probs"].pop(1) == results[1]["line_tokens"].pop(1) == 0
    assert results[0] == results[1]


@pytest.mark.parametrize("model", ["recurrent", "counted"])
def test_samples_continue_the_prompt_and_follow_from_the_seed(model, request, printed):
    run = request.getfixturevalue(model)
    assert printed("sample", run, "--prompt=three", "--top-k=1").startswith("three four after-")
    opened = jaxmt.load(run)
    wild = {"temperature": 5.0, "max_length": 4}
    (many,), (few,), (other,) = (
        opened.sample(["Zorblat two"], count, seed=seed, **wild)
        for count, seed in ((40, 1), (32, 1), (32, 2))
    )
    assert many[:32] == few != other and many[32:] != few[:8]
    assert all(x.text.startswith("Zorblat two") and len(x.text.split()) <= 6 for x in many)
    own = opened.token_log_probs([x.text for x in few], independent=True)
    assert [x.log_prob for x in few] == pytest.approx(
        [sum(p for _, p in x[2:]) for x in own], abs=1e-3
    )


@pytest.mark.slow
def test_a_zero_probability_is_an_infinite_perplexity(tmp_path, printed, refused):
    (tmp_path / "train").write_text("a b\n")
    (tmp_path / "test").write_text("a b\nb a\n")
    settings = {f"data.{name}": tmp_path / name for name in ("train", "test")}
    grid = "--only=kneser-ney", "--grid=model.smoothing=mle,add_k", "--seeds=1,2"
    given = "--config=lm", f"--workdir={tmp_path / 'sweep'}", *flags(settings | {"model.order": 2})
    report = strict(printed("sweep", "run", *given, *grid, "--json"))
    rows = {row["grid"]["model.smoothing"]: row for row in report["rows"]}
    assert rows["mle"]["perplexity"]["mean"] == math.inf
    # Three bigrams seen once, and three never, each after a word seen once; V = 4.
    assert rows["add_k"]["perplexity"]["mean"] == pytest.approx((5 / 2 * 5) ** 0.5)
    assert "inf" in (tmp_path / "sweep" / "report.md").read_text()

    run = tmp_path / "sweep" / rows["mle"]["name"] / "seed-1"
    scores = strict(printed("score", run, f"--target={tmp_path / 'test'}", "--json"))
    assert (scores["perplexity"], scores["log_probs"]) == (math.inf, [0, -math.inf])
    assert strict(printed("inspect", run, "--json"))["result"]["test"]["perplexity"] == math.inf
    assert printed("sample", run) == "a b\n"
    assert "has seen no word after 'c'" in refused("sample", run, "--prompt=c")


def test_an_arpa_file_and_an_export_score_as_their_run(counted, text, tmp_path, printed):
    printed("arpa", counted, f"--output={tmp_path / 'model.arpa'}")
    jaxmt.export(counted, tmp_path / "export")
    lines = [*Path(text["data.test"]).read_text().splitlines(), "four new one"]
    run, *others = (jaxmt.load(x).score(lines) for x in (counted, *tmp_path.iterdir()))
    assert len(others) == 2
    assert all(other.log_probs == pytest.approx(run.log_probs, abs=1e-4) for other in others)


def test_language_models_rerank_by_the_candidates_alone(recurrent, counted, tmp_path, printed):
    (tmp_path / "source").write_text("x\ny\n")
    candidates = ["0 ||| two one four", "0 ||| one two three four after-one", "0 ||| "]
    candidates += ["1 ||| four after-four", "1 ||| after-four four"]
    (tmp_path / "nbest").write_text("".join(f"{x} ||| f= 0 ||| 0\n" for x in candidates))
    files = f"--source={tmp_path / 'source'}", f"--nbest={tmp_path / 'nbest'}"
    best = printed("rerank", recurrent, counted, *files)
    assert best == "one two three four after-one\nfour after-four\n"


@pytest.mark.slow
def test_heads_are_the_softmax_of_queries_and_keys(small, tmp_path):
    settings = {"model.decoder": "transformer", "model.transformer.heads": 2, "train.steps": 2}
    jaxmt.train("lm", tmp_path, small | settings | {"train.evaluate": False})
    model, lines = jaxmt.load(tmp_path), ["two three", "one two three four"]
    ((name, found),) = model.heads(lines)[0].items()
    calls = model.activations(model.batch(lines))
    queries, keys = (calls[f"{name}.{x}"][0][0, :3].reshape(3, 2, 8) for x in ("query", "key"))
    weights = np.exp(np.einsum("qhd,khd->hqk", queries, keys) / 8**0.5) * np.tri(3)
    assert found == pytest.approx(weights / weights.sum(axis=-1, keepdims=True), abs=1e-5)


def test_inspection_shows_tokens_as_text_and_knows_what_does_not_apply(recurrent, counted):
    run = jaxmt.inspect(recurrent)
    page = run.html(["one <b>two</b>"])
    assert "&lt;b&gt;two&lt;/b&gt;</span>" in page and "<b>two" not in page
    assert ">after-one</span>" in jaxmt.inspect(counted).html()
    assert run.summary()["vocabulary"] == {"target": 12}
    table = run.weights()["embedder.embedding"][4:]
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    word = RunFolder(recurrent).tokenizers()[1].words[0]
    assert run.nearest(word, count=1)[0][1] == pytest.approx(max(table[1:] @ table[0]), abs=1e-5)
    assert (
        jaxmt.inspect(counted).summary()["parameter_count"]
        == RunFolder(counted).read_result().parameters
    )
    with pytest.raises(jaxmt.InputError, match="no encoder"):
        run.plot_attention("one two")


def test_mistakes_get_one_message(recurrent, counted, text, tmp_path, refused):
    target = f"--target={text['data.test']}"
    assert "is a language model" in refused("translate", recurrent, f"--input={text['data.test']}")
    assert "no source" in refused("score", recurrent, target, f"--source={text['data.test']}")
    assert "no ensemble" in refused("score", recurrent, counted, target)
    assert "not a count-based" in refused("arpa", recurrent)
    assert text["data.dev"] in refused("score", text["data.dev"], target)
    for config, settings, words in [
        ("luong", {"model.variational": True}, "model.encoder=none"),
        ("luong", {"data.corpus": "ptb"}, "model.encoder=none"),
        ("luong", {"train.epochs": 0}, "above 0"),
        ("lm", {"train.best_metric": "bleu"}, "is for translation"),
        ("lm", {"data.train": tmp_path / "absent"}, "absent"),
        ("lm", {"data.train": text["data.train"], "model.smoothing": "interpolation"}, "data.dev"),
        ("lm", {"model.decoder": "feed_forward", "model.order": 1}, "2 or more"),
        ("lm", {"model.decoder": "transformer", "decode.stride": 36}, "at most"),
    ]:
        assert words in refused(
            "train", f"--config={config}", f"--workdir={tmp_path / 'run'}", *flags(settings)
        )


def test_the_probes_pairs_differ_in_the_verb_and_none_is_in_the_toy_corpus():
    singular = {x[0] for x in agreement.NOUNS} | {x[0] for x in agreement.PREDICATES}
    for distance, right, wrong in agreement.pairs():
        one, other, verb = right.split(), wrong.split(), 1 + distance
        assert [i for i, (a, b) in enumerate(zip(one, other, strict=True)) if a != b] == [verb]
        assert (one[1] in singular) == (one[verb] in singular) != (other[verb] in singular)
    lines = [x for split in agreement.corpus().values() for x in split]
    lines += [pair.right for pair in agreement.pairs()]
    assert len(set(lines)) == len(lines) == 9000 + 1200


def test_unknown_words_are_counted_aloud(counted, tmp_path, capsys):
    (tmp_path / "text").write_text("one new <unk> newer\n")
    assert main(["score", str(counted), f"--target={tmp_path / 'text'}"]) == 0
    assert "has 2 tokens outside the vocabulary" in capsys.readouterr().err


def test_an_arpa_file_may_be_packed_and_is_no_translation_run(counted, tmp_path, printed, refused):
    packed = tmp_path / "model.arpa.gz"
    printed("arpa", counted, f"--output={packed}")
    ours, read = (jaxmt.load(x).score(["one two new"]).perplexity for x in (counted, packed))
    assert read == pytest.approx(ours, rel=1e-4)
    assert f"{packed} is a file" in refused("translate", packed)

    other = tmp_path / "capitals.arpa"
    other.write_bytes(gzip.decompress(packed.read_bytes()).replace(b"<unk>", b"<UNK>"))
    assert jaxmt.load(other).score(["one two new"]).perplexity == read


def test_a_small_dev_set_scores_the_same_during_training_and_after(recurrent):
    run = RunFolder(recurrent)
    during = min(line["dev_perplexity"] for line in run.metrics() if "dev_perplexity" in line)
    assert during == pytest.approx(run.read_result().dev.perplexity, rel=1e-4)
    assert not traits.alignment_is_a_guess(run)


def test_learned_positions_cannot_change_in_fine_tuning(small, tmp_path):
    model = {"model.decoder": "transformer", "model.transformer.positions": "learned"}
    settings = small | model | {"train.steps": 1, "train.evaluate": False}
    jaxmt.train("lm", tmp_path / "parent", settings)
    child = settings | {"train.init_from": tmp_path / "parent", "train.window": 12}
    with pytest.raises(jaxmt.InputError, match="has learned 10 positions"):
        jaxmt.train("lm", tmp_path / "child", child)
