"""Which settings matter, given the others."""

from collections.abc import Mapping
from typing import Any

from jaxmt.config import applications, language
from jaxmt.config.settings import PLUGIN


def has_effect(key: str, settings: Mapping[str, Any]) -> bool:
    """False for an option that the model or schedule in `settings` never reads."""
    if (answer := language.has_effect(key, settings)) is not None:
        return answer
    if (answer := applications.has_effect(key, settings)) is not None:
        return answer
    window, score = settings["model.attention.window"], settings["model.attention.score"]
    encoder, decoder = settings["model.encoder"], settings["model.decoder"]
    recurrent = decoder == "recurrent"
    attends = recurrent and window != "none"
    plugged = attends and (window.startswith(PLUGIN) or score.startswith(PLUGIN))
    embedder, spells = settings["model.embedder"], settings["model.speller"] != "none"
    units, tree = settings["data.units"], settings["model.tree.kind"]
    learns_merges = units == "bpe" and not settings["data.source_codes"]
    replaces = window != "none" and not spells
    looks_up = units == "words" and (replaces or settings["data.annotation"] != "none")
    cells = {settings["model.cell"], settings["model.encoder_cell"]}
    cells = cells if "recurrent" in (encoder, decoder) else set()
    adaptive = settings["train.optimizer"] in ("adam", "rmsprop")
    section = key.rpartition(".")[0]
    return {
        "model.convolution": encoder == "convolutional",
        "model.transformer": "transformer" in (encoder, decoder),
        "model.mogrifier": "mogrifier" in cells,
        "model.characters": embedder not in ("words", "sentences") or spells,
        "model.tree": settings["model.output"] == "hierarchical",
    }.get(section, True) and {
        **dict.fromkeys(
            ("model.cell", "model.residual", "model.layer_norm"), "recurrent" in (encoder, decoder)
        ),
        **dict.fromkeys(
            ("model.encoder_cell", "model.bidirectional", "model.reverse_source"),
            encoder == "recurrent",
        ),
        **dict.fromkeys(
            (f"model.characters.{name}" for name in ("widths", "filters", "highways")),
            embedder == "char_cnn",
        ),
        **dict.fromkeys(
            ("model.characters.hidden_size", "model.characters.num_layers"),
            embedder != "char_cnn" or spells,
        ),
        **dict.fromkeys(("data.merges", "data.joint"), learns_merges),
        **dict.fromkeys(
            ("data.vocab_size", "data.target_vocab_size", "data.min_count"),
            units != "sentencepiece",
        ),
        "model.tree.file": tree == "ontology",
        "model.tree.vectors_from": tree in ("cluster", "ontology"),
        **dict.fromkeys(
            ("model.cap_input_gate", "model.clip_state", "model.clip_state_gradient"),
            bool(cells & {"lstm", "mogrifier"}),
        ),
        "data.split_hyphens": settings["data.tokenize"] == "moses",
        "model.bridge": recurrent,
        "model.readout": recurrent,
        "model.summary": window == "none",
        "model.input_feeding": attends and settings["model.attention.order"] == "after",
        "model.attention.order": attends,
        "model.attention.score": window != "none",
        "model.attention.radius": plugged or window.startswith("local"),
        "model.attention.gaussian": plugged or window == "local_p",
        "model.attention.scale": plugged or attends and score in ("dot", "general"),
        "model.attention.slots": plugged or attends and score == "location",
        "train.adam_beta2": adaptive,
        "train.adam_epsilon": adaptive,
        "train.batch_size": not settings["train.batch_tokens"],
        "train.decay_after": settings["train.schedule"] == "halving",
        "train.decay_every": settings["train.schedule"] == "halving",
        "train.spelling_weight": spells,
        "decode.replace_unk": replaces,
        "decode.dictionary": looks_up,
        "decode.learn_dictionary": looks_up,
        "decode.dictionary_min_count": looks_up and settings["decode.learn_dictionary"],
        "decode.alignment": window != "none",
        "decode.coverage_penalty": window != "none",
    }.get(key, True)
