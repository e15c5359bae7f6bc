"""The Python packages that the check needs.

This module imports nothing that may be missing, so it can run before any other.
"""

import tomllib
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
FOR_THE_CHECK = "psutil", "pytest>=8", "pytest-xdist>=3.5"
# The dependencies of jaxmt that no part imports, each with the name of its module.
UNUSED = {
    "huggingface-hub": "huggingface_hub",
    "importlib-resources": "importlib_resources",
    "jiwer": "jiwer",
    "optuna": "optuna",
    "pyarrow": "pyarrow",
    "rouge-score": "rouge_score",
    "submitit": "submitit",
    "tensorflow-datasets": "tensorflow_datasets",
    "tokenizers": "tokenizers",
}


def requirements() -> list["Requirement"]:
    """Return what the check needs: nearly all of jaxmt's dependencies, and the test runner."""
    from packaging.requirements import Requirement

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    every = map(Requirement, [*project["dependencies"], *FOR_THE_CHECK])
    return [requirement for requirement in every if requirement.name not in UNUSED]


def missing() -> list[str]:
    """Return the names of the needed packages that this Python lacks."""
    if not _version("packaging"):
        return ["packaging"]
    return [needed.name for needed in requirements() if not _version(needed.name)]


def unsupported() -> list[str]:
    """Return each needed package whose installed version jaxmt does not support."""
    return [
        f"{needed.name} {version} (not {needed.specifier})"
        for needed in requirements()
        if (version := _version(needed.name))
        and not needed.specifier.contains(version, prereleases=True)
    ]


def _version(name: str) -> str | None:
    """Return the installed version of a package, or None if it is not installed."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
