"""How much memory a run could have at most, regardless of what other processes are using now."""

import contextlib
import json
import math
import os
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmt.runtime.process import has_jax_plugin


class MemoryLimit(NamedTuple):
    """The most memory that a run can have on each of its devices."""

    size: float  # in bytes; infinite if unknown
    description: str = ""  # comes before the size in a message, such as "this machine allows"
    devices: int = 1  # the number on this host, each of which has that much
    hosts: int = 1
    is_host: bool = False  # True for the main memory, False for an accelerator's


UNKNOWN = MemoryLimit(math.inf)


def host_limit(root: Path = Path("/")) -> MemoryLimit:
    """Return the machine's memory and swap, or less if a container, a job or the shell sets a
    limit. `root` is the folder that holds proc/ and sys/."""
    size = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits(root)])
    with contextlib.suppress(OSError):
        swap = re.search(r"SwapTotal: *(\d+) kB", (root / "proc/meminfo").read_text("ascii"))
        size += 1024 * int(swap[1]) if swap else 0
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        size = min(size, addresses)
    return MemoryLimit(size, "this machine allows", is_host=True)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, in cgroups v1 or v2."""
    limit_files = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            if controller in limit_files and ".." not in name:
                (mount, file), group = limit_files[controller], Path(name.lstrip("/"))
                for folder in group, *group.parents:
                    with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                        yield int((root / "sys/fs/cgroup" / mount / folder / file).read_bytes())


def device_limit() -> MemoryLimit:
    """Return the memory of this process's devices. This starts JAX, which takes the
    accelerators."""
    import jax

    first, *others = jax.local_devices()
    if first.platform == "cpu":
        return host_limit()._replace(hosts=jax.process_count())
    size = (first.memory_stats() or {}).get("bytes_limit") or math.inf
    description = f"JAX may use of one {first.platform.upper()}"
    return MemoryLimit(size, description, 1 + len(others), jax.process_count())


def worker_limit() -> MemoryLimit:
    """Return the memory of the devices that a sweep's worker would use, or `UNKNOWN`. JAX is asked
    in a subprocess, so that this process does not take an accelerator that a worker needs."""
    if not _may_have_accelerator():
        return host_limit()
    code = f"import json, {__name__} as m; print(json.dumps(m.device_limit()))"
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    probe = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True)
    if probe.returncode:
        return UNKNOWN
    return MemoryLimit(*json.loads(probe.stdout.splitlines()[-1]))


def _may_have_accelerator() -> bool:
    """Return False if JAX is sure to use only the CPU. This does not import JAX."""
    return os.environ.get("JAX_PLATFORMS") != "cpu" and bool(
        has_jax_plugin() or os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS")
    )
