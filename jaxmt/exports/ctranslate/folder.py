"""Writing the folder: the model, its tokenizers and a README."""

import importlib.resources
import importlib.util
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np

from jaxmt.exports.ctranslate import searching, support
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.translation.task import TranslationTask
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, RESERVED, UNK, WordTokenizer

# CTranslate2 looks tokens up by name. No word or piece has a space inside, so no text names these.
SYMBOLS = {PAD: "<pad token>", UNK: RESERVED[UNK], BOS: "<start token>", EOS: "<end token>"}

log = logging.getLogger(__name__)


class Writer:
    """A run that CTranslate2 cannot hold is refused at once, before any weights are read."""

    def __init__(self, task: TranslationTask, run: RunFolder) -> None:
        if key := support.obstacle(task.config):
            raise task.refusal_of_ctranslate2(key)
        if not importlib.util.find_spec("ctranslate2"):
            raise InputError("the format ctranslate2 needs `pip install 'jaxmt[ctranslate2]'`")
        self._task, self._config, self._tokenizers = task, task.config, run.tokenizers()
        alignment = run.chosen_alignments()["alignment"] or task.default_alignment()
        self._differences = searching.differences(task.config, alignment)
        decode = task.config.decode
        longest = MAX_WORDS if task.config.data.units == "words" else MAX_PIECES
        output = math.floor(decode.max_length_ratio * longest) + decode.max_length_extra
        self._positions = max(longest, output) + 1

    def __call__(self, path: Path, weights: Mapping[str, np.ndarray], steps: Sequence[int]) -> None:
        files.write_text(path / "README.md", self._readme(steps))
        self._write_tokenizers(path)
        with files.naming(path):
            self._write_model(path, weights)
        for difference in self._differences:
            log.warning("%s, so translations may differ", difference)

    def _write_model(self, path: Path, weights: Mapping[str, np.ndarray]) -> None:
        from jaxmt.exports.ctranslate.spec import transformer

        if not all(np.isfinite(array).all() for array in weights.values()):
            raise InputError("the model's weights are not finite: it has diverged")
        spec = transformer(self._config.model, weights, self._positions)
        spec.config.bos_token = spec.config.decoder_start_token = SYMBOLS[BOS]
        spec.config.eos_token, spec.config.unk_token = SYMBOLS[EOS], SYMBOLS[UNK]
        spec.register_source_vocabulary(_vocabulary(self._tokenizers[0]))
        spec.register_target_vocabulary(_vocabulary(self._tokenizers[1]))
        try:
            spec.validate()
        except ValueError as error:
            raise InputError(f"the weights do not fit the run's tokenizers: {error}") from None
        spec.optimize()
        spec.save(str(path))

    def _write_tokenizers(self, path: Path) -> None:
        data = self._config.data
        files.write_text(path / "tokenizer.py", _own_file("tokenizer.py"))
        for side, name in enumerate(("source", "target")):
            content = self._tokenizers[side].to_json()
            if self._task.needs_moses(side):
                ways = {"language": data[f"{name}_lang"], "split_hyphens": data.split_hyphens}
                content["moses"] = ways
            files.write_json(path / f"{name}_tokenizer.json", content)

    def _readme(self, steps: Sequence[int]) -> str:
        data, decode = self._config.data, self._config.decode
        packages = ["ctranslate2"]
        packages += ["sentencepiece"] if data.units in ("unigram", "sentencepiece") else []
        packages += ["sacremoses"] if data.tokenize == "moses" else []
        text = _own_file("README.md.jinja")
        return jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True).render(
            data=data,
            decode=decode,
            steps=steps,
            packages=packages,
            positions=self._positions,
            options=searching.options(decode, [SYMBOLS[PAD], SYMBOLS[BOS]]),
            differences=self._differences,
        )


def _vocabulary(tokenizer: WordTokenizer) -> list[str]:
    if clashes := set(SYMBOLS.values()).intersection(tokenizer.words):
        raise InputError(f"CTranslate2 cannot tell the token {min(clashes)} from its own symbol")
    return [*(SYMBOLS[index] for index in range(len(RESERVED))), *tokenizer.words]


def _own_file(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("utf-8")
