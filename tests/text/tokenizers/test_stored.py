import json
import tarfile
from pathlib import Path

import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text.tokenizers.stored import read_tokenizer

TESTS = Path(__file__).parents[2]


def test_every_released_tokenizer_is_written_again_as_it_was_stored(tmp_path):
    kinds = set()
    for archive in (TESTS / "release/folders").rglob("*.tar.xz"):
        with tarfile.open(archive) as opened:
            for member in opened:
                if member.name.endswith(("tokenizers/source.json", "tokenizers/target.json")):
                    (path := tmp_path / "tokenizer.json").write_bytes(
                        opened.extractfile(member).read()
                    )
                    tokenizer = read_tokenizer(path)
                    stored = json.loads(path.read_bytes())
                    if tokenizer.kind == "image":
                        stored.setdefault("crop", False)  # the first release had no such option
                    assert json.dumps(tokenizer.to_json()) == json.dumps(stored)
                    kinds.add(tokenizer.kind)
    assert len(kinds) > 5


@pytest.mark.parametrize(
    "change", [{"type": "later"}, {"later": 1}, {"hops": 2}, {"words": [1]}, {"frame": "a"}]
)
def test_an_unknown_or_mistyped_field_is_refused(change, tmp_path):
    (path := tmp_path / "source.json").write_text(
        json.dumps({"type": "words", "words": []} | change)
    )
    with pytest.raises(InputError, match="is damaged, or from a later version"):
        read_tokenizer(path)
