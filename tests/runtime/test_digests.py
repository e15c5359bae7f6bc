"""Digests are stored in folders, so their values are pinned."""

from jaxmt.runtime import digests

ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


def test_every_form_of_the_same_bytes_has_their_sha256(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert digests.digest_bytes(b"abc") == digests.digest_text("abc") == ABC
    assert digests.digest_chunks([b"a", b"bc"]) == digests.digest_file(tmp_path / "file") == ABC


def test_values_are_digested_as_text_of_a_fixed_form():
    assert digests.digest_json({"b": "é", "a": 1}) == digests.digest_text(
        r'{"a": 1, "b": "\u00e9"}'
    )
    assert digests.cache_key("a", 1) == digests.digest_text("('a', 1)")
    assert digests.digest_text("\udcff") == digests.digest_text(r"\udcff")
