"""Flags that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jaxmt.config.schema import BLEU_TOKENIZERS
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError

OVERRIDES_HELP = "Change any setting with --config.KEY=VALUE, as in --config.model.dropout=0.3."


def add_config(parser: ArgumentParser) -> None:
    """Add --config and --plugin, and explain --config.KEY=VALUE at the end of the help."""
    parser.epilog = OVERRIDES_HELP
    parser.add_argument(
        "--config",
        required=True,
        metavar="CONFIG[:VARIANT]",
        help="a Python or YAML file, a run's config.json, or a built-in config such as luong",
    )
    add_plugin(parser)


def add_training(parser: ArgumentParser, default_folder: str) -> None:
    """Add the flags of a command that trains: its config, folder, mirror and hosts."""
    add_config(parser)
    add = parser.add_argument
    add(
        "--workdir",
        type=Path,
        metavar="DIR",
        help=f"the folder to train in (default: {default_folder})",
    )
    add("--retry", action="store_true", help="retrain the runs that have diverged")
    add(
        "--mirror",
        metavar="URL",
        help="keep a copy of the folder at this place (s3://, gs:// or a path), and restore the "
        "folder from there if it is missing",
    )
    add = parser.add_argument_group(
        "training on several hosts, which each run this command"
    ).add_argument
    add(
        "--distributed",
        action="store_true",
        help="let JAX find the other hosts, on a TPU slice or under Slurm or Open MPI",
    )
    add(
        "--coordinator", metavar="HOST:PORT", help="the first host's address, without --distributed"
    )
    add("--processes", type=int, metavar="N", help="the number of hosts, with --coordinator")
    add("--rank", type=int, metavar="0..N-1", help="the number of this host, with --coordinator")


def add_plugin(parser: ArgumentParser) -> None:
    """Add --plugin, which names a Python file of the user's parts and may be repeated."""
    parser.add_argument(
        "--plugin",
        type=Path,
        metavar="FILE",
        action="append",
        help="a Python file that defines your own parts; may be repeated",
    )


def add_run(parser: ArgumentParser) -> None:
    """Add the flags that name one run and one of its checkpoints."""
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder or an export")
    _add_checkpoint(parser)


def add_runs(parser: ArgumentParser) -> None:
    """Add the flags of a command that runs one or more trained models on batches of text."""
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="run folders or exports")
    _add_checkpoint(parser)
    add_plugin(parser)
    parser.add_argument(
        "--batch-size",
        type=int,
        help="the number of sentences to process at once, which affects only rounding",
    )


def _add_checkpoint(parser: ArgumentParser) -> None:
    """Add --checkpoint, which is "best" by default, "latest" or a step."""
    parser.add_argument(
        "--checkpoint",
        default="best",
        metavar="best|latest|STEP",
        help="the checkpoint to use, or `diverged` for a diverged run's weights (default: best)",
    )


def add_direction(parser: ArgumentParser) -> None:
    """Add --to and --from, which choose the languages of a multilingual model."""
    add = parser.add_argument_group("multilingual models").add_argument
    add("--to", dest="target_language", metavar="LANG", help="the language to translate into")
    add(
        "--from",
        dest="source_language",
        metavar="LANG",
        help="the source's language, by which it is split into sentences and tokenised (default: "
        "that of the first language pair with this target)",
    )


def in_direction(model: Any, arguments: Namespace) -> Any:
    """Return the model as it translates between the languages of any --to and --from."""
    target, source = (getattr(arguments, f"{x}_language", None) for x in ("target", "source"))
    if not (target or source):
        return model
    if not hasattr(model, "to"):
        raise InputError("this model does not translate, so --to and --from have no meaning")
    return model.to(target, source=source)


def add_input(parser: ArgumentParser) -> None:
    """Add --input, the file to read in place of standard input."""
    parser.add_argument("--input", type=Path, help="the file to read (default: standard input)")


def add_output(parser: ArgumentParser) -> None:
    """Add --output, the file to write in place of standard output."""
    parser.add_argument("--output", type=Path, help="the file to write (default: standard output)")


def add_json(parser: ArgumentParser) -> None:
    """Add --json, which prints the result as JSON in place of text."""
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_metrics(add: Callable[..., object], purpose: str) -> None:
    """Add the repeatable flag --metric by calling `add`. `purpose` begins its help."""
    add(
        "--metric",
        metavar="NAME",
        action="append",
        default=[],
        help=f"{purpose}: chrf, chrf++, ter, comet[:MODEL], bertscore[:MODEL], an application's "
        "metric such as rouge, or plugin:NAME; may be repeated, and rows are compared by the first",
    )


def files_by_name(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Return systems' files by their names, and refuse a name that is given twice."""
    paths: dict[str, Path] = {}
    for name, path in named:
        if name in paths:
            raise InputError(f"two systems are named {name}; give each its own name, as NAME:FILE")
        paths[name] = path
    return paths


def split_name(value: Path) -> tuple[str, Path]:
    """Return the name and the file of a flag's NAME:FILE. The name is "" if it is only a file."""
    name, _, path = str(value).partition(":")
    return (name, files.expand_user(path)) if path and not value.exists() else ("", value)


def add_references(add: Callable[..., object]) -> None:
    """Add --num-refs, --language and --tokenize, which say how references are read and tokenised
    for BLEU. `add` is the `add_argument` of a parser or group."""
    add("--num-refs", type=int, metavar="N", help="each line has N references, separated by tabs")
    add(
        "--language",
        default="",
        help="the references' language (default: inferred from their script)",
    )
    add(
        "--tokenize",
        choices=BLEU_TOKENIZERS,
        default="auto",
        help="the tokenizer for BLEU; use none for tokenised text (default: the language's "
        "standard)",
    )


def add_link_convention(add: Callable[..., object], name: str) -> None:
    """Add the flags that say how the file of word links in the flag --NAME is written."""
    add(
        f"--{name}-base",
        type=int,
        choices=(0, 1),
        default=0,
        help=f"the number of the first word in --{name} (default: 0)",
    )
    add(f"--{name}-reversed", action="store_true", help=f"--{name} names the target word first")
