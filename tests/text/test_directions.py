import pytest

from jaxmt.text.directions import direction


@pytest.mark.parametrize("language", ["he", "iw", "heb", "Hebrew", "ar", "arb_Arab", "pa-PK", "dv"])
def test_a_right_to_left_language_outweighs_foreign_names(language):
    assert direction("John Smith Junior הלך", language) == "rtl"


@pytest.mark.parametrize("language", ["en", "zh-TW", "pa", "ur-Latn"])
def test_so_does_a_left_to_right_language(language):
    assert direction("דוד בן גוריון left", language) == "ltr"


@pytest.mark.parametrize("language", ["", "src", "tgt", "article"])
def test_without_a_language_most_words_decide(language):
    assert direction("Tom הלך הביתה", language) == "rtl"
    assert direction("דוד went home", language) == "ltr"
    assert direction("12 .", language) == "ltr"


def test_a_sentence_that_is_wholly_foreign_keeps_its_own_direction():
    assert direction("<2de> שלום <unk> </s>", "en") == "rtl"
    assert direction("Good morning!", "he") == "ltr"
    assert direction("<unk> 12 </s>", "he") == "rtl"
