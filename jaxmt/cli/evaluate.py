"""The command `evaluate`, which scores files and needs no model."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from jaxmt.cli import flags
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import SETTINGS
from jaxmt.metrics import preparation, translation
from jaxmt.metrics.alignment import alignment_scores, likelier_convention
from jaxmt.metrics.applications import METRICS, as_text
from jaxmt.metrics.preparation import read_with_references
from jaxmt.runtime import files, notices
from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets, inputs, links
from jaxmt.text.lines import Text, read_parallel

log = logging.getLogger(__name__)


def add_evaluate_flags(parser: ArgumentParser) -> None:
    metrics = *SETTINGS["decode.metric"].choices, *FURTHER_SCORES
    add = parser.add_argument_group("translations").add_argument
    add("--hyp", type=Path, help="the system's output")
    add("--ref", type=Path, action="extend", nargs="+", help="one or more files of references")
    add("--metric", choices=metrics, default="bleu", help="the score (default: BLEU, with chrF)")
    flags.add_references(add)

    add = parser.add_argument_group("alignments").add_argument
    add("--alignments", type=Path, help="the predicted links, as a line of i-j for each pair")
    add("--gold", type=Path, help="the true links likewise, with ipj or i?j for possible ones")
    for name in "alignments", "gold":
        add(
            f"--{name}-base",
            type=int,
            choices=(0, 1),
            default=0,
            help=f"the number of the first word in --{name} (default: 0)",
        )
        add(f"--{name}-reversed", action="store_true", help=f"--{name} names the target word first")
    flags.add_json(parser)


def run_evaluate(arguments: Namespace) -> int:
    """Print the scores of a file of translations or of alignments, and return the exit code."""
    given = [name for name in ("hyp", "ref", "alignments", "gold") if getattr(arguments, name)]
    if given == ["hyp", "ref"]:
        return _evaluate_translations(arguments)
    if given == ["alignments", "gold"]:
        return _evaluate_alignments(arguments)
    raise InputError("give --hyp and --ref, or --alignments and --gold")


def _evaluate_alignments(arguments: Namespace) -> int:
    """Print the AER, precision and recall of --alignments against --gold, and return exit code 0.
    Warn if the two files seem to number or order their links differently."""
    paths = arguments.alignments, arguments.gold
    predicted_lines, gold_lines = read_parallel(list(map(Text.file, paths)))
    form = arguments.alignments_base, arguments.alignments_reversed
    predicted = [each.possible for each in links.parse(predicted_lines, str(paths[0]), *form)]
    gold = links.parse_gold(gold_lines, str(paths[1]), arguments.gold_base, arguments.gold_reversed)
    scores = alignment_scores(predicted, [x.sure for x in gold], [x.possible for x in gold])
    if convention := likelier_convention(predicted, [x.possible for x in gold]):
        log.warning(
            "The two files agree far better if %s. Check --alignments-base, --gold-base, "
            "--alignments-reversed and --gold-reversed.",
            convention,
        )
    if arguments.json:
        print(json.dumps(scores))
    else:
        print("AER {aer:.4f}  precision {precision:.4f}  recall {recall:.4f}".format(**scores))
    return 0


def _evaluate_translations(arguments: Namespace) -> int:
    """Print the scores of --hyp against --ref, and return exit code 0. They are BLEU, chrF and
    --metric, or --metric alone if it is an application's, such as ROUGE."""
    given = inputs.hypotheses(arguments.hyp), arguments.ref, arguments.num_refs
    hypotheses, references = read_with_references(*given)
    if not hypotheses:
        raise InputError(f"{arguments.hyp} has no lines")
    if arguments.metric in METRICS:
        return _evaluate_with_task_metric(arguments, hypotheses, references)
    text = preparation.prepare(hypotheses, references)
    asked = arguments.tokenize, arguments.language, text.script_sample
    tokenize = translation.choose_tokenizer(*asked)
    warnings = translation.scoring_notices(*asked)
    notices.show(warnings)
    scores = translation.translation_scores(hypotheses, references, tokenize, [arguments.metric])
    scores["unit"] = translation.bleu_unit(tokenize)
    if arguments.json:
        print(files.json_text(scores | {"warnings": warnings}))
        return 0
    for name in filter(scores.__contains__, translation.LABELS):
        signature = scores[translation.signature_key(name)]
        print(f"{translation.LABELS[name]} {scores[name]:.2f}  {signature}")
    for sentence in translation.describe_bleu(text, tokenize):
        print(sentence)
    return 0


def _evaluate_with_task_metric(
    arguments: Namespace, lines: list[str], references: list[list[str]]
) -> int:
    """Print an application's metric, such as ROUGE or the word error rate, for the output `lines`.
    Return exit code 0."""
    if references[1:] or not any(line.strip() for line in references[0]):
        raise InputError(f"--metric={arguments.metric} needs one file of references, with text")
    if arguments.metric == "brackets":  # Parse the trees here, so that an error names its file.
        brackets.read_each(lines, str(arguments.hyp))
        brackets.read_each(references[0], str(arguments.ref[0]))
    scores = METRICS[arguments.metric](lines, references[0])
    treatment = preparation.prepare(lines, references).treatment()
    if arguments.json:
        print(json.dumps({**scores, **treatment}))
    else:
        print(as_text(scores), *preparation.describe(treatment), sep="\n")
    return 0
