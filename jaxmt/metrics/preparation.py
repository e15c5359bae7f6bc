"""Preparing hypotheses and references for scoring. Every score starts here.

Subword marks are joined, both sides are put in one Unicode form, and a blank reference is no
reference. Text that needs none of this is left exactly as it is.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal, TypedDict

from jaxmt.text import scripts
from jaxmt.text.tokenizers.words import RESERVED, UNK

Unit = Literal["word", "character"]

_CHARACTER = re.compile(rf"{re.escape(RESERVED[UNK])}|\S")
_DESCRIPTIONS = {
    "joined:bpe": "Subwords marked with @@ were joined before scoring.",
    "joined:sentencepiece": "SentencePiece's subwords were joined before scoring.",
    "joined:wordpiece": "Subwords marked with ## were joined before scoring.",
    "unicode:NFC": "The text was put in Unicode's composed form, NFC, before scoring.",
}


class Treatment(TypedDict):
    """How a text was scored, as result.json and `evaluate` state it."""

    unit: Unit
    normalization: list[str]


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Hypotheses and references, ready to be compared.

    Each item of `references` is one whole text, with None where it has no reference for a line. The
    first has one for every line. `normalization` names the changes that were made to either side,
    in the form of a signature's fields, such as "joined:bpe" and "unicode:NFC".
    """

    hypotheses: list[str]
    references: list[list[str | None]]
    unit: Unit
    normalization: list[str]

    @property
    def targets(self) -> list[str]:
        """The first reference of each line."""
        return [line or "" for line in self.references[0]]

    @property
    def script_sample(self) -> list[str]:
        """The lines that decide what is counted."""
        return _less_spaced(self.hypotheses, self.targets)

    def treatment(self) -> Treatment:
        return Treatment(unit=self.unit, normalization=self.normalization)


def describe(treatment: Treatment) -> list[str]:
    """Return a sentence for each way in which scoring departed from splitting the text, as it was
    given, at its spaces."""
    sentences = [_DESCRIPTIONS[name] for name in treatment["normalization"]]
    if treatment["unit"] == "character":
        sentences.append("The text has no spaces between words, so the unit is the character.")
    return sentences


def prepare(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Prepared:
    """Return the text that scores compare. Each item of `references` is one whole text."""
    marks = list(map(scripts.piece_mark, references))
    own = scripts.piece_mark(hypotheses)
    # A model that was trained on subwords may write too few marks to be recognised by itself.
    if not own and marks[0] and any(marks[0] in line for line in hypotheses):
        own = marks[0]
    texts = zip([hypotheses, *references], [own, *marks], strict=True)
    joined = [[scripts.join_pieces(line, mark) for line in text] for text, mark in texts]
    applied = [
        f"joined:{x.name}" for mark, x in scripts.PIECE_MARKS.items() if mark in (own, *marks)
    ]
    if any(map(scripts.decomposed_lines, joined)):
        applied.append("unicode:NFC")
    outputs, *wanted = ([scripts.compose(line) for line in text] for text in joined)
    present = _without_blanks(wanted)
    unit = unit_of(_less_spaced(outputs, [line or "" for line in present[0]]))
    return Prepared(outputs, present, unit, applied)


def _less_spaced(hypotheses: list[str], targets: list[str]) -> list[str]:
    """Return the targets, unless only the hypotheses lack spaces between words. A reference that
    someone has split into words cannot be compared word by word with text as it is written."""
    only_theirs = scripts.unspaced_script(hypotheses) and not scripts.unspaced_script(targets)
    return hypotheses if only_theirs else targets


def _without_blanks(references: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Move each line's references to the front, and fill up with None. A line that has no reference
    at all keeps one that is blank, as it does with the `sacrebleu` command."""
    found: list[list[str | None]] = [[] for _ in references]
    for lines in zip(*references, strict=True):
        present = [line for line in lines if line.strip()] or [lines[0]]
        for place, text in enumerate(found):
            text.append(present[place] if place < len(present) else None)
    return found


def unit_of(lines: Sequence[str]) -> Unit:
    """Return what a score counts in this text: characters if its words have no spaces between."""
    return "character" if scripts.unspaced_script(lines) else "word"


def split_units(line: str, unit: Unit) -> list[str]:
    """Return the line's words, or its characters without white space. `<unk>` is one of either."""
    return _CHARACTER.findall(line) if unit == "character" else line.split()


def spaced(line: str, unit: Unit) -> str:
    """Return the line with one space between units, for a metric that splits at spaces."""
    return " ".join(split_units(line, unit))


def count_units(lines: Sequence[str]) -> tuple[list[int], Unit]:
    """Return the number of whole words or characters in each line, and which of the two it is."""
    unit = unit_of(lines := scripts.plain(lines))
    return [len(split_units(line, unit)) for line in lines], unit
