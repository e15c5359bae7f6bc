import pytest

from jaxmt.cli.main import main
from tests.helpers import TINY, flags, read_json, write_corpus
from tests.sweeps.made_up import ROWS, Executor


class MadeUp:
    """A sweep of two rows, with its own config file and corpus."""

    def __init__(self, folder):
        self.config, self.path, self.executor = folder / "rows.py", folder / "work", Executor()
        self.config.write_text(ROWS)
        self.settings = TINY | write_corpus(folder) | {"train.steps": 100}
        del self.settings["train.learning_rate"], self.settings["decode.beam_size"]

    def command(self, *options):
        given = f"--config={self.config}", f"--workdir={self.path}", *flags(self.settings)
        return ["sweep", "run", *given, *options]

    def run(self, *options):
        """The names of the trials that it ran."""
        self.executor.ran.clear()
        assert main(self.command(*options)) == 0
        return list(self.executor.ran)

    def report(self, *options):
        assert main(["sweep", "report", str(self.path), *options]) == 0
        return read_json(self.path / "report.json")

    def rows(self):
        return {row["name"]: row for row in self.report()["rows"]}

    def warnings(self, kind):
        return [x["message"] for x in self.report()["warnings"] if x["kind"] == kind]


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    sweep = MadeUp(tmp_path)
    monkeypatch.setattr("jaxmt.sweeps.run.run_trials", sweep.executor)
    monkeypatch.setattr("jaxmt.sweeps.resources.find_slots", lambda *_, **__: [])
    return sweep
