"""The command `train`."""

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from jaxmt.cli import flags
from jaxmt.metrics.preparation import Treatment, describe
from jaxmt.metrics.tables import WARNING
from jaxmt.metrics.translation import TOKENISED
from jaxmt.runtime import hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror.transfer import check_one_host
from jaxmt.store.ownership.names import COPIES
from jaxmt.training import run as training


def add_train_flags(parser: ArgumentParser) -> None:
    flags.add_training(parser, default_folder="runs/NAME-VARIANT-single")


def run_train(arguments: Namespace) -> int:
    """Train or resume one run, and print its scores and warnings. Return the exit code, which is 1
    if the run ended without finishing, as when it diverged."""
    workdir = arguments.workdir or default_folder(f"{arguments.config}:single")
    join_hosts(arguments)
    options = {"retry": arguments.retry, "mirror": arguments.mirror}
    result = training.train_run(arguments.config, workdir, arguments.overrides, **options)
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
    """Return the folder to train in if none is given, such as runs/luong-toy for "luong:toy". A
    stored config is named after its folder, so "runs/one/config.json" gives runs/one-again."""
    name, *variants = Path(config).name.split(":")
    if name in ("config.json", "sweep.json", COPIES):
        name = f"{Path(os.path.abspath(config)).parent.name}-again"
    return Path("runs", "-".join([re.sub(r"\.(py|json|ya?ml)$", "", name), *variants]))
