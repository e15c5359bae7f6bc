"""Where a run's training state comes from and where it goes: its first weights, restoring it from
a checkpoint, and saving it while training goes on."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic

import jax
import numpy as np

from jaxmt.config.schema import Config, TrainConfig
from jaxmt.config.settings import snapshots
from jaxmt.data.encoded import EncodedPairs
from jaxmt.models.network import Network, Weights, named_shapes
from jaxmt.models.pretrained import models as pretrained
from jaxmt.nn import lora
from jaxmt.runtime import hosts, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.programs import Program, jit
from jaxmt.runtime.weights import as_tree, by_name
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.progress import Progress
from jaxmt.store.run_folder import RunFolder
from jaxmt.training import schedules
from jaxmt.training.step import INITIALISATION, TrainState, first_state, random_key

log = logging.getLogger(__name__)


def initial_state(config: Config, network: Network, pairs: EncodedPairs) -> TrainState:
    """Return the state of a run before its first update."""

    def draw() -> Weights:
        key = jit(random_key, small=True, once=True)(config.seed, INITIALISATION)
        return network.initial_weights(key, pairs.target_counts())

    weights = first_weights(config, network, draw)
    state = Program(functools.partial(first_state, network), once=True)(weights)
    return _with_teacher(state, network)


def _with_teacher(state: TrainState, network: Network) -> TrainState:
    """Return the state with the weights of the network's teacher, if it has one."""
    return state._replace(teacher=network.teacher.read_weights()) if network.teacher else state


def first_weights(
    config: Config, network: Network, draw: Callable[[], Weights] | None = None
) -> Weights:
    """Return the weights that a run starts from: its parent's, a pretrained model's or random ones.

    `draw()` gives a full set of random weights, which also fill in any that a pretrained model
    lacks. A run that is only scored passes no `draw`, and is refused if weights are missing.
    """
    shapes = named_shapes(network.module_shapes)
    if config.train.init_from:
        given = _parent_weights(RunFolder(config.train.init_from), shapes)
    elif config.model.pretrained:
        given = pretrained.weights(config, shapes)
    else:
        assert draw
        return draw()
    if missing := shapes.keys() - given.keys():
        if not draw:
            raise InputError(
                f"model.pretrained has no weight for {min(missing)}, and with train.epochs=0 it "
                "would stay random: train the model, or drop the setting that adds this part"
            )
        if frozen := missing & network.frozen:
            part = min(frozen).split(".")[-3]
            raise InputError(
                f"model.pretrained has no weight for {min(frozen)}, and being frozen it would stay "
                f"random: let it train, as with train.freeze=-*.{part}.*"
            )
        given = by_name(draw()) | given
    adapters = [x for x in named_shapes(network.weight_shapes).items() if lora.is_adapter(x[0])]
    return as_tree(given | lora.initial(adapters, config.seed), network.weight_shapes)


def _parent_weights(parent: RunFolder, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Return the weights of a run's best checkpoint by name, with any LoRA adapters merged in."""
    stored = parent.checkpoints.weights(parent.checkpoints.find("best"))
    arrays = {name: array.read() for name, array in stored.items()}
    weights = lora.merged(arrays, parent.config().train.lora.alpha)
    if {name: array.shape for name, array in weights.items()} != shapes:
        raise InputError(
            f"the weights of {parent.path} do not fit this model; use the plugin and the options "
            "that it was trained with"
        )
    return weights


def choose_resume_steps(run: RunFolder, train: TrainConfig, per_epoch: int) -> tuple[int, int]:
    """Return the step to resume from and the best step so far, or zeros if there is no checkpoint.

    Checkpoints after that step are moved aside on disk. They are damaged, or come from an attempt
    with another training length that this one cannot continue. `per_epoch` is the number of updates
    in an epoch.
    """
    checkpoints, total = run.checkpoints, schedules.total_steps(train, per_epoch)

    def can_go_on_from(progress: Progress) -> bool:
        """A run cannot end on a temporary checkpoint, since its last step must be scored."""
        earlier = dataclasses.replace(train, **progress.length)
        is_within = progress.step <= (total - 1 if progress.is_temporary else total)
        return is_within and schedules.rates_agree(earlier, train, progress.step, per_epoch)

    checkpoints.delete_diverged()
    if not checkpoints.steps():
        return 0, 0
    step = checkpoints.find("latest")
    if not can_go_on_from(checkpoints.progress(step)):
        candidates = checkpoints.intact_progress(checkpoints.finished_steps())
        usable = max((x for x in candidates if can_go_on_from(candidates[x])), default=0)
        log.warning(
            "%s had gone on to step %d towards another length. Those checkpoints are set "
            "aside, and it goes on from step %d.",
            *(run.path, step, usable),
        )
        checkpoints.set_aside_after(usable, "abandoned")
        return choose_resume_steps(run, train, per_epoch)
    checkpoints.set_aside_after(step)
    return step, checkpoints.find("best", so_far=True)


def restore_state(
    checkpoints: Checkpoints, network: Network, step: int, best_step: int
) -> tuple[TrainState, Progress]:
    """Return the state and the progress at `step`. `best_step` is the best intact checkpoint."""
    shapes = network.weight_shapes
    rest = jax.eval_shape(functools.partial(first_state, network), shapes).parts()[1]
    # It is saved as a list of arrays, so that a checkpoint does not depend on Optax's classes.
    leaves, structure = jax.tree.flatten(rest)
    if leaves:
        leaves = checkpoints.restore(step, "optimizer", leaves)
    weights = checkpoints.restore(step, "weights", shapes)
    state = TrainState.from_parts(weights, jax.tree.unflatten(structure, leaves))

    progress = checkpoints.progress(step)
    if progress.best_cost is None:  # Without dev scores, the latest weights that stay are the best.
        progress.best_step = progress.best_step if progress.is_temporary else step
    elif progress.best_step != best_step:
        progress.best_was_damaged = True
        progress.best_step, progress.best_cost = best_step, checkpoints.progress(best_step).cost
    progress = dataclasses.replace(progress, is_snapshot=False, is_temporary=False)
    state = state._replace(unsound_updates=np.int32(progress.skipped_updates))
    return _with_teacher(state, network), progress


class Saver:
    """Writes one run's checkpoints in a background thread, and deletes those no longer needed."""

    def __init__(self, checkpoints: Checkpoints, train: TrainConfig, step: int) -> None:
        self._checkpoints, self._train = checkpoints, train
        self.step = step  # of the last checkpoint begun
        self._last_saved = monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def is_overdue(self) -> bool:
        """Return True if train.checkpoint_minutes have passed on this host since the last save."""
        return monotonic() - self._last_saved >= 60 * self._train.checkpoint_minutes

    def restart_clock(self) -> None:
        """Start counting train.checkpoint_minutes from now."""
        self._last_saved = monotonic()

    def save(self, weights: Weights, optimizer: list[jax.Array], progress: Progress) -> None:
        """Begin to write a checkpoint. The arrays must be copies that training will not reuse."""
        self.step = progress.step
        write = functools.partial(self._write, weights, optimizer, copy.deepcopy(progress))
        if hosts.count() > 1:  # Processes meet through their devices, which one thread may use.
            write()
        else:
            self._saving = self._thread.submit(write)
        self.restart_clock()

    def poll(self) -> None:
        """Check on the background save without blocking, and raise its error if it has failed. This
        also releases unused memory during a save."""
        if self._saving:
            # A save's buffers fragment the memory that updates reuse, which then allocate more.
            process.release_memory()
            if self._saving.done():
                self.wait()

    def wait(self) -> None:
        """Wait for the save that is under way, and raise its error if it fails."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        """Wait for any save that is under way, raise its error if it fails, and end the thread."""
        self._thread.shutdown()
        self.wait()

    def _write(self, weights: Weights, optimizer: list[jax.Array], progress: Progress) -> None:
        """Write a checkpoint, and then delete those that are no longer needed."""
        self._checkpoints.save(progress.step, weights, optimizer, progress)
        self.prune()

    def prune(self) -> None:
        """Delete the checkpoints that are no longer needed."""
        hosts.on_first(lambda: self._checkpoints.keep_only(self._steps_to_keep()))

    def _steps_to_keep(self) -> set[int]:
        """Return the steps whose checkpoints must not be deleted.

        These are the last train.keep_last scored ones, both overall and up to the stored result's
        step. For each of them, the checkpoint that was best at the time stays too, in case the run
        falls back on it. Snapshots and multiples of train.keep_every also stay. A temporary
        checkpoint stays only while it is the newest.
        """
        train, saved = self._train, self._checkpoints.steps()
        known = self._checkpoints.intact_progress(saved)
        latest: set[int] = set()
        for steps in saved, self._checkpoints.finished_steps():
            scored = [step for step in steps if not (step in known and known[step].is_unscored)]
            latest.update(scored[-train.keep_last :])
        kept = latest | self._checkpoints.best_steps(latest)
        kept |= {step for step in saved if train.keep_every and step % train.keep_every == 0}
        kept |= snapshots(train) | {step for step in known if known[step].is_snapshot}
        return kept - {step for step in known if known[step].is_temporary} | set(saved[-1:])
