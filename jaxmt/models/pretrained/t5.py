"""T5 and Flan-T5 (Raffel et al. 2020; Chung et al. 2022)."""

from typing import Any

from jaxmt.config.parts import GATED
from jaxmt.config.schema import ModelConfig
from jaxmt.models.pretrained.encoder_decoders import WeightNames, published_tokenizer
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer, open_model

# From transformers' names of activation functions to jaxmt's.
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "exact_gelu",
    "gated-gelu": "geglu",
    "gated-silu": "swiglu",
}
_SENTINELS = 100  # the tokens <extra_id_N>, which follow the SentencePiece vocabulary


def architecture(model: Repository) -> dict[str, Any]:
    """Return the jaxmt settings that build the model which its config.json describes."""
    published = model.config("vocab_size", "d_model", "d_kv", "d_ff", "num_layers", "num_heads")
    if (activation := published.get("feed_forward_proj", "relu")) not in _ACTIVATIONS:
        raise model.refusal(f"has feed_forward_proj {activation!r}, which jaxmt lacks")
    # From version 5 on, transformers calls every T5 tied, and says by a new option what it means.
    is_scaled = published.get("scale_decoder_outputs", published.get("tie_word_embeddings", True))
    return {
        "model": {
            "hidden_size": published["d_model"],
            "embed_size": published["d_model"],
            "num_layers": published.get("num_decoder_layers") or published["num_layers"],
            "encoder_layers": published["num_layers"],
            "tie_embeddings": "all" if is_scaled else "inputs",
            "output_bias": False,
        },
        "model.transformer": {
            "heads": published["num_heads"],
            "head_size": published["d_kv"],
            "feedforward_size": published["d_ff"],
            "feedforward_bias": False,
            "activation": _ACTIVATIONS[activation],
            "norm": "rms",
            "norm_epsilon": published.get("layer_norm_epsilon", 1e-6),
            "pre_norm": True,
            "scale": False,
            "embedding_scale": "output" if is_scaled else "none",
            "positions": "buckets",
            "buckets": published.get("relative_attention_num_buckets", 32),
            "max_distance": published.get("relative_attention_max_distance", 128),
        },
    }


def tokenizers(model: Repository) -> tuple[PublishedTokenizer, PublishedTokenizer]:
    """Return T5's one tokenizer for both sides, from tokenizer.json or else from spiece.model."""
    path = model.path("tokenizer.json", "spiece.model")
    if path.suffix == ".json":
        content = files.read_json(path, "model", "added_tokens")
        if not isinstance(pieces := content["model"].get("vocab"), list):
            raise model.refusal("has a tokenizer.json that is not a unigram model, as T5's is")
        ids = {piece: index for index, (piece, _) in enumerate(pieces)}
        ids |= {token["content"]: token["id"] for token in content["added_tokens"]}
    else:
        SentencePieceTokenizer.read(path)  # refuses one that cannot split text word by word
        processor = open_model(path.read_bytes())
        pieces = processor.id_to_piece(list(range(len(processor))))
        pieces += [f"<extra_id_{n}>" for n in reversed(range(_SENTINELS))]
        ids = {piece: index for index, piece in enumerate(pieces)}
    size, other_files = model.config()["vocab_size"], filter(model.has, ["tokenizer_config.json"])
    tokenizer = published_tokenizer(model, ids, size, path.name, other_files)
    return tokenizer, tokenizer


def weight_names(model: ModelConfig) -> WeightNames:
    """Return, for each of jaxmt's weights, the names that transformers may store it under."""
    shared = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    names: dict[str, tuple[str, ...]] = {"target_embedder.embedding": shared}
    if model.tie_embeddings == "inputs":
        names["output.project.kernel"] = "lm_head.weight", *shared

    # Each sublayer has jaxmt's name, transformers' name, and both names of each of its matrices.
    projections = {"query": "q", "key": "k", "value": "v", "output": "o"}
    gated = {"gate": "wi_0", "first": "wi_1"} if model.transformer.activation in GATED else {}
    self_attention = "self_attention", "SelfAttention", projections
    source_attention = "source_attention", "EncDecAttention", projections
    feed_forward = "feed_forward", "DenseReluDense", {"first": "wi", "second": "wo"} | gated
    for stack, layers, sublayers in (
        ("encoder", model.encoder_layers, [self_attention, feed_forward]),
        ("decoder", model.num_layers, [self_attention, source_attention, feed_forward]),
    ):
        table = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        names[f"{stack}.positions.embedding"] = (table,)
        names[f"{stack}.norm.scale"] = (f"{stack}.final_layer_norm.weight",)
        for depth in range(layers):
            for number, (sublayer, module, matrices) in enumerate(sublayers):
                ours = f"{stack}.layers.{depth}.{sublayer}"
                theirs = f"{stack}.block.{depth}.layer.{number}"
                names[f"{ours}.norm.scale"] = (f"{theirs}.layer_norm.weight",)
                for our_matrix, their_matrix in matrices.items():
                    key = f"{theirs}.{module}.{their_matrix}.weight"
                    names[f"{ours}.{our_matrix}.kernel"] = (key,)
    return names
