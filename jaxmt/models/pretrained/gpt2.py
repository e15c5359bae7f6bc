"""GPT-2: its sizes, its vocabulary and its weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import by_name
from jaxmt.text.tokenizers.byte_pieces import LINE_BREAK, BytePieceTokenizer
from jaxmt.text.tokenizers.words import EOS, RESERVED

# The reserved symbols that GPT-2 lacks get this logit, and so no probability.
IMPOSSIBLE = -1e9
_FIXED = {
    "model.tie_embeddings": "target",
    "model.transformer.pre_norm": True,
    "model.transformer.activation": "gelu",
    "model.transformer.bias": True,
    "model.transformer.positions": "learned",
}
_SIZES = {
    "model.hidden_size": "n_embd",
    "model.embed_size": "n_embd",
    "model.num_layers": "n_layer",
    "model.transformer.heads": "n_head",
    "model.transformer.feedforward_size": "n_inner",
    "model.transformer.context": "n_positions",
    "model.transformer.norm_epsilon": "layer_norm_epsilon",
}
# Options of the format that would make it another model.
_EXPECTED = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def architecture(model: Repository) -> dict[str, Any]:
    model.expect("GPT-2", _EXPECTED)
    given = model.config(*sorted(set(_SIZES.values()) - {"n_inner"}))
    return _FIXED | {key: given.get(own) or 0 for key, own in _SIZES.items()}


def _pieces(repository: Repository) -> tuple[dict[str, int], list[str]]:
    path = repository.path("tokenizer.json")
    model = files.read_json(path, "model")["model"]
    if not isinstance(model, dict) or "merges" not in model or LINE_BREAK not in model["vocab"]:
        raise InputError(f"{path} is not a byte-level BPE")
    merges = [x if isinstance(x, str) else " ".join(x) for x in model["merges"]]
    return model["vocab"], merges


def tokenizers(model: Repository, config: Config) -> tuple[BytePieceTokenizer, BytePieceTokenizer]:
    numbers, merges = _pieces(model)
    words = sorted(numbers.keys() - {LINE_BREAK}, key=numbers.__getitem__)
    made = BytePieceTokenizer(words, None, merges, config.data.detokenize == "treebank")
    return made, made


def weights(
    model: Repository, config: Config, stored: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    numbers, words = _pieces(model)[0], tokenizers(model, config)[0].words
    rows = [numbers[LINE_BREAK]] * len(RESERVED) + [numbers[x] for x in words]
    stored = {key.removeprefix("transformer."): x for key, x in stored.items()}
    tree = _renamed(stored, rows, config.model.num_layers)
    return {name: np.ascontiguousarray(x, np.float32) for name, x in by_name(tree).items()}


def _renamed(stored: dict[str, np.ndarray], rows: list[int], layers: int) -> dict[str, Any]:
    def part(name: str, weight: str = "kernel") -> dict[str, np.ndarray]:
        return {weight: stored[f"{name}.weight"], "bias": stored[f"{name}.bias"]}

    def layer(name: str) -> dict[str, Any]:
        thirds = {key: np.split(x, 3, axis=-1) for key, x in part(f"{name}.attn.c_attn").items()}
        attention = {
            role: {key: each[number] for key, each in thirds.items()}
            for number, role in enumerate(("query", "key", "value"))
        }
        attention |= {"output": part(f"{name}.attn.c_proj"), "norm": part(f"{name}.ln_1", "scale")}
        forward = {"first": part(f"{name}.mlp.c_fc"), "second": part(f"{name}.mlp.c_proj")}
        forward["norm"] = part(f"{name}.ln_2", "scale")
        return {"self_attention": attention, "feed_forward": forward}

    return {
        "embedder": {"embedding": stored["wte.weight"][rows]},
        "decoder": {
            "positions": stored["wpe.weight"],
            "layers": {number: layer(f"h.{number}") for number in range(layers)},
            "norm": part("ln_f", "scale"),
        },
        "output": {"bias": np.where(np.arange(len(rows)) < EOS, IMPOSSIBLE, 0.0)},
    }
