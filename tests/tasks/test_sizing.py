import functools
import json
import os
import subprocess
import sys

import jax
import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import merge
from jaxmt.config.settings import DATA_PATHS
from jaxmt.runtime import memory
from jaxmt.runtime.memory import MemoryLimit
from jaxmt.store.provenance import FREE_KEYS
from jaxmt.sweeps import resources
from jaxmt.tasks import sizing
from jaxmt.tasks.costs import Cost, saved_floats
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import network_of, open_data, task_of
from jaxmt.training.step import first_state
from tests.helpers import flags, plain_config

GB = 10**9
LANGUAGE = {"model.encoder": "none", "model.attention.scale": False, "decode.beam_size": 5}
LANGUAGE |= {"train.shapes": 3, "train.dev_beam_size": 1}


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "host_limit", lambda: MemoryLimit(4 * GB, "this machine allows"))
    monkeypatch.setattr(memory, "device_limit", memory.host_limit)
    monkeypatch.setattr(memory, "worker_limit", memory.host_limit)


@pytest.fixture
def options(tiny, tmp_path, small_machine):
    return [plain_config(tmp_path), f"--workdir={tmp_path}/out", *flags(tiny)]


@pytest.mark.parametrize("command", ["train", "sweep run"])
@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("model.hidden_size=10000", "parameters, and this machine allows 4.0 GB. Make"),
        ("model.num_layers=100000", "is over 1,000, and would compile for hours (about"),
        ("model.hidden_size=1e30", "needs terabytes"),
        ("train.batch_size=1e8", "Raise train.accumulate"),
        ("train.accumulate=1e9", "more parts than rows"),
    ],
)
def test_too_much_is_refused_before_anything_starts(
    command, setting, reason, options, refused, tmp_path
):
    line = refused(*command.split(), *options, f"--config.{setting}")
    assert reason in line and "train.check_memory=False" in line
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_the_estimate_and_then_refuses(options, capsys, printed):
    command = ["sweep", "run", *options, "--dry-run", "--json", "--config.model.num_layers=100000"]
    assert main(command) == 2
    out, err = capsys.readouterr()
    (trial,) = json.loads(out)["trials"]
    assert trial["parameters"] == pytest.approx(100_000 * 2 * 4 * 32 * 65, rel=1e-4)
    assert f"would be refused: {trial['refusal']}" in err
    (insisted,) = json.loads(printed(*command, "--config.train.check_memory=False"))["trials"]
    assert insisted == trial | {"refusal": None} and "train.check_memory" in FREE_KEYS


def test_a_slurm_job_is_not_judged_by_the_submitting_host(options):
    command = ["sweep", "run", *options, "--dry-run", "--executor=slurm"]
    command += ["--config.model.hidden_size=10000"]
    asked = {"memory_gb=0": 0, "memory_gb=8": 2, "memory_gb=64": 0}
    assert {x: main([*command, f"--config.slurm.{x}"]) for x in asked} == asked
    on_a_gpu = merge_and_check({"slurm": {"memory_gb": 8, "gpus": 1}}).slurm
    assert resources.room_for("slurm", on_a_gpu) == memory.UNKNOWN


def test_devices_share_the_batch_but_not_the_weights():
    def fits(size, devices=1, hosts=1, seeds=1, **train):
        estimate = Cost(GB // 4, 4 * GB + 16 * GB)
        room = MemoryLimit(size * GB, "", devices, hosts)
        return not sizing.memory_refusal(merge_and_check({"train": train}), estimate, room, seeds)

    assert fits(12) and not fits(11.9) and fits(1, check_memory=False)
    assert fits(6, devices=4) and fits(6, devices=2, hosts=2) and not fits(3.9, devices=1000)
    assert fits(24, seeds=2) and not fits(23, seeds=2)


def test_a_cpu_also_needs_room_for_the_copy_that_a_checkpoint_is_written_from():
    config, estimate = merge_and_check({}), Cost(1_500_000_000, 26 * GB)
    assert not sizing.memory_refusal(config, estimate, MemoryLimit(30 * GB))
    assert not sizing.memory_refusal(config, estimate, MemoryLimit(36 * GB, is_host=True))
    assert "about 36.0 GB" in sizing.memory_refusal(
        config, estimate, MemoryLimit(30 * GB, is_host=True)
    )


@pytest.mark.parametrize(
    "train",
    [
        {},
        {"freeze": "encoder.*:*_embedder.*"},
        {"freeze": "decoder.*", "optimizer": "rmsprop", "average_after": 1.0},
        {"lora.rank": 2},
        {"lora.rank": 2, "freeze": "-*"},
    ],
)
def test_the_state_that_is_counted_is_the_one_that_training_holds(train, tiny):
    model = {"encoder": "transformer", "decoder": "transformer", "attention.scale": False}
    config = merge(merge_and_check(tiny, {"model": model}), {"train": train})
    data = open_data(config)
    network = network_of(config, data.initial_tokenizers(config))
    state = jax.eval_shape(functools.partial(first_state, network), network.weight_shapes)
    held = sum(x.size for x in jax.tree.leaves(state) if x.ndim)
    cost = sizing.estimate_cost(config, data)[0]
    assert saved_floats(config.train, cost.parameters, cost.trained_parameters) == held


def test_freezing_lets_a_model_fit(tiny):
    def check(freeze):
        config = merge_and_check(tiny, {"model.hidden_size": 8000, "train.freeze": freeze})
        sizing.check_model_fits(config, open_data(config), MemoryLimit(6 * GB))

    check("*:-output.*")
    with pytest.raises(jaxmt.InputError, match="training needs"):
        check("output.*")


@pytest.mark.parametrize(
    "settings",
    [
        {"model.num_layers": 7},
        {"model.num_layers": 7, "model.encoder_layers": 7},
        {"model.num_layers": 2, "model.encoder_layers": 7},
        {"model.num_layers": 6, "model.encoder_layers": 7, "model.bridge": "tanh"},
        {"model.num_layers": 7, "model.encoder": "transformer", "model.decoder": "transformer"},
    ],
)
def test_a_deep_models_cost_follows_from_shallow_ones(settings, tiny, monkeypatch):
    config = merge_and_check(
        tiny, {"model.embed_size": 32, "model.attention.scale": False}, settings
    )
    data = open_data(config)
    built = task_of(config).model.cost(data)[0]
    monkeypatch.setattr(sizing, "BUILT_LAYERS", 5)
    assert sizing.estimate_cost(config, data)[0] == pytest.approx(built, rel=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.attention.score": "location", "model.attention.slots": 10**9},
        {"model.cell": "mogrifier", "model.mogrifier.rank": 10**7},
        {"model.encoder": "convolutional", "model.convolution.width": 10**6 + 1},
        {"model.encoder": "transformer", "model.transformer.feedforward_size": 10**8},
        {"model.embedder": "char_lstm", "model.characters.hidden_size": 10**5},
        {"model.embedder": "char_cnn", "model.characters.highways": 10**5},
        {"train.batch_tokens": 10**9},
        LANGUAGE | {"train.window": 10**7},
        LANGUAGE | {"model.decoder": "transformer", "train.window": 20_000},
    ],
)
def test_other_sizes_are_refused_too(settings, tiny):
    if settings.get("model.encoder") == "none":
        tiny = {k: f"{v}.de" if k in DATA_PATHS else v for k, v in tiny.items()}
    config = merge_and_check(tiny, settings)
    with pytest.raises(jaxmt.InputError, match="train.check_memory=False"):
        sizing.check_model_fits(config, open_data(config), MemoryLimit(4 * GB))


def test_a_size_that_nothing_reads_is_no_reason(tiny):
    config = merge_and_check(tiny, {"model.attention.slots": 10**12, "model.grid.extra": 10**6})
    sizing.check_model_fits(config, open_data(config), MemoryLimit(4 * GB))


def test_the_built_in_table_needs_no_closer_look():
    config = merge_and_check(load_experiment("luong").config)
    assert not sizing.might_not_fit(config, open_data(config), 2 * GB)


@pytest.mark.slow
def test_a_sweeps_process_starts_no_device_to_refuse_a_row(tiny, tmp_path):
    code = f"""
import sys, jaxmt, jaxmt.sweeps.run
jaxmt.sweeps.run.run_trials = lambda *_: print("jax" in sys.modules)
jaxmt.sweeps.run.write_report = lambda *a, **k: None
jaxmt.sweep({tiny}, "a")
try:
    jaxmt.sweep({tiny}, "b", grid={{"model.hidden_size": [8, 10**6]}})
except jaxmt.InputError as error:
    print(str(error).partition(":")[0], bool(sys.modules["jax"]._src.xla_bridge._backends))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split()[0::2] == ["False", "False"] and "1000000" in printed


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/", "memory.max"),
        ("4:memory:/docker/abc\n0::/", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_cgroups_limit_counts_with_the_swap(groups, file, tmp_path):
    contents = {"proc/self/cgroup": groups, "proc/meminfo": "SwapTotal:   2 kB"}
    contents |= {f"sys/fs/cgroup/{file}": "1000\n", "sys/fs/cgroup/job/step/memory.max": "max\n"}
    whole = memory.host_limit(tmp_path).size
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.host_limit(tmp_path).size == 3048
    assert whole == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_a_possible_accelerator_is_asked_about_in_another_process(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(memory, "_may_have_accelerator", lambda: True)
    assert memory.worker_limit() == memory.host_limit()
