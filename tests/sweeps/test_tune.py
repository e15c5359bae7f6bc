"""`--tune`. Most tests have made-up trials, whose best learning rates are known."""

import json
import math
import shutil

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.store.results import TrialResult
from jaxmt.sweeps import tune
from tests.helpers import logged, read_json
from tests.sweeps.made_up import BEST_RATES, ROWS

TUNE = "--tune=train.learning_rate=0.0001:1"


def test_every_row_gets_the_budget_and_its_winner_trains_on_fresh_seeds(made_up):
    ran = made_up.run(TUNE, "--budget=12", "--seeds=1,2")
    report = made_up.report()
    for row, best in zip(report["rows"], BEST_RATES.values(), strict=True):
        name, search = row["name"], row["search"]
        assert sum(x.startswith(f"{name}/search-") for x in ran) == len(search["trials"]) == 12
        scored = [x for x in search["trials"] if x["status"] == "done"]
        assert search["best"] == min(scored, key=lambda x: x["score"])["values"]
        assert abs(math.log10(search["best"]["train.learning_rate"] / best)) < 0.3
        assert "pruned" in {x["status"] for x in search["trials"]} and not search["at_edge"]
        trained = read_json(made_up.path / name / "seed-2" / "config.json")
        assert trained["train"]["learning_rate"] == search["best"]["train.learning_rate"]
        assert read_json(made_up.path / name / "search-1/config.json")["seed"] not in row["seeds"]
    assert report["uncontrolled_settings"] == []
    assert [factor["key"] for factor in report["factors"]] == ["model.attention.window"]
    assert "Each row's search" in (made_up.path / "report.md").read_text()
    assert made_up.run(TUNE, "--budget=12", "--seeds=1,2") == []
    assert made_up.run("--seeds=3") == ["plain/seed-3", "attends/seed-3"]


@pytest.mark.parametrize("survivors", [pytest.param(x, marks=pytest.mark.slow) for x in (1, 7, 13)])
def test_a_search_that_is_killed_ends_as_an_unbroken_one(made_up, survivors):
    made_up.run(TUNE, "--budget=6")
    unbroken = made_up.report()
    shutil.rmtree(made_up.path)

    def kill(_):
        if len(made_up.executor.ran) == survivors:
            raise KeyboardInterrupt

    made_up.executor.ran.clear()
    made_up.executor.before = kill
    assert main(made_up.command(TUNE, "--budget=6")) == 130
    made_up.executor.before = bool
    assert len(made_up.run(TUNE, "--budget=6")) == 14 - survivors
    assert made_up.report() == unbroken


def test_an_optimum_beyond_the_range_is_flagged(made_up):
    made_up.run("--tune=train.learning_rate=0.0001:0.01", "--budget=4")
    (warning,) = made_up.warnings("optimum_at_edge")
    assert warning.startswith("attends: The best train.learning_rate is at the edge")
    for suffix in "md", "csv", "tex":
        assert "at the edge" in (made_up.path / f"report.{suffix}").read_text()


def test_several_keys_and_one_that_a_row_does_not_read(made_up):
    made_up.config.write_text(ROWS + "    add('local', {'model.attention.window': 'local_m'})\n")
    made_up.run(TUNE, "--tune=model.attention.radius=1:9", "--budget=3")
    rows = made_up.rows()
    assert list(rows["plain"]["search"]["best"]) == ["train.learning_rate"]
    radii = [x["values"]["model.attention.radius"] for x in rows["local"]["search"]["trials"]]
    assert sorted(radii) == [2, 5, 8]


def test_rows_that_only_decode_otherwise_share_a_search(made_up):
    ran = made_up.run(TUNE, "--budget=3", "--only=attends", "--grid=decode.beam_size=1,2")
    assert [x for x in ran if "size=2" in x] == ["attends,beam_size=2/seed-1"]
    assert made_up.rows()["attends,beam_size=2"]["reuses"] == ["attends,beam_size=1"]


def test_a_later_decoding_grid_keeps_the_winner_when_it_is_lengthened(made_up):
    made_up.run(TUNE, "--budget=3", "--only=plain")
    grid = "--only=plain", "--grid=decode.beam_size=1"
    made_up.run(*grid)
    ran = made_up.run(*grid, "--config.train.steps=200")
    assert ran == ["plain/seed-1", "plain,beam_size=1/seed-1"]


def test_the_ranges_cannot_change_under_slurms_queued_jobs(made_up, monkeypatch, refused):
    queued = {}

    def submit(_, groups, *rest):
        queued.update({trial.name: None for (trial,) in groups})

    monkeypatch.setattr("jaxmt.sweeps.slurm.check_available", bool)
    monkeypatch.setattr("jaxmt.sweeps.slurm.submit", submit)
    monkeypatch.setattr("jaxmt.sweeps.slurm.Queue.live", lambda *_: dict(queued))
    options = "--budget=5", "--executor=slurm", "--no-wait", "--json"
    made_up.run(TUNE, *options)
    assert list(queued) == [f"{x}/search-{n}" for x in ("plain", "attends") for n in (1, 2, 3)]
    assert "other tuning" in refused(*made_up.command("--tune=train.learning_rate=1:2", *options))


def test_a_search_may_be_shorter_than_the_seeds(made_up):
    made_up.run(TUNE, "--budget=2", "--only=plain", "--config.sweep.search_share=0.25")
    steps = [
        read_json(made_up.path / "plain" / x / "result.json")["steps"]
        for x in ("search-1", "seed-1")
    ]
    assert steps == [25, 100]


def test_a_row_whose_trials_all_diverge_trains_no_seed(made_up):
    ran = made_up.run("--tune=train.learning_rate=100:1000", "--budget=4", "--only=plain")
    assert ran == [f"plain/search-{number}" for number in (1, 2, 3, 4)]
    assert "No search trial reached a dev score" in made_up.warnings("search_failed")[0]


def test_a_crashed_search_trial_is_tried_again_and_holds_only_its_row_up(made_up, monkeypatch):
    def crash(groups, *_):
        for (trial,) in groups:
            if trial.name == "plain/search-2":
                trial.run.write_result(TrialResult.failure("out of memory"))
            else:
                made_up.executor([[trial]])

    with monkeypatch.context() as patch:
        patch.setattr("jaxmt.sweeps.run.run_trials", crash)
        assert main(made_up.command(TUNE, "--budget=3")) == 1
    assert [row["seeds"] for row in made_up.rows().values()] == [[], [1]]
    assert "plain: Search trial 2: out of memory" in made_up.warnings("search_failed")[0]
    stalled = shutil.copytree(made_up.path, made_up.path.with_name("stalled"))
    assert made_up.run() == ["plain/search-2", "plain/seed-1"]
    made_up.path = stalled
    assert main(["sweep", "remove", str(stalled), "plain/search-2"]) == 0
    assert made_up.run() == ["plain/seed-1"]


def test_a_begun_search_cannot_change(made_up, refused):
    made_up.run(TUNE, "--budget=3", "--only=plain")
    assert "began with the budget 3" in refused(*made_up.command(TUNE, "--budget=4"))
    other = "--tune=train.learning_rate=0.1:1"
    assert "0.0001:1.0:log" in refused(*made_up.command(other, "--budget=3"))
    assert "model.dropout was 0.1" in refused(*made_up.command("--config.model.dropout=0.5"))
    assert "is tuned" in refused(*made_up.command("--config.train.learning_rate=0.5"))
    assert made_up.run("--config.train.steps=200", "--only=plain") == ["plain/seed-1"]


def test_untuned_rows_cannot_join_tuned_ones(made_up, refused):
    made_up.run("--only=plain")
    assert "not tuned" in refused(*made_up.command(TUNE, "--budget=3"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([TUNE], "needs --budget"),
        (["--budget=3"], "needs something to tune"),
        (["--tune=train.learning_rate=1", "--budget=3"], "KEY=LOW:HIGH"),
        (["--tune=train.learning_rate=1:0.1", "--budget=3"], "from low to high"),
        (["--tune=train.learning_rat=0.1:1", "--budget=3"], "nearest known one"),
        (["--tune=model.cell=1:2", "--budget=3"], "is not a number"),
        (["--tune=model.output_dropout=0:1", "--budget=3"], "below 1"),
        (["--tune=model.output_dropout=0:0.5:log", "--budget=3"], "above 0"),
        (["--tune=decode.length_penalty=0:1", "--budget=3"], "needs no training"),
        (["--tune=model.attention.radius=1:5", "--budget=3"], "no effect on any row"),
        (["--tune=data.vocab_size=5:50", "--budget=3"], "the smallest vocabulary"),
        (["--tune=model.encoder_size=1:99999999", "--budget=2"], "train.check_memory"),
        ([TUNE, TUNE, "--budget=3"], "only one range"),
        ([TUNE, "--budget=3", "--grid=train.learning_rate=1,2"], "is tuned"),
        ([TUNE, "--budget=3", "--config.train.evaluate=False"], "needs dev scores"),
        ([TUNE, "--budget=3", f"--seeds={tune.SEARCH_SEED}"], "kept for the search"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(made_up, refused, options, message):
    assert message in refused(*made_up.command(*options))
    assert not made_up.executor.ran


def test_the_dry_run_and_the_status_list_the_search(made_up, printed):
    found = json.loads(printed(*made_up.command(TUNE, "--budget=5", "--dry-run", "--json")))
    assert (len(found["trials"]), found["later"]) == (6, 6)
    made_up.run(TUNE, "--budget=3", "--only=plain")
    trials = json.loads(printed("sweep", "status", made_up.path, "--json"))["trials"]
    assert [(x["search"], x["seed"]) for x in trials] == [
        (1, None),
        (2, None),
        (3, None),
        (None, 1),
    ]


def test_pruning_goes_by_the_median_after_a_third_of_the_checkpoints():
    finished = [[9, 8, 7, 6, 5, 4], [9, 6, 5, 4, 3, 2], [9, 9, 9, 9, 9, 9]]
    assert not tune.should_prune(finished, [99])
    assert tune.should_prune(finished, [99, 8.1])
    assert not tune.should_prune(finished, [99, 7.9])
    assert not tune.should_prune([], [99, 99, 99])


@pytest.mark.slow
def test_real_search_trials_stop_early_and_never_see_the_test_set(tiny, tmp_path):
    settings = tiny | {"train.steps": 90, "train.checkpoint_every": 15}
    del settings["train.learning_rate"]
    report = jaxmt.sweep(settings, tmp_path, tune={"train.learning_rate": (1e-4, 30)}, budget=6)
    (row,) = report["rows"]
    pruned = [n for n, x in enumerate(row["search"]["trials"], 1) if x["status"] == "pruned"]
    assert pruned and max(logged(tmp_path / f"default/search-{pruned[0]}", "dev_perplexity")) < 90
    assert {x.stem.partition(".")[0] for x in tmp_path.glob("default/search-*/eval/*")} == {"dev"}
    alone = jaxmt.train(settings | row["search"]["best"], tmp_path / "alone")
    assert alone["test"]["perplexity"] == pytest.approx(row["perplexity"]["mean"], rel=1e-3)
