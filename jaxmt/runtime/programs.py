"""Compiling a pure function for one device, once for each shape of its arguments."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax

from jaxmt.runtime import trace_cache

# For a program with fewer weights than this, compiling takes about as long as all of its calls.
SMALL_WEIGHTS = 2**20

# XLA's older code generator takes a third less time, and leaves some long loops unvectorised.
# These were compared on JAX 0.10 only.
_QUICKER_COMPILATION = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}


def jit(
    function: Callable,
    deterministic: bool = False,
    small: bool = False,
    once: bool = False,
    **options: Any,
) -> Any:
    """Return `jax.jit(function, **options)`, with less optimisation on a CPU, where the time goes
    to library kernels anyway.

    On a CPU, a `small` function (one with few weights) is optimised still less, and not at all if
    it is also called only `once`. `deterministic` makes a GPU repeat its results bit for bit, as
    other devices already do.
    """
    unoptimised = (small and once) or jax.config.values.get("jax_disable_most_optimizations")
    quicker = _QUICKER_COMPILATION if small and jax.__version_info__ < (0, 11) else {}
    for_compiler = {
        "cpu": {"xla_backend_optimization_level": 0 if unoptimised else 1, **quicker},
        "gpu": {"xla_gpu_deterministic_ops": True} if deterministic else None,
    }
    return jax.jit(function, compiler_options=for_compiler.get(jax.default_backend()), **options)


def is_small(arrays: Any) -> bool:
    """Return True if these arrays hold so few numbers that compiling a function of them takes about
    as long as all its calls."""
    return sum(x.size for x in jax.tree.leaves(arrays)) < SMALL_WEIGHTS


def jax_settings() -> str:
    """Return all of JAX's settings in this thread as text, since a trace may depend on any of
    them."""
    return str([jax.default_backend(), *sorted(jax.config.values.items())])


def is_debugging() -> bool:
    """Return True if the user has told JAX to run without compiling, or to find where a NaN
    arises."""
    values = jax.config.values
    return any(values[f"jax_{name}"] for name in ("disable_jit", "debug_nans", "debug_infs"))


class Program:
    """A function that is called like `jit(function)`, but can be compiled ahead of time in any
    thread.

    `identity` is a key that covers everything the function depends on. Given one, a CPU keeps the
    trace in the `trace_cache`, so that a later command need not even import the function's code.
    `then` is applied to the results. The `options` go to `jit`.
    """

    def __init__(
        self,
        function: Callable,
        deterministic: bool = False,
        identity: object = None,
        then: Callable[[Any], Any] = lambda results: results,
        **options: Any,
    ) -> None:
        self._function, self._then = function, then
        self._identity = identity if jax.default_backend() == "cpu" else None
        self._options: dict[str, Any] = {"deterministic": deterministic, **options}
        self._traces: dict[Any, _Traced] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Run the function, compiling it first if these shapes are new. Return `then` of its
        results."""
        if is_debugging():
            return self._then(jit(self._function, **self._options)(*arguments))
        return self._then(self.trace(*arguments)()(*arguments))

    def submit(self, pool: Executor, *arguments: Any) -> Future:
        """Trace the call in this thread, then compile and run it in the pool."""
        compiled = self.trace(*arguments)
        return pool.submit(lambda: self._then(compiled()(*arguments)))

    def trace(self, *arguments: Any) -> Callable[[], Callable]:
        """Trace the function for these arguments' shapes, under this thread's JAX settings. Return
        a function that compiles the trace on its first call, and returns the compiled program."""
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, tuple(map(jax.typeof, leaves)), jax_settings()
        if key not in self._traces:
            function = self._function
            if self._identity is not None and trace_cache.is_turned_on():
                export = functools.partial(_serialize, function, arguments)
                function = _deserialize(*trace_cache.load_or_make((self._identity, key), export))
                function.__name__ = getattr(self._function, "__name__", "program")  # for profiles
            options = {"small": is_small(key[1])} | self._options
            self._traces[key] = _Traced(jit(function, **options).lower(*arguments))
        return self._traces[key].compile


class _Traced:
    """A program that has been traced for one shape. The first thread that needs it compiles it."""

    def __init__(self, lowered: jax.stages.Lowered) -> None:
        self._lowered: jax.stages.Lowered | None = lowered
        self._compiled: Callable | None = None
        self._lock = threading.Lock()

    def compile(self) -> Callable:
        """Return the compiled function. Only the first call compiles, and other threads wait for
        it."""
        with self._lock:
            if self._lowered is not None:
                self._compiled, self._lowered = self._lowered.compile(), None
        assert self._compiled is not None
        return self._compiled


def _serialize(function: Callable, arguments: tuple) -> tuple[bytearray, Any]:
    """Trace `function` on these arguments with `jax.export`, and return the bytes and a skeleton.

    The exported function takes and returns flat lists of arrays. The skeleton is a tree of zeros
    with the structure of the original results.
    """
    leaves, structure = jax.tree.flatten(arguments)
    skeleton = []

    def flat(*leaves: Any) -> list:
        results = function(*jax.tree.unflatten(structure, leaves))
        skeleton.append(jax.tree.map(lambda _: 0, results))
        return jax.tree.leaves(results)

    return jax.export.export(jax.jit(flat))(*leaves).serialize(), skeleton[0]


def _deserialize(serialized: bytearray, skeleton: Any) -> Callable:
    """Rebuild a function from its `jax.export` bytes. Its results get the tree structure of
    `skeleton`."""
    exported, structure = jax.export.deserialize(serialized), jax.tree.structure(skeleton)

    def program(*arguments: Any) -> Any:
        return jax.tree.unflatten(structure, exported.call(*jax.tree.leaves(arguments)))

    return program
