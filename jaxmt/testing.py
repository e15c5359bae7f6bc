"""`check_part`, which tests a part that a user has written. See docs/plugins.md."""

import functools
import logging
from typing import Any

import jax
import numpy as np
import optax

from jaxmt.config import plugins
from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Settings
from jaxmt.config.parts import PLUGIN, SLOTS
from jaxmt.config.schema import Config
from jaxmt.config.settings import teacher_of
from jaxmt.data.batches import make_batch
from jaxmt.data.streams import Window
from jaxmt.models.network import Network, Teacher
from jaxmt.nn.recurrent.cells import Cell
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import by_name
from jaxmt.tasks import scoring, traits
from jaxmt.tasks.pair_weights import pair_weights
from jaxmt.tasks.plugin_base import PluginTask
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.subwords import PluggedTokenizer
from jaxmt.text.tokenizers.words import PAD, WordTokenizer
from jaxmt.training.step import make_optimizer

__all__ = ["check_part"]

log = logging.getLogger(__name__)

# For each kind of part, the first slot that takes it.
_SLOT_OF_KIND = {x.contract.kind: key for key, x in reversed(SLOTS.items()) if x.contract}
# All sizes differ, so that a confusion of two axes raises an error.
_SMALL = {"model.hidden_size": 12, "model.embed_size": 10, "model.encoder_size": 8}
_SMALL |= {"model.num_layers": 1, "model.transformer.heads": 2, "model.attention.radius": 1}
_TRANSFORMER = {"model.encoder": "transformer", "model.decoder": "transformer"}
_BLOCK_KINDS = "feedforward", "self_attention", "source_attention"
_SETTINGS_OF_KIND: dict[str, Settings] = {
    "positions": _TRANSFORMER,
    **dict.fromkeys(_BLOCK_KINDS, _TRANSFORMER | {"model.num_layers": 2}),
    "task": {"decode.metric": "accuracy"},
    "objective": {"train.teacher": "stand-in"},
}
_SOURCES = [[4], [5, 6, 7, 8, 9, 4], [9, 8, 7, 6]]
_TARGETS = [[5], [4, 5, 6, 7, 8, 9], [7, 7, 8, 4]]
_TIGHT_BATCH, _PADDED_BATCH = (
    make_batch(_SOURCES, _TARGETS, 3, (6, 7)),
    make_batch(_SOURCES, _TARGETS, 5, (13, 9)),
)
_STAND_IN_FILE = "<the part given to check_part>"


def check_part(
    part: Any, kind: str | None = None, settings: Settings | None = None, **options: Any
) -> None:
    """Try a class or function in a tiny model, and raise an AssertionError that says what to fix.

    `kind` says what the part is, such as "encoder". It can be left out for an attention score, a
    cell or a task. `settings` change the tiny model, and `options` stand for those that a config
    would declare.
    """
    if (kind := kind or _kind_of(part)) not in _SLOT_OF_KIND:
        raise InputError(
            f"give the part's kind, which is one of {', '.join(sorted(_SLOT_OF_KIND))}"
        )
    name = getattr(part, "__name__", "part").strip("<>")
    plugged = {_SLOT_OF_KIND[kind]: PLUGIN + name, "plugin": _STAND_IN_FILE}
    config = merge_and_check(
        {"options": options}, _SMALL, _SETTINGS_OF_KIND.get(kind, {}), settings or {}, plugged
    )
    if not has_effect(_SLOT_OF_KIND[kind], config):
        raise InputError(f"with these settings, the model has no use for {_SLOT_OF_KIND[kind]}")
    plugins.PARTS_UNDER_TEST[_STAND_IN_FILE] = plugins.PluginFile({name: part})
    try:
        plugins.check(config)
        _CHECKS.get(kind, _check_model)(config)
    except InputError as error:
        raise AssertionError(f"{name}: {error}") from None
    finally:
        del plugins.PARTS_UNDER_TEST[_STAND_IN_FILE]


def _kind_of(part: Any) -> str | None:
    """Return "cell", "task" or "score" if a user's part can be recognised as one, or else None."""
    if isinstance(part, type) and issubclass(part, Cell | PluginTask):
        return "cell" if issubclass(part, Cell) else "task"
    return "score" if hasattr(part, "keys") else None


def _require(holds: Any, advice: str) -> None:
    """Raise `InputError(advice)` unless the condition holds. `check_part` makes it an assertion."""
    if not holds:
        raise InputError(advice)


def _are_close(one: Any, other: Any) -> bool:
    """Return True if two trees of arrays are equal up to float32 rounding."""
    close = functools.partial(np.allclose, rtol=2e-3, atol=2e-5)
    return jax.tree.all(jax.tree.map(close, one, other))


def _check_model(config: Config) -> None:
    """Check the tiny model that `config` builds around a user's part.

    Its loss and gradients must be finite, and neither padding nor dividing the batch may change
    them. Decoding step by step must agree with teacher forcing, and train.scan=fast with
    train.scan=plain.
    """
    no_noise = {"model.dropout": 0, "train.precision": "float32"}
    words, random = WordTokenizer(list("abcdef")), np.random.default_rng(0)
    plain, fast = (
        network_of(merge_and_check(config, no_noise, {"train.scan": x}), (words, words))
        for x in ("plain", config.train.scan)
    )
    first = plain.initial_weights(jax.random.key(0), np.ones(len(words), np.float32))
    # Noise is added, since a weight that starts at zero would hide whatever it multiplies.
    weights, teacher_weights = (
        jax.tree.map(lambda x: x + random.normal(0, 0.2, x.shape).astype(x.dtype), first)
        for _ in range(2)
    )
    if teacher_of(config):
        plain.teacher = fast.teacher = Teacher(plain, lambda: teacher_weights)

    tight, padded = (
        x if traits.has_source(config) else Window(*x[1:4], np.zeros(len(x.row), bool))
        for x in (_TIGHT_BATCH, _PADDED_BATCH)
    )
    loss, gradients = found = jax.jit(jax.value_and_grad(plain.mean_loss))(weights, padded)
    named = {"the loss": loss} | by_name(gradients)
    bad = [name for name, x in named.items() if not np.isfinite(x).all()]
    _require(
        not bad,
        f"with rows of padding, the loss or its gradients are not finite ({', '.join(bad[:3])}). "
        "Add a small constant inside each sqrt, log and divisor; `jnp.where` after one is too late",
    )
    _require(
        loss >= 0 or not traits.is_plugin_task(config) or config.train.loss_term != "none",
        "the loss is negative. It must be a negative log-probability: is a log_softmax missing?",
    )
    _check_batch_makes_no_difference(plain, weights, teacher_weights, tight, float(loss))
    if compare := _comparison_with_steps(plain):
        _require(
            _are_close(*jax.jit(plain.for_scoring(functools.partial(compare, plain)))(weights)),
            "taking one step at a time differs from the whole-sequence pass, so search would run "
            "another model than training. Let no position depend on later ones, or on how many "
            "are given at once",
        )
    try:
        is_same = _are_close(jax.jit(jax.value_and_grad(fast.mean_loss))(weights, padded), found)
    except Exception as error:
        raise InputError(f"the fast scan fails on it ({error!r}): set train.scan=plain") from error
    _require(is_same, "the fast and plain scans' gradients differ: set train.scan=plain")


def _check_batch_makes_no_difference(
    network: Network, weights: Any, teacher_weights: Any, tight: Any, padded_loss: float
) -> None:
    """Check that the `tight` batch's sentences have the mean loss that they had with more padding,
    even if each is alone in a batch, as it may be on several devices."""

    @jax.jit
    def mean_loss(seed: int) -> Any:
        carry, key = network.first_carry(len(tight.row)), jax.random.key(seed)

        def of_sentence(row: Any) -> Any:
            alone = jax.tree.map(lambda x: x[None], row)
            loss, totals = network.loss(weights, alone, key, carry, 1, teacher_weights)
            return loss, getattr(totals, network.config.train.normalize)

        losses, counts = jax.lax.map(network.for_scoring(of_sentence), tight)
        return losses.sum() / counts.sum()

    if np.isclose(loss := mean_loss(0), padded_loss, rtol=1e-5):
        return
    advice = (
        "more padding changes the result, or the other sentences in a batch do. Leave padded "
        "positions out of every sum, mean, softmax and convolution, use no array's width as a "
        "length, and keep a batch's rows apart"
    )
    _require(mean_loss(1) != loss, advice)
    log.warning(
        "This part's loss is random, and changes with the shape of the batch. Each device and "
        "each part of train.accumulate gets the same `key`, so draw from the rows' own `keys`."
    )


def _comparison_with_steps(network: Network) -> Any:
    """Return the function that runs this model both at once and step by step, or None for a plugin
    task, which takes no steps."""
    if traits.is_plugin_task(network.config):
        return None
    return _forced_and_stepped if traits.has_source(network.config) else _read_and_stepped


def _read_and_stepped(network: Network, weights: Any) -> tuple[Any, Any]:
    """Return a language model's features at each unpadded position of a small fixed batch twice:
    from reading it as one window, and from reading one token at a time."""
    model, previous, is_token = (
        network.model(weights),
        _TIGHT_BATCH.previous,
        _TIGHT_BATCH.target_mask,
    )
    rows, width = previous.shape
    stepped = jax.lax.scan(
        lambda x, y: model(x, y), model.decoder.start(rows, width + 2), previous.T[..., None]
    )[1]
    at_once = model(model.decoder.start(rows, 0), previous)[1]
    return at_once[is_token], stepped[:, :, 0].swapaxes(0, 1)[is_token]


def _forced_and_stepped(network: Network, weights: Any) -> tuple[Any, Any]:
    """Return a small fixed batch's log-probabilities at each unpadded target position twice: from
    one teacher-forced pass, and from decoding one position at a time."""
    model, (tokens, previous, target, *_) = network.model(weights), _TIGHT_BATCH
    source, first = model.start(tokens, tokens != PAD, previous.shape[1] + 2)
    stepped = jax.lax.scan(lambda x, y: model.step(source, x, y)[:2], first, previous.T)[1]
    forced = model.log_probs(model(tokens, tokens != PAD, previous)[0])
    return forced[target != PAD], stepped.swapaxes(0, 1)[target != PAD]


def _check_optimizer(config: Config) -> None:
    """Check that the optimizer lowers a simple loss, and obeys the learning rate."""
    start = {"kernel": np.ones((4, 3), np.float32), "bias": np.ones(3, np.float32)}

    @jax.jit
    def update(weights: Any, state: Any, rate: Any) -> Any:
        """Take one step on the loss ‖w‖² / 2, whose gradient is w."""
        updates, state = make_optimizer(config, rate).update(weights, state, weights)
        return optax.apply_updates(weights, updates), state

    first = make_optimizer(config).init(start)
    moved, still = (update(*update(start, first, rate), rate)[0] for rate in (0.01, 0.0))
    _require(
        optax.tree.norm(moved) < optax.tree.norm(start),
        "two updates did not lower the loss. Return a complete optimizer, whose updates are "
        "added to the weights: end a chain with optax.scale_by_learning_rate(learning_rate)",
    )
    _require(
        _are_close(still, start),
        "it changes the weights at a learning rate of 0: scale its updates by learning_rate",
    )


def _check_metric(config: Config) -> None:
    """Check that the metric ranks the references themselves above wrong outputs."""
    references = ["the cat sat on the mat .", "a dog has seen it ."]
    sources = ["die Katze saß auf der Matte .", "ein Hund hat es gesehen ."]
    right, wrong = (
        scoring.main_score(config, x, references, sources) for x in (references, ["no", ""])
    )
    _require(
        right <= wrong if scoring.lower_is_better(config) else right >= wrong,
        f"it ranks wrong outputs ({wrong:g}) above the references ({right:g}). Its attribute "
        "lower_is_better must be True if a lower score is better, and only then",
    )


def _check_tokenizer(config: Config) -> None:
    """Check the tokenizer by learning a vocabulary of awkward words with it."""
    counts = dict.fromkeys(["a", "Straße", "unhappiness", "1,000.5", "日本語", "<unk>", "..."], 1)
    PluggedTokenizer.learn_with(plugins.make(config, "data.units"), counts, 0, 1, Casing())


def _check_pair_weights(config: Config) -> None:
    """Check that the weights of a few pairs are usable in the first epochs, and that asking again
    gives the same ones."""

    def lines(indices: np.ndarray) -> list[list[str]]:
        return [[" ".join(map(str, side[i])) for i in indices] for side in (_SOURCES, _TARGETS)]

    lengths = [np.array(list(map(len, side))) for side in (_SOURCES, _TARGETS)]
    weights = pair_weights(config, lengths, np.arange(len(_SOURCES)), lines)
    first, again = ([weights(epoch) for epoch in order] for order in ((0, 1, 5), (5, 1, 0)))
    _require(
        np.array_equal(first, again[::-1]),
        "asking for the same epoch twice gives other weights, so a resumed run would differ. Keep "
        "no state, and seed any random numbers with `seed` and `epoch`",
    )


_CHECKS = {
    "optimizer": _check_optimizer,
    "metric": _check_metric,
    "tokenizer": _check_tokenizer,
    "pair_weights": _check_pair_weights,
}
