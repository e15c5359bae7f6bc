"""The real TFDS library, downloading from a server that fails."""

import gzip
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
import urllib3
from tensorflow_datasets.core.download import resource

from jaxmt.data.corpora.tfds import main
from tests.data import served_set
from tests.data.serving import CONTENT, SHA256, serving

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
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda *_: None)
    with serving() as server:
        monkeypatch.setenv("SERVED_URL", server.url)
        yield server


@pytest.fixture
def export(tmp_path):
    """Returns the English text, or the complaint."""

    def run(name="served"):
        out = tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        failed = main(name, str(out), "en", "de")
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


@without_tensorflow
def test_wmt14_asks_for_tensorflow_before_any_download(server, export, monkeypatch):
    wmt = importlib.import_module("tensorflow_datasets.translate.wmt")
    monkeypatch.setattr(wmt.SubDataset, "get_url", lambda it, _: [f"{server.url}/{it.name}.tgz"])
    assert export("wmt14_translate/de-en") == NEEDS_TENSORFLOW
    assert not server.starts


@without_tensorflow
def test_an_archive_that_the_set_does_not_list_gets_the_same_advice(server, export, monkeypatch):
    monkeypatch.setattr(served_set.Served, "url_infos", {})
    monkeypatch.setenv("SERVED_URL", f"{server.url}.gz")
    assert export() == NEEDS_TENSORFLOW


@without_tensorflow
def test_an_archive_that_was_unpacked_before_needs_no_tensorflow(
    server, export, tmp_path, monkeypatch
):
    monkeypatch.setenv("SERVED_URL", url := f"{server.url}.gz")
    assert export() == NEEDS_TENSORFLOW
    unpacked = tmp_path / "tfds/downloads/extracted" / f"GZIP.{resource.get_dl_fname(url, SHA256)}"
    unpacked.parent.mkdir(parents=True)
    unpacked.write_text("unpacked")
    assert export() == b"unpacked"


@pytest.mark.slow
def test_an_archive_is_unpacked(server, export, monkeypatch):
    pytest.importorskip("tensorflow")
    server.content = gzip.compress(CONTENT)
    monkeypatch.setattr(served_set.Served, "url_infos", {})
    monkeypatch.setenv("SERVED_URL", f"{server.url}.gz")
    assert export() == CONTENT


def test_a_plain_file_needs_no_tensorflow_and_is_downloaded_once(server, export, tmp_path):
    server.faults = [503, 502]
    assert export() == CONTENT
    shutil.rmtree(tmp_path / "tfds/served")
    assert export() == CONTENT
    assert len(server.starts) == 3


def test_failures_are_named_and_repeating_the_command_recovers(server, export):
    server.faults = [404]
    complaint = export()
    assert server.url in complaint and "404" in complaint and "downloads/manual" in complaint
    server.faults = ["drop"]
    assert "Repeat the command" in export()
    server.content = b"wrong"
    assert "wrong checksum" in export()
    server.content = CONTENT
    assert export() == CONTENT


def test_a_file_that_the_user_saved_is_not_downloaded(server, export, tmp_path):
    (manual := tmp_path / "tfds/downloads/manual").mkdir(parents=True)
    (manual / "file").write_bytes(CONTENT)
    assert export() == CONTENT
    assert not server.starts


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
def test_two_processes_share_one_download(server, start, tmp_path):
    server.faults = ["stall"]
    both = start("first"), start("second")
    while not server.stalled.wait(0.05):
        assert all(process.poll() is None for process in both)
    with pytest.raises(subprocess.TimeoutExpired):
        both[1].wait(2)
    server.released.set()
    assert [process.wait() for process in both] == [0, 0]
    for out in "first", "second":
        assert (tmp_path / out / "train.en").read_bytes() == CONTENT + b"\n"
    assert server.starts == [0]
