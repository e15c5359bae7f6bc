import pytest

from jaxmt.text import paragraphs


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("en", ["I am tired.", "Tom is here.", "We like you."]),
        ("eng", ["Dr. Smith paid 3.5 dollars.", "Why?"]),
        ("en", ["So am I.", "He is 25.", "It is Tom's.", "Go!"]),
        ("en", ['"How old is she?"', '"She is twelve."']),
        ("en", ["i am tired .", "it is tom 's .", "we like you ."]),
        ("en", ["He said , &quot; Go . &quot;"]),
        ("en", ["I am ti@@ red@@ .", "T@@ om is here@@ ."]),
        ("en", ["▁I ▁am ▁ti red .", "▁Tom ▁is ▁here ."]),
        ("en", ["i am ti ##red .", "tom is here ."]),
        ("de", ["ich bin müde .", "tom ist hier ."]),
        ("de", ["Er kam am 3. November.", "Sie kam 2010.", "Gut."]),
        ("ja", ["ごめん 。", "電車 に 遅れ た 。"]),
        ("xx", ["One is here.", "Two is there."]),
    ],
)
def test_sentences_are_split_and_joined_again(language, parts):
    line = " ".join(parts)
    assert paragraphs.sentences(line, language) == parts
    assert paragraphs.joined(parts) == line


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("en", "  Mr. Smith met John F. Kennedy in the U.S. Senate. "),
        ("en", '"Why?" he asked.'),
        ("en", '" Why ? " he asked .'),
        ("en", "a sign says &quot; keep clear . &quot;"),
        ("en", 'a sign says " keep clear . "'),
        ("en", "2 . the escalation of violence"),
        ("en", "M@@ r@@ . Smith paid 3@@ .@@ 5 dollars@@ ."),
        ("en", "▁D r . ▁Smith ▁paid ▁3 . 5 ▁dollars ."),
        ("de", "Es war im 21. Jahrhundert, z. B. Anfang Mai."),
        ("de", "Ludwig XIV. Sonnenkönig zu nennen ist üblich."),
        ("en", '"Why?" Tom asked Mr. He.'),
        ("en", "It is by J.\u00a0R. Smith and A\u2028B. Jones."),
        ("ja", "「行くよ。」と彼は言った。"),
        ("ja", "本当？と彼は聞いた。"),
        ("en", "Wait... what?"),
        ("en", " "),
    ],
)
def test_one_sentence_is_left_exactly_as_it_is(language, line):
    assert paragraphs.sentences(line, language) == [line]


def test_japanese_has_no_space_after_a_sentence():
    parts = paragraphs.sentences("猫が眠る。犬が走る！", "ja")
    assert parts == ["猫が眠る。", "犬が走る！"] and paragraphs.joined(parts) == "".join(parts)


def test_a_tag_goes_before_each_sentence():
    assert paragraphs.sentences("<bt> Go. Now!", "en", ["", "<bt>"]) == ["<bt> Go.", "<bt> Now!"]
    assert paragraphs.sentences("Med. Go now!", "en", ["Med."]) == ["Med. Go now!"]


def test_the_share_of_lines_with_several_sentences():
    assert paragraphs.share_with_several(["Go. Now!", "Dr. No.", "", "Go."], "en") == 1 / 4
    assert paragraphs.share_with_several([], "en") == 0
