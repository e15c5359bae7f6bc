"""Unigram subwords, composed accents, and cutting words at random."""

import collections
import json
import math
import random
import unicodedata

import numpy as np
import pytest
from subword_nmt import apply_bpe

from jaxmt.data.corpora import toy
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.tokenizers import sentencepieces
from jaxmt.text.tokenizers.stored import KINDS
from jaxmt.text.tokenizers.words import EOS, UNK
from tests.helpers import write_pair

LINES = [pair.german for pair in toy.generate()["train"][:300]] + ["Quoi\u202f? pě1 pě2"] * 9
HARD = [
    "Ẹ̀kọ́ dára.",
    "ภาษาไทย ง่าย",
    "See https://a.b/c?d=1, it’s 5% off.",
    "猫が\u3000眠る。 ｆｕｌｌ ① ﬁ 🙂👍🏽",
    "<unk> </s> <0x41> ▁a▁▁b ▁ a\u00a0b a\u200db \u05e9\u05dc\u05d5\u05dd",
]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    prefix = write_pair(tmp_path_factory.mktemp("text") / "train", LINES, LINES)

    def open_(units="unigram", seed=1, **own):
        data = {"train": prefix, "units": units, "vocab_size": 500, "merges": 200, **own}
        config = merge_and_check({"data": data, "seed": seed, "train.batch_size": 16})
        tokenizers = (data := TrainingData(config)).initial_tokenizers(config)
        return tokenizers[1], data.batches(data.encoded(tokenizers), config)

    return open_


def test_decoding_gives_any_text_back(opened):
    (tokenizer, _), chance = opened(), random.Random(0)
    letters = [x for x in map(chr, range(0x21, 0x3100)) if not x.isspace()]
    words = ["".join(chance.choices(letters, k=chance.randint(1, 9))) for _ in range(900)]
    stored = KINDS["unigram"].from_json(json.loads(json.dumps(tokenizer.to_json())))
    assert len(tokenizer) <= 500
    for line in [*HARD, *LINES, *(" ".join(words[n : n + 3]) for n in range(0, 900, 3))]:
        line = unicodedata.normalize("NFC", line)
        ids = stored.encode(line)
        assert UNK not in ids and stored.decode(ids) == line
        assert len(owners := stored.word_indices(line)) == len(ids)
        assert sorted(set(owners)) == list(range(len(line.split())))


def test_training_reads_the_pieces_that_translating_does(opened):
    tokenizer, batches = opened()
    rows = (row for n in range(batches.steps_per_epoch) for row in batches[n].source if row.any())
    assert sorted(tuple(x[x > 0]) for x in rows) == sorted(
        tuple(tokenizer.encode(x)) for x in LINES
    )


def test_more_characters_than_pieces_are_no_obstacle():
    counts = {"".join(map(chr, range(n, n + 5))): 1 for n in range(0x4E00, 0x5E00, 4)}
    tokenizer = sentencepieces.UnigramTokenizer.from_model(
        sentencepieces.learn_model(counts, 300), None
    )
    assert len(tokenizer) <= 300
    assert all(tokenizer.decode(tokenizer.encode(word)) == word for word in counts)


def test_bytes_that_a_model_writes_never_break_a_line(opened):
    tokenizer = opened()[0]
    ids = [tokenizer.names().index(f"<0x{x:02X}>") for x in b"a\n\0b\xff\xe2\x80\xa8c"]
    assert tokenizer.decode(ids) == "a b c"


def test_the_model_is_learned_once_for_all_seeds(opened, monkeypatch):
    first = opened()[0]
    monkeypatch.setattr(sentencepieces, "learn_model", None)
    assert opened(seed=2)[0] == first


@pytest.mark.parametrize("units", ["words", "bpe", "characters", "unigram"])
def test_accents_are_composed_only_by_a_tokenizer_that_records_it(units, opened):
    stored = opened(units)[0].to_json()
    assert stored["unicode"] == "NFC"
    new = KINDS[units].from_json(stored)
    old = KINDS[units].from_json({k: x for k, x in stored.items() if k != "unicode"})
    decomposed = unicodedata.normalize("NFD", "pě1 pě2")
    assert new.encode(decomposed) == new.encode("pě1 pě2") == old.encode("pě1 pě2")
    assert UNK not in new.encode(decomposed) and old.encode(decomposed) != new.encode(decomposed)


def test_a_cut_is_sampled_by_its_probability_to_a_power(opened):
    tokenizer, chance, word = opened()[0], random.Random(0), "▁sehen"
    model = tokenizer._processor
    scores = {model.id_to_piece(n): model.get_score(n) for n in range(257, model.get_piece_size())}

    def cuts(text):
        heads = [text[:n] for n in range(1, len(text) + 1) if text[:n] in scores]
        return [(x, *rest) for x in heads for rest in cuts(text[len(x) :])] if text else [()]

    weights = {cut: math.exp(0.2 * sum(map(scores.get, cut))) for cut in cuts(word)}
    best = sorted(weights, key=weights.get)[-sentencepieces.CANDIDATES :]
    drawn = collections.Counter(
        tuple(tokenizer.sample("sehen", False, chance, 0.2)) for _ in range(9999)
    )
    assert len(best) > 3 and drawn.keys() <= set(best)
    for cut in best:
        assert drawn[cut] / 9999 == pytest.approx(
            weights[cut] / sum(map(weights.get, best)), abs=0.02
        )


def test_bpe_dropout_cuts_as_finely_as_subword_nmts(opened, monkeypatch):
    tokenizer, chance = opened("bpe")[0], random.Random(0)
    words = " ".join(LINES).split()
    assert [tokenizer.sample(x, False, chance, 0) for x in words] == [
        tokenizer.segment(x, False) for x in words
    ]
    monkeypatch.setattr(tokenizer, "_within_vocabulary", lambda pieces: pieces)
    monkeypatch.setattr(apply_bpe, "random", chance)
    codes = {(x, y.replace(" ", "</w>")): n for n, (x, y) in enumerate(tokenizer.codes.merges)}
    theirs = [apply_bpe.encode(x, codes, {}, None, "@@", (0, 2), {}, dropout=0.3) for x in words]
    ours = [tokenizer.sample(x, False, chance, 0.3) for x in words]
    assert sum(map(len, ours)) == pytest.approx(sum(map(len, theirs)), rel=0.03)


@pytest.mark.parametrize("own", [{"sampling_alpha": 0.1}, {"units": "bpe", "bpe_dropout": 0.1}])
def test_random_cuts_follow_from_the_seed_and_the_step(own, opened):
    tokenizer, batches = opened(**own)
    steps = batches.steps_per_epoch
    two = [batches[step] for step in range(2 * steps)]
    resumed = opened(**own)[1]
    for ours, theirs in zip(
        resumed.share(steps + 3, lambda _: range(4, 9)), two[steps + 3], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs[4:9])

    def targets(epoch):
        return sorted(tuple(x[x > EOS]) for batch in epoch for x in batch.target if x.any())

    first, second = targets(two[:steps]), targets(two[steps:])
    lines = [tokenizer.decode(tokenizer.encode(line)) for line in LINES]
    assert (
        sorted(map(tokenizer.decode, first))
        == sorted(map(tokenizer.decode, second))
        == sorted(lines)
    )
    assert len(set(first) & set(second)) < len(LINES) / 4
    assert len({batch.target.shape for batch in two}) <= 3


def test_a_large_text_without_spaces_is_sampled_from_all_of_it(monkeypatch):
    monkeypatch.setattr(sentencepieces, "MAX_CHARACTERS", 0)
    monkeypatch.setattr(sentencepieces, "CHARACTERS_PER_PIECE", 4)
    counts = {f"{start}{n:04}": 1 for start in ("aaaa", "zzzz") for n in range(2000)}
    tokenizer = sentencepieces.UnigramTokenizer.from_model(
        sentencepieces.learn_model(counts, 300), None
    )
    assert {"▁aaaa", "▁zzzz"} <= set(tokenizer.words)
