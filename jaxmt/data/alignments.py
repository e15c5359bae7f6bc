"""Word alignments of the training pairs, read from a Pharaoh file or computed by eflomal.

They are kept in the cache folder, and serve to mark unknown words and to learn a dictionary.
"""

import dataclasses
import importlib.util
import io
import logging
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxmt.data.cache import cached_folder, locked
from jaxmt.data.prepared import BLOCK, Side
from jaxmt.data.splits import Location
from jaxmt.runtime import files
from jaxmt.runtime.digests import cache_key, digest_bytes, digest_text
from jaxmt.runtime.errors import InputError
from jaxmt.text import links
from jaxmt.text.lines import MAX_WORDS, Text, in_blocks, pair_up
from jaxmt.text.tokenizers.casing import Casing
from jaxmt.text.tokenizers.copying import REACH, UNLINKED

# Part of an entry's name: change it whenever the same links would give other arrays.
CACHE_VERSION = "links-3"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LinkFile:
    """A user's file of word alignments in Pharaoh format, and how to read it."""

    text: Text
    base: int  # the number of a line's first word: 0 or 1
    reverse: bool  # whether each link names the target word first
    typed: Sequence[Text]  # the sources and targets, before tokenising, whose words it numbers


class Alignments(NamedTuple):
    """The links of a whole corpus: one for each target word, and their counts by pair of words."""

    # For each target word of the corpus, the position of its source word, or UNLINKED.
    places: np.ndarray
    # Rows of a source word, a target word and how often the two are linked. A word is stored as
    # twice its number in the `Side`, plus 1 where it begins a line.
    counts: np.ndarray


def check_aligner() -> None:
    """Refuse to go on if eflomal, which computes the alignments, is not installed."""
    if not importlib.util.find_spec("eflomal"):
        raise InputError(
            "the training pairs need word alignments: give a Pharaoh file as data.links, or "
            "`pip install eflomal`, which needs a C compiler"
        )


def align(
    sides: Sequence[Side], texts: Sequence[Text], given: LinkFile | None, left_out: np.ndarray
) -> Alignments:
    """Return the word alignments of a training corpus, from the user's file `given` or else from
    eflomal.

    `sides` are the prepared sources and targets, and `texts` the lines that they were made from.
    The pairs where `left_out` is true get no links, so nothing is learned from them. The result is
    cached, which also makes it repeatable, since eflomal takes no seed.
    """
    key = [CACHE_VERSION, *(side.sha256 for side in sides), digest_bytes(left_out.data)]
    if given:
        key.append(str((given.base, given.reverse)))
        key += [text.digest() for text in (given.text, *given.typed)]
    entry = files.cache_folder() / "links" / digest_text(" ".join(key))
    with locked(entry):
        try:
            return Alignments(*read_arrays(entry))
        except InputError:
            lines = _read_links(given, texts) if given else _run_eflomal(texts, left_out)
            kept = (() if is_out else line for line, is_out in zip(lines, left_out, strict=True))
            alignments = _one_link_per_target_word(sides, kept)
            write_arrays(entry, alignments)
            return alignments


def links_of_selected_pairs(selected: Location, given: Sequence[LinkFile]) -> LinkFile:
    """Return a cached file with the word alignments of only the pairs that were kept for training.

    `selected` is the training split after holding out and filtering, and `given` has the alignments
    of each corpus that it came from. If a corpus's tag was put before its sources, their positions
    are moved up by one.
    """

    def write(folder: Path) -> None:
        with files.replacing(folder / "links") as stream:
            for part, file in zip(selected.parts, given, strict=True):
                for line, is_kept in zip(_read_links(file, file.typed), part.kept, strict=True):
                    if is_kept:
                        shifted = ((source + bool(part.tag), target) for source, target in line)
                        stream.write(f"{links.as_line(sorted(shifted))}\n".encode())

    inputs = [(x.text.digest(), x.base, x.reverse, *map(Text.digest, x.typed)) for x in given]
    parts = [(digest_bytes(part.kept.data), part.tag) for part in selected.parts]
    path = cached_folder(cache_key(CACHE_VERSION, inputs, parts), write) / "links"
    return LinkFile(Text(given[0].text.origin, path), 0, False, selected.texts[:2])


def write_arrays(path: Path, arrays: Iterable[np.ndarray]) -> None:
    """Write the arrays atomically into one compressed `.npz` file."""
    with files.replacing(path) as stream:
        np.savez_compressed(stream, *arrays)


def read_arrays(path: Path) -> list[np.ndarray]:
    """Return the arrays that `write_arrays` wrote, or raise `InputError` if the file is
    unusable."""
    try:
        return list(np.load(io.BytesIO(path.read_bytes())).values())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged; restore it from a copy") from None


def _read_links(given: LinkFile, texts: Sequence[Text]) -> Iterator[Iterable[links.Link]]:
    """Yield each sentence pair's word alignment from the user's file `given`, as positions in
    `texts`.

    If `texts` were tokenised, the file's word positions are converted to token positions. A link
    out of range is refused, and so is a file with no link at all.
    """
    tokenized = None if list(given.typed) == list(texts) else pair_up(texts)
    any_link = False
    for number, (*words, line) in enumerate(pair_up([*given.typed, given.text]), 1):
        where = f"{given.text.origin}, line {number}"
        found = links.parse_line(line, where, given.base, given.reverse).possible
        links.check_range(found, words, where)
        any_link = any_link or bool(found)
        yield links.between_tokens(found, words, next(tokenized)) if tokenized else found
    if not any_link:
        raise InputError(f"{given.text.origin} has no links; each line needs some, such as 0-0 1-2")


def _run_eflomal(texts: Sequence[Text], left_out: np.ndarray) -> Iterator[Iterable[links.Link]]:
    """Align the sources and targets in `texts` with eflomal, and yield each pair's links. A target
    word gets at most one link. The pairs where `left_out` is true are hidden from the aligner."""
    check_aligner()
    import eflomal

    log.info("Aligning %s and %s with eflomal", *(text.origin for text in texts))

    def lines(side: int) -> Iterator[str]:
        """Yield one side's lines for eflomal, with a blank line for each pair that is left out."""
        for pair, is_out in zip(pair_up(texts), left_out, strict=True):
            yield "" if is_out else " ".join(pair[side].split())

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "links")
        try:
            eflomal.Aligner().align(lines(0), lines(1), links_filename_fwd=str(path))
        except subprocess.CalledProcessError as error:
            raise InputError(
                f"eflomal failed with exit code {error.returncode}; to do without it, give word "
                "alignments in Pharaoh format as data.links"
            ) from None
        yield from (links.parse_line(line, "eflomal", 0, False).sure for line in Text.file(path))


def _one_link_per_target_word(
    sides: Sequence[Side], lines: Iterator[Iterable[links.Link]]
) -> Alignments:
    """Count the links of all `lines`, and keep one link for each target word.

    As in the script of Luong et al. (2015b), that is the likeliest translation among the source
    words at most `REACH` positions away. Ties go to the nearest.
    """
    blocks = []  # each has rows of (line within the block, source position, target position)
    for block in in_blocks(lines, BLOCK):
        rows = [
            (number, *link)
            for number, line in enumerate(block)
            for link in line
            if max(link) < MAX_WORDS
        ]
        blocks.append(np.array(rows, np.int16).reshape(-1, 3))

    def linked_words(number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each link of that block, its two words packed into one integer, and its
        target word's position in the corpus."""
        line, i, j = blocks[number].T.astype(np.int64)
        source_positions = sides[0].positions(number * BLOCK + line, i)
        target_positions = sides[1].positions(number * BLOCK + line, j)
        source_words = 2 * sides[0].at(source_positions) + (i == 0)
        target_words = 2 * sides[1].at(target_positions) + (j == 0)
        return source_words.astype(np.int64) << 32 | target_words, target_positions

    per_block = [np.unique(linked_words(n)[0], return_counts=True) for n in range(len(blocks))]
    block_keys, block_counts = zip(*per_block, strict=True)
    keys, inverse = np.unique(np.concatenate(block_keys), return_inverse=True)
    counts = np.bincount(inverse, np.concatenate(block_counts)).astype(np.int64)
    # p(target word | source word), regardless of whether either begins a line
    pairs, sources = np.unique(keys & ~(1 << 32 | 1), return_inverse=True)[1], keys >> 33
    probabilities = np.bincount(pairs, counts)[pairs] / np.bincount(sources, counts)[sources]

    places = np.full(sides[1].lengths.sum(dtype=np.int64), UNLINKED, np.int16)
    for number, (_, i, j) in enumerate(block.T for block in blocks):
        words, positions = linked_words(number)
        probability, distance = probabilities[np.searchsorted(keys, words)], abs(j - i)
        order = np.lexsort([i, distance, -probability, distance > REACH, positions])
        linked, firsts = np.unique(positions[order], return_index=True)
        places[linked] = i[order[firsts]]
    return Alignments(places, np.stack([keys >> 32, keys & 0xFFFFFFFF, counts], axis=1))


def learn_dictionary(
    aligned: Alignments, sides: Sequence[Side], casings: Sequence[Casing], min_count: int
) -> dict[str, str]:
    """Return a bilingual dictionary, which maps each source word to the target word that it is most
    often aligned to.

    A pair of words needs at least `min_count` links. Forms that `casings` treat alike count as one
    word. Ties go to the word that occurs first.
    """

    def merged(side: int) -> tuple[list[str], np.ndarray]:
        """Return a side's distinct words after casing, and the index among them for each row of
        counts."""
        strip, numbers = casings[side].strip, dict[str, int]()
        forms = (strip(word, first) for word in sides[side].words() for first in (False, True))
        table = np.array([numbers.setdefault(form, len(numbers)) for form in forms], np.int64)
        return list(numbers), table[aligned.counts[:, side]]

    (sources, source), (targets, target) = merged(0), merged(1)
    keys, inverse = np.unique(source << 32 | target, return_inverse=True)
    counts = np.bincount(inverse, aligned.counts[:, 2])
    keys = keys[np.argsort(-counts, kind="stable")][: np.sum(counts >= min_count)]
    best = keys[np.unique(keys >> 32, return_index=True)[1]].tolist()
    return {sources[key >> 32]: casings[1].usual_form(targets[key & 0xFFFFFFFF]) for key in best}
