"""The command `inspect`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxmt
from jaxmt.cli import flags
from jaxmt.cli.streams import read_pairs, writing
from jaxmt.inspection import sentences
from jaxmt.inspection.difference import Difference
from jaxmt.inspection.inspection import Inspection
from jaxmt.reports import formats
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder


def add_inspect_flags(parser: ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_json(parser)
    flags.add_plugin(parser)
    parser.add_argument(
        "--no-weights",
        action="store_true",
        help="read only the metadata, and show no norms of weights",
    )

    add = parser.add_argument_group("curves, attention and sentence vectors").add_argument
    add("--html", type=Path, metavar="FILE", help="write a self-contained page")
    add("--figures", type=Path, metavar="DIR", help="write the figures as PDF and PNG files")
    add("--input", type=Path, help="the sentences to show (default: some from the dev set)")
    add("--target", type=Path, help="translations of --input to show, in place of the model's own")
    add("--nbest", type=int, default=5, help="the number of translations to list (default: 5)")
    add("--to", metavar="LANG", help="a multilingual model's target language (default: its first)")

    add = parser.add_argument_group("comparing with another checkpoint").add_argument
    add("--diff", type=Path, metavar="OTHER", help="the other checkpoint's run (default: this run)")
    add(
        "--diff-checkpoint",
        metavar="best|latest|STEP",
        help="the other checkpoint (default: the same as --checkpoint)",
    )

    add = parser.add_argument_group("nearest embeddings").add_argument
    add(
        "--nearest",
        metavar="WORD",
        help="list the words whose embeddings are nearest to this one's",
    )
    add(
        "--side",
        choices=("source", "target"),
        default="source",
        help="the vocabulary to look in (default: source)",
    )
    add("--count", type=int, default=10, help="the number of words to list (default: 10)")


def run_inspect(arguments: Namespace) -> int:
    """Print a run's summary, its difference from another or a word's nearest neighbours, and write
    any page or figures that are asked for. Return the exit code."""
    drawing = arguments.html or arguments.figures
    comparing = arguments.diff or arguments.diff_checkpoint
    if comparing and arguments.nearest is not None:
        raise InputError("give either --diff or --nearest")
    if arguments.input and not drawing:
        raise InputError("--input is for --html or --figures")
    if arguments.target and not arguments.input:
        raise InputError("--target needs --input")
    run = jaxmt.inspect(
        arguments.run, arguments.checkpoint, plugin=arguments.plugin, to=arguments.to
    )
    if drawing:
        _draw(run, arguments)
    content: object
    if comparing:
        content, text = _difference(run, arguments)
    elif arguments.nearest is not None:
        words = run.nearest(arguments.nearest, side=arguments.side, count=arguments.count)
        content = {"nearest": [{"word": word, "cosine": cosine} for word, cosine in words]}
        text = [f"{cosine:6.3f}  {word}" for word, cosine in words]
    elif arguments.json or not drawing:
        summary = run.read_summary(weights=not arguments.no_weights)
        content = summary.to_json()
        text = [f"{summary.path}: {summary.headline()}\n", *map(formats.as_text, summary.tables())]
    else:
        return 0
    print(files.json_text(content) if arguments.json else "\n".join(text).rstrip())
    return 0


def _difference(run: Inspection, arguments: Namespace) -> tuple[Difference, list[str]]:
    """Compare the run's checkpoint with the one that --diff and --diff-checkpoint name. Return the
    difference as a record and as lines to print."""
    other = arguments.diff or arguments.run
    default = "best" if RunFolder(other).export else arguments.checkpoint
    difference = run.compare(jaxmt.inspect(other, arguments.diff_checkpoint or default))
    sides = zip("AB", difference.runs, difference.checkpoints, strict=True)
    text = [f"{letter}: {path}, step {step}" for letter, path, step in sides]
    return difference, [*text, "", *map(formats.as_text, difference.tables())]


def _draw(run: Inspection, arguments: Namespace) -> None:
    """Write the page and the figures that --html and --figures ask for."""
    sources = targets = None
    if arguments.input:
        paths = [path for path in (arguments.input, arguments.target) if path]
        sources, *others = read_pairs(*paths)
        targets = others[0] if others else None
        sentences.user_sentences(sources, targets, (str(arguments.input), str(arguments.target)))
    if arguments.html:
        with writing(arguments.html) as output:
            output.write(run.html(sources, targets, nbest=arguments.nbest).encode())
        print(f"Wrote {arguments.html}", file=sys.stderr)
    if arguments.figures:
        run.save_figures(arguments.figures, sources, targets)
        print(f"Wrote {arguments.figures}", file=sys.stderr)
