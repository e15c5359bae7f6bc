"""One run's side of training: its state, metrics, dev scores and checkpoints."""

import dataclasses
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from jaxmt.devices import jit
from jaxmt.inference.engine import Engine
from jaxmt.inference.evaluation import dev_scores
from jaxmt.metrics.translation import MAX_LOSS
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation import Weights
from jaxmt.tasks.translation_data import TranslationData
from jaxmt.training import schedules
from jaxmt.training.progress import Interval, Progress
from jaxmt.training.step import INITIALISATION, StepMetrics, TrainState, make_optimizer, random_key

log = logging.getLogger(__name__)


class Trainer:
    """A run at its latest checkpoint, or at its first weights. `loop.fit` takes it to its end.

    `label` begins its log lines.
    """

    def __init__(
        self, run: RunFolder, config: ConfigDict, engine: Engine, data: TranslationData, label: str
    ) -> None:
        self.run, self.config, self.engine, self._label = run, config, engine, label
        self.task, self.train, self._dev = engine.task, config.train, data.held_out.get("dev")
        self.batches = data.batches(config, self.task.tokenizers)
        self.total_steps = schedules.total_steps(self.train, self.batches.steps_per_epoch)
        self._every = self.train.checkpoint_every or self.batches.steps_per_epoch
        self.state, self.progress = self._resume() if run.checkpoints.steps() else self._begin(data)
        run.rewind_metrics(self.progress.step)
        self.divergence = ""  # why training cannot go on
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future | None = None

    def _begin(self, data: TranslationData) -> tuple[TrainState, Progress]:
        if self.train.init_from:
            parent = RunFolder(self.train.init_from).checkpoints
            weights = parent.restore(parent.find("best"), "weights", self.task.weight_shapes)
        else:
            key = random_key(self.config.seed, INITIALISATION)
            weights = self.task.initial_weights(key, data.target_counts(self.task.tokenizers[1]))
        state = TrainState(weights, jit(make_optimizer(self.train).init)(weights))
        return jax.device_put(state), Progress()

    def _resume(self) -> tuple[TrainState, Progress]:
        checkpoints, shapes = self.run.checkpoints, self.task.weight_shapes
        step = checkpoints.find("latest")
        log.info("%sResuming from step %d", self._label, step)
        optimizer_shapes = jax.eval_shape(make_optimizer(self.train).init, shapes)
        # Saved as a list of arrays, so that a checkpoint does not depend on Optax's classes.
        leaves, structure = jax.tree.flatten(optimizer_shapes)
        if leaves:
            leaves = checkpoints.restore(step, "optimizer", leaves)
        weights = checkpoints.restore(step, "weights", shapes)
        state = TrainState(weights, jax.tree.unflatten(structure, leaves))
        return jax.device_put(state), Progress.from_json(checkpoints.progress(step))

    def __enter__(self) -> "Trainer":
        self._clock = time.perf_counter()
        self._bar = tqdm(
            total=self.total_steps,
            initial=self.progress.step,
            unit="step",
            smoothing=0.05,
            disable=None,
        )
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()
        self._saver.shutdown()
        self._wait_for_save()

    def steps_to_checkpoint(self) -> int:
        """0 once the run has ended, for whatever reason."""
        step = self.progress.step
        if self.divergence or self.progress.out_of_patience(self.train):
            return 0
        return max(0, min(self._every - step % self._every, self.total_steps - step))

    def learning_rate(self, step: int) -> float:
        per_epoch = self.batches.steps_per_epoch
        return schedules.learning_rate(self.train, step, per_epoch, self.progress.plateaus)

    def best_weights(self) -> Weights:
        if self.progress.best_step == self.progress.step:
            return self.state.weights
        shapes = self.task.weight_shapes
        return jax.device_put(
            self.run.checkpoints.restore(self.progress.best_step, "weights", shapes)
        )

    def lap(self) -> float:
        """Adds the time since the last lap to the run's, and returns it."""
        started, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - started
        return self._clock - started

    def count(self, metrics: StepMetrics) -> None:
        """Takes note of a finished update."""
        if self.divergence:
            return
        (totals, norm), progress = metrics, self.progress
        progress.step += 1
        loss = float(totals.negative_log_prob) / int(totals.tokens)
        if not (loss < MAX_LOSS and math.isfinite(norm)):
            self._diverge(f"the loss per token is {loss:.4g} and the gradient norm {norm:.4g}")
            return
        interval = progress.interval
        interval.steps += 1
        interval.tokens += int(totals.tokens)
        interval.negative_log_prob += float(totals.negative_log_prob)
        interval.gradient_norm += float(norm)
        interval.seconds += self.lap()
        self._bar.update()
        if progress.step % self.train.log_every == 0 or progress.step == self.total_steps:
            self._log()

    def _diverge(self, sign: str) -> None:
        self.divergence = f"at step {self.progress.step} {sign}"

    def _log(self) -> None:
        step, interval = self.progress.step, self.progress.interval
        loss = interval.negative_log_prob / interval.tokens
        speed = interval.tokens / interval.seconds
        self.run.log_metrics(
            {
                "step": step,
                "epoch": step / self.batches.steps_per_epoch,
                "learning_rate": self.learning_rate(step),
                "loss": loss,
                "gradient_norm": interval.gradient_norm / interval.steps,
                "target_tokens": interval.tokens,
                "target_tokens_per_second": speed,
            }
        )
        summary = f"loss {loss:.3f}, {speed:,.0f} tokens/s"
        if self._bar.disable:
            left = (self.total_steps - step) * interval.seconds / interval.steps
            log.info(
                f"{self._label}Step {step} of {self.total_steps}: {summary}, "
                f"{tqdm.format_interval(left)} left"
            )
        self._bar.set_postfix_str(summary)
        self.progress.interval = Interval()

    def checkpoint_if_due(self) -> None:
        """Scores the weights and copies them. Training goes on while the copy is written."""
        progress = self.progress
        scheduled = progress.step % self._every == 0
        if self.divergence or not (scheduled or progress.step == self.total_steps):
            return
        self._wait_for_save()
        weights, optimizer = jax.tree.map(np.array, self.state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)):
            self._diverge("some weights are not finite")
            return
        scores = dev_scores(self.engine, self.state.weights, self._dev) if self._dev else {}
        if not all(map(math.isfinite, scores.values())):
            self._diverge("the dev perplexity is not finite")
            return
        if self._dev:
            named = {f"dev_{name}": value for name, value in scores.items()}
            self.run.log_metrics({"step": progress.step, **named})
            summary = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
            synthetic = " (synthetic data)" * self._dev.synthetic
            log.info("%sStep %d: dev %s%s", self._label, progress.step, summary, synthetic)
        progress.record(self.train, scores, scheduled)
        self.lap()
        self._saving = self._saver.submit(
            self._save, weights, jax.tree.leaves(optimizer), dataclasses.asdict(progress)
        )
        if progress.out_of_patience(self.train) and progress.step < self.total_steps:
            log.info(
                "%sStopped early: no better dev score in %d checkpoints",
                self._label,
                progress.stalled,
            )

    def _save(self, weights: Weights, optimizer: list, progress: dict[str, Any]) -> None:
        checkpoints = self.run.checkpoints
        checkpoints.save(progress["step"], weights, optimizer, progress)
        kept = Progress.from_json(progress).steps_to_keep(self.train, checkpoints.steps())
        checkpoints.keep_only(kept)

    def raise_if_save_failed(self) -> None:
        if self._saving and self._saving.done():
            self._wait_for_save()

    def _wait_for_save(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
