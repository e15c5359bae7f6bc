"""Beginning a run's folder, with all that is learned from the text before any training."""

import logging
from typing import Any

import numpy as np

from jaxmt.config import plugins
from jaxmt.config.parts import PLUGIN
from jaxmt.config.schema import Config
from jaxmt.data.aligned import read_arrays, write_arrays
from jaxmt.models.pretrained import models as pretrained
from jaxmt.models.vocabularies import check_codes
from jaxmt.runtime.errors import InputError
from jaxmt.store.manifest import make_manifest
from jaxmt.store.run_folder import RunFolder, Tokenizers, file_checksums
from jaxmt.tasks import scoring
from jaxmt.tasks.dictionary import check_dictionary, make_dictionary
from jaxmt.tasks.held_out import check_held_out, is_held_out
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.text.tokenizers.words import UNK
from jaxmt.training import word_trees

log = logging.getLogger(__name__)


def check_files(config: Config, data: TrainingData) -> None:
    """Reads each file that `set_up` will need, so that a mistake stops a sweep before it starts."""
    file_checksums(config)
    check_codes(config.data)
    check_dictionary(config, lambda: data)
    word_trees.check(config)
    if config.decode.metric.startswith(PLUGIN):  # or it would fail only at the first checkpoint
        for split in data.held_out.values():
            scoring.scores(config, split.targets, split.targets)
    if config.data.annotation != "none":
        data.check_links()
    if refusal := data.check(config).refusal:
        raise InputError(refusal)


def set_up(run: RunFolder, config: Config, data: TrainingData, **facts: Any) -> None:
    if run.has_begun():
        if not run.finished():  # or the settings stay those of the result, until it is replaced
            run.write_config(config)
        return
    run.clear()
    parent = config.train.init_from
    source, target = data.first_tokenizers(config)
    check_held_out((source, target), data.held_out)
    _warn_of_no_unknowns(config, data, (source, target))
    places = data.aligned.places if config.data.annotation != "none" else None
    if parent:
        facts["init_from_step"] = RunFolder(parent).checkpoints.find("best")
    elif config.model.output == "hierarchical":
        pairs = data.encoded((source, target), places)
        target = target.with_tree(word_trees.grow(config, data, pairs, target.names()))
    dictionary = make_dictionary(config, data)

    # An aligner would not give the same links again, and a resumed run needs the same.
    if places is not None:
        write_arrays(run.links_path, [places])
    for name, split in data.held_out.items():
        if is_held_out(config, name):
            run.write_held_out(name, split.untouched or split, config)
    run.write_trained_on(data.trained_on)
    run.write_word_counts({} if task_of(config).lacks_training_data else data.word_counts(side=1))
    own = [key for key in plugins.in_use(config) if key.startswith(("model.", "task"))]
    if own and config.model.init != "glorot" and not parent:
        log.warning("model.init=%s draws the weights of %s too", config.model.init, config[own[0]])
    if hashes := plugins.hashes(config):
        facts |= {"parts": hashes} | scoring.direction(config)
    if config.model.pretrained and not parent:
        facts["pretrained_sha256"] = pretrained.checksums(config)
    manifest = make_manifest(data=data.describe(), files=file_checksums(config), **facts)
    run.create(config, manifest, (source, target), dictionary)


def _warn_of_no_unknowns(config: Config, data: TrainingData, tokenizers: Tokenizers) -> None:
    task = task_of(config)
    is_closed = task.needs_unknown_targets and data.identity.synthetic  # no test word is new
    needs = (False, False) if is_closed else task.needs_unknown_words
    for side, name in enumerate(("source", "target")):
        words, ids = data.word_counts(side) if needs[side] else (), tokenizers[side].ids
        if words and (UNK, UNK) not in zip(ids(words), ids(words, first=True), strict=True):
            log.warning(
                "No %s word is unknown in training, so this model cannot learn what to do with "
                "one: set data.min_count=2 or a smaller data.vocab_size",
                name,
            )


def stored_links(run: RunFolder, config: Config) -> np.ndarray | None:
    return read_arrays(run.links_path)[0] if config.data.annotation != "none" else None
