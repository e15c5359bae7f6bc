"""ARPA files, the text form of a back-off model that KenLM, SRILM and IRSTLM share."""

import array
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxmt.models.ngrams.backoff import BackoffModel, Table, pack
from jaxmt.runtime.errors import InputError
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.words import BOS, EOS, PAD, RESERVED, UNK

ZERO = -99  # stands for log10 0
ROUNDING = 1e-3  # IRSTLM can put log10 1 a little above 0
CHUNK = 1 << 16  # n-grams that are formatted at a time
LN10 = math.log(10)


def lines(model: BackoffModel, names: Sequence[str]) -> Iterator[str]:
    """Return the lines of the model's ARPA file, without line ends. `names` has the word of each
    id; one that the format cannot hold is refused at once, before any line is produced."""
    if len(names) != model.size:
        raise ValueError(f"{len(names)} names for a model of {model.size} ids")
    taken: set[str] = set()
    for name in names[PAD + 1 :]:
        if name in taken or name.split() != [name]:
            clash = "a marker or another word" if name in taken else "more or less than one word"
            raise InputError(
                f"an ARPA file cannot hold the word {name!r}, which would be read as {clash}; "
                "remove it from the training text or spell it another way"
            )
        taken.add(name)
    return _lines(model, np.array(names, object))


def _lines(model: BackoffModel, names: np.ndarray) -> Iterator[str]:
    """Yield the lines of the model's ARPA file. `names` has the word of each id. This generator is
    separate so that `lines` can refuse a bad word without being iterated."""
    rows = [range(PAD + 1, model.size), *(range(len(x.keys)) for x in model.tables[1:])]
    yield "\\data\\"
    yield from (f"ngram {n}={len(listed)}" for n, listed in enumerate(rows, 1))
    for n, (table, listed) in enumerate(zip(model.tables, rows, strict=True), 1):
        yield from ("", f"\\{n}-grams:")
        for start in listed[::CHUNK]:
            chunk = np.arange(start, min(start + CHUNK, listed.stop))
            grams = names[_ngram_ids(model.tables[:n], chunk)].tolist()
            columns = [_format_log10(table.log_probs[chunk]), map(" ".join, grams)]
            if n < model.order:
                columns.append(_format_log10(table.backoffs[chunk]))
            yield from map("\t".join, zip(*columns, strict=True))
    yield from ("", "\\end\\")


def _format_log10(logs: np.ndarray) -> Iterator[str]:
    """Return natural logarithms as the text of base-10 ones, with `ZERO` for log 0."""
    return map("{:.8g}".format, np.maximum(logs / LN10, ZERO).tolist())


def _ngram_ids(tables: Sequence[Table], rows: np.ndarray) -> np.ndarray:
    """Return the word ids, as [rows, n], of the n-grams in these `rows` of the order-n table.
    `tables` has the orders 1 to n."""
    columns = []
    for table in reversed(tables):
        rows, words = np.divmod(table.keys[rows], len(tables[0].keys))
        columns.append(words)
    return np.stack(columns[::-1], axis=1)


def read(text: Text) -> tuple[list[str], BackoffModel]:
    """Read an ARPA file, and return its words (without the reserved symbols) and its model.

    If the file has no `<unk>`, an unknown word has probability 0. N-grams that cross a line's start
    or end are left out.
    """
    reader = _Reader(text)
    sections = [reader.section(n, count) for n, count in enumerate(reader.header(), 1)]
    reader.expect("\\end\\")
    return reader.words, _build_model(sections, len(RESERVED) + len(reader.words), text.origin)


@dataclasses.dataclass(frozen=True, eq=False)
class _Section:
    """The n-grams of one order, as the file lists them."""

    grams: np.ndarray  # [count, n]
    log_probs: np.ndarray
    backoffs: np.ndarray
    numbers: np.ndarray  # the line number of each n-gram


class _Reader:
    """A cursor over the non-blank lines. `line` is the current one, or empty at the end."""

    def __init__(self, text: Text) -> None:
        self.origin, self.rest = text.origin, enumerate(text, 1)
        self.number, self.line = 1, ""
        self.words: list[str] = []
        self.ids: dict[str, int] = {}

    def advance(self) -> str:
        """Move to the next line that is not blank, and return it."""
        self.line = ""
        for number, line in self.rest:
            self.number, self.line = number, line.strip(" \t\r")
            if self.line:
                break
        return self.line

    def error(self, problem: str) -> InputError:
        """Return an error that names the file and the current line."""
        return InputError(f"{self.origin}, line {self.number}: {problem}")

    def unexpected(self, wanted: str) -> InputError:
        """Return the error for a current line that is not what was `wanted`."""
        if not self.line:
            return self.error(f"the file ends before {wanted}; it is cut short, or not ARPA")
        return self.error(f"expected {wanted}, not '{self.line[:60]}'")

    def expect(self, heading: str) -> None:
        """Refuse the file unless the current line is this heading."""
        if self.line != heading:
            raise self.unexpected(heading)

    def header(self) -> list[int]:
        """Read the ARPA file's header, and return the number of n-grams of each order."""
        while self.advance() not in ("\\data\\", ""):
            if re.match(r"[iq]ARPA\b", self.line):
                raise self.error(
                    f"{self.line[:5]} is IRSTLM's own format; use plain ARPA, "
                    "which its `compile-lm --text=yes` makes from iARPA"
                )
        self.expect("\\data\\")
        counts: list[int] = []
        while found := re.fullmatch(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", self.advance()):
            if int(found[1]) != len(counts) + 1:
                break
            counts.append(int(found[2]))
        if not (counts and self.line.startswith("\\")):
            wanted = f"'ngram {len(counts) + 1}=COUNT'"
            raise self.unexpected(f"{wanted} or \\1-grams:" if counts else wanted)
        return counts

    def section(self, n: int, count: int) -> _Section:
        """Read the section of order `n`, which must have `count` n-grams."""
        self.expect(f"\\{n}-grams:")
        ids, figures, numbers = array.array("i"), array.array("d"), array.array("q")
        while self.advance() and not self.line.startswith("\\"):
            words, log_prob, backoff = self.entry(n)
            if n == 1:
                self.declare(words[0])
            try:
                ids.extend([self.ids[word] for word in words])
            except KeyError as error:
                raise self.error(f"{error.args[0][:60]!r} is not among the 1-grams") from None
            figures.extend((log_prob, backoff))
            numbers.append(self.number)
        if len(numbers) != count:
            ending = "" if self.line else "the file ends early: "
            raise self.error(f"{ending}{len(numbers)} {n}-grams, but the header says {count}")
        if n == 1 and EOS not in ids:
            raise self.error(f"the 1-grams lack {RESERVED[EOS]}, so no line could end")
        grams, logs = np.array(ids).reshape(-1, n), np.array(figures).reshape(-1, 2)
        logs = np.where(logs > ZERO, logs * LN10, -np.inf)
        kept = (grams[:, 1:] != BOS).all(axis=1) & (grams[:, :-1] != EOS).all(axis=1)
        return _Section(grams[kept], logs[kept, 0], logs[kept, 1], np.array(numbers)[kept])

    def declare(self, word: str) -> None:
        """Record a word of the 1-grams in `ids`. A reserved symbol such as `<unk>` gets its fixed
        id, and any other new word gets the next free id and is added to `words`."""
        if word in RESERVED[UNK:]:
            self.ids[word] = RESERVED.index(word)
        elif word == "<UNK>" and RESERVED[UNK] not in self.ids:  # as the CMU toolkit writes it
            self.ids[word] = UNK
        elif word not in self.ids:
            self.ids[word] = len(RESERVED) + len(self.words)
            self.words.append(word)

    def entry(self, n: int) -> tuple[list[str], float, float]:
        """Parse the current line as an n-gram's words, log-probability and back-off weight."""
        # Other white space, such as a no-break space, is part of a word to the toolkits.
        first, *fields = filter(None, self.line.replace("\t", " ").split(" "))
        try:
            log_prob, backoff = float(first), float(fields.pop()) if len(fields) > n else 0.0
        except ValueError:
            log_prob = backoff = math.nan
        if not (len(fields) == n and log_prob <= ROUNDING and backoff < math.inf):
            raise self.unexpected(
                f"a log probability of at most 0, a {n}-gram and perhaps a back-off weight"
            )
        return fields, min(log_prob, 0.0), backoff


def _build_model(sections: Sequence[_Section], size: int, origin: str) -> BackoffModel:
    """Return the model that an ARPA file's sections describe. `size` is the number of word ids, and
    `origin` names the file in errors.

    If the file has an n-gram but not its prefix, which was pruned, the prefix is restored with its
    back-off probability.
    """
    tables: list[Table] = []
    rows = [section.grams[:, 0] for section in sections]  # of each n-gram's first words
    for level, section in enumerate(sections):
        keys = np.arange(size)
        if level:
            longer = zip(rows[level:], sections[level:], strict=True)
            wanted = [pack(contexts, x.grams[:, level], size) for contexts, x in longer]
            keys = np.sort(np.concatenate(wanted))
            keys = keys[np.diff(keys, prepend=-1) > 0]
            rows[level:] = [np.searchsorted(keys, x) for x in wanted]
        listed = np.bincount(rows[level], minlength=len(keys))
        if listed.max(initial=0) > 1:
            first, second = section.numbers[rows[level] == listed.argmax()][:2]
            raise InputError(f"{origin}, line {second}: repeats the n-gram of line {first}")
        table = Table(keys, np.full(len(keys), -np.inf), np.zeros(len(keys)))
        table.log_probs[rows[level]] = section.log_probs
        table.backoffs[rows[level]] = section.backoffs
        if level:
            (pruned,) = np.nonzero(listed == 0)
            suffixes = _ngram_ids([*tables, table], pruned)[:, 1:]
            shorter = BackoffModel(tables).log_probs(suffixes.ravel())[level - 1 :: level]
            table.log_probs[pruned] = tables[-1].backoffs[keys[pruned] // size] + shorter
        tables.append(table)
    tables[0].log_probs[BOS] = -np.inf
    return BackoffModel(tables)
