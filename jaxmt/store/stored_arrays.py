"""An Orbax item's arrays, opened with TensorStore alone. Importing Orbax and JAX takes seconds."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError


@dataclasses.dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], np.ndarray]


def open_arrays(item: Path) -> dict[str, StoredArray]:
    """Open the arrays by dotted name, such as "decoder.combine.kernel", without reading values."""
    import tensorstore

    metadata = files.read_json(item / "_METADATA", "tree_metadata")
    database = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{item}/"}}
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"

    def finish(future: Any) -> Any:
        try:
            return future.result()
        except ValueError as error:
            raise InputError(f"cannot read the checkpoint {item}: {str(error)[:200]}") from error

    def stored(opening: Any) -> StoredArray:
        array = finish(opening)
        return StoredArray(array.shape, array.dtype.name, lambda: finish(array.read()))

    leaves, shared = metadata["tree_metadata"].values(), tensorstore.Context()
    names = (".".join(part["key"] for part in leaf["key_metadata"]) for leaf in leaves)
    places = {name: {"driver": driver, "kvstore": database | {"path": name}} for name in names}
    opening = {k: tensorstore.open(x, read=True, context=shared) for k, x in places.items()}
    return {name: stored(future) for name, future in opening.items()}
