"""Time the hierarchical softmax against the full one, in training and in search.

Run it on an idle machine: python -m experiments.output_layers --output=output_layers.json

The model is `luong:w1` with larger target vocabularies. The batches are synthetic: words drawn by
Zipf's law, in sentences of Multi30k's mean length.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.benchmark.kernels import machine, time_in_rounds
from experiments.benchmark.processes import summary
from jaxmt.config.config_files import load_experiment
from jaxmt.data.batches import make_batch
from jaxmt.inference.decoding import SearchOptions
from jaxmt.runtime import files, process
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.programs import jit
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation import programs
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.text.tokenizers.words import EOS, RESERVED, WordTokenizer
from jaxmt.text.word_trees import huffman_tree
from jaxmt.training.step import TrainState, make_optimizer, make_step

SOURCE_WORDS, LENGTH, SEARCH_BATCH = 5924, 13, 32


def calls(output: str, words: int) -> dict[str, Callable[[], Any]]:
    """Return two functions to time, for a model with this output layer and vocabulary size: one
    update, and one search in which every hypothesis runs to the length limit."""
    config = merge_and_check(load_experiment("luong:w1").config, {"model.output": output})
    rng, rows = np.random.default_rng(0), config.train.batch_size

    def word_frequencies(size: int) -> np.ndarray:
        zipf = np.append(np.zeros(len(RESERVED)), 1 / np.arange(1, size + 1))
        return zipf / zipf.sum()

    sides = [
        rng.choice(len(p), (rows, LENGTH), p=p)
        for p in map(word_frequencies, (SOURCE_WORDS, words))
    ]
    batch = make_batch(list(sides[0]), list(sides[1]), rows, (LENGTH, LENGTH + 1))
    counts = (1e8 * word_frequencies(words)).astype(np.float32)
    source, target = (WordTokenizer(list(map(str, range(n)))) for n in (SOURCE_WORDS, words))
    network = TranslationNetwork(config, (source, target.with_tree(huffman_tree(counts + 1))))
    weights = network.initial_weights(jax.random.key(0), counts)
    state = TrainState(weights, make_optimizer(config).init(weights))
    update = Devices(1).compile_step(make_step(network, lambda sums: sums))
    options = SearchOptions(5, 1, 0.0, 0.0, 0.0, LENGTH)
    search = jit(
        lambda w, ids: programs.search(network.model(w), (ids, None), options, SEARCH_BATCH)
    )

    def train() -> Any:
        nonlocal state
        state = update(state, batch, 1, 1, np.float32(0))[0]
        return state

    assert not counts[EOS], "the end token must be improbable, so that no hypothesis ends early"
    return {"update": train, "search": lambda: search(state.weights, batch.source[:SEARCH_BATCH])}


def measure(words: int, rounds: int) -> dict[str, Any]:
    """Return both output layers' times, and how many times as fast the hierarchical one is."""
    process.set_up()
    both = {output: calls(output, words) for output in ("softmax", "hierarchical")}
    result = {}
    for work in "update", "search":
        times = time_in_rounds({output: by_work[work] for output, by_work in both.items()}, rounds)
        milliseconds = {
            name: summary([round(1e3 * x) for x in seconds]) for name, seconds in times.items()
        }
        ratio = milliseconds["softmax"]["median"] / milliseconds["hierarchical"]["median"]
        result[work] = {"milliseconds": milliseconds, "ratio": round(ratio, 2)}
    return result


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.output_layers", description=__doc__)
    parser.add_argument(
        "--words",
        type=int,
        nargs="+",
        default=[10_000, 50_000, 200_000],
        help="the target vocabulary sizes",
    )
    parser.add_argument("--rounds", type=int, default=7, help="how often to time each call")
    parser.add_argument("--output", type=Path, metavar="JSON")
    given = parser.parse_args()
    results = {"setting": machine() | {"synthetic": True, "rounds": given.rounds}}
    for words in given.words:
        results[str(words)] = measure(words, given.rounds)
        print(words, json.dumps(results[str(words)]), flush=True)
    if given.output:
        files.write_json(given.output, results)


if __name__ == "__main__":
    main()
