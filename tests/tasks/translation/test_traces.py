"""What the views show is what the model did."""

import jax
import numpy as np
import pytest

import jaxmt
from jaxmt.runtime.devices import Devices
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.translation.engine import Engine
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.tasks.translation.traces import make_trace
from jaxmt.text.tokenizers.words import BOS, EOS, WordTokenizer
from tests.helpers import TINY, WORDS, write_pair
from tests.nn import oracle


@pytest.fixture(scope="module")
def translator(trained):
    return jaxmt.load(trained)


@pytest.mark.parametrize("window", ["local_m", "local_p"])
def test_traces_equal_the_equations_and_the_window_drawn_is_the_one_used(window):
    config = merge_and_check(TINY, {"model.attention": {"window": window, "radius": 1}})
    assert config.model.reverse_source
    task = TranslationNetwork(config, (WordTokenizer(WORDS),) * 2)
    rng = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), task.weight_shapes
    )
    sources = [" ".join(WORDS + WORDS[:4]), "milk Zorblat the cats see"]
    targets = ["dogs eat fish", " ".join(WORDS)]
    engine = Engine(task, Devices(1))
    for x in engine.force_decode(weights, sources, targets, 2):
        pair = sources[x.line], targets[x.line]
        trace = make_trace(config, task.tokenizers, pair, x.log_probs, x.attention, x.centres)
        source, target = map(task.tokenizers[0].encode, pair)
        log_probs, attention, _ = oracle.run(weights, config.model, source, [BOS, *target])
        expected = [step[word] for step, word in zip(log_probs, [*target, EOS], strict=True)]
        assert trace.log_probs == pytest.approx(expected, abs=1e-3)
        assert trace.attention == pytest.approx(np.array(attention), abs=1e-3)
        assert np.array_equal(trace.visible(), np.array(attention) > 0)
        assert trace.unknown_source == [1] * x.line


def test_links_are_in_original_word_order_although_the_source_is_reversed(translator):
    sources = ["cats drink milk", "", "the big dogs see red fish", "dogs"]
    found = translator.align(sources, [line.upper() for line in sources], batch_size=2)
    assert found == [[(i, i) for i in range(len(line.split()))] for line in sources]
    assert translator.align(["cats", ""], ["", "CATS"]) == [[], []]


def test_the_reading_step_is_the_one_after_the_emitting_step(translator):
    pair = ["the dogs eat fish"], ["THE DOGS EAT FISH"]
    emit, read = (
        {j: i for i, j in translator.align(*pair, alignment=x)[0]} for x in ("emit", "read")
    )
    assert [read[j] for j in range(3)] == [emit[j] for j in range(1, 4)]


def test_a_trace_has_the_translation_its_probability_and_its_replacements(translator):
    line = "the Zorblat see Quux"
    (trace,), ((best,),) = translator.trace([line]), translator.nbest([line], 1)
    assert " ".join(trace.target) == f"{best.text} </s>"
    assert trace.log_probs.sum() == pytest.approx(best.log_prob, abs=1e-4)
    words = [trace.replaced.get(j, word) for j, word in enumerate(trace.target[:-1])]
    assert [" ".join(words)] == translator.translate([line], replace_unk=True)
    assert trace.replaced == {1: "Zorblat", 3: "Quux"}


def test_another_checkpoint_follows_the_same_words(translator, trained):
    (trace,) = translator.trace(["dogs eat fish"], checkpoint=800)
    (expected,) = jaxmt.load(trained, 800).trace(["dogs eat fish"], ["DOGS EAT FISH"])
    assert np.array_equal(trace.attention, expected.attention)
    assert not np.array_equal(trace.attention, translator.trace(["dogs eat fish"])[0].attention)


def test_sentence_vectors_are_the_encoders_last_state(translator, trained):
    lines = ["the big dogs see red fish", "", "milk"]
    vectors, task = translator.sentence_vectors(lines), translator._engine.network
    weights = jax.tree.map(np.asarray, translator._weights)
    for i in 0, 2:
        source = task.tokenizers[0].encode(lines[i])
        summary = oracle.encode(weights, task.config.model, source)[2]
        assert vectors[i] == pytest.approx(summary, abs=1e-4)
    assert not vectors[1].any()


def test_align_and_evaluate_give_the_aer_of_a_runs_result(tiny, trained, tmp_path, printed):
    """The gold file counts from 1, has the target first, and is wrong about each first word."""
    sources = ["cats drink milk", "the dogs eat fish"]
    prefix = write_pair(tmp_path / "gold", sources, map(str.upper, sources))
    (tmp_path / "gold.links").write_bytes(b"\xef\xbb\xbf1-2 2-2 3-3\r\n1-3 2p2 3-3 4-4 ")
    pair = f"--source={prefix}.en", f"--target={prefix}.de"
    assert printed("align", trained, *pair) == "0-0 1-1 2-2\n0-0 1-1 2-2 3-3\n"
    printed("align", trained, *pair, f"--output={tmp_path}/ours")
    options = f"--alignments={tmp_path}/ours", f"--gold={prefix}.links", "--gold-base=1"
    assert printed("evaluate", *options, "--gold-reversed") == (
        f"AER {1 - (4 + 5) / (7 + 6):.4f}  precision {5 / 7:.4f}  recall {4 / 6:.4f}\n"
    )

    settings = tiny | {"data.test": prefix, "data.links_base": 1, "data.links_reversed": True}
    settings |= {"train.init_from": str(trained), "train.steps": 1, "train.learning_rate": 1e-9}
    assert jaxmt.train(settings, tmp_path / "run")["test"]["aer"] == pytest.approx(4 / 13)
    as_trained = RunFolder(tmp_path / "run").config()
    other = write_pair(tmp_path / "other", ["cats eat"], ["EAT"])
    (tmp_path / "other.links").write_text("1-0")
    new = {"data.dev": other, "data.links_base": 0, "data.links_reversed": False}
    splits = load_held_out_again(merge_and_check(as_trained, new), RunFolder(tmp_path / "run"))
    assert (1, 0) in splits["dev"].gold.links[0].sure & splits["test"].gold.links[0].sure
    with pytest.raises(jaxmt.InputError, match="gold.links, line 1: .* data.links_base"):
        jaxmt.train(settings | {"data.links_base": 0}, tmp_path / "other")
