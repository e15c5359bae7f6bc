import dataclasses

import numpy as np

from jaxmt.data.splits import Split
from jaxmt.inference.results import ForcedPair, TokenHypothesis
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation.engine import Engine
from jaxmt.tasks.translation.evaluation import evaluate
from jaxmt.text import links
from jaxmt.text.tokenizers.words import UNK, WordTokenizer


class AllUnknown(Engine):
    """Outputs four unknown words, attending to source word t at step t."""

    def __init__(self):
        self._source = self._target = WordTokenizer([])

    def search(self, weights, lines, decode):
        return [[TokenHypothesis([UNK] * 4, [0, 1, 2, 3, 4], 0, 0)]]

    def force_decode(self, *arguments):
        return [ForcedPair(0, np.zeros(5), False, np.eye(5), None)]


def test_the_alignment_is_chosen_on_dev_data_alone(tmp_path):
    emitted, read = (
        Split("", True, ["", ""], ["a b c d e"], [[x]]) for x in ("a b c d", "b c d e")
    )

    def scores(splits, **decode):
        config = merge_and_check({"decode": decode})
        result = evaluate(AllUnknown(), {}, config, splits, RunFolder(tmp_path))
        return result.alignment, result.splits["test"].bleu_replaced > 99

    assert scores({"dev": emitted, "test": read}) == ("emit", False)
    assert scores({"dev": read, "test": read}) == ("read", True)
    assert scores({"test": emitted}) == ("read", False)
    assert scores({"dev": read, "test": emitted}, alignment="emit") == ("emit", True)


def test_the_step_that_links_words_is_chosen_on_dev_links_alone(tmp_path):
    plain = Split("", True, ["", ""], ["a b c d e"], [["a b c d"]])
    emitted, read = (
        dataclasses.replace(
            plain, gold=links.Gold(links.parse([x], ""), ["a b c d e"], ["a b c d"])
        )
        for x in ("0-0 1-1 2-2 3-3", "1-0 2-1 3-2 4-3")
    )

    def scores(dev, test):
        splits = {"dev": dev, "test": test}
        result = evaluate(AllUnknown(), {}, merge_and_check({}), splits, RunFolder(tmp_path))
        return result.link_alignment, result.splits["test"].aer

    assert scores(emitted, read) == ("emit", 1)
    assert scores(read, read) == ("read", 0)
    assert scores(plain, read) == ("emit", 1)  # as chosen for unknown words
    assert scores(read, plain) == ("read", None)
