import pytest
from rouge_score.rouge_scorer import RougeScorer

from jaxmt.metrics.applications import METRICS
from jaxmt.metrics.metric import Outputs, values_of
from jaxmt.runtime.errors import InputError


def scored(metric, outputs, references):
    return values_of(METRICS[metric].score(Outputs(outputs, [references])))


def test_error_rates_are_over_the_whole_set_and_an_empty_output_is_wrong():
    outputs, references = ["a x c d", "", "e  f", ""], ["a b c", "dd", "e f", ""]
    assert scored("wer", outputs, references) == pytest.approx({"wer": 300 / 6, "cer": 500 / 10})
    exact = scored("exact_match", outputs, references)
    assert exact == pytest.approx({"exact_match": 100 / 3, "edit_distance": 50})


def test_rouge_is_the_librarys_and_keeps_letters_outside_ascii():
    output, reference = "Banks raised U.S. rates, again", "U.S. BANK <XY> RAISES ITS RATE"
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(reference, output)
    expected = {name: 100 * x.fmeasure for name, x in theirs.items()}
    assert scored("rouge", [output], [reference]) == pytest.approx(expected)
    assert scored("rouge", ["банк растёт"], ["банк падает"])["rouge1"] == 50
    assert scored("rouge", ["हिन्दी भाषा"], ["हिन्दी भूषी"])["rouge1"] == 50


def test_brackets_count_labelled_spans_without_punctuation():
    gold = "(S (NP (D a) (N b)) (VP (V c) (PRT (R d))) (. .))"
    ours = "(S (NP (NP (XX a)) (XX b)) (PP (XX c) (ADVP (XX d) (XX .))))"
    scores = scored("brackets", [ours, ""], [gold, "(S (N e))"])
    assert scores == pytest.approx({"f1": 60, "precision": 60, "recall": 60})
    scores = scored("brackets", [ours], [gold])
    assert scores == pytest.approx({"f1": 200 / 3, "precision": 60, "recall": 75})
    with pytest.raises(InputError, match="line 1: a tree of 1 words for one of 5"):
        scored("brackets", ["(S (N e))"], [gold])
