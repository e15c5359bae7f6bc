from jaxmt.text.word_trees import Tree  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import TreeBuilder as Growing  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import random_tree  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import huffman_tree  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import cluster_tree  # moved  # noqa  # fmt: skip
from jaxmt.text.word_trees import context_vectors  # moved  # noqa  # fmt: skip
