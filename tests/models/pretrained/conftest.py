"""Small models with random weights, which transformers builds and saves."""

import functools
import importlib.util
import io
import json
import os

import pytest
import sentencepiece

from tests.helpers import WORDS

LINES = [" ".join(WORDS[(n * k) % 10] for k in range(1, 2 + n % 5)) for n in range(40)]
T5 = {"d_model": 8, "d_kv": 3, "d_ff": 12, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 1}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
MARIAN = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 2, "max_position_embeddings": 300}
MARIAN |= {f"{x}_attention_heads": 2 for x in ("encoder", "decoder")}
MARIAN |= {f"{x}_ffn_dim": 12 for x in ("encoder", "decoder")}
KINDS = {
    "t5": T5,
    "flan": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "opus": MARIAN | {"activation_function": "swish", "scale_embedding": True},
    "apart": MARIAN | {"share_encoder_decoder_embeddings": False},
}


@pytest.fixture(scope="session")
def transformers():
    if not (importlib.util.find_spec("transformers") or os.environ.get("JAXMT_REQUIRE_TORCH")):
        pytest.skip("needs torch and transformers")
    return importlib.import_module("transformers")


def spm(path, lines, **ids):
    model = io.BytesIO()
    options = {"vocab_size": 50, "hard_vocab_limit": False, "bos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, **options, **ids
    )
    path.write_bytes(model.getvalue())
    own = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return own.id_to_piece(list(range(len(own))))


def _t5(transformers, folder, options):
    spm(
        folder / "spiece.model",
        [*LINES, *map(str.upper, LINES), "Say:"],
        pad_id=0,
        eos_id=1,
        unk_id=2,
    )
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    config = transformers.T5Config(
        vocab_size=len(tokenizer) + 3, decoder_start_token_id=0, **options
    )
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def _marian(transformers, folder, options):
    is_apart = not options.get("share_encoder_decoder_embeddings", True)
    texts = {"source": [*LINES, "Say:"], "target": list(map(str.upper, LINES))}
    pieces = [spm(folder / f"{k}.spm", x, eos_id=0, unk_id=1) for k, x in texts.items()]
    sides = pieces if is_apart else [pieces[0] + pieces[1]] * 2
    sides = [[*dict.fromkeys(x), ">>deu<<"] for x in sides]
    for name, own in zip(("vocab.json", "target_vocab.json"), sides, strict=True):
        own.insert(5, "<pad>")
        (folder / name).write_text(json.dumps({x: n for n, x in enumerate(own)}))
    names = "source.spm", "target.spm", "vocab.json", "target_vocab.json"
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / x) for x in names), separate_vocabs=is_apart
    )
    sizes = {"vocab_size": len(sides[0]), "decoder_vocab_size": len(sides[1])}
    config = transformers.MarianConfig(pad_token_id=5, decoder_start_token_id=5, **sizes, **options)
    return tokenizer, transformers.MarianMTModel(config)


@pytest.fixture(scope="session")
def saved(transformers, tmp_path_factory):
    """The folder of a model of that kind. Tests must not change it."""
    import torch

    @functools.cache
    def make(kind):
        torch.manual_seed(0)
        maker = _t5 if "d_kv" in KINDS[kind] else _marian
        tokenizer, model = maker(transformers, tmp_path_factory.mktemp("pieces"), KINDS[kind])
        if kind == "flan":
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        for name, x in model.state_dict().items():
            if "embed_positions" not in name:
                x.normal_(float(name.endswith("norm.weight")), 0.5)
        for part in tokenizer, model:
            part.save_pretrained(folder := tmp_path_factory.getbasetemp() / f"saved-{kind}")
        return folder

    return make
