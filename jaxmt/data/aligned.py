"""Word alignments of the training pairs, from a Pharaoh file or from eflomal, in the cache."""

import dataclasses
import hashlib
import importlib.util
import io
import itertools
import logging
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxmt.data.cache import filled, key_of, locked
from jaxmt.data.prepared import BLOCK, Side
from jaxmt.data.splits import Location
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.text import links
from jaxmt.text.lines import MAX_WORDS, Text, pair_up
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.copying import REACH, UNLINKED

# Part of an entry's name: change it whenever the same links would give other arrays.
LAYOUT = "links-3"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LinkFile:
    text: Text
    base: int
    reverse: bool
    typed: Sequence[Text]  # the pairs whose words it counts


class Aligned(NamedTuple):
    """In `counts`, a word is twice its number, plus 1 where it begins a line."""

    places: np.ndarray  # for each target word of the corpus, its source word's place or UNLINKED
    counts: np.ndarray  # rows of a source word, a target word and how often the two are linked


def check_aligner() -> None:
    if not importlib.util.find_spec("eflomal"):
        raise InputError(
            "the training pairs need word alignments: give a Pharaoh file as data.links, or "
            "`pip install eflomal`, which needs a C compiler"
        )


def align(
    sides: Sequence[Side], texts: Sequence[Text], given: LinkFile | None, left_out: np.ndarray
) -> Aligned:
    """Align `sides`, whose text is `texts`. The lines where `left_out` is true get no links, so
    nothing is learned from them. eflomal has no seed, so its first result is cached."""
    key = [LAYOUT, *(side.sha256 for side in sides), hashlib.sha256(left_out.data).hexdigest()]
    if given:
        key += [str((given.base, given.reverse)), *(x.digest() for x in (given.text, *given.typed))]
    entry = files.cache_folder() / "links" / hashlib.sha256(" ".join(key).encode()).hexdigest()
    with locked(entry):
        try:
            return Aligned(*read_arrays(entry))
        except InputError:
            lines = _read(given, texts) if given else _by_eflomal(texts, left_out)
            kept = (() if is_out else own for own, is_out in zip(lines, left_out, strict=True))
            aligned = _reduce(sides, kept)
            write_arrays(entry, aligned)
            return aligned


def of_selected_pairs(selected: Location, given: Sequence[LinkFile]) -> LinkFile:
    """Return the links of the pairs that were selected from corpora, given each corpus's links."""

    def write(folder: Path) -> None:
        with files.replacing(folder / "links") as stream:
            for part, file in zip(selected.parts, given, strict=True):
                for own, is_kept in zip(_read(file, file.typed), part.kept, strict=True):
                    if is_kept:
                        shifted = ((source + bool(part.tag), target) for source, target in own)
                        stream.write(f"{links.as_line(sorted(shifted))}\n".encode())

    inputs = [(x.text.digest(), x.base, x.reverse, *map(Text.digest, x.typed)) for x in given]
    parts = [(hashlib.sha256(part.kept.data).hexdigest(), part.tag) for part in selected.parts]
    path = filled(key_of(LAYOUT, inputs, parts), write) / "links"
    return LinkFile(Text(given[0].text.origin, path), 0, False, selected.texts[:2])


def write_arrays(path: Path, arrays: Iterable[np.ndarray]) -> None:
    with files.replacing(path) as stream:
        np.savez_compressed(stream, *arrays)


def read_arrays(path: Path) -> list[np.ndarray]:
    try:
        return list(np.load(io.BytesIO(path.read_bytes())).values())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged") from None


def _read(given: LinkFile, texts: Sequence[Text]) -> Iterator[Iterable[links.Link]]:
    split = None if list(given.typed) == list(texts) else pair_up(texts)
    any_link = False
    for number, (*typed, line) in enumerate(pair_up([*given.typed, given.text]), 1):
        where = f"{given.text.origin}, line {number}"
        found = links.parse_line(line, where, given.base, given.reverse).possible
        links.check_range(found, typed, where)
        any_link = any_link or bool(found)
        yield links.between_tokens(found, typed, next(split)) if split else found
    if not any_link:
        raise InputError(f"{given.text.origin} has no links")


def _by_eflomal(texts: Sequence[Text], left_out: np.ndarray) -> Iterator[Iterable[links.Link]]:
    """Align with eflomal, in the direction that gives each target word at most one link."""
    check_aligner()
    import eflomal

    log.info("Aligning %s and %s with eflomal", *(text.origin for text in texts))

    def lines(side: int) -> Iterator[str]:
        for pair, is_out in zip(pair_up(texts), left_out, strict=True):
            yield "" if is_out else " ".join(pair[side].split())

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "links")
        try:
            eflomal.Aligner().align(lines(0), lines(1), links_filename_fwd=str(path))
        except subprocess.CalledProcessError as error:
            raise InputError(f"eflomal failed with exit code {error.returncode}") from None
        yield from (links.parse_line(x, "eflomal", 0, False).sure for x in Text.file(path))


def _reduce(sides: Sequence[Side], lines: Iterator[Iterable[links.Link]]) -> Aligned:
    """Keep one link per target word, as the paper's script does: the likeliest translation among
    those within a mark's reach, with ties going to the nearest."""
    blocks = []
    while block := list(itertools.islice(lines, BLOCK)):
        rows = [(n, *link) for n, own in enumerate(block) for link in own if max(link) < MAX_WORDS]
        blocks.append(np.array(rows, np.int16).reshape(-1, 3))

    def tokens(number: int) -> tuple[np.ndarray, np.ndarray]:
        """For each link of a block: its two words as one key, and its target's corpus position."""
        line, *places = blocks[number].T.astype(np.int64)
        source, target = (
            side.positions(number * BLOCK + line, own)
            for side, own in zip(sides, places, strict=True)
        )
        words = (
            2 * x.at(y) + (z == 0) for x, y, z in zip(sides, (source, target), places, strict=True)
        )
        return next(words).astype(np.int64) << 32 | next(words), target

    partial = [np.unique(tokens(number)[0], return_counts=True) for number in range(len(blocks))]
    keys, inverse = np.unique(np.concatenate([x[0] for x in partial]), return_inverse=True)
    counts = np.bincount(inverse, np.concatenate([x[1] for x in partial])).astype(np.int64)
    pairs = np.unique(keys & ~(1 << 32 | 1), return_inverse=True)[1]
    shares = np.bincount(pairs, counts)[pairs] / np.bincount(keys >> 33, counts)[keys >> 33]

    places = np.full(sides[1].lengths.sum(dtype=np.int64), UNLINKED, np.int16)
    for number, (_, i, j) in enumerate(block.T for block in blocks):
        own, positions = tokens(number)
        unlikely, distance = -shares[np.searchsorted(keys, own)], abs(j - i)
        order = np.lexsort([i, distance, unlikely, distance > REACH, positions])
        linked, firsts = np.unique(positions[order], return_index=True)
        places[linked] = i[order[firsts]]
    return Aligned(places, np.stack([keys >> 32, keys & 0xFFFFFFFF, counts], axis=1))


def learn_dictionary(
    aligned: Aligned, sides: Sequence[Side], casings: Sequence[Casing], min_count: int
) -> dict[str, str]:
    """Each source word's most often linked target word, both without the capitals that `casings`
    take off. Ties go to the one that the text has first."""

    def merged(side: int) -> tuple[list[str], np.ndarray]:
        strip, numbers = casings[side].strip, dict[str, int]()
        forms = (strip(word, first) for word in sides[side].words() for first in (False, True))
        table = np.array([numbers.setdefault(form, len(numbers)) for form in forms], np.int64)
        return list(numbers), table[aligned.counts[:, side]]

    (sources, source), (targets, target) = merged(0), merged(1)
    keys, inverse = np.unique(source << 32 | target, return_inverse=True)
    counts = np.bincount(inverse, aligned.counts[:, 2])
    keys = keys[np.argsort(-counts, kind="stable")][: np.sum(counts >= min_count)]
    best = keys[np.unique(keys >> 32, return_index=True)[1]].tolist()
    return {sources[key >> 32]: casings[1].usual(targets[key & 0xFFFFFFFF]) for key in best}
