"""Opening one run, or several as an ensemble."""

from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxmt.config import applications, architecture, language
from jaxmt.config.resolve import resolve
from jaxmt.devices import Devices
from jaxmt.errors import InputError
from jaxmt.inference.counted import CountEngine, CountTask
from jaxmt.inference.engine import Engine
from jaxmt.inference.streaming import StreamEngine
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.ensemble import EnsembleTask
from jaxmt.tasks.language import LanguageTask
from jaxmt.tasks.translation import TranslationTask

MAX_MEMBERS = 64


class Loaded:
    """`lead` is the run whose settings and choices hold: the first that has attention, if any has.
    The attention is that of the members which align a word by the same step as it does."""

    def __init__(self, runs: Sequence[RunFolder], checkpoint: str | int, plugin: Any = "") -> None:
        self.members = [member for run in runs for member in run.members()]
        if not 1 <= len(self.members) <= MAX_MEMBERS:
            raise InputError(f"give from 1 to {MAX_MEMBERS} runs, not {len(self.members)}")
        self.lead = next(filter(chosen_alignment, runs), runs[0])
        configs = [resolve(run.config(), {"plugin": plugin or ""}) for run in self.members]
        tokenizers = [run.tokenizers() for run in self.members]
        for run, config, own in zip(self.members, configs, tokenizers, strict=True):
            if language.is_model(config):
                raise InputError(f"{run.path} is a language model: it can only score and sample")
            unlike = [key for key in _READING if config[key] != configs[0][key]]
            if unlike or not _alike(own, tokenizers):
                what = unlike[0] if unlike else "vocabularies"
                raise InputError(
                    f"an ensemble needs one vocabulary, but {self.members[0].path} and {run.path} "
                    f"differ in their {what}"
                )
        self.steps = [run.checkpoints.find(checkpoint) for run in self.members]
        self._tasks = list(map(TranslationTask, configs, tokenizers))
        steps = list(map(chosen_alignment, self.members))
        first = next(filter(None, steps), None)
        aligning = [number for number, step in enumerate(steps) if step and step == first]
        task = EnsembleTask(self._tasks, aligning) if self._tasks[1:] else self._tasks[0]
        self.engine = Engine(task, Devices())
        self.weights = self._restore(self.steps)

    def weights_at(self, checkpoint: str | int) -> Any:
        return self._restore([run.checkpoints.find(checkpoint, "weights") for run in self.members])

    def _restore(self, steps: Sequence[int]) -> Any:
        each = zip(self.members, steps, self._tasks, strict=True)
        trees = [run.checkpoints.restore(step, "weights", x.weight_shapes) for run, step, x in each]
        return jax.device_put(trees if trees[1:] else trees[0])


class LoadedLanguage:
    def __init__(self, run: RunFolder, checkpoint: str | int, plugin: Any = "") -> None:
        self.members = member, *others = run.members()
        if others:
            raise InputError("language models make no ensemble")
        config = resolve(member.config(), {"plugin": plugin or "", "decode": run.config().decode})
        self.steps = [step := member.checkpoints.find(checkpoint)]
        self.engine: StreamEngine | CountEngine
        self.weights: Any
        if config.model.decoder == "counts":
            self.engine = CountEngine(CountTask(config, member.tokenizers()))
            self.weights = member.counted_model(step)
        else:
            task = LanguageTask(config, member.tokenizers())
            self.engine = StreamEngine(task, Devices(1))
            self.weights = jax.device_put(
                member.checkpoints.restore(step, "weights", task.weight_shapes)
            )


def load_best(run: RunFolder, plugin: Any) -> Loaded | LoadedLanguage:
    if language.is_model(run.config()):
        return LoadedLanguage(run, "best", plugin)
    return Loaded([run], "best", plugin)


def make_engine(
    config: ConfigDict, tokenizers: Tokenizers, devices: Devices
) -> Engine[TranslationTask] | StreamEngine:
    if language.is_model(config):
        return StreamEngine(LanguageTask(config, tokenizers), devices)
    return Engine(TranslationTask(config, tokenizers), devices)


_READING = ["data.source_lang", "data.target_lang", "data.tokenize", "data.case", "data.target"]
_READING += ["data.split_hyphens", "model.hops"]


def _alike(own: Tokenizers, members: Sequence[Tokenizers]) -> bool:
    """Trees may differ, and some members may read a source's spellings while others do not."""
    sources, first = [source for source, _ in members], members[0][1]
    return (
        own[1].with_tree([]) == first.with_tree([])
        and own[0].numbering() == sources[0].numbering()
        and all(own[0] == other for other in sources if own[0].depth and other.depth)
    )


def default_alignment(config: ConfigDict) -> str | None:
    """Without dev data to choose on, Luong et al.'s rule: where attention follows a recurrent step
    and scores by content, the step that reads a word aligns it. Elsewhere the one that emits it."""
    model = config.model
    if model.attention.window == "none":
        return None
    if config.decode.alignment != "auto":
        return config.decode.alignment
    if model.output == "pointer" or not applications.links_words(config):
        return "emit"
    follows = model.decoder == "recurrent" and architecture.context(model) == "after"
    return "read" if follows and model.attention.score != "location" else "emit"


def chosen_alignment(run: RunFolder) -> str | None:
    return run.chosen_alignments()["alignment"] or default_alignment(run.config())
