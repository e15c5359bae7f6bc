import importlib.util
import os

import numpy as np
import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.tasks.dictionary import make_dictionary
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import TrainingData, pair_batches
from jaxmt.text.tokenizers.words import EOS, PAD
from tests.helpers import write_pair


def opened(folder, sources, targets, links=None, **settings):
    if links is not None:
        (folder / "train.links").write_bytes(links.encode())
    config = merge_and_check(
        {"data.train": write_pair(folder / "train", sources, targets)}, settings
    )
    return config, TrainingData(config)


def test_of_several_links_the_likeliest_within_reach_is_kept(tmp_path):
    far = "dog " + "x " * 8 + "the"
    sources, targets = ["dog", "the dog", "", "the", far], ["Hund", "Hund", "y", "der", "a " * 9]
    targets[-1] += "Hund"
    links = "\ufeff0-0\r\n0-0 1-0\r\n\r\n0-0\r\n0-9 9p9"
    config, data = opened(tmp_path, sources, targets, links, decode={"learn_dictionary": True})
    assert data.aligned.places.tolist() == [0, 1, -1, 0, *[-1] * 9, 9]
    assert make_dictionary(config, data) == {"dog": "Hund", "the": "Hund"}
    assert make_dictionary(merge_and_check(config, {"decode.dictionary_min_count": 3})) == {
        "dog": "Hund"
    }


@pytest.mark.parametrize("case", ["truecase", "lower"])
def test_a_learned_dictionary_has_no_capital_from_a_lines_start(case, tmp_path):
    settings = {"data.case": case, "decode": {"learn_dictionary": True, "dictionary_min_count": 3}}
    pairs = ["Red cats"] * 2 + ["a red cats"], ["Rote Katzen"] * 2 + ["x rote Katzen"]
    config, data = opened(tmp_path, *pairs, "0-0 1-1\n0-0 1-1\n1-1 2-2", **settings)
    assert make_dictionary(config, data) == {"red": "rote", "cats": "Katzen"}


def test_links_count_the_words_as_typed_in_the_stated_form(tmp_path):
    form = {"tokenize": "moses", "links_base": 1, "links_reversed": True}
    _, data = opened(tmp_path, ['"Well," Tom said.'], ["Tom: gut!"], "1-2 2-1\n", data=form)
    assert data.aligned.places.tolist() == [4, -1, 1, -1]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("0-0\n0-x\n", "train.links, line 2: '0-x' is not a link"),
        ("0-0\n0-1\n", "train.links, line 2: a link points past"),
        ("0-0\n", "train.links has 1"),
        ("\n\n", "has no links"),
    ],
)
def test_bad_links_are_refused_with_their_line(links, message, tmp_path):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, ["a", "b"], ["A", "B"], links)[1].check_links()


def test_eflomal_finds_a_synthetic_word_order_and_its_links_are_kept(tmp_path):
    if not (importlib.util.find_spec("eflomal") or os.environ.get("JAXMT_REQUIRE_EFLOMAL")):
        pytest.skip("needs eflomal: pip install '.[align]'")
    rng = np.random.default_rng(0)
    lines = [rng.permutation(30)[:6].astype(str) for _ in range(300)]
    sources, targets = map(" ".join, lines), (" ".join(x[[1, 0, 2, 3, 5, 4]]) for x in lines)
    config, data = opened(tmp_path, ["", *sources], ["a", *targets])
    assert np.mean(data.aligned.places[1:].reshape(-1, 6) == [1, 0, 2, 3, 5, 4]) > 0.8
    assert (TrainingData(config).aligned.places == data.aligned.places).all()


def test_without_links_or_an_aligner_the_message_names_both(tmp_path, monkeypatch):
    _, data = opened(tmp_path, ["a"], ["b"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="data.links, or `pip install eflomal`"):
        data.check_links()


@pytest.mark.parametrize(
    "settings",
    [
        {"data": {"units": "bpe", "merges": 5, "joint": False}},
        {"data": {"units": "characters"}, "train.batch_tokens": 51},
        {"data.annotation": "posall", "model.embedder": "char_cnn"},
        {"data.annotation": "copyable"},
        {"model.embedder": "hybrid", "model.speller": "same_path"},
    ],
)
def test_training_reads_what_translation_does(settings, tmp_path):
    lines = ["The cat sees the cat", "", "Cats see the Zed", "the " + "long" * 15]
    settings = settings | {"data.case": "truecase", "data.min_count": 2}
    config, data = opened(tmp_path, lines, lines, "0-0\n\n3-3\n\n", **settings)
    source, target = tokenizers = data.learn_tokenizers(config)
    pairs = data.encoded(tokenizers, data.aligned.places)
    made, kept, rows = pair_batches(pairs, config), list(filter(None, lines)), []
    for batch in map(made.__getitem__, range(made.steps_per_epoch)):
        ids = batch.target[..., 0] if target.depth else batch.target
        rows += [(x, y[y != PAD].tolist()) for x, y in zip(batch.source, ids, strict=True) if y[0]]
    assert [x.tolist() for x in pairs.lengths()] == [
        [len(side.encode(line)) for line in kept] for side in tokenizers
    ]
    for line in kept:
        wanted, array = [*target.encode(line), EOS], source.array(line)
        (own,) = (x for x, y in rows if list(map(target.unmarked, y)) == wanted)
        assert (own[: len(array)] == array).all() and not own[len(array) :].any()
    counts = np.bincount([x for _, ids in rows for x in ids], minlength=len(target))
    assert pairs.target_counts() == pytest.approx(counts, abs=1e-5)
