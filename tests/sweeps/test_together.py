"""Which seeds train as one job, if the user does not say."""

import pytest

import jaxmt
from jaxmt.sweeps.resources import cpu_slots, gpu_slots
from tests.sweeps.made_up import no_report


@pytest.mark.parametrize(
    ("gpus", "settings", "options", "sizes"),
    [
        (0, {}, {}, [1] * 6),
        (0, {}, {"together": 2}, [2, 2, 1, 1]),
        (1, {}, {}, [3, 3]),
        (1, {}, {"jobs": 6}, [3, 3]),
        (1, {}, {"seeds": [1, 2, 3, 4, 5]}, [4, 4, 1, 1]),
        (1, {}, {"together": 1}, [1] * 6),
        (3, {}, {}, [2, 2, 1, 1]),
        (8, {}, {}, [1] * 6),
        (1, {"model.hidden_size": 4000, "train.check_memory": False}, {}, [1] * 6),
        (1, {"train.deterministic": True}, {}, [1] * 6),
        (1, {"train.cudnn_lstm": True}, {}, [1] * 6),
    ],
)
def test_a_small_models_seeds_share_a_gpu_unless_another_is_idle(
    made_up, monkeypatch, gpus, settings, options, sizes
):
    def find_slots(most, _, share):
        return gpu_slots(list("01234567"[:gpus]), most, 1, share) if gpus else cpu_slots([0], most)

    def run_trials(groups, *_):
        jobs.extend(groups)
        made_up.executor(groups)

    jobs = []
    monkeypatch.setattr("jaxmt.sweeps.resources.find_slots", find_slots)
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", run_trials)
    monkeypatch.setattr("jaxmt.sweeps.run.write_report", no_report)
    options = {"seeds": [1, 2, 3]} | options
    jaxmt.sweep(made_up.config, made_up.path, made_up.settings | settings, **options)
    assert list(map(len, jobs)) == sizes
    assert all(len({trial.run.path.parent for trial in job}) == 1 for job in jobs)
