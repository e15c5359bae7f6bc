"""Each task's standard scores, in per cent. A metric's first score is the one that ranks models."""

import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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
    same = (x.split() == y.split() for x, y in zip(hypotheses, references, strict=True))
    return {"accuracy": statistics.fmean(same)}


def _exact_match(hypotheses: Lines, references: Lines) -> dict[str, float]:
    exact, edits = _accuracy(hypotheses, references), _error_rates(hypotheses, references)
    return {"exact_match": exact["accuracy"], "edit_distance": edits["wer"]}


def _error_rates(hypotheses: Lines, references: Lines) -> dict[str, float]:
    import jiwer

    sides = list(references), list(hypotheses)
    return {"wer": jiwer.wer(*sides), "cer": jiwer.cer(*sides)}


class _Stems:
    """Like rouge-score's stemming tokenizer, except that it keeps letters outside ASCII."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = PorterStemmer().stem

    def tokenize(self, line: str) -> list[str]:
        kept = (x if unicodedata.category(x)[0] in "LMN" else " " for x in line.lower())
        return [self._stem(x) if len(x) > 3 else x for x in "".join(kept).split()]


def _rouge(hypotheses: Lines, references: Lines) -> dict[str, float]:
    from rouge_score.rouge_scorer import RougeScorer

    names = ["rouge1", "rouge2", "rougeL"]
    each = list(map(RougeScorer(names, tokenizer=_Stems()).score, references, hypotheses))
    return {name: statistics.fmean(x[name].fmeasure for x in each) for name in names}


def _brackets(hypotheses: Lines, references: Lines) -> dict[str, float]:
    found = wanted = shared = 0
    trees = brackets.read_each(hypotheses, "the output"), brackets.read_each(references, "the gold")
    for number, (ours, gold) in enumerate(zip(*trees, strict=True), 1):
        if ours.words and len(ours.words) != len(gold.words):
            raise InputError(
                f"line {number}: a tree of {len(ours.words)} words for one of {len(gold.words)}"
            )
        own, true = (_phrases(tree, gold.words) for tree in (ours, gold))
        found, wanted = found + own.total(), wanted + true.total()
        shared += (own & true).total()
    return {
        "f1": 2 * shared / (found + wanted or 1),
        "precision": shared / (found or 1),
        "recall": shared / (wanted or 1),
    }


def _phrases(tree: brackets.Tree, words: Sequence[str]) -> Counter:
    def place(index: int) -> int:
        return sum(word not in PUNCTUATION for word in words[:index])

    spans = ((label, place(start), place(stop)) for label, start, stop in tree.spans())
    return Counter(("ADVP" if x == "PRT" else x, a, b) for x, a, b in spans if a < b)


class Metric(NamedTuple):
    fractions: Callable[[Lines, Lines], dict[str, float]]
    note: str
    sign: int = 1  # -1 if lower is better

    def __call__(self, hypotheses: Lines, references: Lines) -> dict[str, float]:
        """Return the scores by name. In a script without spaces, each character counts as a word.
        A pair that is blank on both sides does not count."""
        text = prepare(hypotheses, [references])
        if self.fractions is _brackets:  # which has its own words, and reports errors by line
            found = self.fractions(text.hypotheses, text.targets)
        else:
            pairs = zip(text.hypotheses, text.targets, strict=True)
            sides = zip(*(pair for pair in pairs if "".join(pair).strip()), strict=True)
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
    "brackets": Metric(_brackets, "Labelled brackets, without punctuation, and PRT as ADVP."),
    "wer": Metric(_error_rates, "WER, CER: word and character error rate; lower is better.", -1),
}


def label(name: str) -> str:
    return LABELS.get(name, name)


def style(name: str, decimals: int = 1) -> str:
    """A score's format. A plugin's may be of any size."""
    return f".{decimals}f" if name in LABELS else ".4g"


def as_text(scores: dict[str, float]) -> str:
    return ", ".join(f"{label(name)} {x:{style(name, 2)}}" for name, x in scores.items())


def as_cost(figure: str, metric: str, stored: Mapping[str, Any] | None = None) -> int:
    """The factor that makes lower better, for a value of train.best_metric. "score" is that of the
    `metric`. The direction of a plugin's metric is in a record that the run has `stored`."""
    if figure == "score" and metric in METRICS:
        return -METRICS[metric].sign
    if figure == "score":
        return 1 if (stored or {}).get("lower_is_better") else -1
    return 1 if figure in ("perplexity", "ter") else -1


def dev_figure(result: Mapping[str, Any], figure: str) -> float | None:
    """A finished run's dev score, by a value of train.best_metric. Perplexity is per word, or
    per character in a script without spaces, so that it can be compared between vocabularies."""
    dev = result["dev"]
    if figure == "score":
        return next(iter(dev.get("scores", {}).values()), None)
    return dev.get("word_perplexity" if figure == "perplexity" else figure) or dev.get(figure)


def dev_cost(result: Mapping[str, Any], figure: str, metric: str) -> float | None:
    """The same, such that lower is better."""
    value = dev_figure(result, figure)
    return None if value is None else value * as_cost(figure, metric, result)
