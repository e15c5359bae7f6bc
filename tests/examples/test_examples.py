"""Each example runs from its file, and its part changes the result as it should."""

import ast
import json
import random
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.reports import formats
from jaxmt.reports.table import Table
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.perform import perform
from jaxmt.sweeps.status import trial_statuses
from jaxmt.testing import check_part
from tests.helpers import TINY, WORDS, command, flags, flat_weights, logged, read_json, write_pair

EXAMPLES = Path(__file__).parents[2] / "examples"
TRANSFORMER = {"model.encoder": "transformer", "model.decoder": "transformer"}
LANGUAGE = {"model.encoder": "none"}
SOURCES, TARGETS = (
    ["the red dogs eat big fish", "cats see"],
    ["THE RED DOGS EAT BIG FISH", "CATS SEE"],
)


def part(example, name):
    return runpy.run_path(str(EXAMPLES / f"{example}.py"))[name]


@pytest.fixture
def swept(tiny, tmp_path, monkeypatch):
    """Return a function that sweeps an example in this process. That function returns the report,
    and a function that loads a row's model."""
    monkeypatch.setattr(
        "jaxmt.sweeps.run.run_trials", lambda groups, *_: list(map(perform, groups))
    )

    def sweep(example, settings=None, without=(), scored=False, **options):
        file = EXAMPLES / f"{example}.py"
        given = tiny | {"train.epochs": 4, "train.checkpoint_every": 1000}
        given |= {"data.dev": "", "data.test": ""} if not scored else {}
        given |= settings or {}
        given = {key: value for key, value in given.items() if key not in without}
        report = jaxmt.sweep(file, tmp_path, given, **options)
        assert all(row["seeds"] for row in report["rows"]), report["rows"]
        return report, lambda row: jaxmt.load(tmp_path / row / "seed-1", plugin=file)

    return sweep


def entropy(model):
    weights = model.trace(SOURCES, TARGETS)[0].attention
    return -np.sum(weights * np.log(weights + 1e-9))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_the_public_api_alone(path):
    text = path.read_text("utf-8")
    assert len(text.splitlines()) <= (80 if path.stem == "tagging" else 60)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "jaxmt":
            assert node.attr in jaxmt.__all__
    assert "from jaxmt" not in text and "import jaxmt." not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "name", "kind", "settings", "options"),
    [
        ("sparsemax", "sparsemax", "normalizer", TRANSFORMER, {}),
        ("coverage", "Coverage", None, {"model.attention.window": "local_m"}, {}),
        ("encoder", "Neighbours", "encoder", {}, {}),
        (
            "encoder",
            "Distance",
            None,
            TRANSFORMER | {"model.transformer.score": "plugin:Distance"},
            {},
        ),
        ("lion", "lion", "optimizer", {}, {"decay": 0.1}),
        ("metric", "length_error", "metric", {}, {}),
        ("tagging", "Tagging", None, {}, {}),
        ("rdrop", "rdrop", "objective", {}, {"alpha": 5.0}),
        ("distillation", "distil", "objective", LANGUAGE, {"share": 0.5, "temperature": 2.0}),
        ("scheduled_sampling", "own_words", "objective", {}, {"most": 0.5, "ramp": 1}),
        ("curriculum", "short_first", "pair_weights", {}, {"first": 0.3, "ramp": 2}),
        ("experts", "every_second", "feedforward", {}, {"experts": 3, "balance": 0.1}),
        ("linear_attention", "LinearAttention", "self_attention", {}, {}),
        ("linear_attention", "LinearAttention", "self_attention", TRANSFORMER | LANGUAGE, {}),
    ],
)
def test_an_examples_part_passes_the_check(example, name, kind, settings, options, caplog):
    check_part(part(example, name), kind, settings, **options)
    assert not caplog.records


@pytest.mark.slow
def test_a_temperature_is_swept_stored_and_flattens_attention(swept, tmp_path):
    report, load = swept("temperature", {"train.steps": 2}, grid={"options.tau": ["1", "8"]})
    assert [row["settings"] for row in report["rows"]] == [{"options.tau": 1}, {"options.tau": 8}]
    assert read_json(tmp_path / "default,tau=8.0/seed-1/config.json")["options"] == {"tau": 8}
    cold, hot = load("default,tau=1.0"), load("default,tau=8.0")
    assert entropy(cold) < entropy(hot)
    score, (query, keys) = (
        hot.model.decoder.attention.score,
        (np.ones((1, 32)), np.ones((1, 2, 32))),
    )
    assert_allclose(score(query, keys), [[4, 4]])

    assert "Not one model" not in formats.terminal(Table.from_json(report))
    path = tmp_path / "default,tau=8.0/seed-1/manifest.json"
    path.write_text(json.dumps(read_json(path) | {"parts": {"plugin:Tempered": "edited"}}))
    assert "2 versions of the code of plugin:Tempered" in formats.terminal(
        jaxmt.report(tmp_path).table
    )


def test_sparsemax_is_the_projection_on_the_simplex():
    logits = np.random.default_rng(0).normal(0, 2, (20, 7)).astype("f")
    logits[:, 5:] = -1e9
    low, high = np.full((20, 1), -20.0), np.full((20, 1), 20.0)
    for _ in range(50):
        middle = (low + high) / 2
        over = np.maximum(logits - middle, 0).sum(axis=1, keepdims=True) > 1
        low, high = np.where(over, middle, low), np.where(over, high, middle)
    found = part("sparsemax", "sparsemax")(logits, logits > -1e9)
    assert_allclose(found, np.maximum(logits - low, 0), atol=1e-5)


@pytest.mark.slow
def test_sparsemax_gives_exact_zeros_where_softmax_gives_none(swept):
    _, load = swept("sparsemax")
    dense, sparse = (load(x).trace(SOURCES, TARGETS)[0].attention for x in ("softmax", "sparsemax"))
    assert dense.all() and np.mean(sparse == 0) > 0.2
    assert_allclose(sparse.sum(axis=1), 1, atol=1e-5)


@pytest.mark.slow
def test_coverage_is_carried_through_training_search_export_and_averaging(swept, tmp_path):
    _, load = swept("coverage", {"train.checkpoint_every": 52}, only="coverage")
    model, folder = load("coverage"), tmp_path / "coverage/seed-1"
    batch, forgetful = model.batch(SOURCES, TARGETS), model.model
    forgetful.decoder.attention.score.covered[...] *= 0
    assert abs(model.loss(batch, forgetful) - model.loss(batch)) > 1e-4

    # A beam that mixed up its hypotheses' coverage would not agree with teacher forcing.
    found = model.nbest(SOURCES[:1], 4)[0]
    forced = model.score(SOURCES[:1] * 4, [x.text for x in found]).log_probs
    assert_allclose([x.log_prob for x in found], forced, atol=1e-4)

    jaxmt.export(folder, tmp_path / "export")
    jaxmt.average(folder, tmp_path / "mean", 2)
    exported, mean = (
        jaxmt.load(tmp_path / x, plugin=EXAMPLES / "coverage.py") for x in ("export", "mean")
    )
    assert exported.nbest(SOURCES[:1], 4)[0] == found
    name = "decoder.attention.score.covered"
    both = [jaxmt.inspect(folder, step).weights()[name] for step in (52, 104)]
    assert_allclose(mean.model.decoder.attention.score.covered[...], np.mean(both, 0), atol=1e-6)


@pytest.mark.slow
def test_a_loss_term_sharpens_attention_and_is_logged_under_its_name(swept, tmp_path):
    report, load = swept("entropy", {"train.log_every": 26}, grid={"options.strength": [1]})
    assert [row["name"] for row in report["rows"]] == ["likelihood", "entropy,strength=1.0"]
    plain, sharp = load("likelihood"), load("entropy,strength=1.0")
    assert entropy(sharp) < entropy(plain) / 2
    curve = logged(tmp_path / "entropy,strength=1.0/seed-1", "entropy")
    assert list(curve) == [26, 52, 78, 104] and 0 < curve[104] < curve[26]
    assert jaxmt.inspect(tmp_path / "entropy,strength=1.0/seed-1").plot_curve("entropy")

    scores = sharp.score(SOURCES[:1], TARGETS[:1])
    expected = (entropy(sharp) - scores.log_probs[0]) / scores.tokens
    assert sharp.loss(sharp.batch(SOURCES[:1], TARGETS[:1])) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_an_encoder_of_ones_own_sees_only_its_neighbours_and_learns(swept):
    report, load = swept("encoder", only="neighbours", scored=True)
    assert report["rows"][0]["dev"]["perplexity"]["mean"] < 8  # a unigram model has 12
    model = load("neighbours")
    batch = model.batch(["the red dogs eat", "the red dogs see"], ["THE"] * 2)
    (states,) = model.activations(batch)["encoder.own"]
    assert_allclose(states[0, :2], states[1, :2], atol=1e-6)
    assert abs(states[0, 2] - states[1, 2]).max() > 1e-3


@pytest.mark.slow
def test_a_score_of_ones_own_weighs_every_head_of_a_transformer(swept):
    model = swept("encoder", {"train.steps": 20}, only="distance")[1]("distance")
    (trace,) = model.trace(SOURCES[:1], TARGETS[:1], heads=True)
    calls = model.activations(model.batch(SOURCES[:1], TARGETS[:1]))
    weights = nnx.to_flat_state(nnx.state(model.model))
    gains = {".".join(map(str, path[:-2])): x[...] for path, x in weights if path[-1] == "gain"}
    assert gains.keys() == trace.heads.keys() and len(gains) == 3
    for name, gain in gains.items():
        q, k = (
            calls[f"{name}.{x}"][0][0].reshape(-1, 4, 8).swapaxes(0, 1) for x in ("query", "key")
        )
        logits = -gain * np.sum((q[:, :, None] - k[:, None]) ** 2, axis=-1)
        if name == "decoder.layers.0.self_attention":
            logits = np.where(np.tri(7), logits, -np.inf)
        assert_allclose(trace.heads[name], jax.nn.softmax(logits), atol=1e-5)
    assert_allclose(
        trace.heads["decoder.layers.0.source_attention"].mean(0), trace.attention, atol=1e-5
    )


@pytest.mark.slow
def test_lion_follows_its_equation_at_the_scheduled_rate_and_resumes(tiny, tmp_path):
    file = EXAMPLES / "lion.py"
    settings = tiny | {"train.optimizer": "plugin:lion", "train.evaluate": False}
    settings |= {"train.warmup_steps": 4, "train.checkpoint_every": 1, "options.decay": 2}
    for steps in 1, 2:
        jaxmt.train(file, tmp_path / "resumed", settings | {"train.steps": steps})
    jaxmt.train(file, tmp_path / "straight", settings | {"train.steps": 2})
    before, after = (flat_weights(tmp_path / "resumed", step) for step in (1, 2))
    assert np.array_equal(after, flat_weights(tmp_path / "straight"))

    # w' = w − rate · (sign + decay · w), and the second update has half of the full rate.
    signs = (before - after) / (0.01 / 2) - 2 * before
    assert_allclose(signs, np.round(signs), atol=1e-3)
    assert set(np.round(signs)) == {-1, 0, 1}
    assert jaxmt.load(tmp_path / "resumed").step == 2  # translating needs no optimizer


@pytest.mark.slow
@pytest.mark.pages
def test_a_metric_picks_checkpoints_and_is_a_column_without_its_code(swept, tmp_path, printed):
    report, _ = swept("metric", {"train.epochs": 1, "train.checkpoint_every": 4}, scored=True)
    for row in report["rows"]:
        folder = tmp_path / row["name"] / "seed-1"
        curve = logged(folder, "dev_score")
        assert len(set(curve.values())) > 1
        assert read_json(folder / "result.json")["best_step"] == min(curve, key=curve.get)
        stored = read_json(folder / "eval/test.json")
        pairs = zip(stored["hypotheses"], stored["references"], strict=True)
        errors = [abs(len(x.split()) - len(y.split())) for x, y in pairs]
        assert row["scores"]["length_error"]["mean"] == pytest.approx(np.mean(errors))
    assert trial_statuses(SweepFolder(tmp_path))[-1].best_dev == min(curve.values())
    table = printed("sweep", "report", tmp_path)
    assert "length_error" in table and "BLEU" in table
    for suffix in "md", "csv", "tex", "html":
        assert "length_error" in (tmp_path / f"report.{suffix}").read_text("utf-8").replace(
            "\\", ""
        )


def write_tagged(folder):
    """Write synthetic tagged data, and return its settings. The word "saw" has the tag of the next
    word, so only a model that looks ahead can tag it."""
    rng, tags = random.Random(0), {"dog": "NOUN", "runs": "VERB", "the": "DET", "red": "ADJ"}
    for split, count in ("train", 300), ("dev", 30), ("test", 30):
        text = ""
        for _ in range(count):
            for word in rng.choices(list(tags), k=rng.randint(1, 4)):
                text += f"saw {tags[word]}\n" * (rng.random() < 0.5) + f"{word} {tags[word]}\n"
            text += "\n"
        (folder / f"{split}.txt").write_text(text)
    return {f"data.{split}": str(folder / f"{split}.txt") for split in ("train", "dev", "test")}


@pytest.mark.slow
@pytest.mark.pages
def test_a_new_task_goes_from_data_to_report(swept, tmp_path, tmp_path_factory, printed, refused):
    data, file = write_tagged(tmp_path_factory.mktemp("tagged")), EXAMPLES / "tagging.py"
    report, load = swept(
        "tagging", data, without=["model.attention.scale", "model.bidirectional"], seeds=[1, 2]
    )
    scores = {row["name"]: row["score"]["mean"] for row in report["rows"]}
    assert scores["both-ways"] > 99 and max(scores["words-alone"], scores["left-to-right"]) < 90
    assert "tag_accuracy" in printed("sweep", "report", tmp_path)
    records = jaxmt.report(tmp_path).records()
    assert [x["test_tag_accuracy"] for x in records[-2:]] == report["rows"][2]["score"]["values"]

    model, folder = load("both-ways"), tmp_path / "both-ways/seed-1"
    assert model.predict(["saw the dog", "", "saw runs"]) == ["DET DET NOUN", "", "VERB VERB"]
    assert model.gradients(model.batch(["the dog"], ["DET DET"]))["output.kernel"].any()
    printed("average", folder, f"--output={tmp_path / 'mean'}", "--last=1")
    (tmp_path / "new.txt").write_text("saw red\n")
    given = f"--input={tmp_path / 'new.txt'}", f"--plugin={file}"
    assert printed("predict", tmp_path / "mean", *given) == "ADJ ADJ\n"
    assert "it works with predict" in refused("translate", folder, *given)
    assert (
        "tag_accuracy" in printed("inspect", folder) and "Dev score" in jaxmt.inspect(folder).html()
    )
    on_dev = f"--test={data['data.dev']}", "--config.data.keep_overlap=True"
    again = printed("sweep", "evaluate", tmp_path, *on_dev, given[1], "--json")
    assert json.loads(again)["rows"][0]["score"] == report["rows"][0]["dev"]["score"]


def test_a_new_tasks_file_is_read_however_it_was_saved_or_refused_by_line(
    tmp_path, printed, refused
):
    data = write_tagged(tmp_path)
    arguments = "sweep", "run", f"--config={EXAMPLES / 'tagging.py'}", *flags(data), "--dry-run"
    arguments += (f"--workdir={tmp_path / 'sweep'}",)
    clean, train = printed(*arguments), tmp_path / "train.txt"
    assert "both-ways/seed-1" in clean
    train.write_bytes(b"\xef\xbb\xbf\n" + train.read_bytes().strip().replace(b"\n", b"\r\n"))
    assert printed(*arguments) == clean
    train.write_text("the DET\n\ndog\n")
    assert "train.txt, line 3: expected a word and its tag" in refused(*arguments)


@pytest.mark.slow
def test_own_parts_train_alike_on_two_devices_and_with_seeds_together(tiny, tmp_path):
    files = [EXAMPLES / f"{name}.py" for name in ("coverage", "entropy", "sparsemax", "encoder")]
    settings = tiny | {"train.steps": 3, "train.log_every": 1, "train.evaluate": False}
    settings |= {"model.attention.score": "plugin:Coverage", "train.loss_term": "plugin:entropy"}
    settings |= {"model.attention.normalizer": "plugin:sparsemax"}
    settings |= {"model.encoder": "plugin:Neighbours"}
    jaxmt.train(TINY, tmp_path / "one", settings | {"plugin": files})
    config = tmp_path / "empty.py"
    config.write_text("get_config = dict")
    given = f"--config={config}", *(f"--plugin={file}" for file in files), *flags(settings)
    command("train", *given, "--config.train.devices=2", f"--workdir={tmp_path}/two", cpu_devices=2)
    command("sweep", "run", *given, "--seeds=1,2", "--together=2", f"--workdir={tmp_path}/both")
    for key in "loss", "entropy":
        expected = logged(tmp_path / "one", key)
        assert logged(tmp_path / "two", key) == pytest.approx(expected, rel=1e-3)
        assert logged(tmp_path / "both/default/seed-1", key) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_r_drop_makes_two_passes_agree(swept, tmp_path):
    settings = {"model.dropout": 0.4, "train.objective": "plugin:rdrop"}
    swept("rdrop", settings, only="r-drop*", grid={"options.alpha": [0.01, 5]})
    weak, strong = (
        min(logged(tmp_path / f"r-drop,alpha={alpha}/seed-1", "disagreement").values()) / alpha
        for alpha in (0.01, 5.0)
    )
    assert strong < weak / 2


@pytest.mark.slow
def test_a_distilled_model_learns_its_teachers_mistakes(swept, tiny, tmp_path_factory):
    """The teacher has the same vocabularies, but was taught to write DOGS for cats."""
    folder, swap = tmp_path_factory.mktemp("teacher"), {"cats": "dogs", "dogs": "cats"}
    words = [word for word in WORDS for _ in range(20)]
    right = write_pair(folder / "right", words, map(str.upper, words))
    wrong = write_pair(folder / "wrong", words, (swap.get(x, x).upper() for x in words))
    taught = tiny | {"data.train": wrong, "train.evaluate": False, "train.epochs": 5}
    jaxmt.train(taught, folder / "run")
    settings = {"data.train": right, "train.teacher": str(folder / "run"), "options.share": 0.9}
    _, load = swept("distillation", settings)
    assert load("alone").translate(["cats", "milk"]) == ["CATS", "MILK"]
    assert load("distilled").translate(["cats", "milk"]) == ["DOGS", "MILK"]


@pytest.mark.slow
def test_scheduled_sampling_feeds_the_decoder_its_own_guesses(trained):
    translator = jaxmt.load(trained)
    batch = translator.batch(["the red dogs eat"], ["THE BIG DOGS EAT"])
    keys, own_words = (
        jax.random.split(jax.random.key(0), 1),
        part("scheduled_sampling", "own_words"),
    )

    def at(step):
        return own_words(lambda x, _: translator.forward(x), batch, step, None, keys, 1.0, 10**6)

    assert_allclose(at(0)[0], translator.forward(batch).loss)
    guessed = translator.batch(["the red dogs eat"], ["THE RED DOGS EAT"]).previous
    loss, counts = at(10**6)
    assert_allclose(loss, translator.forward(batch._replace(previous=guessed)).loss)
    assert counts["changed_words"] == 1


@pytest.mark.slow
def test_guidance_moves_attention_to_the_links_of_each_pairs_own_line(
    swept, tiny, tmp_path_factory
):
    """The links are mirrored, which no model would choose, and the filter drops some lines."""
    lines = Path(tiny["data.train"] + ".en").read_text().splitlines()
    path = tmp_path_factory.mktemp("links") / "mirrored"
    sizes = (len(line.split()) for line in lines)
    path.write_text("".join(" ".join(f"{n - 1 - j}-{j}" for j in range(n)) + "\n" for n in sizes))
    settings = {"options.links": str(path), "options.strength": 3.0, "train.epochs": 20}
    settings |= {"data.drop_repeats": True, "data.max_length": 4, "model.bidirectional": True}
    _, load = swept("guided_alignment", settings)
    pair, mirrored = (["the red dogs eat"], ["THE RED DOGS EAT"]), [3, 2, 1, 0]
    peaks = {
        x: load(x).trace(*pair)[0].attention[:4].argmax(1).tolist() for x in ("guided", "unguided")
    }
    assert peaks["guided"] == mirrored != peaks["unguided"]
    path.write_text(path.read_text() + "\n")
    with pytest.raises(jaxmt.InputError, match="options.links"):
        swept("guided_alignment", settings | {"train.epochs": 21})


@pytest.mark.slow
def test_a_curriculum_begins_with_short_pairs_and_ends_as_usual(swept, tmp_path):
    swept("curriculum", {"train.log_every": 26})
    usual, short = (
        logged(tmp_path / x / "seed-1", "target_tokens") for x in ("shuffled", "short-first")
    )
    assert list(short) == list(usual) == [26, 52, 78, 104]
    assert short[26] <= 3 * 203 < short[52] < short[78] == usual[78]


@pytest.mark.slow
def test_the_balancing_loss_spreads_tokens_over_the_experts(swept, tmp_path):
    swept("experts", {"model.num_layers": 2}, only="experts*", grid={"options.balance": [1e-4, 1]})
    weak, strong = (
        logged(tmp_path / f"experts,balance={x}/seed-1", "balance")[100] / x for x in (1e-4, 1.0)
    )
    assert strong < 0.75 * weak
    names = jaxmt.inspect(tmp_path / "experts,balance=1.0/seed-1").weights()
    assert {
        "encoder.layers.0.feed_forward.first.kernel",
        "encoder.layers.1.feed_forward.own.first",
    } < set(names)


def test_linear_attention_is_the_papers_equation_and_its_state_does_not_grow():
    layer = part("linear_attention", "LinearAttention")(6, 2, 3, nnx.Rngs(0))
    x = np.random.default_rng(0).normal(size=(1, 5, 6)).astype("f")
    q, k, v = np.einsum("ts,sphd->phtd", x[0], layer.project.kernel[...])
    q, k = (np.where(y > 0, y + 1, np.exp(y)) for y in (q, k))
    weights = np.tril(q @ k.swapaxes(1, 2))
    context = weights / weights.sum(axis=-1, keepdims=True) @ v
    expected = np.einsum("htd,hds->ts", context, layer.output.kernel[...])
    state, step = layer.start(1, 5), jax.jit(layer.__call__)
    for t in range(5):
        found, state = step(x[:, t : t + 1], np.ones((1, 1, 1), bool), state)
        assert_allclose(found[0, 0], expected[t], atol=1e-4)
    assert [y.shape for y in state] == [(1, 2, 3, 3), (1, 2, 3)]


@pytest.mark.slow
def test_the_hooks_train_alike_on_two_devices_in_parts_together_and_resumed(tiny, tmp_path):
    names = "scheduled_sampling", "curriculum", "experts", "linear_attention"
    files = [EXAMPLES / f"{name}.py" for name in names]
    settings = tiny | TRANSFORMER | {"train.steps": 4, "train.log_every": 1, "model.num_layers": 2}
    settings |= {"train.objective": "plugin:own_words", "train.pair_weights": "plugin:short_first"}
    settings |= {"model.transformer.feedforward": "plugin:every_second", "options.ramp": 1}
    settings |= {"model.transformer.self_attention": "plugin:LinearAttention"}
    settings |= {"model.encoder": "bag", "train.evaluate": False}
    jaxmt.train(TINY, tmp_path / "one", settings | {"plugin": files})
    config = tmp_path / "empty.py"
    config.write_text("get_config = dict")
    given = f"--config={config}", *(f"--plugin={file}" for file in files), *flags(settings)
    jaxmt.train(TINY, tmp_path / "two", settings | {"plugin": files, "train.steps": 2})
    split = "--config.train.devices=2", "--config.train.accumulate=3"
    command("train", *given, *split, f"--workdir={tmp_path}/two", cpu_devices=2)
    command("sweep", "run", *given, "--seeds=1,2", "--together=2", f"--workdir={tmp_path}/both")
    for key in "loss", "objective", "changed_words", "balance":
        expected = logged(tmp_path / "one", key)
        assert len(expected) == 4 and any(expected.values())
        assert logged(tmp_path / "two", key) == pytest.approx(expected, rel=1e-3)
        assert logged(tmp_path / "both/default/seed-1", key) == pytest.approx(expected, rel=1e-3)
    page = jaxmt.inspect(tmp_path / "one", plugin=files).html(SOURCES, nbest=2)
    assert "Decoder to source, layer 2" in page and "balance" in page
