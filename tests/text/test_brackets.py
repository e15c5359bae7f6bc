import random

import nltk
import pytest

from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets, pretokenize

TREEBANK = """\
( (S (NP-SBJ-1 (DT The) (NN dog))
     (VP (VBD tried)
         (S (NP-SBJ (-NONE- *-1)) (VP=2 (TO to) (VP (VB bark)))))
     (. .)) )

((FRAG (-LRB- -LRB-) (NP (NN yes)) (-RRB- -RRB-)))"""


def test_a_treebank_loses_its_tags_functions_and_traces():
    first, second = brackets.read(TREEBANK.splitlines(), "x")
    assert " ".join(first.symbols) == (
        "(S (NP XX XX )NP (VP XX (S (VP XX (VP XX )VP )VP )S )VP XX )S"
    )
    assert first.words == ["The", "dog", "tried", "to", "bark", "."]
    assert second.line() == "(FRAG (XX -LRB-) (NP (XX yes)) (XX -RRB-))"


def test_a_root_over_several_phrases_keeps_them_apart():
    lines = ["(TOP (NP (N a)) (VP (V b)))", "( (S (N a)) (. .))", "(ROOT (S (N a)))"]
    assert [tree.line() for tree in brackets.read(lines, "x")] == [
        "(X (NP (XX a)) (VP (XX b)))",
        "(X (S (XX a)) (XX .))",
        "(S (XX a))",
    ]


def test_any_symbols_become_a_tree_over_the_words_that_nltk_reads_alike():
    chance, symbols = random.Random(0), ["(S", "(NP", ")S", ")NP", "XX", "XX", "<unk>"]
    for _ in range(500):
        words = chance.choices(["a", "b", "(", "c)"], k=chance.randint(1, 5))
        tree = brackets.repaired(chance.choices(symbols, k=chance.randint(0, 14)), words)
        theirs = nltk.Tree.fromstring(tree.line())
        assert theirs.leaves() == tree.words and len(tree.words) == len(words)
        phrases = [(x.label(), x.leaves()) for x in theirs.subtrees() if x.label() != "XX"]
        assert sorted(phrases) == sorted((x, tree.words[a:b]) for x, a, b in tree.spans())
        assert brackets.read_each([tree.line()], "x") == [tree]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (N a))\n(S (N a)\n(S (N b))", "line 2: a bracket of this tree is never closed"),
        ("(S (N a)))", "line 1: '\\)' belongs to no phrase"),
        ("\nplain words", "line 2: 'plain' belongs to no phrase"),
    ],
)
def test_a_broken_tree_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=f"x.mrg, {message}"):
        list(brackets.read(text.splitlines(), "x.mrg"))


def test_a_formulas_tokens_are_what_leaves_ink():
    tokens = pretokenize.tokenize_latex("\\label{eq:1}\\frac{ab}2\\,\\%\\ x_{10}\t\\nonumber % why")
    assert tokens == r"\frac { a b } 2 \, \% ~ x _ { 1 0 }" == pretokenize.tokenize_latex(tokens)
