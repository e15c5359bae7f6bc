"""`evaluate`."""

import json
import logging
from argparse import Namespace

from jaxmt.data import checks
from jaxmt.metrics import translation
from jaxmt.metrics.alignment import alignment_scores, likelier_reading
from jaxmt.metrics.applications import METRICS, as_text
from jaxmt.system import notices
from jaxmt.system.errors import InputError
from jaxmt.system.notices import Notice
from jaxmt.text import brackets, inputs, links, scripts
from jaxmt.text.lines import Text, read_parallel

log = logging.getLogger(__name__)


def evaluate(arguments: Namespace) -> int:
    given = [name for name in ("hyp", "ref", "alignments", "gold") if getattr(arguments, name)]
    if given == ["hyp", "ref"]:
        return _evaluate_translations(arguments)
    if given == ["alignments", "gold"]:
        return _evaluate_alignments(arguments)
    raise InputError("give --hyp and --ref, or --alignments and --gold")


def _evaluate_alignments(arguments: Namespace) -> int:
    paths = arguments.alignments, arguments.gold
    ours, theirs = read_parallel(list(map(Text.file, paths)))
    form = arguments.alignments_base, arguments.alignments_reversed
    predicted = [each.possible for each in links.parse(ours, str(paths[0]), *form)]
    gold = links.parse_gold(theirs, str(paths[1]), arguments.gold_base, arguments.gold_reversed)
    scores = alignment_scores(predicted, [x.sure for x in gold], [x.possible for x in gold])
    if doubt := likelier_reading(predicted, [x.possible for x in gold]):
        log.warning("The two files agree far better if %s. Check the options.", doubt)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print("AER {aer:.4f}  precision {precision:.4f}  recall {recall:.4f}".format(**scores))
    return 0


def _evaluate_translations(arguments: Namespace) -> int:
    texts = [inputs.hypotheses(arguments.hyp), *inputs.references(*arguments.ref)]
    hypotheses, *references = read_parallel(texts)
    if not hypotheses:
        raise InputError(f"{arguments.hyp} has no lines")
    warnings = _of_forms(hypotheses, references[0])
    if arguments.metric in METRICS:
        notices.show(warnings)
        return _evaluate_otherwise(arguments, hypotheses, references)
    asked = arguments.tokenize, arguments.language, references[0]
    tokenize = translation.choose_tokenizer(*asked)
    warnings += translation.scoring_notices(*asked)
    warnings += checks.segmented({"hypotheses": hypotheses, "references": references[0]})
    notices.show(warnings)
    scores = translation.translation_scores(hypotheses, references, tokenize, [arguments.metric])
    if arguments.json:
        print(json.dumps(scores | {"warnings": warnings}))
        return 0
    for name in filter(scores.__contains__, translation.LABELS):
        signature = scores[translation.signature_key(name)]
        print(f"{translation.LABELS[name]} {scores[name]:.2f}  {signature}")
    return 0


def _of_forms(hypotheses: list[str], reference: list[str]) -> list[Notice]:
    """Where a word that both files have is written in one form here and another there."""
    ours, theirs = ({x for line in side for x in line.split()} for side in (hypotheses, reference))
    unlike = {scripts.compose(x) for x in ours - theirs} & set(map(scripts.compose, theirs))
    unlike |= {scripts.compose(x) for x in theirs - ours} & set(map(scripts.compose, ours))
    counts = [scripts.decomposed_lines(side) for side in (hypotheses, reference)]
    if not unlike and all(counts) == any(counts):
        return []
    message = (
        f"The two files differ in Unicode form: {counts[0]:,} hypotheses and {counts[1]:,} "
        "references have decomposed accents (not NFC). Scores take the forms for different letters."
    )
    return [Notice(kind="unicode_forms", message=message)]


def _evaluate_otherwise(arguments: Namespace, lines: list[str], references: list[list[str]]) -> int:
    if references[1:] or not any(line.strip() for line in references[0]):
        raise InputError(f"--metric={arguments.metric} needs one file of references, with text")
    if arguments.metric == "brackets":  # so that a message names the file
        brackets.read_each(lines, str(arguments.hyp))
        brackets.read_each(references[0], str(arguments.ref[0]))
    scores = METRICS[arguments.metric](lines, references[0])
    print(json.dumps(scores) if arguments.json else as_text(scores))
    return 0
