import gzip
import os
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from jaxmt.models.ngrams import arpa
from jaxmt.models.ngrams.estimation import Smoothing, estimate
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import BOS, PAD, WordTokenizer
from tests.models.ngrams.streams import NAMES, SIZE, random_lines, stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TRAIN, DEV = random_lines(0, 150), random_lines(1, 60)
TEST = [*random_lines(2, 40), *TRAIN[:10], list(range(4, SIZE))]

# It has no <unk>. "b a b" lacks its prefix, and "<s> a a" its suffix.
SMALL = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-0.3\ta\t-0.2
-0.6\tb\t0.1

\\2-grams:
-0.1\t<s> a\t-0.05
-0.4\ta b

\\3-grams:
-0.25\t<s> a a
-0.15\tb a b

\\end\\
"""


def spelled(lines):
    return [" ".join(NAMES[index] for index in line) for line in lines]


def log10_probs(text, sentences):
    words, model = arpa.read(text)
    return model.log_probs(stream(map(WordTokenizer(words).encode, sentences))) / np.log(10)


def written(order, smoothing="kneser_ney"):
    model = estimate(stream(TRAIN), SIZE, order, smoothing, k=0.1, dev=stream(DEV))
    return model, list(arpa.lines(model, NAMES))


@pytest.mark.parametrize("order", [1, 2, 4, 20])
@pytest.mark.parametrize("smoothing", list(Smoothing))
def test_a_model_comes_back_from_its_file(order, smoothing, monkeypatch):
    monkeypatch.setattr(arpa, "CHUNK", 7)
    model, lines = written(order, smoothing)
    words, copy = arpa.read(Text("lm", lines))
    assert (WordTokenizer(words).names(), copy.order, copy.ngrams) == (NAMES, order, model.ngrams)
    assert sum("\t" in line for line in lines) == model.ngrams
    ids = stream(TEST)
    np.testing.assert_allclose(copy.log_probs(ids), model.log_probs(ids), atol=1e-5)


@pytest.mark.parametrize("word", ["<s>", "</s>", "two words"])
def test_an_ambiguous_word_is_refused_before_any_line_is_written(word):
    with pytest.raises(InputError, match=f"cannot hold the word '{word}'"):
        arpa.lines(written(2)[0], [*NAMES[:-1], word])


def test_words_may_look_like_other_parts_of_the_file():
    words = ["<pad>", "<UNK>", "-0.5", "\\end\\", "\\2-grams:", "ngram", "nan", "größe"]
    ids = stream([range(4, 12), range(11, 3, -1)])
    model = estimate(ids, 12, 3, "kneser_ney")
    lines = [line.replace("\t", " ") for line in arpa.lines(model, WordTokenizer(words).names())]
    found, copy = arpa.read(Text("lm", lines))
    assert found == words
    np.testing.assert_allclose(copy.log_probs(ids), model.log_probs(ids), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("plain", lambda x: x),
        ("zipped.gz", lambda x: x),
        ("spaces", lambda x: x.replace("\t", "  ").replace("\n", " \n ")),
        ("windows", lambda x: "\ufeff" + x.replace("\n", "\r\n")),
        ("remarks", lambda x: f"# Input file: x\n\nngram 1=9\n{x}made by someone\n"),
        ("dense", lambda x: x.replace("\n\n", "\n").strip()),
        ("airy", lambda x: x.replace("\n", "\n\n").replace("=", "=    ")),
        ("figures", lambda x: x.replace("-99", "-inf").replace("-0.05", "-5e-2")),
        ("begin", lambda x: x.replace("-99", "0")),
        (
            "padded",
            lambda x: x.replace("2=2", "2=4").replace("a b\n", "a b\n-1 <s> <s>\n-1 </s> a\n", 1),
        ),
    ],
)
def test_a_small_file_gives_the_sums_of_its_figures(name, change, tmp_path):
    content = change(SMALL).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    expected = {
        "a a": [-0.1, -0.25, -0.2 - 0.7],
        "a b": [-0.1, -0.05 - 0.4, 0.1 - 0.7],
        "b a b": [-0.5 - 0.6, 0.1 - 0.3, -0.15, 0.1 - 0.7],
        "unknown": [-np.inf, -0.7],
    }
    found = log10_probs(Text.file(path), expected)
    np.testing.assert_allclose(found, np.concatenate(list(expected.values())))
    words, model = arpa.read(Text.file(path))
    assert (words, model.ngrams) == (["a", "b"], 5 + 3 + 2)
    assert np.isneginf(model.next_log_probs(np.array([[PAD, BOS]]))[:, [PAD, BOS]]).all()


def test_a_no_break_space_is_part_of_a_word():
    lines = SMALL.replace("b", "1\xa0000").split("\n")
    assert arpa.read(Text("lm", lines))[0] == ["a", "1\xa0000"]


@pytest.mark.parametrize("seed", range(3))
def test_a_pruned_and_shuffled_file_backs_off_as_the_format_says(seed):
    rng, order = random.Random(seed), 5
    entries = [line.split("\t") for line in written(order)[1] if "\t" in line]
    entries = [x for x in entries if " " not in x[1] or rng.random() < 0.6]
    rng.shuffle(entries)
    sections = [["\t".join(x) for x in entries if x[1].count(" ") == n] for n in range(order)]
    lines = ["\\data\\", *(f"ngram {n}={len(x)}" for n, x in enumerate(sections, 1))]
    for n, section in enumerate(sections, 1):
        lines += [f"\\{n}-grams:", *section]
    stored = {tuple(gram.split()): float(figure) for figure, gram, *_ in entries}
    backoffs = {tuple(x[1].split()): float(x[2]) for x in entries if x[2:]}

    def log10(gram):
        return stored[gram] if gram in stored else backoffs.get(gram[:-1], 0) + log10(gram[1:])

    sentences = spelled(TRAIN + TEST)
    marked = [("<s>", *sentence.split(), "</s>") for sentence in sentences]
    expected = [log10(x[: end + 1][-order:]) for x in marked for end in range(1, len(x))]
    np.testing.assert_allclose(log10_probs(Text("lm", [*lines, "\\end\\"]), sentences), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", r"line 20: the file ends before \\data"),
        ("\\data\\", "iARPA\n\\data\\", "line 1: iARPA is IRSTLM's own format"),
        ("ngram 1=4", "", "line 3: expected 'ngram 1=COUNT', not 'ngram 2=2'"),
        ("2=2", "2=two", "line 3: expected 'ngram 2=COUNT'"),
        ("2=2", "2=3", "line 16: 2 2-grams, but the header says 3"),
        ("ngram 3=2", "", r"line 16: expected \\end"),
        ("\\2-grams", "\\3-grams", r"line 12: expected \\2-grams:"),
        ("-0.7\t</s>", "-0.7\tc", "line 12: the 1-grams lack </s>"),
        ("-0.4\ta b", "-0.4\ta c", "line 14: 'c' is not among the 1-grams"),
        ("-0.4\ta b", "-0.4\ta <unk>", "line 14: '<unk>' is not among the 1-grams"),
        ("-0.4\ta b", "-0.4\t<s> a", "line 14: repeats the n-gram of line 13"),
        ("-0.4\ta b", "-0.4\ta", "line 14: expected a log probability"),
        ("-0.4\ta b", "-0.4\ta b a", "line 14: expected a log probability"),
        ("-0.4\ta b", "-0.4\ta b nan", "line 14: expected a log probability"),
        ("-0.4\ta b", "-0.4\ta b -1 -1", "line 14: expected a log probability"),
        ("-0.4", "0.4", "line 14: expected a log probability of at most 0"),
        ("-0.4", "-0,4", "line 14: expected a log probability"),
        ("-0.4", "nan", "line 14: expected a log probability"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(old, new, message):
    with pytest.raises(InputError, match=f"^lm, {message}"):
        arpa.read(Text("lm", SMALL.replace(old, new).splitlines()))


def test_a_file_cut_anywhere_is_refused():
    for end in range(len(SMALL) - 1):
        lines = SMALL[:end].splitlines()
        with pytest.raises(InputError, match=f"^lm, line {len(lines) or 1}: "):
            arpa.read(Text("lm", lines))


@pytest.fixture
def irstlm(tmp_path):
    """Runs one of its commands in `tmp_path`, where the files train and test await it."""
    if not (shutil.which("irstlm") or os.environ.get("JAXMT_REQUIRE_IRSTLM")):
        pytest.skip("needs Debian's irstlm")
    for name, lines in ("train", TRAIN), ("test", TEST):
        (tmp_path / name).write_text("".join(f"<s> {x} </s>\n" for x in spelled(lines)))
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": True}
    return lambda *arguments: subprocess.run(["irstlm", *arguments], **options).stdout


def assert_same_perplexities(irstlm, name, model, lines):
    # IRSTLM shares the probability of <unk> among `dub` words less those that it knows.
    printed = irstlm("compile-lm", name, "--eval=test", "--sentence=yes", f"--dub={model.size}")
    theirs = [float(figure) for figure in re.findall(r"sent_PP=(\S+)", printed)]
    ours = [np.exp(-model.log_probs(stream([line])).mean()) for line in lines]
    np.testing.assert_allclose(ours, theirs, atol=0.005, rtol=1e-5)


@pytest.mark.parametrize("order", [1, 2, 5])
@pytest.mark.parametrize("smoothing", ["add_k", "interpolation", "kneser_ney"])
def test_irstlm_scores_our_files_as_we_do(irstlm, tmp_path, order, smoothing):
    model, lines = written(order, smoothing)
    (tmp_path / "ours").write_text("\n".join([*lines, ""]))
    assert_same_perplexities(irstlm, "ours", model, TEST)


@pytest.mark.parametrize("backoff", ["yes", "no"])
def test_we_score_irstlms_files_as_it_does(irstlm, tmp_path, backoff):
    irstlm("tlm", "-tr=train", "-n=4", "-lm=wb", f"-bo={backoff}", "-o=whole")
    irstlm("prune-lm", "--threshold=1e-3", "whole", "pruned")
    ngrams = {}
    for name in "whole", "pruned":
        words, model = arpa.read(Text.file(tmp_path / name))
        lines = map(WordTokenizer(words).encode, spelled(TEST))
        assert_same_perplexities(irstlm, name, model, lines)
        ngrams[name] = model.ngrams
    assert ngrams["pruned"] < ngrams["whole"]
