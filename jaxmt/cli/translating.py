"""`translate`, `score` and `evaluate`."""

import contextlib
import dataclasses
import itertools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import jaxmt
from jaxmt import files
from jaxmt.errors import InputError
from jaxmt.metrics.translation import translation_scores
from jaxmt.text.lines import Text, check_lengths, decode_lines, read_parallel, within_limit

# Lines that `translate` reads, sorts by length and writes at a time.
BLOCK = 4096


def translate(arguments: Namespace) -> int:
    as_jsonl = arguments.format == "jsonl" or (arguments.format is None and arguments.nbest > 1)
    if arguments.nbest > 1 and not as_jsonl:
        raise InputError("--format=text has one line per input line; --nbest needs --format=jsonl")
    with _writing(arguments.output) as output:
        lines = _reading(arguments.input)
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


def _reading(path: Path | None) -> Iterator[str]:
    """A file is checked whole before any work is done. A pipe can be read only once."""
    if path is None:
        return within_limit(decode_lines(sys.stdin.buffer, "standard input"), "standard input")
    if path.is_file() or not path.exists():
        check_lengths(Text.file(path), str(path))
    return within_limit(Text.file(path), str(path))


def _writing(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file changes only once all is written, so it may also be the input."""
    if path is None:
        return contextlib.nullcontext(sys.stdout.buffer)
    # /dev/stdout may lead to a file that the shell is appending to.
    descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    is_stream = descriptor or (path.exists() and not path.is_file())
    needed = [path] if is_stream else [path.resolve().parent, *[path] * path.exists()]
    if path.is_dir() or not all(os.access(place, os.W_OK) for place in needed):
        raise InputError(f"cannot write to {path}")
    return path.open("ab") if is_stream else files.replacing(path.resolve())


def score(arguments: Namespace) -> int:
    sources, targets = read_parallel([Text.file(arguments.source), Text.file(arguments.target)])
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
