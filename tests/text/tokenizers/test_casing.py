import pytest

from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.training_data import TrainingData, pair_batches
from jaxmt.text.tokenizers.words import EOS, UNK, WordTokenizer
from tests.helpers import write_pair

LINES = [
    "The dog sees Paris .",
    "Paris sees the dog .",
    "Dog and the NATO .",
    "Two",
    '" The end ! So "',
]


def learn(tmp_path, lines=LINES, **settings):
    prefix = write_pair(tmp_path / "train", map(str.lower, lines), lines)
    config = merge_and_check({"data.train": prefix, "train.batch_size": 9}, settings)
    data = TrainingData(config)
    return data, config, data.learn_tokenizers(config)


def test_truecasing_changes_only_a_lines_first_word(tmp_path):
    target = learn(tmp_path, **{"data.case": "truecase"})[2][1]
    assert {"dog", "Paris", "NATO", "Two"} <= set(target.words) and "Dog" not in target.words
    assert target.encode("DOG sees Dog") == [*target.ids(["dog", "sees"]), UNK]
    assert [target.decode(target.encode(line)) for line in LINES] == LINES


def test_lower_casing_is_undone_as_far_as_words_alone_allow(tmp_path):
    source, target = learn(tmp_path, **{"data.case": "lower"})[2]
    assert source.words == target.words
    target = WordTokenizer.from_json(target.to_json())
    assert [target.decode(target.encode(line.upper())) for line in LINES] == LINES
    assert source.decode(source.encode("The dog sees Paris")) == "the dog sees paris"
    assert target.decode(target.encode("iPad sees"), ["iPad", "x"]) == "iPad sees"
    assert target.decode(target.encode("zebra sees"), ["zebra", "x"]) == "Zebra sees"


@pytest.mark.parametrize("case", ["keep", "lower", "truecase"])
def test_training_reads_the_ids_that_translation_does(case, tmp_path):
    data, config, tokenizers = learn(tmp_path, **{"data.case": case})
    rows = [
        row[row != 0].tolist()
        for row in pair_batches(data.encoded(tokenizers), config)[0].target[:5]
    ]
    assert sorted(rows) == sorted([*tokenizers[1].encode(line), EOS] for line in LINES)
    ids = [index for row in rows for index in row]
    assert data.encoded(tokenizers).target_counts().tolist() == list(
        map(ids.count, range(len(tokenizers[1])))
    )
    assert UNK not in ids


def test_vocabularies_are_joint_when_all_is_tied_and_else_have_their_own_sizes(tmp_path):
    source, target = learn(tmp_path, ["A A b", "A c c"], **{"model.tie_embeddings": "all"})[2]
    assert source.words == target.words == ["c", "A", "a", "b"]
    source, target = learn(tmp_path, **{"data.vocab_size": 3, "data.target_vocab_size": 2})[2]
    assert (len(source.words), len(target.words)) == (3, 2)
