"""Files of references in which tabs may separate several references of one sentence."""

from collections.abc import Sequence
from pathlib import Path

from jaxmt.runtime.errors import InputError
from jaxmt.text import inputs
from jaxmt.text.lines import Text, read_parallel

MAX_PER_LINE = 100
_TABBED_SHARE = 0.1  # of a file's lines; fewer tabs than that are strays within sentences


def read_with_references(
    text: Text, paths: Sequence[Path], per_line: int | None
) -> tuple[list[str], list[list[str]]]:
    """Return the lines of `text`, and every reference that the files hold for them."""
    texts = inputs.references(*paths, has_columns=per_line is not None)
    lines, *files = read_parallel([text, *texts])
    return lines, separate(files, [x.origin for x in texts], per_line)


def separate(
    files: Sequence[list[str]], names: Sequence[object], per_line: int | None
) -> list[list[str]]:
    """Return one whole text for each reference. `files` has each file's lines, and
    `per_line` is the value of --num-refs, which means what it does to the `sacrebleu` command."""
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
        texts += [[row[place] for row in rows] for place in range(per_line)]
    return texts


def refuse_tabs(lines: Sequence[str], name: str, remedy: str) -> None:
    """Refuse a file of references in which so many lines have a tab that it may separate several
    references. They would otherwise be scored as one long sentence."""
    tabbed = [number for number, line in enumerate(lines, 1) if "\t" in line.lstrip()]
    total = sum(bool(line.strip()) for line in lines)
    are_many = len(tabbed) > max(1, _TABBED_SHARE * total) or len(tabbed) == total
    if are_many and any("\t" in line.strip() for line in lines):
        raise InputError(
            f"{name} has a tab in {len(tabbed):,} of its {total:,} lines, first in line "
            f"{tabbed[0]}, so a line may hold several references: {remedy}"
        )
