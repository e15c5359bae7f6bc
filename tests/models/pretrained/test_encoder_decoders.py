"""T5 and Marian against transformers: reading, fine-tuning and writing back."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import jaxmt
from experiments.pretrained import Peer, logits
from jaxmt.cli.main import main
from jaxmt.config.config_files import load_experiment
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import sizing, training_data
from jaxmt.tasks.resolution import with_pretrained_architecture
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import open_data
from tests.exports.test_ctranslate2 import log_probs, served
from tests.helpers import command, flags, write_pair
from tests.models.pretrained.conftest import KINDS, LINES

pytestmark = pytest.mark.slow

SOURCES = [LINES[4], "milk", f"{LINES[9]} {LINES[3]} {LINES[8]} 猫 big"]
TARGETS = [LINES[3].upper(), "THE RED FISH", f"{LINES[4]} {LINES[9]} {LINES[8]}".upper()]
LIMIT, _STACKS = 12, ("encoder", "decoder")
GREEDY = {"decode": {"beam_size": 1, "max_length_ratio": 0, "max_length_extra": LIMIT}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_pair(folder / "train", LINES, map(str.upper, LINES))
    write_pair(folder / "test", SOURCES, TARGETS)
    return {f"data.{split}": folder / split for split in ("train", "test")}


def run(folder, model, files, settings=()):
    own = {"model.pretrained": model, "data.source_prefix": "Say: ", "train.shapes": 1}
    return jaxmt.train("pretrained", folder, GREEDY | own | files | dict(settings))


def check_alike(folder, model):
    translator, peer = jaxmt.load(folder), Peer(model, "Say: ")
    theirs = peer.logits(SOURCES, TARGETS)
    for ours, expected in zip(logits(translator, SOURCES, TARGETS), theirs, strict=True):
        assert_allclose(ours, expected, atol=1e-4)
    found = translator.translate(SOURCES)
    assert found == peer.translate(SOURCES, beam=1, limits=[LIMIT] * 3) and any(found)
    return translator, peer


@pytest.mark.parametrize("kind", KINDS)
def test_an_untouched_model_is_transformers_and_is_written_back_as_it_was(
    kind, saved, files, tmp_path
):
    only_test = {"data.test": files["data.test"]}
    result = run(tmp_path / "run", saved(kind), only_test, {"train.epochs": 0})
    _, peer = check_alike(tmp_path / "run", saved(kind))
    assert np.log(result["test"]["perplexity"]) == pytest.approx(peer.loss(SOURCES, TARGETS), 1e-4)
    assert "test_in_train" not in str(result["warnings"])
    assert not result["test"]["by_frequency"] and result["tokens_per_word"] > 1
    jaxmt.export(tmp_path / "run", tmp_path / "back", format="transformers")
    before, after = (load_file(x / "model.safetensors") for x in (saved(kind), tmp_path / "back"))
    assert before.keys() - after.keys() <= {f"model.{x}.embed_tokens.weight" for x in _STACKS}
    assert all(np.array_equal(x, before[name]) for name, x in after.items())
    check_alike(tmp_path / "run", tmp_path / "back")
    with pytest.raises(jaxmt.InputError, match="is a model for transformers"):
        jaxmt.load(tmp_path / "back")


@pytest.mark.parametrize(
    ("kind", "train"),
    [
        ("t5", {"label_smoothing": 0.1, "optimizer": "adafactor"}),
        ("flan", {"lora.rank": 2, "freeze": "-*.norm.*"}),
        ("opus", {"freeze": "encoder.*"}),
    ],
)
def test_transformers_translates_as_the_fine_tuned_model_does(
    kind, train, saved, files, tmp_path, monkeypatch
):
    shutil.copytree(saved(kind), model := tmp_path / "model")
    settings = {"train": train | {"epochs": 7, "learning_rate": 0.03, "schedule": "constant"}}
    settings |= {"decode.min_length": 8, "decode.no_repeat_ngram": 2}  # the export has these too
    run(tmp_path / "run", model, files, settings)
    shutil.rmtree(model)  # the run has all that it needs, even to have its size worked out
    monkeypatch.setattr(sizing, "might_not_fit", lambda *_: True)
    if kind == "t5":
        assert run(tmp_path / "run", model, files, settings | {"train.epochs": 8})["epochs"] == 8
    jaxmt.export(tmp_path / "run", tmp_path / "own")
    jaxmt.export(tmp_path / "own", tmp_path / "back", format="transformers")
    translator, peer = check_alike(tmp_path / "run", tmp_path / "back")
    pairs = LINES, list(map(str.upper, LINES))
    assert peer.loss(*pairs) < Peer(saved(kind), "Say: ").loss(*pairs) - 0.2
    expected = peer.loss(SOURCES, TARGETS, train.get("label_smoothing", 0.0))
    assert translator.loss(translator.batch(SOURCES, TARGETS)) == pytest.approx(expected, 1e-4)
    assert "lora" not in str(list(load_file(tmp_path / "own/weights.safetensors")))
    if kind == "opus":
        again = {
            "train.init_from": tmp_path / "own",
            "train.epochs": 0,
            "data.test": files["data.train"],
            "data.keep_overlap": True,
        }
        result = run(tmp_path / "again", model, files, again)
        assert np.log(result["test"]["perplexity"]) == pytest.approx(peer.loss(*pairs), 1e-4)
        assert "test_in_train" in str(result["warnings"])


@pytest.mark.pages
def test_a_sweep_its_report_and_inspection_work_on_it(saved, files, tmp_path, printed):
    settings = GREEDY["decode"]
    settings = {f"decode.{key}": x for key, x in settings.items()} | files | {"train.shapes": 1}
    settings |= {"model.pretrained": saved("t5"), "data.source_prefix": "Say:"}
    line = "sweep", "run", "--config=pretrained", f"--workdir={tmp_path / 'sweep'}", "--jobs=1"
    printed(*line, *flags(settings), "--grid=train.epochs=0,1", "--grid=train.lora.rank=0,8")
    rows = json.loads((tmp_path / "sweep/report.json").read_text())["rows"]
    names = [f"default,epochs={x}" for x in ("0.0", "1.0,rank=0", "1.0,rank=8")]
    assert [(x["name"], len(x["bleu"]["values"])) for x in rows] == [(x, 1) for x in names]
    assert rows[0]["parameters"] == rows[1]["parameters"] < rows[2]["parameters"]
    # A query and a value in each of 2 + 2 attentions, from 8 units to 6.
    assert rows[2]["trained_parameters"] == 2 * 4 * 8 * (8 + 6)
    assert "Trained" in (tmp_path / "sweep/report.html").read_text()
    printed(
        "inspect",
        lora := tmp_path / "sweep" / names[2] / "seed-1",
        f"--html={tmp_path / 'run.html'}",
    )
    translator = jaxmt.load(lora)
    (trace,) = translator.trace(["the cats"], ["BIG MILK"], heads=True)
    assert "".join(trace.source) == "▁Say:▁the▁cats</s>"
    assert_allclose(trace.attention.sum(axis=1), 1, rtol=1e-5)
    assert trace.heads["decoder.layers.0.source_attention"].shape == (2, *trace.attention.shape)
    (first, _), (second, _) = translator.align(["the cats"], ["BIG MILK"])[0]
    assert {first, second} <= {0, 1}
    assert translator.translate(["", "milk"], prefixes=["", "RED"])[1].startswith("RED")


def test_a_seed_from_other_weights_is_refused_and_an_overruled_setting_warns(
    saved, files, tmp_path, caplog
):
    shutil.copytree(saved("t5"), model := tmp_path / "model")
    settings = GREEDY | files | {"model.pretrained": model, "train": {"steps": 1, "shapes": 1}}
    report = jaxmt.sweep("pretrained", tmp_path / "sweep", settings, seeds=[1], jobs=1)
    assert "mixed_seeds" not in str(report["warnings"])
    arrays = load_file(model / "model.safetensors")
    save_file({name: x / 2 for name, x in arrays.items()}, model / "model.safetensors")
    with pytest.raises(jaxmt.InputError, match="the weights of model.pretrained changed"):
        jaxmt.sweep("pretrained", tmp_path / "sweep", settings, seeds=[1, 2], jobs=1)
    own = {"model.transformer.positions": "rotary", "train.epochs": 0, "train.evaluate": False}
    run(tmp_path / "run", model, files, own)
    assert "model.transformer.positions has no effect" in caplog.text


def test_other_forms_of_the_files_give_the_same_model(saved, transformers, files, tmp_path):
    """Shards of bfloat16, and only a SentencePiece model."""
    import torch

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(saved("t5"), dtype=torch.bfloat16)
    model.save_pretrained(folder := tmp_path / "model", max_shard_size="2KB")
    shutil.copy(next(saved("t5").parent.glob("pieces*/spiece.model")), folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    run(tmp_path / "run", folder, files, {"train.epochs": 0})
    check_alike(tmp_path / "run", folder)
    tokenizer = RunFolder(tmp_path / "run").tokenizers()[0]
    line, peer = "the<extra_id_0> big <extra_id_12>cats", Peer(saved("t5"), "")
    assert [tokenizer.rows()[x - 1] for x in tokenizer.encode(line)] == peer.tokenizer(
        line
    ).input_ids[:-1]


def test_a_tokenizers_stored_padding_is_ignored_and_a_missing_prefix_is_named(
    saved, files, tmp_path
):
    shutil.copytree(saved("t5"), model := tmp_path / "model")
    padded = Tokenizer.from_file(str(model / "tokenizer.json"))
    padded.enable_padding(length=16)
    padded.enable_truncation(2)
    padded.save(str(model / "tokenizer.json"))
    given = json.loads((model / "config.json").read_text())
    given["task_specific_params"] = {"saying": {"prefix": "Say: "}}
    (model / "config.json").write_text(json.dumps(given))

    def opened(folder, prefix=""):
        settings = {"model.pretrained": folder, "data.source_prefix": prefix, "train.epochs": 0}
        config = with_pretrained_architecture(
            merge_and_check(load_experiment("pretrained").config, files | settings)
        )
        data = open_data(config)
        return data.initial_tokenizers(config)[0], [x.kind for x in data.check(config).warnings]

    (ours, kinds), (plain, plain_kinds) = opened(model), opened(saved("t5"))
    assert ours.encode(SOURCES[2]) == plain.encode(SOURCES[2])
    assert ours.numbering() == plain.numbering(), "so they make an ensemble"
    assert "no_prefix" in kinds and "no_prefix" not in plain_kinds + opened(model, "Say:")[1]


def test_the_named_command_converts_other_weights_and_no_torch_is_imported(
    saved, transformers, files, tmp_path, refused
):
    import torch

    shutil.copytree(saved("opus"), old := tmp_path / "an old one")
    torch.save(
        transformers.MarianMTModel.from_pretrained(old).state_dict(), old / "pytorch_model.bin"
    )
    (old / "model.safetensors").unlink()

    def train(model):
        own = files | {"model.pretrained": model, "train.epochs": 0, "decode.max_length_ratio": 0}
        return "train", "--config=pretrained", f"--workdir={tmp_path / 'run'}", *flags(own)

    _, *arguments, _ = shlex.split(re.search("python -c .*", refused(*train(old)))[0])
    subprocess.run([sys.executable, *arguments, tmp_path / "new"], check=True, capture_output=True)
    code = "import sys; sys.modules.update(torch=None, transformers=None); "
    code += "from jaxmt.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, *train(tmp_path / "new")], check=True)
    assert command("translate", tmp_path / "run", stdin=b"milk\n")[0].count("\n") == 1


def test_what_cannot_be_read_or_written_is_named(saved, files, tmp_path, refused, monkeypatch):
    def attempt(kind, changes=(), settings=()):
        shutil.copytree(saved(kind), model := tmp_path / "model", dirs_exist_ok=True)
        given = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(given | dict(changes)))
        own = files | {"model.pretrained": model, "train.epochs": 0} | dict(settings)
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        return refused("train", "--config=pretrained", f"--workdir={tmp_path / 'run'}", *flags(own))

    assert "has model_type 'bart'. jaxmt reads t5 and marian" in attempt(
        "t5", {"model_type": "bart"}
    )
    assert "has model_type 'gpt2'" in attempt("t5", {"model_type": "gpt2"})
    assert "feed_forward_proj 'gated-relu'" in attempt("t5", {"feed_forward_proj": "gated-relu"})
    assert "do not fit its config.json" in attempt("t5", {"d_ff": 13})
    assert "do not fit its config.json" in attempt("t5", {"num_layers": 3})
    assert "do not fit its config.json" in attempt("t5", {"num_layers": 1})
    assert "has encoder_ffn_dim 5" in attempt("opus", {"encoder_ffn_dim": 5})
    assert "not in the usual form" in attempt("t5", {"vocab_size": None})
    assert "not in the usual form" in attempt("t5", {"feed_forward_proj": ["relu"]})
    assert "lacks a part of" in attempt("opus", settings={"data.source_prefix": ">>de<<"})
    assert "brings its vocabulary" in attempt("opus", settings={"data.units": "bpe"})
    assert "epochs=0 it would stay random" in attempt(
        "opus", settings={"model.attention.window": "local_p"}
    )

    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "If this machine is offline" in attempt("t5", settings={"model.pretrained": "a/b"})
    local = {"model.attention.window": "local_p", "train.lora.rank": 2, "train.evaluate": False}
    with pytest.raises(jaxmt.InputError, match=re.escape("train.freeze=-*.window.*")):
        run(tmp_path / "local", saved("t5"), files, local)
    run(tmp_path / "local", saved("t5"), files, local | {"train.freeze": "-*.window.*"})
    line = refused("export", tmp_path / "local", "--format=transformers", f"--output={tmp_path}/x")
    assert "cannot export model.attention.window=local_p" in line


def checked(model, files, settings):
    return "check", "--config=pretrained", *flags(files | {"model.pretrained": model} | settings)


def test_a_model_that_cannot_write_the_targets_letters_is_not_fine_tuned(
    saved, files, tmp_path, capsys
):
    targets = [f"{line.upper()} Ñ" if n < 4 else line.upper() for n, line in enumerate(LINES)]
    own = files | {"data.train": write_pair(tmp_path / "train", LINES, targets)}
    assert main(checked(saved("t5"), own, {})) == 2
    assert "cannot write the letters Ñ, which" in capsys.readouterr().err
    assert main(checked(saved("t5"), files, {})) == 0


@pytest.mark.parametrize(
    ("prefix", "language", "status"),
    [
        ("translate English to German:", "fr", 2),
        ("Translate English into French: ", "de", 2),
        (">>deu<<", "fr", 2),
        ("translate English to German:", "de-AT", 0),
        (">>deu<<", "de", 0),
        ("Say in German:", "fr", 0),
    ],
)
def test_a_prefix_that_names_another_language_is_refused(
    prefix, language, status, saved, tmp_path, capsys, monkeypatch
):
    (tmp_path / "test.tsv").write_text("milk\tMILK\n")
    monkeypatch.setattr(training_data, "UNK", -1)  # the small model lacks the prefix's letters
    settings = {"data.source_prefix": prefix, "data.target_lang": language, "train.epochs": 0}
    assert main(checked(saved("t5"), {"data.test": tmp_path / "test.tsv"}, settings)) == status
    out, err = capsys.readouterr()
    assert ("asks for" in err) == bool(status) and "From test: 'milk'" in out


@pytest.mark.parametrize("kind", KINDS)
def test_ctranslate2_scores_and_translates_as_jaxmt_does(kind, saved, files, tmp_path):
    run(tmp_path / "run", saved(kind), files, {"train.epochs": 0, "train.evaluate": False})
    ours, theirs = jaxmt.load(tmp_path / "run"), served(tmp_path / "run", tmp_path / "served")
    sources = [*SOURCES, ">>deu<<big <extra_id_1>milk </s>"]
    targets = [*TARGETS, "MILK <extra_id_1>"]
    expected = ours.score(sources, targets).log_probs
    assert log_probs(theirs, sources, targets) == pytest.approx(expected, rel=1e-4)
    assert theirs.translate(sources) == ours.translate(sources, split_sentences=False)
    assert str(saved(kind).parent) not in (tmp_path / "served/README.md").read_text("utf-8")
