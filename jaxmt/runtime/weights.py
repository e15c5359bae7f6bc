"""A model's weights by their dotted names, such as "decoder.combine.kernel".

JAX is imported only on use, since commands that need no JAX import this module too.
"""

from collections.abc import Mapping
from typing import Any


def dotted(path: Any) -> str:
    """Return the dotted name of a leaf, given its path in a JAX tree."""
    import jax

    return jax.tree_util.keystr(path, simple=True, separator=".")


def by_name(tree: Any) -> dict[str, Any]:
    """Return the leaves of a tree of weights, by their dotted names."""
    import jax

    return {dotted(path): x for path, x in jax.tree.leaves_with_path(tree)}


def as_tree(named: Mapping[str, Any], like: Any) -> Any:
    """Return the named arrays as a tree with the structure of `like`. This undoes `by_name`."""
    import jax

    return jax.tree.map_with_path(lambda path, _: named[dotted(path)], like)
