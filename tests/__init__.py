"""JAX reads these as it is imported, so they are set before any test's module is."""

import os

# Accelerators round float32 products by default, and the oracles do not.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# The models are tiny, so compiling them is most of the time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
