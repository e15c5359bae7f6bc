import argparse
import re
from pathlib import Path

import pytest

import jaxmt
from jaxmt.cli.main import build_parser, parse
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import convert
from jaxmt.config.settings import PATHS
from jaxmt.data.corpora import downloads
from jaxmt.runtime import digests, files
from jaxmt.store.mirror.remote import Remote
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps.plan import make_plan

# Flags that take text. One that names a file needs `type=Path`, unless it is expanded further on.
WORDS = {"only", "checkpoint", "checkpoints", "diff_checkpoint", "prompt", "language", "nearest"}
WORDS |= {"seeds", "baseline", "evaluation", "name", "coordinator"}
WORDS |= {
    "tune",
    "rows",
    "old",
    "new",
    "row",
    "columns",
    "to",
    "target_language",
    "source_language",
}
EXPANDED_LATER = {"config", "mirror", "grid", "test", "metric", "where"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "home", "work":
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    yield tmp_path / "home"
    assert not list((tmp_path / "work").iterdir())


def commands(parser):
    if parser.get_default("command"):
        yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from commands(inner)


def words_for(action):
    value = "~/x" if action.type is Path else next(iter(action.choices or ["1"]))
    return f"{action.option_strings[0]}={value}" if action.option_strings else value


@pytest.mark.parametrize(
    "parser", list(commands(build_parser())), ids=lambda x: x.get_default("command")
)
def test_every_path_of_every_command_may_start_at_home(parser, home):
    needed = [words_for(x) for x in parser._actions if x.required]
    for action in parser._actions:
        if action.type is Path:
            words = needed if action.required else [*needed, words_for(action)]
            parsed = parse([*parser.get_default("command").split(), *words])
            assert getattr(parsed, action.dest) in (home / "x", [home / "x"]), action.dest
        elif action.type in (None, str) and action.nargs != 0 and not action.choices:
            assert action.dest in WORDS | EXPANDED_LATER, "a path needs type=Path"


def test_only_a_leading_tilde_of_a_known_user_is_a_home():
    def parsed(text):
        return RunFolder(parse(["sweep", "status", text]).folder).path

    for text in "./~/x", "a/~", "~no-such-user/x":
        assert parsed(text) == RunFolder(text).path == Path.cwd() / text
    assert convert("plugin", "~no-such-user/x") == str(Path.cwd() / "~no-such-user/x")
    assert Remote("~no-such-user/x").path == Path.cwd() / "~no-such-user/x"


def test_folders_mirrors_and_variables(home, monkeypatch):
    assert RunFolder("~/x").path == SweepFolder(Path("~/x")).path == home / "x"
    assert Remote("~/x").path == Remote("file://~/x").path == home / "x"
    monkeypatch.setenv("JAXMT_CACHE_DIR", "~/cache")
    monkeypatch.setenv("JAXMT_DATA_DIR", "~")
    (home / "corpus").write_text("a\n")
    assert files.cache_folder() == home / "cache"
    assert downloads.find_supplied(["corpus"], "") == home / "corpus"
    assert downloads.locate("corpus", "", digests.digest_file(home / "corpus")) == home / "corpus"


def test_configs_plugins_settings_and_grids(home):
    (home / "own.py").write_text("def get_config(size): return {'model.hidden_size': size}\n")
    (home / "a:b.py").touch()
    assert load_experiment("~/own.py:12").config.model.hidden_size == 12
    assert convert("plugin", "~/a:b.py") == f"{home}/a:b.py"
    assert convert("plugin", "~/a.py:~/b.py") == f"{home}/a.py:{home}/b.py"
    for key in PATHS:
        prefix = "news=" * (key == "data.tests")
        assert convert(key, f"{prefix}~/x") == f"{prefix}{home}/x"
    rows = make_plan({}, {}, None, "*", {"data.train": ["~/a", "~/b"]})[0].rows
    assert [row.config["data.train"] for row in rows] == [f"{home}/a", f"{home}/b"]


def test_the_api_looks_at_home(home):
    for call in jaxmt.load, jaxmt.inspect, jaxmt.report, lambda x: jaxmt.export(x, "~/out"):
        with pytest.raises(jaxmt.InputError, match=re.escape(f"{home}/absent")):
            call("~/absent")
    (home / "model.arpa").write_text("nothing\n")
    with pytest.raises(jaxmt.InputError, match=re.escape(f"{home}/model.arpa")) as caught:
        jaxmt.load("~/model.arpa")
    assert "config.json" not in str(caught.value)


@pytest.mark.slow
def test_a_run_is_trained_opened_and_exported_at_home(home, tiny):
    jaxmt.train(tiny, "~/run", {"train.steps": 1, "train.evaluate": False}, mirror="~/copy")
    (home / "words").write_text("cats\tKatzen\n")
    assert jaxmt.export("~/run", "~/export") == jaxmt.load("~/run", dictionary="~/words").step == 1
    jaxmt.inspect("~/run").save_figures("~/figures", ["cats eat"])
    assert {x.name for x in home.iterdir()} >= {"run", "copy", "export", "figures"}
