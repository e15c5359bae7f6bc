"""The command `rerank`."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxmt
from jaxmt.cli import flags
from jaxmt.cli.streams import writing
from jaxmt.inference import reranking
from jaxmt.inference.reranking import CandidateLists
from jaxmt.metrics.preparation import prepare
from jaxmt.metrics.translation import choose_tokenizer, describe_bleu, scoring_notices
from jaxmt.runtime import notices
from jaxmt.runtime.errors import InputError
from jaxmt.tasks import traits
from jaxmt.tasks.load import check_command, task_at

log = logging.getLogger(__name__)


def add_rerank_flags(parser: ArgumentParser) -> None:
    flags.add_runs(parser)
    flags.add_direction(parser)
    add = parser.add_argument
    add("--source", type=Path, required=True, help="the source sentences")
    add(
        "--nbest",
        type=Path,
        metavar="FILE",
        required=True,
        help="their n-best lists, in Moses's format",
    )
    flags.add_output(parser)
    add(
        "--weights",
        type=Path,
        metavar="JSON",
        help="a weight for each feature (default: half for the system's total score, and half for "
        "the models' log-probabilities)",
    )

    add = parser.add_argument_group("tuning the weights for BLEU on dev data").add_argument
    add("--dev-source", type=Path, help="the source sentences of the dev set")
    add("--dev-nbest", type=Path, help="their n-best lists")
    add("--dev-ref", type=Path, action="append", help="their references; may be repeated")
    flags.add_references(add)
    add("--save-weights", type=Path, metavar="JSON", help="write the tuned weights to this file")


def run_rerank(arguments: Namespace) -> int:
    """Write the best candidate of each n-best list, by the models' scores and the list's features.
    With dev data, tune the features' weights first. Return the exit code."""
    tuning = arguments.dev_source, arguments.dev_nbest, arguments.dev_ref
    if any(tuning) and not all(tuning):
        raise InputError("tuning needs --dev-source, --dev-nbest and --dev-ref")
    if arguments.save_weights and not all(tuning):
        raise InputError(
            "--save-weights is for weights tuned with --dev-source, --dev-nbest and --dev-ref"
        )
    lists = CandidateLists.read(arguments.source, arguments.nbest)
    dev = CandidateLists.read(*tuning, arguments.num_refs) if all(tuning) else None
    models = len(arguments.runs)
    weights = reranking.even_weights(models)
    if arguments.weights:
        weights = reranking.read_weights(arguments.weights, models)
    features = set(lists.names(models))
    if absent := [name for name in (dev.names(models) if dev else weights) if name not in features]:
        log.warning(
            "%s lacks %d features, such as %r, which are taken to be 0",
            arguments.nbest,
            len(absent),
            absent[0],
        )

    def scorer(run: str) -> reranking.Scorer:
        check_command("rerank", [run])
        model = jaxmt.load(run, arguments.checkpoint, plugin=arguments.plugin)
        if not traits.has_source(task_at(run).config):
            return lambda _, candidates: model.candidate_log_probs(candidates)
        translator = flags.in_direction(model, arguments)
        return lambda *pairs: translator.score(*pairs, batch_size=arguments.batch_size).log_probs

    saving = writing(arguments.save_weights)
    with writing(arguments.output) as output:
        scorers = list(map(scorer, arguments.runs))
        if dev:
            text = prepare(*dev.scored_text())
            asked = arguments.tokenize, arguments.language, text.targets
            tokenize = choose_tokenizer(*asked)
            notices.show(scoring_notices(*asked))
            weights, scores = reranking.tune(dev, scorers, weights, tokenize)
            log.info(
                "Dev BLEU: %(system).2f by the system's total, %(start).2f before tuning, "
                "%(tuned).2f after",
                scores,
            )
            notes = f"BLEU's tokenizer is {tokenize}.", *describe_bleu(text, tokenize)
            log.info("%s", " ".join(notes))
            log.info("Weights: %s", ", ".join(f"{k} {v:.3g}" for k, v in weights.items() if v))
        if arguments.save_weights:
            with saving as stream:
                stream.write(json.dumps(weights, indent=1).encode() + b"\n")
        best = reranking.rerank(lists, scorers, weights)
        output.write("".join(f"{line}\n" for line in best).encode())
    return 0
