"""Writing a pretrained encoder-decoder back, as a folder that transformers opens."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten
from jaxmt.config.settings import changed, matching
from jaxmt.models.pretrained import encoder_decoders
from jaxmt.models.pretrained.hub import CONFIG, WEIGHTS
from jaxmt.models.pretrained.models import ENCODER_DECODERS
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.text.tokenizers.published import PublishedTokenizer

# These change what the model computes, or reads, in a way that transformers has no option for.
_OWN_PARTS = matching(
    "model.attention.window model.attention.score model.attention.normalizer data.tokenize "
    "model.transformer.score model.transformer.normalizer model.transformer.sliding_window"
)
_OWN_SEARCH = "decode.coverage_penalty", "decode.replace_unk", "decode.mbr"
MAX_NEW_TOKENS = 256

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, run: RunFolder) -> None:
        self._config = config = run.config()
        self._tokenizers = [x for x in run.tokenizers() if isinstance(x, PublishedTokenizer)]
        if own := changed(config, _OWN_PARTS):
            raise InputError(
                f"cannot export {own[0]}={config[own[0]]} to transformers, which has no such part; "
                "the default format takes any model"
            )

    def __call__(self, path: Path, weights: Mapping[str, np.ndarray], _: Sequence[int]) -> None:
        from safetensors.numpy import save

        kept = {name: side.file(name) for side in self._tokenizers for name in side.files}
        given = json.loads(kept.pop(CONFIG))
        given |= {key: "float32" for key in ("dtype", "torch_dtype") if key in given}
        names = ENCODER_DECODERS[given["model_type"]].names(self._config.model)
        stored = encoder_decoders.written(weights, names, self._tokenizers)
        for name, content in (kept | {WEIGHTS: save(stored, {"format": "pt"})}).items():
            files.write_bytes(path / Path(name).name, content)
        files.write_json(path / CONFIG, given)
        files.write_json(path / "generation_config.json", self._search(given["pad_token_id"]))
        self._remark()

    def _search(self, padding: int) -> dict[str, Any]:
        """The nearest to the run's. With no length penalty, both look for the likeliest output."""
        decode, (_, start, end) = self._config.decode, self._tokenizers[1].reserved
        options: dict[str, Any] = {"suppress_tokens": [start], "max_new_tokens": MAX_NEW_TOKENS}
        options |= {"decoder_start_token_id": start, "eos_token_id": end, "pad_token_id": padding}
        options |= {"min_new_tokens": decode.min_length} if decode.min_length else {}
        options |= {"no_repeat_ngram_size": decode.no_repeat_ngram, "num_beams": decode.beam_size}
        return options | ({"length_penalty": decode.length_penalty} if decode.beam_size > 1 else {})

    def _remark(self) -> None:
        config, settings = self._config, flatten(self._config)
        if prefix := config.data.source_prefix.strip():
            log.warning("transformers adds no prefix: put %r before each source", prefix + " ")
        if own := [key for key in changed(config, _OWN_SEARCH) if has_effect(key, settings)]:
            log.warning("transformers has no %s, so its translations will differ", own[0])
        elif config.decode.beam_size > 1:
            log.info("Greedy search gives the same translations there; its beam search may differ")
