"""The trackers that `tracker.service` can name, and what each needs in order to work."""

import dataclasses
import importlib.util
import re
from collections.abc import Mapping

from jaxmt.config.schema import TrackerConfig
from jaxmt.runtime.errors import InputError


@dataclasses.dataclass(frozen=True)
class Service:
    """A tracker. Its key in `SERVICES` is also the name of its client's module and of its extra."""

    title: str
    default_variables: Mapping[str, str]  # The user's environment overrides these.
    hidden_variables: tuple[str, ...] = ()  # These would join the entries to another program's.


SERVICES = {
    "wandb": Service(
        "Weights & Biases",
        {"WANDB_ERROR_REPORTING": "false"},
        hidden_variables=("WANDB_SERVICE", "WANDB_SWEEP_ID"),
    ),
    "mlflow": Service(
        "MLflow",
        {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            # The client would otherwise retry a refused connection for minutes before saying so.
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
        },
    ),
}


def check_tracker(tracker: TrackerConfig) -> None:
    """Refuse a tracker whose client is not installed, or a project that it cannot have. The client
    is not imported."""
    service = tracker.service
    if service in SERVICES and not importlib.util.find_spec(service):
        raise InputError(f"tracker.service={service} needs `pip install 'jaxmt[{service}]'`")
    if service == "wandb" and (character := re.search(r"[/\\#?%:]", tracker.project)):
        raise InputError(
            f"tracker.project cannot hold {character[0]!r}, which Weights & Biases does not allow"
        )
