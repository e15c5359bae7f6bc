"""The training loop, for one run or for several seeds at once under `vmap`.

It reads from top to bottom. `fit` and `_Loop` make the updates, which `step.py` computes. A
`Trainer` for each run then counts them, logs metrics, scores the dev set and saves checkpoints.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxmt.config.schema import Config
from jaxmt.config.settings import LENGTH_KEYS, snapshots
from jaxmt.data.batches import prefetch, stack_batches
from jaxmt.metrics.applications import cost_sign
from jaxmt.models.network import Network, Weights
from jaxmt.runtime import hosts, process, signals
from jaxmt.runtime.devices import Devices, cores
from jaxmt.runtime.programs import Program, is_debugging
from jaxmt.store.metrics_log import MetricsLog
from jaxmt.store.progress import Interval, Progress
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import scoring
from jaxmt.tasks.evaluators import Evaluator
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import hardware, schedules
from jaxmt.training.module_log import ModuleLog, Samples, sampler
from jaxmt.training.new_run import stored_links
from jaxmt.training.step import Batch, StepMetrics, TrainState, make_step
from jaxmt.training.train_state import Saver, choose_resume_steps, initial_state, restore_state

# Updates before a requested trace begins, so that it shows little compilation.
PROFILE_AFTER = 10
# Hosts must stop or save at the same update. Agreeing stalls the devices, so they seldom do it.
AGREE_EVERY = 10

Tree = TypeVar("Tree")

log = logging.getLogger(__name__)


def fit(trainers: Sequence["Trainer"], devices: Devices) -> None:
    """Train runs that differ only in their seed, until each has ended.

    Each may begin and end at a step of its own, and follows its own schedule. A stop signal takes
    effect once all of them have saved.
    """
    first = trainers[0]
    with signals.deferred() as stop_signals, contextlib.ExitStack() as stack:
        loop = _Loop(trainers, devices, stop_signals)
        stack.callback(loop.compiler.shutdown, cancel_futures=True)
        for trainer in trainers:
            stack.enter_context(trainer)
        if traced := first.train.profile:
            loop.train(min(PROFILE_AFTER, first.total_steps - first.progress.step - traced))
            with jax.profiler.trace(first.run.profile_path):
                loop.train(traced)
        loop.train(math.inf)
        for trainer in trainers:
            trainer.keep_divergence()
        if loop.must_stop():
            for trainer in trainers:
                trainer.save_before_stopping()
    if loop.is_stopping:  # The signal came to another process.
        raise signals.Stopped


class _UpdateInputs(NamedTuple):
    """The arguments of an update besides the state. For several seeds, each has an axis more."""

    batch: Batch
    seed: np.ndarray
    step: np.ndarray
    learning_rate: np.ndarray


class _Outcome(NamedTuple):
    """An update's metrics and, if it is logged, samples of the weights before and after it."""

    metrics: StepMetrics
    before: Samples | None
    after: Samples | None


class _Loop:
    """Makes the updates of all the runs, and stops them between two updates when asked to."""

    def __init__(
        self, trainers: Sequence["Trainer"], devices: Devices, stop_signals: list[int]
    ) -> None:
        self._trainers, self._stop_signals, self._rows = (
            trainers,
            stop_signals,
            devices.rows_of_process,
        )
        self.is_stopping = self._save_is_due = False
        self._compiled_shapes: set[tuple] = set()
        self.compiler = futures.ThreadPoolExecutor(1)

        network, train = trainers[0].network, trainers[0].train
        per_epoch = trainers[0].batches.steps_per_epoch

        def compiled(update: Callable, name: str) -> Callable:
            identity = network.identity and (network.identity, name, per_epoch)
            return devices.compile_step(update, train.deterministic, identity)

        step = functools.partial(make_step, network, devices.sum, per_epoch)
        cudnn_lstm = hardware.uses_cudnn(train, len(trainers))
        self._update_one = compiled(step(cudnn_lstm=cudnn_lstm), "update")
        # A batch keeps its rows on the first axis, which is the one that devices share out.
        self._update_several = compiled(jax.vmap(step(), (0, 1, 0, 0, 0)), "updates together")

    def train(self, limit: float) -> None:
        """Make at most `limit` updates, pausing for each dev evaluation and checkpoint."""
        while limit > 0 and (active := [x for x in self._trainers if x.steps_to_checkpoint()]):
            if self.must_stop():
                return
            count = min(limit, *(trainer.steps_to_checkpoint() for trainer in active))
            limit -= self._make_updates(active, int(count))
            process.release_memory()
            for trainer in active:
                trainer.checkpoint_if_due()
                if self._save_is_due:
                    trainer.save_by_the_clock()
            self._save_is_due = False

    def _make_updates(self, active: list["Trainer"], count: int) -> int:
        """Make `count` updates of the `active` runs, and return how many were made. That is fewer
        if a run diverges, a stop signal comes or a timed save is due.

        Batches are made ahead, and metrics are read one update late, so the device never idles.
        """
        is_several = len(active) > 1
        update = self._update_several if is_several else self._update_one
        steps_done = [trainer.progress.step for trainer in active]
        inputs_at = functools.partial(self._inputs, active, steps_done)

        def sample_if_logged(weights: Weights, made: int) -> Samples | None:
            """Sample the weights if a run logs its update number `made` since the last pause."""
            steps = (done + made for done in steps_done)
            is_logged = any(map(Trainer.is_logged, active, steps))
            return sampler(is_several)(active[0].network.trained(weights)) if is_logged else None

        def record(outcome: _Outcome) -> None:
            outcome = jax.device_get(outcome)
            for index, trainer in enumerate(active):
                trainer.record_update(_of_seed(outcome, index) if is_several else outcome)
                trainer.saver.poll()

        state = active[0].state
        if is_several:
            state = jax.tree.map(lambda *x: jnp.stack(x), *(trainer.state for trainer in active))
        for trainer in active:
            del trainer.state  # An update reuses the memory of the state that it is given.
            trainer.lap()
        later_shapes = self._inputs_to_compile(active, inputs_at, count)
        unread: collections.deque[_Outcome] = collections.deque()
        heap = process.HeapWatch()

        for made, inputs in enumerate(prefetch(inputs_at, range(count)), 1):
            is_new = (shape := _shape(inputs.batch)) not in self._compiled_shapes
            before = sample_if_logged(state.weights, made)
            with _compiling(state) if is_new else contextlib.nullcontext():
                state, metrics = update(state, *inputs)
            self._compiled_shapes.add(shape)
            unread.append(_Outcome(metrics, before, sample_if_logged(state.weights, made)))
            if len(unread) > 1:
                record(unread.popleft())
            if made == 2 and later_shapes:  # The first update has been recorded by now.
                self._compile_ahead(state, later_shapes)
                heap = process.HeapWatch()
            heap.release_if_grown()
            has_diverged = any(trainer.divergence for trainer in active)
            if has_diverged or self.must_stop(made) or self._must_save(active, made):
                break

        record(unread.pop())
        for index, trainer in enumerate(active):
            trainer.state = _of_seed(state, index) if is_several else state
        return made

    def _inputs(self, active: list["Trainer"], steps_done: list[int], offset: int) -> _UpdateInputs:
        """Return the batch, seed, step and learning rate of update `steps_done + offset + 1`,
        stacked over the `active` runs if there are several."""

        def joined(values: list[float], dtype: type) -> np.ndarray:
            return np.array(values if len(active) > 1 else values[0], dtype)

        runs = [(trainer, done + offset) for trainer, done in zip(active, steps_done, strict=True)]
        batches = [trainer.batches.share(done, self._rows) for trainer, done in runs]
        return _UpdateInputs(
            stack_batches(batches) if len(active) > 1 else batches[0],
            joined([trainer.config.seed for trainer in active], np.int32),
            joined([done + 1 for _, done in runs], np.int32),
            joined([trainer.learning_rate(done + 1) for trainer, done in runs], np.float32),
        )

    def must_stop(self, updates: int = 0) -> bool:
        """Return True once any host has had a stop signal. Several hosts check only when `updates`,
        the number made since the last checkpoint pause, is a multiple of `AGREE_EVERY`."""
        if not self.is_stopping and _hosts_agree_now(updates):
            self.is_stopping = hosts.anywhere(bool(self._stop_signals))
        return self.is_stopping

    def _must_save(self, active: list["Trainer"], updates: int) -> bool:
        """Return True, and note that a save is due, if any run has gone train.checkpoint_minutes
        without one on any host. `updates` counts those since the last checkpoint pause, so that all
        hosts check at the same update."""
        if _hosts_agree_now(updates):
            self._save_is_due = hosts.anywhere(any(x.saver.is_overdue() for x in active))
        return self._save_is_due

    def _inputs_to_compile(
        self, active: list["Trainer"], inputs_at: Callable[[int], _UpdateInputs], count: int
    ) -> list[_UpdateInputs]:
        """Return example inputs for each batch shape in the next `count` updates that can be
        compiled ahead, which excludes the first update's. `inputs_at(i)` gives the inputs of the
        i-th of them. The list is empty where compiling in a second thread cannot help."""
        can_compile_ahead = isinstance(self._update_one, Program) and len(active) == 1
        if not can_compile_ahead or cores() == 1 or is_debugging():
            return []
        done = active[0].progress.step
        steps = active[0].batches.new_shapes(done, done + count)
        inputs = (inputs_at(step - done) for step in steps[1:])
        return [x for x in inputs if _shape(x.batch) not in self._compiled_shapes]

    def _compile_ahead(self, state: TrainState, inputs: Sequence[_UpdateInputs]) -> None:
        """Compile the update for these inputs' shapes in a second thread.

        An accelerator goes on training meanwhile. A CPU's updates need the same cores and memory,
        so training waits there, and the gain is that one shape is traced while another compiles.
        """
        assert isinstance(self._update_one, Program)
        on_cpu = jax.default_backend() == "cpu"
        with _compiling(state) if on_cpu else contextlib.nullcontext():
            wanted = itertools.takewhile(lambda _: not self.must_stop(), inputs)
            begun = [self.compiler.submit(self._update_one.trace(state, *x)) for x in wanted]
            while on_cpu and futures.wait(begun, 0.2).not_done and not self.must_stop():
                pass


class Trainer:
    """One run's side of training: its state, its metrics, its dev scores and its checkpoints.

    It starts at the run's latest checkpoint, or else at its first weights. `label` begins its log
    lines. `prune` is given the dev costs so far, and ends the run by returning True. The metrics
    file and the progress bar are open only inside a `with` block.
    """

    def __init__(
        self,
        run: RunFolder,
        config: Config,
        data: TrainingData,
        network: Network,
        evaluator: Evaluator,
        devices: Devices,
        label: str = "",
        prune: Callable[[Sequence[float]], bool] | None = None,
    ) -> None:
        """Encode the data, and restore the latest usable checkpoint or else initialise the
        model."""
        self.run, self.config, self.train, self._label = run, config, config.train, label
        self.network, self.evaluator, self._devices = network, evaluator, devices
        self._dev, self._prune = data.held_out.get("dev"), prune
        self.is_pruned = False
        self.divergence = ""  # where and how the run diverged, if it has
        self._was_broken_by_batch = False  # rather than found to be broken at a checkpoint

        pairs = data.encoded(self.network.tokenizers, stored_links(run, config))
        self.batches = data.batches(pairs, config)
        self.tokens_per_word = data.tokens_per_word(self.batches)
        per_epoch = self.batches.steps_per_epoch
        self.total_steps = schedules.total_steps(self.train, per_epoch)
        self._checkpoint_every = self.train.checkpoint_every or per_epoch

        step, best_step = hosts.on_first(lambda: choose_resume_steps(run, self.train, per_epoch))
        if step:
            log.info("%sResuming from step %d", label, step)
            state, self.progress = restore_state(run.checkpoints, self.network, step, best_step)
        else:
            state, self.progress = initial_state(config, self.network, pairs), Progress()
        self.state: TrainState = self._devices.place(state)
        self.progress.products = sorted({*self.progress.products, hardware.products(self.train)})
        self.progress.length = {key.removeprefix("train."): config[key] for key in LENGTH_KEYS}
        self.saver = Saver(run.checkpoints, self.train, step)

    def __enter__(self) -> Self:
        """Open the metrics file and the progress bar, and check whether a resumed search trial is
        pruned."""
        self._metrics = MetricsLog(self.run.metrics_path, self.progress.step)
        self._modules = ModuleLog(self.run, self.progress.step, self._trained_weights())
        self._ask_pruner()
        self._clock = time.perf_counter()
        self._bar = tqdm(
            total=self.total_steps,
            initial=self.progress.step,
            unit="step",
            smoothing=0.05,
            disable=None if hosts.is_first() else True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        """Close the progress bar and the metrics file, and wait for any checkpoint being
        written."""
        self._bar.close()
        self._metrics.close()
        self.saver.close()

    # Before an update

    def steps_to_checkpoint(self) -> int:
        """Return how many updates come before the next checkpoint, or 0 if the run has ended."""
        if self.divergence or self.is_pruned or self.progress.is_out_of_patience(self.train):
            return 0
        step, every = self.progress.step, self._checkpoint_every
        later_snapshots = (x for x in snapshots(self.train) if x > step)
        return max(0, min(step - step % every + every, self.total_steps, *later_snapshots) - step)

    def learning_rate(self, step: int) -> float:
        per_epoch = self.batches.steps_per_epoch
        return schedules.learning_rate(self.train, step, per_epoch, self.progress.plateaus)

    def is_logged(self, step: int) -> bool:
        """Return True if a line of metrics is due after the update with this number."""
        return step % self.train.log_every == 0 or step == self.total_steps

    # After each update

    def record_update(self, outcome: _Outcome) -> None:
        """Advance the step, add the update's metrics to the running totals, and log them if that is
        due. An update that was not finite is counted as skipped, or ends the run as diverged."""
        if self.divergence:
            return
        metrics, before, after = outcome
        totals, progress, interval = metrics.totals, self.progress, self.progress.interval
        progress.step, progress.cost = progress.step + 1, None
        self._modules.remember(progress.step, metrics.module_norms)
        if metrics.sound:
            interval.steps += 1
            interval.tokens += int(totals.tokens)
            interval.negative_log_prob += float(totals.negative_log_prob)
            interval.gradient_norm += float(metrics.gradient_norm)
            for name, total in dict(totals.terms).items():
                interval.terms[name] = interval.terms.get(name, 0) + float(total)
        else:
            loss, norm = float(totals.negative_log_prob) / int(totals.tokens), metrics.gradient_norm
            self._skip_or_diverge(
                f"the loss per token is {loss:.4g} and the gradient norm {norm:.4g}"
            )
            if self.divergence:
                self._was_broken_by_batch = True
                return
        interval.seconds += self.lap()
        self._bar.update()
        if self.is_logged(progress.step) and interval.steps:
            self._log()
            if metrics.sound and before and after:
                self._modules.add(progress.step, metrics.module_norms, before, after)

    def lap(self) -> float:
        """Return the seconds since the previous call, and add them to the run's total time."""
        started, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - started
        return self._clock - started

    def _skip_or_diverge(self, symptom: str) -> None:
        """Count an update that was not finite, or end the run if train.skip_non_finite allows no
        more of them. If that setting allows any, the update has left the weights as they were."""
        progress, allowed = self.progress, self.train.skip_non_finite
        if progress.skipped_updates >= allowed:
            used = f", after {progress.skipped_updates} skipped" if progress.skipped_updates else ""
            self._diverge(symptom + used)
            return
        progress.skipped_updates += 1
        self._metrics.add({"step": progress.step, "skipped_updates": progress.skipped_updates})
        log.warning(
            f"{self._label}Skipped update {progress.step} ({progress.skipped_updates} of at most "
            f"{allowed}): {symptom}"
        )

    def _diverge(self, symptom: str) -> None:
        """End the run as diverged, with `symptom` as the reason in its result."""
        self.divergence = f"at step {self.progress.step} {symptom}"
        log.info("%sDiverged: %s", self._label, self.divergence)

    def _log(self) -> None:
        """Write and show the means over the updates since the last line of metrics."""
        step, interval = self.progress.step, self.progress.interval
        loss = interval.negative_log_prob / interval.tokens
        speed = interval.tokens / interval.seconds
        terms = {name: total / interval.tokens for name, total in interval.terms.items()}
        self._metrics.add(
            {
                "step": step,
                "epoch": step / self.batches.steps_per_epoch,
                "learning_rate": self.learning_rate(step),
                "loss": loss,
                "gradient_norm": interval.gradient_norm / interval.steps,
                "target_tokens": interval.tokens,
                "target_tokens_per_second": speed,
                **terms,
            }
        )
        listed_terms = "".join(f"{name} {value:.3g}, " for name, value in terms.items())
        summary = f"loss {loss:.3f}, {listed_terms}{speed:,.0f} tokens/s"
        if self._bar.disable:
            seconds_left = (self.total_steps - step) * interval.seconds / interval.steps
            log.info(
                f"{self._label}Step {step} of {self.total_steps}: {summary}, "
                f"{tqdm.format_interval(seconds_left)} left"
            )
        self._bar.set_postfix_str(summary)
        self.progress.interval = Interval()

    # In a pause between updates

    def checkpoint_if_due(self) -> None:
        """Score the dev set and begin to save a checkpoint, if this step is due for one. This may
        end the run as diverged, pruned or stopped early. A step that is only in train.snapshots is
        saved without a score."""
        progress = self.progress
        is_scheduled = progress.step % self._checkpoint_every == 0
        if self.divergence or not (is_scheduled or progress.step == self.total_steps):
            if progress.step in snapshots(self.train):
                self._save_unscored(is_snapshot=True)
            return
        if not self._weights_are_finite():
            self._diverge("some weights are not finite")
            return
        cost = None
        if self._dev:
            scores = self.evaluator.dev_scores(self.state.scored, self._dev, self.run)
            if not all(map(math.isfinite, scores.values())):
                self._diverge("the dev perplexity is not finite")
                return
            self._metrics.add({"step": progress.step} | {f"dev_{x}": scores[x] for x in scores})
            summary = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
            synthetic = " (synthetic data)" if self._dev.synthetic else ""
            log.info("%sStep %d: dev %s%s", self._label, progress.step, summary, synthetic)
            cost = self._cost_sign() * scores[self.train.best_metric]
        progress.record_cost(cost, self.train, is_scheduled)
        self._save()
        self._ask_pruner()
        if progress.is_out_of_patience(self.train) and progress.step < self.total_steps:
            message = "%sStopped early: no better dev score in %d checkpoints"
            log.info(message, self._label, progress.stalled)

    def save_by_the_clock(self) -> None:
        """Save a temporary checkpoint because train.checkpoint_minutes have passed, and restart
        that timer. A step that has just been saved is not saved again."""
        self._save_unscored(is_snapshot=False)
        self.saver.restart_clock()

    def save_before_stopping(self) -> None:
        """Save a temporary checkpoint if this step has none, wait until it is written, and log
        where the run will resume."""
        self._save_unscored(is_snapshot=False)
        self.saver.wait()
        log.info("%sStopped. The same command goes on from step %d.", self._label, self.saver.step)

    def _save_unscored(self, is_snapshot: bool) -> None:
        """Save a checkpoint without a dev score or a line of metrics, unless this step is already
        saved or the run has diverged. A snapshot is kept for inspection. Any other is temporary,
        and is deleted after the next save."""
        is_unsaved = self.progress.step > self.saver.step
        if is_unsaved and not self.divergence and self._weights_are_finite():
            self._save(is_snapshot, is_temporary=not is_snapshot)

    def _save(self, is_snapshot: bool = False, is_temporary: bool = False) -> None:
        """Begin to write a checkpoint of the current state in the background, once the previous one
        is written. The flags mark it as kept only for inspection, or only until the next save."""
        self.saver.wait()
        weights, rest = self._devices.for_saving(self.state.parts())
        self.lap()
        marked = dataclasses.replace(
            self.progress, is_snapshot=is_snapshot, is_temporary=is_temporary
        )
        self.saver.save(weights, jax.tree.leaves(rest), marked)

    def _weights_are_finite(self) -> bool:
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.state.weights))

    def _ask_pruner(self) -> None:
        """Set `is_pruned` if the hyperparameter search finds the run's dev scores so far too poor
        to go on. A run that has ended anyway is not pruned."""
        goes_on = self.progress.step < self.total_steps
        if self._prune and goes_on and not self.progress.is_out_of_patience(self.train):
            self.is_pruned = self._prune(self.dev_costs())

    def _cost_sign(self) -> int:
        """Return 1 if a lower train.best_metric is better, and -1 if a higher one is."""
        lower_is_better = bool(scoring.lower_is_better(self.config))
        return cost_sign(self.train.best_metric, self.config.decode.metric, lower_is_better)

    def dev_costs(self) -> list[float]:
        """Return train.best_metric at each checkpoint so far, negated if higher is better."""
        key, sign = f"dev_{self.train.best_metric}", self._cost_sign()
        return [sign * line[key] for line in hosts.on_first(self.run.metrics) if key in line]

    def _trained_weights(self) -> Weights:
        return self.network.trained(self.state.weights)

    # After the last update

    def keep_divergence(self) -> None:
        """If the run has diverged, store its last weights, the batch that broke it, and how its
        modules had been doing."""
        if not self.divergence:
            return
        step, batch = self.progress.step, None
        if self._was_broken_by_batch:
            batch = self.batches.share(step - 1, range)._asdict()
        history = self._modules.history(step, self._trained_weights())
        self.saver.wait()
        weights = self._devices.for_saving(self.state.weights)
        try:
            self.run.checkpoints.save_diverged(weights, self.progress, history, batch)
        except OSError as error:  # The divergence is the run's result, even on a full disk.
            log.warning("%sThe diverged weights are not kept: %s", self._label, error)

    def best_weights(self) -> Weights:
        """Return the weights of the best intact checkpoint, and note its step in `progress`."""
        if self.progress.best_step == self.progress.step:
            return self.state.scored
        checkpoints = self.run.checkpoints
        step = hosts.on_first(lambda: checkpoints.find("best", so_far=True))
        self.progress.best_was_damaged |= step != self.progress.best_step
        self.progress.best_step = step
        return self._devices.place(checkpoints.restore(step, "weights", self.network.weight_shapes))


@contextlib.contextmanager
def _compiling(state: TrainState) -> Iterator[None]:
    """Wrap a block that compiles: wait until `state` is computed, and release unused memory before
    and after. The compiler's peak memory then does not add to training's."""
    jax.block_until_ready(state)
    process.release_memory()
    yield
    process.release_memory()


def _hosts_agree_now(updates: int) -> bool:
    """Return True if it is time for the hosts to exchange whether to stop or save: every
    `AGREE_EVERY` updates, or always on a single host."""
    return hosts.count() == 1 or updates % AGREE_EVERY == 0


def _shape(batch: Batch) -> tuple:
    """Return the shapes of the batch's arrays. The update is compiled once for each distinct
    value."""
    return tuple(map(np.shape, batch))


def _of_seed(stacked: Tree, index: int) -> Tree:
    """Return one run's part of arrays whose first axis is the seed."""
    return jax.tree.map(lambda array: array[index], stacked)
