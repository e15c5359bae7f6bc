import os
import subprocess
import sys

import pytest

PROGRAM = """
import jax
from jaxmt.runtime.devices import Devices
Devices()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
print(jax.jit(lambda x: 2 * x + 1)(3), any(hits))
"""


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["JAXMT_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"])
def test_a_halved_program_is_quietly_compiled_and_stored_again(variable, tmp_path):
    def run():
        environment = os.environ | {"HOME": str(tmp_path), variable: "~/cache"}
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert "Warning" not in done.stderr
        return done.stdout

    assert run() == "7 False\n"
    (entry,) = (tmp_path / "cache").rglob("*-cache")
    os.truncate(entry, entry.stat().st_size // 2)
    assert [run(), run()] == ["7 False\n", "7 True\n"]
