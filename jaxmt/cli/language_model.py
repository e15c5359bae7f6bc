"""What the commands `score` and `sample` do when the run is a language model."""

import dataclasses
import json
import sys
from argparse import Namespace
from pathlib import Path

import jaxmt
from jaxmt.cli.streams import writing
from jaxmt.inference.results import Scores
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.tasks.load import task_at
from jaxmt.text import inputs
from jaxmt.text.lines import Text


def _read_sentences(arguments: Namespace, path: Path) -> list[str]:
    """Return a file's sentences for the language model that the arguments name. From a WMT XML
    file, which has two languages, take those in the model's."""
    run = arguments.runs[0]
    language = "" if expand_user(run).is_file() else task_at(run).config.data.target_lang
    return list(inputs.monolingual(Text.file(path), language))


def score(arguments: Namespace) -> int:
    """Print a language model's log-probabilities for --target, and return the exit code."""
    if arguments.source:
        raise InputError("a language model has no source: give only --target")
    lines = _read_sentences(arguments, arguments.target)
    if not any(line.strip() for line in lines):
        raise InputError(f"{arguments.target} has no text")
    model = jaxmt.load(arguments.runs, arguments.checkpoint, plugin=arguments.plugin)
    scores, tokens = model.scores_and_tokens(lines, arguments.independent)
    print_scores(scores, arguments.json, tokens if arguments.per_token else None)
    return 0


def print_scores(
    scores: Scores, as_json: bool, tokens: list[list[tuple[str, float]]] | None = None
) -> None:
    """Print each line's log-probability, or each token's if `tokens` are given, and then the
    perplexity on stderr. With `as_json`, print it all as one object on stdout."""
    if as_json:
        content = dataclasses.asdict(scores) | ({"token_log_probs": tokens} if tokens else {})
        print(files.json_text(content))
        return
    if tokens:
        blocks = ("".join(f"{token}\t{x:.4f}\n" for token, x in line) for line in tokens)
        with writing(None) as output:
            output.write(("\n".join(blocks) + "\n").encode())
    else:
        print(*(f"{log_prob:.4f}" for log_prob in scores.log_probs), sep="\n")
    line = f"Perplexity {scores.perplexity:.3f} on {scores.tokens} tokens"
    if scores.word_perplexity != scores.perplexity:
        line += f", {scores.word_perplexity:.3f} per {scores.unit}"
    print(line, file=sys.stderr)


def sample(arguments: Namespace) -> int:
    """Write a language model's random continuations of --prompt or of each line of --input, and
    return the exit code. With neither, it samples whole lines."""
    if arguments.replace_unk or arguments.dictionary or arguments.format == "moses":
        raise InputError("--replace-unk, --dictionary and --format=moses are for translation")
    names = "seed", "temperature", "top_k", "top_p", "max_length"
    options = {name: x for name in names if (x := getattr(arguments, name)) is not None}
    with writing(arguments.output) as output:
        prompts = (
            _read_sentences(arguments, arguments.input)
            if arguments.input
            else [arguments.prompt or ""]
        )
        model = jaxmt.load(arguments.runs, arguments.checkpoint, plugin=arguments.plugin)
        for number, prompt in enumerate(prompts):
            (drawn,) = model.sample([prompt], arguments.count, first_line=number, **options)
            lines = [x.text for x in drawn]
            if arguments.format == "jsonl":
                listed = list(map(dataclasses.asdict, drawn))
                lines = [json.dumps({"source": prompt, "hypotheses": listed})]
            output.write("".join(f"{line}\n" for line in lines).encode())
            output.flush()
    return 0
