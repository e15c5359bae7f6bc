"""The dry run's figures, against the paper's equations and against XLA."""

import json

import jax
import numpy as np
import pytest

from jaxmt.cli.main import main
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten
from jaxmt.data.batches import make_batch
from jaxmt.sweeps.plan import make_plan
from jaxmt.tasks.costs import CorpusSize, cost_for_corpus_size
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import task_of
from jaxmt.tasks.translation.network import TranslationNetwork
from jaxmt.text.tokenizers.words import WordTokenizer
from jaxmt.training import schedules
from jaxmt.training.step import TrainState, make_optimizer, make_step


def test_wmt14_is_the_papers_recipe():
    config = merge_and_check(load_experiment("luong:wmt14").config)
    recipe = {
        "data.tokenize": "moses",
        "data.max_length": 50,
        "model.init": "uniform",
        "model.init_range": 0.1,
        "model.dropout": 0.2,
        "model.reverse_source": True,
        "model.attention.scale": False,
        "model.attention.radius": 10,
        "train.optimizer": "sgd",
        "train.normalize": "sentences",
        "train.clip_norm": 5,
        "decode.bleu_tokenize": "none",
    }
    assert {key: flatten(config)[key] for key in recipe} == recipe
    assert schedules.total_steps(config.train, 1) == 12
    rates = [schedules.learning_rate(config.train, epoch, 1) for epoch in range(1, 13)]
    assert rates == [1] * 8 + [1 / 2, 1 / 4, 1 / 8, 1 / 16]


def test_the_papers_table_is_costed_without_fetching_its_corpus(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("jaxmt.data.corpora.tfds._export", lambda *_: pytest.fail("it fetched"))
    options = "--config=luong:wmt14", f"--workdir={tmp_path}/sweep", "--dry-run", "--json"
    assert main(["sweep", "run", *options]) == 0
    output = capsys.readouterr()
    trials = {trial["trial"]: trial for trial in json.loads(output.out)["trials"]}
    assert len(trials) == 24 and "its size assumed" in output.err

    size, words, source, target = 1000, 50_004, 116 / 4.5, 110 / 4.5 + 1
    stack, feed, combine = 4 * 2 * size * 4 * size, size * 4 * size, 2 * size * size
    matrices = 2 * stack + feed + combine + size * size + 3 * words * size
    general = trials["global-general/seed-1"]
    assert general["parameters"] == matrices + 8 * 4 * size + words
    per_target = stack + feed + combine + words * size + 2 * size * source
    per_pair = 6 * (source * (stack + size * size) + target * per_target)
    assert general["flops"] == pytest.approx(12 * 4.5e6 * per_pair, rel=1e-3)
    assert not list(tmp_path.iterdir())
    for rest in options, options[:2]:
        assert main(["sweep", "run", *rest, "--config.data.test=absent"]) == 2


def test_the_papers_systems_have_their_sizes_and_the_small_ones_are_alike():
    def parameters(variant):
        rows = make_plan(f"architectures:{variant}", {}, None, "*", {})[0].rows
        configs = {row.name: merge_and_check(row.config) for row in rows}
        return {name: task_of(x).model.cost(None)[0].parameters for name, x in configs.items()}

    paper = parameters("paper")
    assert paper["sutskever"] == pytest.approx(384e6, rel=0.005)
    assert paper["transformer"] == pytest.approx(65e6, rel=0.04)
    small = parameters("multi30k").values()
    assert max(small) < 1.1 * min(small)


@pytest.mark.slow
def test_the_memory_is_near_what_xla_plans_for_the_papers_model():
    config = merge_and_check(load_experiment("luong:wmt14").config)
    task = TranslationNetwork(config, (WordTokenizer([""] * 50_000),) * 2)
    optimizer = jax.eval_shape(make_optimizer(config).init, task.weight_shapes)
    batch = make_batch([], [], 128, (50, 51))
    update = jax.jit(make_step(task, lambda x: x), donate_argnums=0)
    lowered = update.lower(TrainState(task.weight_shapes, optimizer), batch, 1, 1, np.float32(1))
    plan = lowered.compile().memory_analysis()
    size = CorpusSize(1, (50_000,) * 2, (25, 25), (50, 50))
    ours = cost_for_corpus_size(config, size, task_of(config).model.network).memory_bytes
    assert ours == pytest.approx(plan.argument_size_in_bytes + plan.temp_size_in_bytes, rel=0.4)
