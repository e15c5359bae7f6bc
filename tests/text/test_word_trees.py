import itertools
import os
from pathlib import Path

import numpy as np
import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text import word_trees
from jaxmt.text.lines import Text
from jaxmt.text.word_trees import Ontology

WORDNET = Path("/usr/share/wordnet")


def groups(tree):
    """The leaves under each inner node. Every node must have one parent."""
    assert sorted(itertools.chain(*tree)) == list(range(2 * len(tree)))
    under = [{leaf} for leaf in range(len(tree) + 1)]
    for left, right in tree:
        under.append(under[left] | under[right])
    return under[len(tree) + 1 :]


def depths(tree):
    return np.bincount([leaf for group in groups(tree) for leaf in group])


def test_huffmans_tree_has_the_shortest_mean_path():
    counts = np.random.default_rng(0).integers(1, 50, 6)
    possible = np.array(list(itertools.product(range(1, 6), repeat=6)))
    best = (possible[(0.5**possible).sum(axis=1) <= 1] @ counts).min()
    assert depths(word_trees.huffman_tree(counts)) @ counts == best


def test_a_random_tree_is_balanced_and_shuffled():
    tree = word_trees.random_tree(100)
    assert set(depths(tree)) == {6, 7} and set(range(50)) not in groups(tree)


@pytest.mark.parametrize("size", [40, 400])
def test_words_with_the_same_neighbours_cluster_together(size):
    rng = np.random.default_rng(0)
    classes = rng.permutation(size).reshape(4, -1)
    stream = classes[np.arange(60_000) % 4, rng.integers(size // 4, size=60_000)]
    tree = word_trees.cluster_tree(word_trees.context_vectors(stream[:-1], stream[1:], size))
    assert all(set(words) in groups(tree) for words in classes.tolist())
    assert depths(word_trees.cluster_tree(np.zeros((8, 3)))).tolist() == [3] * 8


def test_an_ontology_keeps_its_classes_and_finds_room_for_other_words(tmp_path):
    path = tmp_path / "tree"
    lines = "\ufeffanimal dog|animal\tcat||dog puppy|animal ox|tool axe|tool saw|tool dog|x y"
    path.write_bytes(lines.replace("|", "\r\n").encode())
    words = ["<s>", "Dog", "cat", "axe", "puppy", "saw", "ox", "the"]
    found = groups(Ontology(Text.file(path)).tree(words, np.eye(8)))
    assert all(x in found for x in ({1, 4}, {1, 2, 4, 6}, {3, 5}, {0, 7}))
    with pytest.raises(InputError, match="no word of the target"):
        Ontology(Text.file(path)).tree(["Hund", "Katze"], np.eye(2))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a b", "a b c"], "tree, line 2: 'a b c' is not a parent and its child"),
        (["x y", "a b", "b c", "c a"], "tree, line 2: b is under itself"),
        (["a a"], "tree, line 1"),
        ([f"{n} {n + 1}" for n in range(60)], "tree, line 51: more than 50 levels"),
        ([""], "no links"),
    ],
)
def test_a_bad_ontology_is_refused_with_its_line(lines, message):
    with pytest.raises(InputError, match=message):
        Ontology(Text("tree", lines))


def test_wordnet_becomes_an_ontology(printed, refused, tmp_path):
    assert "data.noun" in refused("wordnet", tmp_path)
    if not (WORDNET.is_dir() or os.environ.get("JAXMT_REQUIRE_WORDNET")):
        pytest.skip("needs Debian's wordnet-base")
    ontology = Ontology(Text("wordnet", printed("wordnet", WORDNET).splitlines()))
    words = ["dog", "dogs", "wolf", "horse", "car", "truck", "mice", "mouse", "the", "ate", "eats"]
    found = [{words[x] for x in group} for group in groups(ontology.tree(words, np.eye(11)))]
    for group in "dog dogs wolf", "dog dogs wolf horse mice mouse", "car truck", "ate eats":
        assert set(group.split()) in found
