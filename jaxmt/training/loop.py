"""The training loop: updates, metrics, dev scores and checkpoints."""

import dataclasses
import logging
import math
import time

import jax
import numpy as np
from tqdm import tqdm

from jaxmt.data.batches import TrainingBatches
from jaxmt.data.corpora import Split
from jaxmt.devices import Devices, jit
from jaxmt.inference.engine import Engine
from jaxmt.inference.evaluation import dev_scores
from jaxmt.metrics.translation import MAX_LOSS
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation import TranslationTask, Weights
from jaxmt.training import schedules
from jaxmt.training.progress import Interval, Progress
from jaxmt.training.step import (
    INITIALISATION,
    StepMetrics,
    TrainState,
    make_optimizer,
    make_step,
    random_key,
)

log = logging.getLogger(__name__)


class Diverged(Exception):
    """The loss, the gradient or a perplexity is no longer a finite number."""


class Trainer:
    """Takes a run from its latest checkpoint, or from its first weights, to its end."""

    def __init__(
        self,
        run: RunFolder,
        task: TranslationTask,
        batches: TrainingBatches,
        dev: Split | None,
        devices: Devices,
    ) -> None:
        self.run, self.task, self.batches, self.dev = run, task, batches, dev
        self.train = task.config.train
        self.engine = Engine(task, devices)
        self.total_steps = schedules.total_steps(self.train, batches.steps_per_epoch)
        self._update = devices.compile_step(make_step(task, devices.sum))
        self.state, self.progress = self._resume() if run.checkpoints.steps() else self._begin()
        run.rewind_metrics(self.progress.step)

    def _begin(self) -> tuple[TrainState, Progress]:
        if self.train.init_from:
            parent = RunFolder(self.train.init_from).checkpoints
            weights = parent.restore(parent.find("best"), "weights", self.task.weight_shapes)
        else:
            key = random_key(self.task.config.seed, INITIALISATION)
            counts = self.batches.target_counts(len(self.task.tokenizers[1]))
            weights = self.task.initial_weights(key, counts)
        state = TrainState(weights, jit(make_optimizer(self.train).init)(weights))
        return jax.device_put(state), Progress()

    def _resume(self) -> tuple[TrainState, Progress]:
        checkpoints, shapes = self.run.checkpoints, self.task.weight_shapes
        step = checkpoints.find("latest")
        log.info("Resuming from step %d", step)
        optimizer_shapes = jax.eval_shape(make_optimizer(self.train).init, shapes)
        # Saved as a list of arrays, so that a checkpoint does not depend on Optax's classes.
        leaves, structure = jax.tree.flatten(optimizer_shapes)
        if leaves:
            leaves = checkpoints.restore(step, "optimizer", leaves)
        weights = checkpoints.restore(step, "weights", shapes)
        state = TrainState(weights, jax.tree.unflatten(structure, leaves))
        return jax.device_put(state), Progress.from_json(checkpoints.progress(step))

    def fit(self) -> None:
        progress = self.progress
        every = self.train.checkpoint_every or self.batches.steps_per_epoch
        self._clock = time.perf_counter()
        with tqdm(
            total=self.total_steps, initial=progress.step, unit="step", smoothing=0.05, disable=None
        ) as bar:
            while progress.step < self.total_steps and not progress.out_of_patience(self.train):
                scheduled = (progress.step // every + 1) * every
                next_line = (progress.step // self.train.log_every + 1) * self.train.log_every
                rate = self._update_until(min(scheduled, next_line, self.total_steps), bar)
                if progress.step in (next_line, self.total_steps):
                    self._log(rate, bar)
                if progress.step in (scheduled, self.total_steps):
                    self._checkpoint(progress.step == scheduled)
        if progress.step < self.total_steps:
            log.info("Stopped early: no better dev score in %d checkpoints", progress.stalled)

    def best_weights(self) -> Weights:
        if self.progress.best_step == self.progress.step:
            return self.state.weights
        shapes = self.task.weight_shapes
        return jax.device_put(
            self.run.checkpoints.restore(self.progress.best_step, "weights", shapes)
        )

    def _update_until(self, last: int, bar: tqdm) -> float:
        """Returns the last rate. Metrics are read one update late, so the device never idles."""
        seed, pending = np.int32(self.task.config.seed), None
        for step in range(self.progress.step + 1, last + 1):
            rate = schedules.learning_rate(
                self.train, step, self.batches.steps_per_epoch, self.progress.plateaus
            )
            self.state, metrics = self._update(
                self.state, self.batches[step - 1], seed, np.int32(step), np.float32(rate)
            )
            if pending:
                self._count(pending, bar)
            pending = metrics
        self._count(metrics, bar)
        self.progress.interval.seconds += self._lap()
        return rate

    def _count(self, metrics: StepMetrics, bar: tqdm) -> None:
        totals, norm = jax.device_get(metrics)
        self.progress.step += 1
        loss = float(totals.negative_log_prob) / int(totals.tokens)
        if not (loss < MAX_LOSS and math.isfinite(norm)):
            raise Diverged(
                f"at step {self.progress.step} the loss per token is {loss:.4g} "
                f"and the gradient norm {norm:.4g}"
            )
        interval = self.progress.interval
        interval.steps += 1
        interval.tokens += int(totals.tokens)
        interval.negative_log_prob += float(totals.negative_log_prob)
        interval.gradient_norm += float(norm)
        bar.update()

    def _lap(self) -> float:
        started, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - started
        return self._clock - started

    def _log(self, rate: float, bar: tqdm) -> None:
        step, interval = self.progress.step, self.progress.interval
        loss, speed = (
            interval.negative_log_prob / interval.tokens,
            interval.tokens / interval.seconds,
        )
        self.run.log_metrics(
            {
                "step": step,
                "epoch": step / self.batches.steps_per_epoch,
                "learning_rate": rate,
                "loss": loss,
                "gradient_norm": interval.gradient_norm / interval.steps,
                "target_tokens": interval.tokens,
                "target_tokens_per_second": speed,
            }
        )
        summary = f"loss {loss:.3f}, {speed:,.0f} tokens/s"
        if bar.disable:
            left = tqdm.format_interval(
                (self.total_steps - step) * interval.seconds / interval.steps
            )
            log.info("Step %d of %d: %s, %s left", step, self.total_steps, summary, left)
        bar.set_postfix_str(summary)
        self.progress.interval = Interval()

    def _checkpoint(self, scheduled: bool) -> None:
        progress, checkpoints = self.progress, self.run.checkpoints
        weights, optimizer = jax.device_get(self.state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)):
            raise Diverged(f"at step {progress.step} some weights are not finite")
        scores = dev_scores(self.engine, self.state.weights, self.dev) if self.dev else {}
        if not all(map(math.isfinite, scores.values())):
            raise Diverged(f"at step {progress.step} the dev perplexity is not finite")
        if self.dev:
            named = {f"dev_{name}": value for name, value in scores.items()}
            self.run.log_metrics({"step": progress.step, **named})
            summary = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
            label = " (synthetic data)" * self.dev.synthetic
            log.info("Step %d: dev %s%s", progress.step, summary, label)
        progress.record(self.train, scores, scheduled)
        self._lap()
        checkpoints.save(
            progress.step, weights, jax.tree.leaves(optimizer), dataclasses.asdict(progress)
        )
        checkpoints.keep_only(progress.steps_to_keep(self.train, checkpoints.steps()))
        self._lap()
