import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from tests.tracking.servers import Server, Wandb

STORED_SWEEP = Path(__file__).parents[1] / "store/format_1/sweep"


def require(client):
    if not (importlib.util.find_spec(client) or os.environ.get("JAXMT_REQUIRE_TRACKERS")):
        pytest.skip(f"needs the extra {client}")


@pytest.fixture
def stored_sweep(tmp_path):
    """A copy of a finished sweep of format 1."""
    return Path(shutil.copytree(STORED_SWEEP, tmp_path / "table"))


@pytest.fixture
def run(stored_sweep, tmp_path):
    """A finished run outside any sweep."""
    return Path(shutil.copytree(next(stored_sweep.glob("*/seed-*")), tmp_path / "mine"))


@pytest.fixture(autouse=True)
def no_account_and_no_telemetry(monkeypatch):
    for name in [x for x in os.environ if x.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def wandb_server(tmp_path, monkeypatch):
    """The server, whose `content` is what W&B's client has sent."""
    require("wandb")
    content = Wandb()
    with Server(content).running() as server:
        server.content = content
        for name in "BASE_URL", "X_STATS_COREWEAVE_METADATA_BASE_URL":
            monkeypatch.setenv(f"WANDB_{name}", server.url)
        for name in "DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR":
            monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
        monkeypatch.setenv("WANDB_API_KEY", "0123456789" * 4)
        yield server


@pytest.fixture(scope="session")
def mlflow_database(tmp_path_factory):
    require("mlflow")
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture
def mlflow_store(mlflow_database, no_account_and_no_telemetry, monkeypatch):
    """A client of the local store to which runs are sent. The tests share it, so each uses a
    project of its own."""
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_database)
    return mlflow.MlflowClient(mlflow_database)
