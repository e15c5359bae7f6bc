"""The `jaxmt` command: the list of its subcommands, the parsing of arguments and the exit codes.

A subcommand such as `sweep run` is two functions in its module: `add_sweep_run_flags(parser)` and
`run_sweep_run(arguments)`. Only the chosen subcommand's module is imported, so it starts quickly.
"""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jaxmt
from jaxmt.runtime import files, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.escaping import one_line


class Command(NamedTuple):
    """A subcommand: the module that implements it, and its line in the help."""

    module: str  # in jaxmt.cli
    summary: str


COMMANDS = {
    "train": Command("train", "train one model, or resume its training"),
    "check": Command("sweep", "check a config's data without training"),
    "sweep run": Command("sweep", "train every row and seed that is not finished, and report"),
    "sweep status": Command("sweep", "list each trial's state, best score and time left"),
    "sweep cancel": Command("sweep", "make the running trials save a checkpoint and stop"),
    "sweep remove": Command(
        "sweep", "take rows or seeds out, and move their files to DIR/.removed"
    ),
    "sweep rename": Command("sweep", "give a row and its folder another name"),
    "sweep report": Command("sweep", "write the report as DIR/report.{json,md,csv,tex,html}"),
    "sweep evaluate": Command("sweep", "score the finished runs again, without training"),
    "translate": Command("translate", "translate each line of a text"),
    "sample": Command("translate", "draw random translations, or continuations of a line"),
    "score": Command("translate", "print the log-probability of given translations or text"),
    "align": Command("translate", "align the words of given translations, in Pharaoh format"),
    "predict": Command("translate", "run a plugin task's model on each line of a text"),
    "rerank": Command("rerank", "pick the best candidate from each of a system's n-best lists"),
    "evaluate": Command("evaluate", "score translations or alignments against references"),
    "inspect": Command("inspect", "show a run's config, data, checkpoints and parameters"),
    "export": Command("export", "write a small folder for inference with jaxmt or another library"),
    "average": Command("export", "export the mean of several checkpoints"),
    "arpa": Command("export", "write a count-based language model as an ARPA file"),
    "wordnet": Command("export", "write WordNet as a parent-child file, for model.tree.file"),
}
_OVERRIDE = "--config."
_TAKE_OVERRIDES = "train", "check", "sweep run", "sweep evaluate"


def main(argv: list[str] | None = None) -> int:
    """Run a subcommand, and return the exit code: 0 on success, 1 if a run or an upload failed,
    and 2 if the input was wrong."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    process.set_up()
    if argv is None:
        process.dedicate_to_jaxmt()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        from jaxmt.cli.streams import check_outputs  # Imported late, so that --help is quick.

        check_outputs(arguments)
        code = _command_function(arguments.command, "run_{}")(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"jaxmt: {one_line(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        try:
            print("jaxmt: interrupted", file=sys.stderr)
        except OSError:  # The process that reads standard error was interrupted too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return 128 + getattr(stop, "number", signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has all the output that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, MemoryError) as error:
        print(f"jaxmt: {one_line(str(error))}", file=sys.stderr)
        return 1
    return code


def parse(argv: list[str]) -> argparse.Namespace:
    """Return the parsed arguments. `command` names the subcommand, and `overrides` holds the
    settings that were given as --config.KEY=VALUE."""
    overrides, rest = _split_off_overrides(argv)
    arguments = build_parser({" ".join(rest[:1]), " ".join(rest[:2])}).parse_args(rest)
    vars(arguments).update({key: _with_home_expanded(x) for key, x in vars(arguments).items()})
    if overrides and arguments.command not in _TAKE_OVERRIDES:
        raise InputError(f"{arguments.command} takes no {_OVERRIDE}KEY options")
    inputs = [x for key, x in vars(arguments).items() if key not in ("output", "save_weights")]
    values = [item for x in inputs for item in (x if isinstance(x, list) else [x])]
    if values.count(Path("-")) > 1:
        raise InputError("only one input can be standard input")
    plugin = getattr(arguments, "plugin", None)
    arguments.overrides = overrides | ({"plugin": plugin} if plugin else {})
    return arguments


def build_parser(with_flags: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Return a parser that knows every subcommand, and the flags of those in `with_flags`."""
    parser = _Parser(prog="jaxmt", description="Sequence-model ablations in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxmt {jaxmt.__version__}")
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for name, (_, summary) in COMMANDS.items():
        group, _, word = name.rpartition(" ")
        if group not in groups:
            sweep = groups[""].add_parser(group, help="train, edit and report a whole table")
            groups[group] = sweep.add_subparsers(required=True, metavar="COMMAND")
        command = groups[group].add_parser(word, help=summary, description=summary)
        command.set_defaults(command=name)
        if name in with_flags:
            _command_function(name, "add_{}_flags")(command)
    return parser


class _Parser(argparse.ArgumentParser):
    """A parser that raises InputError. It accepts no abbreviated flags, because an abbreviation
    would stop working as soon as a similar flag was added."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("type", Path, files.literal_path)

    def error(self, message: str) -> NoReturn:
        """Raise `InputError` for a mistake in the arguments, where argparse would exit."""
        raise InputError(f"{message} (see {self.prog} --help)")


def _command_function(command: str, template: str) -> Callable[[Any], Any]:
    """Import a subcommand's module, and return its function that is named by `template`. "sweep
    run" and "add_{}_flags" give `add_sweep_run_flags`."""
    module = importlib.import_module(f"jaxmt.cli.{COMMANDS[command].module}")
    return getattr(module, template.format(command.replace(" ", "_")))


def _split_off_overrides(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the values of the --config.KEY flags by key, and all the other arguments."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise InputError(f"{word} needs a value: {word}=VALUE")
        overrides[key] = value
    return overrides, rest


def _with_home_expanded(value: Any) -> Any:
    """Return a flag's value with a leading `~` expanded in each path."""
    if isinstance(value, list):
        return list(map(_with_home_expanded, value))
    return files.expand_user(value) if isinstance(value, Path) else value
