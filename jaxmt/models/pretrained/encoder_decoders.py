"""What the converters of encoder-decoders, `t5.py` and `marian.py`, have in common.

Each converter gives a table of weight names, which serves to read a model and to write it back.
"""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxmt.models.pretrained.hub import CONFIG, Repository
from jaxmt.text.tokenizers.pretrained import TAG, PublishedTokenizer

Arrays = Mapping[str, np.ndarray]
# For each of jaxmt's weights, the names that transformers may store it under. An export uses the
# first.
WeightNames = Mapping[str, Sequence[str]]
# These weights have an entry for each token of the source (0) or of the target (1) vocabulary.
_VOCABULARY_SIDE = {
    "source_embedder.embedding": 0,
    "target_embedder.embedding": 1,
    "output.project.kernel": 1,
    "output.project.bias": 1,
    "output.bias": 1,
}


def published_tokenizer(
    model: Repository,
    ids: Mapping[str, int],
    vocabulary_size: int,
    tokenizer_file: str,
    other_files: Iterable[str] = (),
) -> PublishedTokenizer:
    """Return a tokenizer that splits text by the model's `tokenizer_file`, and has its vocabulary.

    `ids` gives each subword's row in an embedding table of `vocabulary_size` rows. The tokenizer
    keeps a copy of that file, of config.json and of the `other_files`, so that a run needs nothing
    from the Hub and can be exported again.
    """
    published = model.config("eos_token_id", "pad_token_id")
    start = published.get("decoder_start_token_id", published["pad_token_id"])
    reserved = [ids.get("<unk>", -1), start, published["eos_token_id"]]
    are_in_table = all(index in range(vocabulary_size) for index in reserved)
    if not are_in_table or len(set(reserved)) < len(reserved):
        raise model.refusal("needs three different ids for <unk>, the decoder's start and the end")
    subwords = {index: subword for subword, index in ids.items()}
    for index, subword in subwords.items():
        # A tokenizer may list sentinels that a small model has no rows for.
        if index >= vocabulary_size and not subword.startswith("<extra_id_"):
            raise model.refusal(f"has no embedding for its tokenizer's {subword!r}")
    words = [subwords.get(i, f"<unused_{i}>") for i in range(vocabulary_size) if i not in reserved]
    copies = {
        name: base64.b64encode(model.path(name).read_bytes()).decode()
        for name in (CONFIG, tokenizer_file, *other_files)
    }
    tokenizer = PublishedTokenizer(words, None, reserved, copies, tokenizer_file)
    try:
        tokenizer.encode("a")
    except Exception as error:  # the tokenizers library raises no narrower class
        reason = f"has a {tokenizer_file} that cannot be read ({str(error)[:200]})"
        raise model.refusal(reason) from None
    return tokenizer


def usual_prefixes(source: PublishedTokenizer) -> list[str]:
    """Return the texts that the model was trained to see at the start of a source, such as
    "summarize:". The list may be empty.

    They are the task prefixes in T5's config.json, or a Marian model's language tags if it has
    several.
    """
    tasks = json.loads(source.file(CONFIG)).get("task_specific_params") or {}
    task_prefixes = [task["prefix"].strip() for task in tasks.values() if "prefix" in task]
    tags = list(filter(TAG.fullmatch, source.words))
    return task_prefixes or (tags if len(tags) > 1 else [])


def from_published(
    published: Arrays, names: WeightNames, tokenizers: Sequence[PublishedTokenizer]
) -> dict[str, np.ndarray]:
    """Return a Hugging Face model's weights under jaxmt's names and in jaxmt's layout. `names` maps
    each of jaxmt's names to the published ones.

    Kernels are transposed. Weights with a row for each token are put in the order of jaxmt's ids,
    with a first row of zeros for padding. Weights that do not fit raise a `ValueError` or a
    `KeyError`.
    """
    # Layers that config.json does not count would otherwise be left out unnoticed.
    expected = {key for keys in names.values() for key in keys}
    patterns = set(map(_without_numbers, expected))
    for key in sorted(published.keys() - expected):
        if _without_numbers(key) in patterns:
            raise ValueError(f"the model that they describe has no place for {key}")
    weights = {}
    for name, keys in names.items():
        array = published[next((key for key in keys if key in published), keys[0])]
        if name in _VOCABULARY_SIDE:
            rows = tokenizers[_VOCABULARY_SIDE[name]].rows()
            if name.endswith("bias"):
                array = array[0]  # it is published as [1, vocabulary]
            if len(array) != len(rows):
                raise ValueError(f"{keys[0]} has {len(array)} rows, not {len(rows)}")
            array = np.concatenate([np.zeros_like(array[:1]), array[rows]])
        weights[name] = np.ascontiguousarray(array.T if name.endswith("kernel") else array)
    return weights


def to_published(
    weights: Arrays, names: WeightNames, tokenizers: Sequence[PublishedTokenizer]
) -> dict[str, np.ndarray]:
    """Return jaxmt's weights as transformers stores them. It is the inverse of `from_published`."""
    published = {}
    for name, (key, *_) in names.items():
        array = weights[name].T if name.endswith("kernel") else weights[name]
        if name in _VOCABULARY_SIDE:
            array = array[1:][np.argsort(tokenizers[_VOCABULARY_SIDE[name]].rows())]
            if name.endswith("bias"):
                array = array[None]
        published[key] = np.ascontiguousarray(array)
    return published


def _without_numbers(name: str) -> str:
    """Return a weight's name without its digits, so that it is the same in every layer."""
    return re.sub(r"\d+", "", name)
