"""A search with a model's fast steps equals one with its plain `step`."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmt.data.batches import pad
from jaxmt.inference.decoding import SearchOptions
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import jit
from jaxmt.search.beam import over_beam
from jaxmt.tasks.translation import programs
from jaxmt.tasks.translation.engine import Engine
from jaxmt.text.tokenizers.words import EOS, PAD
from tests.nn.models import SOURCES, build

TRANSFORMER = {"encoder": "transformer", "decoder": "transformer", "num_layers": 2}
TOKENS = pad([*SOURCES, [], [7, 7], [9, 4, 5, 6, 8]], 8, 9)


def plain(model, tokens, mask, capacity, *_):
    return programs.BeamStart(
        over_beam(programs.plain_stepper(model)), *model.start(tokens, mask, capacity)
    )


@pytest.mark.parametrize(
    ("model", "beam"),
    [
        (TRANSFORMER | {"transformer.pre_norm": True, "tie_embeddings": "target"}, 3),
        pytest.param(TRANSFORMER, 1, marks=pytest.mark.slow),
        pytest.param(TRANSFORMER | {"encoder": "recurrent"}, 12, marks=pytest.mark.slow),
        pytest.param(TRANSFORMER, 13, marks=pytest.mark.slow),
        pytest.param({"attention.window": "local_p"}, 3, marks=pytest.mark.slow),
    ],
)
def test_rows_that_are_reused_and_outputs_that_fill_the_cache(model, beam, monkeypatch):
    network, weights = build(model)
    weights["output"].get("project", weights["output"])["bias"][EOS] = -4
    options = SearchOptions(beam, min(beam, 2), 3.0, 0.1, 1.0, 3)

    def search(at_once):
        run = jit(lambda w, x: programs.search(network.model(w), x, options, at_once), small=True)
        return jax.device_get(run(weights, (TOKENS, None)))

    fast = search(2)
    monkeypatch.setattr(programs, "start_beam", plain)
    expected = search(len(TOKENS))
    real = (TOKENS != PAD).any(axis=1)
    assert np.isfinite(fast.scores[real]).all() and not np.isfinite(fast.scores[~real]).any()
    assert fast.lengths.max() > 6, "so the cache's last part is read"
    for ours, theirs in zip(fast, expected, strict=True):
        assert_allclose(ours[real], theirs[real], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, TRANSFORMER])
def test_a_model_with_a_nan_for_one_word_is_refused(model):
    network, weights = build(model)
    weights["output"]["project"]["bias"][6] = 3
    engine, decode = Engine(network, Devices(1)), network.config.decode
    assert engine.search(weights, ["a b", "c"], decode, nbest=5)
    weights["target_embedder"]["embedding"][6] = np.nan
    with pytest.raises(InputError, match="not finite"):
        engine.search(weights, ["a b", "c"], decode, nbest=5)


def test_a_users_self_attention_gets_its_keys_in_the_words_order():
    network, weights = build(TRANSFORMER)
    model = network.model(weights)

    def scratch():
        return jax.eval_shape(lambda x: programs.start_beam(model, x, x != PAD, 4, 2, 2)[3], TOKENS)

    assert scratch()
    for layer in model.decoder.layers:
        layer.self_attention.normalizer = lambda logits, visible: jax.nn.softmax(logits)
    assert not scratch()
