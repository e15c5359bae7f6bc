"""Every family's update, scoring and search can be lowered for CUDA and for a TPU.

`jax.export` needs neither device. It finds an operation that a platform has no rule for, and a call
back to the host. It does not compile, so it cannot find what only that platform's compiler refuses.
"""

import functools

import jax
import numpy as np
import pytest

from jaxmt.config.config_files import load_experiment
from jaxmt.runtime.devices import Devices
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.language import engine as language_engine
from jaxmt.tasks.language.engine import SamplingOptions
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.task import open_data, task_of
from jaxmt.training.new_run import set_up, stored_links
from jaxmt.training.step import first_state, make_step

PLATFORMS = "cuda", "tpu"
APPLICATIONS = "algorithms captioning image_to_latex inference parsing question_answering speech"
TABLES = {
    "architectures": None,
    "luong": ("global-location", "local_m-dot", "local_p-general"),
    "vocabulary": ("posunk", "char-lstm", "char-cnn", "hybrid", "hsoftmax-huffman"),
    "lm": None,
    **{f"applications/{name}": None for name in [*APPLICATIONS.split(), "summarization"]},
}
# What only an accelerator's run would ask for.
SETTINGS = {"train.precision": "bfloat16", "train.skip_non_finite": 1, "train.accumulate": 2}
SETTINGS |= {"model.clip_state": 50, "model.clip_state_gradient": 1000, "train.evaluate": False}
CONFIGS = {
    f"{table}/{row.name}": merge_and_check(experiment.config, row.overrides, SETTINGS)
    for table, names in TABLES.items()
    for experiment in [load_experiment(f"{table}:toy")]
    for row in experiment.rows
    if not row.reuses and row.name != "kneser-ney" and (not names or row.name in names)
}
CONFIGS["lm/learned-positions"] = merge_and_check(
    CONFIGS["lm/transformer"], {"model.transformer.positions": "learned"}
)


class Lowering(Devices):
    """It lowers each program in place of running it, and gives back arrays of ones."""

    def __init__(self):
        super().__init__(1)
        self.modules = []

    def lower(self, program, *arguments, static_argnums=()):
        exported = jax.export.export(
            jax.jit(program, static_argnums=static_argnums), platforms=PLATFORMS
        )(*arguments)
        self.modules.append(exported.mlir_module())
        return exported.out_tree.unflatten(np.ones(x.shape, x.dtype) for x in exported.out_avals)

    def compile_rows(self, program, deterministic=False, identity=None, **options):
        return functools.partial(self.lower, program, **options)


@pytest.fixture
def devices(monkeypatch):
    """The parts ask for the backend, and take the same path for any accelerator."""
    lowering = Lowering()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(language_engine, "jit", lowering.compile_rows)
    return lowering


@pytest.mark.slow
@pytest.mark.parametrize("family", CONFIGS)
def test_a_family_lowers_for_cuda_and_tpu(family, devices, tmp_path):
    config, run = CONFIGS[family], RunFolder(tmp_path)
    data = open_data(config)
    set_up(run, config, data, devices="none")
    network = task_of(config).model.network(run.tokenizers())
    engine = task_of(config).evaluator.for_network(network, devices).engine
    task, weights = engine.network, engine.network.weight_shapes
    batch = data.batches(data.encoded(task.tokenizers, stored_links(run, config)), config).share(
        0, range
    )
    state = jax.eval_shape(functools.partial(first_state, task), weights)
    devices.lower(make_step(task, devices.sum), state, batch, 1, 1, 0.1)

    sources, targets = data.lines(np.arange(2))
    if isinstance(engine, language_engine.StreamEngine):
        engine.force_decode(weights, engine.stream(targets))
        engine.sample(
            weights, targets[0], np.ones((2, 3), np.int32), SamplingOptions(1.0, 5, 0.9, 9)
        )
    else:
        sources = getattr(data, "_paths", sources)[:1]
        engine.search(weights, sources, config.decode)
        engine.score_pairs(weights, sources, targets[:1], 2)
    assert len(devices.modules) >= 3
    assert "lhs_precision_type = bf16" in devices.modules[0]
    assert all("stablehlo.dot_general" in module for module in devices.modules)


def test_what_only_a_cpu_can_run_is_found(devices):
    with pytest.raises(NotImplementedError, match="eig"):
        devices.lower(jax.numpy.linalg.eig, np.eye(2, dtype="f"))
    with pytest.raises((NotImplementedError, ValueError), match="callback"):
        devices.lower(lambda x: jax.pure_callback(np.sin, x, x), np.ones(2, "f"))
