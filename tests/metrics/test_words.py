from jaxmt.metrics.words import by_frequency, unknown_share


def test_f1_by_frequency_worked_out_by_hand():
    counts = {"the": 5000, "cat": 4, "dog": 1}
    made, wanted = ["the the cat Zed <unk>", "dog"], ["the dog Zed Quux", "dog the"]
    assert by_frequency(made, wanted, counts) == [
        {"from": 0, "to": 0, "words": 2, "recall": 1 / 2, "f1": 2 / 3},
        {"from": 1, "to": 4, "words": 2, "recall": 1 / 2, "f1": 1 / 2},
        {"from": 1000, "to": None, "words": 2, "recall": 1 / 2, "f1": 1 / 2},
    ]
    assert (unknown_share(made), unknown_share([""])) == (1 / 6, 0)
