"""`check_part` passes right parts, and says what to change in wrong ones."""

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import jaxmt
from jaxmt.testing import check_part

TRANSFORMER = {"model.encoder": "transformer", "model.decoder": "transformer"}


class Score(nnx.Module):
    def __init__(self, size, memory_size, rngs):
        self.project = nnx.Linear(memory_size, size, rngs=rngs)

    def keys(self, memory):
        return self.project(memory)

    def __call__(self, query, keys):
        return jnp.einsum("bq,bsq->bs", query, keys)


class Unsqueezed(Score):
    def __call__(self, query, keys):
        return super().__call__(query, keys)[..., None]


class Centred(Score):
    def keys(self, memory):
        return self.project(memory) * self.project(memory.mean(axis=1, keepdims=True))


class Rooted(Score):
    def __call__(self, query, keys):
        return jnp.sqrt(jnp.abs(super().__call__(query, keys)) * 0)


class Growing(Score):
    def start(self, keys):
        return jnp.zeros((len(keys), 1))

    def __call__(self, query, keys, state):
        return super().__call__(query, keys)

    def update(self, state, weights):
        return state + weights


class Waves(nnx.Module):
    def __init__(self, size):
        self.size = size

    def __call__(self, positions):
        return jnp.cos(positions[..., None] * jnp.arange(self.size))


class Counting(Waves):
    """It ignores the positions that it is given."""

    def __call__(self, positions):
        return super().__call__(0 * positions + jnp.arange(positions.shape[1]))


class Decoder(nnx.Module):
    def __init__(self, input_size, size, memory_size, rngs):
        self.size, self.mix = size, nnx.Linear(input_size + size + memory_size, size, rngs=rngs)

    def start(self, batch, memory):
        return jnp.zeros((batch, self.size))

    def __call__(self, state, x, memory):
        inputs = [state, x, memory.summary] if memory else [state, x]
        state = jnp.tanh(self.mix(jnp.concatenate(inputs, axis=-1)))
        return state, state, None


class Primed(Decoder):
    def start(self, batch, memory):
        return jnp.ones((batch, self.size))


class Unready(jaxmt.Cell):
    def __init__(self, input_size, size, *, rngs):
        pass


class Mute(jaxmt.PluginTask):
    def build(self, embedder, encoder, size, outputs, rngs):
        return embedder

    def loss(self, model, source, mask, target, dropout):
        return -jnp.sum(model(source[:, 0]) ** 2, axis=1)


class Flat(Mute):
    def predict(self, model, source, mask, dropout):
        return source[:, 0]


class Negative(Mute):
    def predict(self, model, source, mask, dropout):
        return source


def climbing(learning_rate):
    return optax.scale(learning_rate)


def edits(hypotheses, references):
    return sum(x != y for x, y in zip(hypotheses, references, strict=True))


@pytest.mark.parametrize(
    ("part", "kind", "settings", "advice"),
    [
        (Unsqueezed, None, {}, r"an array of \[batch, source\], here \[5, 13\], not"),
        (Growing, None, {}, "a score's state must keep its shapes"),
        (Growing, None, TRANSFORMER, "needs a recurrent decoder"),
        (Waves, "score", {}, "it has no keys"),
        (Decoder, "decoder", {}, "unless model.attention.window=none"),
        (lambda logits, visible: logits.sum(1), "normalizer", {}, "a normalizer's weights must"),
        (lambda attention: attention.sum(), "loss_term", {}, r"must be an array of \[batch\]"),
        (Primed, "decoder", {"model.encoder": "none"}, "first state must be zeros"),
        (climbing, "optimizer", {}, "did not lower the loss"),
        (lambda: optax.sgd(0.1), "optimizer", {}, "must take learning_rate"),
        (lambda learning_rate: optax.sgd(0.1), "optimizer", {}, "at a learning rate of 0"),
        (lambda lines: 0, "metric", {}, "must take 2 arguments first"),
        (Unready, None, {}, "must call super"),
        (Mute, None, {}, "it has no predict"),
        (Flat, None, {}, r"predict must give \[batch, length\] whole numbers, not int32\[1\]"),
        pytest.param(Negative, None, {}, "negative", marks=pytest.mark.slow),
        (edits, "metric", {}, "lower_is_better must be True"),
        (lambda word: [word[:2]], "tokenizer", {}, "spell the word; for 'Straße'"),
        pytest.param(Centred, None, {}, "more padding changes", marks=pytest.mark.slow),
        pytest.param(Rooted, None, {}, "not finite .*inside each sqrt", marks=pytest.mark.slow),
        pytest.param(Counting, "positions", {}, "one step at a time", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_part_is_told_what_to_change(part, kind, settings, advice):
    with pytest.raises(AssertionError, match=advice):
        check_part(part, kind, settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "kind", "settings"),
    [
        (Waves, "positions", {}),
        (Decoder, "decoder", {"model.attention.window": "none"}),
        (optax.lion, "optimizer", {}),
        (lambda word: [*word], "tokenizer", {}),
    ],
)
def test_a_right_part_passes(part, kind, settings):
    check_part(part, kind, settings)


def test_a_part_of_no_known_kind_is_refused():
    with pytest.raises(jaxmt.InputError, match="one of cell, decoder, encoder"):
        jaxmt.testing.check_part(jax.nn.softmax)


def halves(word):
    return [x for x in (word[:2], word[2:]) if x]


def steady(features):
    return {"jumps": jnp.sum(jnp.diff(features, axis=1) ** 2, axis=(1, 2)) * 0.01}


@pytest.mark.slow
def test_a_decoder_and_a_tokenizer_of_ones_own_translate_and_model_language(tiny, tmp_path):
    own = {"model.decoder": "plugin:Decoder", "data.units": "plugin:halves", "plugin": __file__}
    own |= {"train.steps": 60, "train.checkpoint_every": 60, "train.loss_term": "plugin:steady"}
    result = jaxmt.train(tiny, tmp_path / "mt", own | {"model.attention.window": "none"})
    model = jaxmt.load(tmp_path / "mt", plugin=__file__)
    assert model.trace(["cats eat"], ["CATS"])[0].source == ["ca@@", "ts", "ea@@", "t"]
    assert result["dev"]["perplexity"] < 10 and "@@" not in model.translate(["cats eat"])[0]
    assert jaxmt.inspect(tmp_path / "mt").summary()["parameter_count"]

    text = {f"data.{split}": tiny[f"data.{split}"] + ".en" for split in ("train", "dev", "test")}
    jaxmt.train(tiny, tmp_path / "lm", own | text | {"model.encoder": "none"})
    model = jaxmt.load(tmp_path / "lm", plugin=__file__)
    (tokens,) = model.token_log_probs(["cats eat"])
    assert tokens[1][0] == "ts" and tokens[1][1] > -0.5
    assert model.sample(["cats"])[0][0].text.startswith("cats")
