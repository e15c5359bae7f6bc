from jaxmt.config.resolve import resolve
from jaxmt.data.corpora import Split
from jaxmt.inference.engine import Engine, Found, Scores
from jaxmt.inference.evaluation import evaluate
from jaxmt.runs.run_folder import RunFolder
from jaxmt.text.words import UNK, WordTokenizer


class AllUnknown(Engine):
    """Outputs four unknown words, attending to source word t at step t."""

    def __init__(self):
        self.task = type("Task", (), {"tokenizers": [WordTokenizer([])] * 2})

    def search(self, weights, lines, decode):
        return [[Found([UNK] * 4, [0, 1, 2, 3, 4], 0, 0)]]

    def force(self, *arguments):
        return Scores(1.0, 5, [0.0]), 0.0


def test_the_alignment_is_chosen_on_dev_data_alone(tmp_path):
    emitted, read = (
        Split("", True, ["", ""], ["a b c d e"], [[x]]) for x in ("a b c d", "b c d e")
    )

    def scores(splits, **decode):
        config = resolve({"decode": decode})
        result = evaluate(AllUnknown(), {}, config, splits, RunFolder(tmp_path))
        return result["alignment"], result["test"]["bleu_replaced"] > 99

    assert scores({"dev": emitted, "test": read}) == ("emit", False)
    assert scores({"dev": read, "test": read}) == ("read", True)
    assert scores({"test": emitted}) == ("read", False)
    assert scores({"dev": read, "test": emitted}, alignment="emit") == ("emit", True)
