import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text.conventions import written_like

RAW = ['He said, "It\'s a well-known dog."', "Anna's cat sleeps.", "We left, and Tom stayed."]


@pytest.mark.parametrize(
    "references",
    [
        RAW,
        ['he said, "it\'s a well-known dog."', "anna's cat sleeps.", "we left, and tom stayed."],
        [
            'He said , " It \'s a well-known dog . "',
            "Anna 's cat sleeps .",
            "We left , and Tom stayed .",
        ],
        [
            "he said , &quot; it &apos;s a well @-@ known dog . &quot;",
            "anna &apos;s cat sleeps .",
            "we left , and tom stayed .",
        ],
    ],
)
def test_a_perfect_translation_becomes_the_references_in_any_convention(references):
    lines, changes = written_like(references, RAW, "en")
    assert lines == references and bool(changes) == (references != RAW)
    assert written_like(references, references, "en") == (references, [])


def test_a_transcript_loses_its_punctuation_but_not_its_decimal_points():
    assert written_like(["well it is 3.5"], ["Well, it is 3.5!"], "en").lines == ["well it is 3.5"]


@pytest.mark.parametrize(
    ("references", "cause"),
    [
        (["It ' s a well - known dog .", "He does n't sleep ."], "other rules than Moses's"),
        (["he saw Anna.", "we left, and Tom stayed."], "truecased"),
    ],
)
def test_a_convention_that_cannot_be_reproduced_is_refused(references, cause):
    with pytest.raises(InputError, match=cause):
        written_like(references, RAW, "en")
