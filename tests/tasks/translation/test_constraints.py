"""Prefixes, lengths, n-grams and MBR through a trained run; a source's prefix; longer tests."""

import pytest
from sacrebleu import sentence_chrf

import jaxmt
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import load_held_out
from jaxmt.tasks.task import open_data
from jaxmt.text.tokenizers.words import PAD, UNK

LINES = ["cats drink milk", "", "the big red dogs see"]


@pytest.fixture(scope="module")
def translator(trained):
    return jaxmt.load(trained)


def test_an_output_begins_with_its_prefix_and_has_its_own_probability(translator):
    prefixes = ["DOGS Zorblat", "FISH", ""]
    found = [own[0] for own in translator.nbest(LINES, 1, prefixes=prefixes)]
    assert found[0].text.startswith("DOGS Zorblat") and found[1].text == ""
    assert found[2].text == translator.translate(LINES)[2]
    (log_prob,) = translator.score(LINES[:1], [found[0].text]).log_probs
    assert found[0].log_prob == pytest.approx(log_prob, abs=1e-3)
    with pytest.raises(jaxmt.InputError, match="3 lines of input but 2 prefixes"):
        translator.translate(LINES, prefixes=prefixes[:2])


@pytest.mark.slow
def test_a_prefix_may_be_longer_than_the_limit_and_comes_from_a_file(
    trained, tmp_path, printed, refused
):
    long = " ".join(["MILK"] * 40)
    (tmp_path / "in").write_text("cats\nmilk\n\n")
    (tmp_path / "prefix").write_bytes(f"\ufeff{long}\r\nRED".encode())
    line = "translate", trained, f"--input={tmp_path / 'in'}", f"--prefix={tmp_path / 'prefix'}"
    first, second, third = printed(*line).splitlines()
    assert first.startswith(long) and second.startswith("RED") and third == ""
    assert "would overwrite" in refused(*line, f"--output={tmp_path / 'prefix'}")
    (tmp_path / "prefix").write_text("RED\n")
    assert f"{tmp_path / 'prefix'} has 1" in refused(*line)


@pytest.mark.slow
def test_a_least_length_overrules_the_limit_and_no_word_comes_twice(translator):
    (long,) = translator.translate(["milk"], min_length=30)
    assert len(long.split()) == 30
    (words,) = map(str.split, translator.translate(["milk milk"], min_length=6, no_repeat_ngram=1))
    assert len(set(words)) == len(words) >= 6
    with pytest.raises(
        jaxmt.InputError, match="no output with min_length=30 and no_repeat_ngram=1"
    ):
        translator.translate(["milk"], min_length=30, no_repeat_ngram=1)


def test_mbr_ranks_the_beam_by_its_mean_chrf(translator):
    (beam,), (ranked,) = (translator.nbest(LINES[2:], 4, mbr=x) for x in ("none", "beam"))
    means = {x.text: sum(sentence_chrf(x.text, [y.text]).score for y in beam) / 4 for x in beam}
    assert {x.text: x.score for x in ranked} == pytest.approx(means) and len(means) == 4
    assert [x.score for x in ranked] == sorted((x.score for x in ranked), reverse=True)


@pytest.mark.slow
def test_mbr_over_samples_does_not_depend_on_a_lines_place(translator):
    lines = ["fish fish fish eat eat milk milk", *LINES]
    found = translator.nbest(lines, 3, mbr="samples")
    assert len(found[0]) > 1 and [x[0].text for x in found[1:3]] == ["CATS DRINK MILK", ""]
    again = translator.nbest(lines[::-1], 3, mbr="samples", batch_size=5)[::-1]
    ours, theirs = ([(x.text, x.score) for own in lists for x in own] for lists in (found, again))
    assert ours == [(text, pytest.approx(score)) for text, score in theirs]


@pytest.mark.parametrize("units", [{}, {"units": "bpe", "merges": 20, "bpe_dropout": 0.1}])
def test_a_source_prefix_is_in_the_vocabulary_and_before_every_training_source(tiny, units):
    config = merge_and_check(tiny, {"data": units | {"source_prefix": " <2de>  please "}})
    data = open_data(config)
    source, _ = tokenizers = data.initial_tokenizers(config)
    batches, before = data.batches(data.encoded(tokenizers), config), source.encode("<2de> please")
    rows = [x for step in range(batches.steps_per_epoch) for x in batches[step].source if x.any()]
    assert len(rows) == data.pair_count and UNK not in before
    assert all(x[: len(before)].tolist() == before and x[len(before)] != PAD for x in rows)
    assert not len(source.array(" "))


@pytest.mark.slow
def test_words_are_replaced_and_aligned_past_the_source_prefix(trained, tmp_path):
    own = RunFolder(trained).config()
    jaxmt.train(own, tmp_path, {"data.source_prefix": "in capitals :"})
    translator = jaxmt.load(tmp_path)
    assert translator.translate(["see Zorblat eat"], replace_unk=True) == ["SEE Zorblat EAT"]
    assert translator.align(["cats eat fish"], ["CATS EAT FISH"]) == [[(0, 0), (1, 1), (2, 2)]]
    (trace,) = translator.trace(["see Zorblat"])
    assert trace.source == ["in", "capitals", ":", "see", "Zorblat"] and trace.unknown_source == [4]


def test_the_longer_test_set_has_only_pairs_that_training_drops(tiny):
    config = merge_and_check(tiny, {"data": {"max_length": 4, "test_longer": 30}})
    longer, data = load_held_out(config)["test.longer"], open_data(config)
    assert len(longer.sources) == 30 and {len(x.split()) for x in longer.sources} == {5, 6}
    assert [x.lower() for x in longer.targets] == [x.lower() for x in longer.sources]
    assert max(len(x.split()) for x in data.sample(data.pair_count)[0]) == 4
    with pytest.raises(jaxmt.InputError, match="finds no training source of more than"):
        load_held_out(merge_and_check(config, {"data.max_length": 6}))
