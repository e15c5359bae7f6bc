"""A user's feed-forward block and attention layers, against jaxmt's own with the same weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.config import plugins
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of
from jaxmt.tasks.translation.engine import Engine
from jaxmt.testing import check_part
from jaxmt.text.tokenizers.words import WordTokenizer

WORDS = WordTokenizer(list("abcdef"))
SOURCES, TARGETS = ["a", "b c d e a", "f f b"], ["b c", "a b c d e f", "d"]
SMALL = {"model.encoder": "transformer", "model.decoder": "transformer", "model.num_layers": 2}
SMALL |= {"model.hidden_size": 8, "model.embed_size": 8, "model.encoder_size": 12}
SMALL |= {"model.transformer.heads": 2, "model.dropout": 0.2, "decode.beam_size": 3}


class Block(nnx.Module):
    def __init__(self, size, feedforward_size, rngs):
        self.first = nnx.Linear(size, feedforward_size, rngs=rngs)
        self.second = nnx.Linear(feedforward_size, size, rngs=rngs)

    def __call__(self, x, mask, add_loss):
        add_loss("tokens", mask.sum(axis=1) * 1.0)
        return self.second(jax.nn.relu(self.first(x)))


class Source(nnx.Module):
    def __init__(self, size, memory_size, heads, rngs):
        self.heads = heads
        for name, inputs in {"query": size, "key": memory_size, "value": memory_size}.items():
            setattr(self, name, nnx.Linear(inputs, size, use_bias=False, rngs=rngs))
        self.output = nnx.Linear(size, size, use_bias=False, rngs=rngs)

    def attend(self, x, memory, visible, record, rotate=lambda *both: both, bias=0.0):
        projected = self.query(x), self.key(memory), self.value(memory)
        q, k, v = (y.reshape(*y.shape[:2], self.heads, -1) for y in projected)
        logits = jnp.einsum("bqhd,bkhd->bhqk", *rotate(q, k)) / q.shape[-1] ** 0.5 + bias
        record(weights := jax.nn.softmax(jnp.where(visible[:, None], logits, -1e9)))
        return self.output(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))

    def __call__(self, x, memory, visible, record):
        return self.attend(x, memory, visible, record)


class Self(Source):
    def __call__(self, x, memory, visible, record, rotate, bias):
        return self.attend(x, memory, visible, record, rotate, bias)


class Mean(nnx.Module):
    """The mean of the words so far, from a running sum."""

    def start(self, batch, capacity):
        return jnp.zeros((batch, 8))

    def __call__(self, x, mask, positions, state):
        sums = state[:, None] + jnp.cumsum(x, axis=1)
        return sums / (positions[..., None] + 1), sums[:, -1]


class MeanOfMemory(nnx.Module):
    def __call__(self, x, memory, visible):
        return visible @ memory / visible.sum(axis=-1, keepdims=True)


@pytest.fixture(autouse=True)
def parts(monkeypatch):
    names = {part.__name__: part for part in (Block, Source, Self)}
    names["Mean"] = lambda causal, depth: Mean() if causal and depth == 0 else None
    names["MeanOfMemory"] = lambda causal, depth: MeanOfMemory() if causal and depth == 0 else None
    monkeypatch.setitem(plugins.PARTS_UNDER_TEST, "<test>", plugins.PluginFile(names))


def build(settings, **blocks):
    own = {f"model.transformer.{key}": f"plugin:{name}" for key, name in blocks.items()}
    return network_of(merge_and_check(SMALL, settings, own, {"plugin": "<test>"}), (WORDS, WORDS))


def same_weights(network):
    """Return random weights that depend only on their names, whoever's block they are in."""

    def draw(name, like):
        random = np.random.default_rng(list(name.replace(".own.", ".").encode()))
        return random.normal(0, 0.5, like.shape).astype("f")

    named = {name: draw(name, like) for name, like in by_name(network.weight_shapes).items()}
    return as_tree(named, network.weight_shapes)


def searched(network):
    engine = Engine(network, Devices(1))
    lists = engine.search(same_weights(network), SOURCES, network.config.decode, nbest=3)
    return [(x.ids, x.peaks, pytest.approx(x.score, abs=1e-3)) for found in lists for x in found]


@pytest.mark.slow
@pytest.mark.parametrize(
    "transformer",
    [{"positions": "rotary", "pre_norm": True}, {"positions": "alibi", "sliding_window": 2}],
)
def test_rewriting_all_three_blocks_gives_jaxmts_own_model(transformer):
    settings = {"model": {"transformer": transformer}}
    plain = build(settings)
    own = build(settings, feedforward="Block", self_attention="Self", source_attention="Source")
    batch = plain.batch(SOURCES, TARGETS)
    (expected, _), (loss, totals) = (
        jax.jit(x.loss)(same_weights(x), batch, jax.random.key(1)) for x in (plain, own)
    )
    assert totals.terms == {"tokens": 2 * (9 + 12)}  # two layers on each side, and no padding
    assert loss - 42 == pytest.approx(float(expected), rel=1e-4)
    assert searched(own) == searched(plain)
    wanted, found = (
        Engine(x, Devices(1)).heads(same_weights(x), SOURCES[1], TARGETS[1]) for x in (plain, own)
    )
    assert len(found) == 6
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-5), found, wanted)


@pytest.mark.slow
def test_a_layers_state_follows_its_hypothesis_through_a_beam_search():
    with_state, with_memory = (build({}, self_attention=x) for x in ("Mean", "MeanOfMemory"))
    assert searched(with_state) == searched(with_memory) != searched(build({}))


def module(call, **others):
    return type("Own", (nnx.Module,), {"__call__": call, **others})


ROTARY, ALIBI = ({"model.transformer.positions": x} for x in ("rotary", "alibi"))


@pytest.mark.parametrize(
    ("part", "kind", "settings", "message"),
    [
        (module(lambda _, x, state: x), "feedforward", {}, "self_attention is given state"),
        (module(lambda _, x, rate: x), "feedforward", {}, "an option goes to the constructor"),
        (lambda: jnp.tanh, "feedforward", {}, "must give a Flax NNX module"),
        (module(lambda _, x, memory: x), "self_attention", {}, "to leave out the padding"),
        (module(lambda _, x, mask: x), "self_attention", {}, "one position at a time"),
        (module(lambda _, x, mask, state: x), "self_attention", {}, "must define start"),
        (MeanOfMemory, "self_attention", ROTARY, "must take rotate"),
        (MeanOfMemory, "self_attention", ALIBI, "must take bias"),
        (Mean, "self_attention", ALIBI | {"model.encoder": "none"}, "keeps a state"),
        (MeanOfMemory, "source_attention", {}, "must take record"),
    ],
)
def test_a_block_that_would_silently_be_another_model_is_refused(part, kind, settings, message):
    with pytest.raises(AssertionError, match=message):
        check_part(part, kind, settings)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["bag", "none"])
def test_the_check_finds_a_feed_forward_block_that_mixes_positions(encoder):
    mixing = module(lambda _, x: jnp.cumsum(x, axis=1))
    with pytest.raises(AssertionError, match="one step at a time"):
        check_part(mixing, "feedforward", {"model.encoder": encoder})


def test_settings_that_a_whole_attention_layer_would_lose_are_refused():
    with pytest.raises(jaxmt.InputError, match="replaces the window too"):
        build({"model.attention.window": "local_p"}, source_attention="Source")
    relative = {"model.encoder": "none", "model.transformer.positions": "relative"}
    with pytest.raises(jaxmt.InputError, match="needs other positions"):
        build(relative, self_attention="Self")
