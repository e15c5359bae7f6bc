import importlib.util
import os


def has_torch():
    """Where it is required, a test that needs it fails without it."""
    return bool(importlib.util.find_spec("torch") or os.environ.get("JAXMT_REQUIRE_TORCH"))
