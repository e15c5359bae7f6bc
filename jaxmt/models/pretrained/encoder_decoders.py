"""What the converters of encoder-decoders share. Each gives a table of names, which serves to read
a model and to write it back."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxmt.models.pretrained.hub import CONFIG, Repository
from jaxmt.runtime import files
from jaxmt.text.tokenizers.published import TAG, PublishedTokenizer

Arrays = Mapping[str, np.ndarray]
# For each of jaxmt's weights, the names that it may be stored under. The first is written.
Names = Mapping[str, Sequence[str]]
# These have an entry for each symbol of the source (0) or of the target (1).
_BY_SYMBOL = {
    "source_embedder.embedding": 0,
    "target_embedder.embedding": 1,
    "output.project.kernel": 1,
    "output.project.bias": 1,
    "output.bias": 1,
}


def tokenizer(
    model: Repository,
    ids: Mapping[str, int],
    size: int,
    cutter: str,
    others: Iterable[str] = (),
) -> PublishedTokenizer:
    """For an embedding table of that `size`. It keeps the `others` of the model's files too."""
    given = model.config("eos_token_id", "pad_token_id")
    start = given.get("decoder_start_token_id", given["pad_token_id"])
    reserved = [ids.get("<unk>"), start, given["eos_token_id"]]
    if not all(x in range(size) for x in reserved) or len(set(reserved)) < len(reserved):
        raise model.refusal("needs three different ids for <unk>, the decoder's start and the end")
    # A tokenizer may list sentinels that a small model has no rows for.
    symbols = {index: piece for piece, index in ids.items()}
    if beyond := [x for n, x in symbols.items() if n >= size and not x.startswith("<extra_id_")]:
        raise model.refusal(f"has no embedding for its tokenizer's {beyond[0]!r}")
    words = [symbols.get(n, f"<unused_{n}>") for n in range(size) if n not in reserved]
    kept = {
        x: base64.b64encode(model.path(x).read_bytes()).decode() for x in (CONFIG, cutter, *others)
    }
    made = PublishedTokenizer(words, None, reserved, kept, cutter)  # type: ignore[arg-type]
    try:
        made.encode("a")
    except Exception as error:  # the tokenizers library raises no narrower class
        raise model.refusal(f"has a {cutter} that cannot be read ({str(error)[:200]})") from None
    return made


def vocabulary(model: Repository, name: str) -> dict[str, int]:
    ids = files.read_json(model.path(name))
    if not all(isinstance(x, int) for x in ids.values()):
        raise model.refusal(f"has a {name} that does not give each piece a number")
    return ids


def usual_prefixes(source: PublishedTokenizer) -> list[str]:
    """Those that T5's config.json names, or a Marian model's tags if it has several."""
    tasks = json.loads(source.file(CONFIG)).get("task_specific_params") or {}
    named = [own["prefix"].strip() for own in tasks.values() if "prefix" in own]
    tags = list(filter(TAG.fullmatch, source.words))
    return named or (tags if tags[1:] else [])


def read(
    stored: Arrays, names: Names, tokenizers: Sequence[PublishedTokenizer]
) -> dict[str, np.ndarray]:
    """jaxmt's padding gets a row of zeros."""
    # Layers that config.json does not count would be left out unnoticed.
    wanted = {key for theirs in names.values() for key in theirs}
    kinds = {re.sub(r"\d+", "", key) for key in wanted}
    if surplus := sorted(x for x in stored.keys() - wanted if re.sub(r"\d+", "", x) in kinds):
        raise ValueError(f"it has no place for {surplus[0]}")
    weights = {}
    for name, theirs in names.items():
        x = stored[next((key for key in theirs if key in stored), theirs[0])]
        if name in _BY_SYMBOL:
            x, rows = x[0] if name.endswith("bias") else x, tokenizers[_BY_SYMBOL[name]].rows()
            if len(x) != len(rows):
                raise ValueError(f"{theirs[0]} has {len(x)} rows, not {len(rows)}")
            x = np.concatenate([np.zeros_like(x[:1]), x[rows]])
        weights[name] = np.ascontiguousarray(x.T if name.endswith("kernel") else x)
    return weights


def written(
    weights: Arrays, names: Names, tokenizers: Sequence[PublishedTokenizer]
) -> dict[str, np.ndarray]:
    """The inverse of `read`."""
    stored = {}
    for name, (theirs, *_) in names.items():
        x = weights[name].T if name.endswith("kernel") else weights[name]
        if name in _BY_SYMBOL:
            x = x[1:][np.argsort(tokenizers[_BY_SYMBOL[name]].rows())]
            x = x[None] if name.endswith("bias") else x
        stored[theirs] = np.ascontiguousarray(x)
    return stored
