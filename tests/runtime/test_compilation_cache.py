import os
import subprocess
import sys
import zlib

import pytest

from jaxmt.runtime import compilation_cache, files

PROGRAM = """
import jax
from jaxmt.runtime.devices import Devices
Devices()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
print(jax.jit(lambda x: 2 * x + 1)(3), any(hits))
"""


def run(home, **variables):
    """Return the program's result and whether it was a cache hit. Nothing may be warned of."""
    environment = os.environ | {"HOME": str(home), "JAXMT_CACHE_DIR": "~/cache"} | variables
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Warning" not in done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["JAXMT_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"])
def test_a_halved_program_is_quietly_compiled_and_stored_again(variable, tmp_path):
    folder = {variable: "~/cache"}
    assert run(tmp_path, **folder) == "7 False\n"
    (entry,) = (tmp_path / "cache").rglob("*-cache")
    os.truncate(entry, entry.stat().st_size // 2)
    assert [run(tmp_path, **folder), run(tmp_path, **folder)] == ["7 False\n", "7 True\n"]


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    files.write_text(tmp_path / "cache/compiled", "in the way")
    assert run(tmp_path) == "7 False\n"


def test_only_damaged_entries_are_deleted(tmp_path):
    whole = zlib.compress(bytes(range(256)))
    kept = {f"whole-{'0' * 64}-cache": whole, "a-users-cache": b"not compressed"}
    damaged = {f"cut{size}-{'0' * 64}-cache": whole[:size] for size in (0, 1, 100, -1)}
    for name, content in (kept | damaged).items():
        (tmp_path / name).write_bytes(content)
    compilation_cache._delete_damaged_entries(tmp_path)
    assert set(os.listdir(tmp_path)) == {*kept, compilation_cache.LAST_CHECK}
