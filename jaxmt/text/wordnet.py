from jaxmt.text.word_trees import PARTS_OF_SPEECH as PARTS  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import wordnet_links as is_a_links  # moved  # noqa  # fmt: skip
