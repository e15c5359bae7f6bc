from jaxmt.text.word_trees import MAX_LEVELS  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import Ontology  # moved  # noqa  # fmt: skip
