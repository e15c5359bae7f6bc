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


def module_of(name: str) -> str:
    """Return the module under which a weight is logged: a block of a Transformer's layer, a
    recurrent layer, or another part of about that size.

    "encoder.layers.0.feed_forward.first.kernel" belongs to "encoder.layers.0.feed_forward", and
    "decoder.feed.kernel" to "decoder.feed".
    """
    parts = name.split(".")[:-1] or [name]
    if len(parts) > 2 and not parts[-1].isdecimal():
        parts.pop()
    return ".".join(parts[:4])


def by_module(tree: Any) -> dict[str, list[Any]]:
    """Return the leaves of a tree of weights, grouped by `module_of`."""
    modules: dict[str, list[Any]] = {}
    for name, leaf in by_name(tree).items():
        modules.setdefault(module_of(name), []).append(leaf)
    return modules
