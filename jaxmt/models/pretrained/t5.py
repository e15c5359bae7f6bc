"""T5 and Flan-T5 (Raffel et al. 2020; Chung et al. 2022)."""

from typing import Any

from jaxmt.config.parts import GATED
from jaxmt.config.schema import ModelConfig
from jaxmt.models.pretrained import encoder_decoders
from jaxmt.models.pretrained.encoder_decoders import Names
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.text.tokenizers.published import PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer, open_model

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "exact_gelu",
    "gated-gelu": "geglu",
    "gated-silu": "swiglu",
}
_SENTINELS = 100


def architecture(model: Repository) -> dict[str, Any]:
    given = model.config("vocab_size", "d_model", "d_kv", "d_ff", "num_layers", "num_heads")
    if (activation := given.get("feed_forward_proj", "relu")) not in _ACTIVATIONS:
        raise model.refusal(f"has feed_forward_proj {activation!r}, which jaxmt lacks")
    # From version 5 on, transformers calls every T5 tied, and says by a new option what it means.
    is_scaled = given.get("scale_decoder_outputs", given.get("tie_word_embeddings", True))
    return {
        "model": {
            "hidden_size": given["d_model"],
            "embed_size": given["d_model"],
            "num_layers": given.get("num_decoder_layers") or given["num_layers"],
            "encoder_layers": given["num_layers"],
            "tie_embeddings": "all" if is_scaled else "inputs",
            "output_bias": False,
        },
        "model.transformer": {
            "heads": given["num_heads"],
            "head_size": given["d_kv"],
            "feedforward_size": given["d_ff"],
            "feedforward_bias": False,
            "activation": _ACTIVATIONS[activation],
            "norm": "rms",
            "norm_epsilon": given.get("layer_norm_epsilon", 1e-6),
            "pre_norm": True,
            "scale": False,
            "embedding_scale": "output" if is_scaled else "none",
            "positions": "buckets",
            "buckets": given.get("relative_attention_num_buckets", 32),
            "max_distance": given.get("relative_attention_max_distance", 128),
        },
    }


def tokenizers(model: Repository) -> tuple[PublishedTokenizer, PublishedTokenizer]:
    path = model.path("tokenizer.json", "spiece.model")
    if path.suffix == ".json":
        content = files.read_json(path, "model", "added_tokens")
        if not isinstance(pieces := content["model"].get("vocab"), list):
            raise model.refusal("has a tokenizer.json that is not a unigram model, as T5's is")
        ids = {piece: index for index, (piece, _) in enumerate(pieces)}
        ids |= {token["content"]: token["id"] for token in content["added_tokens"]}
    else:
        SentencePieceTokenizer.read(path)  # refuses one that cannot cut word by word
        own = open_model(path.read_bytes())
        symbols = own.id_to_piece(list(range(len(own))))
        symbols += [f"<extra_id_{n}>" for n in reversed(range(_SENTINELS))]
        ids = {piece: index for index, piece in enumerate(symbols)}
    others = filter(model.has, ["tokenizer_config.json"])
    made = encoder_decoders.tokenizer(model, ids, model.config()["vocab_size"], path.name, others)
    return made, made


def names(model: ModelConfig) -> Names:
    shared = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    found: dict[str, tuple[str, ...]] = {"target_embedder.embedding": shared}
    if model.tie_embeddings == "inputs":
        found["output.project.kernel"] = "lm_head.weight", *shared
    attention = {"query": "q", "key": "k", "value": "v", "output": "o"}
    gated = {"gate": "wi_0", "first": "wi_1"} if model.transformer.activation in GATED else {}
    sublayers = {
        "self_attention": ("SelfAttention", attention),
        "source_attention": ("EncDecAttention", attention),
        "feed_forward": ("DenseReluDense", {"first": "wi", "second": "wo"} | gated),
    }
    for stack, layers in ("encoder", model.encoder_layers), ("decoder", model.num_layers):
        table = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        found[f"{stack}.positions.embedding"] = (table,)
        found[f"{stack}.norm.scale"] = (f"{stack}.final_layer_norm.weight",)
        present = [x for x in sublayers if stack == "decoder" or x != "source_attention"]
        for depth in range(layers):
            for place, sublayer in enumerate(present):
                ours = f"{stack}.layers.{depth}.{sublayer}"
                theirs, (module, parts) = (
                    f"{stack}.block.{depth}.layer.{place}",
                    sublayers[sublayer],
                )
                found[f"{ours}.norm.scale"] = (f"{theirs}.layer_norm.weight",)
                found |= {
                    f"{ours}.{k}.kernel": (f"{theirs}.{module}.{x}.weight",)
                    for k, x in parts.items()
                }
    return found
