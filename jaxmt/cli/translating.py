"""`translate`, `sample`, `score`, `align`, `predict` and `evaluate`."""

import contextlib
import dataclasses
import itertools
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxmt
from jaxmt.cli import modelling
from jaxmt.cli.streams import read_pairs, reading, writing
from jaxmt.metrics.alignment import alignment_scores, likelier_reading
from jaxmt.metrics.applications import METRICS, as_text
from jaxmt.metrics.translation import translation_scores
from jaxmt.system.errors import InputError
from jaxmt.tasks.load import check_command, task_at
from jaxmt.text import brackets, links, nbest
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

    def search(translator: "Translator", block: list[str], _: int) -> Lists:
        return translator.nbest(
            block,
            arguments.nbest,
            beam=arguments.beam,
            replace_unk=arguments.replace_unk,
            length_penalty=arguments.length_penalty,
            coverage_penalty=arguments.coverage_penalty,
            batch_size=arguments.batch_size,
        )

    form = arguments.format or ("jsonl" if arguments.nbest > 1 else "text")
    return _stream(arguments, search, form, BLOCK)


def sample(arguments: Namespace) -> int:
    if arguments.prompt is not None and arguments.input:
        raise InputError("give either --prompt or --input")
    if _has_no_source(arguments):
        return modelling.sample(arguments)
    if arguments.max_length is not None:
        raise InputError("--max-length is for language models; a translation's follows its source")
    names = "seed", "temperature", "top_k", "top_p", "replace_unk", "batch_size"
    options = {name: getattr(arguments, name) for name in names}

    def draw(translator: "Translator", block: list[str], first: int) -> Lists:
        return translator.sample(block, arguments.count, first_line=first, **options)

    size = max(1, BLOCK // max(1, arguments.count))
    return _stream(arguments, draw, arguments.format or "text", size, arguments.prompt)


def _stream(
    arguments: Namespace,
    decode: Callable[["Translator", list[str], int], Lists],
    form: str,
    size: int,
    prompt: str | None = None,
) -> int:
    """Decodes the input a block at a time or, at a terminal, as each line is typed."""
    with writing(arguments.output) as output:
        lines = reading(arguments.input) if prompt is None else iter([prompt])
        translator = _load(arguments)
        decode(translator, [], 0)  # refuses bad options before any input is waited for
        if prompt is None and not arguments.input and sys.stdin.isatty():
            size = 1
            log.info("Type a sentence a line. Ctrl-D ends.")
        for first in itertools.count(0, size):
            if not (block := list(itertools.islice(lines, size))):
                break
            with _numbering(first, arguments.input or "the input"):
                each = zip(itertools.count(first), block, decode(translator, block, first))
            written = (line for entry in each for line in _formatted(form, *entry))
            output.write("".join(f"{line}\n" for line in written).encode())
            output.flush()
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
    with writing(arguments.output, arguments.source, arguments.target) as output:
        sources, targets = read_pairs(arguments.source, arguments.target)
        translator = _load(arguments)
        options = {"alignment": arguments.alignment, "batch_size": arguments.batch_size}
        for start in range(0, len(sources) or 1, BLOCK):
            block = slice(start, start + BLOCK)
            with _numbering(start, f"{arguments.source} or {arguments.target}"):
                found = translator.align(sources[block], targets[block], **options)
            output.write("".join(f"{links.as_line(pair)}\n" for pair in found).encode())
    return 0


def evaluate(arguments: Namespace) -> int:
    given = [name for name in ("hyp", "ref", "alignments", "gold") if getattr(arguments, name)]
    if given == ["hyp", "ref"]:
        return _evaluate_translations(arguments)
    if given == ["alignments", "gold"]:
        return _evaluate_alignments(arguments)
    raise InputError("give --hyp and --ref, or --alignments and --gold")


def _evaluate_alignments(arguments: Namespace) -> int:
    paths = arguments.alignments, arguments.gold
    ours, theirs = read_parallel(list(map(Text.file, paths)))
    form = arguments.alignments_base, arguments.alignments_reversed
    predicted = [each.possible for each in links.parse(ours, str(paths[0]), *form)]
    gold = links.parse_gold(theirs, str(paths[1]), arguments.gold_base, arguments.gold_reversed)
    scores = alignment_scores(predicted, [x.sure for x in gold], [x.possible for x in gold])
    if doubt := likelier_reading(predicted, [x.possible for x in gold]):
        log.warning("The two files agree far better if %s. Check the options.", doubt)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print("AER {aer:.4f}  precision {precision:.4f}  recall {recall:.4f}".format(**scores))
    return 0


def _evaluate_translations(arguments: Namespace) -> int:
    hypotheses, *references = read_parallel(list(map(Text.file, [arguments.hyp, *arguments.ref])))
    if not hypotheses:
        raise InputError(f"{arguments.hyp} has no lines")
    if arguments.metric != "bleu":
        return _evaluate_otherwise(arguments, hypotheses, references)
    scores = translation_scores(hypotheses, references, arguments.tokenize)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    return 0


def _evaluate_otherwise(arguments: Namespace, lines: list[str], references: list[list[str]]) -> int:
    if references[1:] or not any(line.strip() for line in references[0]):
        raise InputError(f"--metric={arguments.metric} needs one file of references, with text")
    if arguments.metric == "brackets":  # so that a message names the file
        brackets.read_each(lines, str(arguments.hyp))
        brackets.read_each(references[0], str(arguments.ref[0]))
    scores = METRICS[arguments.metric](lines, references[0])
    print(json.dumps(scores) if arguments.json else as_text(scores))
    return 0
