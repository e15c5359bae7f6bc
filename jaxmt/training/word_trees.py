"""From a config and its training text to the tree of a hierarchical softmax."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.encoded import EncodedPairs
from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import trees
from jaxmt.text.lines import Text
from jaxmt.text.ontology import Ontology
from jaxmt.text.tokenizers.words import EOS

# Pairs that a trained run is taken through, to describe each word.
DESCRIBING = 50_000


def check(config: Config) -> None:
    tree = config.model.tree
    if config.model.output != "hierarchical" or config.train.init_from:
        return
    if tree.kind == "ontology":
        Ontology(Text.file(Path(tree.file)))
    if tree.vectors_from and tree.kind in ("cluster", "ontology"):
        if hosts.count() > 1:
            raise InputError(
                "model.tree.vectors_from works in one process: begin the run there, stop it once "
                "it trains, and go on with several"
            )
        run = RunFolder(tree.vectors_from)
        run.config()
        run.check_own_weights()
        run.checkpoints.find("best")


def grow(
    config: Config, data: TrainingData, pairs: EncodedPairs, names: Sequence[str]
) -> trees.Tree:
    tree = config.model.tree
    if tree.kind == "random":
        return trees.random_tree(len(names))
    if tree.kind == "huffman":
        return trees.huffman_tree(pairs.target_counts() + 1)
    if tree.vectors_from:
        vectors = _mean_features(config, data.lines(pairs.sample(DESCRIBING)), names)
    else:
        stream = pairs.target_stream()
        vectors = trees.context_vectors(stream[:-1], stream[1:], len(names))
    if tree.kind == "cluster":
        return trees.cluster_tree(vectors)
    return Ontology(Text.file(Path(tree.file))).tree(names, vectors)


def _mean_features(config: Config, lines: list[list[str]], names: Sequence[str]) -> np.ndarray:
    """For each word, the mean of what a trained model's output layer reads when that word is due
    (Mnih and Hinton 2008). A word that never is gets the mean of all."""
    loaded = task_of(config).restore([RunFolder(config.model.tree.vectors_from)], "best")
    source, target = loaded.engine.network.tokenizers
    if target.names() != names:
        raise InputError(f"{config.model.tree.vectors_from} has another target vocabulary")
    sources, targets = list(map(source.array, lines[0])), list(map(target.encode, lines[1]))
    sums, counts = None, np.zeros((len(names), 1))
    for index, features in loaded.engine.features(loaded.weights, sources, targets, 128):
        sums = np.zeros((len(names), features.shape[1])) if sums is None else sums
        np.add.at(sums, [*targets[index], EOS], features)
        np.add.at(counts, [*targets[index], EOS], 1)
    assert sums is not None
    return np.where(counts, sums / np.maximum(counts, 1), sums.sum(axis=0) / counts.sum())
