import functools
import gzip
import hashlib
import http.server
import io
import os
import tarfile
import threading

import pytest

from jaxmt.config.config_files import load_experiment
from jaxmt.data import user_files
from jaxmt.data.corpora import catalog, downloads
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import TrainingData
from tests.helpers import write_pair

CONTENT = b"cats drink milk\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address of a folder on loopback that holds `file`, and an empty cache."""
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("JAXMT_DATA_DIR", raising=False)
    (tmp_path / "file").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    path = downloads.locate("corpus/file", f"{served}/file", SHA256)
    assert path.read_bytes() == CONTENT
    assert downloads.locate("corpus/file", f"{served}/absent", SHA256) == path


def test_a_failed_or_wrong_download_leaves_nothing(served, tmp_path):
    with pytest.raises(InputError, match="not the published file"):
        downloads.locate("corpus/file", f"{served}/file", "0" * 64)
    with pytest.raises(InputError, match="404.*JAXMT_DATA_DIR"):
        downloads.locate("corpus/file", f"{served}/absent", SHA256)
    assert not [path for path in (tmp_path / "cache").rglob("file*") if ".lock" not in path.name]


def test_the_data_folder_comes_first_and_is_checked(served, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_DATA_DIR", str(tmp_path))
    assert downloads.locate("file", f"{served}/absent", SHA256) == tmp_path / "file"
    with pytest.raises(InputError, match="not the published file"):
        downloads.locate("file", f"{served}/absent", "0" * 64)


def archive(path, contents):
    with tarfile.open(path, "w:gz") as opened:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            opened.addfile(member, io.BytesIO(content))


def test_iwslt_is_unpacked_from_its_archives(served, tmp_path, monkeypatch):
    contents = {"tst2013.en": b"Thank you .\n", "tst2013.vi": "Cảm ơn .\n".encode()}
    archive(tmp_path / "test-2013-en-vi.tgz", contents)
    sums = {f"test{name[-3:]}": hashlib.sha256(x).hexdigest() for name, x in contents.items()}
    monkeypatch.setattr(catalog, "IWSLT_URL", f"{served}/")
    monkeypatch.setattr(catalog, "IWSLT_SHA256", sums)
    for _ in "downloaded", "cached":
        texts = catalog.from_name("iwslt15_en_vi", "test", ("vi", "en")).texts
        assert [list(text) for text in texts] == [["Cảm ơn ."], ["Thank you ."]]
        (tmp_path / "test-2013-en-vi.tgz").unlink(missing_ok=True)
    with pytest.raises(InputError, match="has the languages en and vi, not en and de"):
        catalog.from_name("iwslt15_en_vi", "test", ("en", "de"))


@pytest.mark.parametrize("fault", ["no archive", "cut short", "other name", "other content"])
def test_a_wrong_archive_leaves_nothing(served, tmp_path, fault):
    path, name = tmp_path / "a.tgz", "other" if fault == "other name" else "member"
    archive(path, {name: b"other" if fault == "other content" else CONTENT})
    whole = path.read_bytes()
    path.write_bytes({"no archive": CONTENT, "cut short": whole[:60]}.get(fault, whole))
    with pytest.raises(InputError, match="not the published"):
        downloads.locate("corpus/file", f"{served}/a.tgz", SHA256, member="member")
    assert not [path for path in (tmp_path / "cache").rglob("file*") if ".lock" not in path.name]


def test_only_a_supplied_copy_may_have_the_other_checksum(served, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not the published file"):
        downloads.locate("file", f"{served}/file", "0" * 64, other_sha256=SHA256)
    monkeypatch.setenv("JAXMT_DATA_DIR", str(tmp_path))
    assert downloads.locate("file", "", "0" * 64, other_sha256=SHA256) == tmp_path / "file"


def test_files_may_be_gzipped_and_have_further_references(tmp_path):
    (tmp_path / "x.en.gz").write_bytes(gzip.compress(CONTENT))
    for name in "x.de", "x.de.2", "x.de.3":
        (tmp_path / name).write_text(name)
    split = user_files.from_files(str(tmp_path / "x"), ("en", "de")).read()
    assert split.references == [["x.de"], ["x.de.2"], ["x.de.3"]]
    assert split.identity().sha256[0] == SHA256


def test_empty_and_long_training_pairs_are_dropped_and_counted(tmp_path):
    prefix = write_pair(tmp_path / "x", ["a b", "", "c", "d " * 4], ["A", "B", "  ", "D"])
    config = merge_and_check({"data.train": prefix, "data.max_length": 3})
    data = TrainingData(config)
    assert data.pair_count == 1
    assert [each.words for each in data.learn_tokenizers(config)] == [["a", "b"], ["A"]]
    assert data.split_records()["train"].dropped == {"empty": 2, "too_long": 1}
    assert list(data.identities()) == ["train"]


@pytest.mark.skipif(
    not os.environ.get("JAXMT_DATA_DIR"), reason="needs Multi30k: set JAXMT_DATA_DIR"
)
def test_multi30k_has_its_published_size():
    data = TrainingData(merge_and_check(load_experiment("luong:w1").config))
    assert [split.lines for split in data.identities().values()] == [29_000, 1_014, 1_000]
    assert data.pair_count == 29_000
    assert data.held_out["test"].sources[0].startswith("a man in an orange hat")
