"""Measurements that run inside a JAX process: the machine's description, its peak rate of matrix
multiplication, and the time of attention alone."""

import functools
import importlib.metadata
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from experiments.benchmark.processes import summary
from jaxmt.nn.attention.attention import Attention, Source
from jaxmt.nn.attention.scores import General
from jaxmt.nn.attention.windows import Global, Monotonic, Predictive, Window
from jaxmt.nn.scan.recurrence import scan
from jaxmt.runtime import precision, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import jit
from jaxmt.search.beam import beam_search, over_beam
from jaxmt.text.tokenizers.words import BOS, EOS

RADIUS = 10
STEPS = 50
SEARCH_BATCH = 4  # sentences in one search, which is about `translate`'s batch size for long ones


def machine() -> dict[str, Any]:
    """Return a description of the processor and of the device that JAX uses."""
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "processor": _processor(),
        "cores": os.cpu_count(),
        "architecture": platform.machine(),
        "jax": importlib.metadata.version("jax"),
    }


def accelerator() -> dict[str, Any]:
    """Return the number of devices, and the memory, runtime and abilities of the first one."""
    device = jax.local_devices()[0]
    try:
        has_bfloat16 = bool(precision.matmul_format("bfloat16", device))
    except InputError:
        has_bfloat16 = False
    return {
        "devices": jax.local_device_count(),
        # The memory that JAX allows itself on the first device. It is 0 for a CPU.
        "device_gigabytes": (device.memory_stats() or {}).get("bytes_limit", 0) / 1e9,
        "runtime": " ".join(device.client.platform_version.lower().split()),
        "has_bfloat16": has_bfloat16,
    }


def _processor() -> str:
    """Return the processor's name. On Linux, add its family and model, because a virtual machine
    may give only a vague name."""
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    found = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.MULTILINE))
    if len(found) < 3:
        return platform.processor()
    return f"{found['model name']} (family {found['cpu family']}, model {found['model']})"


def multiply_rate() -> float:
    """Return the highest rate, in float32 FLOP/s, at which XLA or NumPy multiplies large square
    matrices."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    on_host = np.ones((size, size), np.float32)
    on_device, square = jnp.asarray(on_host), jax.jit(lambda x: x @ x)
    calls = {"xla": lambda: square(on_device)}
    if jax.default_backend() == "cpu":
        calls["numpy"] = lambda: on_host @ on_host
    times = (time_in_rounds({name: call}, 15)[name] for name, call in calls.items())
    return 2 * size**3 / min(map(min, times))


def attention(batch: int, size: int, length: int) -> dict[str, Any]:
    """Return the microseconds per decoder step of general attention alone, on random states.

    Each window is timed in three uses: the forward pass, as in scoring; with gradients, as in
    training; and in beam search, including the search's bookkeeping.
    """
    process.set_up()
    rngs = nnx.Rngs(0)
    windows: dict[str, Window] = {
        "global": Global(),
        "local_m": Monotonic(radius=RADIUS),
        "local_p": Predictive(size, radius=RADIUS, gaussian=True, scale_centre=True, rngs=rngs),
    }
    values, keys = (rngs.normal((batch, length, size)) for _ in range(2))
    queries = rngs.normal((STEPS, batch, size))
    score = General(size, size, scale=True, rngs=rngs)

    def attend(window: Window, values: jax.Array, keys: jax.Array, queries: jax.Array) -> Any:
        module, source = Attention(score, window), Source(values, keys, jnp.full(batch, length))

        def step(time: jax.Array, query: jax.Array) -> tuple[jax.Array, jax.Array]:
            return time + 1, module(query, time, source, ())[0]

        return jnp.sum(scan(step, jnp.zeros(batch, jnp.int32), queries, jnp.int32(STEPS))[1] ** 2)

    def search(window: Window, values: jax.Array, keys: jax.Array, queries: jax.Array) -> Any:
        module = Attention(score, window)

        def stepper(source: Source, state: tuple, words: jax.Array) -> tuple:
            context, alignment, _ = module(state[0], state[1], source, ())
            log_probs = jax.nn.log_softmax(context[:, :8]).at[:, EOS].set(-jnp.inf)
            return (jnp.tanh(state[0] + context), state[1] + 1), log_probs, alignment.weights

        return beam_search(
            over_beam(stepper),
            Source(values[:SEARCH_BATCH], keys[:SEARCH_BATCH], jnp.full(SEARCH_BATCH, length)),
            (queries[0, :SEARCH_BATCH], jnp.zeros(SEARCH_BATCH, jnp.int32)),
            jnp.ones((SEARCH_BATCH, length), bool),
            jnp.full(SEARCH_BATCH, STEPS - 1),
            width=STEPS,
            beam_size=5,
            bos=BOS,
            eos=EOS,
        )

    uses = {
        "forward": attend,
        "with_gradients": jax.grad(attend, (1, 2, 3)),
        "beam_search": search,
    }
    result = {}
    for use, function in uses.items():
        compiled = {
            name: jit(functools.partial(function, window)) for name, window in windows.items()
        }
        calls = {name: functools.partial(f, values, keys, queries) for name, f in compiled.items()}
        result[use] = {
            name: summary([1e6 * seconds / STEPS for seconds in times])
            for name, times in time_in_rounds(calls, 5).items()
        }
    return result


def time_in_rounds(calls: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, list[float]]:
    """Make all the calls in turn, `rounds` times over, and return the seconds that each took. One
    more round comes first, to compile, and is left out."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            jax.block_until_ready(call())
            times[name].append(time.perf_counter() - started)
    return {name: seconds[1:] for name, seconds in times.items()}
