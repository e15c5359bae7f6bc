import io
import itertools
import random
from collections import Counter

import pytest
import sentencepiece
from subword_nmt import apply_bpe, learn_bpe

from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers import subwords
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.sentencepieces import SentencePieceTokenizer
from jaxmt.text.tokenizers.stored import KINDS
from jaxmt.text.tokenizers.subwords import CharacterTokenizer, check_pieces
from jaxmt.text.tokenizers.words import UNK


def text(seed, lines=200, letters="aabcdeeß猫"):
    rng = random.Random(seed)
    words = ["".join(rng.choices(letters, k=rng.randint(1, 7))) for _ in range(150)]
    return [" ".join(rng.choices(words, k=rng.randint(1, 8))) for _ in range(lines)]


TRAINING, OTHER = text(0), text(1, 60)
COUNTS = Counter(" ".join(TRAINING).split())


def stored(tokenizer):
    content = tokenizer.to_json()
    return KINDS[content["type"]].from_json(content)


def their_codes(version):
    written = io.StringIO()
    learn_bpe.learn_bpe(io.StringIO("\n".join(TRAINING)), written, 120)
    if version == "0.2":
        return written.getvalue()
    # In format 0.1 the end of a word is a symbol to merge. Only some letters get that merge.
    merges = written.getvalue().splitlines()[1:]
    return "".join(f"{x}\n" for x in [*merges[:5], "a </w>", "e </w>", *merges[5:], "ab </w>"])


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_codes_segment_as_subword_nmt_does(version):
    codes = their_codes(version)
    ours = subwords.read_codes(Text("codes", codes.splitlines()))
    tokenizer = stored(subwords.BPETokenizer.learn_with(ours, COUNTS, 0, 1, Casing()))
    theirs = apply_bpe.BPE(io.StringIO(codes))
    for line in TRAINING:
        assert tokenizer.split(line) == theirs.segment(line).split()
    for line in [*OTHER, "xa ax"]:
        merged = [
            tokenizer.display_name(x) for word in line.split() for x in tokenizer.merged(word)
        ]
        assert merged == theirs.segment(line).split()


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_a_rare_piece_is_taken_apart_and_nothing_is_unknown(version):
    codes = their_codes(version)
    tokenizer = subwords.BPETokenizer.learn_with(
        subwords.read_codes(Text("codes", codes.splitlines())), COUNTS, 0, 12, Casing()
    )
    plain, filtered = (
        apply_bpe.BPE(io.StringIO(codes), vocab=x) for x in (None, set(tokenizer.names()))
    )
    assert any(plain.segment(line) != filtered.segment(line) for line in OTHER)
    for line in OTHER:
        assert version == "0.1" or tokenizer.split(line) == filtered.segment(line).split()
        assert tokenizer.decode(tokenizer.encode(line)) == line


def test_each_learned_merge_is_a_commonest_pair_and_always_the_same():
    merges = subwords.learn_codes(COUNTS, 60).merges
    words = {word: [*word[:-1], word[-1] + " "] for word in COUNTS}
    for left, right in merges:
        pairs = Counter()
        for word, symbols in words.items():
            for pair in itertools.pairwise(symbols):
                pairs[pair] += COUNTS[word]
        assert pairs[left, right] == max(pairs.values())
        for symbols in words.values():
            for i in range(len(symbols)):
                if symbols[i : i + 2] == [left, right]:
                    symbols[i : i + 2] = [left + right]
    assert len(merges) == 60 and all(
        subwords.learn_codes(COUNTS, 60).merges == merges for _ in range(5)
    )
    assert subwords.learn_codes({"ab": 2, "cd": 1}, 60).merges == [["a", "b "]]


def test_an_output_that_ends_within_a_word_is_restored_and_typed_marks_stay():
    codes = subwords.learn_codes(counts := {"sunny": 5, "flower": 5, "@@": 2, "a</w>": 2}, 100)
    pieces = subwords.BPETokenizer(["sun", "flow"], None, *codes)
    assert pieces.names()[4:] == ["sun@@", "flow@@"] and pieces.decode([4, 5]) == "sunflow"
    tokenizer = subwords.BPETokenizer.learn_with(codes, counts, 0, 1, Casing())
    assert tokenizer.decode(tokenizer.encode("sun@@ @@ a</w> flow")) == "sun@@ @@ a</w> flow"
    ids = tokenizer.encode("suZny")
    assert ids.count(UNK) == 1 and tokenizer.decode(ids, tokenizer.surfaces("suZny")) == "suZny"


def test_codes_as_people_save_them(tmp_path):
    path = tmp_path / "codes"
    path.write_bytes("\ufeff#version: 0.2\r\n\r\ns h \r\n. \t\nsh e</w>".encode())
    assert subwords.read_codes(Text.file(path)) == ([["s", "h"], ["sh", "e "]], True)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["#version: 0.2", "a b", "a b 31"], "codes, line 3: 'a b 31' is not two symbols"),
        (["a b", "", "ab"], "codes, line 3"),
        (["#version: 0.3"], "codes, line 1: subword-nmt's formats"),
        (["#version: 0.2"], "no merges"),
    ],
)
def test_bad_codes_are_refused_with_their_line(lines, message):
    with pytest.raises(InputError, match=message):
        subwords.read_codes(Text("codes", lines))


def their_model(folder, **options):
    with (folder / "m.model").open("wb") as stream:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TRAINING), model_writer=stream, minloglevel=2, **options
        )
    return folder / "m.model"


@pytest.mark.parametrize(
    "options",
    [
        {"vocab_size": 60},
        {"vocab_size": 330, "model_type": "bpe", "byte_fallback": True},
        {"vocab_size": 60, "add_dummy_prefix": False},
        {"vocab_size": 60, "model_type": "bpe", "treat_whitespace_as_suffix": True},
    ],
)
def test_a_sentencepiece_model_segments_as_it_does_itself(options, tmp_path):
    path = their_model(tmp_path, **options)
    ours = stored(SentencePieceTokenizer.read(path))
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    for line in OTHER:
        assert ours.split(line) == theirs.encode(line, out_type=str)
        assert ours.decode(ours.encode(line)) == line
    ids, unseen = ours.encode("a Ωb"), "byte_fallback" not in options
    assert (UNK in ids) == unseen and ours.decode(ids, ours.surfaces("a Ωb")) == "a Ωb"
    assert ("<unk>" in ours.decode(ids)) == unseen


def test_other_files_are_no_sentencepiece_models(tmp_path):
    spanning = their_model(tmp_path, vocab_size=300, model_type="bpe", split_by_whitespace=False)
    with pytest.raises(InputError, match="span words"):
        SentencePieceTokenizer.read(spanning)
    last = {"treat_whitespace_as_suffix": True, "add_dummy_prefix": False}
    with pytest.raises(InputError, match="last word"):
        SentencePieceTokenizer.read(their_model(tmp_path, vocab_size=60, **last))
    for content in b"", b"<unk>\t0\n":
        spanning.write_bytes(content)
        with pytest.raises(InputError, match="not a SentencePiece model"):
            SentencePieceTokenizer.read(spanning)


def test_characters_with_their_casing_and_limit():
    casing = Casing.learn("lower", {"Ab": 1, "Ba": 1}, {"Ab": 1})
    tokenizer = stored(CharacterTokenizer(list("ab "), casing))
    assert tokenizer.split(" Aa  Ba") == list("aa▁ba") and tokenizer.word_indices("a bb") == [
        0,
        1,
        1,
        1,
    ]
    assert tokenizer.decode(tokenizer.encode("Aa Ba")) == "Aa Ba"
    with pytest.raises(InputError, match="f, line 2: 4001 pieces"):
        check_pieces(tokenizer, ["a" * 4000, "a" * 4001], "f")
