"""A model's weights by their dotted names, such as "decoder.combine.kernel"."""

from collections.abc import Mapping
from typing import Any


def dotted(path: Any) -> str:
    import jax

    return jax.tree_util.keystr(path, simple=True, separator=".")


def by_name(tree: Any) -> dict[str, Any]:
    import jax

    return {dotted(path): x for path, x in jax.tree.leaves_with_path(tree)}


def as_tree(named: Mapping[str, Any], like: Any) -> Any:
    import jax

    return jax.tree.map_with_path(lambda path, _: named[dotted(path)], like)
