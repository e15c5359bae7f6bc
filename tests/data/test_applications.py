"""The applications' file formats and named corpora."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest

from jaxmt.config.merging import merge
from jaxmt.data.corpora import generated_media
from jaxmt.data.corpora.applications import CORPORA
from jaxmt.data.corpora.generated_text import draw_splits
from jaxmt.data.corpora.names import SOURCES
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.splits import find_split
from jaxmt.text import pretokenize

SAMPLES = {
    "tsv": ('a b\tc\n"d\te f\n', [("a b", "c"), ('"d', "e f")]),
    "trees": ("( (S (N a)\n  (V b)) )\n", [("a b", "(S (XX a) (XX b))")]),
    "babi": (
        "1 Ann ran.\n2 Who? \tann\t1\n3 Bo sat\n4 Who?\tbo\t3\n1 Cy ate.\n2 Who?\tcy\t1\n",
        [("Ann ran. Who?", "ann"), ("Ann ran. Bo sat. Who?", "bo"), ("Cy ate. Who?", "cy")],
    ),
    "inference": (
        "gold_label\tid\tsentence1\tsentence2\nneutral\t\ta | b\tc\n-\t2\td\te\n",
        [("a ¦ b | c", "neutral")],
    ),
}


def read(path, form, of_files=False):
    data = {"format": form, "source": "audio" if of_files else "text", "train": path}
    split = find_split(merge({"data": data}), "train").read()
    return list(zip(split.sources, split.targets, strict=True))


@pytest.mark.parametrize("form", SAMPLES)
def test_a_file_gives_its_pairs_however_it_was_saved(tmp_path, form):
    text, pairs = SAMPLES[form]
    for saved in text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\n\n").strip():
        (tmp_path / "x").write_bytes(saved.encode())
        assert read(tmp_path / "x", form) == pairs


@pytest.mark.parametrize(
    ("form", "text", "message"),
    [
        ("tsv", "a\tb\n\na,b", "line 3: one cell"),
        ("tsv", "\n", "has no examples"),
        ("babi", "Ann ran.", "line 1: expected a number"),
        ("babi", "1 Ann ran.\n2 Who? ann 1", "line 2: expected a tab and the answer"),
        ("inference", "a\tb\tc", "line 1: expected a header"),
        ("inference", "sentence1\tsentence2\tgold_label\na\tb", "line 2: expected tab-separated"),
    ],
)
def test_a_bad_line_is_named(tmp_path, form, text, message):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(InputError, match=f"bad.txt.*{message}"):
        read(tmp_path / "bad.txt", form)


def test_paths_start_at_their_list(tmp_path):
    (tmp_path / "images").mkdir()
    (image := tmp_path / "images" / "a.png").touch()
    (tmp_path / "list.tsv").write_text("images/a.png\tx\n")
    (tmp_path / "formulas.lst").write_bytes(b"\nx\ry\n%z\n")
    (tmp_path / "train.lst").write_text("2 a basic\n")
    assert read(tmp_path / "list.tsv", "tsv", True) == [(str(image), "x")]
    assert read(tmp_path / "train.lst", "im2latex", True) == [(str(image), "z")]
    image.unlink()
    for name, form in ("list.tsv", "tsv"), ("train.lst", "im2latex"):
        with pytest.raises(InputError, match=f"{name}, line 1: there is no file .*a.png"):
            read(tmp_path / name, form, True)


def test_every_corpus_can_be_named():
    assert SOURCES.keys() == CORPORA.keys()


@pytest.mark.parametrize("name", ["sort", "toy_headlines", "toy_trees", "toy_stories"])
def test_no_generated_source_occurs_twice(name):
    sources = [x for split in ("train", "dev", "test") for x, _ in CORPORA[name].pairs(split)]
    assert len(set(sources)) == len(sources) > 2000


def test_the_longer_lists_are_longer_than_any_in_training():
    train, longer = (list(CORPORA["sort"].pairs(split)) for split in ("train", "longer"))
    assert max(len(x.split()) for x, _ in train) < min(len(x.split()) for x, _ in longer)
    assert all(sorted(x.split(), key=int) == y.split() for x, y in longer)


def test_formulas_have_10_to_30_tokens():
    drawn = draw_splits(lambda chance: generated_media.draw_formula(range(10, 31), chance), 300, 1)[
        "train"
    ]
    assert {len(text.split()) for text, _ in drawn} == set(range(10, 31))


@pytest.mark.parametrize(
    "usual", [r"R_{40}^{\lambda}", r"\sin(a_{k+1}-2)", r"\frac{a}{b-1}\leq\sqrt{\pi x}"]
)
def test_a_formulas_tokens_are_drawn_as_its_usual_spelling_is(usual):
    spaced = pretokenize.tokenize_latex(usual)
    assert generated_media.render_formula(
        spaced, random.Random(0)
    ) == generated_media.render_formula(usual, random.Random(0))


@pytest.mark.parametrize(
    ("name", "folder", "sizes"),
    [
        ("reuters_headlines", "reuters_headlines", [12_845, 1000, 1000]),
        ("ptb_trees", "ptb_trees", [3396, 273, 245]),
        ("babi_3", "babi", [900, 100, 1000]),
        ("sick", "sick", [4500, 500, 4927]),
        ("im2latex", "im2latex", [1000, 100, 100]),
    ],
)
def test_a_real_corpus_has_its_published_size(name, folder, sizes):
    if not (root := os.environ.get("JAXMT_DATA_DIR")) or not Path(root, folder).is_dir():
        pytest.skip(f"needs $JAXMT_DATA_DIR/{folder}")
    splits = [list(CORPORA[name].pairs(split)) for split in ("train", "dev", "test")]
    assert list(map(len, splits)) == sizes
    if name == "sick":
        assert round(Counter(y for _, y in splits[2])["NEUTRAL"] / 4927, 2) == 0.57
