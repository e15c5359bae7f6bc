import os
import subprocess
import sys
import time

import pytest

from jaxmt.data.cache import cached_folder
from jaxmt.data.corpora import downloads
from jaxmt.runtime import disk_cache, files
from jaxmt.runtime.digests import digest_file
from jaxmt.runtime.errors import InputError

TRACED = "traced/" + "0" * 64
COMPILED = f"compiled/jit_update-{'0' * 64}-cache"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def add(cache):
    def add(name, days):
        """1,000 bytes, last used so long ago."""
        path = cache / name
        file = path / "text" if name.startswith(("made", "corpora", "tfds")) else path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(1000))
        if not name.startswith(("compiled", "traced")):
            disk_cache.lock_of(path).touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
        return path

    return add


@pytest.fixture
def trim(cache, monkeypatch):
    def trim(size):
        monkeypatch.setenv("JAXMT_CACHE_GB", str(size / 1e9))
        if (cache / disk_cache.RECORD).exists():
            os.utime(cache / disk_cache.RECORD, (0, 0))
        disk_cache.trim_if_due()

    return trim


def test_the_least_recently_used_go_first_and_downloads_last(add, trim):
    days = {"made/a": 9, COMPILED: 8, "corpora/a": 7, TRACED: 6, "tokenized/a.txt": 0}
    days |= {"data/ptb/a.txt": 90, "tfds/a": 80, "links/a": 70}
    paths = [add(*each) for each in days.items()]
    for gone in range(len(paths) + 1):
        trim(1000 * (len(paths) - gone) + 500)
        assert [path for path in paths if path.exists()] == paths[gone:]


def test_recent_downloads_and_other_peoples_files_stay(add, trim):
    kept = [add("data/a", 13), add("data/mine", 99), add("compiled/mine", 99)]
    disk_cache.lock_of(kept[1]).unlink()
    trim(1)
    assert all(path.exists() for path in kept)


def test_a_users_files_stay_whatever_they_are_called(cache, trim, add):
    mine = ["data/Pipfile", "data/Pipfile.lock", "made/notes/a", "made/notes.lock", "trimmed.json"]
    mine += ["compiled/web-cache", f"users/{'a' * 32}.txt", "data/a.txt", "data/a.txt.part"]
    for name in mine:
        files.write_text(cache / name, "" if name.endswith(".lock") else "mine")
    for path in cache.rglob("*"):
        os.utime(path, (0, 0))
    before, own = {name: (cache / name).read_text() for name in mine}, add("made/own", 9)
    trim(1)
    assert not own.exists() and {name: (cache / name).read_text() for name in mine} == before


def test_a_users_file_with_a_downloads_name_is_neither_replaced_nor_removed(cache, trim):
    files.write_text(path := cache / "data/ptb/train.txt", "mine")
    with pytest.raises(InputError, match="train.txt is not the published file"):
        downloads.locate("ptb/train.txt", "", "0" * 64)
    assert downloads.locate("ptb/train.txt", "", digest_file(path)) == path
    os.utime(path, (0, 0))
    disk_cache._lease.cache_clear()
    trim(1)
    assert path.read_text() == "mine"


def test_using_an_entry_renews_it_and_keeps_it_until_the_trial_ends(add, trim):
    def use():
        return cached_folder("a", lambda folder: (folder / "text").write_bytes(bytes(1000)))

    os.utime(entry := use(), (0, 0))
    trim(1)
    assert entry.exists()
    other = add("made/b", 1)
    use()
    disk_cache._lease.cache_clear()
    trim(1500)
    assert entry.exists() and not other.exists()
    trim(1)
    assert [x.suffix for x in entry.parent.iterdir()] == [".lock", ".lock"]


def test_another_process_keeps_its_entries_until_it_is_killed(add, trim, cache):
    entry = add("made/a", 9)
    code = "import sys, pathlib; from jaxmt.runtime.disk_cache import claim\n"
    code += "claim(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, entry], **pipes) as process:
        process.stdout.readline()
        trim(1)
        assert entry.exists()
        process.kill()
    trim(1)
    assert not entry.exists() and not list((cache / "users").iterdir())


def test_the_folder_is_not_gone_through_again_soon(add, trim):
    trim(1)
    entry = add(TRACED, 9)
    disk_cache.trim_if_due()
    assert entry.exists()


@pytest.mark.parametrize("text", ["lots", "0", "-1", "nan", "5GB"])
def test_a_bad_limit_is_refused(text, monkeypatch, refused):
    monkeypatch.setenv("JAXMT_CACHE_GB", text)
    line = refused("check", "--config=luong", "--only=global-dot", "--config.train.evaluate=False")
    assert line.startswith("jaxmt: JAXMT_CACHE_GB must be a number") and repr(text) in line
