"""GPT-2 from the Hugging Face Hub or a folder: its sizes, its vocabulary and its weights."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxmt.runs.run_folder import RunFolder
from jaxmt.system import files
from jaxmt.system.errors import InputError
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
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def _file(model: str, name: str) -> Path:
    if Path(model).is_absolute():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's client and its HTTP library have no common class
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"model.pretrained: {model} is not a folder, and its {name} cannot be fetched from "
            f"the Hugging Face Hub ({reason})"
        ) from None


def fetch(config: ConfigDict, run: RunFolder) -> None:
    """Brings what the run has yet to read into the Hub's cache, for a node that is offline."""
    for name in _files_to_read(config, run):
        _file(config.model.pretrained, name)


def is_fetched(config: ConfigDict, run: RunFolder) -> bool:
    """Whether the run has files of the Hub to read, and this host has them all in its cache."""
    if not (names := _files_to_read(config, run)):
        return False
    from huggingface_hub import try_to_load_from_cache

    return all(isinstance(try_to_load_from_cache(config.model.pretrained, x), str) for x in names)


def _files_to_read(config: ConfigDict, run: RunFolder) -> list[str]:
    model = config.model.pretrained
    if not model or Path(model).is_absolute():
        return []
    trains = config.train.epochs or config.train.steps
    has_weights = config.train.init_from or trains and run.checkpoints.steps()
    sizes = [] if run.exists() else ["config.json"]
    return sizes if has_weights else [*sizes, "tokenizer.json", "model.safetensors"]


def architecture(config: ConfigDict, run: RunFolder | None = None) -> dict[str, Any]:
    """The settings that the pretrained model fixes, which a begun `run` remembers."""
    name = config.model.pretrained
    if run and run.exists() and (stored := run.config()).model.pretrained == name:
        return {key: stored[key] for key in (*_FIXED, *_SIZES)}
    path = _file(name, "config.json")
    given = files.read_json(path, "model_type")
    for key, expected in _EXPECTED.items():
        if given.get(key, expected) != expected:
            raise InputError(f"{path} has {key} {given[key]!r}, and GPT-2 has {expected!r}")
    given = files.read_json(path, *sorted(set(_SIZES.values()) - {"n_inner"}))
    return _FIXED | {key: given.get(own) or 0 for key, own in _SIZES.items()}


def _pieces(name: str) -> tuple[dict[str, int], list[str]]:
    path = _file(name, "tokenizer.json")
    model = files.read_json(path, "model")["model"]
    if not isinstance(model, dict) or "merges" not in model or LINE_BREAK not in model["vocab"]:
        raise InputError(f"{path} is not a byte-level BPE")
    merges = [x if isinstance(x, str) else " ".join(x) for x in model["merges"]]
    return model["vocab"], merges


def tokenizer(config: ConfigDict) -> BytePieceTokenizer:
    numbers, merges = _pieces(config.model.pretrained)
    words = sorted(numbers.keys() - {LINE_BREAK}, key=numbers.__getitem__)
    return BytePieceTokenizer(words, None, merges, config.data.detokenize == "treebank")


def weights(config: ConfigDict, shapes: dict[str, Any]) -> dict[str, Any]:
    """In the tree of `shapes`."""
    import jax
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    name = config.model.pretrained
    path, numbers = _file(name, "model.safetensors"), _pieces(name)[0]
    rows = [numbers[LINE_BREAK]] * len(RESERVED) + [numbers[x] for x in tokenizer(config).words]
    try:
        stored = {key.removeprefix("transformer."): x for key, x in load_file(path).items()}
        tree = _renamed(stored, rows, config.model.num_layers)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} does not fit its config.json and tokenizer: {error}") from None
    if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, shapes):
        raise InputError(f"{path} does not fit its config.json and tokenizer")
    return jax.tree.map(lambda x: np.ascontiguousarray(x, np.float32), tree)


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
