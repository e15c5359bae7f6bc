"""Search and scoring with marks and spellers, on random weights, against brute force."""

import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxmt.models.vocabularies import with_rare_word_support
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.search.beam import Hypotheses
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.alignment import attention_links
from jaxmt.tasks.translation.engine import Engine, best_spellings
from jaxmt.tasks.translation.loading import EnsembleNetwork
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.tasks.translation.processing import Postprocessor
from jaxmt.text.tokenizers.words import BOS, EOS, UNK, SpellingTokenizer, WordTokenizer
from tests.nn import oracle


def build(settings, seed=0):
    model = {"hidden_size": 6, "embed_size": 5, "num_layers": 1, "characters.max_length": 2}
    config = merge_and_check(
        {"model": model, "decode": {"max_length_extra": 1, "length_penalty": 3}}, settings
    )
    words = WordTokenizer(["cat", "dog"])
    task = TranslationNetwork(
        config, with_rare_word_support(config, (words, words), [Counter("ab")] * 2)
    )
    rng = np.random.default_rng(seed)
    weights = jax.tree.map(lambda x: rng.normal(0, 0.7, x.shape).astype("f"), task.weight_shapes)
    weights["output"]["project"]["bias"][[UNK, EOS]] += 2, -2
    return task, weights


@pytest.mark.parametrize("annotation", ["copyable", "posall"])
def test_a_given_target_is_scored_by_the_sum_over_its_marks(annotation):
    task, weights = build({"data.annotation": annotation})
    (source, target), pair = task.tokenizers, ("Ann cat Bob", "dog Bob Ann cat")
    expected, read = [], [BOS]
    for wanted in [*target.encode(pair[1]), EOS]:
        log_probs = oracle.run(weights, task.config.model, source.encode(pair[0]), read)[0][-1]
        fitting = [index for index in range(len(target)) if target.unmarked(index) == wanted]
        expected.append(logsumexp(log_probs[fitting]))
        read.append(max(fitting, key=log_probs.__getitem__))
    scores = Engine(task, Devices(1)).score_pairs(weights, pair[:1], pair[1:], 1)
    assert max(read) >= target.first_mark and scores.tokens == len(expected)
    assert scores.log_probs[0] == pytest.approx(sum(expected), rel=1e-4)
    assert scores.word_perplexity == pytest.approx(np.exp(-sum(expected) / 5), rel=1e-3)


@pytest.mark.slow
def test_an_ensemble_of_hybrids_finds_each_unknown_words_best_spelling():
    paths = {"speller": "same_path"}, {"speller": "separate_path", "embedder": "hybrid"}
    tasks, weights = zip(*(build({"model": x}, seed) for seed, x in enumerate(paths)), strict=True)
    task = EnsembleNetwork(tasks, [0, 1])
    engine, postprocessor = Engine(task, Devices(1)), Postprocessor(task.tokenizers, {})
    found = engine.search(weights, ["ab cat", ""], task.config.decode, nbest=3)
    texts = [postprocessor.text(each, "ab cat", "emit") for each in found[0]]
    assert found[1][0].ids == [] and UNK in found[0][0].ids
    assert all(
        set(text.split()) <= {"cat", "dog", "a", "b", "aa", "ab", "ba", "bb"} for text in texts
    )

    words, place = texts[0].split(), found[0][0].ids.index(UNK)
    spellings = map("".join, [*"ab", *itertools.product("ab", repeat=2)])
    others = [" ".join([*words[:place], word, *words[place + 1 :]]) for word in spellings]
    scores = engine.score_pairs(weights, ["ab cat"] * 9, [*texts, *others], 16).log_probs
    (again,) = engine.force_hypotheses(weights, ["ab cat"], found[0][:1], 16)
    assert again.log_probs.sum() == pytest.approx(scores[0], rel=1e-4)
    assert scores[:3] == pytest.approx([each.log_prob for each in found[0]], rel=1e-4)
    assert scores[0] == pytest.approx(max(scores[3:]), rel=1e-5) and len(set(scores[3:])) == 6


def test_a_speller_never_writes_unk_itself():
    tokenizer = SpellingTokenizer([], None, list("<unk>"), 5)
    rows = np.array([[4, 5, 6, 7, 8], [5, 6, 0, 0, 0]])[None], None, [[5, 2]], [[-1, -2]]
    best = Hypotheses(*rows, np.zeros((1, 2)))
    assert list(best_spellings(lambda _: best, [np.zeros(1)], tokenizer)) == [("un", -2)]


def test_a_words_attention_is_the_sum_over_its_pieces():
    attention = np.array([[0.4, 0.3, 0.3], [0.9, 0, 0.1], [0.4, 0.6, 0], [0, 0, 1]])
    assert attention_links(attention, "emit", ([0, 1, 1], [0, 1, 1])) == [(1, 0), (0, 1)]
    assert attention_links(attention[:1], "emit", ([0, 1, 1], [])) == []


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"data.source_codes": "x"}, "need data.units=bpe"),
        ({"data.units": "sentencepiece"}, "your model's file"),
        ({"data.units": "bpe", "model.speller": "same_path"}, "for whole words"),
        ({"data.units": "characters", "decode.learn_dictionary": True}, "for whole words"),
        ({"data": {"units": "bpe", "joint": False}, "model.tie_embeddings": "all"}, "same codes"),
        ({"data.annotation": "posunk", "model.speller": "same_path"}, "no word left to copy"),
        ({"data.annotation": "copyable", "model.embedder": "hybrid"}, "numbers unknown"),
        ({"model": {"speller": "separate_path", "decoder": "transformer"}}, "same_path"),
        ({"model.output": "hierarchical", "train.label_smoothing": 0.1}, "every node"),
        ({"model": {"output": "hierarchical", "tie_embeddings": "target"}}, "to tie"),
        ({"model": {"output": "hierarchical", "tree.kind": "ontology"}}, "parent-child file"),
    ],
)
def test_remedies_that_do_not_fit_are_refused_with_the_reason(settings, reason):
    with pytest.raises(InputError, match=reason):
        merge_and_check(settings)
