"""Reading references, and preparing them and the hypotheses for scoring. Every score starts here.

Subwords are joined, both sides are put in one Unicode form, and a blank reference counts as no
reference. Text that needs none of this is left exactly as it is.
"""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from jaxmt.runtime.errors import InputError
from jaxmt.text import inputs, scripts
from jaxmt.text.lines import Text, read_parallel
from jaxmt.text.tokenizers.words import RESERVED, UNK

Unit = Literal["word", "character"]

MAX_PER_LINE = 100  # the most references that --num-refs may give each line
_TABBED_SHARE = 0.1  # if a smaller share of a file's lines has tabs, they are part of the sentences

_CHARACTER = re.compile(rf"{re.escape(RESERVED[UNK])}|\S")
_DESCRIPTIONS = {
    "joined:bpe": "Subwords marked with @@ were joined before scoring.",
    "joined:sentencepiece": "SentencePiece's subwords were joined before scoring.",
    "joined:wordpiece": "Subwords marked with ## were joined before scoring.",
    "unicode:NFC": "The text was put in Unicode's composed form, NFC, before scoring.",
}


class Treatment(TypedDict):
    """How a text was prepared for scoring: whether words or characters were counted, and the
    changes made to it, such as "joined:bpe". result.json and `evaluate` state both."""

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
        """The lines whose writing system decides whether words or characters are counted: the first
        references, or the hypotheses if only those lack spaces between words."""
        return _less_spaced(self.hypotheses, self.targets)

    def treatment(self) -> Treatment:
        """Return the record of how this text was prepared, to be stored beside its scores."""
        return Treatment(unit=self.unit, normalization=self.normalization)


def describe(treatment: Treatment) -> list[str]:
    """Return a sentence for each unusual step in scoring a text: joining subwords, normalising
    Unicode, or counting characters instead of words."""
    sentences = [_DESCRIPTIONS[name] for name in treatment["normalization"]]
    if treatment["unit"] == "character":
        sentences.append("The text has no spaces between words, so the unit is the character.")
    return sentences


def prepare(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Prepared:
    """Return hypotheses and references ready for scoring, with subwords joined, Unicode composed
    and blank references dropped. `references` is indexed [reference, line]."""
    reference_marks = list(map(scripts.piece_mark, references))
    hypothesis_mark = scripts.piece_mark(hypotheses)
    # A model that was trained on subwords may write too few marks to be recognised by itself.
    if (
        not hypothesis_mark
        and reference_marks[0]
        and any(reference_marks[0] in line for line in hypotheses)
    ):
        hypothesis_mark = reference_marks[0]
    texts = zip([hypotheses, *references], [hypothesis_mark, *reference_marks], strict=True)
    joined = [[scripts.join_pieces(line, mark) for line in text] for text, mark in texts]
    applied = [
        f"joined:{kind.name}"
        for mark, kind in scripts.PIECE_MARKS.items()
        if mark in (hypothesis_mark, *reference_marks)
    ]
    if any(map(scripts.decomposed_lines, joined)):
        applied.append("unicode:NFC")
    outputs, *composed = ([scripts.compose(line) for line in text] for text in joined)
    present = _without_blanks(composed)
    unit = unit_of(_less_spaced(outputs, [line or "" for line in present[0]]))
    return Prepared(outputs, present, unit, applied)


def _less_spaced(hypotheses: list[str], targets: list[str]) -> list[str]:
    """Return the side that decides whether scores count words or characters: the hypotheses if only
    they lack spaces between words, and otherwise the targets.

    A reference that someone has split into words cannot be compared word by word with unspaced
    text.
    """
    only_hypotheses = scripts.unspaced_script(hypotheses) and not scripts.unspaced_script(targets)
    return hypotheses if only_hypotheses else targets


def _without_blanks(references: Sequence[Sequence[str]]) -> list[list[str | None]]:
    """Drop blank references from [reference, line], moving a line's others to the front and filling
    up with None. A line with only blank ones keeps one, as with the `sacrebleu` command."""
    found: list[list[str | None]] = [[] for _ in references]
    for lines in zip(*references, strict=True):
        present = [line for line in lines if line.strip()] or [lines[0]]
        for index, text in enumerate(found):
            text.append(present[index] if index < len(present) else None)
    return found


def unit_of(lines: Sequence[str]) -> Unit:
    """Return what a score counts in this text: characters if its words have no spaces between."""
    return "character" if scripts.unspaced_script(lines) else "word"


def split_units(line: str, unit: Unit) -> list[str]:
    """Return the line's words, or its characters without white space. `<unk>` is never split."""
    return _CHARACTER.findall(line) if unit == "character" else line.split()


def spaced(line: str, unit: Unit) -> str:
    """Return the line with one space between its words or its characters, as `unit` says."""
    return " ".join(split_units(line, unit))


def count_units(lines: Sequence[str]) -> tuple[list[int], Unit]:
    """Return each line's length, with subwords joined, and the unit of those lengths: "character"
    if the text has no spaces between words, and otherwise "word"."""
    unit = unit_of(lines := scripts.plain(lines))
    return [len(split_units(line, unit)) for line in lines], unit


def read_with_references(
    text: Text, paths: Sequence[Path], per_line: int | None
) -> tuple[list[str], list[list[str]]]:
    """Return the lines of `text`, and their references from the files, as [reference, line].
    `per_line` is the number of tab-separated references in a line, if --num-refs gives it."""
    texts = inputs.references(*paths, has_columns=per_line is not None)
    lines, *files = read_parallel([text, *texts])
    return lines, split_references(files, [x.origin for x in texts], per_line)


def split_references(
    files: Sequence[list[str]], names: Sequence[object], per_line: int | None
) -> list[list[str]]:
    """Return the references as [reference, line], given each file's lines, and its name for errors.

    `per_line` is the value of --num-refs: the number of tab-separated references in a line, as for
    the `sacrebleu` command. If it is None, a file with many tabs is refused.
    """
    if per_line is None:
        remedy = "say how many with --num-refs=N, which is 1 if the tabs are part of the text"
        for lines, name in zip(files, names, strict=True):
            refuse_tabs(lines, str(name), remedy)
        return list(files)
    if not 1 <= per_line <= MAX_PER_LINE:
        raise InputError(f"--num-refs must be from 1 to {MAX_PER_LINE}, not {per_line}")
    texts = []
    for lines in files:
        rows = [line.split("\t", per_line - 1) + [""] * per_line for line in lines]
        texts += [[row[column] for row in rows] for column in range(per_line)]
    return texts


def refuse_tabs(lines: Sequence[str], name: str, remedy: str) -> None:
    """Refuse a file of references in which so many lines have a tab that it may separate several
    references. They would otherwise be scored as one long sentence. `remedy` ends the message."""
    tabbed = [number for number, line in enumerate(lines, 1) if "\t" in line.lstrip()]
    total = sum(bool(line.strip()) for line in lines)
    are_many = len(tabbed) > max(1, _TABBED_SHARE * total) or len(tabbed) == total
    if are_many and any("\t" in line.strip() for line in lines):
        raise InputError(
            f"{name} has a tab in {len(tabbed):,} of its {total:,} lines, first in line "
            f"{tabbed[0]}, so a line may hold several references: {remedy}"
        )
