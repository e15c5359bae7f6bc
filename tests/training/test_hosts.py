"""Two real processes joined on loopback, with two devices each, against one process."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import jaxmt
from jaxmt.cli.main import main
from jaxmt.store.run_folder import RunFolder
from tests.helpers import (
    flags,
    flat_weights,
    free_ports,
    logged,
    plain_config,
    started,
    wait_until,
)

# Past the epoch's batch of 3, which leaves the second process nothing but padding.
SETTINGS = {"train.log_every": 1, "train.devices": 0, "train.checkpoint_every": 10**7}


@contextlib.contextmanager
def two_hosts(*arguments, second_only=(), nfs=None):
    """In the folder `nfs`, each is slow to see the other's files."""
    prelude = f"import tests.stand_ins as x; x.remember_missing_names('{nfs}'); " * bool(nfs)
    options = {"cpu_devices": 2, "prelude": prelude}
    meeting = f"--coordinator=127.0.0.1:{free_ports(1)[0]}", "--processes=2"
    with (
        started(*arguments, *meeting, "--rank=0", **options) as first,
        started(*arguments, *meeting, "--rank=1", *second_only, **options) as second,
    ):
        yield first, second


@pytest.mark.slow
def test_they_stop_together_resume_as_a_sweep_and_give_one_processs_run(tiny, tmp_path):
    config, run = plain_config(tmp_path), RunFolder(tmp_path / "sweep/default/seed-1")
    settings = tiny | SETTINGS | {"train.learning_rate": 0.001}
    endless = flags(settings | {"train.steps": 10**7})
    with two_hosts("train", config, f"--workdir={run.path}", *endless, nfs=tmp_path) as processes:
        wait_until(run.metrics, *processes)
        processes[1].send_signal(signal.SIGTERM)
        errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [143, 143], errors
    (step,) = run.checkpoints.steps()
    written = run.checkpoints.path.glob(f"{step}/weights/ocdbt.process_*")
    assert sorted(path.name for path in written) == ["ocdbt.process_0", "ocdbt.process_1"]

    settings["train.steps"] = step + 26
    arguments = "sweep", "run", config, f"--workdir={tmp_path}/sweep", "--json", *flags(settings)
    with two_hosts(*arguments, nfs=tmp_path) as processes:
        outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert f"Resuming from step {step}" in outputs[0][1]
    assert json.loads(outputs[0][0])["rows"][0]["devices"] == ["4 × CPU in 2 processes"]

    alone = jaxmt.train(settings, tmp_path / "alone", {"train.devices": 1})
    assert len(run.metrics()) == len(RunFolder(tmp_path / "alone").metrics())
    for key in "loss", "gradient_norm", "target_tokens", "dev_perplexity":
        assert logged(run.path, key) == pytest.approx(logged(tmp_path / "alone", key), rel=1e-3)
    assert_allclose(flat_weights(run.path), flat_weights(tmp_path / "alone"), atol=2e-3)
    for key in "perplexity", "bleu", "tokens":
        assert run.read_result().test.figure(key) == pytest.approx(alone["test"][key], rel=1e-3)


@pytest.mark.slow
def test_a_new_sweep_runs_on_hosts_that_remember_missing_files(tiny, tmp_path):
    settings = flags(tiny | SETTINGS | {"train.steps": 2, "train.evaluate": False})
    arguments = "sweep", "run", plain_config(tmp_path), f"--workdir={tmp_path}/sweep", *settings
    with two_hosts(*arguments, nfs=tmp_path) as (first, second):
        errors = second.communicate()[1]
        assert second.returncode == 0, errors
        errors = first.communicate()[1]
        assert first.returncode == 0, errors
    assert RunFolder(tmp_path / "sweep/default/seed-1").read_result().status == "done"


def python(code, **variables):
    line, environment = [sys.executable, "-c", code], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(line, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"CUDA_VISIBLE_DEVICES": "5"}, "0"),  # as under --gpus-per-task=1
        ({"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, "2"),
        ({"CUDA_VISIBLE_DEVICES": "4,5", "JAX_LOCAL_DEVICE_IDS": "0,1"}, "0,1"),
    ],
)
def test_under_srun_a_nodes_third_process_takes_a_gpu_that_it_sees(variables, chosen):
    (port,) = map(str, free_ports(1))
    task = {"JOB_ID": "7", "STEP_NODELIST": "127.0.0.1", "NTASKS": "1", "PROCID": "0"}
    given = {f"SLURM_{name}": value for name, value in (task | {"LOCALID": "2"}).items()}
    given |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    code = "import jax, jaxmt.runtime.hosts as hosts; hosts.join(); "
    code += "print(jax.config.values['jax_cuda_visible_devices'])"
    assert python(code, **given, **variables)[-1] == chosen


# Compiles one program before jaxmt knows the devices, as `on_first` does, and one after.
COMPILE = """
import os, jax
from jaxmt.runtime import compilation_cache, hosts
def entries_after(function):
    jax.jit(function)(1.0)
    print(sum(x.endswith("-cache") for x in os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"])))
entries_after(lambda x: x + 1)
hosts.count, jax.default_backend = lambda: {}, lambda: "{}"
compilation_cache.set_up()
entries_after(lambda x: x * 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "platform", "is_cached"), [(2, "gpu", False), (1, "gpu", True), (2, "tpu", True)]
)
def test_the_gpus_of_several_processes_do_without_compiled_programs(
    tmp_path, count, platform, is_cached
):
    before, after = python(
        COMPILE.format(count, platform),
        JAX_COMPILATION_CACHE_DIR=str(tmp_path),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert int(before) > 0 and (int(after) > int(before)) == is_cached


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second_only", "message"),
    [((), "was trained with other settings"), (["--config.seed=2"], "but differ in")],
)
def test_what_one_refuses_ends_both(tiny, trained, tmp_path, second_only, message):
    arguments = "train", plain_config(tmp_path), f"--workdir={trained}", *flags(tiny)
    with two_hosts(*arguments, second_only=second_only) as processes:
        for process in processes:
            assert message in process.communicate()[1]
            assert process.returncode == 2


@pytest.mark.parametrize(
    "options", ["--rank=0", "--coordinator=localhost:1 --processes=2 --rank=2"]
)
def test_incomplete_or_impossible_hosts_are_refused(options, tmp_path, capsys):
    assert main(["train", "--config=luong", f"--workdir={tmp_path}", *options.split()]) == 2
    assert "--rank from 0 to N-1" in capsys.readouterr().err
