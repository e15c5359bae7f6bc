"""A record of what produced a run."""

import functools
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

from jaxmt.runs.folders import FORMAT_VERSION

PACKAGES = (
    "jaxmt",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "sacrebleu",
    "sacremoses",
    "sentencepiece",
    "tokenizers",
)


def make_manifest(**facts: Any) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "packages": {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES},
        "git_commit": _commit(),
        **facts,
    }


@functools.cache
def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def _commit() -> str | None:
    """jaxmt's own commit, if it runs from a checkout. A process keeps to the first that it finds,
    as it does to the code that it has loaded."""
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.check_output(
            command, cwd=checkout, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
