"""The commands that run a trained model on text: `translate`, `sample`, `score`, `align` and
`predict`."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxmt
from jaxmt.cli import flags, language_model
from jaxmt.cli.streams import read_pairs, reading, writing
from jaxmt.config.settings import SETTINGS
from jaxmt.inference import length_limit
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits
from jaxmt.tasks.load import check_command, task_at
from jaxmt.text import links, nbest
from jaxmt.text.compression import STREAM
from jaxmt.text.lines import LongLine, Text, read_parallel

if TYPE_CHECKING:
    from jaxmt.inference.results import Hypothesis
    from jaxmt.tasks.translation.translator import Translator

NBestLists = list[list["Hypothesis"]]

# The number of lines that `translate` reads, sorts by length and writes at a time.
BLOCK = 4096

log = logging.getLogger(__name__)


def add_translate_flags(parser: ArgumentParser) -> None:
    _add_generation_flags(parser)
    add = parser.add_argument
    add("--beam", type=int, help="the beam size (default: the run's decode.beam_size)")
    add("--nbest", type=int, default=1, help="the number of hypotheses to write for each line")
    add("--length-penalty", type=float, help="the length penalty α of Wu et al. 2016")
    add("--coverage-penalty", type=float, help="the coverage penalty β of Wu et al. 2016")
    add(
        "--prefix",
        type=Path,
        metavar="FILE",
        help="a file with the words that each line's output must begin with",
    )
    add("--min-length", type=int, metavar="N", help="make each output at least N tokens long")
    add("--no-repeat-ngram", type=int, metavar="N", help="let no sequence of N tokens occur twice")
    add(
        "--mbr",
        choices=SETTINGS["decode.mbr"].choices,
        help="among these candidates, choose the one with the best chrF against the others",
    )


def _add_generation_flags(parser: ArgumentParser) -> None:
    """Add the flags that `translate` and `sample` share."""
    flags.add_runs(parser)
    flags.add_direction(parser)
    flags.add_input(parser)
    flags.add_output(parser)
    add = parser.add_argument
    add("--format", choices=("text", "jsonl", "moses"), help="the format of the output")
    add(
        "--replace-unk",
        action=argparse.BooleanOptionalAction,
        help="replace each <unk> by the source word with the most attention (default: the run's "
        "decode.replace_unk)",
    )
    add(
        "--dictionary",
        type=Path,
        metavar="FILE",
        help="translate the source words that replace <unk> with this dictionary",
    )
    add(
        "--split-sentences",
        action=argparse.BooleanOptionalAction,
        help="translate a line's sentences one by one (default: the run's decode.split_sentences)",
    )


def run_translate(arguments: Namespace) -> int:
    """Write the translation or the n-best list of each input line, and return the exit code."""
    if arguments.nbest > 1 and arguments.format == "text":
        raise InputError("--format=text has one line per input line; --nbest needs --format=jsonl")

    lines, prefixes = _read_with_prefixes(arguments) if arguments.prefix else (None, None)

    def search(translator: "Translator", block: list[str], first: int) -> NBestLists:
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
    return _decode_in_blocks(arguments, search, form, BLOCK, lines)


def _read_with_prefixes(arguments: Namespace) -> tuple[list[str], list[str]]:
    """Return the input lines, and for each the words that its output must begin with."""
    paths = arguments.input or STREAM, arguments.prefix
    if paths == (STREAM, STREAM):
        raise InputError("only one input can be standard input")
    lines, prefixes = columns = [list(reading(path)) for path in paths]
    read_parallel(
        [Text(Text.file(x).origin, column) for x, column in zip(paths, columns, strict=True)]
    )
    return lines, (prefixes + [""] * len(lines))[: len(lines)]


def add_sample_flags(parser: ArgumentParser) -> None:
    _add_generation_flags(parser)
    add = parser.add_argument
    add(
        "--prompt",
        metavar="TEXT",
        help="one source sentence, or the beginning of a line for a language model",
    )
    add("--count", type=int, default=1, help="the number of samples for each line (default: 1)")
    add("--seed", type=int, default=1, help="the seed of the random draws (default: 1)")
    add(
        "--temperature",
        type=float,
        default=1.0,
        help="divide the logits by this; below 1 favours likely tokens",
    )
    add("--top-k", type=int, default=0, help="draw only from this many of the likeliest tokens")
    add(
        "--top-p",
        type=float,
        default=1.0,
        help="draw only from the likeliest tokens that make up this much probability",
    )
    add("--max-length", type=int, help="the most tokens that a language model draws (default: 100)")


def run_sample(arguments: Namespace) -> int:
    """Write random translations, or a language model's continuations, and return the exit code."""
    if arguments.prompt is not None and arguments.input:
        raise InputError("give either --prompt or --input")
    if _is_language_model(arguments):
        return language_model.sample(arguments)
    if arguments.max_length is not None:
        raise InputError(
            "--max-length is for language models; a translation's limit depends on its source"
        )
    names = "seed", "temperature", "top_k", "top_p", "replace_unk", "batch_size", "split_sentences"
    options = {name: getattr(arguments, name) for name in names}

    def draw(translator: "Translator", block: list[str], first: int) -> NBestLists:
        return translator.sample(block, arguments.count, first_line=first, **options)

    size = max(1, BLOCK // max(1, arguments.count))
    given = None if arguments.prompt is None else [arguments.prompt]
    return _decode_in_blocks(arguments, draw, arguments.format or "text", size, given)


def _decode_in_blocks(
    arguments: Namespace,
    decode: Callable[["Translator", list[str], int], NBestLists],
    form: str,
    size: int,
    given: list[str] | None = None,
) -> int:
    """Load the model, decode the input `size` lines at a time, and write the hypotheses in the
    format `form`. Return exit code 0.

    `decode` gets the translator, a block of lines and the index of its first line. If lines are
    `given`, they replace the input. At a terminal, each line is decoded as soon as it is typed.
    """
    with writing(arguments.output) as output:
        lines = reading(arguments.input) if given is None else iter(given)
        translator = _load(arguments)
        decode(translator, [], 0)  # This refuses bad options before waiting for any input.
        if given is None and arguments.input in (None, STREAM) and sys.stdin.isatty():
            size = 1
            log.info("Type one sentence on each line, and press Ctrl-D to finish.")
        first, cut_off = 0, Counter[bool]()
        while block := list(itertools.islice(lines, size)):
            with _counting_lines_from(first, arguments.input or "the input"):
                lists = decode(translator, block, first)
            each = zip(itertools.count(first), block, lists)
            written = (line for entry in each for line in _format_hypotheses(form, *entry))
            output.write("".join(f"{line}\n" for line in written).encode())
            output.flush()
            first += len(block)
            cut_off.update(x.reached_limit for hypotheses in lists for x in hypotheses)
    length_limit.warn(cut_off[True], cut_off.total())
    return 0


def _format_hypotheses(
    form: str, number: int, source: str, hypotheses: list["Hypothesis"]
) -> list[str]:
    """Return the output lines for the hypotheses of input line `number`, counted from 0. `form` is
    "text" or "moses", with a line for each hypothesis, or "jsonl", with one line for all."""
    if form == "jsonl":
        listed = list(map(dataclasses.asdict, hypotheses))
        return [json.dumps({"source": source, "hypotheses": listed})]
    if form == "moses":
        return [
            nbest.as_line(number, x.text, {"log_prob": x.log_prob}, x.score) for x in hypotheses
        ]
    return [hypothesis.text for hypothesis in hypotheses]


def add_score_flags(parser: ArgumentParser) -> None:
    flags.add_runs(parser)
    flags.add_direction(parser)
    parser.add_argument(
        "--source", type=Path, help="the source sentences; a language model takes none"
    )
    parser.add_argument("--target", type=Path, required=True, help="the lines to score")
    flags.add_json(parser)
    add = parser.add_argument_group("language models").add_argument
    add("--per-token", action="store_true", help="print the log-probability of each token")
    add("--independent", action="store_true", help="score each line without the lines before it")


def run_score(arguments: Namespace) -> int:
    """Print the log-probability of each --target line and the perplexity. Return the exit code."""
    if _is_language_model(arguments):
        return language_model.score(arguments)
    if not arguments.source:
        raise InputError("a translation model scores --target given --source: give --source too")
    if arguments.per_token or arguments.independent:
        raise InputError("--per-token and --independent are for language models")
    sources, targets = read_pairs(arguments.source, arguments.target)
    scores = _load(arguments).score(sources, targets, batch_size=arguments.batch_size)
    language_model.print_scores(scores, arguments.json)
    return 0


def add_align_flags(parser: ArgumentParser) -> None:
    flags.add_runs(parser)
    flags.add_direction(parser)
    parser.add_argument("--source", type=Path, required=True, help="the source sentences")
    parser.add_argument("--target", type=Path, required=True, help="their translations")
    flags.add_output(parser)
    parser.add_argument(
        "--alignment",
        choices=("emit", "read"),
        help="align a word by the attention of the step that emits it, or of the step that reads "
        "it (default: the one that the run chose on dev data)",
    )


def run_align(arguments: Namespace) -> int:
    """Write each sentence pair's word alignment in Pharaoh format, and return the exit code."""
    with writing(arguments.output) as output:
        sources, targets = read_pairs(arguments.source, arguments.target)
        translator = _load(arguments)
        options = {"alignment": arguments.alignment, "batch_size": arguments.batch_size}
        for start in range(0, len(sources) or 1, BLOCK):
            block = slice(start, start + BLOCK)
            with _counting_lines_from(start, f"{arguments.source} or {arguments.target}"):
                found = translator.align(sources[block], targets[block], **options)
            output.write("".join(f"{links.as_line(pair)}\n" for pair in found).encode())
    return 0


def add_predict_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_plugin(parser)
    flags.add_input(parser)
    flags.add_output(parser)


def run_predict(arguments: Namespace) -> int:
    """Write a plugin task's prediction for each input line, and return the exit code."""
    with writing(arguments.output) as output:
        lines, model = reading(arguments.input), _load(arguments)
        for first in itertools.count(0, BLOCK):
            if not (block := list(itertools.islice(lines, BLOCK))):
                break
            with _counting_lines_from(first, arguments.input or "the input"):
                output.write("".join(f"{line}\n" for line in model.predict(block)).encode())
    return 0


def _load(arguments: Namespace) -> Any:
    """Return the model of the run that the arguments name, or the ensemble of several. Refuse a run
    that the command cannot use."""
    places = getattr(arguments, "runs", None) or [arguments.run]
    if given_files := [place for place in places if Path(place).is_file()]:
        raise InputError(f"{given_files[0]} is a file, and {arguments.command} needs a run folder")
    check_command(arguments.command, places)
    given = {name: getattr(arguments, name, None) for name in ("plugin", "dictionary")}
    model = jaxmt.load(places, arguments.checkpoint, **given)
    return flags.in_direction(model, arguments)


def _is_language_model(arguments: Namespace) -> bool:
    """Return True if any of the runs that the arguments name is a language model."""
    return not all(traits.has_source(task_at(place).config) for place in arguments.runs)


@contextlib.contextmanager
def _counting_lines_from(first: int, name: object) -> Iterator[None]:
    """Correct the line number in an error about a long line. A model counts only the lines of the
    block that it is given, which begins after `first` lines of the file `name`."""
    try:
        yield
    except LongLine as error:
        raise LongLine(str(name), first + error.number, error.excess) from None
