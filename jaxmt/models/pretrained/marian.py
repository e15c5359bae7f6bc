"""Marian's Transformer, as the OPUS-MT models have it (Tiedemann and Thottingal 2020)."""

from typing import Any

from jaxmt.config.schema import ModelConfig
from jaxmt.models.pretrained import encoder_decoders
from jaxmt.models.pretrained.encoder_decoders import Names
from jaxmt.models.pretrained.hub import Repository
from jaxmt.runtime import files
from jaxmt.text.tokenizers.published import PublishedTokenizer

_ACTIVATIONS = {
    "relu": "relu",
    "swish": "swish",
    "silu": "swish",
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
}
_OF_A_STACK = "layers", "attention_heads", "ffn_dim"
_OPTIONS = "tokenizer_config.json"


def architecture(model: Repository) -> dict[str, Any]:
    sizes = (f"{stack}_{size}" for stack in ("encoder", "decoder") for size in _OF_A_STACK)
    given = model.config("vocab_size", "d_model", "activation_function", *sizes)
    alike = {f"encoder_{size}": given[f"decoder_{size}"] for size in _OF_A_STACK[1:]}
    model.expect("its decoder", alike)
    if (activation := given["activation_function"]) not in _ACTIVATIONS:
        raise model.refusal(f"has activation_function {activation!r}, which jaxmt lacks")
    tie = "all" if given.get("share_encoder_decoder_embeddings", True) else "target"
    return {
        "model": {
            "hidden_size": given["d_model"],
            "embed_size": given["d_model"],
            "num_layers": given["decoder_layers"],
            "encoder_layers": given["encoder_layers"],
            "tie_embeddings": tie if given.get("tie_word_embeddings", True) else "none",
        },
        "model.transformer": {
            "heads": given["decoder_attention_heads"],
            "feedforward_size": given["decoder_ffn_dim"],
            "activation": _ACTIVATIONS[activation],
            "bias": True,
            "norm_epsilon": 1e-5,
            "embedding_scale": "input" if given.get("scale_embedding") else "none",
            "positions": "split_sinusoids",
        },
    }


def tokenizers(model: Repository) -> tuple[PublishedTokenizer, PublishedTokenizer]:
    given, is_separate = (
        model.config(),
        files.read_json(model.path(_OPTIONS)).get("separate_vocabs"),
    )
    sizes = [given["vocab_size"]] * 2
    if not given.get("share_encoder_decoder_embeddings", True):
        sizes[1] = given.get("decoder_vocab_size") or sizes[0]
    lists = "vocab.json", "target_vocab.json" if is_separate else "vocab.json"
    source, target = (
        encoder_decoders.tokenizer(
            model, encoder_decoders.vocabulary(model, name), size, cutter, (name, _OPTIONS)
        )
        for name, size, cutter in zip(lists, sizes, ("source.spm", "target.spm"), strict=True)
    )
    return source, target


def names(model: ModelConfig) -> Names:
    encoder, decoder = (f"model.{x}.embed_tokens.weight" for x in ("encoder", "decoder"))
    shared, tie = "model.shared.weight", model.tie_embeddings
    found: dict[str, tuple[str, ...]] = {"target_embedder.embedding": (decoder, shared)}
    if tie == "all":
        found["target_embedder.embedding"] = shared, decoder, encoder
    else:
        found["source_embedder.embedding"] = encoder, shared
    if tie == "none":
        found["output.project.kernel"] = ("lm_head.weight",)
    found["output.project.bias" if tie == "none" else "output.bias"] = ("final_logits_bias",)

    def attention(name: str) -> dict[str, str]:
        parts = {"query": "q", "key": "k", "value": "v", "output": "out"}
        return {k: f"{name}.{x}_proj" for k, x in parts.items()} | {"norm": f"{name}_layer_norm"}

    sublayers = {
        "self_attention": attention("self_attn"),
        "source_attention": attention("encoder_attn"),
        "feed_forward": {"first": "fc1", "second": "fc2", "norm": "final_layer_norm"},
    }
    for stack, layers in ("encoder", model.encoder_layers), ("decoder", model.num_layers):
        present = [x for x in sublayers if stack == "decoder" or x != "source_attention"]
        modules = [(x, *names) for x in present for names in sublayers[x].items()]
        for depth in range(layers):
            for sublayer, part, module in modules:
                ours = f"{stack}.layers.{depth}.{sublayer}.{part}"
                theirs = f"model.{stack}.layers.{depth}.{module}"
                found[f"{ours}.{'scale' if part == 'norm' else 'kernel'}"] = (f"{theirs}.weight",)
                found[f"{ours}.bias"] = (f"{theirs}.bias",)
    return found
