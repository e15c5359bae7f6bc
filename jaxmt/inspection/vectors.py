"""Looking at vectors: a word's nearest neighbours, and the principal components of sentences."""

import difflib

import numpy as np

from jaxmt.inspection.summary import SIDES, zero_non_finite
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.text.tokenizers.words import RESERVED


def nearest_words(
    run: RunFolder, step: int, word: str, side: str, count: int
) -> list[tuple[str, float]]:
    """Return the `count` words whose embeddings have the greatest cosine with that of `word`, with
    their cosines, nearest first. `side` is "source" or "target"."""
    if side not in SIDES:
        raise InputError(f"the side must be source or target, not {side!r}")
    if count < 1:
        raise InputError(f"the count must be at least 1, not {count}")
    if traits.is_ngram_model(config := run.config()):
        raise InputError("a count-based model has no word vectors")
    side = side if traits.has_source(config) else "source"
    if side == "source" and (embedder := config.model.embedder).startswith("char"):
        raise InputError(f"with model.embedder={embedder} the source has no table of word vectors")
    if side == "source" and traits.sources_are_files(config):
        raise InputError("recordings and images have no word vectors: ask for the target side")
    vocabularies = {
        name: x.names()[len(RESERVED) :][: len(x.words)]
        for name, x in zip(SIDES, run.tokenizers(), strict=True)
    }
    words = vocabularies.pop(side)
    word = word.lower() if config.data.case == "lower" else word
    if word not in words:
        other, others = vocabularies.popitem()
        similar = ", ".join(difflib.get_close_matches(word, words))
        hint = (
            f"; it is on the {other} side" if word in others else similar and f"; it has {similar}"
        )
        raise InputError(f"{word!r} is not in the {side} vocabulary{hint}")
    stored = run.checkpoints.weights(step)
    names = [f"{side}_embedder.embedding", f"{side}_embedder.words.embedding"]
    names += ["embedder.embedding", "embedder.words.embedding"] if side == "source" else []
    if not (name := next(filter(stored.__contains__, [*names, "target_embedder.embedding"]), "")):
        raise InputError(f"this model has no table of word vectors called {names[0]}")
    table = zero_non_finite(stored[name].read())[len(RESERVED) :][: len(words)]
    table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-30)
    index = words.index(word)
    cosines = table @ table[index]
    order = [i for i in np.argsort(-cosines, kind="stable")[: count + 1] if i != index]
    return [(words[i], float(cosines[i])) for i in order[:count]]


def principal_components(vectors: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Return the vectors' coordinates on their first two principal components, [vector, 2], and
    the share of the variance that each component explains."""
    centred = zero_non_finite(vectors) - zero_non_finite(vectors).mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    missing = max(0, 2 - len(sizes))
    points = np.pad(left[:, :2] * sizes[:2], [(0, 0), (0, missing)])
    # A direction's sign is arbitrary, and should not depend on the linear algebra library.
    points *= np.where(points.max(axis=0) >= -points.min(axis=0), 1, -1)
    shares = np.pad(sizes[:2] ** 2, (0, missing)) / (np.sum(sizes**2) or 1)
    return points, shares.tolist()
