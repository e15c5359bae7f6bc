"""Readers of each task's standard file format, as source-target pairs. Blank lines are skipped."""

import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jaxmt.data.cache import filled
from jaxmt.data.splits import Location
from jaxmt.system.errors import InputError
from jaxmt.text import brackets, compression
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.sentences import ENDS

Pair = tuple[str, str]
Reader = Callable[[Text], Iterable[Pair]]

SEPARATOR = "|"  # between the two sentences of a source
REMEMBERED_SENTENCES = 50  # of a story, as in Sukhbaatar et al. (2015)
# The premise, hypothesis and label in SICK, and in SNLI and MultiNLI.
_INFERENCE_COLUMNS = (
    ("sentence_A", "sentence_B", "entailment_judgment"),
    ("sentence1", "sentence2", "gold_label"),
)


def from_file(path: str, form: str, of_files: bool) -> Location:
    """Here "tsv" is a list of files. `tables` reads one of text."""
    found = compression.find(path) or Path(path)
    (text := Text.file(found)).check_is_stored()
    return as_location(found.name, False, str(found), READERS[form](text), of_files)


def as_location(
    name: str, synthetic: bool, origin: str, pairs: Iterable[Pair], of_files: bool = False
) -> Location:
    if not (pairs := list(pairs)):
        raise InputError(f"{origin} has no examples")
    texts = [
        Text(f"{origin} (its {side}, one a line)", list(lines))
        for side, lines in zip(("sources", "targets"), zip(*pairs, strict=True), strict=True)
    ]
    return Location(name, synthetic, texts, None, of_files)


def _rows(text: Text) -> Iterator[tuple[str, list[str]]]:
    """Each line's place, for messages, and its fields."""
    for number, line in enumerate(text, 1):
        if line.strip():
            yield f"{text.origin}, line {number}", [x.strip() for x in line.rstrip().split("\t")]


def _two_columns(text: Text) -> Iterator[tuple[str, str, str]]:
    for place, fields in _rows(text):
        if len(fields) != 2 or not fields[0]:
            raise InputError(f"{place}: expected a source, one tab and a target")
        yield place, fields[0], fields[1]


def file_list(text: Text) -> Iterator[Pair]:
    """Relative paths start at the list's folder."""
    folder = os.path.dirname(os.path.abspath(text.origin))
    return ((_existing(folder, path, place), target) for place, path, target in _two_columns(text))


def _existing(folder: str | Path, name: str, place: str) -> str:
    if not os.path.isfile(path := os.path.join(folder, os.path.expanduser(name))):
        raise InputError(f"{place}: there is no file {path[:300]}")
    return path


def trees(text: Text) -> Iterator[Pair]:
    return ((" ".join(tree.words), tree.line()) for tree in brackets.read(text, text.origin))


def babi(text: Text) -> Iterator[Pair]:
    """A source is the story so far, and then the question."""
    story: list[str] = []
    for place, (first, *answer) in _rows(text):
        if not (match := re.fullmatch(r"([0-9]+) +(.+)", first)):
            raise InputError(f"{place}: expected a number, a space and a sentence")
        story = [] if match[1] == "1" else story
        if answer and answer[0]:
            yield " ".join([*story[-REMEMBERED_SENTENCES:], match[2]]), answer[0]
        elif answer or "?" in match[2]:
            raise InputError(f"{place}: expected a tab and the answer after the question")
        else:
            story.append(match[2] if match[2].endswith(ENDS) else f"{match[2]}.")


def inference(text: Text) -> Iterator[Pair]:
    """A pair whose label is "-", for no agreement among its annotators, is left out."""
    rows = _rows(text)
    place, header = next(rows, (text.origin, []))
    if not (names := next((x for x in _INFERENCE_COLUMNS if set(x) <= set(header)), None)):
        known = " or ".join(", ".join(x) for x in _INFERENCE_COLUMNS)
        raise InputError(f"{place}: expected a header of tab-separated columns with {known}")
    columns = list(map(header.index, names))
    for place, fields in rows:
        if len(fields) <= max(columns) or not all(fields[column] for column in columns):
            raise InputError(f"{place}: expected tab-separated values for {', '.join(names)}")
        *sentences, label = (fields[column] for column in columns)
        if label != "-":
            yield f" {SEPARATOR} ".join(x.replace(SEPARATOR, "¦") for x in sentences), label


def im2latex(text: Text) -> Iterator[Pair]:
    """Read an im2latex list. Its folder also has formulas.lst, and `images` or images.tar.gz."""
    folder = Path(text.origin).absolute().parent
    formulas, images = list(Text.file(folder / "formulas.lst")), folder / "images"
    if not images.is_dir() and (folder / "images.tar.gz").exists():
        images = unpacked(folder / "images.tar.gz") / "images"
    for place, fields in _rows(text):
        match = re.match(r"([0-9]{1,9})\s+(\S+)", " ".join(fields))
        if not match or int(match[1]) >= len(formulas):
            raise InputError(
                f"{place}: expected a number below {len(formulas)} and an image's name"
            )
        # The corpus's images were drawn without a formula's leading comment signs.
        yield _existing(images, f"{match[2]}.png", place), formulas[int(match[1])].lstrip("%")


def unpacked(archive: Path) -> Path:
    def extract(folder: Path) -> None:
        try:
            with tarfile.open(archive) as opened:
                opened.extractall(folder, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from None

    return filled(Text.file(archive).digest(), extract)


READERS: dict[str, Reader] = {
    "tsv": file_list,
    "trees": trees,
    "babi": babi,
    "inference": inference,
    "im2latex": im2latex,
}
