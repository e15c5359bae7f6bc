from jaxmt.metrics.word_frequency import word_scores


def test_f1_by_frequency_worked_out_by_hand():
    counts = {"the": 5000, "cat": 4, "dog": 1}
    made, wanted = ["the the cat Zed <unk>", "dog"], ["the dog Zed Quux", "dog the"]
    assert word_scores(made, wanted, counts) == {
        "by_frequency": [
            {"from": 0, "to": 0, "words": 2, "recall": 1 / 2, "f1": 2 / 3},
            {"from": 1, "to": 4, "words": 2, "recall": 1 / 2, "f1": 1 / 2},
            {"from": 1000, "to": None, "words": 2, "recall": 1 / 2, "f1": 1 / 2},
        ],
        "frequency_unit": "word",
        "unknown_share": 1 / 6,
    }
    assert word_scores([""], ["a"], {})["unknown_share"] == 0


def test_without_spaces_characters_are_counted_in_training_too():
    whole = word_scores(["猫が<unk>眠る"], ["犬が眠った"], {"猫が眠る": 3, "犬が走る": 2})
    assert whole == {
        "by_frequency": [
            {"from": 0, "to": 0, "words": 2, "recall": 0, "f1": 0},
            {"from": 1, "to": 4, "words": 2, "recall": 1 / 2, "f1": 1 / 2},
            {"from": 5, "to": 19, "words": 1, "recall": 1, "f1": 2 / 3},
        ],
        "frequency_unit": "character",
        "unknown_share": 1 / 5,
    }
    counts = {"猫が@@": 3, "眠る": 3, "犬が@@": 2, "走る": 2}
    assert word_scores(["猫が@@ <unk>@@ 眠る"], ["犬が@@ 眠った"], counts) == whole


def test_text_that_was_cut_beforehand_goes_by_the_counts_of_its_subwords():
    counts = {"Fahr@@": 5, "rad": 5, "ein": 5}
    found = word_scores(["ein Fahr@@ <unk>"], ["ein Fahr@@ rad"], counts)
    assert (found["frequency_unit"], found["unknown_share"]) == ("subword", 1 / 2)
    assert [(x["from"], x["words"], x["recall"]) for x in found["by_frequency"]] == [(5, 3, 2 / 3)]
    assert word_scores(["ein Fahr@@ rad"], ["ein Fahrrad"], counts)["by_frequency"] == []


def test_unicode_forms_are_one_word():
    (bucket,) = word_scores(["Ba\u0308r"], ["Bär"], {"Ba\u0308r": 3, "Bär": 3})["by_frequency"]
    assert (bucket["from"], bucket["f1"]) == (5, 1)
