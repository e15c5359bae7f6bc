import numpy as np
import pytest

from jaxmt.store.run_folder import RunFolder


def test_a_run_stores_what_gives_the_perplexity_of_any_lines(counted):
    run = RunFolder(counted)
    stored = run.scored_sentences("test")
    statistics = stored.statistics["word_perplexity"]
    values = np.array(statistics.values)
    whole = statistics.score_of(values.sum(axis=0))
    assert whole == pytest.approx(run.read_result().test.word_perplexity)
    log_probs = np.loadtxt(counted / "eval/test.log_probs.txt")
    words = len(" ".join(stored.references[:3]).split()) + 3
    expected = np.exp(-log_probs[:3].sum() / words)
    assert statistics.score_of(values[:3].sum(axis=0)) == pytest.approx(expected, rel=1e-3)
