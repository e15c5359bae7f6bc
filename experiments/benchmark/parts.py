"""The benchmark's parts. Each returns its figures, and under "ratios" how many times as fast
jaxmt is as each other program."""

import dataclasses
import functools
import itertools
import os
import pkgutil
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from experiments.benchmark import many_trials
from experiments.benchmark.opennmt import OpenNMT
from experiments.benchmark.processes import Command, Process, apart, in_turns, race, run, summary
from experiments.benchmark.pytorch import PyTorch
from experiments.benchmark.serving import Serving
from experiments.benchmark.workload import TRANSFORMER, WARM_UP_TURNS, Workload
from jaxmt.store.run_folder import RunFolder

Figures = dict[str, Any]

TRIALS = 4
SOURCE_LENGTHS = (100, 400, 1000)
HIERARCHICAL_WORDS = 50_000


def kernel(name: str, *arguments: Any) -> Any:
    """Calls that function of `kernels`, which this process must not import, in another."""
    return apart(_call, f"experiments.benchmark.kernels:{name}", *arguments)


def _call(name: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(name)(*arguments)


@dataclasses.dataclass
class Benchmark:
    workload: Workload
    peer: OpenNMT | PyTorch
    gpu: bool
    rounds: int  # of each whole command
    sentences: int
    scales: list[int]
    trained: Path | None
    trained_transformer: Path | None = None
    release: Path | None = None

    def _versions(self, workload: Workload) -> dict[str, Workload]:
        earlier = dataclasses.replace(workload, release=self.release)
        return {"jaxmt": workload} | ({"release": earlier} if self.release else {})

    @functools.cached_property
    def _serving(self) -> Serving:
        return Serving(self._versions(self.workload), self.trained_transformer)

    def _training(self, workload: Workload, peer: OpenNMT | PyTorch) -> Figures:
        """The ratios count all turns together, so that a slow one counts too."""
        programs = {name: x.training({}) for name, x in self._versions(workload).items()}
        speeds = in_turns(programs | {"peer": peer.training()}, WARM_UP_TURNS, workload.turns)
        overall = {name: x["overall_tokens_per_second"] for name, x in speeds.items()}
        ours = overall.pop("jaxmt")
        return speeds | {"ratios": {name: ours / theirs for name, theirs in overall.items()}}

    def training(self) -> Figures:
        """Steady-state speed beside the peer, and its share of the machine's multiply rate."""
        workload = self.workload
        speeds = self._training(workload, self.peer)
        rate, flops = kernel("multiply_rate"), workload.flops_per_target_token()
        for speed in (x for name, x in speeds.items() if name != "ratios"):
            speed["share_of_multiply_rate"] = speed["tokens_per_second"]["median"] * flops / rate
        machine = {"multiply_gflops": rate / 1e9, "mflop_per_target_token": flops / 1e6}
        return speeds | machine

    def transformer(self) -> Figures:
        """Steady-state speed of a Transformer of the workload's size, on the same data."""
        if not isinstance(self.peer, OpenNMT):
            return {"skipped": "only OpenNMT-py has a Transformer"}
        overrides = TRANSFORMER | self.workload.overrides
        workload = dataclasses.replace(self.workload, overrides=overrides)
        return self._training(workload, self.peer.on(workload))

    def search(self) -> Figures:
        return self._serving.search()

    def one_line(self) -> Figures:
        return self._serving.one_line()

    def table(self) -> Figures:
        """`make table` without its early checkpoints, from an empty cache."""

        def table(x: Workload) -> tuple[float, float]:
            options = "--config=luong:toy", f"--workdir={x.folder()}"
            return run(x.jaxmt("sweep", "run", *options, cache=x.folder()))

        versions = self._versions(self.workload)
        return race(
            {name: functools.partial(table, x) for name, x in versions.items()}, self.rounds
        )

    def many_trials(self) -> Figures:
        programs = {name: x.jaxmt for name, x in self._versions(self.workload).items()}
        figures = many_trials.measure(self.workload.scratch, programs)
        ratios = {
            work: figures[work]["release"]["seconds"] / figures[work]["jaxmt"]["seconds"]
            for work in ("dry_run", "report")
            if self.release
        }
        return figures | {"ratios": ratios}

    def hierarchical(self) -> Figures:
        """On synthetic batches."""
        figures = apart(_call, "experiments.output_layers:measure", HIERARCHICAL_WORDS, 5)
        return figures | {"ratios": {"softmax": figures["search"]["ratio"]}}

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

        return race({"jaxmt": ours, "peer": theirs}, self.rounds)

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

        programs = {
            "jaxmt": lambda: run(workload.jaxmt("translate", *options, cache=workload.folder())),
            "peer_threads": lambda: run(peer.translate(checkpoint, source, folder / "theirs")),
        }
        figures = race(programs | ({} if self.gpu else {"peer_per_core": split}), self.rounds)
        figures["ratios"]["peer"] = min(figures["ratios"].values())
        figures["trained_steps"] = RunFolder(trained).checkpoints.find("best")
        ours, theirs = ((folder / name).read_bytes().splitlines() for name in ("ours", "theirs"))
        same = sum(a == b for a, b in zip(ours, theirs, strict=True))
        return {"sentences": self.sentences, "identical_share": same / self.sentences} | figures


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
