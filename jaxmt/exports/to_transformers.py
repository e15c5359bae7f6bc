"""Writing a fine-tuned T5 or Marian model back as a folder that transformers opens."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import flatten
from jaxmt.config.settings import changed, matching
from jaxmt.models.pretrained import encoder_decoders
from jaxmt.models.pretrained.hub import CONFIG, WEIGHTS
from jaxmt.models.pretrained.models import ENCODER_DECODERS
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import ExportRecord
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import traits
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer

# These settings change what the model computes, or reads, in ways that transformers cannot follow.
_UNSUPPORTED_PARTS = matching(
    "model.attention.window model.attention.score model.attention.normalizer data.tokenize "
    "model.transformer.score model.transformer.normalizer model.transformer.sliding_window"
)
# These change only the search, so they get a warning rather than a refusal.
_UNSUPPORTED_SEARCH = "decode.coverage_penalty", "decode.replace_unk", "decode.mbr"
MAX_NEW_TOKENS = 256

log = logging.getLogger(__name__)


class TransformersWriter:
    """Writes a run's model for transformers. A run that does not fit is refused on construction."""

    def __init__(self, run: RunFolder) -> None:
        self._config = config = run.config()
        if not (traits.is_encoder_decoder(config) and config.model.pretrained):
            raise InputError(
                "only a translation run that began from model.pretrained can be exported to "
                "transformers; the default format takes any model"
            )
        self._tokenizers = [x for x in run.tokenizers() if isinstance(x, PublishedTokenizer)]
        if keys := changed(config, _UNSUPPORTED_PARTS):
            raise InputError(
                f"cannot export {keys[0]}={config[keys[0]]} to transformers, which has no such "
                "part; the default format takes any model"
            )

    def write(self, folder: Path, weights: Mapping[str, np.ndarray], origin: ExportRecord) -> None:
        """Write the weights, the pretrained model's own config and tokenizer files, and the run's
        search options. The format has no place for the weights' `origin`."""
        from safetensors.numpy import save

        contents = {name: side.file(name) for side in self._tokenizers for name in side.files}
        model_config = json.loads(contents.pop(CONFIG))
        model_config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in model_config}
        names = ENCODER_DECODERS[model_config["model_type"]].weight_names(self._config.model)
        published = encoder_decoders.to_published(weights, names, self._tokenizers)
        contents[WEIGHTS] = save(published, {"format": "pt"})
        for name, content in contents.items():
            files.write_bytes(folder / Path(name).name, content)
        files.write_json(folder / CONFIG, model_config)
        generation = self._generation_config(model_config["pad_token_id"])
        files.write_json(folder / "generation_config.json", generation)
        self._log_differences()

    def _generation_config(self, padding_id: int) -> dict[str, object]:
        """Return the options of transformers' `generate` that come nearest to the run's search.

        With no length penalty, both libraries look for the likeliest output.
        """
        decode, (_, start_id, end_id) = self._config.decode, self._tokenizers[1].reserved
        options: dict[str, object] = {
            "suppress_tokens": [start_id],
            "max_new_tokens": MAX_NEW_TOKENS,
            "decoder_start_token_id": start_id,
            "eos_token_id": end_id,
            "pad_token_id": padding_id,
            "no_repeat_ngram_size": decode.no_repeat_ngram,
            "num_beams": decode.beam_size,
        }
        if decode.min_length:
            options["min_new_tokens"] = decode.min_length
        if decode.beam_size > 1:
            options["length_penalty"] = decode.length_penalty
        return options

    def _log_differences(self) -> None:
        """Tell the user where transformers will not translate as jaxmt does."""
        config, settings = self._config, flatten(self._config)
        if prefix := config.data.source_prefix.strip():
            log.warning("transformers adds no prefix: put %r before each source", prefix + " ")
        if keys := [x for x in changed(config, _UNSUPPORTED_SEARCH) if has_effect(x, settings)]:
            log.warning("transformers has no %s, so its translations will differ", keys[0])
        elif config.decode.beam_size > 1:
            log.info(
                "transformers gives the same translations with greedy search, but its beam search "
                "may differ from jaxmt's"
            )
