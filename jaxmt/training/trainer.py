"""One run's side of training: its state, metrics, dev scores and checkpoints."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxmt.config.schema import Config
from jaxmt.config.settings import LENGTH_KEYS, snapshots
from jaxmt.data.encoded import EncodedPairs
from jaxmt.metrics.applications import as_cost
from jaxmt.models.network import Weights
from jaxmt.runtime import hosts
from jaxmt.runtime.programs import Program, jit
from jaxmt.store.checkpoints import SNAPSHOT, TEMPORARY
from jaxmt.store.metrics_log import MetricsLog
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import scoring
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import hardware, schedules
from jaxmt.training.first_weights import first_weights
from jaxmt.training.init_run import stored_links
from jaxmt.training.progress import Interval, Progress
from jaxmt.training.saver import Saver
from jaxmt.training.step import INITIALISATION, StepMetrics, TrainState, first_state, random_key

log = logging.getLogger(__name__)


class Trainer:
    """A run at its latest checkpoint, or at its first weights. `loop.fit` takes it to its end.

    `label` begins its log lines. `prune` is given the dev costs so far, and may end the run.
    """

    def __init__(
        self,
        run: RunFolder,
        config: Config,
        engine: Any,
        data: TrainingData,
        label: str,
        prune: Callable[[Sequence[float]], bool] | None = None,
    ) -> None:
        self._prune, self.is_pruned = prune, False
        self.run, self.config, self.engine, self._label = run, config, engine, label
        self.network, self.train, self._dev = engine.network, config.train, data.held_out.get("dev")
        pairs = data.encoded(self.network.tokenizers, stored_links(run, config))
        self.batches = data.batches(pairs, config)
        self.tokens_per_word = data.tokens_per_word(self.batches)
        self.total_steps = schedules.total_steps(self.train, self.batches.steps_per_epoch)
        self._every = self.train.checkpoint_every or self.batches.steps_per_epoch
        step, best = hosts.on_first(self._where_to_resume)
        self.state, self.progress = self._resume(step, best) if step else self._begin(pairs)
        self.progress.products = sorted({*self.progress.products, hardware.products(self.train)})
        self.progress.length = {key.removeprefix("train."): config[key] for key in LENGTH_KEYS}
        self.divergence = ""  # why training cannot go on
        self.saver = Saver(run.checkpoints, self.train, step)

    def _where_to_resume(self) -> tuple[int, int]:
        """The latest intact checkpoint and the best one, or zeros."""
        checkpoints = self.run.checkpoints
        if not checkpoints.steps():
            return 0, 0
        step = checkpoints.find("latest")
        if not self._can_go_on_from(step):
            kept = checkpoints.finished_steps()
            intact = (x for x in kept if not checkpoints.damage(x, "progress"))
            end = max(filter(self._can_go_on_from, intact), default=0)
            log.warning(
                "%s had gone on to step %d towards another length. Those checkpoints are set "
                "aside, and it goes on from step %d.",
                *(self.run.path, step, end),
            )
            checkpoints.set_aside_after(end, "abandoned")
            return self._where_to_resume()
        checkpoints.set_aside_after(step)
        return step, checkpoints.find("best", so_far=True)

    def _can_go_on_from(self, step: int) -> bool:
        """A run cannot end on a temporary checkpoint, since its last step must be scored."""
        progress, per_epoch = self.run.checkpoints.progress(step), self.batches.steps_per_epoch
        then = dataclasses.replace(self.train, **progress.get("length", {}))
        last = self.total_steps - 1 if progress.get(TEMPORARY) else self.total_steps
        return step <= last and schedules.agree(then, self.train, step, per_epoch)

    def _begin(self, pairs: EncodedPairs) -> tuple[TrainState, Progress]:
        def draw() -> Weights:
            key = jit(random_key, small=True, once=True)(self.config.seed, INITIALISATION)
            return self.network.initial_weights(key, pairs.target_counts())

        weights = first_weights(self.config, self.network, draw)
        state = Program(functools.partial(first_state, self.network), once=True)(weights)
        return self.engine.devices.place(state), Progress()

    def _resume(self, step: int, best: int) -> tuple[TrainState, Progress]:
        checkpoints, shapes = self.run.checkpoints, self.network.weight_shapes
        log.info("%sResuming from step %d", self._label, step)
        rest = jax.eval_shape(functools.partial(first_state, self.network), shapes).parts()[1]
        # Saved as a list of arrays, so that a checkpoint does not depend on Optax's classes.
        leaves, structure = jax.tree.flatten(rest)
        if leaves:
            leaves = checkpoints.restore(step, "optimizer", leaves)
        weights = checkpoints.restore(step, "weights", shapes)
        state = TrainState.from_parts(weights, jax.tree.unflatten(structure, leaves))
        progress = Progress.from_json(stored := checkpoints.progress(step))
        if progress.best_cost is None:  # without dev scores, the latest weights that stay are best
            progress.best_step = progress.best_step if stored.get(TEMPORARY) else step
        elif progress.best_step != best:
            progress.best_was_damaged = True
            progress.best_step, progress.best_cost = best, checkpoints.progress(best)["cost"]
        return self.engine.devices.place(state), progress

    def __enter__(self) -> "Trainer":
        self._metrics = MetricsLog(self.run.metrics_path, self.progress.step)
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

    def __exit__(self, *_: Any) -> None:
        self._bar.close()
        self._metrics.close()
        self.saver.close()

    def steps_to_checkpoint(self) -> int:
        """0 once the run has ended, for whatever reason."""
        step = self.progress.step
        if self.divergence or self.is_pruned or self.progress.out_of_patience(self.train):
            return 0
        later = (x for x in snapshots(self.train) if x > step)
        return max(0, min(step - step % self._every + self._every, self.total_steps, *later) - step)

    def learning_rate(self, step: int) -> float:
        per_epoch = self.batches.steps_per_epoch
        return schedules.learning_rate(self.train, step, per_epoch, self.progress.plateaus)

    def best_weights(self) -> Weights:
        if self.progress.best_step == self.progress.step:
            return self.state.scored
        checkpoints = self.run.checkpoints
        step = hosts.on_first(lambda: checkpoints.find("best", so_far=True))
        self.progress.best_was_damaged |= step != self.progress.best_step
        self.progress.best_step = step
        return self.engine.devices.place(
            checkpoints.restore(step, "weights", self.network.weight_shapes)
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
        (totals, norm, sound), progress = metrics, self.progress
        progress.step, progress.cost = progress.step + 1, None
        interval = progress.interval
        if sound:
            interval.steps += 1
            interval.tokens += int(totals.tokens)
            interval.negative_log_prob += float(totals.negative_log_prob)
            interval.gradient_norm += float(norm)
            for name, total in dict(totals.terms).items():
                interval.terms[name] = interval.terms.get(name, 0) + float(total)
        else:
            loss = float(totals.negative_log_prob) / int(totals.tokens)
            self._skip_or_diverge(
                f"the loss per token is {loss:.4g} and the gradient norm {norm:.4g}"
            )
            if self.divergence:
                return
        interval.seconds += self.lap()
        self._bar.update()
        is_due = progress.step % self.train.log_every == 0 or progress.step == self.total_steps
        if is_due and interval.steps:
            self._log()

    def _skip_or_diverge(self, sign: str) -> None:
        """If any may be skipped, the step has already left the weights as they were."""
        progress, allowed = self.progress, self.train.skip_non_finite
        if progress.skipped_updates >= allowed:
            used = f", after {progress.skipped_updates} skipped" if progress.skipped_updates else ""
            self._diverge(sign + used)
            return
        progress.skipped_updates += 1
        self._metrics.add({"step": progress.step, "skipped_updates": progress.skipped_updates})
        log.warning(
            f"{self._label}Skipped update {progress.step} ({progress.skipped_updates} of at most "
            f"{allowed}): {sign}"
        )

    def _diverge(self, sign: str) -> None:
        self.divergence = f"at step {self.progress.step} {sign}"
        log.info("%sDiverged: %s", self._label, self.divergence)

    def _log(self) -> None:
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
        named = "".join(f"{name} {value:.3g}, " for name, value in terms.items())
        summary = f"loss {loss:.3f}, {named}{speed:,.0f} tokens/s"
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
            if progress.step in snapshots(self.train):
                self._save_unscored(SNAPSHOT)
            return
        if not self._weights_are_finite():
            self._diverge("some weights are not finite")
            return
        scores = {}
        if self._dev:
            scores = task_of(self.config).dev_scores(
                self.engine, self.state.scored, self._dev, self.run
            )
        if not all(map(math.isfinite, scores.values())):
            self._diverge("the dev perplexity is not finite")
            return
        if self._dev:
            named = {f"dev_{name}": value for name, value in scores.items()}
            self._metrics.add({"step": progress.step, **named})
            summary = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
            synthetic = " (synthetic data)" if self._dev.synthetic else ""
            log.info("%sStep %d: dev %s%s", self._label, progress.step, summary, synthetic)
        progress.record(self.train, scores, scheduled, self._sign())
        self._save()
        self._ask_pruner()
        if progress.out_of_patience(self.train) and progress.step < self.total_steps:
            log.info(
                "%sStopped early: no better dev score in %d checkpoints",
                self._label,
                progress.stalled,
            )

    def _sign(self) -> int:
        metric = self.config.decode.metric, scoring.direction(self.config)
        return as_cost(self.train.best_metric, *metric)

    def dev_costs(self) -> list[float]:
        """train.best_metric at each checkpoint so far, such that lower is better."""
        key, sign = f"dev_{self.train.best_metric}", self._sign()
        return [sign * line[key] for line in hosts.on_first(self.run.metrics) if key in line]

    def _ask_pruner(self) -> None:
        goes_on = self.progress.step < self.total_steps
        if self._prune and goes_on and not self.progress.out_of_patience(self.train):
            self.is_pruned = self._prune(self.dev_costs())

    def _save_unscored(self, mark: str) -> None:
        """With no dev score and no line of metrics, so that it leaves no trace in the run."""
        unsaved = self.progress.step > self.saver.step
        if unsaved and not self.divergence and self._weights_are_finite():
            self._save(mark)

    def save_by_the_clock(self) -> None:
        """Save this step, unless it has just been saved, so that a kill loses little work."""
        self._save_unscored(TEMPORARY)
        self.saver.restart_clock()

    def save_before_stopping(self) -> None:
        self._save_unscored(TEMPORARY)
        self.saver.wait()
        log.info("%sStopped. The same command goes on from step %d.", self._label, self.saver.step)

    def _weights_are_finite(self) -> bool:
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.state.weights))

    def _save(self, mark: str = "") -> None:
        self.saver.wait()
        weights, rest = self.engine.devices.for_saving(self.state.parts())
        self.lap()
        self.saver.save(weights, jax.tree.leaves(rest), self.progress, mark)
