"""The commands `train` and `check`."""

import re
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from jaxmt.cli import flags
from jaxmt.metrics.preparation import Treatment, describe
from jaxmt.metrics.tables import NOTHING, WARNING, Table, filled
from jaxmt.metrics.translation import TOKENISED
from jaxmt.reports import formats
from jaxmt.runtime import files, hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror.pairing import check_one_host
from jaxmt.store.results import TrialResult
from jaxmt.sweeps import checking
from jaxmt.tasks.automatic import describe_choices
from jaxmt.tasks.training_data import describe_dropped
from jaxmt.training import run as training


def add_train_flags(parser: ArgumentParser) -> None:
    flags.add_training(parser, default_folder="runs/NAME-VARIANT-single")


def run_train(arguments: Namespace) -> int:
    workdir = arguments.workdir or default_folder(f"{arguments.config}:single")
    join_hosts(arguments)
    options = {"retry": arguments.retry, "mirror": arguments.mirror}
    content = training.train(arguments.config, workdir, arguments.overrides, **options)
    result = TrialResult.from_json(content)
    if not result.is_done:
        print(f"jaxmt: the run {result.status}: {result.reason}", file=sys.stderr)
        return 1
    print(f"{workdir}: {result.steps} steps, best checkpoint {result.best_step}")
    for split, scores in result.splits.items():
        print(scores.line(split))
    if main := result.test or result.dev:
        if main.signature != TOKENISED and main.bleu_tokenize and not main.scores:
            print(f"BLEU signature: {main.signature}")
        treatment = Treatment(unit=main.unit or "word", normalization=main.normalization or [])
        for sentence in describe(treatment):
            print(sentence)
    for warning in result.warnings:
        print(WARNING + warning.message)
    return 0


def join_hosts(arguments: Namespace) -> None:
    """Connect to the other hosts of a distributed run, if the flags name any."""
    given = arguments.coordinator, arguments.processes, arguments.rank
    address, processes, rank = given
    named = given != (None, None, None)
    if named and (
        None in given or not re.fullmatch(r".+:\d+", address) or not 0 <= rank < processes
    ):
        raise InputError("give --coordinator=HOST:PORT, --processes=N and a --rank from 0 to N-1")
    if arguments.mirror is not None:  # Refuse now, rather than after waiting for the other hosts.
        check_one_host(arguments.distributed or named and processes > 1)
    if named or arguments.distributed:
        hosts.join(*given)
        process.divert_library_output()


def default_folder(config: str) -> Path:
    """Return the folder under runs/ that is named after a config and its variant."""
    name, *variants = Path(config).name.split(":")
    return Path("runs", "-".join([name.removesuffix(".py"), *variants]))


def add_check_flags(parser: ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument(
        "--only", metavar="GLOB", default="*", help="check only the rows that match"
    )
    flags.add_json(parser)


def run_check(arguments: Namespace) -> int:
    found, refusal = checking.check(arguments.config, arguments.overrides, arguments.only)
    if arguments.json:
        print(files.json_text(found))
    else:
        print(
            *(
                formats.as_text(_splits_table(entry, bool(found["data"][1:])))
                for entry in found["data"]
            ),
            sep="\n",
        )
        lines = [f"Warning ({x['kind']}): {x['message']}" for x in found["warnings"]]
        for line in lines or ["No warnings."]:
            print(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    if refusal:
        raise InputError(f"training would be refused: {refusal}")
    return 0


def _splits_table(entry: dict[str, Any], names_rows: bool) -> Table:
    """Return the table that describes the splits of one corpus that `check` examined."""
    splits, train = entry["splits"].values(), entry["splits"].get("train")

    def sides(key: str, form: str) -> list[str]:
        return [" → ".join(format(x, form) for x in own[key].values()) or NOTHING for own in splits]

    columns = {
        "Split": list(entry["splits"]),
        "Name": [own["name"] for own in splits],
        "Lines": [f"{own['lines']:,}" for own in splits],
        "Mean words": sides("mean_words", ".1f"),
        "Most words": sides("most_words", ","),
        "Unknown": sides("unknown_share", ".1%"),
        "In training": [
            NOTHING if (x := own.get("in_training")) is None else f"{x:,}" for own in splits
        ],
    }
    notes = [f"Read {own['read_as']}." for own in splits if own["read_as"]]
    for name, own in entry["splits"].items():
        notes.append(f"From {name}: " + " → ".join(f"{x[:200]!r}" for x in own["example"].values()))
    notes += filter(None, [train and describe_dropped(train["dropped"])])
    if entry["chosen"]:
        notes.append(f"Left to jaxmt: {describe_choices(entry['chosen'])}.")
    return filled(f"For {', '.join(entry['rows'])}" if names_rows else "", columns, notes)
