"""The tracker's settings, and what of a run's settings it may see."""

import importlib.util

import pytest

from jaxmt.runtime import hosts
from jaxmt.tracking.privacy import shareable_settings
from tests.tracking.folders import send


@pytest.mark.parametrize("service", ["wandb", "mlflow"])
@pytest.mark.parametrize("command", ["train", "sweep run", "sweep run --dry-run"])
def test_a_missing_client_is_refused_at_once(command, service, refused, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == service else find(x))
    options = "--config=luong", f"--workdir={tmp_path / 'new'}"
    line = refused(*command.split(), *options, f"--config.tracker.service={service}")
    assert f"pip install 'jaxmt[{service}]'" in line and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ("--grid=tracker.project=a,b", "all rows go to the same tracker"),
        ("--tune=tracker.timeout_seconds=1:9 --budget=2", "cannot be tuned"),
        ("--config.tracker.project=", "a name of 1 to 128 characters"),
        ("--config.tracker.project=a/b --config.tracker.service=wandb", "cannot hold '/'"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message, refused, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: x == "wandb" or find(x))
    line = refused("sweep", "run", "--config=luong", f"--workdir={tmp_path}", *options.split())
    assert message in line


def test_only_the_first_host_sends(run, monkeypatch):
    monkeypatch.setattr("jaxmt.tasks.settings_checks.check_tracker", lambda _: None)
    monkeypatch.setattr("subprocess.Popen", lambda *line, **_: started.append(line))
    started = []
    for rank in 1, 0:
        monkeypatch.setattr(hosts, "rank", lambda rank=rank: rank)
        send(run, "mlflow")
        assert len(started) == 1 - rank


@pytest.mark.parametrize(
    "key, value, shared",
    [
        ("data.train", "/home/me/corpus/train", "train"),
        ("data.tests", "news=/home/me/a:web=/home/me/b", "news=a:web=b"),
        ("model.pretrained", "/home/me/t5", "t5"),
        ("model.pretrained", "google/flan-t5-small", "google/flan-t5-small"),
        ("options.lexicon", "/home/me/my files/words.txt", "words.txt"),
        ("options.files", "x=/home/me/a,y=~/b:/c/d", "x=a,y=b:d"),
        ("options.judge", "https://me:pw@127.0.0.1/v1?key=abc", "https://127.0.0.1/v1"),
        ("options.judge_url", "http://127.0.0.1:80/v1", "http://127.0.0.1:80/v1"),
        ("options.api_key", "abc", "(hidden)"),
        ("options.hub_token", "abc", "(hidden)"),
        ("options.accessToken", "abc", "(hidden)"),
        ("options.links", "../clients/acme/links.txt", "links.txt"),
        ("options.max_tokens", 5, 5),
        ("options.ratio", "1/2", "1/2"),
    ],
)
def test_no_folder_or_credential_is_shared(key, value, shared):
    assert shareable_settings({key: value}) == {key: shared}
