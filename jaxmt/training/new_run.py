"""Starting a run: the checks of what it starts from, and all that its folder gets before training,
such as tokenizers, held-out sets, a dictionary and a word tree. JAX is not imported."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxmt.config import plugins
from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import merge
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.config.settings import matching, teacher_of
from jaxmt.data.alignments import read_arrays, write_arrays
from jaxmt.data.encoded import EncodedPairs
from jaxmt.models.pretrained import models as pretrained
from jaxmt.models.vocabularies import check_codes
from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.manifest import Manifest
from jaxmt.store.run_folder import (
    RunFolder,
    Tokenizers,
    digest_inputs,
    file_checksums,
    uses_vectors_from,
)
from jaxmt.tasks import leaks, scoring, traits
from jaxmt.tasks.dictionary import check_dictionary, make_dictionary
from jaxmt.tasks.settings_checks import check_parent_context
from jaxmt.tasks.splits import check_subword_lengths, is_held_out
from jaxmt.tasks.task import seen_by, task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text import word_trees
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import EOS, UNK

# Fine-tuning may change these model settings: the weights mean the same under either value, and
# the word tree comes with the weights.
_FINE_TUNING_MAY_CHANGE = matching(
    "model.dropout model.output_dropout model.input_dropout model.state_dropout "
    "model.embedding_dropout model.weight_dropout model.weight_noise model.variational "
    "model.init model.init_range model.attention.radius model.clip_state model.clip_state_gradient "
    "model.transformer.memory model.transformer.sliding_window model.transformer.attention_dropout "
    "model.transformer.activation_dropout model.tree.file model.tree.vectors_from"
)
# A fine-tuned run takes its parent's tokenizers, which fix these settings.
_FIXED_BY_TOKENIZERS = matching(
    "data.case* data.split_hyphens* data.units* data.annotation* data.reduction* data.audio.* "
    "data.image.* data.source data.target"
)
# How many pairs model.tree.vectors_from is run on, to get a vector for each word.
PAIRS_FOR_VECTORS = 50_000

log = logging.getLogger(__name__)


def check_new(config: Config, data: TrainingData) -> None:
    """Refuse what a new run could not start with. Every file that `set_up` will need is read, so
    that a mistake stops a sweep before any trial runs."""
    check_parent(config)
    _check_teacher(config, data)
    file_checksums(config)
    plugins.declared_files(config)
    check_codes(config.data)
    check_dictionary(config, lambda: data)
    _check_word_tree(config)
    if config.decode.metric.startswith(PLUGIN):  # It would otherwise fail at the first checkpoint.
        for split in data.held_out.values():
            scoring.scores(config, split.targets, split.targets, split.sources)
    if config.data.annotation != "none":
        data.check_links()
    if refusal := data.check(config).refusal:
        raise InputError(refusal)
    if config.train.pair_weights.startswith(PLUGIN):
        pairs = data.encoded(data.initial_tokenizers(config))
        if weights := data.pair_weights(pairs, config):
            weights(0)


def check_parent_exists(path: str) -> None:
    """Refuse a value of train.init_from that names no run, for a run that has yet to begin."""
    try:
        if path:
            RunFolder(path).config()
    except InputError as error:
        raise InputError(f"train.init_from must name the run to start from, but {error}") from None


def check_parent(config: Config) -> None:
    """Refuse a train.init_from whose task, tokenization or architecture differs from this config's.
    Warn if only its options, source prefix or plugin code differ."""
    if not config.train.init_from:
        return
    parent = RunFolder(config.train.init_from)
    check_parent_exists(config.train.init_from)
    trained = parent.config()
    parent.check_own_weights()
    parent.checkpoints.find("best")
    for key in _FIXED_BY_TOKENIZERS:
        if trained[key] != config[key]:
            raise InputError(
                f"train.init_from brings its vocabularies, so {key} must be {trained[key]}"
            )
    if trained.task != config.task:
        raise InputError(f"train.init_from names a run of another task: {trained.task}")
    may_differ = set(_FINE_TUNING_MAY_CHANGE)
    if pretrained.is_the_same(trained.model.pretrained, config.model.pretrained):
        may_differ.add("model.pretrained")
    fixed = (key for key in config.flat if key.startswith("model.") and key not in may_differ)
    fixed = (key for key in fixed if has_effect(key, trained) or has_effect(key, config))
    if unlike := [key for key in fixed if trained[key] != config[key]]:
        listed = "; ".join(f"{key} is {trained[key]!r}, not {config[key]!r}" for key in unlike)
        raise InputError(f"train.init_from names another kind of model: in {parent.path}, {listed}")

    for name, value in trained.options.items():
        if config.options.get(name, value) != value:
            log.warning("%s was trained with another options.%s: %r", parent.path, name, value)
    if (prefix := trained.data.source_prefix).split() != config.data.source_prefix.split():
        log.warning("%s was trained with another data.source_prefix: %r", parent.path, prefix)
    parent.warn_of_changed_code(config)
    check_parent_context(config, trained, str(parent.path))


def _check_teacher(config: Config, data: TrainingData) -> None:
    """Refuse a train.teacher that cannot score this run's batches, or that has learned its test
    set."""
    if not (path := teacher_of(config)):
        return
    teacher = RunFolder(path)
    try:
        trained = merge(teacher.config(), {"plugin": config.plugin})
        teacher.check_own_weights()
        teacher.checkpoints.find("best")
        plugins.check(trained, [key for key in plugins.in_use(trained) if key.startswith("model.")])
    except InputError as error:
        raise InputError(f"train.teacher must name a trained run, but {error}") from None
    is_alike = task_of(trained).noun == task_of(config).noun and not traits.is_ngram_model(trained)
    if not is_alike or not traits.predicts_plain_tokens(trained):
        raise InputError(
            f"train.teacher must be {task_of(config).noun} with a neural network that predicts "
            f"words or subwords, and {teacher.path} is not"
        )
    if refusal := leaks.seen_test_refusal(config, data.held_out, seen_by(teacher), "train.teacher"):
        raise InputError(refusal)
    for side, own, other in zip(
        traits.SIDE_NAMES, data.initial_tokenizers(config), teacher.tokenizers(), strict=True
    ):
        if own.numbering() != other.numbering() or (other.depth and own != other):
            raise InputError(
                f"train.teacher has another {side} vocabulary than this run. Train both on the "
                "same data with the same data settings, or start both from one model"
            )
    if not traits.has_source(config) and 0 < traits.context_length(trained) < config.train.window:
        raise InputError(
            f"train.window must be at most the teacher's context ({traits.context_length(trained)})"
        )
    teacher.warn_of_changed_code(trained)


def describe_inputs(config: Config, data: TrainingData, has_begun: bool) -> Manifest:
    """Return a manifest with the checksums of a run's inputs: data, plugin code, files and initial
    weights. If the run `has_begun`, the files and runs that it copied from may be gone."""
    tokenized = {
        name: split.tokenized_sha256
        for name, split in data.identities().items()
        if split.tokenized_sha256 != split.sha256
    }
    manifest = digest_inputs(config, has_begun)
    return dataclasses.replace(manifest, data=data.split_records(), tokenized_data=tokenized)


def set_up(
    run: RunFolder,
    config: Config,
    data: TrainingData,
    *,
    devices: str,
    device_count: int | None = None,
    products: str | None = None,
    automatic: Sequence[str] = (),
) -> None:
    """Write the files that a new run begins with, such as its config, manifest, tokenizers and
    held-out sets.

    The keyword arguments go into the manifest: `products` is the precision of matrix
    multiplications, and `automatic` names the settings that jaxmt chose. A run that has begun only
    gets the new config.json, and one that has finished is left alone.
    """
    if run.has_begun():
        if not run.finished_result():
            run.write_config(config)
        return
    run.clear()
    inputs, has_parent = describe_inputs(config, data, False), bool(config.train.init_from)
    source, target = data.initial_tokenizers(config)
    check_subword_lengths((source, target), data.held_out)
    _warn_of_no_unknowns(config, data, (source, target))
    links = data.aligned.places if config.data.annotation != "none" else None
    if config.model.output == "hierarchical" and not has_parent:
        pairs = data.encoded((source, target), links)
        target = target.with_tree(_build_word_tree(config, data, pairs, target.names()))
    dictionary = make_dictionary(config, data)

    # An aligner would not give the same links again, and a resumed run needs the same.
    if links is not None:
        write_arrays(run.links_path, [links])
    for name, split in data.held_out.items():
        if is_held_out(config, name):
            run.write_held_out(name, split.untouched or split, config)
    run.write_trained_on(data.trained_on)
    counts = {} if traits.lacks_training_data(config) else data.word_counts(1, within_limit=True)
    run.write_word_counts(counts)
    slots = [key for key in plugins.in_use(config) if key.startswith(("model.", "task"))]
    if slots and config.model.init != "glorot" and not has_parent:
        part = config[slots[0]]
        log.warning("model.init=%s draws the weights of %s too", config.model.init, part)
    is_pretrained = config.model.pretrained and not has_parent
    manifest = dataclasses.replace(
        inputs.with_current_software(),
        lower_is_better=scoring.lower_is_better(config),
        pretrained_sha256=pretrained.checksums(config) if is_pretrained else None,
        automatic=list(automatic),
        device_count=device_count,
        devices=devices,
        products=products,
    )
    run.create(config, manifest, (source, target), dictionary)


def stored_links(run: RunFolder, config: Config) -> np.ndarray | None:
    """Return the word alignments that the run stored for data.annotation, or None without that
    setting. They give the source position of each target word in the training data."""
    return read_arrays(run.links_path)[0] if config.data.annotation != "none" else None


def _warn_of_no_unknowns(config: Config, data: TrainingData, tokenizers: Tokenizers) -> None:
    """Warn if the model must learn to handle <unk>, but never sees it because its vocabulary has
    every training word."""
    if traits.is_word_language_model(config) and data.identity.synthetic:  # No test word is new.
        return
    for side, name in enumerate(("source", "target")):
        words = data.word_counts(side) if traits.needs_unknown_words(config)[side] else ()
        ids = tokenizers[side].ids
        if words and (UNK, UNK) not in zip(ids(words), ids(words, first=True), strict=True):
            log.warning(
                "No %s word is unknown in training, so this model cannot learn what to do with "
                "one: set data.min_count=2 or a smaller data.vocab_size",
                name,
            )


def _check_word_tree(config: Config) -> None:
    """Refuse an ontology or a model.tree.vectors_from that a word tree cannot be built from."""
    tree = config.model.tree
    if config.model.output != "hierarchical" or config.train.init_from:
        return
    if tree.kind == "ontology":
        word_trees.Ontology(Text.file(Path(tree.file)))
    if uses_vectors_from(config):
        if hosts.count() > 1:
            raise InputError(
                "model.tree.vectors_from works in one process: begin the run there, stop it once "
                "it trains, and go on with several"
            )
        run = RunFolder(tree.vectors_from)
        run.config()
        run.check_own_weights()
        run.checkpoints.find("best")


def _build_word_tree(
    config: Config, data: TrainingData, pairs: EncodedPairs, words: Sequence[str]
) -> word_trees.Tree:
    """Return the tree of a hierarchical softmax over the target vocabulary's `words`."""
    tree = config.model.tree
    if tree.kind == "random":
        return word_trees.random_tree(len(words))
    if tree.kind == "huffman":
        return word_trees.huffman_tree(pairs.target_counts() + 1)
    if tree.vectors_from:
        vectors = _mean_features(config, data.lines(pairs.sample(PAIRS_FOR_VECTORS)), words)
    else:
        stream = pairs.target_stream()
        vectors = word_trees.context_vectors(stream[:-1], stream[1:], len(words))
    if tree.kind == "cluster":
        return word_trees.cluster_tree(vectors)
    return word_trees.Ontology(Text.file(Path(tree.file))).tree(words, vectors)


def _mean_features(config: Config, lines: list[list[str]], words: Sequence[str]) -> np.ndarray:
    """Return a vector for each word, from the run model.tree.vectors_from (Mnih and Hinton 2008).

    It is the mean of what that model's output layer reads wherever the word comes next in `lines`,
    which has the sources and the targets. A word that never occurs gets the mean over all words.
    """
    model = task_of(config).evaluator.restore(config, RunFolder(config.model.tree.vectors_from))
    source, target = model.tokenizers
    if target.names() != words:
        raise InputError(
            f"{config.model.tree.vectors_from} has another target vocabulary; give "
            "model.tree.vectors_from a run with the same data and vocabulary settings"
        )
    sources, targets = list(map(source.array, lines[0])), list(map(target.encode, lines[1]))
    sums, counts = None, np.zeros((len(words), 1))
    for index, features in model.evaluator.engine.features(model.weights, sources, targets, 128):
        sums = np.zeros((len(words), features.shape[1])) if sums is None else sums
        np.add.at(sums, [*targets[index], EOS], features)
        np.add.at(counts, [*targets[index], EOS], 1)
    assert sums is not None
    return np.where(counts, sums / np.maximum(counts, 1), sums.sum(axis=0) / counts.sum())
