"""`inspect`, `export` and `average`."""

import sys
from argparse import Namespace
from typing import Any

import jaxmt
from jaxmt.cli.streams import read_pairs, writing
from jaxmt.inspection import descriptions, sentences
from jaxmt.inspection.inspection import Inspection
from jaxmt.reports import formats
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder


def inspect(arguments: Namespace) -> int:
    drawing = arguments.html or arguments.figures
    comparing = arguments.diff or arguments.diff_checkpoint
    if comparing and arguments.nearest is not None:
        raise InputError("give either --diff or --nearest")
    if arguments.input and not drawing:
        raise InputError("--input is for --html or --figures")
    if arguments.target and not arguments.input:
        raise InputError("--target needs --input")
    run = jaxmt.inspect(arguments.run, arguments.checkpoint, plugin=arguments.plugin)
    if drawing:
        _draw(run, arguments)
    if comparing:
        content, text = _difference(run, arguments)
    elif arguments.nearest is not None:
        words = run.nearest(arguments.nearest, side=arguments.side, count=arguments.count)
        content = {"nearest": [{"word": word, "cosine": cosine} for word, cosine in words]}
        text = [f"{cosine:6.3f}  {word}" for word, cosine in words]
    elif arguments.json or not drawing:
        content = run.summary(weights=not arguments.no_weights)
        text = [f"{content['run']}: {descriptions.headline(content)}\n"]
        text += map(formats.as_text, descriptions.of_run(content))
    else:
        return 0
    print(files.json_text(content) if arguments.json else "\n".join(text).rstrip())
    return 0


def _difference(run: Inspection, arguments: Namespace) -> tuple[dict[str, Any], list[str]]:
    other = arguments.diff or arguments.run
    alike = "best" if RunFolder(other).export else arguments.checkpoint
    content = run.difference(jaxmt.inspect(other, arguments.diff_checkpoint or alike))
    sides = zip("AB", content["runs"], content["checkpoints"], strict=True)
    text = [f"{letter}: {path}, step {step}" for letter, path, step in sides]
    return content, [*text, "", *map(formats.as_text, descriptions.of_difference(content))]


def _draw(run: Inspection, arguments: Namespace) -> None:
    sources = targets = None
    if arguments.input:
        paths = [path for path in (arguments.input, arguments.target) if path]
        sources, *others = read_pairs(*paths)
        targets = others[0] if others else None
        sentences.given(sources, targets, (str(arguments.input), str(arguments.target)))
    if arguments.html:
        with writing(arguments.html) as output:
            output.write(run.html(sources, targets, nbest=arguments.nbest).encode())
        print(f"Wrote {arguments.html}", file=sys.stderr)
    if arguments.figures:
        run.save_figures(arguments.figures, sources, targets)
        print(f"Wrote {arguments.figures}", file=sys.stderr)


def export(arguments: Namespace) -> int:
    step = jaxmt.export(
        arguments.run, arguments.output, arguments.checkpoint, format=arguments.format
    )
    print(f"Wrote {arguments.output} from step {step}", file=sys.stderr)
    return 0


def average(arguments: Namespace) -> int:
    named = arguments.checkpoints
    wanted = arguments.last if named is None else [step.strip() for step in named.split(",")]
    steps = jaxmt.average(arguments.run, arguments.output, wanted, format=arguments.format)
    print(f"Wrote {arguments.output} from steps {', '.join(map(str, steps))}", file=sys.stderr)
    return 0
