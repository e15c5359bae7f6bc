import os
import shutil
import tempfile

import pytest

import jaxmt
from jaxmt.cli.main import main
from jaxmt.reports.report import Report
from tests.helpers import TINY, write_corpus


def pytest_configure(config):
    """One fresh cache for the whole session, shared with xdist's workers and subprocesses."""
    if not hasattr(config, "workerinput"):
        cache = os.environ["JAXMT_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxmt-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(autouse=True)
def pages_only_where_they_are_tested(request, monkeypatch):
    """Drawing a report's figures takes seconds."""
    if not request.node.get_closest_marker("pages"):
        monkeypatch.setattr(Report, "_write_page", lambda *_: None)


@pytest.fixture
def refused(capsys):
    """Runs a command that must exit 2 with one line after any warnings, and returns the line."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        out, err = capsys.readouterr()
        (line,) = (x for x in err.splitlines(True) if not x.startswith("Warning: "))
        assert out == ""
        return line

    return run


@pytest.fixture
def printed(capsys):
    """Runs a command that must succeed, and returns its standard output."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 0
        return capsys.readouterr().out

    return run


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
