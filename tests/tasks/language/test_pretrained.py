"""GPT-2's format, on a tiny model with random weights, against its equations in NumPy."""

import json
import os

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import log_softmax, softmax
from tokenizers import ByteLevelBPETokenizer

import jaxmt
from jaxmt.text.pretokenize import undo_treebank_splits
from tests.helpers import flags

SIZE, HEADS, CONTEXT = 8, 2, 48
ZERO_SHOT = {"model.decoder": "transformer", "train.epochs": 0, "decode.probe": False}


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("gpt"), ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["one two three four\n\n after"] * 3, 280, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    shapes = {"wte.weight": (tokenizer.get_vocab_size(), SIZE), "wpe.weight": (CONTEXT, SIZE)}
    parts = {"ln_1": (SIZE,), "attn.c_attn": (SIZE, 3 * SIZE), "attn.c_proj": (SIZE, SIZE)}
    parts |= {"ln_2": (SIZE,), "mlp.c_fc": (SIZE, 4 * SIZE), "mlp.c_proj": (4 * SIZE, SIZE)}
    named = {f"h.{n}.{name}": x for n in (0, 1) for name, x in parts.items()} | {"ln_f": (SIZE,)}
    for name, shape in named.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}
    save_file({f"transformer.{k}": x for k, x in weights.items()}, folder / "model.safetensors")
    config = {"model_type": "gpt2", "n_embd": SIZE, "n_head": HEADS, "n_layer": 2, "n_inner": None}
    config |= {"n_positions": CONTEXT, "layer_norm_epsilon": 0.05}
    (folder / "config.json").write_text(json.dumps(config))
    return folder, tokenizer, weights


def log_probs(w, ids):
    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.05)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    n = len(ids) - 1
    x = w["wte.weight"][ids[:-1]] + w["wpe.weight"][:n]
    for h in "h.0", "h.1":
        q, k, v = (
            dense(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x))
            .reshape(n, 3, HEADS, -1)
            .transpose(1, 2, 0, 3)
        )
        scores = np.where(np.tri(n), q @ k.mT / np.sqrt(SIZE / HEADS), -np.inf)
        x = x + dense(f"{h}.attn.c_proj", np.hstack(softmax(scores, axis=-1) @ v))
        y = dense(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + dense(f"{h}.mlp.c_proj", y)
    return log_softmax(norm("ln_f", x) @ w["wte.weight"].T, axis=1)[range(n), ids[1:]]


def test_a_model_by_name_scores_by_its_equations_and_then_needs_no_hub(gpt, tmp_path, monkeypatch):
    folder, tokenizer, weights = gpt
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: folder / name)
    (tmp_path / "text").write_text(" it  's $ N \n\n größer 猫 \n")
    settings = ZERO_SHOT | {"model.pretrained": "someone/tiny", "data.detokenize": "treebank"}
    settings |= dict.fromkeys(("data.train", "data.test"), tmp_path / "text")
    result = jaxmt.train("lm", tmp_path / "run", settings)
    expected = log_probs(weights, tokenizer.encode("\nit's $N\ngrößer 猫\n").ids)
    assert result["test"]["tokens"] == len(expected)
    assert np.log(result["test"]["word_perplexity"]) == pytest.approx(-expected.sum() / 8, rel=1e-4)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert jaxmt.train("lm", tmp_path / "run", settings) == result
    (drawn,) = jaxmt.load(tmp_path / "run").sample(["größer"], 20, max_length=30)
    assert all(x.text.startswith("größer") and "\n" not in x.text for x in drawn)


@pytest.mark.slow
def test_fine_tuning_starts_from_its_weights(gpt, text, tmp_path):
    settings = ZERO_SHOT | text | {"model.pretrained": str(gpt[0]), "train.devices": 1}
    settings["data.keep_overlap"] = True  # the synthetic text has only four different lines
    result = jaxmt.train("lm", tmp_path, settings | {"train.steps": 2, "train.batch_size": 4})
    tuned = jaxmt.inspect(tmp_path).weights()["decoder.positions"]
    assert result["steps"] == 2
    assert 0 < abs(tuned - gpt[2]["wpe.weight"]).max() < 0.003
    again = jaxmt.train("lm", tmp_path / "again", settings | {"train.init_from": tmp_path})
    assert again["test"]["perplexity"] == pytest.approx(result["test"]["perplexity"])


@pytest.mark.slow
def test_lora_moves_only_the_queries_and_values(gpt, text, tmp_path):
    settings = ZERO_SHOT | text | {"model.pretrained": str(gpt[0]), "train.devices": 1}
    settings |= {"train": {"steps": 2, "batch_size": 4, "lora.rank": 2, "evaluate": False}}
    jaxmt.train("lm", tmp_path / "run", settings)
    jaxmt.export(tmp_path / "run", tmp_path / "export")
    tuned = jaxmt.inspect(tmp_path / "export").weights()
    given = np.split(gpt[2]["h.1.attn.c_attn.weight"], 3, axis=1)
    names = (f"decoder.layers.1.self_attention.{x}.kernel" for x in ("query", "key", "value"))
    assert [(tuned[k] != x).any() for k, x in zip(names, given, strict=True)] == [True, False, True]


@pytest.mark.slow
def test_a_later_stride_must_fit_the_models_context(gpt, text, tmp_path, refused):
    settings = ZERO_SHOT | text | {"model.pretrained": str(gpt[0])}
    jaxmt.sweep({"model.encoder": "none", "data.target_lang": "en"} | settings, tmp_path)
    line = refused("sweep", "evaluate", tmp_path, "--config.decode.stride=999")
    assert "at most the model's context" in line


def test_another_kind_of_model_or_a_damaged_one_is_named(gpt, text, tmp_path, refused, monkeypatch):
    def attempt(model):
        settings = ZERO_SHOT | text | {"model.pretrained": model}
        return refused("train", "--config=lm", f"--workdir={tmp_path / 'run'}", *flags(settings))

    def offline(*_):
        raise ConnectionError("no route\nand details")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "is not a folder, and its config.json cannot be fetched" in attempt("no/such")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert "has model_type 'llama'" in attempt(tmp_path)
    for name in "config.json", "tokenizer.json", "model.safetensors":
        (tmp_path / name).write_bytes((gpt[0] / name).read_bytes())
    os.truncate(tmp_path / "model.safetensors", 10_000)
    assert f"cannot read {tmp_path / 'model.safetensors'}" in attempt(tmp_path)


def test_the_treebanks_splits_are_joined():
    line = "it 's <unk> 's banks ' $ N u.s. 's ca n't the 's $ 'em # N"
    assert undo_treebank_splits(line) == "it's <unk>'s banks' $N u.s.'s can't the's $ 'em #N"
