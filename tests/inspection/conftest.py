import pytest

import jaxmt
from tests.helpers import TINY, write_corpus
from tests.reports.conftest import browser

__all__ = ["browser"]

TRANSFORMER = {"model.decoder": "transformer", "model.embed_size": 32, "model.transformer.heads": 2}
TRANSFORMER |= {"train.learning_rate": 0.004, "train.schedule": "linear", "train.batch_size": 32}


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    """A Transformer of one layer and two heads that has learned the tiny corpus's rule."""
    folder, corpus = (tmp_path_factory.mktemp(name) for name in ("transformer", "corpus"))
    settings = TINY | TRANSFORMER | write_corpus(corpus, 3000) | {"model.encoder": "transformer"}
    jaxmt.train(settings, folder, {"train.epochs": 6, "train.checkpoint_every": 1000})
    return folder


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    folder, corpus = (tmp_path_factory.mktemp(name) for name in ("language", "corpus"))
    files = {key: f"{path}.en" for key, path in write_corpus(corpus).items()}
    settings = TINY | TRANSFORMER | files | {"model.encoder": "none", "train.batch_size": 4}
    jaxmt.train(settings, folder, {"train.steps": 20, "train.window": 12, "decode.probe": False})
    return folder
