"""CTranslate2 shares no code with jaxmt, so it checks the model and the search as well as the
export. Every folder is used through the code in its own README."""

import shutil
import subprocess
import sys
import unicodedata
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import sentencepiece

import jaxmt
from experiments.pretrained import readme_code, readme_names
from jaxmt.config.merging import merge
from jaxmt.data.splits import SplitRecord
from jaxmt.store.checkpoints import ExportRecord, write_export
from jaxmt.store.manifest import Manifest
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import task_of
from jaxmt.text import pretokenize
from tests.helpers import TINY, read_json, write_corpus, write_pair

pytest.importorskip("ctranslate2")
slow = pytest.mark.slow

TRANSFORMER = {"model.encoder": "transformer", "model.decoder": "transformer"}
SMALL = TRANSFORMER | {
    "model": {"hidden_size": 16, "embed_size": 16, "num_layers": 1, "transformer.heads": 2},
    "decode": {"beam_size": 1, "max_length_ratio": 1.5, "max_length_extra": 3},
    "train.evaluate": False,
}
TEXT = [
    "The well-known cats drink milk in Paris.",
    "Dogs don't see the café, and the cats see Paris!",
    "A typed </s> or <s> is a word",
    "The iPad sees big dogs. The dogs eat fish & milk",
]
ODD = ["<pad> </s> <unk> <s>", "Žluť 猫 a▁b 1\u00a0000", unicodedata.normalize("NFD", "Café  café")]
LINES = TEXT + ODD


def random_run(folder, settings):
    """An export whose every weight is random, so that no bias or norm is left at 0 or 1."""
    prefix = write_pair(folder / "train", TEXT * 3, [f"{x} Straße" for x in TEXT] * 3)
    config = merge_and_check(SMALL, {"data.train": prefix}, settings)
    task, run, chance = task_of(config), RunFolder(folder / "run"), np.random.default_rng(0)
    tokenizers = task.data.open().initial_tokenizers(config)
    weights = {}
    for path, like in jax.tree.leaves_with_path(task.model.network(tokenizers).weight_shapes):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        deviation = 0.05 if name.endswith(("bias", "embedding")) else 0.4
        weights[name] = chance.normal(name.endswith("scale"), deviation, like.shape).astype("f")
    write_export(run.path, weights, ExportRecord(steps=[1]))
    train = SplitRecord("made up", synthetic=True, lines=0, sha256=[])
    run.create(config, Manifest(devices="cpu", data={"train": train}), tokenizers, {})
    return run.path


def served(run, folder, format="ctranslate2"):
    """The names that the README's code defines."""
    jaxmt.export(run, folder, format=format)
    return SimpleNamespace(**readme_names(folder))


def log_probs(theirs, sources, targets):
    framed = [theirs.source.framed(theirs.source.encode(line)) for line in sources]
    sides = framed, list(map(theirs.target.encode, targets))
    return [sum(x.log_probs) for x in theirs.translator.score_batch(*sides, max_input_length=0)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return random_run(tmp_path_factory.mktemp("random"), {})


@pytest.fixture
def with_settings(run, tmp_path):
    """A copy of the run, with other settings in its config.json."""

    def changed(settings):
        copy = RunFolder(shutil.copytree(run, tmp_path / "run"))
        copy.write_config(merge(copy.config(), settings))
        return copy.path

    return changed


MODELS = {
    "post_norm": {},
    "pre_norm": {"transformer": {"pre_norm": True, "feedforward_size": 24}, "num_layers": 2},
    "gelu": {"transformer": {"activation": "gelu", "bias": True, "norm_epsilon": 0.1}},
    "tied_target": {"tie_embeddings": "target", "encoder_layers": 3},
    "tied_all": {"tie_embeddings": "all", "num_layers": 2, "encoder_layers": 1},
    "adapters": {"embed_size": 10, "transformer.heads": 1},
    "tied_adapters": {"embed_size": 24, "tie_embeddings": "all", "transformer.pre_norm": True},
    "narrow_encoder": {"encoder_size": 8, "transformer.bias": True},
    "odd_size": {"hidden_size": 15, "embed_size": 15, "transformer.heads": 3},
    "rotary": {
        "transformer": {"positions": "rotary", "rotary_base": 50, "norm": "rms", "head_size": 6},
        "transformer.activation": "swiglu",
    },
    "grouped": {"transformer": {"heads": 4, "key_value_heads": 2}},
    "one_key_head": {"transformer": {"key_value_heads": 1, "positions": "rotary"}, "num_layers": 2},
    "buckets": {
        "transformer": {"positions": "buckets", "buckets": 8, "max_distance": 6, "scale": False},
        "transformer.embedding_scale": "output",
        "tie_embeddings": "inputs",
        "embed_size": 10,
    },
    "learned": {"transformer": {"positions": "learned", "slots": 5, "activation": "exact_gelu"}},
    "no_positions": {
        "transformer": {"positions": "none", "activation": "geglu", "feedforward_bias": False},
        "output_bias": False,
    },
    "idle_settings": {"cell": "gru", "bidirectional": True, "residual": True, "layer_norm": True},
}
VARIANTS = {name: {"model": model} for name, model in MODELS.items()} | {
    "bpe": {"data": {"units": "bpe", "merges": 30, "tokenize": "moses", "case": "truecase"}},
    "unigram": {"data": {"units": "unigram", "vocab_size": 320, "case": "lower"}},
    "characters": {"data": {"units": "characters", "source_prefix": "The cats"}},
    "replacing": {"data.vocab_size": 2, "decode": {"replace_unk": True, "alignment": "emit"}},
}


def test_scores_are_the_same(tmp_path):
    run, lines = random_run(tmp_path, VARIANTS["tied_adapters"]), [ODD[0], "the cats see"]
    found = log_probs(served(run, tmp_path / "served"), lines, lines[::-1])
    assert found == pytest.approx(jaxmt.load(run).score(lines, lines[::-1]).log_probs, rel=1e-5)


@slow
@pytest.mark.parametrize("name", VARIANTS)
def test_scores_and_greedy_translations_are_the_same(name, tmp_path):
    run = random_run(tmp_path, VARIANTS[name])
    ours, theirs = jaxmt.load(run), served(run, tmp_path / "served")
    expected = ours.score(LINES, LINES[::-1]).log_probs
    assert log_probs(theirs, LINES, LINES[::-1]) == pytest.approx(expected, rel=1e-5)
    translations = ours.translate([*LINES, " "], split_sentences=False)
    assert theirs.translate([*LINES, " "]) == translations
    assert len(set(translations)) > 3
    if name == "replacing":
        assert translations != ours.translate([*LINES, " "], replace_unk=False)


@slow
@pytest.mark.parametrize("name", ["grouped", "one_key_head", "buckets"])
def test_a_beams_score_is_jaxmts_score_of_its_output(name, tmp_path):
    """The hypotheses of a beam go through CTranslate2's cache, which scoring does not use."""
    run = random_run(tmp_path, VARIANTS[name])
    ours, theirs = jaxmt.load(run), served(run, tmp_path / "served")
    options = {"max_decoding_length": 6, "min_decoding_length": 0, "length_penalty": 0}
    sources = list(map(theirs.source.encode, TEXT))
    found = theirs.translator.translate_batch(sources, beam_size=3, return_scores=True, **options)
    # The last name is the target's file, or that of a vocabulary which both sides share.
    vocabulary = read_json(max((tmp_path / "served").glob("*_vocabulary.json")))
    for line, result in zip(TEXT, found, strict=True):
        ids = [*map(vocabulary.index, result.hypotheses[0]), 3][:6]
        batch = ours.batch([line], ["a " * 6])._replace(
            previous=np.array([[2, *ids, *[1] * 6][:7]])
        )
        expected = ours.forward(batch).log_probs[0, np.arange(len(ids)), np.array(ids)].sum()
        assert result.scores[0] == pytest.approx(float(expected), abs=1e-3)


def test_int8_has_a_smaller_file_and_nearly_the_same_scores(tmp_path):
    run = random_run(tmp_path, {"model": {"hidden_size": 64, "embed_size": 64}})
    exact = log_probs(served(run, tmp_path / "exact"), TEXT, TEXT)
    rounded = log_probs(served(run, tmp_path / "small", "ctranslate2-int8"), TEXT, TEXT)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.1)
    sizes = [(tmp_path / name / "model.bin").stat().st_size for name in ("exact", "small")]
    matrices = sum(x.size for x in jaxmt.inspect(run).weights().values() if x.ndim == 2)
    assert sizes[0] - sizes[1] == pytest.approx(3 * matrices, rel=0.05)


@slow
def test_a_trained_model_and_its_average_give_the_same_beams(tmp_path):
    schedule = {"steps": 400, "checkpoint_every": 200, "learning_rate": 0.003, "evaluate": False}
    run, settings = tmp_path / "run", TINY | TRANSFORMER | write_corpus(tmp_path, 1000)
    jaxmt.train(settings, run, {"train": schedule})
    lines = (tmp_path / "train.en").read_text().splitlines()[:50]
    jaxmt.average(run, tmp_path / "mean", 2)
    ours, theirs = jaxmt.load(tmp_path / "mean"), served(tmp_path / "mean", tmp_path / "served")
    best = [only for (only,) in ours.nbest(lines, 1)]
    assert theirs.translate(lines) == (texts := [x.text for x in best])
    assert log_probs(theirs, lines, texts) == pytest.approx([x.log_prob for x in best], abs=1e-4)

    assert jaxmt.average(run, tmp_path / "direct", 2, format="ctranslate2") == [200, 400]
    for name in "model.bin", "README.md":
        assert len({(tmp_path / x / name).read_bytes() for x in ("direct", "served")}) == 1


@slow
def test_the_longest_input_and_output_have_positions(run, tmp_path):
    theirs, lines = served(run, tmp_path / "served"), ["cats drink " * 500]
    expected = jaxmt.load(run).score(lines, lines, batch_size=1).log_probs
    assert log_probs(theirs, lines, lines) == pytest.approx(expected, rel=1e-5)
    theirs.options["min_decoding_length"] = 1503
    assert len(theirs.translate(lines)[0].split()) == 1503


def sentencepiece_model(folder, **options):
    with (folder / "codes").open("wb") as stream:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT), model_writer=stream, minloglevel=2, **options
        )


def first_codes(folder):
    """In subword-nmt's format 0.1, where a word's end is a symbol of its own."""
    (folder / "codes").write_text("t h\nth e\nthe </w>\ns </w>\na t\nc at\ncat s</w>\ne e\ns ee\n")


@pytest.mark.parametrize(
    ("data", "write_codes"),
    [
        ({"case": "lower"}, None),
        ({"units": "characters", "case": "truecase"}, None),
        ({"units": "bpe", "merges": 60, "vocab_size": 20, "joint": False}, None),
        ({"units": "bpe", "vocab_size": 3}, first_codes),
        ({"units": "unigram", "vocab_size": 320, "case": "truecase"}, None),
        ({"units": "sentencepiece"}, lambda x: sentencepiece_model(x, vocab_size=45)),
        pytest.param({"tokenize": "moses", "split_hyphens": True}, None, marks=slow),
    ],
)
def test_the_folders_tokenizer_is_the_runs(data, write_codes, tmp_path):
    if write_codes:
        write_codes(tmp_path)
        data = data | {"source_codes": str(tmp_path / "codes")}
    run = random_run(tmp_path, {"data": data})
    theirs, chance = served(run, tmp_path / "served"), np.random.default_rng(0)
    sides = RunFolder(run).tokenizers(), (theirs.source, theirs.target), ("en", "de")
    for ours, tokenizer, language in zip(*sides, strict=True):
        ids = {word: index for index, word in enumerate(ours.words, 4)} | {"<unk>": 1}
        for line in LINES:
            (read,) = (
                pretokenize.moses_tokenize([line], language, True, True)
                if "tokenize" in data
                else [line]
            )
            assert [ids.get(x, 1) for x in tokenizer.encode(line)] == ours.encode(read)
        for tokens in chance.choice(list(ids), (200, 8)).tolist():
            text = ours.decode([ids[x] for x in tokens])
            expected = pretokenize.moses_detokenize(text, language) if "tokenize" in data else text
            assert tokenizer.decode(tokens) == expected


def test_the_readme_runs_without_jaxmt_in_a_folder_that_tells_of_no_path(run, tmp_path, printed):
    printed("export", run, f"--output={tmp_path}/made", "--format=ctranslate2")
    folder = shutil.move(tmp_path / "made", tmp_path / "moved")
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    assert str(run.parent.parent).encode() not in content
    code = "import sys; sys.modules.update(jaxmt=None, jax=None)\n" + readme_code(folder)
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder).startswith(b"[")


@pytest.mark.parametrize(
    "setting",
    [
        *("model.encoder=recurrent", "model.decoder=recurrent", "model.decoder=plugin:own"),
        *("model.encoder=none", "task=plugin:own", "model.embedder=char_cnn"),
        *("model.output=hierarchical", "model.output=pointer", "model.speller=same_path"),
        *("model.transformer.positions=plugin:own", "model.transformer.score=plugin:own"),
        *("model.transformer.normalizer=plugin:own", "model.attention.score=plugin:own"),
        *("model.attention.normalizer=plugin:own", "data.units=plugin:own"),
        *("model.transformer.positions=alibi", "model.attention.window=local_m"),
        *("data.annotation=posunk", "data.source=audio", "data.target=tree"),
    ],
)
def test_a_refusal_names_the_setting(setting, with_settings, tmp_path, refused):
    run = with_settings(dict([setting.split("=")]))
    assert setting in refused("export", run, f"--output={tmp_path}/out", "--format=ctranslate2")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_jaxmt_says_that_it_cannot_open_such_a_folder(run, tmp_path, refused):
    jaxmt.export(run, tmp_path / "out", format="ctranslate2")
    assert "export for CTranslate2" in refused("inspect", tmp_path / "out")


def test_an_unlisted_setting_is_refused_unless_at_its_default(with_settings, tmp_path):
    run = with_settings({"model.transformer.query_key_norm": True})
    with pytest.raises(jaxmt.InputError, match="model.transformer.query_key_norm=True"):
        jaxmt.export(run, tmp_path / "out", format="ctranslate2")


@pytest.mark.parametrize("layers", [{"num_layers": 2}, {"tie_embeddings": "all"}])
def test_weights_that_do_not_fit_leave_no_folder(layers, with_settings, tmp_path):
    with pytest.raises(jaxmt.InputError, match="weights"):
        jaxmt.export(with_settings({"model": layers}), tmp_path / "out", format="ctranslate2")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    "decode",
    [{"length_penalty": 1}, {"coverage_penalty": 1}, {"replace_unk": True, "alignment": "read"}],
)
def test_a_search_that_differs_is_warned_of(decode, with_settings, tmp_path, caplog):
    theirs = served(with_settings({"decode": decode}), tmp_path / "out")
    assert (key := f"decode.{next(iter(decode))}") in caplog.text
    assert key in (tmp_path / "out/README.md").read_text("utf-8")
    assert all(theirs.translate(TEXT))


def test_the_readme_ranks_by_jaxmts_length_penalty(with_settings, tmp_path):
    run = with_settings({"decode": {"length_penalty": 1, "beam_size": 3}})
    theirs = served(run, tmp_path / "out")
    # Divided by 7/6, 9/6 and 12/6, the second is the best. By the bare length, the third is.
    beam = SimpleNamespace(hypotheses=[["a"], ["b"] * 3, ["c"] * 6], scores=[-7, -8.5, -12])
    theirs.translate.__globals__["translator"] = SimpleNamespace(
        translate_batch=lambda *_, **__: [beam]
    )
    assert theirs.translate(["cats"]) == ["b b b"]
    assert (theirs.options["length_penalty"], theirs.options["num_hypotheses"]) == (0, 3)


def test_an_unknown_format_and_a_missing_library_are_named(run, tmp_path, monkeypatch):
    with pytest.raises(jaxmt.InputError, match="ctranslate2-int8, transformers, not 'onnx'"):
        jaxmt.export(run, tmp_path / "out", format="onnx")
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(jaxmt.InputError, match=r"pip install 'jaxmt\[ctranslate2\]'"):
        jaxmt.export(run, tmp_path / "out", format="ctranslate2")
