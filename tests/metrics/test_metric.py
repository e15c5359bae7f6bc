"""Every metric's statistics of single sentences, against the metric's own tool on those lines."""

import jiwer
import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import BLEU, CHRF, TER

from jaxmt.metrics.metric import Outputs, values_of
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.scoring import find_metric
from jaxmt.testing import check_part

WORDS = ["a", "cat", "sat", "on", "the", "mats", "running", "dogs"]


def lines(seed, count=40):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS, random.integers(1, 9))) for _ in range(count)]


FIRST, SECOND = lines(1), lines(2)
HYPOTHESES = ["", *FIRST[1:15], *lines(3, 25)]


def rouge_l(hypotheses, references):
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    pairs = zip(references[0], hypotheses, strict=True)
    return 100 * np.mean([scorer.score(*pair)["rougeL"].fmeasure for pair in pairs])


ORACLES = {
    ("bleu", "bleu"): lambda *text: BLEU().corpus_score(*text).score,
    ("chrf", "chrf"): lambda *text: CHRF().corpus_score(*text).score,
    ("chrf++", "chrf++"): lambda *text: CHRF(word_order=2).corpus_score(*text).score,
    ("ter", "ter"): lambda *text: TER().corpus_score(*text).score,
    ("wer", "wer"): lambda ours, gold: 100 * jiwer.wer(gold[0], ours),
    ("wer", "cer"): lambda ours, gold: 100 * jiwer.cer(gold[0], ours),
    ("accuracy", "accuracy"): lambda ours, gold: 100 * np.mean(np.equal(ours, gold[0])),
    ("rouge", "rougeL"): rouge_l,
}


@pytest.mark.parametrize(("metric", "name"), ORACLES)
def test_summed_statistics_give_the_score_of_any_sample_of_lines(metric, name):
    score = find_metric(metric).score(Outputs(HYPOTHESES, [FIRST, SECOND]))[name]
    assert score.value == pytest.approx(ORACLES[metric, name](HYPOTHESES, [FIRST, SECOND]))
    assert score.lower_is_better == (metric in ("ter", "wer"))
    for sample in np.random.default_rng(0).integers(40, size=40), [0], [20, 20]:
        ours, *gold = ([text[n] for n in sample] for text in (HYPOTHESES, FIRST, SECOND))
        sums = np.array(score.sentences.values, float)[sample].sum(axis=0)
        assert score.sentences.score_of(sums) == pytest.approx(ORACLES[metric, name](ours, gold))


def test_a_pair_of_blank_lines_keeps_its_place_and_counts_for_nothing():
    score = find_metric("accuracy").score(Outputs(["a", "", "b"], [["a", "", "c"]]))["accuracy"]
    assert (score.value, score.sentences.values) == (50, [[100, 1], [0, 0], [0, 1]])


PLUGIN = """
import numpy as np
def get_config(): return {"options.factor": 2}
def copied(hypotheses, references, sources, factor):
    by_line = factor * np.equal(hypotheses, sources)
    return {"copied": by_line, "lines": len(sources)}
copied.lower_is_better = True
def too_few(hypotheses, references): return [1.0]
def nested(hypotheses, references): return [[1.0], [2.0]]
def infinite(hypotheses, references): return [1.0, float("inf")]
def broken(hypotheses, references): return 1 / 0
"""


@pytest.fixture
def plugin(tmp_path):
    (path := tmp_path / "mine.py").write_text(PLUGIN)
    return path


def test_a_plugin_can_take_sources_and_score_each_line(plugin):
    outputs = Outputs(["Bären", "x"], [["bears", "y"]], ["Ba\u0308ren", "z"])
    scores = find_metric("plugin:copied", plugin).score(outputs)
    assert values_of(scores) == {"copied": 1, "lines": 2}
    assert scores["copied"].sentences.values == [[2, 1], [0, 1]]
    assert scores["copied"].lower_is_better and scores["lines"].sentences is None


def test_check_part_gives_a_metric_sources():
    check_part(lambda ours, gold, sources: [len(x) for x in ours[: len(sources)]], "metric")


def test_a_plugins_version_follows_its_code_and_options_but_not_its_neighbours(plugin):
    def version(text):
        plugin.write_text(text)
        return find_metric("plugin:copied", plugin).version

    assert version(PLUGIN) == version(PLUGIN.replace("1 / 0", "0  # mended"))
    assert version(PLUGIN) != version(PLUGIN.replace("factor *", "factor +"))
    assert version(PLUGIN) != version(PLUGIN.replace('factor": 2', 'factor": 3'))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plugin:copied", "needs the source sentences; give them with --source"),
        ("plugin:too_few", "gave 1 scores for 2 lines"),
        ("plugin:nested", "must give a number, a number for each line"),
        ("plugin:infinite", "gave inf"),
        ("plugin:broken", r"mine.py, line \d+: ZeroDivisionError"),
        ("plugin:absent", "no function absent"),
        ("meteor", "must be one of bleu, chrf"),
    ],
)
def test_a_metric_that_cannot_score_is_refused(plugin, name, message):
    with pytest.raises(InputError, match=message):
        find_metric(name, plugin).score(Outputs(["a", "b"], [["a", "c"]]))
