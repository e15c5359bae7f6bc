from jaxmt.tasks.application_data import ApplicationData
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.text.tokenizers.applications import SentenceTokenizer


def test_a_long_sentence_is_cut_from_its_end():
    tokenizer = SentenceTokenizer(list("abcd.?"), None, 3)
    assert tokenizer.split("a b . a b c d ?") == ["a b .", "a b", "c d ?"]


def test_a_stop_left_on_its_word_changes_neither_vocabulary_nor_ids(tmp_path):
    (file := tmp_path / "stories.tsv").write_text("ann ran. bo sat. who ran?\tann\n")
    data = {"train": str(file), "dev": str(file), "format": "tsv", "keep_overlap": True}
    config = merge_and_check({"data": data, "model": {"embedder": "sentences"}})
    tokenizer = ApplicationData(config).learn_tokenizers(config)[0]
    assert set(tokenizer.words) == {"ann", "ran", "bo", "sat", "who", ".", "?"}
    assert tokenizer.array("bo ran. who?").tolist() == tokenizer.array("bo ran . who ?").tolist()
