"""The real TFDS library, downloading from a server that fails."""

import gzip
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
import urllib3
from tensorflow_datasets.core.download import resource

from jaxmt.data.corpora import fetching, tfds_export
from tests.data import served_set
from tests.data.serving import CONTENT, PIECE, SHA256, serving

NEEDS_TENSORFLOW = 'unpacking it needs TensorFlow: in a clone, pip install ".[tfds]"'
without_tensorflow = pytest.mark.skipif(
    bool(importlib.util.find_spec("tensorflow")), reason="needs TensorFlow to be missing"
)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path / "cache"))
    # No request can leave for a set's real address.
    for scheme in "http", "https":
        monkeypatch.setenv(f"{scheme}_proxy", "none://no-downloads.invalid")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda _: None)
    with serving() as server:
        monkeypatch.setenv("SERVED_URL", server.url)
        yield server


@pytest.fixture
def export(tmp_path):
    """Returns the English text, or the complaint."""

    def run(name="served"):
        out = tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        failed = tfds_export.main(name, str(out), "en", "de")
        assert (out / "train.en").exists() != failed
        return (out / "error.txt").read_text() if failed else (out / "train.en").read_bytes()[:-1]

    return run


@pytest.fixture
def start(tmp_path):
    started = []

    def run(out):
        command = [sys.executable, "-m", served_set.__name__, tmp_path / out]
        started.append(subprocess.Popen(command, cwd=Path(__file__).parents[2]))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def parts(tmp_path):
    return list((tmp_path / "cache").rglob("*.part"))


@without_tensorflow
def test_wmt14_asks_for_tensorflow_before_any_download(server, export, monkeypatch):
    wmt = importlib.import_module("tensorflow_datasets.translate.wmt")
    monkeypatch.setattr(wmt.SubDataset, "get_url", lambda it, _: [f"{server.url}/{it.name}.tgz"])
    assert export("wmt14_translate/de-en") == NEEDS_TENSORFLOW
    assert not server.starts


@without_tensorflow
def test_an_archive_that_only_the_server_names_as_one_gets_the_same_advice(export, monkeypatch):
    downloader = importlib.import_module("tensorflow_datasets.core.download.downloader")
    monkeypatch.setattr(downloader, "_get_filename", lambda _: "file.gz")
    assert export() == NEEDS_TENSORFLOW


@without_tensorflow
def test_an_archive_that_was_unpacked_before_needs_no_tensorflow(
    server, export, tmp_path, monkeypatch
):
    monkeypatch.setenv("SERVED_URL", url := f"{server.url}.gz")
    assert export() == NEEDS_TENSORFLOW
    unpacked = tmp_path / "tfds/downloads/extracted" / f"GZIP.{resource.get_dl_fname(url, SHA256)}"
    unpacked.write_text("unpacked")
    assert export() == b"unpacked"


@pytest.mark.slow
def test_an_archive_that_came_in_pieces_is_unpacked(server, export, monkeypatch):
    pytest.importorskip("tensorflow")
    server.content, server.faults = gzip.compress(CONTENT), ["drop", "drop"]
    monkeypatch.setattr(served_set.Served, "url_infos", {})
    monkeypatch.setenv("SERVED_URL", f"{server.url}.gz")
    assert export() == CONTENT
    assert len(server.starts) == 3 and server.starts.count(0) == 1


def test_a_plain_file_needs_no_tensorflow_and_outlasts_faults(
    server, export, tmp_path, monkeypatch
):
    monkeypatch.setattr(fetching, "SILENCE_SECONDS", 1)
    server.faults = [503, "drop", "stall", 502, "drop"]
    assert export() == CONTENT
    assert server.sent <= len(CONTENT) + 3 * (fetching.BLOCK_BYTES + 1)
    assert not parts(tmp_path)

    # TFDS keeps the download as its own.
    shutil.rmtree(tmp_path / "tfds/served")
    assert export() == CONTENT
    assert len(server.starts) == 6


def test_failures_are_named_and_a_beginning_is_kept(server, export, tmp_path):
    server.faults = [404]
    assert export() == f"cannot download {server.url}: HTTP 404 Not Found"
    server.content = b"wrong"
    assert "is not the published file" in export()
    assert not parts(tmp_path)
    server.content, server.faults = CONTENT, ["drop", *[503] * 8]
    assert "bytes so far are kept" in export()
    assert export() == CONTENT
    assert server.starts[-1] > PIECE // 2


def test_a_folder_of_tfds_s_that_cannot_be_written_is_not_blamed_on_the_cache(export, tmp_path):
    (tmp_path / "tfds").mkdir()
    (tmp_path / "tfds/downloads").write_text("a file")
    complaint = export()
    assert str(tmp_path / "tfds/downloads") in complaint and "JAXMT_CACHE_DIR" not in complaint


@pytest.mark.parametrize("name", ["served", "served:1.0.0"])
def test_a_tfrecord_copy_is_refused_with_a_remedy_that_works(server, export, name, tmp_path):
    assert export() == CONTENT
    copy = Path(tfds.builder("served", data_dir=os.environ["TFDS_DATA_DIR"]).data_dir)
    # Only TensorFlow writes such a copy. TFDS goes by its description.
    description = copy / "dataset_info.json"
    description.write_text(description.read_text().replace("array_record", "tfrecord"))
    complaint = export(name)
    assert f"the copy in {copy} is in the tfrecord format" in complaint
    assert "move that folder away" in complaint and "TFDS_DATA_DIR" in complaint
    copy.rename(tmp_path / "away")
    assert export(name) == CONTENT
    assert server.starts == [0]


@pytest.mark.slow
def test_after_a_kill_two_processes_finish_the_download_once(server, start, tmp_path):
    server.faults = ["stall", "stall"]
    killed = start("killed")
    while not any(part.stat().st_size > PIECE // 2 for part in parts(tmp_path)):
        assert killed.poll() is None
        time.sleep(0.05)
    killed.kill()
    killed.wait()

    both = start("first"), start("second")
    while len(server.starts) < 2:
        assert all(process.poll() is None for process in both)
        time.sleep(0.05)
    with pytest.raises(subprocess.TimeoutExpired):
        both[1].wait(2)
    server.released.set()
    assert [process.wait() for process in both] == [0, 0]
    for out in "first", "second":
        assert (tmp_path / out / "train.en").read_bytes() == CONTENT + b"\n"
    assert len(server.starts) == 2 and server.starts[1] >= PIECE // 2
