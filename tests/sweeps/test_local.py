"""A worker takes one trial after another, and each is as if it had a process of its own."""

import functools
import importlib.metadata
import importlib.util
import os
import warnings

import pytest

import jaxmt
from jaxmt.runtime import signals
from jaxmt.store import metrics_log
from jaxmt.store.run_folder import RunFolder
from jaxmt.sweeps import resources, worker
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.resources import Slot, cpu_slots, find_slots, gpu_slots
from jaxmt.sweeps.trials import HostPlace, Trial
from jaxmt.tasks.settings_checks import merge_and_check
from tests.helpers import flat_weights

# In place of training, a worker does what the trial's name says.
STAND_IN = """
import ctypes, os, signal, sys, time, types

def perform(trials):
    (trial,) = trials
    print("python", trial.name)
    ctypes.CDLL(None).printf(b"native %s\\n", trial.name.encode())
    os.write(2, f"error {trial.name}\\n".encode())
    (trial.run.path / "pid").write_text(str(os.getpid()))
    if trial.name == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if trial.name == "raises":
        raise MemoryError("no room")
    while trial.name == "endless":
        time.sleep(0.01)
    (trial.run.path / "result.json").write_text('{"status": "done", "dev": {}}')

sys.modules["jaxmt.sweeps.perform"] = types.SimpleNamespace(perform=perform)
"""


@pytest.fixture
def slot(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STAND_IN)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    return Slot("stand-in", environment=environment)


def trials_named(folder, *names, settings=None):
    return [
        Trial(name, RunFolder(folder / name), merge_and_check(settings or {})) for name in names
    ]


def pid(trial):
    return int((trial.run.path / "pid").read_text())


def is_gone(number):
    try:
        os.kill(number, 0)
    except ProcessLookupError:
        return True
    return False


def test_a_worker_goes_on_until_a_trial_fails_and_each_has_its_own_log(slot, tmp_path):
    trials = a, b, killed, raises, c = trials_named(tmp_path, "a", "b", "killed", "raises", "c")
    run_trials([[trial] for trial in trials], [slot])
    assert pid(a) == pid(b) == pid(killed) != pid(raises) != pid(c)
    assert all(is_gone(pid(trial)) for trial in trials)
    assert "SIGKILL" in killed.run.read_result().reason
    assert raises.run.read_result().status == "failed"
    assert "no room" in raises.run.log_path.read_text()
    for trial in a, b, c:
        assert trial.run.read_result().status == "done"
        expected = [f"{kind} {trial.name}" for kind in ("error", "native", "python")]
        assert sorted(trial.run.log_path.read_text().splitlines()) == expected


def test_cancelling_stops_a_later_trial_and_starts_no_other(slot, tmp_path):
    trials = first, endless, last = trials_named(tmp_path, "first", "endless", "last")
    with pytest.raises(signals.Stopped):
        run_trials([[trial] for trial in trials], [slot], (endless.run.path / "pid").exists)
    assert is_gone(pid(first))
    assert "stopped by SIGTERM" in endless.run.log_path.read_text()
    assert "stopped" not in first.run.log_path.read_text()
    assert endless.run.read_result() is None and not last.run.path.exists()


@pytest.mark.slow
def test_a_trial_with_a_plugin_has_a_process_of_its_own(slot, tmp_path):
    (plugin := tmp_path / "parts.py").write_text("def own(x): return x")
    settings = {"model.attention.score": "plugin:own", "plugin": str(plugin)}
    trials = trials_named(tmp_path, "a") + trials_named(tmp_path, "b", "c", settings=settings)
    run_trials([[trial] for trial in trials], [slot])
    assert len(set(map(pid, trials))) == 3


@pytest.mark.slow
def test_a_trial_after_others_equals_one_in_a_new_process(tiny, tmp_path):
    (config := tmp_path / "rows.py").write_text(
        "def get_config(): return {}\n"
        "def sweep(add):\n"
        "    add('other', {'model.cell': 'gru', 'train.precision': 'float32'})\n"
        "    add('row', {})\n"
    )
    settings = tiny | {"train.steps": 30}
    jaxmt.sweep(config, tmp_path / "after", settings, seeds=[1, 2], jobs=1)
    jaxmt.sweep(config, tmp_path / "alone", settings, seeds=[2], only="row", jobs=1)
    after, alone = (RunFolder(tmp_path / name / "row/seed-2") for name in ("after", "alone"))
    assert flat_weights(after.path).tobytes() == flat_weights(alone.path).tobytes()
    untimed = {"seconds": 0, "sentences_per_second": 0}
    assert after.read_result().to_json() | untimed == alone.read_result().to_json() | untimed
    assert after.read_result().status == "done"


def test_what_was_said_once_is_said_again_in_the_next_trial(monkeypatch):
    said = []
    monkeypatch.setattr(metrics_log.log, "warning", lambda *words: said.append(words))
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # other tests' programs stay
    foreign = functools.cache(str)
    foreign(1)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for index in range(3):
            metrics_log._warn_once("said once")
            warnings.warn("once", stacklevel=1)
            if index == 1:
                worker.clear_caches()
    assert len(said) == sum(str(x.message) == "once" for x in shown) == 2
    assert foreign.cache_info().currsize == 1


def test_hosts_and_shared_gpus_get_a_new_process_for_each_trial(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    assert all(x.keeps_its_process() for x in cpu_slots([0], 1) + gpu_slots(["0"], 1, 1))
    assert not gpu_slots(["0"], 2, 1, share=True)[0].keeps_its_process()
    assert not Slot("host", host=HostPlace("localhost:1", 2, 0)).keeps_its_process()


def test_jax_is_asked_for_devices_unless_it_can_only_have_a_cpu(monkeypatch):
    for name in [x for x in os.environ if x.startswith(("JAX_", "XLA_", "PJRT_", "TPU_"))]:
        monkeypatch.delenv(name)
    installed = set()
    monkeypatch.setattr(importlib.util, "find_spec", installed.__contains__)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: ())
    monkeypatch.setattr(resources, "_probe", lambda _: ("tpu", 4))

    def is_asked(devices=1):
        return "TPU" in find_slots(1, devices)[0].name

    assert not is_asked() and is_asked(devices=2)
    for name in "XLA_FLAGS", "JAX_NUM_CPU_DEVICES", "JAX_PLATFORMS", "TPU_LIBRARY_PATH":
        with monkeypatch.context() as patch:
            patch.setenv(name, "2")
            assert is_asked()
    installed.add("jax_plugins")
    assert is_asked()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert not is_asked()
