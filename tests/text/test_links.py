import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text import links, pretokenize


def test_every_way_of_writing_links_gives_the_same_ones():
    expected = [({(0, 1), (2, 0)}, {(0, 1), (2, 0), (1, 1)}), (set(), set())]
    assert links.parse(["0-1 2-0 1p1", ""], "f") == expected
    assert links.parse([" 1?1\t2-0 0-1 0-1 ", " "], "f") == expected
    assert links.parse(["2-1 1-3 2p2", ""], "f", base=1, reverse=True) == expected


@pytest.mark.parametrize("word", ["1-", "1:2", "1-2-3", "-1-2", "1.0-2", "١-٢", "9" * 5000 + "-1"])
def test_anything_else_is_refused_with_its_line(word):
    with pytest.raises(InputError, match="f, line 2: .* is not a link"):
        links.parse(["0-0", f"0-0 {word}"], "f")


def test_a_wrong_base_is_noticed(caplog):
    with pytest.raises(InputError, match="line 1: 0-1 cannot count from 1"):
        links.parse(["0-1"], "f", base=1)
    links.parse(["1-1"] * 29 + ["0-3"], "f")
    assert not caplog.records
    links.parse(["1-1"] * 30, "f")
    assert "Does it count from 1?" in caplog.text


def test_links_between_tokens_become_links_between_typed_words():
    typed = "Hello, (dear) world.", "Hallo, Welt!"
    split = [
        pretokenize.moses_tokenize([line], code)[0]
        for line, code in zip(typed, ("en", "de"), strict=True)
    ]
    assert split == ["Hello , ( dear ) world .", "Hallo , Welt !"]
    found = links.between_words([(0, 0), (1, 1), (2, 1), (5, 2), (6, 3)], typed, split)
    assert found == [(0, 0), (1, 0), (2, 1)]
