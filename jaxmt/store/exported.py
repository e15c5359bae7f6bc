"""An exported folder's single set of weights, read through the interface of `Checkpoints`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store import checksums
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.stored_arrays import StoredArray

WEIGHTS = "weights.safetensors"
RECORD = "export.json"


def write(folder: Path, weights: Mapping[str, np.ndarray], record: Mapping[str, Any]) -> None:
    """Write an export. The folder must be empty, so that the checksums cover only these files."""
    from safetensors.numpy import save

    files.write_bytes(folder / WEIGHTS, save(dict(weights)))
    files.write_json(folder / RECORD, record)
    checksums.seal(folder)


class Exported(Checkpoints):
    """A single checkpoint, numbered with the last of the steps that were averaged."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / WEIGHTS)

    def record(self) -> dict[str, Any]:
        return files.read_json(self.path.with_name(RECORD), "steps")

    def steps(self) -> list[int]:
        return [max(self.record()["steps"])]

    def _best_first(self, steps: list[int]) -> list[int]:
        return steps

    def damage(self, step: int, within: str = "") -> str:
        return checksums.damage(self.path.parent, within)

    def weights(self, step: int) -> dict[str, StoredArray]:
        from safetensors import SafetensorError, safe_open

        try:
            opened = safe_open(self.path, "numpy")
        except (SafetensorError, OSError) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

        def stored(name: str) -> StoredArray:
            part = opened.get_slice(name)
            shape = tuple(part.get_shape())
            return StoredArray(shape, part[:1].dtype.name, lambda: opened.get_tensor(name))

        return {name: stored(name) for name in sorted(opened.keys())}

    def _weights_path(self, step: int) -> Path:
        return self.path
