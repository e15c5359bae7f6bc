"""The `jaxmt` command: exit 0 on success, 1 for a failed run or upload, 2 for a wrong input."""

import importlib
import io
import os
import signal
import sys

from jaxmt.cli.arguments import parse
from jaxmt.runtime import process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.printable import one_line

# Each command's module is imported only when it is chosen, which keeps JAX out of the others.
_COMMANDS = {
    "train": ("training", "train"),
    "check": ("checking", "check"),
    "sweep run": ("training", "sweep_run"),
    "sweep status": ("training", "sweep_status"),
    "sweep cancel": ("training", "sweep_cancel"),
    "sweep remove": ("reporting", "sweep_remove"),
    "sweep rename": ("reporting", "sweep_rename"),
    "sweep report": ("reporting", "sweep_report"),
    "sweep evaluate": ("training", "sweep_evaluate"),
    "translate": ("translating", "translate"),
    "sample": ("translating", "sample"),
    "predict": ("translating", "predict"),
    "rerank": ("reranking", "rerank"),
    "score": ("translating", "score"),
    "align": ("translating", "align"),
    "inspect": ("inspecting", "inspect"),
    "export": ("inspecting", "export"),
    "average": ("inspecting", "average"),
    "evaluate": ("evaluating", "evaluate"),
    "arpa": ("converting", "arpa"),
    "wordnet": ("converting", "wordnet"),
}


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    process.set_up()
    if argv is None:
        process.own()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        from jaxmt.cli.output_checks import check_outputs  # which --help need not wait for

        check_outputs(arguments)
        module, function = _COMMANDS[arguments.command]
        code = getattr(importlib.import_module(f"jaxmt.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"jaxmt: {one_line(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        try:
            print("jaxmt: interrupted", file=sys.stderr)
        except OSError:  # its reader was interrupted too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return 128 + getattr(stop, "number", signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, MemoryError) as error:
        print(f"jaxmt: {one_line(str(error))}", file=sys.stderr)
        return 1
    return code
