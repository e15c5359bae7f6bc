import collections
import gzip
import shutil

import numpy as np
import pytest

from jaxmt.data import prepared
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

SOURCES = ["a b a", "", "über  b", "c", "a <unk> d e", "b", "e e"]
TARGETS = ["A", "B", "C A", "", "D", "E F", "A"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(prepared, "BLOCK", 3)
    return tmp_path / "cache" / "corpora"


@pytest.fixture
def paths(tmp_path):
    for name, lines in ("en", SOURCES), ("de", TARGETS):
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return [tmp_path / "en", tmp_path / "de"]


def prepare(paths):
    return prepared.prepare([Text.file(path) for path in paths])


def sentences(side):
    words = side.words()
    return [[words[i] for i in ids] for ids in side.take(np.arange(len(side.lengths)))]


def test_the_arrays_hold_the_text_and_count_the_lines_asked_for(cache, paths):
    used = np.array([1, 1, 0, 1, 1, 0, 1], bool)
    for side, lines in zip(prepare(paths), (SOURCES, TARGETS), strict=True):
        assert sentences(side) == [line.split() for line in lines]
        counts = collections.Counter(dict(zip(side.words(), side.counts(used), strict=True)))
        assert counts == collections.Counter(" ".join(np.array(lines)[used]).split())


def test_an_entry_follows_the_content_and_not_the_name(cache, paths, tmp_path, monkeypatch):
    prepare(paths)
    moved = shutil.copy(paths[0], tmp_path / "moved")
    with monkeypatch.context() as patch:
        patch.delattr(prepared, "_build")
        assert sentences(prepare([moved, paths[1]])[0])[0] == ["a", "b", "a"]
    paths[0].write_bytes(b"z" + paths[0].read_bytes()[1:])
    assert sentences(prepare(paths)[0])[0] == ["z", "b", "a"]


def test_a_file_saved_another_way_gives_the_same_sentences_and_checksum(cache, paths, tmp_path):
    clean = prepare(paths)[0]
    windows = "\ufeff".encode() + paths[0].read_bytes().replace(b"\n", b"\r\n").rstrip()
    (tmp_path / "en.gz").write_bytes(gzip.compress(windows))
    other = prepare([tmp_path / "en.gz", paths[1]])[0]
    assert (sentences(other), other.sha256) == (sentences(clean), clean.sha256)


@pytest.mark.parametrize("suffix", ["ids", "lengths", "words", "json"])
@pytest.mark.parametrize("kept", [None, 0, 4])
def test_a_cut_or_missing_file_is_made_anew(cache, paths, suffix, kept):
    prepare(paths)
    (victim,) = cache.glob(f"*/source.{suffix}")
    content = victim.read_bytes()
    victim.unlink()
    if kept is not None:
        victim.write_bytes(content[:kept])
    assert sentences(prepare(paths)[0]) == [line.split() for line in SOURCES]


@pytest.mark.parametrize("suffix", ["ids", "words"])
def test_a_file_with_a_changed_byte_is_made_anew(cache, paths, suffix):
    prepare(paths)
    (victim,) = cache.glob(f"*/source.{suffix}")
    victim.write_bytes(b"\xff" + victim.read_bytes()[1:])
    assert sentences(prepare(paths)[0]) == [line.split() for line in SOURCES]


def test_a_refused_corpus_leaves_no_entry(cache, paths):
    paths[1].write_bytes(b"A\n" * 5 + b"\xfc\nB\n")
    with pytest.raises(InputError, match="de, line 6: not UTF-8"):
        prepare(paths)
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_a_cache_that_cannot_be_written_names_the_remedy(cache, paths):
    cache.parent.write_text("a file")
    with pytest.raises(InputError, match="JAXMT_CACHE_DIR"):
        prepare(paths)
