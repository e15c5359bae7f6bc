"""Marian's Transformer, as the OPUS-MT models have it (Tiedemann and Thottingal 2020)."""

from typing import Any

from jaxmt.config.schema import ModelConfig
from jaxmt.models.pretrained.encoder_decoders import WeightNames, published_tokenizer
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.text.tokenizers.pretrained import PublishedTokenizer

# From transformers' names of activation functions to jaxmt's.
_ACTIVATIONS = {
    "relu": "relu",
    "swish": "swish",
    "silu": "swish",
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
}
_TOKENIZER_CONFIG = "tokenizer_config.json"


def architecture(model: Repository) -> dict[str, Any]:
    """Return the jaxmt settings that build the model which its config.json describes."""
    shared_sizes = "attention_heads", "ffn_dim"  # jaxmt has one of each, for both stacks
    sizes = [f"{stack}_{x}" for stack in ("encoder", "decoder") for x in ("layers", *shared_sizes)]
    published = model.config("vocab_size", "d_model", "activation_function", *sizes)
    model.expect("its decoder", {f"encoder_{x}": published[f"decoder_{x}"] for x in shared_sizes})
    if (activation := published["activation_function"]) not in _ACTIVATIONS:
        raise model.refusal(f"has activation_function {activation!r}, which jaxmt lacks")
    tie = "all" if published.get("share_encoder_decoder_embeddings", True) else "target"
    return {
        "model": {
            "hidden_size": published["d_model"],
            "embed_size": published["d_model"],
            "num_layers": published["decoder_layers"],
            "encoder_layers": published["encoder_layers"],
            "tie_embeddings": tie if published.get("tie_word_embeddings", True) else "none",
        },
        "model.transformer": {
            "heads": published["decoder_attention_heads"],
            "feedforward_size": published["decoder_ffn_dim"],
            "activation": _ACTIVATIONS[activation],
            "bias": True,
            "norm_epsilon": 1e-5,
            "embedding_scale": "input" if published.get("scale_embedding") else "none",
            "positions": "split_sinusoids",
        },
    }


def tokenizers(model: Repository) -> tuple[PublishedTokenizer, PublishedTokenizer]:
    """Return the source's and the target's tokenizer, each with its own SentencePiece model."""
    published = model.config()
    source_size = target_size = published["vocab_size"]
    if not published.get("share_encoder_decoder_embeddings", True):
        target_size = published.get("decoder_vocab_size") or source_size
    are_separate = files.read_json(model.path(_TOKENIZER_CONFIG)).get("separate_vocabs")
    target_vocabulary = "target_vocab.json" if are_separate else "vocab.json"
    return (
        _tokenizer(model, "vocab.json", source_size, "source.spm"),
        _tokenizer(model, target_vocabulary, target_size, "target.spm"),
    )


def _tokenizer(model: Repository, vocabulary: str, size: int, spm: str) -> PublishedTokenizer:
    """Return one side's tokenizer. `vocabulary` and `spm` name its vocabulary and SentencePiece
    files, and `size` is the number of rows in its embedding table."""
    ids = files.read_json(model.path(vocabulary))
    if not all(isinstance(index, int) for index in ids.values()):
        raise model.refusal(f"has a {vocabulary} that does not give each subword an integer id")
    return published_tokenizer(model, ids, size, spm, (vocabulary, _TOKENIZER_CONFIG))


def weight_names(model: ModelConfig) -> WeightNames:
    """Return, for each of jaxmt's weights, the names that transformers may store it under."""
    encoder, decoder = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
    shared, tie = "model.shared.weight", model.tie_embeddings
    names: dict[str, tuple[str, ...]] = {"target_embedder.embedding": (decoder, shared)}
    if tie == "all":
        names["target_embedder.embedding"] = shared, decoder, encoder
    else:
        names["source_embedder.embedding"] = encoder, shared
    if tie == "none":
        names["output.project.kernel"] = ("lm_head.weight",)
    names["output.project.bias" if tie == "none" else "output.bias"] = ("final_logits_bias",)

    encoder_layer = _attention_names("self_attention", "self_attn") | {
        "feed_forward.first": "fc1",
        "feed_forward.second": "fc2",
        "feed_forward.norm": "final_layer_norm",
    }
    decoder_layer = encoder_layer | _attention_names("source_attention", "encoder_attn")
    for stack, layers, modules in (
        ("encoder", model.encoder_layers, encoder_layer),
        ("decoder", model.num_layers, decoder_layer),
    ):
        for depth in range(layers):
            for our_module, their_module in modules.items():
                ours = f"{stack}.layers.{depth}.{our_module}"
                theirs = f"model.{stack}.layers.{depth}.{their_module}"
                weight = "scale" if our_module.endswith("norm") else "kernel"
                names[f"{ours}.{weight}"] = (f"{theirs}.weight",)
                names[f"{ours}.bias"] = (f"{theirs}.bias",)
    return names


def _attention_names(ours: str, theirs: str) -> dict[str, str]:
    """Map the names of one attention sublayer's modules from jaxmt's to transformers'. `ours` and
    `theirs` are the sublayer's name in each."""
    return {
        f"{ours}.query": f"{theirs}.q_proj",
        f"{ours}.key": f"{theirs}.k_proj",
        f"{ours}.value": f"{theirs}.v_proj",
        f"{ours}.output": f"{theirs}.out_proj",
        f"{ours}.norm": f"{theirs}_layer_norm",
    }
