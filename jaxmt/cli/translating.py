"""`translate`, `score` and `evaluate`."""

import dataclasses
import json
import os
import sys
from argparse import Namespace

import jaxmt
from jaxmt.errors import InputError
from jaxmt.metrics.translation import translation_scores
from jaxmt.text.lines import check_lengths, decode_lines, read_lines, read_parallel


def translate(arguments: Namespace) -> int:
    as_jsonl = arguments.format == "jsonl" or (arguments.format is None and arguments.nbest > 1)
    if arguments.nbest > 1 and not as_jsonl:
        raise InputError("--format=text has one line per input line; --nbest needs --format=jsonl")
    output = arguments.output
    if output and (
        output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK)
    ):
        raise InputError(f"cannot write to {output}")

    translator = jaxmt.load(arguments.run, arguments.checkpoint)
    name = str(arguments.input or "standard input")
    lines = read_lines(arguments.input) if arguments.input else decode_lines(sys.stdin.buffer, name)
    check_lengths(lines, name)
    lists = translator.nbest(
        lines,
        arguments.nbest,
        beam=arguments.beam,
        replace_unk=arguments.replace_unk,
        length_penalty=arguments.length_penalty,
        coverage_penalty=arguments.coverage_penalty,
        batch_size=arguments.batch_size,
    )
    results = [hypotheses[0].text for hypotheses in lists]
    if as_jsonl:
        results = [
            json.dumps({"source": line, "hypotheses": list(map(dataclasses.asdict, hypotheses))})
            for line, hypotheses in zip(lines, lists, strict=True)
        ]
    text = "".join(f"{result}\n" for result in results)
    if output:
        output.write_bytes(text.encode())
    else:
        sys.stdout.write(text)
    return 0


def score(arguments: Namespace) -> int:
    sources, targets = read_parallel([arguments.source, arguments.target])
    check_lengths(sources, str(arguments.source))
    check_lengths(targets, str(arguments.target))
    translator = jaxmt.load(arguments.run, arguments.checkpoint)
    scores = translator.score(sources, targets, batch_size=arguments.batch_size)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(scores)))
    else:
        print(*(f"{log_prob:.4f}" for log_prob in scores.log_probs), sep="\n")
        print(f"Perplexity {scores.perplexity:.3f} on {scores.tokens} tokens", file=sys.stderr)
    return 0


def evaluate(arguments: Namespace) -> int:
    hypotheses, *references = read_parallel([arguments.hyp, *arguments.ref])
    if not hypotheses:
        raise InputError(f"{arguments.hyp} has no lines")
    scores = translation_scores(hypotheses, references, arguments.tokenize)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    return 0
