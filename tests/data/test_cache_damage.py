"""Every kind of entry is made again after its files, or its records too, have been damaged."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from jaxmt.data.alignments import LinkFile, align
from jaxmt.data.cache import cached_folder
from jaxmt.data.corpora import downloads, fetching, tfds
from jaxmt.data.prepared import moses_tokenized, prepare
from jaxmt.runtime import trace_cache
from jaxmt.text.lines import Text

TEXT = "a b\nc d\n"
SIDES = [Text("text", TEXT.splitlines())] * 2


def made(_):
    return (
        cached_folder("a", lambda x: (x / "text").write_text(TEXT)) / "text"
    ).read_text() == TEXT


def corpora(_):
    return prepare(SIDES)[0].words() == TEXT.split()


def moses(_):
    return list(moses_tokenized([Text("text", ["a, b", "c."])], ["en"])[0]) == ["a , b", "c ."]


def links(_):
    given = LinkFile(Text("links", ["0-1 1-0", "0-0 1-1"]), 0, False, SIDES)
    return align(prepare(SIDES), SIDES, given, np.zeros(2, bool)).places.tolist() == [1, 0, 0, 1]


def traced(monkeypatch):
    monkeypatch.setattr(trace_cache, "_code_digest", trace_cache.checksum_of_code())
    return trace_cache.load_or_make("a", lambda: TEXT) == TEXT


def download(monkeypatch):
    monkeypatch.setattr(fetching, "fetch", lambda _, part, *a, **k: part.write_text(TEXT))
    return (
        downloads.locate("a/b", "", hashlib.sha256(TEXT.encode()).hexdigest()).read_text() == TEXT
    )


def exported(monkeypatch):
    def export(command, **_):
        for language in command[-2:]:
            Path(command[-3], f"train.{language}").write_text(TEXT)
        return tfds.subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(tfds.subprocess, "run", export)
    return [x.read_text() for x in tfds.paths("tfds:a", "train", ("en", "de"))] == [TEXT] * 2


@pytest.mark.parametrize("spared", ["nothing", ".sizes"])
@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: b"\xff" * len(x)]
)
@pytest.mark.parametrize("is_right", [made, corpora, moses, links, traced, download, exported])
def test_an_entry_heals_once(is_right, damage, spared, tmp_path, monkeypatch):
    def entries():
        found = (x for x in tmp_path.glob("*/**/*") if x.is_file() and x.parent.name != "users")
        return {x: x.stat().st_ino for x in found if x.suffix not in (".lock", spared)}

    monkeypatch.setenv("JAXMT_CACHE_DIR", str(tmp_path))
    assert is_right(monkeypatch)
    damaged = {path: damage(path.read_bytes()) for path in entries()}
    for path, content in damaged.items():
        path.write_bytes(content)
    assert damaged and is_right(monkeypatch)
    assert all(path.read_bytes() != content for path, content in damaged.items())
    healed = entries()
    assert is_right(monkeypatch) and entries() == healed
