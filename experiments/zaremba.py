"""Train Zaremba et al.'s large LSTM in jaxmt and in PyTorch, and compare the two.

Both start from the same weights, and get the same batches and dropout masks. The recipe's high
learning rate magnifies rounding, so even two correct programs drift apart. Every few updates, a
second PyTorch model therefore takes one update from jaxmt's weights and state, and that update
must agree closely with jaxmt's. The script needs torch and the Penn Treebank.

Run it in a checkout: python -m experiments.zaremba --output experiments/results/zaremba.json
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor, nn

from experiments.benchmark.kernels import machine
from experiments.benchmark.torch_weights import lstm_layer
from experiments.common import add_set_option, changed_settings
from jaxmt.config.config_files import load_experiment
from jaxmt.config.schema import Config
from jaxmt.data.streams import Window
from jaxmt.nn.dropout import Dropout
from jaxmt.runtime import files, process
from jaxmt.runtime.programs import jit
from jaxmt.tasks.language.network import LanguageNetwork
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import LanguageData
from jaxmt.text.tokenizers.words import PAD
from jaxmt.training import step as training
from jaxmt.training.schedules import learning_rate


class Peer(nn.Module):
    """The model and its update in plain PyTorch."""

    def __init__(self, config: Config, words: int, both_biases: bool = False) -> None:
        super().__init__()
        size, self.clip_norm = config.model.hidden_size, config.train.clip_norm
        self.embedding, self.output = nn.Embedding(words, size), nn.Linear(size, words)
        self.layers = nn.ModuleList(
            nn.LSTM(size, size, batch_first=True) for _ in range(config.model.num_layers)
        )
        for layer in self.layers:
            layer.bias_hh_l0.requires_grad = both_biases
        self.states: list[tuple[Tensor, ...]] = []

    def copy_from(self, state: training.TrainState) -> None:
        """Take over jaxmt's weights and its LSTM states."""
        self.load_state_dict(_torch_weights(state.weights))
        self.states = [
            tuple(torch.tensor(np.asarray(x))[None] for x in layer) for layer in state.carry
        ]

    def update(self, batch: Window, masks: list[Tensor], rate: float) -> tuple[float, float]:
        """Take one SGD step, and return the loss per token and the gradient's norm before
        clipping."""
        previous, target = (torch.tensor(x).long() for x in (batch.previous, batch.target))
        x = self.embedding(previous)
        for depth, layer in enumerate(self.layers):
            x, state = layer(x * masks[depth], self.states[depth] if batch.goes_on[0] else None)
            self.states[depth] = tuple(vector.detach() for vector in state)
        logits = self.output(x * masks[-1]).flatten(0, 1)
        loss = nn.functional.cross_entropy(
            logits, target.flatten(), ignore_index=PAD, reduction="sum"
        )
        self.zero_grad()
        (loss / len(target)).backward()
        norm = nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm)
        torch.optim.SGD(self.parameters(), rate).step()
        return loss.item() / int((target != PAD).sum()), float(norm)


def _torch_weights(weights: dict[str, Any]) -> dict[str, Tensor]:
    """Return jaxmt's weights as the state dictionary of a `Peer`."""
    arrays = {
        "embedding.weight": weights["embedder"]["embedding"],
        "output.weight": weights["output"]["project"]["kernel"].T,
        "output.bias": weights["output"]["project"]["bias"],
    }
    for depth, layer in weights["decoder"]["layers"].items():
        arrays |= lstm_layer(f"layers.{depth}.{{}}_l0", layer)
    return {name: torch.tensor(np.asarray(array)) for name, array in arrays.items()}


def _distance(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> float:
    """Return the Euclidean distance between two sets of weights."""
    return math.hypot(*(float((ours[name] - theirs[name]).norm()) for name in ours))


def _dropout_masks(config: Config, step: Any) -> list[Any]:
    """Return the dropout masks that `LanguageNetwork.loss` draws at this step: one for each layer's
    input, and one for the last layer's output."""
    model, train = config.model, config.train
    key = jax.random.fold_in(training.random_key(config.seed, training.DROPOUT), step)
    rows = np.arange(train.batch_size)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.split(key, 3)[0], rows)
    dropout = Dropout(model.dropout, keys)
    sites = [dropout.at(0), *map(dropout.at(1).at, range(1, model.num_layers))]
    sites.append(Dropout(model.output_dropout, keys).at(3))
    return [site.mask(train.window, model.hidden_size) for site in sites]


def compare(
    config: Config,
    updates: int,
    every: int,
    record: Callable[[dict], Any],
    both_biases: bool = False,
) -> dict:
    """Train both programs for `updates` steps, and return their losses and gradient norms.

    The first update, and then one in `every`, is also checked from identical weights. After each
    check, `record` gets the figures so far.
    """
    data = LanguageData(config)
    network = LanguageNetwork(config, data.learn_tokenizers(config))
    pairs = data.encoded(network.tokenizers)
    batches, counts = data.batches(pairs, config), pairs.target_counts()
    key = training.random_key(config.seed, training.INITIALISATION)
    state = training.first_state(network, network.initial_weights(key, counts))
    update = jit(training.make_step(network, lambda sums: sums), donate_argnums=0)
    draw = jit(lambda step: _dropout_masks(config, step))
    independent, follower = (
        Peer(config, len(network.tokenizers[1]), x) for x in (both_biases, False)
    )
    independent.copy_from(state)

    shares = counts[counts > 0] / counts.sum()
    figures: dict[str, Any] = {"unigram_loss": -float(shares @ np.log(shares)), "checks": []}
    figures |= {name: {"loss": [], "gradient_norm": []} for name in ("jaxmt", "pytorch")}
    for step in range(1, updates + 1):
        batch = batches.share(step - 1)
        rate = learning_rate(config.train, step, batches.steps_per_epoch)
        masks = [torch.tensor(np.asarray(mask)) for mask in draw(step)]
        if checked := step == 1 or step % every == 0:
            before = _torch_weights(state.weights)
            follower.copy_from(state)
        state, metrics = update(state, batch, config.seed, step, rate)
        totals, norm = metrics.totals, metrics.gradient_norm
        ours = float(totals.negative_log_prob / totals.tokens), float(norm)
        for name, values in ("jaxmt", ours), ("pytorch", independent.update(batch, masks, rate)):
            figures[name]["loss"].append(round(values[0], 4))
            figures[name]["gradient_norm"].append(round(values[1], 3))
        if checked:
            theirs, after = follower.update(batch, masks, rate), _torch_weights(state.weights)
            figures["checks"].append(
                {
                    "step": step,
                    "loss_error": abs(ours[0] / theirs[0] - 1),
                    "update_error": _distance(after, follower.state_dict())
                    / _distance(after, before),
                    "kept_by_dropout": float(torch.stack(masks).bool().float().mean()),
                    "largest_cell": max(float(abs(c).max()) for _, c in state.carry),
                }
            )
            record(figures)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.zaremba", description=__doc__)
    parser.add_argument("--output", type=Path, metavar="JSON", required=True)
    parser.add_argument("--updates", type=int, default=400, help="how long to train")
    parser.add_argument("--every", type=int, default=20, help="updates between checks")
    parser.add_argument(
        "--both-biases",
        action="store_true",
        help="let PyTorch train two biases for each gate, as the authors' code does",
    )
    add_set_option(parser)
    given = parser.parse_args()
    process.set_up()
    experiment = load_experiment("lm:zaremba")
    (large,) = (row.overrides for row in experiment.rows if row.name == "large")
    config = merge_and_check(
        experiment.config, large, {"train.evaluate": False}, changed_settings(given)
    )
    setting = {"set": changed_settings(given), **machine(), "torch": torch.__version__}
    setting["both_biases"] = given.both_biases

    def record(figures: dict[str, Any]) -> None:
        files.write_json(given.output, setting | figures)

    record(compare(config, given.updates, given.every, record, given.both_biases))


if __name__ == "__main__":
    main()
