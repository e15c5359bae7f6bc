"""What planning does once for a row or a model, against doing it for every trial."""

import pytest

from jaxmt.config.active_settings import effective, has_effect
from jaxmt.config.merging import flatten, merge
from jaxmt.config.settings import SETTINGS
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import dry_run
from jaxmt.sweeps.plan import make_plan
from jaxmt.sweeps.schedule import schedule
from jaxmt.sweeps.trials import Corpora, Trial, make_trials
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import task_of


def plan_of(overrides, only="*", grid=None):
    return make_plan("luong", overrides, [1, 2, 3], only, grid or {})[0]


def make_trial(folder, row, seed, plugin):
    config = merge_and_check(row.config, {"seed": seed, "plugin": plugin})
    return Trial(row.trial_name(seed), folder.run(row, seed), config, reuses=row.reuses)


def test_a_rows_trials_are_those_made_one_by_one(tmp_path):
    folder = SweepFolder(tmp_path)
    for row in plan_of({}).rows:
        expected = [make_trial(folder, row, seed, "parts.py") for seed in row.seeds]
        for ours, theirs in zip(make_trials(folder, row, "parts.py"), expected, strict=True):
            assert ours.config == theirs.config and ours.pack() == theirs.pack()


def test_the_effective_settings_are_those_that_each_have_an_effect():
    plugged = {"options.size": 3}, {"options.size": 3, "model.cell": "plugin:Cell"}
    for settings in *(x.config for x in plan_of({}).rows), *map(flatten, map(merge, plugged)):
        assert effective(settings) == {k: x for k, x in settings.items() if has_effect(k, settings)}


def test_a_later_seeds_folder_is_checked_though_a_new_seed_has_passed(tiny, tmp_path):
    SweepFolder(tmp_path).write_plan(plan_of(tiny, "global-dot"))
    (tmp_path / "global-dot" / "seed-3").mkdir(parents=True)
    (tmp_path / "global-dot" / "seed-3" / "sweep.json").touch()
    with pytest.raises(InputError, match="seed-3 holds a sweep"):
        schedule(SweepFolder(tmp_path), plan_of(tiny, "global-dot"))


def test_rows_that_share_a_cost_get_what_each_would_alone(tiny, tmp_path, monkeypatch):
    grid = {"train.learning_rate": [0.1, 0.2], "train.batch_size": [8, 16], "train.clip_norm": [1]}
    given = {key: value for key, value in tiny.items() if key not in grid}
    arguments = SweepFolder(tmp_path), plan_of(given, "global-[dg]*", grid), False, ""
    shared = dry_run.preview_trials(*arguments)
    monkeypatch.setattr(dry_run, "COSTLESS", ())
    assert len(shared.trials) == 24 and shared == dry_run.preview_trials(*arguments)


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"model.encoder": "transformer", "model.decoder": "transformer"},
        {
            "model.encoder": "none",
            "model.attention.window": "none",
            "data.dev": "",
            "data.test": "",
        },
    ],
)
def test_no_costless_setting_changes_a_cost(tiny, model):
    def other(setting):
        if setting.choices:
            return setting.choices[-1]
        return setting.default + 1 if isinstance(setting.default, int) else 0.25

    if model.get("model.encoder") == "none":
        model = model | {"data.train": tiny["data.train"] + ".en"}
    first, corpora = merge(tiny, model), Corpora()
    second = merge(first, {key: other(SETTINGS[key]) for key in dry_run.COSTLESS})
    assert all(first[key] != second[key] for key in dry_run.COSTLESS)
    costs = [task_of(config).model.cost(corpora.open(config)) for config in (first, second)]
    assert costs[0] == costs[1]
