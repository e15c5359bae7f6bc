import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmt.runtime.devices import Devices
from jaxmt.runtime.programs import Program


def test_a_program_is_traced_again_only_for_another_shape_or_other_settings():
    seen = []
    program = Program(lambda x: seen.append(jax.config.jax_default_matmul_precision) or x)
    for precision, size in ("highest", 1), ("highest", 1), ("bfloat16", 1), ("highest", 2):
        with jax.default_matmul_precision(precision):
            program(np.ones(size))
    assert seen == ["highest", "bfloat16", "highest"]


def test_without_jit_an_update_and_a_search_have_real_numbers():
    seen, devices, x = [], Devices(1), np.ones((256, 256), "f")

    def step(state, batch):
        seen.append(float(batch.sum()))
        return jnp.tensordot(state, batch, (0, 0)), ()

    with jax.disable_jit():
        devices.compile_step(step)(x, x)
        devices.map(devices.compile_rows(step), x, [x])
    assert seen == [x.size] * 2


def test_debugging_nans_names_the_operation():
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="log"):
        Program(lambda x: jnp.log(x) + 1)(-np.ones(1))
