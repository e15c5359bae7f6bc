"""Beginning a run's folder, with all that is learned from the text before any training."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.data.aligned import read_arrays, write_arrays
from jaxmt.runs.manifest import make_manifest
from jaxmt.runs.run_folder import RunFolder, file_checksums
from jaxmt.tasks.dictionary import check_dictionary, make_dictionary
from jaxmt.tasks.held_out import check_held_out
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.tasks.vocabularies import check_codes
from jaxmt.training import word_trees


def check_files(config: ConfigDict, data: TranslationData) -> None:
    """Reads each file that `set_up` will need, so that a mistake stops a sweep before it starts."""
    file_checksums(config)
    check_codes(config.data)
    check_dictionary(config, lambda: data)
    word_trees.check(config)
    if config.data.annotation != "none":
        data.check_links()


def set_up(run: RunFolder, config: ConfigDict, data: TranslationData, **facts: Any) -> None:
    run.clear_result()
    if run.exists():
        run.write_config(config)
        return
    parent = config.train.init_from
    source, target = RunFolder(parent).tokenizers() if parent else data.learn_tokenizers(config)
    check_held_out((source, target), data.held_out)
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
    run.write_word_counts(data.word_counts(side=1))
    manifest = make_manifest(data=data.describe(), files=file_checksums(config), **facts)
    run.create(config, manifest, (source, target), dictionary)


def stored_links(run: RunFolder, config: ConfigDict) -> np.ndarray | None:
    return read_arrays(run.links_path)[0] if config.data.annotation != "none" else None
