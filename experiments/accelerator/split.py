"""Make part 3's training and dev files from a table of English and German sentences.

For Tatoeba's table: python -m experiments.accelerator.split deu-eng.zip DIR
"""

import argparse
import re
import tempfile
import zipfile
from pathlib import Path

from experiments.common import check_new_folder
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_text
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text

DEV_ONE_IN = 100


def split(table: Path, folder: Path) -> dict[str, int]:
    """Write the training and dev files to a new `folder`, and return their numbers of pairs.

    Each line of `table` has English, a tab and German, and may add a tab and a credit. Pairs whose
    English differs only in case or punctuation go to the same split.
    """
    check_new_folder(folder)
    splits: dict[str, list[list[str]]] = {"train": [], "dev": []}
    for number, line in enumerate(_lines(table), 1):
        pair = line.split("\t")[:2]
        if not line.strip():
            continue
        if len(pair) < 2 or not all(map(str.strip, pair)):
            raise InputError(f"{table}, line {number}: expected English, a tab and German")
        digest = digest_text(re.sub(r"\W", "", pair[0].casefold()))
        splits["train" if int(digest, 16) % DEV_ONE_IN else "dev"].append(pair)
    if not all(splits.values()):
        raise InputError(
            f"{table} has too few pairs to set one in {DEV_ONE_IN} aside as dev data; "
            "give a larger table"
        )
    if all(english.strip().isdecimal() for english, _ in splits["train"]):
        raise InputError(
            f"{table} has numbers in its first column, where the English should be; "
            "keep only the columns of English and German"
        )
    if all(english.startswith('"') for english, _ in splits["train"]):
        raise InputError(f"{table} has its fields in quotes; save it without them")
    for name, pairs in splits.items():
        for side, language in enumerate(("en", "de")):
            text = "".join(f"{pair[side]}\n" for pair in pairs)
            files.write_text(folder / f"{name}.{language}", text)
    return {name: len(pairs) for name, pairs in splits.items()}


def _lines(table: Path) -> list[str]:
    """Return the lines of a text file, or of the largest file in a zip archive."""
    if table.suffix.lower() != ".zip":
        return list(Text.file(table))
    if table.exists() and not zipfile.is_zipfile(table):
        raise InputError(f"{table} is not a whole zip archive; download it again")
    with zipfile.ZipFile(table) as archive, tempfile.TemporaryDirectory() as scratch:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
        return list(Text(str(table), Path(archive.extract(largest, scratch))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.accelerator.split", description=__doc__)
    parser.add_argument(
        "table",
        type=Path,
        help="a file with English, a tab and German on each line, and no header; "
        "it may be a .gz file, or the largest file in a .zip",
    )
    parser.add_argument("folder", type=Path, help="a new folder for the four files")
    try:
        counts = split(**vars(parser.parse_args()))
        print(f"{counts['train']:,} training and {counts['dev']:,} dev pairs")
    except (InputError, OSError) as error:
        parser.exit(2, f"split: {error}\n")
