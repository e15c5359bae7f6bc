"""The Transformer's parts against their equations, and its cached search against whole passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.data.batches import make_batch, pad
from jaxmt.inference.decoding import SearchOptions
from jaxmt.models.network import named_shapes
from jaxmt.nn.dropout import Dropout
from jaxmt.nn.transformer.positions import Alibi, Buckets
from jaxmt.runtime.programs import jit
from jaxmt.runtime.weights import by_name
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation import programs
from jaxmt.text.tokenizers.words import BOS, EOS
from tests.nn import oracle, transformer_oracle
from tests.nn.models import LOOSE, SNUG, SOURCES, TARGETS, build, check_against_the_equations

BOTH = {"encoder": "transformer", "decoder": "transformer", "hidden_size": 8, "dropout": 0}
MODELS = {
    "llama": {"attention.window": "local_p"}
    | {
        "transformer": {"positions": "rotary", "rotary_base": 50.0, "norm": "rms", "pre_norm": True}
        | {"activation": "swiglu", "heads": 4, "key_value_heads": 2, "query_key_norm": True}
        | {"sliding_window": 3, "feedforward_bias": False}
    },
    "t5": {"tie_embeddings": "all", "output_bias": False, "attention.window": "local_m"}
    | {
        "transformer": {"positions": "buckets", "buckets": 6, "max_distance": 7, "head_size": 3}
        | {"activation": "geglu", "scale": False, "embedding_scale": "output", "pre_norm": True}
    },
    "alibi": {"attention": {"window": "local_p", "gaussian": False}, "tie_embeddings": "inputs"}
    | {
        "transformer": {"positions": "alibi", "heads": 3, "head_size": 2, "key_value_heads": 1}
        | {"activation": "exact_gelu", "embedding_scale": "none", "sliding_window": 2}
    },
    "learned": {"transformer": {"positions": "learned", "slots": 6, "activation": "swish"}},
    "marian": {"transformer": {"positions": "split_sinusoids", "bias": True}, "hidden_size": 6},
    "none": {"transformer": {"positions": "none", "norm": "rms"}, "output_bias": False},
}
EACH = [pytest.param(x, marks=[] if x == "llama" else [pytest.mark.slow]) for x in MODELS]


@pytest.mark.parametrize("name", EACH)
def test_teacher_forcing_and_stepping_follow_the_equations_at_any_padding(name):
    check_against_the_equations(*build(BOTH | MODELS[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_search_over_the_shared_cache_scores_as_the_equations_do(name):
    network, weights = build(BOTH | MODELS[name])
    options = SearchOptions(3, 3, 0.0, 0.0, 1.0, 3, min_length=7)
    search = jit(lambda w, x: programs.search(network.model(w), (x, None), options, 2), small=True)
    found = jax.device_get(search(weights, pad(SOURCES, 3, 9)))
    exact = jax.tree.map(np.float64, weights)
    for row, rank in np.ndindex(3, 3):
        ids = found.tokens[row, rank, : found.lengths[row, rank]].tolist()
        steps = oracle.run(exact, network.config.model, SOURCES[row], [BOS, *ids])[0]
        expected = sum(step[word] for step, word in zip(steps, [*ids, EOS], strict=True))
        assert len(ids) >= 7 and found.log_probs[row, rank] == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_the_gradient_is_that_of_the_equations(name):
    network, weights = build(BOTH | MODELS[name] | {"num_layers": 1})
    gradient = jit(jax.grad(lambda w, x: network.loss(w, x, jax.random.key(0))[0]))(weights, LOOSE)

    def loss(weights):
        each = zip(SOURCES, TARGETS, strict=True)
        runs = ((oracle.run(weights, network.config.model, x, [BOS, *y])[0], y) for x, y in each)
        return -sum(np.array(steps)[range(len(y) + 1), [*y, EOS]].sum() for steps, y in runs)

    rng = np.random.default_rng(1)
    nudge = jax.tree.map(lambda x: 1e-6 * rng.normal(size=x.shape), weights)
    up, down = (loss(jax.tree.map(f, weights, nudge)) for f in (np.add, np.subtract))
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, nudge)))
    assert slope == pytest.approx((up - down) / 2, rel=5e-3)
    assert [name for name, x in by_name(gradient).items() if not x.any()] == []


def test_alibis_slopes_are_the_papers():
    def slopes(heads):
        return -Alibi().attention_bias(jnp.full((1, 1, 1), -1), heads).ravel()

    assert_allclose(slopes(8), 0.5 ** np.arange(1, 9))
    for heads in 1, 6, 12:
        assert_allclose(slopes(heads), transformer_oracle.slopes(heads), rtol=1e-6)


@pytest.mark.parametrize(("count", "reach"), [(32, 128), (8, 16), (5, 3), (64, 1024)])
@pytest.mark.parametrize("causal", [False, True])
def test_a_distance_on_a_boundary_is_in_the_later_bucket(count, reach, causal):
    own = merge_and_check(
        {"model.transformer": {"buckets": count, "max_distance": reach}}
    ).model.transformer
    part = Buckets(1, causal, count, reach, rngs=nnx.Rngs(0))
    part.embedding[...] = jnp.arange(count, dtype="f")[:, None]
    offsets = range(-reach - 3, 1 if causal else reach + 3)
    found = part.attention_bias(jnp.array(offsets)[None, None], 1).ravel()
    assert found.tolist() == [transformer_oracle.bucket(own, x, causal) for x in offsets]


@pytest.mark.slow
def test_attentions_dropout_has_its_rate_and_ignores_padding():
    dropout = Dropout(0.25, jax.random.split(jax.random.key(0), 3))
    small, large = (dropout.over_pairs(jnp.ones((3, 4, *x))) for x in [(5, 6), (40, 50)])
    assert (small == large[..., :5, :6]).all() and set(np.unique(large)) == {0, np.float32(4 / 3)}
    for axis in range(4):  # no two rows, heads, queries or keys share a mask
        first, second = np.moveaxis(large > 0, axis, 0)[:2]
        assert np.mean(first == second) == pytest.approx(0.75**2 + 0.25**2, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["attention_dropout", "activation_dropout"])
def test_an_inner_dropout_acts_alone_in_training_whatever_the_padding(key):
    network, weights = build(BOTH | {f"transformer.{key}": 0.3, "num_layers": 1})
    losses = jit(lambda w, batches, key: [network.loss(w, x, key)[0] for x in batches])
    each = [losses(weights, (SNUG, LOOSE), jax.random.key(seed)) for seed in (1, 2)]
    (snug, loose), (other, _) = jax.device_get(each)
    assert snug == pytest.approx(loose, rel=1e-5) and abs(snug - other) > 0.01
    check_against_the_equations(network, weights)


def test_the_sites_of_an_inner_dropout_differ_though_the_outer_rate_is_zero():
    outer = Dropout(0.0, jax.random.split(jax.random.key(0), 1))
    first, second = (outer.at(site).within(0.5).mask(8, 8) for site in (1, 2))
    assert (first != second).any()


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["output", "none"])
def test_a_tied_model_starts_near_the_uniform_loss_however_it_is_scaled(scale):
    sizes = {"hidden_size": 64, "embed_size": 64, "num_layers": 1, "tie_embeddings": "target"}
    network, _ = build(BOTH | sizes | {"transformer.embedding_scale": scale})
    weights = network.initial_weights(jax.random.key(0), np.ones(10))
    assert jit(network.mean_loss)(weights, SNUG) < 2.5 * np.log(10)


def test_a_gated_block_has_as_many_weights_by_default():
    def count(activation):
        sizes = {"hidden_size": 48, "transformer.feedforward_bias": False}
        network, _ = build(BOTH | sizes | {"transformer.activation": activation})
        return sum(map(np.prod, named_shapes(network.weight_shapes).values()))

    assert count("swiglu") == count("relu")


OWN_PARTS = """
import jax.numpy as jnp
from flax import nnx

class Turning(nnx.Module):
    def rotate_heads(self, x, positions):
        real, imaginary = jnp.split(x, 2, axis=-1)
        rates = 10000 ** (-jnp.arange(real.shape[-1]) / real.shape[-1])
        z = (real + 1j * imaginary) * jnp.exp(1j * positions[:, :, None, None] * rates)
        return jnp.concatenate([z.real, z.imag], axis=-1)

class Sloping(nnx.Module):
    def __init__(self, heads, causal="its default"):
        assert causal in (True, False)
        self.heads = heads

    def attention_bias(self, offsets, heads):
        slopes = 2 ** (-8 * jnp.arange(1, self.heads + 1) / heads)
        return -abs(offsets)[:, None] * slopes[:, None, None]

class Diagonal(nnx.Module):
    def __call__(self, query, step, lengths, width):
        centre = jnp.minimum(step, lengths - 1)
        places = centre[:, None] + jnp.arange(-2, 3)
        visible = (places >= 0) & (places < lengths[:, None])
        return jnp.clip(places, 0, width - 1), visible, 1.0, centre.astype(float)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "own", "built_in"),
    [
        ("transformer.positions", "Turning", "rotary"),
        ("transformer.positions", "Sloping", "alibi"),
        ("attention.window", "Diagonal", "local_m"),
    ],
)
def test_a_users_part_can_do_what_jaxmts_does(key, own, built_in, tmp_path):
    (tmp_path / "parts.py").write_text(OWN_PARTS)
    options, batch = SearchOptions(2, 2, 0.0, 0.0, 1.0, 3), make_batch(SOURCES, TARGETS, 3, (9, 9))

    def results(value):
        network, weights = build(BOTH | {key: value, "num_layers": 1}, plugin=tmp_path / "parts.py")

        def run(w):
            found = programs.search(network.model(w), (jnp.array(batch.source), None), options, 2)
            return network.mean_loss(w, batch), found.scores

        return jit(run, small=True)(weights)

    for ours, theirs in zip(results(built_in), results(f"plugin:{own}"), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("own", "reason"),
    [
        ({"key_value_heads": 3}, "key_value_heads must divide"),
        ({"positions": "rotary", "head_size": 5}, "heads of an even size, not 5"),
        ({"positions": "buckets", "max_distance": 16}, "above half"),
        ({"positions": "relative"}, "is for a language model"),
    ],
)
def test_parts_that_do_not_fit_are_refused_with_the_reason(own, reason):
    with pytest.raises(jaxmt.InputError, match=reason):
        merge_and_check({"model": BOTH | {"transformer": own}})
