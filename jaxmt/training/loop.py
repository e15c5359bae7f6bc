"""The training loop, for one run or for several seeds at once under `vmap`."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmt.data.batches import prefetch, side_by_side
from jaxmt.runtime import hosts, process, signals
from jaxmt.runtime.devices import Devices, cores
from jaxmt.runtime.programs import Program, is_debugging
from jaxmt.training import hardware
from jaxmt.training.step import make_step
from jaxmt.training.trainer import Trainer

# Updates before a requested trace begins, so that it shows little compilation.
PROFILE_AFTER = 10
AGREE_EVERY = 10


def fit(trainers: Sequence[Trainer], devices: Devices) -> None:
    """Takes runs that differ only in their seed to their ends. Each may begin and end at a step
    of its own, and follows its own schedule. A stop signal takes effect once all have saved."""
    first = trainers[0]
    with signals.deferred() as stops, contextlib.ExitStack() as stack:
        loop = _Loop(trainers, devices, stops)
        stack.callback(loop.compiler.shutdown, cancel_futures=True)
        for trainer in trainers:
            stack.enter_context(trainer)
        if traced := first.train.profile:
            loop.advance(min(PROFILE_AFTER, first.total_steps - first.progress.step - traced))
            with jax.profiler.trace(first.run.profile_path):
                loop.advance(traced)
        loop.advance(math.inf)
        if loop.must_stop():
            for trainer in trainers:
                trainer.save_before_stopping()
    if loop.stopping:  # the signal came to another process
        raise signals.Stopped


class _Loop:
    def __init__(self, trainers: Sequence[Trainer], devices: Devices, stops: list[int]) -> None:
        self._trainers, self._stops, self.stopping = trainers, stops, False
        self._save_is_due = False
        self._shapes: set[tuple] = set()
        self.compiler = futures.ThreadPoolExecutor(1)
        self._rows = devices.own_rows
        first, train = trainers[0], trainers[0].train
        step = functools.partial(
            make_step, first.network, devices.sum, first.batches.steps_per_epoch
        )
        alone = step(cudnn_lstm=hardware.uses_cudnn(train, len(trainers)))

        def compiled(function: Callable, name: str) -> Callable:
            own = first.network.identity
            identity = own and (own, name, first.batches.steps_per_epoch)
            return devices.compile_step(function, train.deterministic, identity)

        self._alone = compiled(alone, "update")
        # A batch keeps its rows on the first axis, which is the one that devices share out.
        self._together = compiled(jax.vmap(step(), (0, 1, 0, 0, 0)), "updates together")

    def advance(self, limit: float) -> None:
        """At most `limit` updates, with the checkpoints that fall due."""
        while limit > 0 and (active := [t for t in self._trainers if t.steps_to_checkpoint()]):
            if self.must_stop():
                return
            limit -= self._update(
                active, int(min(limit, *map(Trainer.steps_to_checkpoint, active)))
            )
            process.release_memory()
            for trainer in active:
                trainer.checkpoint_if_due()
                if self._save_is_due:
                    trainer.save_by_the_clock()
            self._save_is_due = False

    def must_stop(self, updates: int = 0) -> bool:
        """Processes must stop at the same step. Agreeing stalls the devices, so they seldom do."""
        if not self.stopping and _may_agree(updates):
            self.stopping = hosts.anywhere(bool(self._stops))
        return self.stopping

    def _must_save(self, active: list[Trainer], updates: int) -> bool:
        """Return True if any run's last save is too long ago by any host's clock. All of the runs
        then save, on all hosts, at the same update."""
        if _may_agree(updates):
            self._save_is_due = hosts.anywhere(any(x.saver.is_overdue() for x in active))
        return self._save_is_due

    @contextlib.contextmanager
    def _compiling(self, state: Any) -> Iterator[None]:
        """The compiler's memory and the updates' would otherwise add up."""
        jax.block_until_ready(state)
        process.release_memory()
        yield
        process.release_memory()

    def _compile_ahead(self, state: Any, arguments: Sequence[tuple]) -> None:
        """An accelerator goes on training meanwhile. A CPU's updates need the same cores and
        memory, so it waits, and only traces a shape while another compiles."""
        assert isinstance(self._alone, Program)
        on_cpu = jax.default_backend() == "cpu"
        with self._compiling(state) if on_cpu else contextlib.nullcontext():
            wanted = itertools.takewhile(lambda _: not self.must_stop(), arguments)
            begun = [self.compiler.submit(self._alone.trace(state, *given)) for given in wanted]
            while on_cpu and futures.wait(begun, 0.2).not_done and not self.must_stop():
                pass

    def _update(self, active: list[Trainer], count: int) -> int:
        """Makes at least one of `count` updates, and returns how many. Batches are made ahead and
        metrics read one update late, so the device never idles."""
        several = len(active) > 1
        update = self._together if several else self._alone
        done = [trainer.progress.step for trainer in active]

        def join(values: list, dtype: type) -> np.ndarray:
            return np.array(values if several else values[0], dtype)

        def arguments(offset: int) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
            members = [(t, step + offset) for t, step in zip(active, done, strict=True)]
            batches = [t.batches.share(step, self._rows) for t, step in members]
            return (
                side_by_side(batches) if several else batches[0],
                join([t.config.seed for t in active], np.int32),
                join([step + 1 for _, step in members], np.int32),
                join([t.learning_rate(step + 1) for t, step in members], np.float32),
            )

        def report(metrics: Any) -> None:
            metrics = jax.device_get(metrics)
            for index, trainer in enumerate(active):
                trainer.count(_member(metrics, index) if several else metrics)
                trainer.saver.poll()

        state = active[0].state
        if several:
            state = jax.tree.map(lambda *x: jnp.stack(x), *(t.state for t in active))
        for trainer in active:
            del trainer.state
            trainer.lap()
        coming = []
        if isinstance(update, Program) and not several and cores() > 1 and not is_debugging():
            steps = active[0].batches.new_shapes(done[0], done[0] + count)
            firsts = (arguments(step - done[0]) for step in steps[1:])
            coming = [x for x in firsts if _shape(x[0]) not in self._shapes]
        pending: collections.deque = collections.deque()
        heap = process.HeapWatch()
        for made, given in enumerate(prefetch(arguments, range(count)), 1):
            shape = _shape(given[0])
            with self._compiling(state) if shape not in self._shapes else contextlib.nullcontext():
                state, metrics = update(state, *given)
            self._shapes.add(shape)
            pending.append(metrics)
            if len(pending) > 1:
                report(pending.popleft())
            if made == 2 and coming:  # once the first update has been reported
                self._compile_ahead(state, coming)
                heap = process.HeapWatch()
            heap.release_if_grown()
            has_diverged = any(trainer.divergence for trainer in active)
            if has_diverged or self.must_stop(made) or self._must_save(active, made):
                break
        report(pending.pop())
        for index, trainer in enumerate(active):
            trainer.state = _member(state, index) if several else state
        return made


def _may_agree(updates: int) -> bool:
    return hosts.count() == 1 or updates % AGREE_EVERY == 0


def _shape(batch: Any) -> tuple:
    return tuple(map(np.shape, batch))


def _member(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: x[index], tree)
