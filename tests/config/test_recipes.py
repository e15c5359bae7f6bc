"""The built-in configs of Transformers, and the recommended recipes."""

import pytest

import jaxmt
from jaxmt.config.active_settings import has_effect
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import flatten
from jaxmt.tasks.settings_checks import merge_and_check


@pytest.mark.parametrize("variant", ["toy", "multi30k"])
def test_each_row_of_the_transformer_table_is_another_model(variant):
    table = load_experiment(f"transformer:{variant}")
    rows = [flatten(merge_and_check(table.config, row.overrides)) for row in table.rows]
    active = {repr([x for x in row.items() if has_effect(x[0], row)]) for row in rows}
    assert len(active) == len(rows) == 16


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["transformer", "wu"])
def test_a_recommended_recipe_trains_on_other_files(variant, tiny, tmp_path):
    files = {key: tiny[key] for key in ("data.train", "data.dev")}
    short = {"steps": 2, "shapes": 1, "batch_tokens": 200, "evaluate": False, "log_every": 1}
    settings = files | {"train": short, "model.num_layers": 1}
    result = jaxmt.train(f"recommended:{variant}", tmp_path, settings)
    assert (result["status"], result["steps"]) == ("done", 2)
