"""Folders and cache entries on a file system without `flock`, and on one that is slow to see."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxmt.data import cache
from jaxmt.runtime import locks, slurm
from jaxmt.runtime.errors import InputError
from jaxmt.store import folders
from jaxmt.store.folders import exclusive, in_use
from tests.helpers import wait_until
from tests.stand_ins import program, remember_missing_names, without_flock

HOLD = """
import pathlib, socket, sys
from jaxmt.runtime import locks
from tests.stand_ins import without_flock
without_flock()
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
with locks.holding(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""
JOB = {"SLURM_JOB_ID": "7", "SLURM_CLUSTER_NAME": "ours", "SLURMD_NODENAME": "far"}


@pytest.fixture
def flockless(monkeypatch):
    without_flock(monkeypatch.setattr)
    monkeypatch.setattr(folders, "LOCK_SECONDS", 0)


@contextlib.contextmanager
def holder(lock, host="", **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SLURM")} | variables
    line, pipe = [sys.executable, "-c", HOLD, lock, host], subprocess.PIPE
    with subprocess.Popen(line, env=environment, stdin=pipe, stdout=pipe) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def can_take(folder):
    is_free = not in_use(folder)
    try:
        with exclusive(folder):
            assert is_free and in_use(folder)
    except InputError as error:
        assert not is_free and "another jaxmt command" in str(error)
    return is_free


def test_a_suspended_holder_keeps_its_lock_and_a_killed_one_loses_it(flockless, tmp_path):
    with holder(tmp_path / ".lock") as process:
        process.send_signal(signal.SIGSTOP)
        assert not can_take(tmp_path)
    assert can_take(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_a_holder_that_nobody_can_ask_about_is_named_with_the_file_to_delete(flockless, tmp_path):
    with holder(tmp_path / ".lock", "far") as process:
        pass
    with pytest.raises(InputError, match=f"process {process.pid} on far") as refusal:
        exclusive(tmp_path).__enter__()
    os.remove(str(refusal.value).rpartition("delete ")[2])
    assert can_take(tmp_path)


@pytest.mark.parametrize(
    ("squeue", "variables", "is_free"),
    [
        ("echo 77 RUNNING 0", JOB, True),
        ("echo 7 NODE_FAIL 0", JOB, True),
        ("echo 7 RUNNING 1", JOB, True),  # requeued, and at work on another node
        ("echo 7 RUNNING 1", JOB | {"SLURM_RESTART_COUNT": "1"}, False),
        ("echo 7 COMPLETING 1", JOB, False),  # requeued, and still saving
        ("echo 7 SUSPENDED 0", JOB, False),
        ("exit 1", JOB, False),
        ("true", JOB | {"SLURM_CLUSTER_NAME": "theirs"}, False),
        ("true", {"SLURM_JOB_ID": "7", "SLURM_CLUSTER_NAME": "ours"}, False),  # under salloc
    ],
)
def test_a_job_on_another_host_loses_its_lock_only_on_slurms_word(
    flockless, tmp_path, monkeypatch, squeue, variables, is_free
):
    program(tmp_path, "scontrol", "echo 'ClusterName             = ours'")
    program(tmp_path, "squeue", squeue)
    monkeypatch.setenv("PATH", str(tmp_path))
    slurm._cluster.cache_clear()
    slurm._has_ended.cache_clear()
    with holder(tmp_path / ".lock", "far", **variables):
        pass
    assert can_take(tmp_path) == is_free


def test_rivals_never_hold_a_claim_at_once(flockless, tmp_path):
    inside, start = [], threading.Barrier(6)

    def compete(number):
        start.wait()
        with locks.holding(tmp_path / "lock"):
            inside.append(number)
            time.sleep(0.01)
            seen = list(inside)
            inside.remove(number)
        return seen

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compete, range(6))) == [[number] for number in range(6)]


def test_a_cache_entry_is_made_once_its_first_maker_is_killed(flockless, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    (tmp_path / "made").mkdir()
    warnings = []
    monkeypatch.setattr(locks.log, "warning", lambda form, text: warnings.append(text))
    with ThreadPoolExecutor(1) as pool:
        with holder(tmp_path / "made/entry.jaxmt.lock") as process:
            made = pool.submit(
                cache.cached_folder, "entry", lambda folder: (folder / "file").touch()
            )
            wait_until(lambda: warnings or made.done())
            assert not made.done() and f"process {process.pid}" in warnings[0]
        assert (made.result() / "file").exists()


def test_a_lock_shows_what_another_host_wrote_before_it(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    result, entry = tmp_path / "row/seed-1/eval/beam/result.json", tmp_path / "made/entry"
    for path in result, entry:
        path.parent.mkdir(parents=True)
    (made := tmp_path / "elsewhere").mkdir()
    (made / "file").write_text("text")
    cache.seal(entry, made)
    remember_missing_names(tmp_path, monkeypatch.setattr)
    assert not result.exists() and not entry.exists()
    subprocess.run(["mkdir", result], check=True)
    subprocess.run(["mv", made, entry], check=True)
    assert not result.exists() and not entry.exists()

    assert cache.cached_folder("entry", lambda _: pytest.fail("it is made again")) == entry
    with exclusive(tmp_path / "row/seed-1"):
        assert result.exists()


def test_a_bucket_is_refused_with_the_way_to_use_it():
    with pytest.raises(InputError, match="gs://.*--mirror"):
        folders.folder_path("gs://bucket/run")
