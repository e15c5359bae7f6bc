"""The commands that write a model or a resource in another form: `export`, `average`, `arpa` and
`wordnet`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxmt
from jaxmt.cli import flags
from jaxmt.cli.streams import writing
from jaxmt.exports.export import WRITERS
from jaxmt.models.ngrams.arpa import lines
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of
from jaxmt.text.word_trees import wordnet_links


def add_export_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    _add_destination(parser)


def run_export(arguments: Namespace) -> int:
    """Write one checkpoint as a folder for inference, and return the exit code."""
    step = jaxmt.export(
        arguments.run, arguments.output, arguments.checkpoint, format=arguments.format
    )
    print(f"Wrote {arguments.output} from step {step}", file=sys.stderr)
    return 0


def add_average_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--last",
        type=int,
        metavar="N",
        help="average the last N checkpoints (default: the run's train.keep_last)",
    )
    add("--checkpoints", metavar="STEP,STEP,...", help="average the checkpoints of these steps")
    _add_destination(parser)


def run_average(arguments: Namespace) -> int:
    """Export the mean of several checkpoints of a run, and return the exit code."""
    named = arguments.checkpoints
    wanted = arguments.last if named is None else [step.strip() for step in named.split(",")]
    steps = jaxmt.average(arguments.run, arguments.output, wanted, format=arguments.format)
    print(f"Wrote {arguments.output} from steps {', '.join(map(str, steps))}", file=sys.stderr)
    return 0


def _add_destination(parser: ArgumentParser) -> None:
    """Add --output and --format, which say where an export goes and which library will open it."""
    parser.add_argument(
        "--output", type=Path, metavar="DIR", required=True, help="the new folder to write"
    )
    parser.add_argument(
        "--format",
        choices=tuple(WRITERS),
        default="jaxmt",
        help="the library that will open it; ctranslate2 takes a Transformer, and transformers "
        "takes a model that began as a pretrained one (default: jaxmt)",
    )


def add_arpa_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder or an export")
    flags.add_output(parser)


def run_arpa(arguments: Namespace) -> int:
    """Write a count-based language model as an ARPA file, and return the exit code."""
    run = RunFolder(arguments.run).members()[0]
    if not (ngrams := task_of(run.config()).ngrams):
        raise InputError(f"{run.path} is not a count-based model, so it has no n-grams")
    with writing(arguments.output) as output:
        model = ngrams.read(run, run.checkpoints.find("best"))
        text = lines(model, run.tokenizers()[1].names())
        output.writelines(f"{line}\n".encode() for line in text)
    return 0


def add_wordnet_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="WordNet's folder, which has the file data.noun"
    )
    flags.add_output(parser)


def run_wordnet(arguments: Namespace) -> int:
    """Write WordNet's hierarchy as lines of "parent<tab>child", and return the exit code."""
    with writing(arguments.output) as output:
        links = wordnet_links(arguments.folder)
        output.write("".join(f"{parent}\t{child}\n" for parent, child in links).encode())
    return 0
