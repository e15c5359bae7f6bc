"""How much memory a run could have at most. What others are using now is not taken off."""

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


class Room(NamedTuple):
    size: float  # in bytes; infinite if unknown
    owner: str = ""  # for messages
    devices: int = 1  # of this host, each with that much of its own
    hosts: int = 1
    is_host: bool = False  # or an accelerator's


UNKNOWN = Room(math.inf)


def of_host(root: Path = Path("/")) -> Room:
    """The machine's, or less under a container's, a job's or the shell's limit. Swap counts."""
    size = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits(root)])
    with contextlib.suppress(OSError):
        swap = re.search(r"SwapTotal: *(\d+) kB", (root / "proc/meminfo").read_text("ascii"))
        size += 1024 * int(swap[1]) if swap else 0
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        size = min(size, addresses)
    return Room(size, "this machine allows", is_host=True)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of this process's group and those above it, in either version of cgroups."""
    places = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controller, name = line.split(":", 2)
            if controller in places and ".." not in name:
                (mount, file), group = places[controller], Path(name.lstrip("/"))
                for folder in group, *group.parents:
                    with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                        yield int((root / "sys/fs/cgroup" / mount / folder / file).read_bytes())


def of_devices() -> Room:
    """Of those that JAX has, or takes now, in this process."""
    import jax

    first, *others = jax.local_devices()
    if first.platform == "cpu":
        return of_host()._replace(hosts=jax.process_count())
    size = (first.memory_stats() or {}).get("bytes_limit") or math.inf
    owner = f"JAX may use of one {first.platform.upper()}"
    return Room(size, owner, 1 + len(others), jax.process_count())


def of_workers() -> Room:
    """The same, without taking an accelerator that a worker is to have."""
    if not _may_have_accelerator():
        return of_host()
    code = f"import json, {__name__} as m; print(json.dumps(m.of_devices()))"
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    probe = subprocess.run([sys.executable, "-P", "-c", code], env=environment, capture_output=True)
    return UNKNOWN if probe.returncode else Room(*json.loads(probe.stdout.splitlines()[-1]))


def _may_have_accelerator() -> bool:
    return os.environ.get("JAX_PLATFORMS") != "cpu" and bool(
        has_jax_plugin() or os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS")
    )
