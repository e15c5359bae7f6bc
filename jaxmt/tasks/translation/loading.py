"""Restoring a trained translation run, or several runs as an ensemble.

This module imports Flax only when a network has to be built. Importing it and building a model take
longer than translating a line, and a command whose traced programs are stored needs neither.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxmt.config.schema import Config
from jaxmt.models.architecture import program_identity
from jaxmt.runtime import trace_cache
from jaxmt.runtime.devices import Devices
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import jax_settings
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import traits
from jaxmt.tasks.opened import MAX_ENSEMBLE_SIZE, PluginFiles
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.translation import alignment
from jaxmt.tasks.translation.engine import Engine, InferenceNetwork, Weights

if TYPE_CHECKING:
    from jaxmt.nn.ensemble import Ensemble
    from jaxmt.tasks.translation.network import TranslationNetwork

# The members of an ensemble must agree on these settings, which decide how text becomes tokens.
_SHARED_BY_MEMBERS = (
    "data.pairs",
    "data.only_pair",
    "data.source_lang",
    "data.target_lang",
    "data.tokenize",
    "data.case",
    "data.target",
    "data.split_hyphens",
    "data.source_prefix",
    "model.hops",
)


class RestoredRuns:
    """The engine and the weights of one translation run at a checkpoint, or of an ensemble.

    Attributes:
        members: The runs that have the weights. A run that reuses other runs stands for those.
        steps: The step of each member's checkpoint.
        lead: The run whose decode settings and dictionary apply. It is the first of the given runs
            that has attention, or the very first if none has.
        engine: The compiled programs.
        weights: The tree of weights, or a list with each member's for an ensemble.
    """

    def __init__(
        self, runs: Sequence[RunFolder], checkpoint: str | int, plugin: PluginFiles = None
    ) -> None:
        self.members = [member for run in runs for member in run.members()]
        if not 1 <= len(self.members) <= MAX_ENSEMBLE_SIZE:
            raise InputError(f"give from 1 to {MAX_ENSEMBLE_SIZE} runs, not {len(self.members)}")
        configs = [merge_and_check(run.config(), {"plugin": plugin or ""}) for run in self.members]
        for run, config in zip(self.members, configs, strict=True):
            if not traits.is_encoder_decoder(config):
                raise InputError(
                    f"{run.path} is not a translation run, so it cannot be part of an ensemble or "
                    "give a word tree its vectors: name a translation run instead"
                )
            run.warn_of_changed_code(config)
        self.lead = next(filter(alignment.replacement_step, runs), runs[0])
        tokenizers = [run.tokenizers() for run in self.members]
        _check_one_vocabulary(self.members, configs, tokenizers)
        self.steps = [run.checkpoints.find(checkpoint) for run in self.members]
        self._networks = list(map(DeferredNetwork, configs, tokenizers))
        self.engine = Engine(self._joint_network(), Devices())
        self.weights = self._read_weights(self.steps)

    def weights_at(self, checkpoint: str | int) -> Weights:
        """Return the same runs' weights at another checkpoint."""
        steps = [run.checkpoints.find(checkpoint, "weights") for run in self.members]
        return self._read_weights(steps)

    def _joint_network(self) -> InferenceNetwork:
        """Return the network to decode with: the single run's, or an ensemble of all the runs.

        An ensemble averages the attention of only some members: those that align words by the same
        decoder step ("emit" or "read") as the first member with attention.
        """
        if len(self._networks) == 1:
            (network,) = self._networks
            return network if network.identity else network.built
        steps = [alignment.replacement_step(run) for run in self.members]
        first_step = next(filter(None, steps), None)
        aligning = [index for index, step in enumerate(steps) if step and step == first_step]
        return EnsembleNetwork([network.built for network in self._networks], aligning)

    def _read_weights(self, steps: Sequence[int]) -> Weights:
        """Load each run's weights at its training step in `steps` onto the device. Return one tree
        of weights, or a list of trees for an ensemble."""
        trees = [
            run.checkpoints.restore(step, "weights", network.weight_shapes)
            for run, step, network in zip(self.members, steps, self._networks, strict=True)
        ]
        return jax.device_put(trees if len(trees) > 1 else trees[0])


class DeferredNetwork:
    """A translation network that is built only if a function that it runs is not cached on disk.

    The two facts that are needed sooner, `keeps_history` and `weight_shapes`, are stored in the
    cache folder too.
    """

    def __init__(self, config: Config, tokenizers: Tokenizers) -> None:
        self.config, self.tokenizers = config, tokenizers
        self.identity = program_identity(config, tokenizers)
        self.keeps_history, self.weight_shapes = trace_cache.load_or_make(
            (self.identity, "outline", jax_settings()) if self.identity else None,
            lambda: (self.built.keeps_history, self.built.weight_shapes),
        )

    @functools.cached_property
    def built(self) -> "TranslationNetwork":
        """The real network, which is built on first use."""
        from jaxmt.tasks.translation.network import TranslationNetwork

        return TranslationNetwork(self.config, self.tokenizers)

    def model(self, weights: Weights) -> Any:
        """Return the Flax module with these weights, building the real network first if
        necessary."""
        return self.built.model(weights)

    def for_scoring(self, program: Callable) -> Callable:
        """Return the function `program`, wrapped to be traced with train.precision and train.scan.
        This builds the real network if necessary."""
        return self.built.for_scoring(program)


class EnsembleNetwork:
    """Several translation networks as one, for inference. Its weights are a list of theirs.

    `aligning` has the indices of the members whose attention is averaged.
    """

    identity = None  # its traced programs are not stored

    def __init__(self, members: Sequence["TranslationNetwork"], aligning: Sequence[int]) -> None:
        self._members, self._aligning = members, aligning
        self._lead = members[aligning[0] if aligning else 0]
        # A member that reads only the ids ignores the spellings that another needs.
        source = max((member.tokenizers[0] for member in members), key=lambda side: side.depth)
        self.config, self.tokenizers = self._lead.config, (source, self._lead.tokenizers[1])
        self.keeps_history = any(member.keeps_history for member in members)

    def model(self, weights: Weights) -> "Ensemble":
        """Return the module that averages the members' predictions, given each one's weights."""
        from jaxmt.nn.ensemble import Ensemble

        pairs = zip(self._members, weights, strict=True)
        return Ensemble([member.model(tree) for member, tree in pairs], self._aligning)

    def for_scoring(self, program: Callable) -> Callable:
        """Return the function `program`, wrapped to be traced with one ensemble member's
        train.precision and train.scan.

        That member is the first with the plain recurrent loop, or else the one whose config the
        ensemble uses.
        """
        with_plain_scan = (member for member in self._members if member.kernels.plain)
        return next(with_plain_scan, self._lead).for_scoring(program)


def _check_one_vocabulary(
    runs: Sequence[RunFolder], configs: Sequence[Config], tokenizers: Sequence[Tokenizers]
) -> None:
    """Refuse runs that cannot be an ensemble, because they turn text into different ids."""
    for run, config, pair in zip(runs, configs, tokenizers, strict=True):
        differences = [key for key in _SHARED_BY_MEMBERS if config[key] != configs[0][key]]
        if not differences and not _has_the_same_ids(pair, tokenizers):
            differences.append("vocabularies")
        if differences:
            raise InputError(
                f"an ensemble needs one vocabulary, but {runs[0].path} and {run.path} differ in "
                f"their {differences[0]}: combine runs with the same data and data settings"
            )


def _has_the_same_ids(member: Tokenizers, all_members: Sequence[Tokenizers]) -> bool:
    """Return True if one ensemble member's tokenizers give tokens the same ids as the first
    member's.

    The word trees of hierarchical softmaxes may differ. Some members may read the spellings of
    source words while others do not, but those that do must spell alike.
    """
    (source, target), (first_source, first_target) = member, all_members[0]
    return (
        target.numbering() == first_target.numbering()
        and source.numbering() == first_source.numbering()
        and all(source == other for other, _ in all_members if source.depth and other.depth)
    )
