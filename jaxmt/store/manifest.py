"""A record of what produced a run."""

import functools
import importlib.metadata
import platform
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmt.runtime import stored
from jaxmt.store.migrate import FORMAT_VERSION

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
    return {"format_version": FORMAT_VERSION, **software(), **facts}


def software() -> dict[str, Any]:
    return {
        "packages": {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES},
        "git_commit": _commit(),
        "source_sha256": _source(),
    }


def software_differences(manifests: Sequence[Mapping[str, Any]]) -> list[str]:
    """In words, how the software behind these manifests differs."""

    def named(label: str, values: Iterable[str | None], width: int = 40) -> list[str]:
        found = [str(x)[:width] for x in dict.fromkeys(values)]
        return [f"{label} ({', '.join(found)})"] if found[1:] else []

    sources = {x.get("source_sha256") for x in manifests}
    commits = named("jaxmt's commit", (x.get("git_commit") for x in manifests), 7)
    code = commits or (["jaxmt's source"] if len(sources) > 1 else [])
    packages = [x.get("packages", {}) for x in manifests]
    shared = [name for name in packages[0] if all(name in x for x in packages)] if packages else []
    return code + [x for name in shared for x in named(name, (own[name] for own in packages))]


_source = functools.cache(stored.checksum_of_code)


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
