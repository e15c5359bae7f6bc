import random

import pytest

import jaxmt
from jaxmt.metrics.alignment import likelier_convention


def test_a_case_worked_by_hand():
    given = [[(0, 0), (1, 1), (2, 2)], [(0, 1)]]
    sure, possible = [[(0, 0), (1, 2)], [(0, 0)]], [[(1, 1)], []]
    assert jaxmt.alignment_scores(given, sure, possible) == pytest.approx(
        {"aer": 1 - (1 + 2) / (4 + 3), "precision": 2 / 4, "recall": 1 / 3}
    )


def test_without_possible_links_aer_is_one_minus_the_f_score():
    rng = random.Random(0)
    cells = [(i, j) for i in range(4) for j in range(4)]
    given, sure = ([rng.sample(cells, rng.randint(0, 9)) for _ in range(30)] for _ in "ab")
    hits = sum(link in true for ours, true in zip(given, sure, strict=True) for link in ours)
    precision, recall = (hits / sum(map(len, corpus)) for corpus in (given, sure))
    assert jaxmt.alignment_scores(given, sure)["aer"] == pytest.approx(
        1 - 2 * precision * recall / (precision + recall)
    )


def test_no_links_and_unequal_corpora():
    assert jaxmt.alignment_scores([[]], [[(0, 0)]]) == {"aer": 1, "precision": 0, "recall": 0}
    with pytest.raises(jaxmt.InputError, match="no sure link"):
        jaxmt.alignment_scores([[(0, 0)]], [[]])
    with pytest.raises(jaxmt.InputError, match="equally many"):
        jaxmt.alignment_scores([[], []], [[(0, 0)]])


def test_a_likelier_convention_is_named_and_text_is_refused():
    ours = [[(0, 2), (1, 0), (3, 1)], [(0, 1), (2, 4)]]
    assert likelier_convention(ours, ours) is None
    assert "is reversed" in likelier_convention(ours, [[(j, i) for i, j in x] for x in ours])
    shifted = [[(i + 1, j + 1) for i, j in x] for x in ours]
    assert likelier_convention(ours, shifted) == "one of them counts from another base"
    with pytest.raises(jaxmt.InputError, match="not as text"):
        jaxmt.alignment_scores(["0-0 1-1"], ["0-0 1-2"])
