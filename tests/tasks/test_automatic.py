"""A config that names only its data is a good experiment, and keeps what was chosen for it."""

import json
import random

import numpy as np
import pytest

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten, merge_unresolved
from jaxmt.config.schema import AUTO
from jaxmt.config.settings import AUTOMATIC
from jaxmt.metrics import translation
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan, with_choices_from_data
from jaxmt.sweeps.schedule import schedule
from jaxmt.sweeps.trials import Corpora
from jaxmt.tasks import automatic
from jaxmt.tasks.resolution import resolve_for_run
from jaxmt.tasks.task import open_data
from tests.helpers import flags, read_json, sacrebleu, write_pair

NOUNS = {"cat": "Katze", "goat": "Ziege", "owl": "Eule", "bee": "Biene", "cow": "Kuh"}
VERBS = {"sees": "sieht", "hears": "hört", "greets": "grüßt", "likes": "mag"}
PAIRS = [
    (f"The {a} {verb} the {b}, no {n}!", f"Die {NOUNS[a]} {VERBS[verb]} die {NOUNS[b]}, Nr {n}!")
    for n in range(6)
    for a in NOUNS
    for verb in VERBS
    for b in NOUNS
]
SMALL = {"model.hidden_size": 16, "train.steps": 2, "train.shapes": 1, "decode.beam_size": 1}


@pytest.fixture
def corpus(tmp_path):
    def write(pairs=PAIRS, name="train"):
        return {f"data.{name}": write_pair(tmp_path / name, *zip(*pairs, strict=True))}

    return write


@pytest.fixture
def chosen(tmp_path):
    def choose(settings, config=None):
        asked = merge_unresolved(load_experiment(config or {}).config, settings)
        return resolve_for_run(asked, settings, RunFolder(tmp_path / "none"))

    return choose


def planned(config, settings, grid=None, folder=None, only="*"):
    return with_choices_from_data(
        make_plan(config, settings, None, only, grid or {}, folder)[0], "", Corpora()
    )


def test_only_data_gives_subwords_held_out_sets_and_standard_bleu(chosen, corpus):
    config = chosen(corpus())
    assert AUTO not in [config[key] for key in AUTOMATIC]
    assert (config.data.holdout, config.decode.bleu_tokenize) == (30, "13a")
    target = open_data(config).initial_tokenizers(config)[1]
    line = "Ein völlig neuer Satz: 猫!"
    assert target.decode(target.encode(line)) == line


@pytest.mark.parametrize(("pairs", "size"), [(19, 0), (599, 29), (30_000, 1000)])
def test_a_held_out_set_is_at_most_a_twentieth(pairs, size, chosen, corpus):
    own = corpus([(f"a {n}", f"b {n}") for n in range(pairs)])
    assert chosen(own, "luong:toy").data.holdout == size


def test_many_sources_for_one_target_leave_most_of_the_corpus_to_train_on(chosen, corpus):
    dates = [(f"{form} {day}", f"day {day}") for day in range(200) for form in "abcdefg"]
    assert open_data(chosen(corpus(dates))).pair_count == 0.9 * len(dates)


def test_chrf_picks_the_checkpoint_of_a_small_corpus(chosen, corpus):
    assert chosen(corpus()).train.best_metric == "chrf"
    assert chosen(corpus() | {"train.epochs": 2}).train.best_metric == "perplexity"


def test_a_row_with_more_data_is_trained_as_its_baseline(corpus):
    more = corpus([(f"a {n}", f"b {n}") for n in range(11_000)], "mix")["data.mix"]
    plain, mixed = (row.config for row in planned({}, corpus(), {"data.mix": ["", more]}).rows)
    assert {key for key in plain if plain[key] != mixed[key]} == {"data.mix"}


def test_nothing_is_held_out_when_nothing_trains_or_nothing_is_scored(chosen, corpus):
    assert chosen(corpus() | {"train.evaluate": False}).data.holdout == 0
    assert chosen(corpus() | {"train.epochs": 0}, "pretrained:multi30k").data.holdout == 0
    rows = planned("pretrained:multi30k", corpus()).rows  # one of them is the untouched model
    assert {row.config["data.holdout"] for row in rows} == {30}


@pytest.mark.parametrize(
    "config", ["luong", "luong_steps", "architectures", "vocabulary", "transformer", "recommended"]
)
def test_a_built_in_config_with_the_users_files_is_its_raw_variant(config, corpus):
    plan = planned(config, corpus())
    assert plan.rows == planned(f"{config}:raw", corpus()).rows
    for row in plan.rows:
        assert row.seeds == [1, 2, 3] and row.config["data.holdout"] == 30
        assert row.config["data.units"] != "words" or row.config["data.tokenize"] == "moses"


def test_three_seeds_are_trained_seed_by_seed(corpus, tmp_path):
    trials = schedule(SweepFolder(tmp_path / "sweep"), planned("luong", corpus()))[1]
    assert [trial.config.seed for trial in trials] == [1] * 8 + [2] * 8 + [3] * 8


def test_long_pairs_are_trained_on_but_a_runaway_line_is_not(chosen, corpus):
    chance = random.Random(0)
    lengths = [chance.randint(1, 160) for _ in range(3000)] + [900]
    pairs = [(f"{n} {'a ' * k}", f"{n} {'b ' * k}") for n, k in enumerate(lengths)]
    config = chosen(corpus(pairs) | {"data.holdout": 0, "data.units": "words"})
    assert open_data(config).dropped["too_long"] == 1


@pytest.mark.parametrize("config", [None, "luong:toy"])
def test_the_output_limit_has_room_for_the_training_targets(config, chosen, corpus):
    pairs = [(f"say {n}", f"{n}{' word' * 20}") for n in range(100)]
    decode = chosen(corpus(pairs) | {"data.units": "words"}, config).decode
    assert decode.max_length_ratio * 2 + decode.max_length_extra >= 21


def test_a_model_learns_unknown_words_where_it_needs_them(chosen, corpus, tmp_path):
    corpus([(f"a b c d e f g h i {n}", "b") for n in range(50)])
    language_model = {"model.encoder": "none", "data.train": tmp_path / "train.en"}
    assert chosen(language_model).data.min_count == 2
    assert chosen(language_model | {"data.vocab_size": 10}).data.min_count == 1
    corpus([(f"a {n}", "b") for n in range(50)])  # half of these words would become unknown
    assert chosen(language_model).data.min_count == 1


def test_a_long_source_outside_the_sample_still_gets_its_slots(chosen, corpus, monkeypatch):
    monkeypatch.setattr(automatic, "SAMPLE_PAIRS", 3)
    pairs = [PAIRS[0], (" ".join(["word"] * 70), "Wort"), *PAIRS[1:]]
    settings = corpus(pairs) | {"data.units": "words", "data.holdout": 0, "train.evaluate": False}
    assert chosen(settings).model.attention.slots == 70


@pytest.mark.parametrize(
    ("units", "source", "radius"),
    [
        ("words", "aa bbb", 10),
        ("characters", "aa bbb", 30),
        ("characters", "猫が牛乳を飲みました", 10),
    ],
)
def test_a_local_window_spans_ten_words_in_any_units(chosen, corpus, units, source, radius):
    """The first source has two words, and six characters with its space."""
    settings = corpus([(source, target) for _, target in PAIRS]) | {"data.units": units}
    settings |= {"data.holdout": 0, "train.evaluate": False}
    assert chosen(settings).model.attention.radius == radius
    assert chosen(settings | {"model.attention.radius": 4}).model.attention.radius == 4


def test_rows_with_other_units_get_their_own_radius(corpus):
    settings = corpus([("aa bbb", target) for _, target in PAIRS])
    settings |= {"data.holdout": 0, "train.evaluate": False}
    grid = {"data.units": ["characters", "words"]}
    plan = planned("luong:raw", settings, grid, only="local_m-dot*")
    assert [row.config["model.attention.radius"] for row in plan.rows] == [30, 10]


def test_lines_are_split_only_for_a_model_of_single_sentences(chosen, corpus):
    paragraphs = [(f"Tom is here. {x}", f"Tom ist hier. {y}") for x, y in PAIRS]
    assert chosen(corpus()).decode.split_sentences
    assert not chosen(corpus(paragraphs)).decode.split_sentences
    for prefix, splits in ("summarize:", False), ("translate English to German:", True):
        own = corpus() | {"data.source_prefix": prefix}
        assert chosen(own, "pretrained:multi30k").decode.split_sentences == splits


@pytest.mark.parametrize(
    "stated",
    [
        {"data.annotation": "posunk"},
        {"data.tokenize": "moses"},
        {"data.vocab_size": 100},
        {"data.sampling_alpha": 0.1},
        {"data.units": "bpe"},
        {"model.output": "hierarchical"},
        {"model.output": "pointer"},
        {"model.embedder": "hybrid", "model.speller": "same_path"},
        {"model.tie_embeddings": "all"},
        {"model.hidden_size": 33},
        {"model.encoder_size": 256, "model.attention.score": "dot"},
        {"model.encoder": "transformer", "model.decoder": "transformer"},
        {"train.batch_tokens": 80},
        {"train.patience": 2},
        {"train.schedule": "inverse_sqrt", "train.steps": 5},
        {"train.extra_epochs": "2"},
    ],
    ids=str,
)
def test_the_choices_give_way_to_what_a_config_states(stated, chosen, corpus):
    config = chosen(corpus([(source, source) for source, _ in PAIRS]) | stated)
    assert {key: config[key] for key in stated} == stated


def test_a_choice_that_one_row_rules_out_is_ruled_out_for_all(corpus):
    grid = {"model.output": ["softmax", "hierarchical"], "data.drop_repeats": [False, True]}
    first, *others = (row.config for row in planned({}, corpus(), grid).rows)
    assert {key for other in others for key in first if first[key] != other[key]} == grid.keys()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run of the location score, with the command that made it."""
    folder = tmp_path_factory.mktemp("automatic")
    settings = SMALL | {"data.train": write_pair(folder / "train", *zip(*PAIRS, strict=True))}
    settings |= {"model.attention.score": "location"}
    jaxmt.train("luong", folder / "run", settings)
    return folder / "run", settings


def test_a_run_stores_what_was_chosen_and_scores_as_sacrebleu_does(run):
    folder = run[0]
    stored = flatten(read_json(folder / "config.json"))
    assert AUTO not in [stored[key] for key in AUTOMATIC]
    test = read_json(folder / "result.json")["test"]
    score, signature = sacrebleu(folder / "eval/test.txt", folder / "holdout/test.de")
    assert (test["bleu"], test["signature"]) == (pytest.approx(score, abs=1e-5), signature)


def test_the_location_score_sees_a_source_longer_than_any_in_training(run):
    attention = jaxmt.load(run[0]).trace(["the cat " * 60], ["Die Katze"])[0].attention
    assert attention.shape[1] >= 120 and np.all(attention > 0)


def test_a_run_keeps_its_choices_but_not_a_setting_that_its_command_has_dropped(run, monkeypatch):
    folder, settings = run
    monkeypatch.setattr(automatic, "choose_tokenizer", lambda *_: "char")
    monkeypatch.setattr(automatic, "MOST_HELD_OUT", 5)
    again = jaxmt.train("luong", folder, settings | {"decode.bleu_tokenize": "auto"})
    assert again == read_json(folder / "result.json") and again["test"]["bleu_tokenize"] == "13a"
    with pytest.raises(InputError, match="model.hidden_size was 16, now"):
        jaxmt.train("luong", folder, settings | {"model.hidden_size": "auto"})


def test_a_fine_tuned_run_has_its_parents_model(run, chosen, corpus):
    config = chosen(corpus([(f"a {n}", f"b {n}") for n in range(50)]) | {"train.init_from": run[0]})
    parent = RunFolder(run[0]).config()
    assert (config.model.hidden_size, config.data.units) == (16, parent.data.units)


def test_fine_tuning_on_the_parents_corpus_has_the_parents_held_out_sets(run, chosen):
    config = chosen({"data.train": run[1]["data.train"], "train.init_from": run[0]})
    for name, split in open_data(config).held_out.items():
        assert split.sources == (run[0] / f"holdout/{name}.en").read_text().splitlines()


def test_a_sweep_keeps_its_tokenizer_when_mecab_is_installed_later(tmp_path, monkeypatch):
    for language, line in ("en", "cat {}"), ("ja", "猫がソファで{}回眠っている。"):
        (tmp_path / f"train.{language}").write_text("\n".join(map(line.format, range(40))), "utf-8")
    own, folder = {"data.train": tmp_path / "train", "data.target_lang": "ja"}, tmp_path / "sweep"
    monkeypatch.setattr(translation, "_is_installed", lambda name: name != "ja-mecab")
    SweepFolder(folder).write_plan(planned("luong", own, only="global-dot"))

    monkeypatch.setattr(translation, "_is_installed", lambda name: True)
    assert planned("luong", own).rows[0].config["decode.bleu_tokenize"] == "ja-mecab"
    monkeypatch.setattr(SweepFolder, "has_begun", lambda *_: True)
    rows = planned("luong", own, folder=SweepFolder(folder)).rows
    assert [row.config["decode.bleu_tokenize"] for row in rows] == ["char"] * 8


def test_check_shows_what_was_chosen(corpus, printed):
    found = json.loads(printed("check", "--config=luong", *flags(corpus()), "--json"))
    assert found["data"][0]["chosen"]["data.holdout"] == 30
    assert "units=unigram" in printed("check", "--config=luong", *flags(corpus()))


@pytest.mark.parametrize(
    "key", ["data.vocab_size=5,50", "data.min_count=1,9", "data.case=keep,lower"]
)
def test_perplexity_cannot_choose_among_vocabularies(key, refused, tmp_path):
    options = f"--grid={key}", "--select=perplexity", f"--workdir={tmp_path / 'sweep'}"
    assert "perplexity cannot choose among" in refused("sweep", "run", "--config=lm", *options)


def test_perplexity_cannot_tune_a_vocabulary(refused, tmp_path):
    options = "--tune=data.vocab_size=5:50", "--budget=2", f"--workdir={tmp_path / 'sweep'}"
    for units in "words", "bpe":
        line = refused("sweep", "run", "--config=lm", f"--config.data.units={units}", *options)
        assert "cannot tune data.vocab_size" in line


@pytest.mark.slow
def test_a_config_that_names_only_its_data_learns(corpus, tmp_path):
    result = jaxmt.train(corpus(), tmp_path / "run")
    # Every word but the digit gives over 80. The digit is learned only in the last few epochs.
    assert result["test"]["bleu"] > 80 and result["test"]["unknown_share"] == 0
