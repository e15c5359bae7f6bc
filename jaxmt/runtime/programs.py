"""A pure function on one device, traced and compiled once for each shape and JAX's settings."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax

from jaxmt.runtime import stored

# For a program with fewer weights than this, compiling takes about as long as all of its calls.
SMALL = 2**20

# XLA's older code generator takes a third less time, and leaves some long loops unvectorised.
# These were compared on JAX 0.10 only.
_QUICKER = {"xla_cpu_use_fusion_emitters": False, "xla_llvm_disable_expensive_passes": True}


def jit(
    function: Callable,
    deterministic: bool = False,
    small: bool = False,
    once: bool = False,
    **options: Any,
) -> Any:
    """`jax.jit`, with less work for a CPU's compiler, since the time goes to library kernels. A
    `small` program gets still less, and least if it is called only `once`. `deterministic` affects
    only a GPU; other devices already are."""
    unoptimised = small and once or jax.config.values.get("jax_disable_most_optimizations")
    quicker = _QUICKER if small and jax.__version_info__ < (0, 11) else {}
    for_compiler = {
        "cpu": {"xla_backend_optimization_level": 0 if unoptimised else 1, **quicker},
        "gpu": {"xla_gpu_deterministic_ops": True} if deterministic else None,
    }
    return jax.jit(function, compiler_options=for_compiler.get(jax.default_backend()), **options)


def is_small(arrays: Any) -> bool:
    return sum(x.size for x in jax.tree.leaves(arrays)) < SMALL


def jax_settings() -> str:
    """Whatever of JAX's own a trace may depend on, in this thread."""
    return str([jax.default_backend(), *sorted(jax.config.values.items())])


def is_debugging() -> bool:
    """Whether the user wants to step through a function, or to be shown where a NaN comes from."""
    values = jax.config.values
    return any(values[f"jax_{name}"] for name in ("disable_jit", "debug_nans", "debug_infs"))


class Program:
    """Like `jit(function)`, but a shape can be compiled ahead, in any thread. With an `identity`,
    a CPU's program is `stored`, so that a later command need not even import its code.

    `then` is applied to the results. The `options` are `jit`'s.
    """

    def __init__(
        self,
        function: Callable,
        deterministic: bool = False,
        identity: Any = None,
        then: Callable[[Any], Any] = lambda results: results,
        **options: Any,
    ) -> None:
        self._function, self._then = function, then
        self._identity = identity if jax.default_backend() == "cpu" else None
        self._options: dict[str, Any] = {"deterministic": deterministic, **options}
        self._shapes: dict[Any, _Shape] = {}

    def __call__(self, *arguments: Any) -> Any:
        if is_debugging():
            return self._then(jit(self._function, **self._options)(*arguments))
        return self._then(self.trace(*arguments)()(*arguments))

    def submit(self, pool: Executor, *arguments: Any) -> Future:
        """The call, with all but its tracing done in the pool."""
        compiled = self.trace(*arguments)
        return pool.submit(lambda: self._then(compiled()(*arguments)))

    def trace(self, *arguments: Any) -> Callable[[], Callable]:
        """Traces under this thread's JAX settings. Returns what compiles the trace, once."""
        leaves, structure = jax.tree.flatten(arguments)
        key = structure, tuple(map(jax.typeof, leaves)), jax_settings()
        if key not in self._shapes:
            function = self._function
            if self._identity is not None and stored.is_wanted():
                export = functools.partial(_exported, function, arguments)
                function = _revived(*stored.kept((self._identity, key), export))
                function.__name__ = getattr(self._function, "__name__", "program")  # for profiles
            options = {"small": is_small(key[1])} | self._options
            self._shapes[key] = _Shape(jit(function, **options).lower(*arguments))
        return self._shapes[key].compile


class _Shape:
    def __init__(self, lowered: Any) -> None:
        self._lowered, self._lock = lowered, threading.Lock()
        self._compiled: Any = None

    def compile(self) -> Callable:
        with self._lock:
            if self._compiled is None:
                self._compiled, self._lowered = self._lowered.compile(), None
        return self._compiled


def _exported(function: Callable, arguments: tuple) -> tuple[bytearray, Any]:
    """As a function of flat arrays, and the structure of its results."""
    leaves, structure = jax.tree.flatten(arguments)
    skeleton = []

    def flat(*leaves: Any) -> list:
        results = function(*jax.tree.unflatten(structure, leaves))
        skeleton.append(jax.tree.map(lambda _: 0, results))
        return jax.tree.leaves(results)

    return jax.export.export(jax.jit(flat))(*leaves).serialize(), skeleton[0]


def _revived(serialized: bytearray, skeleton: Any) -> Callable:
    exported, structure = jax.export.deserialize(serialized), jax.tree.structure(skeleton)

    def program(*arguments: Any) -> Any:
        return jax.tree.unflatten(structure, exported.call(*jax.tree.leaves(arguments)))

    return program
