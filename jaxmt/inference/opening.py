"""`load`: a translator or a language model, whichever the folder or file holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmt.config.resolve import resolve
from jaxmt.counts import arpa
from jaxmt.errors import InputError
from jaxmt.inference.counted import CountEngine, CountTask
from jaxmt.inference.language_model import LanguageModel
from jaxmt.inference.loading import LoadedLanguage
from jaxmt.inference.translator import Place, Translator
from jaxmt.runs.run_folder import RunFolder, holds_language_model
from jaxmt.text.lines import Text
from jaxmt.text.words import WordTokenizer


def load(
    run: Place | Sequence[Place],
    checkpoint: str | int = "best",
    *,
    plugin: Place | None = None,
    dictionary: Place | None = None,
) -> Any:
    """Opens a run folder at its "best" or "latest" checkpoint, or at a step, as a `Translator` or a
    `LanguageModel`. An ARPA file is a `LanguageModel` too. Several translation runs make an
    ensemble. `plugin` is the file that defines a model's own parts, if it has any. `dictionary` is
    a file that translates the words which replace unknown ones, in place of the run's own."""
    places = [run] if isinstance(run, str | os.PathLike) else list(run)
    if not any(map(holds_language_model, places)):
        return Translator(list(map(RunFolder, places)), checkpoint, plugin, dictionary)
    if places[1:]:
        raise InputError("language models make no ensemble: give one")
    if dictionary:
        raise InputError("a language model has no use for a dictionary")
    if Path(places[0]).is_file():
        words, model = arpa.read(Text.file(Path(places[0])))
        config = resolve({"model": {"encoder": "none", "decoder": "counts"}})
        return LanguageModel(CountEngine(CountTask(config, (WordTokenizer(words),) * 2)), model, 0)
    loaded = LoadedLanguage(RunFolder(places[0]), checkpoint, plugin)
    return LanguageModel(loaded.engine, loaded.weights, loaded.steps[0])
