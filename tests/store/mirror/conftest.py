import logging

import pytest

from jaxmt.store.mirror import sync


@pytest.fixture
def warnings(monkeypatch):
    """The warnings so far, whether or not a command has set up logging."""
    said = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logger = logging.getLogger("jaxmt.store.mirror")
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logger, "propagate", False)
    return said


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(sync, "POLL_SECONDS", 0.005)
