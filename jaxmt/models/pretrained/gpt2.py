"""GPT-2 (Radford et al. 2019): its sizes, its vocabulary and its weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.weights import by_name
from jaxmt.text.tokenizers.pretrained import LINE_BREAK, BytePieceTokenizer
from jaxmt.text.tokenizers.words import EOS, RESERVED

# The reserved symbols that GPT-2 lacks get this logit, and so no probability.
IMPOSSIBLE = -1e9
# The settings that every GPT-2 has.
_FIXED = {
    "model.tie_embeddings": "target",
    "model.transformer.pre_norm": True,
    "model.transformer.activation": "gelu",
    "model.transformer.bias": True,
    "model.transformer.positions": "learned",
}
# The settings that are read from config.json, with their keys there.
_SIZES = {
    "model.hidden_size": "n_embd",
    "model.embed_size": "n_embd",
    "model.num_layers": "n_layer",
    "model.transformer.heads": "n_head",
    "model.transformer.feedforward_size": "n_inner",
    "model.transformer.context": "n_positions",
    "model.transformer.norm_epsilon": "layer_norm_epsilon",
}
# With any other value of these options, config.json would describe another architecture.
_EXPECTED = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def architecture(model: Repository) -> dict[str, Any]:
    """Return the jaxmt settings that build the model which its config.json describes."""
    model.expect("GPT-2", _EXPECTED)
    published = model.config(*sorted(set(_SIZES.values()) - {"n_inner"}))
    return _FIXED | {setting: published.get(key) or 0 for setting, key in _SIZES.items()}


def tokenizers(model: Repository, config: Config) -> tuple[BytePieceTokenizer, BytePieceTokenizer]:
    """Return GPT-2's one tokenizer for both sides. Its line break becomes jaxmt's end marker."""
    ids, merges = _read_bpe(model)
    words = sorted(ids.keys() - {LINE_BREAK}, key=ids.__getitem__)
    tokenizer = BytePieceTokenizer(words, None, merges, config.data.detokenize == "treebank")
    return tokenizer, tokenizer


def weights(
    model: Repository, config: Config, published: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the `published` weights under jaxmt's names, with the tokens in jaxmt's order.

    All of jaxmt's reserved symbols get the embedding of the line break.
    """
    (ids, _), (tokenizer, _) = _read_bpe(model), tokenizers(model, config)
    rows = [ids[LINE_BREAK]] * len(RESERVED) + [ids[word] for word in tokenizer.words]
    arrays = {key.removeprefix("transformer."): array for key, array in published.items()}
    tree = {
        "embedder": {"embedding": arrays["wte.weight"][rows]},
        "decoder": {
            "positions": arrays["wpe.weight"],
            "layers": {n: _layer(arrays, f"h.{n}") for n in range(config.model.num_layers)},
            "norm": _module(arrays, "ln_f", "scale"),
        },
        "output": {"bias": np.where(np.arange(len(rows)) < EOS, IMPOSSIBLE, 0.0)},
    }
    return {name: np.ascontiguousarray(array, np.float32) for name, array in by_name(tree).items()}


def _read_bpe(model: Repository) -> tuple[dict[str, int], list[str]]:
    """Return each subword's id, and the list of merges, from the model's tokenizer.json."""
    path = model.path("tokenizer.json")
    bpe = files.read_json(path, "model")["model"]
    if not isinstance(bpe, dict) or "merges" not in bpe or LINE_BREAK not in bpe["vocab"]:
        raise InputError(f"{path} is not a byte-level BPE, which a GPT-2 model must have")
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in bpe["merges"]]
    return bpe["vocab"], merges


def _layer(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, Any]:
    """Return one GPT-2 layer's weights, nested as jaxmt's modules are. `name` is its prefix among
    the published `arrays`, such as "h.0".

    GPT-2 has one projection for the queries, keys and values, which is split into three.
    """
    fused = _module(arrays, f"{name}.attn.c_attn")
    kernels, biases = np.split(fused["kernel"], 3, axis=-1), np.split(fused["bias"], 3, axis=-1)
    projections = {
        role: {"kernel": kernel, "bias": bias}
        for role, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True)
    }
    return {
        "self_attention": {
            **projections,
            "output": _module(arrays, f"{name}.attn.c_proj"),
            "norm": _module(arrays, f"{name}.ln_1", "scale"),
        },
        "feed_forward": {
            "first": _module(arrays, f"{name}.mlp.c_fc"),
            "second": _module(arrays, f"{name}.mlp.c_proj"),
            "norm": _module(arrays, f"{name}.ln_2", "scale"),
        },
    }


def _module(
    arrays: Mapping[str, np.ndarray], name: str, weight_name: str = "kernel"
) -> dict[str, np.ndarray]:
    """Return the published arrays `name`.weight and `name`.bias, under the keys `weight_name` and
    "bias"."""
    return {weight_name: arrays[f"{name}.weight"], "bias": arrays[f"{name}.bias"]}
