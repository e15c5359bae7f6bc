"""The scores of tasks other than translation: exact match, ROUGE, bracket F1 and error rates.

Scores are in per cent. A metric may give several, and its first is the one that ranks models.
"""

import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxmt.metrics.preparation import prepare, spaced
from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets

Lines = Sequence[str]

# EVALB's COLLINS.prm leaves out punctuation by its tags. These are the words that have them.
PUNCTUATION = {",", ":", ";", "--", "-", "...", "``", "`", "''", ".", "?", "!"}
LABELS = {
    "exact_match": "Exact match",
    "edit_distance": "Edit distance",
    "accuracy": "Accuracy",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "f1": "Bracket F1",
    "precision": "Precision",
    "recall": "Recall",
    "wer": "WER",
    "cer": "CER",
}


def _accuracy(hypotheses: Lines, references: Lines) -> dict[str, float]:
    """Return the share of hypotheses that have exactly the words of their reference."""
    same = (x.split() == y.split() for x, y in zip(hypotheses, references, strict=True))
    return {"accuracy": statistics.fmean(same)}


def _exact_match(hypotheses: Lines, references: Lines) -> dict[str, float]:
    """Return the share of exact hypotheses, and the edit distance per reference token."""
    exact, edits = _accuracy(hypotheses, references), _error_rates(hypotheses, references)
    return {"exact_match": exact["accuracy"], "edit_distance": edits["wer"]}


def _error_rates(hypotheses: Lines, references: Lines) -> dict[str, float]:
    """Return the word error rate and the character error rate over all lines together."""
    import jiwer

    sides = list(references), list(hypotheses)
    return {"wer": jiwer.wer(*sides), "cer": jiwer.cer(*sides)}


class _StemmingTokenizer:
    """Like rouge-score's stemming tokenizer, except that it keeps letters outside ASCII."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = PorterStemmer().stem

    def tokenize(self, line: str) -> list[str]:
        """Return the lower-cased words without punctuation, stemming those of over three
        letters."""
        kept = (x if unicodedata.category(x)[0] in "LMN" else " " for x in line.lower())
        return [self._stem(x) if len(x) > 3 else x for x in "".join(kept).split()]


def _rouge(hypotheses: Lines, references: Lines) -> dict[str, float]:
    """Return the mean F1 over lines of ROUGE-1, ROUGE-2 and ROUGE-L."""
    from rouge_score.rouge_scorer import RougeScorer

    names = ["rouge1", "rouge2", "rougeL"]
    by_line = list(
        map(RougeScorer(names, tokenizer=_StemmingTokenizer()).score, references, hypotheses)
    )
    return {name: statistics.fmean(x[name].fmeasure for x in by_line) for name in names}


def _bracket_scores(hypotheses: Lines, references: Lines) -> dict[str, float]:
    """Return the labelled bracket F1, precision and recall of parse trees, as EVALB does."""
    in_output = in_gold = matched = 0
    trees = brackets.read_each(hypotheses, "the output"), brackets.read_each(references, "the gold")
    for number, (output, gold) in enumerate(zip(*trees, strict=True), 1):
        if output.words and len(output.words) != len(gold.words):
            raise InputError(
                f"line {number}: a tree of {len(output.words)} words for one of {len(gold.words)}. "
                "An output tree must have the same words as its gold tree."
            )
        output_spans, gold_spans = (_labelled_spans(tree, gold.words) for tree in (output, gold))
        in_output, in_gold = in_output + output_spans.total(), in_gold + gold_spans.total()
        matched += (output_spans & gold_spans).total()
    return {
        "f1": 2 * matched / (in_output + in_gold or 1),
        "precision": matched / (in_output or 1),
        "recall": matched / (in_gold or 1),
    }


def _labelled_spans(tree: brackets.Tree, words: Sequence[str]) -> Counter:
    """Return how often a parse tree has each phrase (label, start, stop).

    Positions skip the punctuation among `words`, the gold sentence, and the label PRT counts as
    ADVP.
    """

    def position(index: int) -> int:
        return sum(word not in PUNCTUATION for word in words[:index])

    spans = ((label, position(start), position(stop)) for label, start, stop in tree.spans())
    return Counter(
        ("ADVP" if label == "PRT" else label, start, stop)
        for label, start, stop in spans
        if start < stop
    )


class Metric(NamedTuple):
    """A value of decode.metric. Calling it scores hypotheses against their references."""

    fractions: Callable[[Lines, Lines], dict[str, float]]  # returns the scores by name, from 0 to 1
    note: str  # explains the scores under a table
    sign: int = 1  # -1 if lower is better

    def __call__(self, hypotheses: Lines, references: Lines) -> dict[str, float]:
        """Return the scores by name, in per cent. In a script without spaces, each character counts
        as a word. A pair that is blank on both sides does not count."""
        text = prepare(hypotheses, [references])
        if self.fractions is _bracket_scores:  # a tree marks its words, and errors cite lines
            found = self.fractions(text.hypotheses, text.targets)
        else:
            pairs = zip(text.hypotheses, text.targets, strict=True)
            not_blank = (pair for pair in pairs if "".join(pair).strip())
            sides = zip(*not_blank, strict=True)
            found = self.fractions(*([spaced(x, text.unit) for x in side] for side in sides))
        if text.unit == "character" and "cer" in found:
            found["cer"] = found["wer"]  # the spaces that were just put in are no characters
        return {name: 100.0 * x for name, x in found.items()}


METRICS = {
    "exact_match": Metric(
        _exact_match, "Edit distance: token insertions, deletions and substitutions per token."
    ),
    "accuracy": Metric(_accuracy, ""),
    "rouge": Metric(_rouge, "ROUGE: the mean F1 of lower-cased Porter stems."),
    "brackets": Metric(_bracket_scores, "Labelled brackets, without punctuation, and PRT as ADVP."),
    "wer": Metric(_error_rates, "WER, CER: word and character error rate; lower is better.", -1),
}


def label(name: str) -> str:
    """Return the heading under which a score is shown. A plugin's score is shown by its name."""
    return LABELS.get(name, name)


def style(name: str, decimals: int = 1) -> str:
    """Return a score's format specification. A plugin's score may be of any size, so it gets four
    significant digits instead of fixed decimals."""
    return f".{decimals}f" if name in LABELS else ".4g"


def as_text(scores: dict[str, float]) -> str:
    """Return scores as one line, such as "WER 12.50, CER 4.20"."""
    return ", ".join(f"{label(name)} {x:{style(name, 2)}}" for name, x in scores.items())


def cost_sign(figure: str, metric: str, lower_is_better: bool | None = False) -> int:
    """Return the factor, 1 or -1, that turns a dev score into a cost, for which lower is better.

    `figure` is a value of train.best_metric, where "score" stands for the first score of `metric`,
    a value of decode.metric. `lower_is_better` is consulted only if that metric is a plugin's.
    """
    if figure == "score" and metric in METRICS:
        return -METRICS[metric].sign
    if figure == "score":
        return 1 if lower_is_better else -1
    return 1 if figure in ("perplexity", "ter") else -1
