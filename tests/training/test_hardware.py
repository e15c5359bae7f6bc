"""What the settings ask of an accelerator. The devices here are stand-ins with its attributes."""

import re
from types import SimpleNamespace

import jax
import pytest

import jaxmt
from jaxmt.runtime import precision
from jaxmt.runtime.devices import Devices
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.engine import Engine
from jaxmt.training import hardware
from jaxmt.training.step import TrainState, make_optimizer, make_step
from tests.nn.models import LOOSE, build


def device(platform, kind, version, **more):
    client = SimpleNamespace(platform_version=version)
    return SimpleNamespace(platform=platform, device_kind=kind, client=client, **more)


CPU = device("cpu", "cpu", "cpu")
V100 = device("gpu", "Tesla V100", "cuda 12090", compute_capability="7.0")
A100 = device("gpu", "NVIDIA A100", "cuda 12090", compute_capability="8.0")
B200 = device("gpu", "NVIDIA B200", "cuda 13000", compute_capability="10.0")
AMD = device("gpu", "MI300X", "rocm 60400", compute_capability="gfx942")
TPU = device("tpu", "TPU v4", "TFRT TPU v4")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (CPU, ["float32", "float32", "float32", "float32"]),
        (V100, ["float32", "float32", None, None]),
        (A100, ["tf32", "float32", "tf32", "bfloat16"]),
        (B200, ["tf32", "float32", "tf32", "bfloat16"]),
        (AMD, ["the device's default", "float32", "tf32", "bfloat16"]),
        (TPU, ["bfloat16", "float32", None, "bfloat16"]),
    ],
)
def test_what_each_precision_means_on_each_device(where, expected):
    for name, used in zip(("auto", "float32", "tf32", "bfloat16"), expected, strict=True):
        with jax.default_matmul_precision(None):
            if used:
                assert precision.matmul_format(name, where) == used
            else:
                with pytest.raises(jaxmt.InputError, match=f"{name} needs.*{where.device_kind}"):
                    precision.matmul_format(name, where)
    with jax.default_matmul_precision("highest"):
        assert precision.matmul_format("auto", where) == "float32"


def test_the_default_leaves_the_choice_to_the_device():
    assert merge_and_check({}).train.precision == "auto"


def precisions(lowered):
    """Return the precisions of the matrix multiplications in a program."""
    products = re.findall(r"stablehlo.dot_general.*", lowered.as_text())
    assert len(products) > 5
    return {(re.search(r"precision = \[(\w+)", line) or [0, "DEFAULT"])[1] for line in products}


@pytest.mark.parametrize(
    ("name", "training", "scoring"),
    [
        ("auto", "DEFAULT", "DEFAULT"),
        ("tf32", "HIGH", "DEFAULT"),
        ("float32", "HIGHEST", "HIGHEST"),
    ],
)
def test_a_named_precision_reaches_every_product(name, training, scoring, monkeypatch):
    monkeypatch.setattr(Devices, "compile_rows", lambda _, program, *__: jax.jit(program))
    task, weights = build({"num_layers": 1}, train={"precision": name})
    state = TrainState(weights, make_optimizer(task.config).init(weights))
    with jax.default_matmul_precision(None):
        update = jax.jit(make_step(task, lambda sums: sums))
        assert precisions(update.lower(state, LOOSE, 1, 1, 1.0)) == {training}
        force = Engine(task, Devices(1)).force_program()
        assert precisions(force.lower(weights, LOOSE)) == {scoring}


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["recurrent", "none"])
def test_a_deterministic_run_asks_for_it_in_its_update_and_scores(
    encoder, tiny, tmp_path, monkeypatch
):
    """A CPU's compiler takes the option too, and would refuse one that XLA does not have."""
    jit, asked = jax.jit, []

    def spy(function, **options):
        if "compiler_options" in options:
            asked.append(
                (getattr(function, "__name__", "first_state"), options["compiler_options"])
            )
        return jit(function, **options)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "jit", spy)
    settings = {"train.deterministic": True, "train.steps": 1, "train.unroll": 1}
    if encoder == "none":
        settings |= {f"data.{x}": tiny[f"data.{x}"] + ".de" for x in ("train", "dev", "test")}
    assert jaxmt.train(tiny | settings, tmp_path, {"model.encoder": encoder})["status"] == "done"
    wanted = {"xla_gpu_deterministic_ops": True}
    assert ("update", wanted) in asked and len(asked) > 4
    # These only draw and copy the first weights.
    others = {name for name, given in asked if given != wanted}
    assert others == {"random_key", "initialise", "first_state"}


def check(monkeypatch, where, count=1, seeds=1, **train):
    monkeypatch.setattr(jax, "default_backend", lambda: where.platform)
    monkeypatch.setattr(jax, "local_devices", lambda: [where] * count)
    hardware.check(merge_and_check({"train": train}).train, SimpleNamespace(count=count), seeds)


def test_several_gpus_are_deterministic_only_by_xlas_flag(monkeypatch):
    check(monkeypatch, A100, deterministic=True)
    check(monkeypatch, TPU, 8, deterministic=True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    with pytest.raises(jaxmt.InputError, match="XLA_FLAGS=--xla_gpu_deterministic_ops=true"):
        check(monkeypatch, A100, 2, deterministic=True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0")
    check(monkeypatch, A100, 2, deterministic=True)


@pytest.mark.parametrize(
    ("where", "seeds", "used"),
    [(A100, 1, True), (A100, 2, False), (AMD, 1, False), (CPU, 1, False)],
)
def test_cudnn_is_used_where_it_can_be_and_else_there_is_a_warning(where, seeds, used, monkeypatch):
    warnings = []
    monkeypatch.setattr(hardware.log, "warning", warnings.append)
    check(monkeypatch, where, seeds=seeds, cudnn_lstm=True)
    assert hardware.uses_cudnn(merge_and_check({"train.cudnn_lstm": True}).train, seeds) == used
    assert len(warnings) == (not used)


def test_a_gpu_without_bfloat16_is_refused_before_the_run_begins(tiny, tmp_path, monkeypatch):
    products = precision.matmul_format
    monkeypatch.setattr(precision, "matmul_format", lambda name, _: products(name, V100))
    with pytest.raises(jaxmt.InputError, match="Ampere.*Tesla V100"):
        jaxmt.train(tiny, tmp_path, {"train.precision": "bfloat16"})
    assert not (tmp_path / "config.json").exists()


def test_a_run_records_the_products_of_each_device_that_it_trained_on(tiny, tmp_path, monkeypatch):
    for steps, used in (1, "tf32"), (2, "bfloat16"):
        monkeypatch.setattr(precision, "matmul_format", lambda *_, used=used: used)
        result = jaxmt.train(tiny, tmp_path, {"train.steps": steps, "train.evaluate": False})
    assert result["products"] == ["bfloat16", "tf32"]
