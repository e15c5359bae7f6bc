"""The content of manifest.json: the software, devices and inputs with which a run began."""

import dataclasses
import functools
import importlib.metadata
import platform
import subprocess
from collections.abc import Collection, Iterable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Self

import msgspec

from jaxmt.data.splits import SplitRecord
from jaxmt.runtime import trace_cache
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.records import Json, Record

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest(Record):
    """The software, devices and input digests with which a run began. Resuming the run does not
    change them.

    A digest that an earlier release did not record is simply absent.
    """

    format_version: int = migrate.FORMAT_VERSION
    packages: dict[str, str | None] = field(default_factory=dict)  # None if it is not installed
    git_commit: str | None = None
    source_sha256: str | None = None
    trial_id: str | None = None  # the result repeats it, which shows whose result it is

    data: dict[str, SplitRecord] = field(default_factory=dict)  # by the split's name
    # The digests of each split that tokenising changed, as the model reads it.
    tokenized_data: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # digests, by the key in `KEPT_FILES`
    parts: dict[str, str] = field(default_factory=dict)  # digests of plugin code, by "plugin:NAME"
    declared_files: dict[str, str] = field(default_factory=dict)  # digests of the plugins' `FILES`
    options: list[str] | None = None  # the keys of the options that the plugins take
    lower_is_better: bool | None = None  # known only for a plugin's metric
    # The digests of the weights of other runs, by the setting that names each run.
    weights: dict[str, str] = field(default_factory=dict)
    init_from_step: int | None = None
    pretrained_sha256: list[str] | None = None  # for each file of weights
    reuses: list[str] = field(default_factory=list)  # relative paths of the runs it decodes with

    automatic: list[str] = field(default_factory=list)  # the settings that jaxmt chose
    device_count: int | None = None
    devices: str | None = None
    products: str | None = None  # the precision of matrix multiplications

    @classmethod
    def from_stored(cls, content: Json, origin: Path) -> Self:
        """Return the manifest for a manifest.json's `content`, upgrading an older format. `origin`
        names the file in errors."""
        try:
            manifest = cls.from_json(migrate.manifest(content))
        except (msgspec.ValidationError, AttributeError) as error:
            raise InputError(f"{origin} is damaged: {error}") from None
        if "train" not in manifest.data:
            raise InputError(f"{origin} is damaged: it has no record of the training data")
        return manifest

    def with_current_software(self) -> Self:
        """Return a copy that names the versions which this process runs."""
        versions = {name: _version(name) for name in PACKAGES}
        return dataclasses.replace(
            self,
            packages={"python": platform.python_version()} | versions,
            git_commit=_commit(),
            source_sha256=_source(),
        )

    def _always_written(self) -> Collection[str]:
        """Return the fields that are stored even at their defaults. A new run's placeholder
        manifest, which names no devices yet, needs only those about the software."""
        software = "format_version", "packages", "git_commit"
        return (*software, "data", "files", "automatic") if self.devices else software


def different_software(manifests: Sequence[Manifest]) -> list[str]:
    """Return a phrase for each piece of software in which the manifests differ, such as
    "jax (0.10.2, 0.11.2)". Other software never makes two trials different experiments."""

    def phrases(label: str, versions: Iterable[str | None], width: int = 40) -> list[str]:
        distinct = [str(version)[:width] for version in dict.fromkeys(versions)]
        return [f"{label} ({', '.join(distinct)})"] if len(distinct) > 1 else []

    found = phrases("jaxmt's commit", (x.git_commit for x in manifests), width=7)
    if not found and len({x.source_sha256 for x in manifests}) > 1:
        found = ["jaxmt's source"]
    for name in manifests[0].packages if manifests else ():
        if all(name in manifest.packages for manifest in manifests):
            found += phrases(name, (manifest.packages[name] for manifest in manifests))
    return found


_source = functools.cache(trace_cache.checksum_of_code)


@functools.cache
def _version(package: str) -> str | None:
    """Return the package's installed version, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def _commit() -> str | None:
    """Return jaxmt's commit, if it runs from a checkout. The answer is cached, because a later
    commit does not change the code that this process has loaded."""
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
