"""The parts of the benchmark.

Each part returns its figures as they are stored in JSON. Under "ratios" they say how many times as
fast as each other program jaxmt is. The programs are "jaxmt", "peer", and "release" for an earlier
version of jaxmt.
"""

import dataclasses
import functools
import itertools
import math
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from experiments.benchmark import many_trials
from experiments.benchmark.peers import OpenNMT, PyTorch
from experiments.benchmark.processes import (
    Command,
    Figures,
    Process,
    Timing,
    call_by_name,
    in_new_process,
    in_turns,
    race,
    run,
    run_kernel,
    summary,
)
from experiments.benchmark.serving import Serving, count_equal
from experiments.benchmark.workload import TRANSFORMER, WARM_UP_TURNS, EarlierVersion, Workload
from jaxmt.store.run_folder import RunFolder

TRIALS = 4
SOURCE_LENGTHS = (100, 400, 1000)
HIERARCHICAL_WORDS = 50_000


@dataclasses.dataclass
class Benchmark:
    """The benchmark's options. Each public method is the part of that name in `--parts`."""

    workload: Workload
    peer: OpenNMT | PyTorch
    gpu: bool
    rounds: int  # how often each whole command is timed
    sentences: int  # how many the part `translation` translates
    scales: list[int]  # how many times over the part `scale` repeats the corpus
    trained: Path | None  # a run of the workload to translate with, instead of training one
    trained_transformer: Path | None = None  # the same for the parts `search` and `one_line`
    earlier: EarlierVersion | None = None

    def _versions(self, workload: Workload) -> dict[str, Workload]:
        """Return the workload for each version of jaxmt that is timed, the current one first."""
        earlier = dataclasses.replace(workload, earlier=self.earlier)
        return {"jaxmt": workload} | ({"release": earlier} if self.earlier else {})

    @functools.cached_property
    def _serving(self) -> Serving:
        return Serving(self._versions(self.workload), self.trained_transformer)

    def _training(self, workload: Workload, peer: OpenNMT | PyTorch) -> Figures:
        """Time the training of each version of jaxmt and of the peer, in turns. The ratios use the
        overall speed rather than the median, so that an occasional slow turn counts."""
        programs = {
            name: version.training({}) for name, version in self._versions(workload).items()
        }
        speeds = in_turns(programs | {"peer": peer.training()}, WARM_UP_TURNS, workload.turns)
        overall = {name: figures["overall_tokens_per_second"] for name, figures in speeds.items()}
        ours = overall.pop("jaxmt")
        return speeds | {"ratios": {name: ours / theirs for name, theirs in overall.items()}}

    def training(self) -> Figures:
        """Time steady-state training against the peer, and give each program's share of the
        machine's peak rate of matrix multiplication."""
        workload = self.workload
        speeds = self._training(workload, self.peer)
        rate, flops = run_kernel("multiply_rate"), workload.flops_per_target_token()
        for speed in (x for name, x in speeds.items() if name != "ratios"):
            speed["share_of_multiply_rate"] = speed["tokens_per_second"]["median"] * flops / rate
        machine = {"multiply_gflops": rate / 1e9, "mflop_per_target_token": flops / 1e6}
        return speeds | machine

    def transformer(self) -> Figures:
        """Time steady-state training of a Transformer of the workload's size, on the same data."""
        if not isinstance(self.peer, OpenNMT):
            return {"skipped": "only OpenNMT-py has a Transformer"}
        overrides = TRANSFORMER | self.workload.overrides
        workload = dataclasses.replace(self.workload, overrides=overrides)
        return self._training(workload, self.peer.with_workload(workload))

    def search(self) -> Figures:
        return self._serving.search()

    def one_line(self) -> Figures:
        return self._serving.one_line()

    def table(self) -> Figures:
        """Time the toy table from an empty cache. This is `make table` without its early
        checkpoints."""

        def table(version: Workload) -> Timing:
            options = "--config=luong:toy", f"--workdir={version.new_folder()}"
            return run(version.jaxmt("sweep", "run", *options, cache=version.new_folder()))

        versions = self._versions(self.workload)
        return race(
            {name: functools.partial(table, version) for name, version in versions.items()},
            self.rounds,
        )

    def many_trials(self) -> Figures:
        """Time the dry run and the report of a sweep of 1,000 trials."""
        programs = {name: version.jaxmt for name, version in self._versions(self.workload).items()}
        figures = many_trials.measure(self.workload.scratch, programs)
        ratios = {
            work: figures[work]["release"]["seconds"] / figures[work]["jaxmt"]["seconds"]
            for work in ("dry_run", "report")
            if self.earlier
        }
        return figures | {"ratios": ratios}

    def hierarchical(self) -> Figures:
        """Time the hierarchical softmax against the full one, on synthetic batches."""
        figures = in_new_process(
            call_by_name, "experiments.output_layers:measure", HIERARCHICAL_WORDS, 5
        )
        return figures | {"ratios": {"softmax": figures["search"]["ratio"]}}

    def windows(self) -> Figures:
        """Time training with local attention against global attention, on the same batches."""
        programs = {
            window: self.workload.training({"model.attention.window": window})
            for window in ("global", "local_m", "local_p")
        }
        speeds = in_turns(programs, WARM_UP_TURNS, self.workload.turns)
        return speeds | {"ratios": _speed_ratios(speeds, "global")}

    def scale(self) -> Figures:
        """Time the preparation of the data and training, on the corpus repeated many times over.
        Each size starts with an empty cache."""
        workload = self.workload
        programs = {
            f"{times}x": workload.training(workload.repeated(times), cache=workload.new_folder())
            for times in (1, *self.scales)
        }
        speeds = in_turns(programs, WARM_UP_TURNS, workload.turns)
        return speeds | {"pairs_at_1x": len(workload.pairs), "ratios": _speed_ratios(speeds, "1x")}

    def attention(self) -> Figures:
        """Time one decoder step of attention alone, for each window and source length."""
        config = self.workload.config
        shape = config.train.batch_size, config.model.hidden_size
        times = {f"{n} tokens": run_kernel("attention", *shape, n) for n in SOURCE_LENGTHS}
        ratios = {
            f"{window}, {use}, {length}": by_window["global"]["median"]
            / by_window[window]["median"]
            for length, by_use in times.items()
            for use, by_window in by_use.items()
            for window in ("local_m", "local_p")
        }
        return {"microseconds_per_step": times, "ratios": ratios}

    def start(self) -> Figures:
        """Time `jaxmt train` up to the end of its first update, with an empty cache and with a warm
        one. Only the current version is timed."""
        workload, cache = self.workload, self.workload.new_folder()
        seconds = []
        for _ in range(1 + max(3, self.rounds)):
            flags = f"--workdir={workload.new_folder()}", *workload.flags({"train.steps": 1})
            with Process(workload.jaxmt("train", *flags, cache=cache)) as process:
                seconds.append(process.run_until(r"^Step 1 of")[0])
        return {"cold_cache_seconds": seconds[0], "warm_cache_seconds": summary(seconds[1:])}

    def trials(self) -> Figures:
        """Time four seeds of one epoch each, from an empty cache, with one process for each core or
        GPU."""
        workload, seeds = self.workload, range(1, TRIALS + 1)
        steps = math.ceil(len(workload.pairs) / workload.config.train.batch_size)

        def ours() -> Timing:
            options = "--only=global-general", f"--seeds={','.join(map(str, seeds))}"
            flags = f"--workdir={workload.new_folder()}", *workload.flags({"train.epochs": 1})
            return run(
                workload.jaxmt("sweep", "run", *options, *flags, cache=workload.new_folder())
            )

        def theirs() -> Timing:
            cores = [] if self.gpu else sorted(os.sched_getaffinity(0))
            threads = max(1, len(cores) // TRIALS)
            core_sets = [cores[i : i + threads] for i in range(0, len(cores), threads)] or [[]]
            commands = [self.peer.train(steps, s, workload.new_folder(), threads) for s in seeds]
            return _side_by_side(commands, core_sets)

        return race({"jaxmt": ours, "peer": theirs}, self.rounds)

    def translation(self) -> Figures:
        """Time the whole `translate` command on training sentences, against OpenNMT-py with the
        same weights."""
        workload, peer, folder = self.workload, self.peer, self.workload.new_folder()
        if not isinstance(peer, OpenNMT):
            return {"skipped": "only OpenNMT-py translates"}
        trained = self.trained or folder / "run"
        if not self.trained:
            run(workload.jaxmt("train", f"--workdir={trained}", *workload.flags({})))
        checkpoint = peer.checkpoint_from(trained)
        cycle = itertools.cycle(workload.text(0).splitlines(keepends=True))
        lines = list(itertools.islice(cycle, self.sentences))
        source = workload.write("source", "".join(lines))
        options = trained, f"--input={source}", f"--output={folder / 'ours'}"

        def peer_per_core() -> Timing:
            cores = sorted(os.sched_getaffinity(0))
            parts = (
                workload.write("x", "".join(lines[i :: len(cores)])) for i in range(len(cores))
            )
            commands = [peer.translate(checkpoint, x, x.with_suffix(".out"), 1) for x in parts]
            return _side_by_side(commands, [[core] for core in cores])

        programs = {
            "jaxmt": lambda: run(
                workload.jaxmt("translate", *options, cache=workload.new_folder())
            ),
            "peer_threads": lambda: run(peer.translate(checkpoint, source, folder / "theirs")),
        }
        figures = race(
            programs | ({} if self.gpu else {"peer_per_core": peer_per_core}), self.rounds
        )
        figures["ratios"]["peer"] = min(figures["ratios"].values())
        figures["trained_steps"] = RunFolder(trained).checkpoints.find("best")
        ours, theirs = ((folder / name).read_bytes().splitlines() for name in ("ours", "theirs"))
        same = count_equal(ours, theirs)
        return {"sentences": self.sentences, "identical_share": same / self.sentences} | figures


def _speed_ratios(speeds: Figures, baseline: str) -> dict[str, float]:
    """Return each program's median speed divided by that of the program `baseline`."""
    medians = {name: each["tokens_per_second"]["median"] for name, each in speeds.items()}
    return {name: speed / medians[baseline] for name, speed in medians.items() if name != baseline}


def _side_by_side(commands: list[Command], core_sets: list[list[int]]) -> Timing:
    """Run the commands in parallel, and return the total wall time and the largest peak memory.

    Each command waits for one of the `core_sets` to be free, and is pinned to it. An empty set
    leaves the command unpinned.
    """
    free: queue.Queue[list[int]] = queue.Queue()
    for cores in core_sets:
        free.put(cores)

    def peak(command: Command) -> float:
        cores = free.get()
        try:
            if cores:
                os.sched_setaffinity(0, cores)  # pins this thread, and so its child
            return run(command).peak_gigabytes
        finally:
            free.put(cores)

    started = time.perf_counter()
    with ThreadPoolExecutor(len(core_sets)) as pool:
        largest = max(pool.map(peak, commands))
    return Timing(time.perf_counter() - started, largest)
