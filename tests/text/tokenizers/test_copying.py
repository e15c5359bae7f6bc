import pytest

from jaxmt.inference.results import TokenHypothesis
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.translation.processing import Postprocessor
from jaxmt.text.lines import Text
from jaxmt.text.links import read_dictionary
from jaxmt.text.tokenizers import copying
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.words import UNK, WordTokenizer

SOURCE = "the Kepler telescope saw Kepler"
TARGET = "le télescope Kepler a vu Kepler hier"
LINKS = [0, 2, 1, -1, 3, 4, -1]
KNOWN = ["the", "saw"], ["le", "a", "vu"]


def tokenizers(scheme):
    if scheme is not copying.Copyable:
        return WordTokenizer(KNOWN[0]), scheme(KNOWN[1])
    source = copying.CopyableSource(KNOWN[0])
    return source, scheme(KNOWN[1], None, source.first_mark)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        (copying.PosUnk, "le <unk-1> <unk+1> a vu <unk+1> <unk>"),
        (copying.PosAll, "le <p+0> <unk> <p-1> <unk> <p+1> a <p> vu <p+1> <unk> <p+1> <unk> <p>"),
        (copying.Copyable, "le <unk2> <unk1> a vu <unk1> <unk>"),
    ],
)
def test_marks_follow_the_definition_and_lead_back_to_the_words(scheme, expected):
    source, target = pair = tokenizers(scheme)
    ids = target.marked(target.encode(TARGET), LINKS, source.encode(SOURCE))
    assert " ".join(target.names()[x] for x in ids) == expected
    assert list(map(target.unmarked, ids)) == target.encode(TARGET)
    assert len(target.word_indices(TARGET)) == len(target.split(TARGET)) == len(ids)
    assert scheme.from_json(target.to_json()) == target
    postprocessor, found = (
        Postprocessor(pair, {"telescope": "télescope"}),
        TokenHypothesis(ids, [3] * 15, 0, 0),
    )
    assert postprocessor.text(found, SOURCE) == TARGET.replace("hier", "<unk>")
    assert postprocessor.text(found, SOURCE, "emit") == TARGET.replace("hier", "saw")


def test_what_no_mark_can_name_is_a_plain_unknown():
    target = copying.PosUnk([])
    marked = target.marked([UNK] * 10, [8, 8, *[-1] * 5, 0, 0, -1], [])
    assert [target.names()[x] for x in marked if x != UNK] == ["<unk-7>", "<unk+7>"]
    assert target.source_positions(marked[1:2] + marked[7:8], [5] * 7) == [None, None]
    assert target.encode("<unk+1>") == [UNK]
    many = copying.CopyableSource([]).encode(" ".join(map(str, range(22))))
    cased = copying.CopyableSource([], Casing("truecase")).encode("Kepler saw Kepler")
    assert cased == [4, 5, 4] and many == [*range(4, 24), UNK, UNK]


def test_posall_survives_missing_and_repeated_marks():
    pair = _, target = tokenizers(copying.PosAll)
    symbols = ["<p+0>", "le", "<unk>", "<p-1>", "<p+3>", "<unk>"]
    found = TokenHypothesis(list(map(target.names().index, symbols)), [], 0, 0)
    assert Postprocessor(pair, {}).text(found, SOURCE) == "le telescope <unk>"


def test_a_dictionary_keeps_the_heaviest_or_first_translation(tmp_path):
    path = tmp_path / "words"
    path.write_bytes("\ufeffa x\r\na y\r\n\r\nb x 0.1\nb\ty 0.7\nc\tzu Hause \nd  z".encode())
    assert read_dictionary(Text.file(path)) == {"a": "x", "b": "y", "c": "zu Hause", "d": "z"}
    for line in "a", "a zu Hause", "a b 1 2", "a b\tc", "a\t\t1", "a b nan":
        with pytest.raises(InputError, match="words, line 2"):
            read_dictionary(Text("words", ["x y", line]))
