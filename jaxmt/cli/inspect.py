"""The command `inspect`."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

import msgspec

import jaxmt
from jaxmt.cli import flags
from jaxmt.cli.streams import read_pairs, writing
from jaxmt.inspection import sentences
from jaxmt.inspection.difference import Difference
from jaxmt.inspection.inspection import DEV_LINES, Inspection, figures_folder
from jaxmt.inspection.views import View
from jaxmt.reports import formats
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.escaping import one_line
from jaxmt.store.run_folder import RunFolder
from jaxmt.text import links
from jaxmt.text.lines import Text


class _Lines(NamedTuple):
    """The lines of --input and of --target."""

    sources: list[str] | None = None
    targets: list[str] | None = None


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

    add = parser.add_argument_group("measuring on the dev set, or on --input").add_argument
    add("--ablate", action="store_true", help="switch off each head and block, and score the rest")
    add("--heads", action="store_true", help="give each head's entropy, mean offset and AER")
    add("--diagnose", action="store_true", help="look for known ways to fail")
    add(
        "--worst",
        choices=("train", "dev", "input"),
        help="list the --count lines of this text that have the highest loss",
    )
    add(
        "--sentences",
        type=int,
        metavar="N",
        default=DEV_LINES,
        help=f"the most dev lines for --ablate, --heads and --diagnose, or 0 for all "
        f"(default: {DEV_LINES})",
    )
    add("--beam", type=int, help="the beam size for --ablate and --diagnose (default: the run's)")
    add("--gold", type=Path, help="the true links of --input and --target, for --heads")
    flags.add_link_convention(add, "gold")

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
    add("--count", type=int, default=10, help="the number of words or lines to list (default: 10)")


def run_inspect(arguments: Namespace) -> int:
    """Print a run's summary, its difference from another or a word's nearest neighbours, and write
    any page or figures that are asked for. Return the exit code."""
    drawing = arguments.html or arguments.figures
    comparing = arguments.diff or arguments.diff_checkpoint
    measuring = arguments.ablate or arguments.heads or arguments.diagnose or arguments.worst
    if sum(map(bool, (comparing, arguments.nearest is not None, measuring))) > 1:
        raise InputError("give either --diff or --nearest, and neither with a measurement")
    if arguments.input and not (drawing or measuring):
        raise InputError(
            "--input is for --html or --figures, or for a measurement such as --ablate"
        )
    reads_input = drawing or arguments.ablate or arguments.heads or arguments.diagnose
    if arguments.input and not reads_input and arguments.worst != "input":
        raise InputError("to list the highest losses in --input, give --worst=input")
    if not arguments.input and (arguments.target or arguments.worst == "input"):
        raise InputError(f"--{'target' if arguments.target else 'worst=input'} needs --input")
    if arguments.gold and not (arguments.heads and arguments.target):
        raise InputError("--gold needs --heads, --input and --target")
    run = jaxmt.inspect(
        arguments.run, arguments.checkpoint, plugin=arguments.plugin, to=arguments.to
    )
    paths = [path for path in (arguments.input, arguments.target) if path]
    lines = _Lines(*read_pairs(*paths)) if paths else _Lines()
    views = _measure_and_draw(run, lines, arguments)
    content: object
    if measuring:
        content = msgspec.to_builtins(views)
        text = [formats.as_text(table) for view in views.values() for table in view.tables()]
    elif comparing:
        content, text = _difference(run, arguments)
    elif arguments.nearest is not None:
        words = run.nearest(arguments.nearest, side=arguments.side, count=arguments.count)
        content = {"nearest": [{"word": word, "cosine": cosine} for word, cosine in words]}
        text = [f"{cosine:6.3f}  {word}" for word, cosine in words]
    elif arguments.json or not drawing:
        summary = run.read_summary(weights=not arguments.no_weights)
        content = summary.to_json()
        text = [f"{summary.path}: {summary.headline()}\n", *map(formats.as_text, summary.tables())]
        if summary.divergence:
            text.insert(1, f"{one_line(summary.divergence.explanation())}\n")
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


def _measure(run: Inspection, lines: _Lines, arguments: Namespace) -> dict[str, View]:
    """Make the measurements that the flags ask for, and return them by their keys in --json."""
    views: dict[str, View] = {}
    most, beam = arguments.sentences, arguments.beam
    if arguments.diagnose and (divergence := run.divergence()):
        views["divergence"] = divergence
    if arguments.diagnose and (not views or arguments.checkpoint != "best"):
        views["diagnosis"] = run.diagnose(*lines, sentences=most, beam=beam)
    if arguments.worst:
        text = lines if arguments.worst == "input" else [arguments.worst]
        views["worst"] = run.worst(*text, count=arguments.count)
    if arguments.heads:
        sure = possible = None
        if path := arguments.gold:
            convention = arguments.gold_base, arguments.gold_reversed
            gold = links.parse_gold(Text.file(path), str(path), *convention)
            sure, possible = zip(*gold, strict=True)
        views["heads"] = run.heads(*lines, sentences=most, sure=sure, possible=possible)
    if arguments.ablate:
        views["ablation"] = run.ablate(*lines, sentences=most, beam=beam)
    return views


def _measure_and_draw(run: Inspection, lines: _Lines, arguments: Namespace) -> dict[str, View]:
    """Make the measurements, write the page and the figures that --html and --figures ask for, and
    return the measurements. These may take minutes, so everything else is checked first."""
    page = arguments.html and writing(arguments.html)
    folder = arguments.figures and figures_folder(arguments.figures)
    if (page or folder) and lines.sources is not None:
        names = str(arguments.input), str(arguments.target)
        sentences.user_sentences(lines.sources, lines.targets, names)
    measured = _measure(run, lines, arguments)
    views = list(measured.values())
    if page:
        with page as output:
            output.write(run.html(*lines, nbest=arguments.nbest, views=views).encode())
        print(f"Wrote {arguments.html}", file=sys.stderr)
    if folder:
        run.save_figures(folder, *lines, views=views)
        print(f"Wrote {arguments.figures}", file=sys.stderr)
    return measured
