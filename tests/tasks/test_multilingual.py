"""Several language pairs in one run, and nested subsets of the data. The corpora are synthetic."""

import collections
import random
import statistics

import numpy as np
import pytest
from sacrebleu import corpus_bleu

import jaxmt
from jaxmt.metrics.sentence_bleu import bleu_counts
from jaxmt.reports.sentences import Breakdown
from jaxmt.store.run_folder import RunFolder
from jaxmt.sweeps.perform import perform
from jaxmt.sweeps.plan import make_plan, with_choices_from_data
from jaxmt.sweeps.run import evaluate_sweep
from jaxmt.sweeps.trials import Corpora
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import open_data
from jaxmt.tracking.entries import Labels, read_entry
from tests.helpers import TINY, WORDS, flags

# "German" is English in capitals, and "French" has each word backwards.
LANGUAGES = {"en": str, "de": str.upper, "fr": lambda line: " ".join(x[::-1] for x in line.split())}
PAIRS = {"data.pairs": "en-fr:en-de"}


def write(prefix, count, seed=0, languages=LANGUAGES):
    rng = random.Random(seed)
    lines = [" ".join(rng.sample(WORDS, rng.randint(3, 6))) for _ in range(count)]
    for code in languages:
        text = "".join(f"{LANGUAGES[code](line)}\n" for line in lines)
        prefix.with_name(f"{prefix.name}.{code}").write_text(text)
    return str(prefix)


def epoch(settings):
    """Return each pair of an epoch as (source, target, index), and the tokenizers."""
    config = merge_and_check(TINY, settings)
    data = open_data(config)
    source, target = tokenizers = data.initial_tokenizers(config)
    batches = data.batches(data.encoded(tokenizers), config)
    rows = (
        zip(x.source, x.previous, x.index, strict=True)
        for x in map(batches.__getitem__, range(batches.steps_per_epoch))
    )
    return [
        (source.decode(x[x > 0].tolist()), target.decode(y[y > 0][1:].tolist()), index)
        for batch in rows
        for x, y, index in batch
        if x.any()
    ], tokenizers


@pytest.mark.parametrize("units", ["words", "unigram"])
def test_each_source_gets_its_targets_tag_as_one_token(tmp_path, units):
    settings = PAIRS | {"data.train": write(tmp_path / "train", 40), "data.units": units}
    pairs, (source, _) = epoch(settings | {"data.vocab_size": 400})
    assert len(pairs) == 80 and len(source.encode("<2de> <2fr>")) == 2
    for line, target, index in pairs:
        tag, _, text = line.partition(" ")
        assert tag == ("<2de>" if index < 40 else "<2fr>") and target == LANGUAGES[tag[2:4]](text)


@pytest.mark.parametrize(("temperature", "french"), [(1, 20), (2, 60), (1e6, 180)])
def test_a_pairs_share_is_its_size_to_the_inverse_temperature(tmp_path, temperature, french):
    write(tmp_path / "en-de", 180)
    write(tmp_path / "en-fr", 20)
    settings = PAIRS | {"data.train": f"{tmp_path}/{{pair}}", "data.temperature": temperature}
    tags = collections.Counter(line.split()[0] for line, *_ in epoch(settings)[0])
    assert tags == {"<2de>": 180, "<2fr>": pytest.approx(french, abs=1)}


def test_no_direction_is_trained_on_a_sentence_that_another_holds_out(tmp_path):
    settings = {"data.pairs": "en-fr:fr-en:de-fr", "data.train": write(tmp_path / "all", 200)}
    settings |= {"data.holdout": 10, "data.keep_overlap": False}
    test = open_data(merge_and_check(TINY, settings)).held_out["test"]
    assert [len(x.sources) for x in test.by_pair.values()] == [10, 10, 10]
    trained = {x.lower() for line, target, _ in epoch(settings)[0] for x in (line[6:], target)}
    assert len(trained) > 200 and not trained & {x.lower() for x in test.sources + test.targets}


@pytest.mark.parametrize("limit", [0, 50])
def test_a_bilingual_baseline_has_the_multilingual_models_lines(tmp_path, limit):
    settings = {"data.pairs": "en-fr:fr-en:de-fr", "data.train": write(tmp_path / "all", 200)}
    settings |= {"data.holdout": 15, "data.keep_overlap": False, "data.limit": limit}
    every, one = (settings | {"data.only_pair": pair} for pair in ("", "fr-en"))
    into_english = sorted(x for x in epoch(every)[0] if x[0].startswith("<2en>"))
    assert sorted(epoch(one)[0]) == into_english and 0 < len(into_english) < 170
    shared, own = (open_data(merge_and_check(TINY, x)).held_out["dev"] for x in (every, one))
    assert own.sources == shared.by_pair["fr-en"].sources and len(own.sources) < 15


def test_a_filter_leaves_the_rest_of_a_limited_subset_as_it_was(tmp_path):
    prefix = write(tmp_path / "train", 300)
    for path in tmp_path.glob("train.*"):
        path.write_text(path.read_text().splitlines(True)[0] + path.read_text())
    settings = {"data.train": prefix, "data.limit": 50}
    plain, filtered = (epoch(settings | {"data.drop_repeats": x})[0] for x in (False, True))
    assert len({x[2] for x in plain} & {x[2] for x in filtered}) >= 48


def test_a_row_with_other_pairs_gets_automatic_settings_of_its_own(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("rows:\n  one: {}\n  many: {data.pairs: en-de:en-fr}\n")
    plan, _ = make_plan(config, {"data.train": write(tmp_path / "train", 400)}, None, "*", {})
    rows = with_choices_from_data(plan, "", Corpora()).rows
    assert [row.config["decode.bleu_tokenize"] for row in rows] == ["13a", "auto"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.pairs": "en-de:en-de"}, "a language pair twice"),
        ({"data.pairs": "en-en"}, "two different languages"),
        (PAIRS | {"data.only_pair": "de-en"}, "not among data.pairs"),
        ({"data.pairs": "en>de"}, "like en-de:en-fr"),
        ({"data.pairs": "en-de:en-cs"}, "no file .*train.cs"),
        (PAIRS | {"data.source_prefix": "a"}, "does not go with data.source_prefix"),
        (PAIRS | {"model.encoder": "none"}, "is for translation"),
        (PAIRS | {"data.train": "table.tsv"}, "would both read the same text"),
        (PAIRS | {"data.limit": 31}, "en-de has only 30 lines"),
    ],
)
def test_unusable_language_pairs_are_refused(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.tsv").write_text("the cat .\tdie Katze .\na dog .\tein Hund .\n")
    with pytest.raises(jaxmt.InputError, match=message):
        epoch({"data.train": write(tmp_path / "train", 30)} | settings)


def test_limits_give_nested_subsets_with_one_vocabulary_whatever_the_seed(tmp_path):
    settings = {"data.train": write(tmp_path / "train", 100), "data.max_length": 5}
    runs = [epoch(settings | {"data.limit": n, "seed": n}) for n in (3, 40, 0)]
    small, middle, every = ({index for *_, index in pairs} for pairs, _ in runs)
    assert (len(small), len(middle)) == (3, 40) and small < middle < every
    assert max(middle) > 80 and runs[0][1] == runs[1][1] == runs[2][1]


def test_a_learning_curve_shares_its_model_but_trains_small_subsets_for_more_epochs(tmp_path):
    own = {"data.train": write(tmp_path / "train", 6000)}
    plan, _ = make_plan("recommended", own, None, "*", {"data.limit": [100, 0]})
    small, every = (row.config for row in with_choices_from_data(plan, "", Corpora()).rows)
    differing = {key for key in small if small[key] != every[key]}
    assert differing == {"data.limit", "train.epochs", "train.warmup_steps"}
    assert small["train.epochs"] > every["train.epochs"]


def test_a_yaml_row_of_bilingual_models_is_selected_by_its_own_name(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("data.pairs: [en-de, en-fr]\nrows:\n  apart: {bilingual: true}\n  one: {}\n")
    plan, _ = make_plan(config, {"data.train": write(tmp_path / "train", 40)}, None, "apart", {})
    assert [row.name for row in plan.rows] == ["apart.en-de", "apart.en-fr"]


def test_resampling_gives_the_mean_of_each_pairs_own_score():
    perfect, wrong = bleu_counts(["a b c d", "w x y z"], [["a b c d"] * 2], "none")
    counts = np.array([[perfect] * 9 + [wrong]])
    breakdown = Breakdown("", np.ones(10), counts, None, pair_sizes=[9, 1])
    assert breakdown.resampled_scores("bleu") == pytest.approx(50)


@pytest.mark.slow
@pytest.mark.pages
def test_a_multilingual_table_from_config_to_translation(tmp_path, monkeypatch, printed, refused):
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", lambda x, *_: list(map(perform, x)))
    config, sweep = tmp_path / "config.py", tmp_path / "sweep"
    config.write_text(
        "get_config = dict\n"
        "def sweep(add):\n    add('apart', {}, bilingual=True)\n    add('shared', {})\n"
    )
    settings = TINY | PAIRS | {"data.train": write(tmp_path / "train", 900), "train.epochs": 4}
    settings |= {"data.holdout": 12, "data.keep_overlap": False, "model.bidirectional": True}
    shown = printed("sweep", "run", f"--config={config}", *flags(settings), f"--workdir={sweep}")
    assert "en-de" in shown and "apart.en" not in shown.rpartition("Row")[2]

    report = jaxmt.report(sweep)
    apart, shared = report.data["rows"]
    assert (apart["name"], shared["name"]) == ("apart", "shared")
    assert apart["compared_in"] == shared["compared_in"] == 1
    assert report.data["uncontrolled_settings"] == []
    assert (apart["settings"], shared["settings"]) == tuple(
        {"data.only_pair": x} for x in ("each", "")
    )
    translator = jaxmt.load(sweep / "shared/seed-1")
    for row, runs in (shared, ["shared"] * 2), (apart, ["apart.en-de", "apart.en-fr"]):
        scores = []
        for code, name in zip(("de", "fr"), runs, strict=True):
            run = sweep / name / "seed-1"
            outputs = (run / f"eval/test.en-{code}.txt").read_text().splitlines()
            references = (run / f"holdout/test.en-{code}.{code}").read_text().splitlines()
            scores.append(corpus_bleu(outputs, [references], tokenize="none").score)
            assert row["by_pair"][f"en-{code}"]["bleu"]["mean"] == pytest.approx(scores[-1])
            if name == "shared":
                tracked = read_entry(RunFolder(run), Labels(name, ""), is_training=False).scores
                assert tracked[f"final/test/en-{code}/bleu"] == pytest.approx(scores[-1])
                sources = (run / f"holdout/test.en-{code}.en").read_text().splitlines()
                assert translator.translate(sources, to=code) == outputs
        assert min(scores) > 50 and row["bleu"]["mean"] == pytest.approx(statistics.mean(scores))
    assert report.records()[0]["test_en-fr_bleu"] == apart["by_pair"]["en-fr"]["bleu"]["mean"]
    assert "en-fr" in report.latex(columns=["bleu", "en-fr_bleu"])
    assert report.traces(13)["shared"].source[0] == "<2fr>"
    (trace,) = translator.to("fr").trace(["the red dogs eat"])
    assert trace.languages == report.traces(13)["shared"].languages == ("en", "fr")
    report.store(tmp_path / "results.json")
    assert [x["by_pair"] for x in jaxmt.report(tmp_path / "results.json").data["rows"]] == [
        apart["by_pair"],
        shared["by_pair"],
    ]
    report.write(pages=True)

    (tmp_path / "input").write_text("the red dogs eat\n")
    translate = "translate", sweep / "shared/seed-1", f"--input={tmp_path}/input"
    assert printed(*translate, "--to=fr") == "eht der sgod tae\n"
    assert "translates into de or fr: choose one with --to" in refused(*translate)
    assert "translates into de or fr, not cs" in refused(*translate, "--to=cs")
    links = translator.to("de").align(["the red dogs eat"], ["THE RED DOGS EAT"])[0]
    assert {target for _, target in links} == {0, 1, 2, 3} >= {source for source, _ in links}
    assert "2fr" in jaxmt.inspect(sweep / "shared/seed-1", to="fr").html()

    def names(*sweeps, **options):
        return [row["name"] for row in jaxmt.report(list(sweeps), **options).data["rows"]]

    assert names(sweep, where={"data.pairs": "en-de:en-fr"}) == ["apart", "shared"]
    assert names(sweep, where={"data.target_lang": "fr"}) == ["apart.en-fr", "shared"]
    assert names(sweep, where={"data.only_pair": "en-de"}) == ["apart.en-de"]
    assert names(sweep, tmp_path / "results.json") == ["apart", "shared"]
    jaxmt.sweep(config, tmp_path / "short", settings | {"train.epochs": 1}, only="apart")
    assert names(sweep, tmp_path / "short") == ["apart", "shared", "short/apart"]
    assert "rename that as a whole" in refused("sweep", "rename", sweep, "apart.en-de", "german")
    printed("sweep", "rename", sweep, "apart", "alone")
    assert names(sweep) == ["alone", "shared"] and (sweep / "alone.en-fr/seed-1").is_dir()

    for path in tmp_path.glob("train.*"):
        path.unlink()
    again = evaluate_sweep(sweep, {"decode.scores": "ter"})["rows"]
    assert [x["bleu"] for x in again] == [apart["bleu"], shared["bleu"]] and again[0]["ter"]
