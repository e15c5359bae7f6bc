"""The option's refusals, none of which trains or contacts anything."""

import importlib
import json
import traceback

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import jaxmt
from jaxmt.cli.main import main
from jaxmt.runtime import files, hosts
from jaxmt.store.mirror.remote import Remote, Unreachable
from tests.helpers import flags, plain_config
from tests.store.mirror.folders import begin, command, finish, tree


@pytest.fixture(params=["train", "sweep run"])
def line(request, tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return *request.param.split(), plain_config(tmp_path), "--workdir=work", *flags(tiny)


@pytest.mark.parametrize(
    "options, fault",
    [
        (["--mirror="], "a path or one URL"),
        (["--mirror=memory://"], "a path or one URL"),
        (["--mirror=memory:/x"], "a path or one URL"),
        (["--mirror=simplecache::memory://x"], "a path or one URL"),
        (["--mirror=unheard://x"], "knows no unheard://"),
        (["--mirror=work/inside"], "would be lost with"),
        (["--mirror=plain.py/x"], "nothing is trained"),
        (["--mirror=m", "--coordinator=localhost:1", "--processes=2", "--rank=0"], "one host"),
        (["--mirror=m", "--distributed"], "one host"),
    ],
)
def test_a_bad_mirror_is_refused_in_a_line(line, refused, tmp_path, monkeypatch, options, fault):
    monkeypatch.setattr(hosts, "join", lambda *_: pytest.fail("it looked for other hosts"))
    assert fault in refused(*line, *options)
    assert not tree(tmp_path / "work")


@pytest.mark.parametrize("protocol, package, extra", [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs")])
def test_a_missing_backend_is_named(line, refused, monkeypatch, protocol, package, extra):
    def absent(name):
        raise ModuleNotFoundError(name)

    registry = importlib.import_module("fsspec.registry")
    monkeypatch.delitem(registry._registry, protocol, raising=False)
    monkeypatch.setattr(registry, "_import_class", absent)
    message = refused(*line, f"--mirror={protocol}://bucket/x")
    assert package in message and f"extra [{extra}]" in message


@pytest.mark.parametrize("place", ["me:hush@host/x", "me:a/hush@b@host/x", "host/x?token=hush"])
def test_credentials_are_not_shown(tmp_path, monkeypatch, place):
    class Quoting(MemoryFileSystem):
        protocol = "quoting"

        def cat_file(self, path):
            raise PermissionError(f"no access to {path}")

    monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, "quoting", Quoting)
    assert fsspec.get_filesystem_class("quoting") is Quoting
    with pytest.raises(jaxmt.InputError, match=r"quoting://host/x \(PermissionError\)") as caught:
        command(tmp_path, f"quoting://{place}")
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_joined_hosts_and_slurm_are_refused(tiny, tmp_path, monkeypatch):
    with pytest.raises(jaxmt.InputError, match="local executor only"):
        jaxmt.sweep(tiny, tmp_path / "work", executor="slurm", mirror=tmp_path / "mirror")
    monkeypatch.setattr(hosts, "count", lambda: 2)
    for function in jaxmt.train, jaxmt.sweep:
        with pytest.raises(jaxmt.InputError, match="one host"):
            function(tiny, tmp_path / "work", mirror=tmp_path / "mirror")
    assert not list(tmp_path.iterdir())


def test_a_dry_run_asks_the_mirror_and_writes_nothing(tiny, tmp_path, capsys, warnings):
    old, mirror, work = tmp_path / "old", tmp_path / "mirror", tmp_path / "work"
    line = ["sweep", "run", plain_config(tmp_path), f"--workdir={work}", *flags(tiny)]
    line += ["--dry-run", "--json", f"--mirror={mirror}"]
    assert main(line) == 0 and not mirror.exists()
    assert "nothing to restore" in warnings.pop() and not warnings
    assert len(json.loads(capsys.readouterr().out)["trials"]) == 1

    files.write_json(old / "sweep.json", {})
    finish(begin(old / "a/seed-1"))
    begin(old / "a/seed-2")
    command(old, mirror, "plain")
    there = tree(mirror)
    assert main(line) == 0 and "2, of which 1 have ended" in warnings[0]
    assert tree(mirror) == there and not work.exists()


def test_a_client_that_has_failed_is_replaced(monkeypatch):
    clients = []

    class AnonymousAtFirst(MemoryFileSystem):
        def __init__(self, **options):
            super().__init__(**options)
            clients.append(self)

        def cat_file(self, path):
            if self is clients[0]:
                raise PermissionError("anonymous caller")
            return b"content"

    monkeypatch.setattr(fsspec, "url_to_fs", lambda _, **x: (AnonymousAtFirst(**x), "/root"))
    remote = Remote("memory://root")
    with pytest.raises(Unreachable, match="anonymous caller"):
        remote.read("file")
    assert remote.read("file") == remote.read("file") == b"content"
    assert len(clients) == 2
