"""The peer where OpenNMT-py is missing: the same model in plain PyTorch. It only trains."""

import json
from pathlib import Path

from experiments.benchmark.processes import Command, Training
from experiments.benchmark.workload import Workload


class PyTorch:
    name = "PyTorch"

    def __init__(self, workload: Workload, python: Path, gpu: bool) -> None:
        self._workload, self._python, self._gpu = workload, python, gpu

    def train(self, steps: int, seed: int, folder: Path, threads: int = 0) -> Command:
        workload = self._workload
        source, target = workload.tokenizers
        job = {
            "config": workload.config.to_dict(),
            "words": [len(source), len(target)],
            "pairs": [(source.ids(words), target.ids(other)) for words, other in workload.pairs],
            "device": "cuda" if self._gpu else "cpu",
            "steps": steps,
            "seed": seed,
            "report_every": workload.updates,
            "save": str(folder / "model.pt"),
        }
        script = Path(__file__).with_name("pytorch_model.py")
        line = [self._python, "-I", script, workload.write("job.json", json.dumps(job))]
        return Command(line, {"OMP_NUM_THREADS": str(threads)} if threads else {})

    def training(self, steps: int = 0) -> Training:
        workload = self._workload
        command = self.train(steps or workload.steps, workload.config.seed, workload.folder())
        return Training(command, r"^(\d+) tokens, loss (\S+)", lambda line: int(line[1]))
