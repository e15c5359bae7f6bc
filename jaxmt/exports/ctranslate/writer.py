"""Writing a folder for CTranslate2: the model, its tokenizers and a README."""

import importlib.resources
import importlib.util
import logging
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np

from jaxmt.config.settings import portable
from jaxmt.exports.ctranslate import support
from jaxmt.inference.length_limit import longest_output
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import ExportRecord
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.tasks.translation.alignment import replacement_step
from jaxmt.text.lines import MAX_PIECES, MAX_WORDS
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, RESERVED, UNK, WordTokenizer

# CTranslate2 looks tokens up by name. No word or subword contains a space, so no text can be
# mistaken for padding, the start or the end.
SYMBOLS = {PAD: "<pad token>", UNK: RESERVED[UNK], BOS: "<start token>", EOS: "<end token>"}

log = logging.getLogger(__name__)


class CTranslate2Writer:
    """Writes a run's model for CTranslate2.

    A run that CTranslate2 cannot hold is refused on construction, before any weights are read.
    `number_type` is "float32" or "int8", in which the matrices are stored.
    """

    def __init__(self, run: RunFolder, number_type: str = "float32") -> None:
        self._config = config = run.config()
        self._number_type = number_type
        if key := support.unsupported_setting(config):
            raise InputError(
                f"cannot export {key}={config[key]} to CTranslate2, which takes only a "
                "translation Transformer of standard parts; the default format takes any model"
            )
        if not importlib.util.find_spec("ctranslate2"):
            raise InputError("the format ctranslate2 needs `pip install 'jaxmt[ctranslate2]'`")
        self._tokenizers = run.tokenizers()
        self._differences = support.search_differences(config, replacement_step(run))
        # The table of position encodings must cover any source that jaxmt accepts, and its output.
        max_source = MAX_WORDS if config.data.units == "words" else MAX_PIECES
        rule = config.decode.max_length_ratio, config.decode.max_length_extra
        self._positions = longest_output(max_source, *rule, min_length=max_source) + 1
        self._positions += sum(map(len, self._tokenizers[0].frame))

    def write(self, folder: Path, weights: Mapping[str, np.ndarray], origin: ExportRecord) -> None:
        """Write the model, its tokenizers and a README into `folder`, and log a warning for each
        way in which CTranslate2 may translate differently."""
        files.write_text(folder / "README.md", self._readme(origin))
        self._write_tokenizers(folder)
        with files.naming(folder):
            self._write_model(folder, weights)
        for difference in self._differences:
            log.warning("%s, so translations may differ", difference)

    def _write_model(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        """Write CTranslate2's own files: the weights, their description and the vocabularies."""
        from jaxmt.exports.ctranslate.spec import transformer_spec

        if not all(np.isfinite(array).all() for array in weights.values()):
            raise InputError(
                "the model's weights are not finite: it has diverged. Export an earlier checkpoint"
            )
        spec = transformer_spec(self._config.model, weights, self._positions)
        spec.config.bos_token = spec.config.decoder_start_token = SYMBOLS[BOS]
        spec.config.eos_token, spec.config.unk_token = SYMBOLS[EOS], SYMBOLS[UNK]
        spec.register_source_vocabulary(_vocabulary(self._tokenizers[0]))
        spec.register_target_vocabulary(_vocabulary(self._tokenizers[1]))
        try:
            spec.validate()
        except ValueError as error:
            raise InputError(f"the weights do not fit the run's tokenizers: {error}") from None
        spec.optimize(self._number_type)
        spec.save(str(folder))

    def _write_tokenizers(self, folder: Path) -> None:
        """Write the stand-alone tokenizer.py, and the JSON file that it reads for each side."""
        data = self._config.data
        files.write_text(folder / "tokenizer.py", _packaged_file("tokenizer.py"))
        for side, name in enumerate(("source", "target")):
            content = self._tokenizers[side].to_json()
            if traits.uses_moses(self._config, side):
                language = (data.source_lang, data.target_lang)[side]
                content["moses"] = {"language": language, "split_hyphens": data.split_hyphens}
            files.write_json(folder / f"{name}_tokenizer.json", content)

    def _readme(self, origin: ExportRecord) -> str:
        """Return the text of the export's README, whose example code imitates the run's search."""
        data, decode = self._config.data, self._config.decode
        packages = ["ctranslate2"]
        packages += ["sentencepiece"] if data.units in ("unigram", "sentencepiece") else []
        packages += ["sacremoses"] if data.tokenize == "moses" else []
        if isinstance(source := self._tokenizers[0], PublishedTokenizer):
            packages += ["tokenizers" if source.cutter.endswith(".json") else "sentencepiece"]
        text = _packaged_file("README.md.jinja")
        return jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True).render(
            data=data,
            decode=decode,
            pretrained=portable(self._config.flat)["model.pretrained"],
            number_type=self._number_type,
            steps=origin.steps,
            edited=origin.edited,
            packages=packages,
            positions=self._positions,
            options=support.search_options(decode, [SYMBOLS[PAD], SYMBOLS[BOS]]),
            differences=self._differences,
        )


def _vocabulary(tokenizer: WordTokenizer) -> list[str]:
    """Return the tokenizer's tokens in the order of their ids, with CTranslate2's names for the
    reserved ones. Refuse a vocabulary in which an ordinary token has one of those names."""
    if clashes := set(SYMBOLS.values()).intersection(tokenizer.words):
        raise InputError(f"CTranslate2 cannot tell the token {min(clashes)} from its own symbol")
    return [*(SYMBOLS[index] for index in range(len(RESERVED))), *tokenizer.words]


def _packaged_file(name: str) -> str:
    """Return the text of a file that lies beside this module."""
    return (importlib.resources.files(__package__) / name).read_text("utf-8")
