"""The benchmark's parts. Each returns its figures, and under "ratios" how jaxmt compares."""

import dataclasses
import itertools
import os
import pkgutil
import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from experiments.benchmark.opennmt import OpenNMT
from experiments.benchmark.processes import Command, Process, apart, in_turns, run, summary
from experiments.benchmark.pytorch import PyTorch
from experiments.benchmark.workload import WARM_UP_TURNS, Workload

Figures = dict[str, Any]

TRIALS = 4
SOURCE_LENGTHS = (100, 400, 1000)
TRANSFORMER = {
    "model.encoder": "transformer",
    "model.decoder": "transformer",
    "model.transformer.pre_norm": True,  # OpenNMT-py has no other form
    "train.shapes": 6,
}


def kernel(name: str, *arguments: Any) -> Any:
    """Calls that function of `kernels`, which this process must not import, in another."""
    return apart(_kernel, name, *arguments)


def _kernel(name: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"experiments.benchmark.kernels:{name}")(*arguments)


@dataclasses.dataclass
class Benchmark:
    workload: Workload
    peer: OpenNMT | PyTorch
    gpu: bool
    rounds: int  # of each whole command
    sentences: int
    scales: list[int]
    trained: Path | None

    def training(self) -> Figures:
        """Steady-state speed beside the peer, and its share of the machine's multiply rate."""
        workload = self.workload
        programs = {"jaxmt": workload.training({}), "peer": self.peer.training()}
        speeds = in_turns(programs, WARM_UP_TURNS, workload.turns)
        rate, flops = kernel("multiply_rate"), workload.flops_per_target_token()
        for speed in speeds.values():
            speed["share_of_multiply_rate"] = speed["tokens_per_second"]["median"] * flops / rate
        machine = {"multiply_gflops": rate / 1e9, "mflop_per_target_token": flops / 1e6}
        return speeds | machine | {"ratios": _speed_ratios(speeds, "peer")}

    def transformer(self) -> Figures:
        """Steady-state speed of a Transformer of the workload's size, on the same data."""
        if not isinstance(self.peer, OpenNMT):
            return {"skipped": "only OpenNMT-py has a Transformer"}
        overrides = TRANSFORMER | self.workload.overrides
        workload = dataclasses.replace(self.workload, overrides=overrides)
        programs = {"jaxmt": workload.training({}), "peer": self.peer.on(workload).training()}
        speeds = in_turns(programs, WARM_UP_TURNS, workload.turns)
        return speeds | {"ratios": _speed_ratios(speeds, "peer")}

    def windows(self) -> Figures:
        """Training with local windows beside global attention, on the same batches."""
        programs = {
            window: self.workload.training({"model.attention.window": window})
            for window in ("global", "local_m", "local_p")
        }
        speeds = in_turns(programs, WARM_UP_TURNS, self.workload.turns)
        return speeds | {"ratios": _speed_ratios(speeds, "global")}

    def scale(self) -> Figures:
        """The corpus many times over, each prepared from nothing."""
        workload = self.workload
        programs = {
            f"{times}x": workload.training(workload.repeated(times), cache=workload.folder())
            for times in (1, *self.scales)
        }
        speeds = in_turns(programs, WARM_UP_TURNS, workload.turns)
        return speeds | {"pairs_at_1x": len(workload.pairs), "ratios": _speed_ratios(speeds, "1x")}

    def attention(self) -> Figures:
        config = self.workload.config
        shape = config.train.batch_size, config.model.hidden_size
        times = {f"{n} tokens": kernel("attention", *shape, n) for n in SOURCE_LENGTHS}
        ratios = {
            f"{window}, {way}, {length}": each["global"]["median"] / each[window]["median"]
            for length, ways in times.items()
            for way, each in ways.items()
            for window in ("local_m", "local_p")
        }
        return {"microseconds_per_step": times, "ratios": ratios}

    def start(self) -> Figures:
        """From typing `train` to the end of the first update."""
        workload, cache = self.workload, self.workload.folder()
        seconds = []
        for _ in range(1 + max(3, self.rounds)):
            flags = f"--workdir={workload.folder()}", *workload.flags({"train.steps": 1})
            with Process(workload.jaxmt("train", *flags, cache=cache)) as process:
                seconds.append(process.until(r"^Step 1 of")[0])
        return {"cold_cache_seconds": seconds[0], "warm_cache_seconds": summary(seconds[1:])}

    def trials(self) -> Figures:
        """Four seeds for an epoch each, from an empty cache, with a process per core or GPU."""
        workload, seeds = self.workload, range(1, TRIALS + 1)
        steps = -(-len(workload.pairs) // workload.config.train.batch_size)

        def ours() -> tuple[float, float]:
            options = "--only=global-general", f"--seeds={','.join(map(str, seeds))}"
            flags = f"--workdir={workload.folder()}", *workload.flags({"train.epochs": 1})
            return run(workload.jaxmt("sweep", "run", *options, *flags, cache=workload.folder()))

        def theirs() -> tuple[float, float]:
            cores = [] if self.gpu else sorted(os.sched_getaffinity(0))
            threads = max(1, len(cores) // TRIALS)
            shares = [cores[i : i + threads] for i in range(0, len(cores), threads)] or [[]]
            commands = [self.peer.train(steps, s, workload.folder(), threads) for s in seeds]
            return _side_by_side(commands, shares)

        return self._race(jaxmt=ours, peer=theirs)

    def translation(self) -> Figures:
        """The whole command, on training sentences. Both programs search the same weights."""
        workload, peer, folder = self.workload, self.peer, self.workload.folder()
        if not isinstance(peer, OpenNMT):
            return {"skipped": "only OpenNMT-py translates"}
        trained = self.trained or folder / "run"
        if not self.trained:
            run(workload.jaxmt("train", f"--workdir={trained}", *workload.flags({})))
        checkpoint = peer.adopt(trained)
        cycle = itertools.cycle(workload.text(0).splitlines(keepends=True))
        lines = list(itertools.islice(cycle, self.sentences))
        source = workload.write("source", "".join(lines))
        options = trained, f"--input={source}", f"--output={folder / 'ours'}"

        def split() -> tuple[float, float]:
            cores = sorted(os.sched_getaffinity(0))
            parts = (
                workload.write("x", "".join(lines[i :: len(cores)])) for i in range(len(cores))
            )
            commands = [peer.translate(checkpoint, x, x.with_suffix(".out"), 1) for x in parts]
            return _side_by_side(commands, [[core] for core in cores])

        figures = self._race(
            jaxmt=lambda: run(workload.jaxmt("translate", *options, cache=workload.folder())),
            peer=lambda: run(peer.translate(checkpoint, source, folder / "theirs")),
            **({} if self.gpu else {"peer_per_core": split}),
        )
        ours, theirs = ((folder / name).read_bytes().splitlines() for name in ("ours", "theirs"))
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        return {"sentences": self.sentences, "identical_share": same / self.sentences} | figures

    def _race(self, **programs: Callable[[], tuple[float, float]]) -> Figures:
        """The ratio is to the peer's fastest way."""
        rounds = [[program() for program in programs.values()] for _ in range(self.rounds)]
        figures: Figures = {}
        for name, results in zip(programs, zip(*rounds, strict=True), strict=True):
            seconds, peaks = zip(*results, strict=True)
            figures[name] = {"seconds": summary(seconds), "peak_gigabytes": max(peaks)}
        ours, *theirs = (each["seconds"]["median"] for each in figures.values())
        return figures | {"ratios": {"jaxmt": min(theirs) / ours}}


def _speed_ratios(speeds: Figures, baseline: str) -> dict[str, float]:
    medians = {name: each["tokens_per_second"]["median"] for name, each in speeds.items()}
    return {name: speed / medians[baseline] for name, speed in medians.items() if name != baseline}


def _side_by_side(commands: list[Command], shares: list[list[int]]) -> tuple[float, float]:
    """Runs each command on the next free share of the cores. An empty share is not pinned."""
    free: queue.Queue[list[int]] = queue.Queue()
    for share in shares:
        free.put(share)

    def peak(command: Command) -> float:
        share = free.get()
        try:
            if share:
                os.sched_setaffinity(0, share)  # of this thread, and so of its child
            return run(command)[1]
        finally:
            free.put(share)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(shares)) as pool:
        largest = max(pool.map(peak, commands))
    return time.perf_counter() - started, largest
