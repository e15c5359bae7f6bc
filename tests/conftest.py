import os
import shutil
import tempfile

import pytest

import jaxmt
from tests.helpers import TINY, write_corpus


def pytest_configure(config):
    """One fresh cache for the whole session, shared with xdist's workers and subprocesses."""
    if not hasattr(config, "workerinput"):
        cache = os.environ["JAXMT_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxmt-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    # Accelerators round float32 products by default, and the oracles do not.
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    # The models are tiny, so compiling them is most of the time.
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a very small model on a very small synthetic corpus."""
    return TINY | write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run with enough pairs to learn the tiny corpus's rule. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    schedule = {"steps": 1200, "checkpoint_every": 400, "schedule": "linear", "epochs": 1}
    corpus = write_corpus(tmp_path_factory.mktemp("corpus"), pairs=3000)
    result = jaxmt.train(TINY | corpus, folder, {"train": schedule})
    assert result["status"] == "done"
    return folder
