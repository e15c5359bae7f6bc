"""No dev or test pair is trained on, by whatever way it could reach the training data."""

import json
import random
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import jaxmt
from jaxmt.config.config_files import load_experiment
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.sweeps.run import evaluate_sweep
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.task import open_data
from tests.helpers import TINY, read_json, write_pair

PAIRS = [(f"Café number {n}.", f"Satz Nummer {n}.") for n in range(300)]
TRAIN, DEV, TEST = PAIRS[:200], PAIRS[200:240], PAIRS[240:]
QUICK = TINY | {"data.keep_overlap": False, "train.steps": 1, "decode.beam_size": 1}


@pytest.fixture
def files(tmp_path):
    def write(**splits):
        return {
            f"data.{name}": write_pair(tmp_path / name, *zip(*pairs, strict=True))
            for name, pairs in splits.items()
        }

    return write


def opened(*layers):
    config = merge_and_check(*layers)
    data = open_data(config)
    data.found = data.check(config)
    return data


def trained(data):
    return list(zip(*data.lines(np.arange(data.pair_count)), strict=True))


def overlaps(data):
    return [x.message for x in data.found.warnings if x.kind == "test_in_train"]


@pytest.mark.parametrize("count", [1, len(TEST)])
def test_any_number_of_test_pairs_is_left_out_and_counted(count, files):
    data = opened(files(train=TRAIN + TEST[:count], dev=DEV, test=TEST))
    assert trained(data) == TRAIN
    assert data.split_records()["train"].dropped["overlap"] == count
    assert overlaps(data) == []
    assert "240." not in data.word_counts(1)


@pytest.mark.parametrize(
    "settings", [{}, {"data.tokenize": "moses"}, {"data.tags": "<x>"}, {"train.evaluate": False}]
)
def test_a_match_on_either_side_counts_whatever_its_form(settings, files, tmp_path):
    other = [("Further set.", "Weitere Menge."), ("Alone.", "Allein.")]
    leaking = [
        (unicodedata.normalize("NFD", TEST[0][0]).upper(), "Etwas anderes"),
        ("Reworded", TEST[1][1].replace(".", " !")),
        (DEV[0][0].replace(" ", "  "), "Noch etwas"),
        ("By a further set", other[0][1]),
        ("By a second reference", "zweite referenz 5"),
    ]
    anagram = ("Café number 042.", "Satz Nummer 042.")
    own = files(train=[*leaking, *TRAIN, anagram], dev=DEV, test=TEST, other=other)
    (tmp_path / "test.de.2").write_text("".join(f"Zweite Referenz {n}\n" for n in range(60)))
    own["data.tests"] = f"other={own.pop('data.other')}"
    data = opened(own, settings)
    assert data.used.tolist() == [False] * len(leaking) + [True] * (len(TRAIN) + 1)


def test_random_corpora_lose_exactly_the_pairs_that_brute_force_finds(files):
    def plain(line):
        return re.sub(r"\W", "", line.lower())

    for seed in range(5):
        chance = random.Random(seed)

        def line(chance=chance):
            return " ".join(chance.choices(["a", "B", "b,", "c", "ab", "d", "e"], k=4))

        train, test = ([(line(), line()) for _ in range(n)] for n in (150, 20))
        known = {plain(side) for pair in test for side in pair}
        wanted = [pair for pair in train if known.isdisjoint(map(plain, pair))]
        assert trained(opened(files(train=train, test=test))) == wanted != train


def test_a_mixed_corpus_loses_its_reworded_test_pairs(files):
    reworded = [(f"In other words {n}", target) for n, (_, target) in enumerate(TEST)]
    data = opened(files(train=TRAIN, test=TEST, mix=reworded + DEV), {"data.weights": "1:2"})
    assert sorted(trained(data)) == sorted(TRAIN + DEV + DEV)


def test_a_pair_in_the_other_direction_matches_too(files):
    own = files(train=TRAIN, test=TEST, mix=[(target, source) for source, target in PAIRS[200:]])
    data = opened(own, {"data.tags": "<2de>:<2en>"})
    assert (data.pair_count, data.dropped["overlap"]) == (len(TRAIN + DEV), len(TEST))


def test_a_row_that_is_only_scored_has_the_dev_set_of_those_that_train(files):
    own = files(train=TRAIN, dev=DEV + TEST[:2], test=TEST) | {"train.epochs": 0}
    config = merge_and_check(load_experiment("pretrained").config, own)
    assert len(open_data(config).held_out["dev"].sources) == len(DEV)


def test_held_out_sets_share_neither_side_with_training_or_each_other(files):
    synonyms = [(f"{word} {n}", f"Ziel {n}") for n in range(100) for word in ("big", "large")]
    data = opened(files(train=synonyms), {"data.holdout": 15})
    dev, test = (data.held_out[name].targets for name in ("dev", "test"))
    assert len(dev) == len(test) == 15 and not set(dev) & set(test)
    assert trained(data) == [pair for pair in synonyms if pair[1] not in dev + test]


@pytest.mark.parametrize("settings", [{}, {"decode.metric": "accuracy"}])
def test_labels_match_on_the_source_alone(settings, files):
    labelled = [(source, ["yes", "no"][n % 2]) for n, (source, _) in enumerate(PAIRS)]
    data = opened(files(train=labelled[:243], dev=labelled[290:], test=labelled[240:290]), settings)
    assert trained(data) == labelled[:240] and len(data.held_out["dev"].sources) == 10


def test_another_task_matches_on_the_source_alone(files):
    own = files(train=[*TRAIN, ("Another article", TEST[0][1]), TEST[1]], test=TEST)
    assert opened(own, {"decode.metric": "rouge"}).dropped["overlap"] == 1


def test_losing_over_half_is_refused_and_a_kept_overlap_is_stated(files):
    own = files(train=TRAIN[:59] + TEST, test=TEST)
    with pytest.raises(InputError, match="60 of the 119 training pairs.*data.keep_overlap"):
        opened(own)
    data = opened(files(train=TRAIN + TEST[:1], test=TEST), {"data.keep_overlap": True})
    assert data.pair_count == 201 and overlaps(data)[0].startswith("1 of the 60 test pairs share")


def test_a_named_corpus_keeps_its_own_pairs_but_not_the_users(files):
    published = opened({"data.corpus": "toy"})
    pairs, test = trained(published), published.held_out["test"]
    assert published.pair_count == 12_000 and "overlap" not in published.dropped
    assert opened({"data.corpus": "toy"}, files(test=pairs[:3])).pair_count == 12_000 - 3
    mixed = files(mix=[(test.sources[0], test.targets[0]), PAIRS[0]])
    assert trained(opened({"data.corpus": "toy"}, mixed)) == [*pairs, PAIRS[0]]


def test_a_language_models_text_is_never_cut(files):
    own = {key: f"{path}.en" for key, path in files(train=TRAIN + TEST[:2], test=TEST).items()}
    data = opened(own, {"model.encoder": "none"})
    assert data.pair_count == 202 and overlaps(data)[0].startswith(
        "2 of the 60 test lines are also in"
    )


def test_a_dev_set_that_is_the_test_set_is_refused(files):
    with pytest.raises(InputError, match="60 of the 60 lines of the dev set dev are test lines"):
        opened(files(train=TRAIN, dev=TEST[::-1], test=TEST))


def test_images_are_left_out_and_held_out_by_their_content(tmp_path):
    for number in range(30):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    shutil.copy(tmp_path / "3.png", tmp_path / "copy.png")
    captions = [f"{n}.png\t{word} {n}" for n in range(30) for word in ("grey", "dark")]
    (tmp_path / "train.tsv").write_text("\n".join(captions))
    (tmp_path / "test.tsv").write_text("copy.png\tgrey 4")
    config = load_experiment("applications/captioning:toy").config
    own = {f"data.{name}": tmp_path / f"{name}.tsv" for name in ("train", "test")}
    data = opened(config, own, {"data.holdout": 2})
    dev = {caption.split()[1] for caption in data.held_out["dev"].targets}
    assert len(dev) == 2 and data.held_out["dev"].of_files
    assert [y for _, y in trained(data)] == [
        f"{word} {n}" for n in range(30) if str(n) not in {"3", *dev} for word in ("grey", "dark")
    ]


@pytest.mark.parametrize("settings", [{"data.holdout": 5}, {"data.tags": "<x>"}])
def test_given_links_follow_their_pairs_and_teach_nothing_of_the_test_set(
    settings, files, tmp_path
):
    pairs = [(f"s{n} a b", f"t{n} A") for n in range(40)]
    (links := tmp_path / "links").write_text("".join(f"0-0 {1 + n % 2}-1\n" for n in range(40)))
    data = opened(files(train=pairs, test=pairs[:1]), {"data.links": links}, settings)
    places, shift = data.aligned.places.reshape(-1, 2), "data.tags" in settings
    numbers = [int(x[1:].split()[0]) for x in data.sides[1].lines(np.arange(len(places)))]
    assert len(numbers) == (40 if shift else 35)
    assert places.tolist() == [[shift, 1 + n % 2 + shift] if n else [-1, -1] for n in numbers]


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A finished trial, whose training files are gone and whose dev set had two test lines."""
    folder, data = tmp_path_factory.mktemp("parent"), tmp_path_factory.mktemp("data")
    splits = {"train": TRAIN[:100], "dev": [TEST[0], *DEV, TEST[1]], "test": TEST}
    own = {f"data.{k}": write_pair(data / k, *zip(*x, strict=True)) for k, x in splits.items()}
    jaxmt.sweep(QUICK | own, folder, jobs=1)
    (data / "train.en").unlink()
    return folder / "default" / "seed-1"


def test_shared_lines_leave_the_dev_set_and_stay_out_when_it_is_scored_again(parent):
    run = RunFolder(parent)
    assert run.read_manifest().data["dev"].left_out == [1, 42]
    assert read_json(parent / "eval/dev.json")["sources"] == [source for source, _ in DEV]
    assert load_held_out_again(run.config(), run)["dev"].sources == [source for source, _ in DEV]


def test_fine_tuning_holds_out_only_what_no_ancestor_was_trained_on(parent, files, tmp_path):
    jaxmt.export(parent, export := tmp_path / "export")
    own = QUICK | files(train=TRAIN[50:150]) | {"train.init_from": export, "data.holdout": 10}
    result = jaxmt.train(own, child := tmp_path / "child")
    held = [x for y in ("dev", "test") for x in (child / f"holdout/{y}.en").read_text().split("\n")]
    assert len(set(held) & {source for source, _ in TRAIN[100:150]}) == 20
    assert "test_in_train" not in json.dumps(result)

    shutil.rmtree(export)
    assert jaxmt.train(own, child) == result
    grandchild = files(train=TRAIN[:60]) | {"train.init_from": child, "data.holdout": 10}
    with pytest.raises(InputError, match="0 different source sentences that train.init_from was"):
        opened(QUICK, grandchild)


def test_a_test_sets_overlap_with_an_ancestor_is_stated_and_refused_if_large(parent, files):
    def checked(count, **data):
        own = files(train=TRAIN[100:], test=TRAIN[:count] + TEST[count:])
        return opened(QUICK, own, {"train.init_from": parent, "data": data})

    assert overlaps(few := checked(3))[0].startswith("3 of the 60 test pairs")
    assert not few.found.refusal
    assert "train.init_from was trained on 4 of the 60 lines" in checked(4).found.refusal
    assert not checked(4, keep_overlap=True).found.refusal


def test_a_finished_sweep_is_not_scored_on_its_training_data(parent, files):
    with pytest.raises(InputError, match="was trained on 100 of the 200 lines.*keep_overlap"):
        evaluate_sweep(parent.parents[1], files(test=TRAIN))
    with pytest.raises(InputError, match="40 of the 40 lines of test are in the dev set"):
        evaluate_sweep(parent.parents[1], files(test=DEV))


def test_rows_whose_parents_leave_different_test_sets_are_refused(parent, files, tmp_path):
    own = QUICK | files(train=TRAIN) | {"data.holdout": 10}
    with pytest.raises(InputError, match="would be tested on different sentences"):
        jaxmt.sweep(own, tmp_path / "sweep", grid={"train.init_from": ["", parent]})
