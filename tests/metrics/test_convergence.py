import gzip
import json
import math
from pathlib import Path

import pytest

import jaxmt
from jaxmt.config.merging import merge
from jaxmt.metrics import convergence
from jaxmt.training.schedules import learning_rate

RESULTS = Path(__file__).parents[2] / "experiments" / "results"
USELESS = {"bleu": 0.0, "chrf": 4.0}


def judge(lines, scores=None, **changes):
    settings = {"train.init_from": "", "model.pretrained": "", "decode.metric": "bleu"}
    return convergence.judge(lines, settings | changes, scores or {})


def log(perplexity, schedule="constant", dev=True, **settings):
    """Twenty epochs of 100 updates. `perplexity` is of the rates' sum so far, in epochs."""
    train = merge(
        {"train": {"schedule": schedule, "epochs": 20, "learning_rate": 1, **settings}}
    ).train
    lines, learned = [], 0
    for step in range(1, 2001):
        learned += (rate := learning_rate(train, step, 100)) / 100
        if step % 30 == 0:
            lines.append(
                {"step": step, "learning_rate": rate, "loss": math.log(perplexity(learned))}
            )
        if step % 100 == 0 and dev:
            lines.append({"step": step, "dev_perplexity": perplexity(learned)})
    return lines


SCHEDULES = [
    {"schedule": "constant"},
    {"schedule": "linear"},
    {"schedule": "halving", "decay_after": 3},
    {"schedule": "inverse_sqrt", "warmup_steps": 200},
]


@pytest.mark.parametrize("dev", [True, False])
@pytest.mark.parametrize("settings", SCHEDULES)
def test_a_curve_that_is_flat_only_for_lack_of_rate_has_not_converged(settings, dev):
    assert judge(log(lambda x: 100 * math.exp(-x / 8), dev=dev, **settings))["converged"] is False
    assert judge(log(lambda x: 5 + 100 * math.exp(-9 * x), dev=dev, **settings))["converged"]


def test_the_gain_is_of_the_last_fifth_at_a_high_rate():
    assert judge(log(lambda x: 100 - x))["gain"] == pytest.approx(1 - 80 / 84)
    assert judge(log(lambda x: 100 - x, "linear"))["gain"] == pytest.approx(1 - 90 / 92)


def test_overfitting_has_converged_and_late_learning_has_not():
    assert judge(log(lambda x: 5 + (x - 4) ** 2)) == {
        "converged": True,
        "gain": 0,
        "did_not_learn": None,
    }
    assert judge(log(lambda x: 9 if x < 14.5 else 5, "linear"))["converged"] is False


def test_too_short_a_log_shows_nothing_and_no_log_needs_no_verdict():
    assert judge([{"step": 9, "learning_rate": 1, "loss": 2}])["converged"] is False
    assert judge([])["converged"] is None


@pytest.mark.parametrize("dev", [True, False])
@pytest.mark.parametrize(
    "curve", [lambda x: 95 - x / 100, lambda x: 95 + x], ids=["flat", "rising"]
)
def test_a_new_model_whose_loss_does_not_fall_did_not_learn(curve, dev):
    verdict = judge(log(curve, dev=dev))
    assert (verdict["converged"], verdict["did_not_learn"]) == (False, "flat_loss")
    (notice,) = convergence.notices(
        convergence.combine_seeds([judge(log(lambda x: 99 / x)), verdict])
    )
    assert "train.learning_rate" in notice.message and "epochs" not in notice.message


@pytest.mark.parametrize("start", ["train.init_from", "model.pretrained"])
def test_a_fine_tuned_model_may_stay_as_it_began_unless_it_is_useless(start):
    lines, tuned = log(lambda x: 4), {start: "parent"}
    for scores in {}, {"bleu": 30, "chrf": 55}, {"bleu": 0, "chrf": 90}:
        assert judge(lines, scores, **tuned)["converged"]
    assert judge(lines, USELESS, **tuned | {"decode.metric": "accuracy"})["converged"]
    assert judge(lines, USELESS, **tuned)["did_not_learn"] == "flat_loss"


def test_useless_outputs_count_only_once_the_curve_is_flat():
    verdict = judge(log(lambda x: 90 + 900 * math.exp(-x * 2)), USELESS)
    assert (verdict["converged"], verdict["did_not_learn"]) == (False, "useless_outputs")
    assert judge(log(lambda x: 900 * math.exp(-x / 8)), USELESS)["did_not_learn"] is None


def test_a_sparse_log_shows_quick_learning_as_a_small_fall():
    def sparse(first, slope=0):
        losses = enumerate([first, *(1.62 - slope * n for n in range(9))], 1)
        return [{"step": 1000 * n, "learning_rate": 1, "loss": loss} for n, loss in losses]

    assert judge(sparse(1.66))["converged"]
    assert judge(sparse(1.624, slope=0.004))["did_not_learn"] == "flat_loss"


@pytest.mark.parametrize("name", ["luong_tuned", "luong_long", "transformer"])
def test_every_stored_run_learned(name):
    rows = json.loads(gzip.decompress((RESULTS / f"{name}.results.json.gz").read_bytes()))["rows"]
    seeds = [seed for row in rows for seed in row["seeds"]]
    assert len(seeds) >= 8
    for seed in seeds:
        result = seed["result"]
        assert judge(seed["metrics"], result["dev"]) == result["convergence"] | {
            "did_not_learn": None
        }


@pytest.mark.slow
@pytest.mark.pages
def test_a_run_that_did_not_learn_says_so_in_its_result_and_every_report(tiny, tmp_path):
    settings = {"train.learning_rate": 1e-6, "train.steps": 200, "train.log_every": 20}
    report = jaxmt.sweep(tiny | settings, tmp_path, seeds=[1])
    result = json.loads((tmp_path / "default/seed-1/result.json").read_bytes())
    assert (
        result["convergence"]["converged"] is report["rows"][0]["convergence"]["converged"] is False
    )
    kinds = [notice["kind"] for notice in result["warnings"]]
    assert "did_not_learn" in kinds and "not_converged" not in kinds
    for suffix in "json", "md", "csv", "tex", "html":
        assert "did not learn" in (tmp_path / f"report.{suffix}").read_text("utf-8")
