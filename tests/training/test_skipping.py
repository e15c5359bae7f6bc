"""Updates whose loss or gradient is not finite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmt
from jaxmt.models.network import Totals
from jaxmt.runtime.programs import jit
from jaxmt.sweeps.perform import perform
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.training.step import DROPOUT, TrainState, make_optimizer, make_step, random_key
from tests.helpers import flat_weights, logged, read_json

SHORT = {"train.steps": 8, "train.log_every": 1, "train.checkpoint_every": 2}


class Scaled:
    """A task whose batch is two factors: of its gradient, and of the loss that it reports."""

    config = merge_and_check({"train": {"skip_non_finite": 1, "weight_decay": 0.1}})

    def trained(self, weights):
        return weights

    def loss(self, weights, batch, key, carry, *_):
        return weights.sum() * batch[0], Totals(10 * batch[1], 10, 2, carry + batch[0])


@pytest.mark.parametrize("batch", [(np.nan, 1), (np.inf, 1), (1, np.nan), (1, 1e3)])
def test_a_skipped_update_keeps_weights_and_optimizer_and_restarts_the_stream(batch):
    update, weights = jit(make_step(Scaled(), lambda sums: sums)), np.ones(2, "f")
    state = TrainState(weights, make_optimizer(Scaled.config).init(weights), np.ones(3, "f"))
    before, metrics = update(state, np.float32([1, 1]), 1, 1, 0.5)
    assert metrics.sound and (before.weights < 1).all() and (before.carry == 2).all()
    after, metrics = update(before, np.float32(batch), 1, 2, 0.5)
    assert not metrics.sound and not after.carry.any()
    jax.tree.map(np.testing.assert_array_equal, after[:2], before[:2])


@pytest.fixture
def poisoned(monkeypatch):
    """Seed 1's updates 3 and 6 have a gradient of NaN."""
    loss = TranslationNetwork.loss

    def poisoned_loss(task, weights, batch, key, *others):
        bad = [key == jax.random.fold_in(random_key(1, DROPOUT), step) for step in (3, 6)]
        value, totals = loss(task, weights, batch, key, *others)
        return value * jnp.where(bad[0] | bad[1], jnp.nan, 1), totals

    monkeypatch.setattr(TranslationNetwork, "loss", poisoned_loss)


@pytest.mark.slow
def test_a_run_skips_up_to_its_allowance_which_a_retry_may_raise(tiny, poisoned, tmp_path):
    def train(name, allowed, **options):
        settings = SHORT | {"train.skip_non_finite": allowed}
        return jaxmt.train(tiny, tmp_path / name, settings, **options)

    result = train("straight", 2)
    assert (result["status"], result["steps"], result["skipped_updates"]) == ("done", 8, 2)
    assert logged(tmp_path / "straight", "skipped_updates") == {3: 1, 6: 2}
    assert list(logged(tmp_path / "straight", "loss")) == [1, 2, 4, 5, 7, 8]

    result = train("raised", 0)
    assert (result["status"], result["steps"], result["skipped_updates"]) == ("diverged", 3, 0)
    result = train("raised", 1, retry=True)
    assert (result["status"], result["steps"], result["skipped_updates"]) == ("diverged", 6, 1)
    assert "after 1 skipped" in result["reason"]
    assert train("raised", 2, retry=True)["skipped_updates"] == 2
    raised, straight = (flat_weights(tmp_path / name) for name in ("raised", "straight"))
    np.testing.assert_allclose(
        raised, straight, atol=1e-5
    )  # with none allowed, it rounds otherwise


@pytest.mark.slow
@pytest.mark.pages
def test_seeds_together_skip_apart_and_the_report_says_so(tiny, poisoned, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxmt.sweeps.run.run_trials", lambda groups, *_: list(map(perform, groups))
    )
    settings = SHORT | {"train.skip_non_finite": 5}
    report = jaxmt.sweep(tiny, tmp_path, settings, seeds=[1, 2], together=2)
    assert report["rows"][0]["skipped_updates"] == [2, 0]
    note = "default, seed 1: skipped updates that were not finite: 2."
    for form in "md", "html":
        assert note in (tmp_path / f"report.{form}").read_text()
    assert "seed 2: skipped" not in (tmp_path / "report.md").read_text()
    assert read_json(tmp_path / "default/seed-1/manifest.json")["products"] == "float32"
    assert "Step" in jaxmt.inspect(tmp_path / "default/seed-1").html()
