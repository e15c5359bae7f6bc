"""The command `evaluate`, which scores files and needs no model."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from jaxmt.cli import flags
from jaxmt.metrics import preparation, translation
from jaxmt.metrics.alignment import alignment_scores, likelier_convention
from jaxmt.metrics.applications import METRICS, as_text
from jaxmt.metrics.metric import Outputs, values_of
from jaxmt.metrics.preparation import read_with_references
from jaxmt.runtime import files, notices
from jaxmt.runtime.errors import InputError
from jaxmt.text import brackets, inputs, links
from jaxmt.text.lines import Text, read_parallel

log = logging.getLogger(__name__)


def add_evaluate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("translations").add_argument
    add(
        "--hyp",
        type=Path,
        metavar="[NAME:]FILE",
        action="extend",
        nargs="+",
        help="a system's output; several are compared in a table",
    )
    add("--ref", type=Path, action="extend", nargs="+", help="one or more files of references")
    add(
        "--source",
        "--src",
        type=Path,
        metavar="FILE",
        help="the source sentences, for the table's page and for a metric that needs them",
    )
    flags.add_metrics(add, "a score other than BLEU")
    add(
        "--baseline",
        metavar="NAME",
        default="",
        help="the system that the others are tested against",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="write the table's report and page into this folder",
    )
    flags.add_plugin(parser)
    flags.add_references(add)

    add = parser.add_argument_group("alignments").add_argument
    add("--alignments", type=Path, help="the predicted links, as a line of i-j for each pair")
    add("--gold", type=Path, help="the true links likewise, with ipj or i?j for possible ones")
    for name in "alignments", "gold":
        flags.add_link_convention(add, name)
    flags.add_json(parser)


def run_evaluate(arguments: Namespace) -> int:
    """Print the scores of a file of translations or of alignments, and return the exit code."""
    given = [name for name in ("hyp", "ref", "alignments", "gold") if getattr(arguments, name)]
    if given == ["hyp", "ref"]:
        is_table = len(arguments.hyp) > 1 or arguments.output or arguments.baseline
        return _compare_systems(arguments) if is_table else _evaluate_translations(arguments)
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


def _compare_systems(arguments: Namespace) -> int:
    """Print the findings and the table for several systems' files, as a sweep's report does."""
    # These are slow to import, and scoring one file does without them.
    from jaxmt.cli.listings import print_report_files
    from jaxmt.reports import formats
    from jaxmt.reports.outside_systems import results_of_files
    from jaxmt.reports.report import Report

    named = list(map(flags.split_name, arguments.hyp))
    unnamed = [path for name, path in named if not name]
    paths = flags.files_by_name((name or _short_name(path, unnamed), path) for name, path in named)
    results = results_of_files(
        paths,
        arguments.ref,
        arguments.source,
        references_per_line=arguments.num_refs,
        language=arguments.language,
        tokenize=arguments.tokenize,
    )
    report = Report(
        results,
        None,
        baseline=arguments.baseline,
        plugin=arguments.plugin,
        metrics=arguments.metric,
    )
    written = arguments.output and report.write(output=arguments.output)
    print(files.json_text(report.data) if arguments.json else formats.terminal(report.table))
    if written:
        print_report_files(written)
    return 0


def _short_name(path: Path, paths: list[Path]) -> str:
    """Return the fewest last components of `path` that tell it from the other `paths`."""
    others = [other.parts for other in paths if other != path]
    ends = (path.parts[-count:] for count in range(1, len(path.parts)))
    unique = (end for end in ends if all(parts[-len(end) :] != end for parts in others))
    return str(Path(*next(unique, path.parts)))


def _evaluate_translations(arguments: Namespace) -> int:
    """Print the scores of one system's file."""
    _, path = flags.split_name(arguments.hyp[0])
    given = inputs.hypotheses(path), arguments.ref, arguments.num_refs
    hypotheses, references = read_with_references(*given)
    if not hypotheses:
        raise InputError(f"{path} has no lines")
    sources = None
    if arguments.source:
        sources, _ = read_parallel([inputs.sources(arguments.source), Text(str(path), hypotheses)])
    if "brackets" in arguments.metric:  # Parse the trees here, so that an error names its file.
        brackets.read_each(hypotheses, str(path))
        brackets.read_each(references[0], str(arguments.ref[0]))

    outputs = Outputs(hypotheses, references, sources, arguments.language, arguments.tokenize)
    of_sacrebleu = [name for name in arguments.metric if name in translation.LABELS]
    others = [name for name in arguments.metric if name not in translation.LABELS]
    printouts = [_other_scores(outputs, others, arguments.plugin)] if others else []
    if of_sacrebleu or not others:
        printouts.append(_sacrebleu_scores(outputs, of_sacrebleu))
    if arguments.json:
        print(files.json_text({key: x for each in printouts for key, x in each.content.items()}))
    else:
        print(*dict.fromkeys(line for each in printouts for line in each.lines), sep="\n")
    return 0


class _Printout(NamedTuple):
    """Scores as --json prints them, and as lines of text."""

    content: dict[str, object]
    lines: list[str]


def _sacrebleu_scores(outputs: Outputs, further: list[str]) -> _Printout:
    """Return BLEU, chrF and any `further` scores of sacreBLEU's, each with its signature."""
    text = preparation.prepare(outputs.hypotheses, outputs.references)
    asked = outputs.tokenize, outputs.language, text.script_sample
    tokenize = translation.choose_tokenizer(*asked)
    warnings = translation.scoring_notices(*asked)
    notices.show(warnings)
    scores = translation.translation_scores(
        outputs.hypotheses, outputs.references, tokenize, further
    )
    scores["unit"] = translation.bleu_unit(tokenize)
    lines = [
        f"{label} {scores[name]:.2f}  {scores[translation.signature_key(name)]}"
        for name, label in translation.LABELS.items()
        if name in scores
    ]
    return _Printout(
        scores | {"warnings": warnings}, lines + translation.describe_bleu(text, tokenize)
    )


def _other_scores(outputs: Outputs, metrics: list[str], plugin: list[Path] | None) -> _Printout:
    """Return the scores of an application's, a plugin's or a learned metric, such as COMET."""
    from jaxmt.tasks.scoring import find_metric  # This is slow to import.

    content: dict[str, object] = {}
    lines = []
    for name in metrics:
        has_one_reference = len(outputs.references) == 1 and any(
            map(str.strip, outputs.references[0])
        )
        if name in METRICS and not has_one_reference:
            raise InputError(f"--metric={name} needs one file of references, with text")
        scores = find_metric(name, plugin).score(outputs)
        signatures = {f"{key}_signature": x.signature for key, x in scores.items() if x.signature}
        content |= values_of(scores) | signatures
        lines.append("  ".join([as_text(values_of(scores)), *dict.fromkeys(signatures.values())]))
    treatment = preparation.prepare(outputs.hypotheses, outputs.references).treatment()
    return _Printout({**content, **treatment}, lines + preparation.describe(treatment))
