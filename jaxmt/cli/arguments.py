"""The commands and their options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import jaxmt
from jaxmt.config.schema import BLEU_TOKENIZERS, FURTHER_SCORES
from jaxmt.config.settings import EXPORT_FORMATS, SETTINGS
from jaxmt.runtime import paths
from jaxmt.runtime.errors import InputError

_OVERRIDE = "--config."
_OVERRIDES_HELP = (
    "Any setting can be changed with --config.KEY=VALUE, as in --config.model.dropout=0.3."
)


class _Parser(argparse.ArgumentParser):
    """Abbreviated flags would stop working as flags are added, so there are none."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("type", Path, paths.literal)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(argv: list[str]) -> argparse.Namespace:
    """`command` names the command; `overrides` holds the --config.KEY=VALUE pairs."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise InputError(f"{word} needs a value: {word}=VALUE")
        overrides[key] = value
    arguments = _parser().parse_args(rest)
    vars(arguments).update({key: _expanded(x) for key, x in vars(arguments).items()})
    if overrides and arguments.command not in ("train", "check", "sweep run", "sweep evaluate"):
        raise InputError(f"{arguments.command} takes no {_OVERRIDE}KEY options")
    inputs = [x for key, x in vars(arguments).items() if key not in ("output", "save_weights")]
    if [y for x in inputs for y in (x if isinstance(x, list) else [x])].count(Path("-")) > 1:
        raise InputError("only one input can be standard input")
    plugin = getattr(arguments, "plugin", None)
    arguments.overrides = overrides | ({"plugin": plugin} if plugin else {})
    return arguments


def _expanded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_expanded, value))
    return paths.expanded(value) if isinstance(value, Path) else value


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxmt", description="Sequence-model ablations in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxmt {jaxmt.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = _add(commands, "train", "train one model, or carry on with it", _OVERRIDES_HELP)
    _config_options(train, "runs/NAME-VARIANT-single")

    check = _add(commands, "check", "look a config's data over, before training", _OVERRIDES_HELP)
    _config_option(check)
    _plugin_option(check)
    check.add_argument("--only", metavar="GLOB", default="*", help="the rows to check")
    _json_option(check)

    _sweep_commands(commands.add_parser("sweep", help="train and report a whole table"))

    translate = _add(commands, "translate", "translate text, one line per line")
    _writing_options(translate)
    translate.add_argument("--beam", type=int, help="default: the run's decode.beam_size")
    translate.add_argument("--nbest", type=int, default=1, help="hypotheses per line")
    translate.add_argument("--length-penalty", type=float, help="α of Wu et al. 2016")
    translate.add_argument("--coverage-penalty", type=float, help="β of Wu et al. 2016")
    add = translate.add_argument
    add("--prefix", type=Path, metavar="FILE", help="has, for each line, its output's beginning")
    add("--min-length", type=int, metavar="N", help="the least words or pieces of an output")
    add("--no-repeat-ngram", type=int, metavar="N", help="let no N of them in a row come twice")
    add(
        "--mbr",
        choices=SETTINGS["decode.mbr"].choices,
        help="of these candidates, take the one with the best chrF against the others",
    )

    sample = _add(commands, "sample", "draw translations, or the rest of a line, at random")
    _writing_options(sample)
    sample.add_argument("--prompt", metavar="TEXT", help="a source sentence, or a line's beginning")
    sample.add_argument("--count", type=int, default=1, help="samples per line (default: 1)")
    sample.add_argument("--seed", type=int, default=1)
    sample.add_argument("--temperature", type=float, default=1.0, help="below 1 is more careful")
    sample.add_argument("--top-k", type=int, default=0, help="draw from this many likeliest words")
    sample.add_argument("--top-p", type=float, default=1.0, help="or from this much probability")
    sample.add_argument("--max-length", type=int, help="a language model's tokens (default: 100)")

    score = _add(commands, "score", "give the log-probability of given translations, or of text")
    _run_options(score, several=True)
    score.add_argument("--source", type=Path, help="a language model has none")
    score.add_argument("--target", type=Path, required=True)
    _json_option(score)
    add = score.add_argument_group("language models").add_argument
    add("--per-token", action="store_true", help="a line for each token")
    add("--independent", action="store_true", help="start afresh at each line")

    align = _add(commands, "align", "link the words of given translations, in Pharaoh format")
    _run_options(align, several=True)
    align.add_argument("--source", type=Path, required=True)
    align.add_argument("--target", type=Path, required=True)
    align.add_argument("--output", type=Path, help="default: standard output")
    align.add_argument(
        "--alignment",
        choices=("emit", "read"),
        help="link a word by the step that emits it, or that reads it; default: as chosen on dev",
    )

    predict = _add(commands, "predict", "run a plugin task's model, one line per line")
    _run_options(predict, batches=False)
    _plugin_option(predict)
    predict.add_argument("--input", type=Path, help="default: standard input")
    predict.add_argument("--output", type=Path, help="default: standard output")

    _rerank_command(commands)
    _evaluate_command(commands)
    _inspect_commands(commands)

    arpa = _add(commands, "arpa", "write a count-based model as an ARPA file")
    arpa.add_argument("run", metavar="RUN", type=Path, help="a run folder or an export")
    arpa.add_argument("--output", type=Path, help="default: standard output")

    wordnet = _add(commands, "wordnet", "write WordNet as a parent-child file, for model.tree.file")
    wordnet.add_argument("folder", metavar="DIR", type=Path, help="the one that has data.noun")
    wordnet.add_argument("--output", type=Path, help="default: standard output")
    return parser


def _writing_options(parser: argparse.ArgumentParser) -> None:
    _run_options(parser, several=True)
    parser.add_argument("--input", type=Path, help="default: standard input")
    parser.add_argument("--output", type=Path, help="default: standard output")
    parser.add_argument(
        "--replace-unk",
        action=argparse.BooleanOptionalAction,
        help="copy the most attended word for each <unk>; default: the run's decode.replace_unk",
    )
    parser.add_argument(
        "--split-sentences",
        action=argparse.BooleanOptionalAction,
        help="translate a line's sentences one by one; default: the run's decode.split_sentences",
    )
    parser.add_argument(
        "--dictionary", type=Path, metavar="FILE", help="replace <unk> by a translation from this"
    )
    parser.add_argument("--format", choices=("text", "jsonl", "moses"))


def _reference_options(add: Callable[..., object]) -> None:
    add("--num-refs", type=int, metavar="N", help="each line has N references, separated by tabs")
    add("--language", default="", help="the references' language; default: told by their script")
    add(
        "--tokenize",
        choices=BLEU_TOKENIZERS,
        default="auto",
        help="BLEU's tokenizer; none for tokenised text; default: the language's standard",
    )


def _rerank_command(commands: Any) -> None:
    rerank = _add(commands, "rerank", "pick the best of any system's n-best lists")
    _run_options(rerank, several=True)
    rerank.add_argument("--source", type=Path, required=True)
    rerank.add_argument("--nbest", type=Path, metavar="FILE", required=True, help="Moses format")
    rerank.add_argument("--output", type=Path, help="default: standard output")
    rerank.add_argument("--weights", type=Path, metavar="JSON", help="default: ½ total + ½ log p")
    add = rerank.add_argument_group("tuning the weights for BLEU on dev data").add_argument
    add("--dev-source", type=Path)
    add("--dev-nbest", type=Path)
    add("--dev-ref", type=Path, action="append", help="may be given several times")
    _reference_options(add)
    add("--save-weights", type=Path, metavar="JSON")


def _evaluate_command(commands: Any) -> None:
    evaluate = _add(commands, "evaluate", "give the BLEU of translations or the AER of alignments")
    metrics = *SETTINGS["decode.metric"].choices, *FURTHER_SCORES
    add = evaluate.add_argument_group("translations").add_argument
    add("--hyp", type=Path)
    add("--ref", type=Path, action="extend", nargs="+", help="one or several")
    add("--metric", choices=metrics, default="bleu", help="BLEU comes with chrF")
    _reference_options(add)
    add = evaluate.add_argument_group("alignments").add_argument
    for name, links in ("alignments", "i-j"), ("gold", "i-j, and ipj or i?j for possible ones"):
        add(f"--{name}", type=Path, help=f"a line of links per pair: {links}")
        add(f"--{name}-base", type=int, choices=(0, 1), default=0, help="what it counts from")
        add(f"--{name}-reversed", action="store_true", help="it has the target word first")
    _json_option(evaluate)


def _inspect_commands(commands: Any) -> None:
    inspect = _add(commands, "inspect", "show a run's config, data, checkpoints and parameters")
    _run_options(inspect, batches=False)
    _json_option(inspect)
    _plugin_option(inspect)
    inspect.add_argument("--no-weights", action="store_true", help="read only metadata: no norms")
    add = inspect.add_argument_group("curves, attention and sentence vectors").add_argument
    add("--html", type=Path, metavar="FILE", help="write a self-contained page")
    add("--figures", type=Path, metavar="DIR", help="write PDF and PNG figures")
    add("--input", type=Path, help="sentences to translate; default: some of the dev set")
    add("--target", type=Path, help="force these translations of them")
    add("--nbest", type=int, default=5, help="translations to list (default: 5)")
    add = inspect.add_argument_group("the difference from another checkpoint").add_argument
    add("--diff", type=Path, metavar="OTHER", help="its run; default: the same")
    add("--diff-checkpoint", metavar="best|latest|STEP", help="default: as --checkpoint")
    add = inspect.add_argument_group("nearest embeddings").add_argument
    add("--nearest", metavar="WORD")
    add("--side", choices=("source", "target"), default="source")
    add("--count", type=int, default=10)

    export = _add(
        commands, "export", "write a small folder for inference, by jaxmt or another library"
    )
    _run_options(export, batches=False)
    average = _add(commands, "average", "export the mean of several checkpoints")
    average.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    which = average.add_mutually_exclusive_group()
    which.add_argument("--last", type=int, metavar="N", help="default: the run's train.keep_last")
    which.add_argument("--checkpoints", metavar="STEP,STEP,...")
    for command in export, average:
        command.add_argument("--output", type=Path, metavar="DIR", required=True, help="a new one")
        command.add_argument(
            "--format",
            choices=EXPORT_FORMATS,
            default="jaxmt",
            help="ctranslate2 serves a Transformer; transformers takes a pretrained one back",
        )


def _sweep_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = _add(commands, "sweep run", "train every unfinished row and seed", _OVERRIDES_HELP)
    _config_options(run, "runs/NAME-VARIANT")
    run.add_argument("--seeds", metavar="1,2,3", help="default: the config's sweep.seeds")
    run.add_argument("--only", metavar="GLOB", default="*", help="the rows to train")
    run.add_argument(
        "--grid", metavar="KEY=A,B", action="append", default=[], help="cross the rows with these"
    )
    run.add_argument(
        "--tune",
        metavar="KEY=LOW:HIGH",
        action="append",
        default=[],
        help="search this range for each row first, on dev data; may be repeated",
    )
    run.add_argument("--budget", type=int, metavar="N", help="search trials for each row")
    run.add_argument(
        "--together", type=int, default=1, metavar="N", help="seeds of a row per job, under vmap"
    )
    run.add_argument("--executor", choices=("local", "slurm"), default="local")
    run.add_argument("--no-wait", action="store_true", help="return once Slurm has the jobs")
    run.add_argument("--dry-run", action="store_true", help="list the trials and their cost")
    _json_option(run)

    status = _add(commands, "sweep status", "list each trial's state, best score and time left")
    cancel = _add(commands, "sweep cancel", "have the running trials save and stop")
    cancel.add_argument("folder", metavar="DIR", type=Path)
    remove = _add(
        commands, "sweep remove", "take rows or seeds out; their files go to DIR/.removed"
    )
    remove.add_argument("folder", metavar="DIR", type=Path)
    remove.add_argument("rows", metavar="ROW", nargs="+", help="or ROW/seed-N")
    rename = _add(commands, "sweep rename", "give a row and its folder another name")
    rename.add_argument("folder", metavar="DIR", type=Path)
    rename.add_argument("old", metavar="OLD")
    rename.add_argument("new", metavar="NEW")
    report = _add(commands, "sweep report", "write DIR/report.{json,md,csv,tex,html}")
    report.add_argument(
        "--sentence", type=int, metavar="LINE", help="the test sentence whose attention to draw"
    )
    report.add_argument(
        "--pages", action="store_true", help="load each run's model, and draw its full page"
    )
    report.add_argument("--baseline", metavar="ROW", default="", help="the row to test against")
    report.add_argument("--evaluation", metavar="NAME", default="", help="from `sweep evaluate`")
    evaluate = _add(
        commands,
        "sweep evaluate",
        "score the finished runs again, without training",
        "decode.*, data.dev, data.tests and data.links_* can be changed with --config.KEY=VALUE.",
    )
    evaluate.add_argument("--test", metavar="PREFIX", help="another test set")
    evaluate.add_argument("--beam", type=int, help="another beam size")
    evaluate.add_argument("--name", help="what to store the scores under; default: the changes")

    for command in status, report, evaluate:
        command.add_argument("folder", metavar="DIR", type=Path)
        _json_option(command)
    _report_options(report)
    for command in run, report, evaluate:
        command.add_argument(
            "--select",
            choices=("bleu", "perplexity", "score", *FURTHER_SCORES, "none"),
            help="report each row at the grid point that is best by this dev score",
        )
    for command in report, evaluate:
        _plugin_option(command)
    for command in run, evaluate:
        command.add_argument(
            "--jobs", type=int, help="trials at once; default: one per core or GPU"
        )


def _report_options(report: argparse.ArgumentParser) -> None:
    add = report.add_argument_group("several sweeps, and files that stand for them").add_argument
    add("others", metavar="MORE", type=Path, nargs="*", default=[], help="sweeps to join to it")
    add("--output", type=Path, metavar="DIR", help="where to write; default: a single sweep's own")
    add("--store", type=Path, metavar="FILE", help="write a small file that can stand for DIR")
    add = report.add_argument_group("a table for a paper, in table.tex and table.md").add_argument
    add("--row", metavar="ROW[:LABEL]", action="append", default=[], help="in order; may be a glob")
    add("--columns", metavar="NAME[:LABEL],...", help="such as bleu,chrf,perplexity,dev_bleu")
    add("--bold", action=argparse.BooleanOptionalAction, help="for the best of each column")
    add("--spread", choices=("deviation", "interval", "none"), help="default: deviation")


def _add(commands: Any, name: str, summary: str, epilog: str = "") -> argparse.ArgumentParser:
    parser = commands.add_parser(name.split()[-1], help=summary, description=summary, epilog=epilog)
    parser.set_defaults(command=name)
    return parser


def _config_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="CONFIG[:VARIANT]",
        help="a file, or a built-in such as luong",
    )


def _config_options(parser: argparse.ArgumentParser, default_folder: str) -> None:
    _config_option(parser)
    parser.add_argument("--workdir", type=Path, metavar="DIR", help=f"default: {default_folder}")
    _plugin_option(parser)
    parser.add_argument("--retry", action="store_true", help="take up diverged runs again")
    parser.add_argument(
        "--mirror",
        metavar="URL",
        help="keep a copy there (s3://, gs://, a path), and restore a missing folder from it",
    )
    hosts = parser.add_argument_group("several hosts, each running this command")
    hosts.add_argument(
        "--distributed", action="store_true", help="JAX finds them: a TPU slice, Slurm, Open MPI"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or: where the first listens")
    hosts.add_argument("--processes", type=int, metavar="N")
    hosts.add_argument("--rank", type=int, metavar="0..N-1", help="which one this is")


def _plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", type=Path, metavar="FILE", action="append", help="has parts; may be repeated"
    )


def _run_options(
    parser: argparse.ArgumentParser, batches: bool = True, several: bool = False
) -> None:
    if several:
        parser.add_argument(
            "runs", metavar="RUN", type=Path, nargs="+", help="run folders or exports"
        )
        _plugin_option(parser)
    else:
        parser.add_argument("run", metavar="RUN", type=Path, help="a run folder or an export")
    parser.add_argument("--checkpoint", default="best", metavar="best|latest|STEP")
    if batches:
        parser.add_argument("--batch-size", type=int, help="sentences at once; changes no result")


def _json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
