"""Readers of the applications' standard file formats, such as treebanks, bAbI and SNLI.

Each yields pairs of a source and a target, and skips blank lines.
"""

import dataclasses
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jaxmt.data.cache import cached_folder
from jaxmt.data.splits import Location
from jaxmt.data.tables import columns, rows
from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets, compression, file_formats
from jaxmt.text.file_formats import as_one_line
from jaxmt.text.lines import Text
from jaxmt.text.pretokenize import SENTENCE_ENDS

Pair = tuple[str, str]
Reader = Callable[[Text], Iterable[Pair]]

TAB = "\t"
SEPARATOR = "|"  # between the two sentences of a source
REMEMBERED_SENTENCES = 50  # of a story, as in Sukhbaatar et al. (2015)
# The premise, hypothesis and label in SICK, and in SNLI and MultiNLI.
_INFERENCE_COLUMNS = (
    ("sentence_A", "sentence_B", "entailment_judgment"),
    ("sentence1", "sentence2", "gold_label"),
)


def from_file(path: str, form: str, of_files: bool, quoted: bool | None = None) -> Location:
    """Read the pairs in a user's file of a task's own format, such as a treebank, into memory.

    `form` is data.format. Here "tsv" means a list of paths with their targets, since tables of text
    are read by `jaxmt.data.tables`. `of_files` says whether the sources are paths. `quoted` says
    whether cells have CSV's quotes, and None has that detected.
    """
    found = compression.find(path) or Path(path)
    (text := Text.file(found)).check_is_stored()
    file_formats.check_extension(text.inner_name(), text.origin)
    how = f"{text.short_name()}, as {form}"
    if form in _TABLE_READERS:
        quoted = rows.is_quoted(text, TAB) if quoted is None else quoted
        pairs: Iterable[Pair] = _TABLE_READERS[form](text, quoted)
        how += f" ({rows.describe_dialect(TAB, quoted)})"
    else:
        pairs = _READERS[form](text)
    return dataclasses.replace(as_location(found.name, False, str(found), pairs, of_files), how=how)


def as_location(
    name: str, synthetic: bool, origin: str, pairs: Iterable[Pair], of_files: bool = False
) -> Location:
    """Wrap (source, target) pairs as a split that is held in memory, refusing an empty one.

    Reports call it `name`, and error messages `origin`. `synthetic` says whether a program
    generated the pairs, and `of_files` whether the sources are paths.
    """
    if not (pairs := list(pairs)):
        raise InputError(f"{origin} has no examples")
    texts = [
        Text(f"{origin} (its {side}, one a line)", list(lines))
        for side, lines in zip(("sources", "targets"), zip(*pairs, strict=True), strict=True)
    ]
    return Location(name, synthetic, texts, None, of_files)


def _rows(text: Text, quoted: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Yield each row of a tab-separated file as its "FILE, line N" for messages, and its cells.
    Blank rows and trailing blank cells are dropped. `quoted` says whether cells have CSV's
    quotes."""
    for row in rows.read_delimited(text, text.origin, TAB, quoted):
        cells = list(map(as_one_line, row.cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield f"{text.origin}, {row.place}", cells


def read_file_list(text: Text, quoted: bool = False) -> Iterator[Pair]:
    """Yield (path, target) from a tab-separated list of recordings or images. Relative paths start
    at the list's folder, and a missing file is refused. A header such as "path, transcript" is
    skipped."""
    folder = os.path.dirname(os.path.abspath(text.origin))
    for place, cells in _rows(text, quoted):
        if len(cells) != 2 or not cells[0]:
            raise InputError(f"{place}: expected a source, one tab and a target")
        if columns.has_usual_names(cells) and not os.path.isfile(os.path.join(folder, cells[0])):
            continue
        yield _existing_path(folder, cells[0], place), cells[1]


def _existing_path(folder: str | Path, name: str, place: str) -> str:
    """Return the path of the file `name` within `folder`, or refuse the row at `place` if it is
    missing."""
    if not os.path.isfile(path := os.path.join(folder, os.path.expanduser(name))):
        raise InputError(f"{place}: there is no file {path[:300]}")
    return path


def read_trees(text: Text) -> Iterator[Pair]:
    """Yield each tree of a treebank as its words and its brackets on one line."""
    return ((" ".join(tree.words), tree.line()) for tree in brackets.read(text, text.origin))


def read_babi(text: Text) -> Iterator[Pair]:
    """Yield each question of a bAbI file, preceded by the story so far, and its answer."""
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
            story.append(match[2] if match[2].endswith(SENTENCE_ENDS) else f"{match[2]}.")


def read_inference(text: Text, quoted: bool = False) -> Iterator[Pair]:
    """Yield ("premise | hypothesis", label) from a table such as SNLI or SICK. A pair whose label
    is "-", for no agreement among its annotators, is left out."""
    every = _rows(text, quoted)
    # The header is the first row with several cells, since a title may stand above it.
    place, header = next((row for row in every if len(row[1]) > 1), (text.origin, []))
    labels = [cell.lower() for cell in header]
    fitting = (names for names in _INFERENCE_COLUMNS if {*map(str.lower, names)} <= {*labels})
    if not (names := next(fitting, ())):
        known = " or ".join(", ".join(x) for x in _INFERENCE_COLUMNS)
        raise InputError(f"{place}: expected a header of tab-separated columns with {known}")
    picked = [labels.index(name.lower()) for name in names]
    for place, fields in every:
        if len(fields) <= max(picked) or not all(fields[column] for column in picked):
            raise InputError(f"{place}: expected tab-separated values for {', '.join(names)}")
        if len(fields) > len(header):
            raise InputError(
                f"{place}: {len(fields)} cells where the header has {len(header)}; replace a tab "
                "in a sentence with a space"
            )
        *sentences, label = (fields[column] for column in picked)
        if label != "-" and fields != header:  # joined files repeat the header
            yield f" {SEPARATOR} ".join(x.replace(SEPARATOR, "¦") for x in sentences), label


def read_im2latex(text: Text) -> Iterator[Pair]:
    """Yield the path and the formula of each image in an im2latex list. The list's folder must also
    have formulas.lst, and either `images` or images.tar.gz."""
    folder = Path(text.origin).absolute().parent
    formulas, images = list(Text.file(folder / "formulas.lst")), folder / "images"
    if not images.is_dir() and (folder / "images.tar.gz").exists():
        images = unpack_into_cache(folder / "images.tar.gz") / "images"
    for place, fields in _rows(text):
        match = re.match(r"([0-9]{1,9})\s+(\S+)", " ".join(fields))
        if not match or int(match[1]) >= len(formulas):
            raise InputError(
                f"{place}: expected a number below {len(formulas)} and an image's name"
            )
        # The corpus's images were drawn without a formula's leading comment signs.
        yield _existing_path(images, f"{match[2]}.png", place), formulas[int(match[1])].lstrip("%")


def unpack_into_cache(archive: Path) -> Path:
    """Return a folder in the cache that holds the files of a tar archive, unpacking it only
    once."""

    def extract(folder: Path) -> None:
        try:
            with tarfile.open(archive) as opened:
                opened.extractall(folder, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from None

    return cached_folder(Text.file(archive).digest(), extract)


_READERS: dict[str, Reader] = {"trees": read_trees, "babi": read_babi, "im2latex": read_im2latex}
_TABLE_READERS = {"tsv": read_file_list, "inference": read_inference}  # whose cells may be quoted
