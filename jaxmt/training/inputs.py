"""Replaced by store/provenance.py."""  # to delete

from collections.abc import Mapping
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, file_checksums
from jaxmt.tasks.training_data import TrainingData

# By a phrase such as "the dev data", something that changes whenever that does.
Inputs = dict[str, Any]

CODE = "the code of "


def current(config: Config, data: TrainingData, is_new: bool) -> Inputs:
    """A run that has begun has taken what it needs of other files, and of its parent."""
    manifest: dict[str, Any] = {"data": data.describe(), "parts": plugins.hashes(config)}
    if is_new:
        manifest["files"] = file_checksums(config)
    if is_new and config.train.init_from:
        manifest["init_from_step"] = RunFolder(config.train.init_from).checkpoints.find("best")
    return recorded(manifest)


def of_tokenized_data(data: TrainingData) -> Inputs:
    """Return the checksums of the splits after tokenising, which identify them just as well."""
    splits = {name: {"sha256": x.tokenized_sha256} for name, x in data.identities().items()}
    return recorded({"data": splits})


def recorded(manifest: Mapping[str, Any]) -> Inputs:
    """Return the inputs that a run began with."""
    found = {f"the {split} data": facts["sha256"] for split, facts in manifest["data"].items()}
    found |= {f"the file of {key}": sha for key, sha in manifest.get("files", {}).items()}
    found |= {CODE + name: sha for name, sha in manifest.get("parts", {}).items()}
    if "init_from_step" in manifest:
        found["the best checkpoint of train.init_from"] = manifest["init_from_step"]
    if "pretrained_sha256" in manifest:
        found["the weights of model.pretrained"] = manifest["pretrained_sha256"]
    return found


def differing(*inputs: Inputs) -> list[str]:
    """Those that two of them have, and not alike."""
    names = dict.fromkeys(name for own in inputs for name in own)
    return [name for name in names if len({str(x[name]) for x in inputs if name in x}) > 1]


def check(config: Config, data: TrainingData, expected: Inputs, is_new: bool) -> None:
    if expected and (changed := differing(expected, current(config, data, is_new))):
        raise InputError(
            f"{' and '.join(changed)} changed after the sweep began; restore that, and give the "
            "same command again"
        )
