"""Edited models, ablation, the statistics of heads, and the highest losses, on synthetic data."""

import json
import random

import numpy as np
import pytest
from flax import nnx
from sacrebleu import corpus_bleu
from scipy.stats import entropy

import jaxmt
from jaxmt.nn.switches import add_switches
from jaxmt.runtime import programs
from tests.helpers import TINY, WORDS, read_json, write_pair

SOURCES = [" ".join(random.Random(seed).sample(WORDS, 4 + seed % 3)) for seed in range(24)]
TARGETS = [line.upper() for line in SOURCES]


def scores(translator):
    outputs = translator.translate(SOURCES)
    bleu = corpus_bleu(outputs, [TARGETS], tokenize="none").score
    return np.array([-bleu, translator.score(SOURCES, TARGETS).perplexity])


def costs(ablation, module, head):
    (part,) = (x for x in ablation.parts if (x.module, x.head) == (module, head))
    return [part.bleu_lost.value, part.perplexity_gained.value]


def test_an_edited_model_translates_and_is_exported_and_leaves_the_original(trained, tmp_path):
    translator = jaxmt.load(trained)
    model, (cats, dogs) = translator.model, translator.batch(["a"], ["CATS DOGS"]).target[0, :2]
    for name, weight in nnx.to_flat_state(nnx.state(model.output)):
        swapped = weight[...].at[..., [cats, dogs]].set(weight[...][..., [dogs, cats]])
        nnx.update(model.output, nnx.from_flat_state({name: swapped}))
    edited = translator.with_model(model)
    assert (edited.translate(["cats"]), translator.translate(["cats"])) == (["DOGS"], ["CATS"])
    jaxmt.export(edited, tmp_path / "export")
    assert jaxmt.load(tmp_path / "export").score(SOURCES, TARGETS) == edited.score(SOURCES, TARGETS)
    assert "with edited weights" in jaxmt.inspect(tmp_path / "export").read_summary().headline()
    for mistake in jaxmt.inspect, lambda x: jaxmt.export(x.model, tmp_path / "other"):
        with pytest.raises(jaxmt.InputError, match="give the path of a folder, not a"):
            mistake(edited)
    model.source_embedder.embedding = nnx.Param(model.source_embedder.embedding[:5])
    with pytest.raises(jaxmt.InputError, match="has 5 rows, but this run's vocabulary"):
        translator.with_model(model)
    with pytest.raises(jaxmt.InputError, match="no other checkpoints"):
        edited.trace(["cats"], checkpoint=800)
    with pytest.raises(jaxmt.InputError, match="edited copy of the attribute `model`, not a dict"):
        translator.with_model({})


@pytest.mark.slow
def test_a_replaced_module_is_used_but_cannot_be_exported(trained, tmp_path):
    translator = jaxmt.load(trained)
    flat, zeroed = translator.model, translator.model
    flat.decoder.attention.normalizer = lambda logits, visible: visible / visible.sum(1)[:, None]
    zeroed.decoder.attention.score.project.kernel[...] *= 0
    flat, zeroed = map(translator.with_model, (flat, zeroed))
    found, wanted = (x.score(SOURCES, TARGETS).log_probs for x in (flat, zeroed))
    assert found == pytest.approx(wanted, rel=1e-4) and sum(wanted) < -24
    batch = translator.batch(SOURCES, TARGETS)
    assert float(flat.loss(batch)) == pytest.approx(float(zeroed.loss(batch)), rel=1e-4)
    with pytest.raises(jaxmt.InputError, match="weights and no code"):
        jaxmt.export(flat, tmp_path / "export")


@pytest.mark.slow
def test_ablation_equals_zeroing_weights_by_hand(transformer):
    ablation, translator = (
        jaxmt.inspect(transformer).ablate(SOURCES, TARGETS),
        jaxmt.load(transformer),
    )
    whole = scores(translator)
    assert [-ablation.bleu, ablation.perplexity] == pytest.approx(whole) and ablation.bleu > 80
    assert len(ablation.parts) == 3 * (2 + 1) + 2

    headless, blockless = translator.model, translator.model
    headless.decoder.layers[0].source_attention.output.kernel[16:] = 0
    block = blockless.encoder.layers[0].feed_forward.second
    block.kernel[...], block.bias[...] = 0 * block.kernel[...], 0 * block.bias[...]
    for model, *part in (
        (headless, "decoder.layers.0.source_attention", 1),
        (blockless, "encoder.layers.0.feed_forward", None),
    ):
        by_hand = scores(translator.with_model(model)) - whole
        assert costs(ablation, *part) == pytest.approx(by_hand, rel=1e-3, abs=1e-4) and by_hand[1]
    without, intact = (
        x.score(SOURCES, TARGETS) for x in (translator.with_model(model), translator)
    )
    draws = np.random.default_rng(1).integers(24, size=(4000, 24))
    gains = np.subtract(
        *(
            np.exp(-np.array(x.log_probs)[draws].sum(1) / np.array(x.line_tokens)[draws].sum(1))
            for x in (without, intact)
        )
    )
    (gained,) = (x.perplexity_gained for x in ablation.parts if [x.module, x.head] == part)
    bounds = np.percentile(gains, [2.5, 97.5])
    assert [gained.low, gained.high] == pytest.approx(bounds, abs=0.1 * np.ptp(bounds))
    assert ablation.tables()[0].cells[0][0] == "Decoder to source, layer 1"
    assert len(ablation.plot().axes[0].texts) == len(ablation.parts)


@pytest.mark.slow
def test_ablation_compiles_no_more_than_scoring_one_edited_model_does(transformer, monkeypatch):
    traced, original = [], programs._Traced
    monkeypatch.setattr(programs, "_Traced", lambda x: traced.append(x) or original(x))
    jaxmt.inspect(transformer).ablate(SOURCES, TARGETS)
    for_all_parts, translator = len(traced), jaxmt.load(transformer)
    add_switches(model := translator.model)
    scores(translator.with_model(model))
    assert 0 < for_all_parts <= len(traced) - for_all_parts


def test_a_recurrent_models_attention_is_switched_off_on_its_dev_set(trained, printed):
    found = json.loads(printed("inspect", trained, "--ablate", "--json"))["ablation"]
    dev, translator = read_json(trained / "result.json")["dev"], jaxmt.load(trained)
    assert (found["bleu"], found["perplexity"]) == pytest.approx((dev["bleu"], dev["perplexity"]))
    model, stored = translator.model, read_json(trained / "eval/dev.json")
    model.decoder.combine.kernel[:32] = 0  # These rows read the context.
    blind = translator.with_model(model).score(stored["sources"], stored["references"]).perplexity
    (part,) = found["parts"]
    assert part["perplexity_gained"]["value"] == pytest.approx(blind - dev["perplexity"], rel=1e-4)


@pytest.mark.slow
def test_a_language_model_is_edited_ablated_and_measured(language_model):
    opened, run = jaxmt.load(language_model), jaxmt.inspect(language_model)
    model = opened.model
    model.decoder.layers[0].self_attention.output.kernel[:16] = 0
    gained = opened.with_model(model).score(SOURCES).perplexity - opened.score(SOURCES).perplexity
    first = run.ablate(SOURCES).parts[0]
    assert first.bleu_lost is None and first.perplexity_gained.value == pytest.approx(gained, 1e-2)
    rows = [row for x in opened.heads(SOURCES) for row in x["decoder.layers.0.self_attention"][1]]
    assert run.heads(SOURCES).heads[1].entropy == pytest.approx(np.mean(list(map(entropy, rows))))
    assert [(x.fault, x.is_found) for x in run.diagnose(SOURCES * 4).checks] == [
        ("dead_units", False)
    ]
    long = " ".join(SOURCES)
    assert run.heads([*SOURCES, long]).text == "the 25 given lines, less 1 with over 12 tokens"
    with pytest.raises(jaxmt.InputError, match="reads 12 tokens at once"):
        run.diagnose([long])
    assert run.worst(count=1).lines[0].source is None


@pytest.mark.slow
def test_each_heads_figures_follow_from_its_traces(transformer, tmp_path, printed):
    sure = [[(word, word) for word in range(len(line.split()))] for line in SOURCES]
    heads = jaxmt.inspect(transformer).heads(SOURCES, TARGETS, sure=sure).heads
    traces = jaxmt.load(transformer).trace(SOURCES, TARGETS, heads=True)
    assert len(heads) == 6
    for head in heads:
        maps = [trace.heads[head.module][head.head] for trace in traces]
        rows = [(query, row) for weights in maps for query, row in enumerate(weights)]
        assert head.entropy == pytest.approx(np.mean([entropy(row) for _, row in rows]), 1e-4)
        offsets = [sum(x * (key - query) for key, x in enumerate(row)) for query, row in rows]
        assert head.offset == pytest.approx(np.mean(offsets), abs=1e-4)
        # With one link for each word on both sides, the error rate is the share of wrong links.
        wrong = [
            np.mean([x != word for y in maps for word, x in enumerate(y[steps].argmax(axis=1))])
            for steps in (slice(-1), slice(1, None))
        ] if head.module.endswith("source_attention") else [None]  # fmt: skip
        assert head.aer == pytest.approx(min(wrong))

    prefix = write_pair(tmp_path / "gold", SOURCES, TARGETS)
    lines = (" ".join(f"{i + 1}-{j + 1}" for i, j in links) + "\n" for links in sure)
    (tmp_path / "links").write_text("".join(lines))
    files = f"--input={prefix}.en", f"--target={prefix}.de", f"--gold={tmp_path}/links"
    shown = printed("inspect", transformer, "--heads", *files, "--gold-base=1")
    assert f"{heads[-1].aer:.3f}" in shown.splitlines()[9]


@pytest.mark.slow
def test_shuffled_pairs_have_the_highest_losses(tmp_path, refused):
    rng = random.Random(0)
    sources = [" ".join(rng.sample(WORDS, rng.randint(4, 6))) for _ in range(2000)]
    targets, shuffled = [line.upper() for line in sources], rng.sample(range(2000), 20)
    for line, other in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True):
        targets[line] = sources[other].upper()
    settings = {"data.train": write_pair(tmp_path / "train", sources, targets), "data.holdout": 5}
    settings |= {"train.batch_size": 32, "train.epochs": 8, "train.schedule": "linear"}
    jaxmt.train(TINY | settings, tmp_path / "run", {"train.checkpoint_every": 1000})
    worst = jaxmt.inspect(tmp_path / "run").worst("train", count=20).lines
    assert {x.line - 1 for x in worst} == set(shuffled)
    line = worst[0].line - 1
    scored = jaxmt.load(tmp_path / "run").score([sources[line], ""], [targets[line], ""])
    assert scored.line_tokens == [len(targets[line].split()) + 1, 0]
    assert worst[0].loss == pytest.approx(-scored.log_probs[0] / scored.line_tokens[0], 1e-4)
    write_pair(tmp_path / "train", sources[1:], targets[1:])
    assert "has changed since" in refused("inspect", tmp_path / "run", "--worst=train")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ablate --nearest=cats", "neither with a measurement"),
        ("--worst=input", "needs --input"),
        ("--worst=dev --input={lines}", "give --worst=input"),
        ("--ablate --beam=0 --html={lines}/page.html", "cannot write to"),
        ("--worst=dev --count=0", "at least 1"),
        ("--ablate --sentences=-1", "at least 0"),
        ("--ablate --beam=0", "decode.beam_size"),
        ("--heads --input={lines}", "needs a target for each sentence"),
        ("--heads --gold={lines}", "--gold needs"),
        ("--checkpoint=diverged", "no weights from a divergence"),
    ],
)
def test_an_unusable_measurement_is_refused(trained, tiny, refused, flags, message):
    flags = flags.format(lines=tiny["data.dev"] + ".en").split()
    assert message in refused("inspect", trained, *flags)


@pytest.mark.slow
@pytest.mark.pages
def test_the_page_sorts_parts_and_leads_to_a_heads_map(transformer, browser, printed, tmp_path):
    flags = "--ablate", "--heads", "--diagnose", "--worst=dev", f"--html={tmp_path}/run.html"
    found = json.loads(printed("inspect", transformer, *flags, "--json", f"--figures={tmp_path}/f"))
    assert {"ablation.pdf", "modules-update_ratio.png"} < {x.name for x in tmp_path.glob("f/*")}
    entropies = sorted(f"{head['entropy']:.2f}" for head in found["heads"]["heads"])
    with browser.showing(tmp_path / "run.html"):
        browser.reach("#parts th:nth-child(4) button").click()
        lost = browser.each("#parts td:nth-child(4)", "Number(x.dataset.value)")
        parts = found["ablation"]["parts"]
        assert lost == sorted((x["bleu_lost"]["value"] for x in parts), reverse=True)
        for _ in range(2):
            browser.reach("#parts th:nth-child(2) button").click()
        assert browser.each("#parts td:nth-child(2)") == entropies + ["–"] * 5
        (sharpest := browser.reach("#parts td button")).click()
        assert browser.one("#head-name").text == sharpest.text
        assert browser.each(".findings h2") == ["Known ways to fail", "The highest losses"]
        assert len(browser.each("#modules img")) == 3 and not browser.is_wider_than(390)
