"""The applications' named corpora. docs/applications.md says where each comes from."""

import random
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxmt.data import formats
from jaxmt.data.corpora import downloads, generated_media, generated_text
from jaxmt.data.corpora.generated_text import draw_splits
from jaxmt.data.corpora.names import SOURCES
from jaxmt.data.formats import Pair
from jaxmt.data.splits import Location
from jaxmt.text.lines import Text, pair_up

GITHUB = "https://raw.githubusercontent.com"
BABI = f"{GITHUB}/harvardnlp/MemN2N/f32f9531ba4230a7accc06b467c53d4d7322f62f/babi_data/en"
SICK = f"{GITHUB}/brmson/dataset-sts/e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014"
BABI_TASKS = "qa1_single-supporting-fact", "qa2_two-supporting-facts", "qa3_three-supporting-facts"
BABI_DEV = 100  # the last training questions, which are whole stories
SHA256 = {
    "qa1_test": "55acf66cef2f6d798e2aa1d056e1ec8f24e910ea9215b639450574321132959b",
    "qa1_train": "c64ba9b1a49bbb111ffc4cd2ae4f129d25c012399dd7ade9679eea464b9afb05",
    "qa2_test": "eff93fb9cd81ba02eb765772cf7cc269769ed44ec71cbbbc19cfb16ee5eba0f6",
    "qa2_train": "a4978af5bc0dc30191810e7c9949aaa6eae939ed0f6beb9fcb5f4330c2a27860",
    "qa3_test": "17795c977100baf8188f386522ae301b62d6c1a13efc01b3aea781e588b4d57f",
    "qa3_train": "a6e78019f36a02a7ed71fe6aaded0b563ff09c8deec392931801fcd9c6af4d60",
    "SICK_test_annotated": "4e313cdff4143122ee30541df2821f87f57c85d2763ab1a436fdb9863e34c1cc",
    "SICK_train": "266cf8047149bd1d68138dd30439f3122bff30069740ac6705bb6197d9f1b48e",
    "SICK_trial": "5a88cfb62f8c6bd2a3cce0f2421ba2cb8c2be5ab4a800f6f01e2c64aafb7db56",
}


class Corpus(NamedTuple):
    """A built-in corpus for a task other than translation, such as parsing or speech
    recognition."""

    pairs: Callable[[str], Iterable[Pair]]  # gives the pairs of the split with that name
    synthetic: bool = False
    has_longer: bool = False  # whether it has a second test set, of longer inputs than in training

    def locate(self, name: str, split: str) -> Location:
        """Load a split, such as "dev", downloading or generating it if need be. `name` is this
        corpus's value of data.corpus."""
        label, of_files = f"{name} {split}", SOURCES[name] != "text"
        return formats.as_location(label, self.synthetic, label, self.pairs(split), of_files)


def _downloaded_text(folder: str, url: str, stem: str) -> Text:
    """Return the file `stem`.txt of bAbI or SICK, which is downloaded from `url` into `folder` if
    need be."""
    sha256 = SHA256[re.sub(r"_\w+-supporting-facts?", "", stem)]
    return Text.file(downloads.locate(f"{folder}/{stem}.txt", f"{url}/{stem}.txt", sha256))


def _babi_pairs(task: str, split: str) -> list[Pair]:
    """Return a split of a bAbI task. It has no dev set, so the last training questions serve as
    one."""
    stem = f"{task}_{'test' if split == 'test' else 'train'}"
    pairs = list(formats.read_babi(_downloaded_text("babi", BABI, stem)))
    return {"train": pairs[:-BABI_DEV], "dev": pairs[-BABI_DEV:], "test": pairs}[split]


def _sick_pairs(split: str) -> Iterable[Pair]:
    """Return a split of SICK, whose trial set serves as the dev set."""
    stem = {"train": "train", "dev": "trial", "test": "test_annotated"}[split]
    return formats.read_inference(_downloaded_text("sick", SICK, f"SICK_{stem}"))


def _supplied_text(name: str, origin: str) -> Text:
    """Return a file that the user must put under `$JAXMT_DATA_DIR`. `origin` says where to get
    it."""
    return Text.file(downloads.find_supplied([name], f"{origin}; see docs/applications.md"))


def _headline_pairs(split: str) -> Iterable[Pair]:
    """Return a split of the user's copy of the Reuters articles with their titles."""
    names = (f"reuters_headlines/{split}.{side}" for side in ("article", "title"))
    sides = [_supplied_text(name, "Reuters-21578") for name in names]
    return ((article, title) for article, title in pair_up(sides))


def _treebank_pairs(split: str) -> Iterable[Pair]:
    """Return a split of the user's copy of the Penn Treebank's parse trees."""
    return formats.read_trees(
        _supplied_text(f"ptb_trees/{split}.mrg", "NLTK's sample of the Treebank")
    )


def _im2latex_pairs(split: str) -> Iterable[Pair]:
    """Return a split of the user's copy of im2latex, as paths of images with their formulas."""
    name = f"im2latex/{'validate' if split == 'dev' else split}.lst"
    return formats.read_im2latex(_supplied_text(name, "https://github.com/harvardnlp/im2markup"))


def _random_corpus(draw: Callable[[random.Random], Pair], train: int) -> Corpus:
    """Return a corpus of `train` training pairs, 200 dev pairs and 200 test pairs, all made by
    `draw`."""
    return Corpus(lambda split: draw_splits(draw, train, 200)[split], True)


def _corpus_of_files(make: Callable[[], Path], synthetic: bool = True) -> Corpus:
    """Return a corpus of recordings or images. `make` returns their folder, with a SPLIT.tsv per
    split."""
    return Corpus(
        lambda split: formats.read_file_list(Text.file(make() / f"{split}.tsv")), synthetic
    )


def _algorithmic_corpus(name: str) -> Corpus:
    """Return the corpus of lists of numbers to "copy", "reverse" or "sort", as `name` says."""
    return Corpus(
        lambda split: generated_text.algorithmic_corpus(name)[split], True, has_longer=True
    )


CORPORA: dict[str, Corpus] = {
    **{name: _algorithmic_corpus(name) for name in generated_text.ALGORITHMS},
    "reuters_headlines": Corpus(_headline_pairs),
    "ptb_trees": Corpus(_treebank_pairs),
    **{
        f"babi_{n}": Corpus(partial(_babi_pairs, task), True)
        for n, task in enumerate(BABI_TASKS, 1)
    },
    "sick": Corpus(_sick_pairs),
    "fsdd": _corpus_of_files(generated_media.spoken_digit_corpus, synthetic=False),
    "formulas": _corpus_of_files(
        partial(generated_media.formula_corpus, "formulas", range(10, 31), 20_000, 1000)
    ),
    "im2latex": Corpus(_im2latex_pairs),
    "scenes": _corpus_of_files(partial(generated_media.scene_corpus, "scenes", 5, 10_000, 1000)),
    "toy_headlines": _random_corpus(generated_text.draw_headline, 3000),
    "toy_trees": _random_corpus(generated_text.draw_tree, 2000),
    "toy_stories": _random_corpus(generated_text.draw_story, 2000),
    "toy_inference": _random_corpus(generated_text.draw_inference, 3000),
    "toy_speech": _corpus_of_files(generated_media.tone_corpus),
    "toy_formulas": _corpus_of_files(
        partial(generated_media.formula_corpus, "toy_formulas", range(3, 8), 2000, 100)
    ),
    "toy_scenes": _corpus_of_files(
        partial(generated_media.scene_corpus, "toy_scenes", 2, 2000, 100)
    ),
}
