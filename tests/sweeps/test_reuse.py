"""Ensembles, and rows that decode with other rows' runs."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest

import jaxmt
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan
from jaxmt.sweeps.schedule import merge_rows, schedule
from jaxmt.tasks.translation.loading import RestoredRuns
from jaxmt.text.tokenizers.words import BOS, EOS
from tests.helpers import read_json
from tests.nn import oracle

CONFIG = """
def get_config(): return {}
def sweep(add):
    add("plain", {"model.attention.window": "none", "model.cell": "gru"})
    add("transformer", {"model.decoder": "transformer", "train.batch_tokens": 64})
    add("replacing", {"decode.replace_unk": True}, reuses="transformer")
    add("both", {}, reuses=["plain", "transformer"])
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("reuse")
    (folder / "rows.py").write_text(CONFIG)
    # With two of the ten words unknown, even a poor model writes <unk>.
    settings = tiny | {"train.steps": 150, "train.checkpoint_every": 150, "data.vocab_size": 8}
    jaxmt.sweep(folder / "rows.py", folder / "first", settings)
    (folder / "first").rename(folder / "sweep")
    return folder / "sweep", folder / "rows.py", settings


def rows(config, grid=None, only="*"):
    return {row.name: row.reuses for row in make_plan(config, {}, None, only, grid or {})[0].rows}


@pytest.mark.slow
def test_rows_that_only_decode_differently_train_nothing(swept):
    report = {row["name"]: row for row in read_json(swept[0] / "report.json")["rows"]}
    assert report["replacing"]["bleu"] == report["transformer"]["bleu_replaced"]
    plain, replaced, reusing = (
        (swept[0] / row / "seed-1/eval" / f"{name}.txt").read_text()
        for row, name in [
            ("transformer", "test"),
            ("transformer", "test.replaced"),
            ("replacing", "test"),
        ]
    )
    assert "<unk>" in plain and reusing == replaced != plain
    assert report["both"]["parameters"] == sum(
        report[x]["parameters"] for x in ("plain", "transformer")
    )
    assert [x.parts[-3] for x in sorted(swept[0].glob("*/*/checkpoints"))] == [
        "plain",
        "transformer",
    ]
    with pytest.raises(jaxmt.InputError, match="no weights of its own"):
        jaxmt.inspect(swept[0] / "both/seed-1")


@pytest.mark.slow
def test_an_ensemble_is_the_normalised_geometric_mean_of_its_members(swept, tiny, printed):
    members = [swept[0] / name / "seed-1" for name in ("plain", "transformer")]
    lines = printed("translate", *members, f"--input={tiny['data.test']}.en").splitlines()
    assert lines == (swept[0] / "both/seed-1/eval/test.txt").read_text().splitlines()

    loaded, line = RestoredRuns(list(map(RunFolder, members)), "best"), "the dogs see Quux"
    (found,) = jaxmt.load(swept[0] / "both/seed-1").nbest([line], 1)[0]
    source, target = (
        x.encode(y)
        for x, y in zip(loaded.engine.network.tokenizers, (line, found.text), strict=True)
    )
    each = [
        oracle.run(
            jax.tree.map(np.float64, w), RunFolder(run).config().model, source, [BOS, *target]
        )
        for w, run in zip(loaded.weights, members, strict=True)
    ]
    mean = np.mean([log_probs for log_probs, *_ in each], axis=0)
    expected = [
        np.log(oracle.softmax(x))[word] for x, word in zip(mean, [*target, EOS], strict=True)
    ]
    assert found.log_prob == pytest.approx(sum(expected), abs=1e-3)
    (followed,) = loaded.engine.force_decode(loaded.weights, [line], [found.text], 1)
    assert followed.log_probs == pytest.approx(expected, abs=1e-3)
    assert followed.attention == pytest.approx(np.array(each[1][1]), abs=1e-3)


@pytest.mark.slow
def test_an_ensemble_needs_one_vocabulary(swept, tmp_path):
    other = shutil.copytree(swept[0] / "plain/seed-1", tmp_path / "other")
    words = other / "tokenizers/target.json"
    words.write_text(words.read_text().replace("CATS", "COWS"))
    with pytest.raises(jaxmt.InputError, match="differ in their vocabularies"):
        jaxmt.load([swept[0] / "plain/seed-1", other])


@pytest.mark.slow
def test_a_longer_member_outdates_only_what_rests_on_it(swept, tmp_path, monkeypatch):
    folder, (_, config, settings) = shutil.copytree(swept[0], tmp_path / "sweep"), swept
    assert schedule(SweepFolder(folder), make_plan(config, settings, None, "*", {})[0])[1] == []
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", lambda *_: None)
    report = jaxmt.sweep(config, folder, settings | {"train.steps": 160}, only="plain")
    kinds = {row["name"]: [x["kind"] for x in row["warnings"]] for row in report["rows"]}
    assert [name for name in kinds if "outdated" in kinds[name]] == ["plain"]
    assert not any(row["pending"] for row in report["rows"])
    run = RunFolder(folder / "plain/seed-1")
    run.write_result(dataclasses.replace(run.read_result(), steps=160))
    rows = jaxmt.report(folder).data["rows"]
    assert "outdated" in [notice["kind"] for notice in rows[-1]["warnings"]]


@pytest.mark.slow
def test_a_member_that_diverged_is_named(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "sweep")
    RunFolder(folder / "plain/seed-1").write_result(
        TrialResult(status=Status.DIVERGED, reason="x", steps=3)
    )
    both = jaxmt.sweep(swept[1], folder, swept[2])["rows"][-1]
    assert both["failures"] == [
        {"seed": 1, "status": "diverged", "reason": "its member plain diverged"}
    ]


@pytest.mark.slow
def test_members_come_along_and_follow_the_grid(swept):
    assert rows(swept[1], only="replacing") == {"transformer": [], "replacing": ["transformer"]}
    assert rows(swept[1], {"model.dropout": [0.1, 0.3]})["both,dropout=0.3"] == [
        "plain,dropout=0.3",
        "transformer,dropout=0.3",
    ]
    assert list(rows("architectures", {"model.attention.window": ["local_p"]}, "luong")) == [
        "luong,window=local_p"
    ]


@pytest.mark.slow
def test_a_decoding_grid_on_a_finished_row_reuses_it_in_every_later_command(swept, tmp_path):
    folder = SweepFolder(shutil.copytree(swept[0], tmp_path / "sweep"))

    def due(seeds=None, **changes):
        grid = {"decode.max_length_extra": [2]}
        wanted = make_plan(swept[1], swept[2] | changes, seeds, "plain", grid)[0]
        plan, trials = schedule(folder, wanted)
        return plan, [(trial.name, list(trial.reuses)) for trial in trials]

    plan, trials = due()
    assert trials == [("plain,max_length_extra=2/seed-1", ["plain"])]
    folder.write_plan(plan)
    (folder.path / "plain,max_length_extra=2/seed-1").mkdir(parents=True)
    assert ("plain/seed-2", []) in due([2])[1]
    plan, trials = due(**{"train.steps": 160})
    assert ("plain/seed-1", []) in trials
    assert [row.config["train.steps"] for row in plan.rows] == [160, 150, 150, 150, 160]
    with pytest.raises(jaxmt.InputError, match="train.learning_rate was 0.01, now 0.5"):
        due(**{"train.learning_rate": 0.5})


def test_decoding_that_picks_the_checkpoint_is_trained_apart(tmp_path):
    for metric, reuses in ("perplexity", ["default,beam_size=1"]), ("bleu", []):
        wanted = make_plan(
            {"train.best_metric": metric}, {}, None, "*", {"decode.beam_size": [1, 2]}
        )
        assert merge_rows(SweepFolder(tmp_path), wanted[0].rows)[0][1].reuses == reuses


@pytest.mark.parametrize("members", ['reuses="plain")', 'reuses=["plain", "transformer"])', ")"])
@pytest.mark.slow
def test_a_scored_row_cannot_change_its_members(members, swept, tmp_path):
    changed = CONFIG.replace('reuses="transformer")', members)
    (tmp_path / "rows.py").write_text(changed)
    wanted = make_plan(tmp_path / "rows.py", swept[2], None, "*", {})[0]
    with pytest.raises(jaxmt.InputError, match="the row replacing was made from"):
        schedule(SweepFolder(swept[0]), wanted)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('add("x", {}, reuses="absent")', "no earlier row"),
        ('add("x", {"model.dropout": 0}, reuses="plain")', "cannot set model.dropout"),
        ('add("x", {"model.summary": "readout"})', "the row x: model.summary"),
        ('add("x", {"data.min_count": 9}); add("y", {}, reuses=["plain", "x"])', "one corpus"),
    ],
)
def test_impossible_rows_are_refused(row, message, tmp_path):
    (tmp_path / "rows.py").write_text(f"{CONFIG}    {row}")
    with pytest.raises(jaxmt.InputError, match=message):
        rows(tmp_path / "rows.py")


def test_the_cumulative_table_adds_one_thing_a_row():
    plan = make_plan("luong_steps:wmt14", {}, None, "*", {})[0]
    assert [len(row.reuses) for row in plan.rows] == [0] * 6 + [1, 3]
    changed = [
        {key for key, value in row.config.items() if before.config[key] != value}
        for before, row in zip(plan.rows, plan.rows[1:], strict=False)
    ]
    assert changed == [
        {"model.reverse_source"},
        {"model.dropout", "train.epochs", "train.decay_after"},
        {"model.attention.window", "model.attention.score"},
        {"model.input_feeding"},
        {"model.attention.window", "model.attention.score"},
        {"decode.replace_unk"},
        set(),
    ]
