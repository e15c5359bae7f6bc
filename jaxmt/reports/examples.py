"""One scored sentence of a run, forced through its reference."""

import dataclasses
from typing import Any

from jaxmt.inspection.sentences import MAX_TRACED_WORDS
from jaxmt.models.vocabularies import with_plugin
from jaxmt.reports.breakdown import Texts
from jaxmt.tasks.load import task_at
from jaxmt.tasks.translation.traces import Trace, make_trace


def can_be_drawn(texts: Texts, line: int) -> bool:
    pair = texts.sources[line - 1], texts.references[line - 1]
    return bool(pair[0].strip()) and max(len(side.split()) for side in pair) <= MAX_TRACED_WORDS


def trace(texts: Texts, line: int, plugin: Any) -> Trace:
    """The run has stored one line. Any other loads the model."""
    run, pair = texts.run, (texts.sources[line - 1], texts.references[line - 1])
    steps = [texts.example[key] for key in ("log_probs", "attention", "centres")]
    task = task_at(run.path, plugin)
    if line != texts.example["line"]:
        loaded = task.restore([run], "best")
        forced = next(loaded.engine.force_decode(loaded.weights, pair[:1], pair[1:], 1))
        steps = [forced.log_probs, forced.attention, forced.centres]
    made = make_trace(task.config, with_plugin(task.config, run.tokenizers()), pair, *steps)
    return dataclasses.replace(made, alignment=texts.alignment)
