# to delete
# ruff: noqa
from typing import Any


def __getattr__(name: str) -> Any:
    import pkgutil

    if name.startswith("__"):
        raise AttributeError(name)
    if name == "parameter_counts":
        return lambda network: network.parameter_counts()
    home = "models.network" if name == "named_shapes" else "tasks.costs"
    return pkgutil.resolve_name(f"jaxmt.{home}:{name}")
