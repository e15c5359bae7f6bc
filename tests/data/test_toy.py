import collections
import hashlib
import re

import pytest

from jaxmt.data.corpora import toy
from jaxmt.text.tokenizers.words import UNK, WordTokenizer


@pytest.fixture(scope="module")
def corpus():
    return toy.generate()


def test_the_corpus_never_changes(corpus):
    """Stored runs hold its checksums, and could not resume on other sentences."""
    assert hashlib.sha256(repr(corpus).encode()).hexdigest()[:16] == "10d0de3ed320efe0"


def test_sentences_have_3_to_40_words(corpus):
    lengths = {len(side.split()) for pairs in corpus.values() for p in pairs for side in p[:2]}
    assert lengths == set(range(3, 41))


def test_no_held_out_sentence_is_in_training(corpus):
    for side in 0, 1:
        train, dev, test = ({p[side] for p in corpus[name]} for name in ("train", "dev", "test"))
        assert not train & (dev | test) and not dev & test


@pytest.mark.parametrize(
    "diagonal", [lambda j, s, t: min(j, s - 1), lambda j, s, t: round(j * (s - 1) / (t - 1))]
)
def test_a_diagonal_alignment_is_poor(corpus, diagonal):
    matches = links = 0
    for pair in corpus["test"]:
        s, t = len(pair.english.split()), len(pair.german.split())
        matches += len({(diagonal(j, s, t), j) for j in range(t)} & set(pair.links))
        links += t + len(pair.links)
    assert 1 - 2 * matches / links >= 0.4


def test_links_join_translations_and_names_are_unknown(corpus):
    counts = collections.Counter(word for pair in corpus["train"] for word in pair.english.split())
    tokenizer = WordTokenizer.learn(counts, min_count=2)
    known = {"dog": "Hund", "because": "weil", "today": "heute", "seen": "gesehen", ".": "."}
    names = 0
    for pair in corpus["test"]:
        english, german = pair.english.split(), pair.german.split()
        assert [i for i, _ in pair.links] == list(range(len(english)))
        assert sorted(j for _, j in pair.links) == [j for j, w in enumerate(german) if w != ","]
        for i, j in pair.links:
            assert german[j] == known.get(english[i], german[j])
            assert (tokenizer.encode(english[i]) == [UNK]) == english[i][0].isupper()
            if english[i][0].isupper():
                names += 1
                assert german[j] == english[i]
    assert names > 100


def test_german_agrees_and_puts_the_verb_last_in_subordinate_clauses(corpus):
    text = "\n".join(pair.german for pair in corpus["train"])

    def before(noun):
        return set(re.findall(rf"(\w+ klein\w*) {noun}\b", text))

    assert before("Hund") == {
        *("der kleine", "den kleinen", "dem kleinen"),
        *("ein kleiner", "einen kleinen", "einem kleinen"),
    }
    assert before("Katze") == {"die kleine", "der kleinen", "eine kleine", "einer kleinen"}
    assert before("(?:Pferd|Hund|Kamel|König)en") == {"den kleinen", "einigen kleinen"}
    assert set(re.findall(r"weil ein [^,.]*? gesehen (\w+) [,.]", text)) == {"hat"}
    assert set(re.findall(r"weil einige [^,.]*? gesehen (\w+) [,.]", text)) == {"haben"}
