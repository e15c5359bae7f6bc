"""`translate`, `score`, `align` and `evaluate`."""

import dataclasses
import itertools
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator

import jaxmt
from jaxmt.cli.streams import read_pairs, reading, writing
from jaxmt.errors import InputError
from jaxmt.metrics.alignment import alignment_scores, likelier_reading
from jaxmt.metrics.translation import translation_scores
from jaxmt.text import links
from jaxmt.text.lines import Text, read_parallel

# Lines that `translate` reads, sorts by length and writes at a time.
BLOCK = 4096

log = logging.getLogger(__name__)


def translate(arguments: Namespace) -> int:
    as_jsonl = arguments.format == "jsonl" or (arguments.format is None and arguments.nbest > 1)
    if arguments.nbest > 1 and not as_jsonl:
        raise InputError("--format=text has one line per input line; --nbest needs --format=jsonl")
    with writing(arguments.output) as output:
        lines = reading(arguments.input)
        translator = jaxmt.load(arguments.run, arguments.checkpoint)

        def translated(block: list[str]) -> Iterator[str]:
            lists = translator.nbest(
                block,
                arguments.nbest,
                beam=arguments.beam,
                replace_unk=arguments.replace_unk,
                length_penalty=arguments.length_penalty,
                coverage_penalty=arguments.coverage_penalty,
                batch_size=arguments.batch_size,
            )
            for line, hypotheses in zip(block, lists, strict=True):
                entry = {"source": line, "hypotheses": list(map(dataclasses.asdict, hypotheses))}
                yield json.dumps(entry) if as_jsonl else hypotheses[0].text

        list(translated([]))  # refuses bad options before any input is waited for
        while block := list(itertools.islice(lines, BLOCK)):
            output.write("".join(f"{result}\n" for result in translated(block)).encode())
            output.flush()
    return 0


def score(arguments: Namespace) -> int:
    sources, targets = read_pairs(arguments.source, arguments.target)
    translator = jaxmt.load(arguments.run, arguments.checkpoint)
    scores = translator.score(sources, targets, batch_size=arguments.batch_size)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(scores)))
    else:
        print(*(f"{log_prob:.4f}" for log_prob in scores.log_probs), sep="\n")
        print(f"Perplexity {scores.perplexity:.3f} on {scores.tokens} tokens", file=sys.stderr)
    return 0


def align(arguments: Namespace) -> int:
    with writing(arguments.output, arguments.source, arguments.target) as output:
        sources, targets = read_pairs(arguments.source, arguments.target)
        translator = jaxmt.load(arguments.run, arguments.checkpoint)
        options = {"alignment": arguments.alignment, "batch_size": arguments.batch_size}
        for start in range(0, len(sources) or 1, BLOCK):
            block = slice(start, start + BLOCK)
            found = translator.align(sources[block], targets[block], **options)
            output.write("".join(f"{links.as_line(pair)}\n" for pair in found).encode())
    return 0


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
    hypotheses, *references = read_parallel(list(map(Text.file, [arguments.hyp, *arguments.ref])))
    if not hypotheses:
        raise InputError(f"{arguments.hyp} has no lines")
    scores = translation_scores(hypotheses, references, arguments.tokenize)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    return 0
