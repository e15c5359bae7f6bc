"""Opening one run, or several as an ensemble."""

from collections.abc import Sequence
from typing import Any

import jax

from jaxmt.config.schema import Config
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.task import task_of
from jaxmt.tasks.translation.deferred import DeferredNetwork
from jaxmt.tasks.translation.engine import Engine
from jaxmt.tasks.translation.task import TranslationTask

MAX_MEMBERS = 64


class Loaded:
    """`lead` is the run whose settings and choices hold: the first that has attention, if any has.
    The attention is that of the members which align a word by the same step as it does."""

    def __init__(self, runs: Sequence[RunFolder], checkpoint: str | int, plugin: Any = "") -> None:
        self.members = [member for run in runs for member in run.members()]
        if not 1 <= len(self.members) <= MAX_MEMBERS:
            raise InputError(f"give from 1 to {MAX_MEMBERS} runs, not {len(self.members)}")
        for run in self.members:
            if not isinstance(task := task_of(run.config()), TranslationTask):
                raise InputError(f"{run.path} is {task.noun}, and those make no ensemble")
        self.lead = next(filter(chosen_alignment, runs), runs[0])
        configs = [resolve(run.config(), {"plugin": plugin or ""}) for run in self.members]
        tokenizers = [run.tokenizers() for run in self.members]
        for run, config, own in zip(self.members, configs, tokenizers, strict=True):
            run.check_code(config)
            unlike = [key for key in _READING if config[key] != configs[0][key]]
            if unlike or not _alike(own, tokenizers):
                what = unlike[0] if unlike else "vocabularies"
                raise InputError(
                    f"an ensemble needs one vocabulary, but {self.members[0].path} and {run.path} "
                    f"differ in their {what}"
                )
        self.steps = [run.checkpoints.find(checkpoint) for run in self.members]
        self._networks = list(map(DeferredNetwork, configs, tokenizers))
        network: Any = self._networks[0]
        if self._networks[1:]:
            network = _ensemble([x.built for x in self._networks], self.members)
        elif not network.identity:
            network = network.built
        self.engine = Engine(network, Devices())
        self.weights = self._restore(self.steps)

    def weights_at(self, checkpoint: str | int) -> Any:
        return self._restore([run.checkpoints.find(checkpoint, "weights") for run in self.members])

    def _restore(self, steps: Sequence[int]) -> Any:
        each = zip(self.members, steps, self._networks, strict=True)
        trees = [run.checkpoints.restore(step, "weights", x.weight_shapes) for run, step, x in each]
        return jax.device_put(trees if trees[1:] else trees[0])


def _ensemble(networks: Sequence[Any], runs: Sequence[RunFolder]) -> Any:
    from jaxmt.tasks.translation.ensemble import EnsembleNetwork

    steps = list(map(chosen_alignment, runs))
    first = next(filter(None, steps), None)
    return EnsembleNetwork(networks, [n for n, step in enumerate(steps) if step and step == first])


_READING = ["data.source_lang", "data.target_lang", "data.tokenize", "data.case", "data.target"]
_READING += ["data.split_hyphens", "data.source_prefix", "model.hops"]


def _alike(own: Tokenizers, members: Sequence[Tokenizers]) -> bool:
    """Trees may differ, and some members may read a source's spellings while others do not."""
    sources, first = [source for source, _ in members], members[0][1]
    return (
        own[1].numbering() == first.numbering()
        and own[0].numbering() == sources[0].numbering()
        and all(own[0] == other for other in sources if own[0].depth and other.depth)
    )


def translation(config: Config) -> TranslationTask:
    task = task_of(config)
    assert isinstance(task, TranslationTask)
    return task


def chosen_alignment(run: RunFolder) -> str | None:
    return run.chosen_alignments()["alignment"] or translation(run.config()).default_alignment()
