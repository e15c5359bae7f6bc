"""The scores of tasks other than translation: exact match, ROUGE, bracket F1 and error rates.

Scores are in per cent. A metric may give several, and its first is the one that ranks models.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxmt.metrics import translation
from jaxmt.metrics.metric import Outputs, Score, Scores, SentenceStatistics
from jaxmt.metrics.preparation import prepare, spaced
from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets

Lines = Sequence[str]
# A numerator and a denominator for each line. A score is the ratio of their sums, in per cent.
Fractions = list[tuple[float, int]]

VERSION = "1"  # Raise this with any change to a score, so that reports renew those they have added.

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
    **translation.LABELS,
}
_LEARNED_LABELS = {"comet": "COMET", "bertscore": "BERTScore"}
_ERROR_RATES = "wer", "cer", "edit_distance"


def _accuracy(hypotheses: Lines, references: Lines) -> dict[str, Fractions]:
    """Count the hypotheses that have exactly the words of their reference."""
    pairs = zip(hypotheses, references, strict=True)
    return {"accuracy": [(int(x.split() == y.split()), 1) for x, y in pairs]}


def _exact_match(hypotheses: Lines, references: Lines) -> dict[str, Fractions]:
    """Count the exact hypotheses, and the edits per reference token."""
    exact, edits = _accuracy(hypotheses, references), _error_rates(hypotheses, references)
    return {"exact_match": exact["accuracy"], "edit_distance": edits["wer"]}


def _error_rates(hypotheses: Lines, references: Lines) -> dict[str, Fractions]:
    """Count each line's edits per word of the reference, and its edits per character."""
    import jiwer

    def edits(aligned: jiwer.WordOutput | jiwer.CharacterOutput) -> Fractions:
        counts = (
            sum(
                max(x.ref_end_idx - x.ref_start_idx, x.hyp_end_idx - x.hyp_start_idx)
                for x in chunks
                if x.type != "equal"
            )
            for chunks in aligned.alignments
        )
        return list(zip(counts, map(len, aligned.references), strict=True))

    sides = list(references), list(hypotheses)
    return {
        "wer": edits(jiwer.process_words(*sides)),
        "cer": edits(jiwer.process_characters(*sides)),
    }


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


def _rouge(hypotheses: Lines, references: Lines) -> dict[str, Fractions]:
    """Return each line's F1 of ROUGE-1, ROUGE-2 and ROUGE-L."""
    from rouge_score.rouge_scorer import RougeScorer

    names = ["rouge1", "rouge2", "rougeL"]
    by_line = list(
        map(RougeScorer(names, tokenizer=_StemmingTokenizer()).score, references, hypotheses)
    )
    return {name: [(x[name].fmeasure, 1) for x in by_line] for name in names}


def _bracket_scores(hypotheses: Lines, references: Lines) -> dict[str, Fractions]:
    """Count the labelled brackets of parse trees for F1, precision and recall, as EVALB does."""
    counts = []
    trees = brackets.read_each(hypotheses, "the output"), brackets.read_each(references, "the gold")
    for number, (output, gold) in enumerate(zip(*trees, strict=True), 1):
        if output.words and len(output.words) != len(gold.words):
            raise InputError(
                f"line {number}: a tree of {len(output.words)} words for one of {len(gold.words)}. "
                "An output tree must have the same words as its gold tree."
            )
        output_spans, gold_spans = (_labelled_spans(tree, gold.words) for tree in (output, gold))
        counts.append(
            ((output_spans & gold_spans).total(), output_spans.total(), gold_spans.total())
        )
    return {
        "f1": [(2 * matched, in_output + in_gold) for matched, in_output, in_gold in counts],
        "precision": [(matched, in_output) for matched, in_output, _ in counts],
        "recall": [(matched, in_gold) for matched, _, in_gold in counts],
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


class ApplicationMetric(NamedTuple):
    """A value of decode.metric other than BLEU."""

    fractions: Callable[[Lines, Lines], dict[str, Fractions]]  # for each score, by its name
    note: str  # explains the scores under a table
    sign: int = 1  # -1 if lower is better

    def score(self, outputs: Outputs) -> Scores:
        """Return the scores against the first reference. In a script without spaces, each character
        counts as a word. A pair that is blank on both sides does not count."""
        text = prepare(outputs.hypotheses, outputs.references[:1])
        sides = [text.hypotheses, text.targets]
        lines = list(range(len(text.targets)))
        if self.fractions is not _bracket_scores:  # a tree marks its words, and errors cite lines
            lines = [n for n in lines if text.hypotheses[n].strip() or text.targets[n].strip()]
            sides = [[spaced(side[n], text.unit) for n in lines] for side in sides]
        found = self.fractions(*sides)
        if text.unit == "character" and "cer" in found:
            found["cer"] = found["wer"]  # the spaces that were just put in are no characters

        def in_per_cent(name: str, fractions: Fractions) -> Score:
            by_line: list[list[float]] = [[0, 0] for _ in text.targets]
            for line, (numerator, denominator) in zip(lines, fractions, strict=True):
                by_line[line] = [100 * numerator, denominator]
            ratio = math.fsum(x for x, _ in fractions) / (sum(x for _, x in fractions) or 1)
            return Score(
                value=100.0 * ratio,
                lower_is_better=name in _ERROR_RATES,
                sentences=SentenceStatistics("ratio", by_line),
            )

        return {name: in_per_cent(name, fractions) for name, fractions in found.items()}


METRICS = {
    "exact_match": ApplicationMetric(
        _exact_match, "Edit distance: token insertions, deletions and substitutions per token."
    ),
    "accuracy": ApplicationMetric(_accuracy, ""),
    "rouge": ApplicationMetric(_rouge, "ROUGE: the mean F1 of lower-cased Porter stems."),
    "brackets": ApplicationMetric(
        _bracket_scores, "Labelled brackets, without punctuation, and PRT as ADVP."
    ),
    "wer": ApplicationMetric(
        _error_rates, "WER, CER: word and character error rate; lower is better.", -1
    ),
}


def label(name: str) -> str:
    """Return the heading under which a score is shown. A plugin's score is shown by its name."""
    return (LABELS | _LEARNED_LABELS).get(name, name)


def is_percentage(name: str) -> bool:
    """Return True if the score with this name is given in per cent, as all built-in ones are."""
    return name in LABELS or name in _LEARNED_LABELS


def style(name: str, decimals: int = 1) -> str:
    """Return a score's format specification. A plugin's score may be of any size, so it gets four
    significant digits instead of fixed decimals."""
    if name in _LEARNED_LABELS:  # Systems lie closer together on these.
        return ".2f"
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
