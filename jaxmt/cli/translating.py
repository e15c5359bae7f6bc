"""`translate`, `sample`, `score`, `align` and `predict`."""

import contextlib
import dataclasses
import itertools
import json
import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxmt
from jaxmt.cli import modelling
from jaxmt.cli.streams import read_pairs, reading, writing
from jaxmt.inference import length_limit
from jaxmt.runtime.errors import InputError
from jaxmt.tasks.load import check_command, task_at
from jaxmt.text import links, nbest
from jaxmt.text.compression import STREAM
from jaxmt.text.lines import LongLine, Text, read_parallel

if TYPE_CHECKING:
    from jaxmt.inference.results import Hypothesis
    from jaxmt.tasks.translation.translator import Translator

Lists = list[list["Hypothesis"]]

# Lines that `translate` reads, sorts by length and writes at a time.
BLOCK = 4096

log = logging.getLogger(__name__)


def translate(arguments: Namespace) -> int:
    if arguments.nbest > 1 and arguments.format == "text":
        raise InputError("--format=text has one line per input line; --nbest needs --format=jsonl")

    lines, prefixes = _with_prefixes(arguments) if arguments.prefix else (None, None)

    def search(translator: "Translator", block: list[str], first: int) -> Lists:
        return translator.nbest(
            block,
            arguments.nbest,
            beam=arguments.beam,
            replace_unk=arguments.replace_unk,
            length_penalty=arguments.length_penalty,
            coverage_penalty=arguments.coverage_penalty,
            batch_size=arguments.batch_size,
            split_sentences=arguments.split_sentences,
            prefixes=None if prefixes is None else prefixes[first : first + len(block)],
            min_length=arguments.min_length,
            no_repeat_ngram=arguments.no_repeat_ngram,
            mbr=arguments.mbr,
        )

    form = arguments.format or ("jsonl" if arguments.nbest > 1 else "text")
    return _stream(arguments, search, form, BLOCK, lines)


def _with_prefixes(arguments: Namespace) -> tuple[list[str], list[str]]:
    """The input, and a prefix for each of its lines."""
    paths = arguments.input or STREAM, arguments.prefix
    if paths == (STREAM, STREAM):
        raise InputError("only one input can be standard input")
    lines, prefixes = columns = [list(reading(path)) for path in paths]
    read_parallel([Text(Text.file(x).origin, own) for x, own in zip(paths, columns, strict=True)])
    return lines, (prefixes + [""] * len(lines))[: len(lines)]


def sample(arguments: Namespace) -> int:
    if arguments.prompt is not None and arguments.input:
        raise InputError("give either --prompt or --input")
    if _has_no_source(arguments):
        return modelling.sample(arguments)
    if arguments.max_length is not None:
        raise InputError("--max-length is for language models; a translation's follows its source")
    names = "seed", "temperature", "top_k", "top_p", "replace_unk", "batch_size", "split_sentences"
    options = {name: getattr(arguments, name) for name in names}

    def draw(translator: "Translator", block: list[str], first: int) -> Lists:
        return translator.sample(block, arguments.count, first_line=first, **options)

    size = max(1, BLOCK // max(1, arguments.count))
    given = None if arguments.prompt is None else [arguments.prompt]
    return _stream(arguments, draw, arguments.format or "text", size, given)


def _stream(
    arguments: Namespace,
    decode: Callable[["Translator", list[str], int], Lists],
    form: str,
    size: int,
    given: list[str] | None = None,
) -> int:
    """Decodes the input a block at a time or, at a terminal, as each line is typed."""
    with writing(arguments.output) as output:
        lines = reading(arguments.input) if given is None else iter(given)
        translator = _load(arguments)
        decode(translator, [], 0)  # refuses bad options before any input is waited for
        if given is None and arguments.input in (None, STREAM) and sys.stdin.isatty():
            size = 1
            log.info("Type a sentence a line. Ctrl-D ends.")
        first, cut_off = 0, Counter[bool]()
        while block := list(itertools.islice(lines, size)):
            with _numbering(first, arguments.input or "the input"):
                lists = decode(translator, block, first)
            each = zip(itertools.count(first), block, lists)
            written = (line for entry in each for line in _formatted(form, *entry))
            output.write("".join(f"{line}\n" for line in written).encode())
            output.flush()
            first += len(block)
            cut_off.update(x.reached_limit for hypotheses in lists for x in hypotheses)
    length_limit.warn(cut_off[True], cut_off.total())
    return 0


@contextlib.contextmanager
def _numbering(first: int, name: object) -> Iterator[None]:
    """A translator counts the lines of the block that it is given."""
    try:
        yield
    except LongLine as error:
        raise LongLine(str(name), first + error.number, error.excess) from None


def _formatted(form: str, number: int, source: str, hypotheses: list["Hypothesis"]) -> list[str]:
    if form == "jsonl":
        listed = list(map(dataclasses.asdict, hypotheses))
        return [json.dumps({"source": source, "hypotheses": listed})]
    if form == "moses":
        return [
            nbest.as_line(number, x.text, {"log_prob": x.log_prob}, x.score) for x in hypotheses
        ]
    return [hypothesis.text for hypothesis in hypotheses]


def _load(arguments: Namespace) -> Any:
    """Refuses a run that the command cannot use."""
    places = getattr(arguments, "runs", None) or [arguments.run]
    if given_files := [place for place in places if Path(place).is_file()]:
        raise InputError(f"{given_files[0]} is a file, and {arguments.command} needs a run folder")
    check_command(arguments.command, places)
    given = {name: getattr(arguments, name, None) for name in ("plugin", "dictionary")}
    return jaxmt.load(places, arguments.checkpoint, **given)


def _has_no_source(arguments: Namespace) -> bool:
    return any("source" not in task_at(place).sides for place in arguments.runs)


def predict(arguments: Namespace) -> int:
    with writing(arguments.output) as output:
        lines, model = reading(arguments.input), _load(arguments)
        for first in itertools.count(0, BLOCK):
            if not (block := list(itertools.islice(lines, BLOCK))):
                break
            with _numbering(first, arguments.input or "the input"):
                output.write("".join(f"{line}\n" for line in model.predict(block)).encode())
    return 0


def score(arguments: Namespace) -> int:
    if _has_no_source(arguments):
        return modelling.score(arguments)
    if not arguments.source:
        raise InputError("a translation model scores --target given --source")
    if arguments.per_token or arguments.independent:
        raise InputError("--per-token and --independent are for language models")
    sources, targets = read_pairs(arguments.source, arguments.target)
    scores = _load(arguments).score(sources, targets, batch_size=arguments.batch_size)
    modelling.print_scores(scores, arguments.json)
    return 0


def align(arguments: Namespace) -> int:
    with writing(arguments.output) as output:
        sources, targets = read_pairs(arguments.source, arguments.target)
        translator = _load(arguments)
        options = {"alignment": arguments.alignment, "batch_size": arguments.batch_size}
        for start in range(0, len(sources) or 1, BLOCK):
            block = slice(start, start + BLOCK)
            with _numbering(start, f"{arguments.source} or {arguments.target}"):
                found = translator.align(sources[block], targets[block], **options)
            output.write("".join(f"{links.as_line(pair)}\n" for pair in found).encode())
    return 0
