"""Dropping what a trial has left in its process, so that the next begins as in a new one."""

import functools
import gc
import sys
import warnings

from jaxmt.runtime import process

# Beginnings of modules' names. Their caches hold a trial's text, or what it has read or warned of.
_CLEARED = ("jaxmt.", "sacrebleu.")
# These caches depend only on the code that the process has loaded.
_KEPT = ("jaxmt.data.synthetic.toy", "jaxmt.store.manifest")
_Cache = type(functools.cache(bool))


def drop() -> None:
    for each in gc.get_objects():
        if type(each) is _Cache:
            module = getattr(each, "__module__", None) or ""
            if module.startswith(_CLEARED) and module not in _KEPT:
                each.cache_clear()
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
    with warnings.catch_warnings():  # which makes Python forget the warnings that it has shown
        gc.collect()
    process.release_memory()
