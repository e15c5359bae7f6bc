import gzip
from collections import Counter

import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import MAX_WORDS, Text, check_lengths, read_parallel
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, UNK, WordTokenizer


def save(path, content):
    path.write_bytes(content)
    return path


def read_lines(path):
    return list(Text.file(path))


def learn(lines, **options):
    return WordTokenizer.learn(Counter(" ".join(lines).split()), **options)


def test_only_a_newline_ends_a_line(tmp_path):
    lines = ["a\u2028b", "c\rd", "e\x0bf\x0cg\x85h"]
    assert read_lines(save(tmp_path / "f", "\n".join(lines).encode())) == lines
    with pytest.raises(InputError, match="end in CR alone"):
        read_lines(save(tmp_path / "f", b"a b\rc d\r"))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfcats drink milk\nmilk\n",
        b"cats drink milk\r\nmilk\r\n",
        b" cats  drink\tmilk \nmilk",
        b"cats drink milk\n\xef\xbb\xbfmilk\n",
        "cats\u00a0drink milk\nmilk\n".encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_words(tmp_path, content):
    for path in save(tmp_path / "f", content), save(tmp_path / "f.gz", gzip.compress(content)):
        lines = read_lines(path)
        tokenizer = learn(lines)
        assert tokenizer.words == ["milk", "cats", "drink"]
        assert [tokenizer.encode(line) for line in lines] == [[5, 6, 4], [4]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", "a\nb\nmüde\n".encode("latin-1"), "f, line 3: not UTF-8"),
        ("f", "a\n".encode("utf-16"), "f, line 1: not UTF-8"),
        ("f", "a\n".encode("utf-16-le"), "f, line 1: holds a NUL"),
        ("f.gz", b"plain text", "cannot read .*f.gz"),
        ("f.gz", gzip.compress(b"a b c\n" * 100)[:-12], "cannot read .*f.gz"),
    ],
    ids=["latin-1", "utf-16", "utf-16-le", "not gzip", "truncated gzip"],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_lines(save(tmp_path / name, content))


def test_blank_lines_after_the_end_are_no_mismatch_but_text_is(tmp_path):
    def read(name, content):
        return read_parallel([first, Text.file(save(tmp_path / name, content))])

    first = Text.file(save(tmp_path / "first", b"a\n\n"))
    assert read("b", b"x\ny\n\n \n") == [["a", ""], ["x", "y"]]
    with pytest.raises(InputError, match="first has 2, .*second has 3"):
        read("second", b"x\n\nz\n")


def test_a_line_past_the_limit_is_refused():
    with pytest.raises(InputError, match=f"input, line 2: {MAX_WORDS + 1} words"):
        check_lengths(["a " * MAX_WORDS, "a " * (MAX_WORDS + 1)], "input")


def test_the_vocabulary_keeps_frequent_words():
    lines = ["b a c a", "b d a <unk> <unk>"]
    assert learn(lines).words == ["a", "b", "c", "d"]
    assert learn(lines, max_words=3).words == ["a", "b", "c"]
    assert learn(lines, min_count=2).encode("a c <unk>") == [4, UNK, UNK]


def test_typed_reserved_symbols_stay_text():
    tokenizer = learn(["<pad> </s>"])
    ids = tokenizer.encode("<pad> </s> <s>")
    assert not {PAD, BOS, EOS} & set(ids)
    assert tokenizer.decode(ids) == "<pad> </s> <unk>"
