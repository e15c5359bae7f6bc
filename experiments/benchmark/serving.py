"""A small Transformer at work, as whole commands: beside CTranslate2, and on a single line."""

import dataclasses
import functools
import itertools
import os
import sys
from pathlib import Path
from typing import Any

from experiments.benchmark.processes import Command, race, run
from experiments.benchmark.workload import TRANSFORMER, Workload
from jaxmt.tasks.splits import tokenized_split

SMALL = TRANSFORMER | {
    "model.hidden_size": 128,
    "model.embed_size": 128,
    "model.dropout": 0.1,
    "train.learning_rate": 0.003,
    "train.warmup_steps": 200,
    "train.schedule": "linear",
    "train.epochs": 3,
    "decode.length_penalty": 0,  # CTranslate2's is another formula
}
ROUNDS = 5
BATCH_SIZES = 32, 64, 128

_PEER = """
import sys, ctranslate2
model, source, output, *numbers = sys.argv[1:]
workers, threads, batch_size, beam_size = map(int, numbers)
ctranslate2.Translator(
    model, compute_type="float32", inter_threads=workers, intra_threads=threads
).translate_file(
    source, output, max_batch_size=batch_size, read_batch_size=10**6, beam_size=beam_size,
    length_penalty=0, min_decoding_length=0,
    suppress_sequences=[["<pad token>"], ["<start token>"]],
)
"""


@dataclasses.dataclass
class Serving:
    programs: dict[str, Workload]  # the last one trains the model, which the others can open
    given: Path | None

    @functools.cached_property
    def model(self) -> Path:
        if self.given:
            return self.given
        workload = [*self.programs.values()][-1]
        folder = workload.folder()
        run(workload.jaxmt("train", f"--workdir={folder}", *workload.flags(SMALL)))
        return folder

    @functools.cached_property
    def lines(self) -> list[str]:
        """The dev and test sentences."""
        places = (tokenized_split(self.programs["jaxmt"].config, name) for name in ("dev", "test"))
        return [f"{line}\n" for place in places if place for line in place.read().sources]

    def search(self) -> dict[str, Any]:
        """The ratio is to the peer's fastest way, with a warm cache."""
        own, cores = self.programs["jaxmt"], len(os.sched_getaffinity(0))
        source, folder = own.write("source", "".join(self.lines)), own.folder()
        exported = folder / "exported"
        run(own.jaxmt("export", self.model, "--format=ctranslate2", f"--output={exported}"))

        def peer(workers: int, batch_size: int) -> Command:
            numbers = workers, cores // workers, batch_size, own.config.decode.beam_size
            return Command(
                [sys.executable, "-c", _PEER, exported, source, folder / "peer", *numbers]
            )

        ways = itertools.product({1, cores}, BATCH_SIZES)
        workers, batch_size = min(ways, key=lambda way: run(peer(*way))[0])
        figures = self._race(source, folder, peer=peer(workers, batch_size))
        figures["peer"] |= {"workers": workers, "batch_size": batch_size}
        found = {x: (folder / x).read_bytes().splitlines() for x in (*self.programs, "peer")}
        ours = found.pop("jaxmt")
        same = {x: sum(a == b for a, b in zip(ours, own, strict=True)) for x, own in found.items()}
        return {"sentences": len(ours), "identical": same} | figures

    def one_line(self) -> dict[str, Any]:
        own = self.programs["jaxmt"]
        return self._race(own.write("source", self.lines[0]), own.folder())

    def _race(self, source: Path, folder: Path, **others: Command) -> dict[str, Any]:
        """Each program's first command fills its cache, and is reported apart."""
        commands = {
            name: x.jaxmt(
                "translate",
                self.model,
                f"--input={source}",
                f"--output={folder / name}",
                cache=x.folder(),
            )
            for name, x in self.programs.items()
        }
        cold = {name: run(command)[0] for name, command in commands.items()}
        calls = {name: functools.partial(run, x) for name, x in (commands | others).items()}
        figures = race(calls, ROUNDS)
        for name, seconds in cold.items():
            figures[name]["empty_cache_seconds"] = seconds
        return figures
