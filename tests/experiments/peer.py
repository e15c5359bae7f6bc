import importlib.util
import os


def has_torch():
    """Return True if torch is installed. Also return True if JAXMT_REQUIRE_TORCH is set, so that
    tests which need torch then fail instead of being skipped."""
    return bool(importlib.util.find_spec("torch") or os.environ.get("JAXMT_REQUIRE_TORCH"))
