"""Timing `jaxmt translate` with a small Transformer: on many lines against CTranslate2, and on a
single line."""

import dataclasses
import functools
import itertools
import os
import sys
from pathlib import Path

from experiments.benchmark.processes import Command, Figures, race, run
from experiments.benchmark.workload import TRANSFORMER, Workload
from jaxmt.tasks.splits import tokenized_split

SMALL_TRANSFORMER = TRANSFORMER | {
    "model.hidden_size": 128,
    "model.embed_size": 128,
    "model.dropout": 0.1,
    "train.learning_rate": 0.003,
    "train.warmup_steps": 200,
    "train.schedule": "linear",
    "train.epochs": 3,
    "decode.length_penalty": 0,  # CTranslate2's penalty has a different formula
}
ROUNDS = 5
BATCH_SIZES = 32, 64, 128

_CTRANSLATE2_SCRIPT = """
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
    """The parts `search` and `one_line`, which share one trained model."""

    # By version of jaxmt. The last is the oldest, and trains the model so that all can open it.
    programs: dict[str, Workload]
    trained: Path | None  # a run to use, instead of training one

    @functools.cached_property
    def model(self) -> Path:
        """The folder of the run to translate with. It is trained on first use."""
        if self.trained:
            return self.trained
        workload = [*self.programs.values()][-1]
        folder = workload.new_folder()
        run(workload.jaxmt("train", f"--workdir={folder}", *workload.flags(SMALL_TRANSFORMER)))
        return folder

    @functools.cached_property
    def lines(self) -> list[str]:
        """The source sentences of the dev and test sets."""
        places = (tokenized_split(self.programs["jaxmt"].config, name) for name in ("dev", "test"))
        return [f"{line}\n" for place in places if place for line in place.read().sources]

    def search(self) -> Figures:
        """Time the translation of all lines, with a warm cache. CTranslate2 gets whichever number
        of workers and batch size is fastest for it."""
        workload, cores = self.programs["jaxmt"], len(os.sched_getaffinity(0))
        source, folder = workload.write("source", "".join(self.lines)), workload.new_folder()
        exported = folder / "exported"
        run(workload.jaxmt("export", self.model, "--format=ctranslate2", f"--output={exported}"))

        def peer(workers: int, batch_size: int) -> Command:
            numbers = workers, cores // workers, batch_size, workload.config.decode.beam_size
            paths = exported, source, folder / "peer"
            return Command([sys.executable, "-c", _CTRANSLATE2_SCRIPT, *paths, *numbers])

        choices = itertools.product({1, cores}, BATCH_SIZES)
        workers, batch_size = min(choices, key=lambda choice: run(peer(*choice)).seconds)
        figures = self._race(source, folder, peer=peer(workers, batch_size))
        figures["peer"] |= {"workers": workers, "batch_size": batch_size}
        outputs = {
            name: (folder / name).read_bytes().splitlines() for name in (*self.programs, "peer")
        }
        ours = outputs.pop("jaxmt")
        identical = {name: count_equal(ours, theirs) for name, theirs in outputs.items()}
        return {"sentences": len(ours), "identical": identical} | figures

    def one_line(self) -> Figures:
        """Time the translation of a single line, which is mostly start-up."""
        workload = self.programs["jaxmt"]
        return self._race(workload.write("source", self.lines[0]), workload.new_folder())

    def _race(self, source: Path, folder: Path, **others: Command) -> Figures:
        """Time each version of jaxmt on translating `source` into `folder`, and the `others`
        commands beside them. Each version's first run fills its cache, and is reported
        separately."""
        commands = {
            name: program.jaxmt(
                "translate",
                self.model,
                f"--input={source}",
                f"--output={folder / name}",
                cache=program.new_folder(),
            )
            for name, program in self.programs.items()
        }
        cold = {name: run(command).seconds for name, command in commands.items()}
        calls = {
            name: functools.partial(run, command) for name, command in (commands | others).items()
        }
        figures = race(calls, ROUNDS)
        for name, seconds in cold.items():
            figures[name]["empty_cache_seconds"] = seconds
        return figures


def count_equal(lines: list[bytes], others: list[bytes]) -> int:
    """Return the number of lines on which two outputs of the same length agree."""
    return sum(line == other for line, other in zip(lines, others, strict=True))
