"""What is measured: a config, its data as plain files for a peer, and jaxmt's commands for it."""

import dataclasses
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.benchmark.processes import Command, Training
from jaxmt.config.config_files import load_experiment
from jaxmt.config.schema import Config
from jaxmt.runtime import files
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks.settings_checks import merge_and_check
from jaxmt.tasks.splits import tokenized_split
from jaxmt.tasks.training_data import TrainingData

WARM_UP_TURNS = 3
TRANSFORMER = {
    "model.encoder": "transformer",
    "model.decoder": "transformer",
    "model.transformer.pre_norm": True,  # OpenNMT-py has no other form
    "train.shapes": 6,
}


@dataclasses.dataclass
class Workload:
    name: str
    overrides: dict[str, Any]
    scratch: Path
    updates: int  # per turn
    turns: int
    release: Path | None = None  # an environment with another version of jaxmt, to run instead

    @property
    def steps(self) -> int:
        return self.updates * (WARM_UP_TURNS + self.turns)

    @functools.cached_property
    def config(self) -> Config:
        return merge_and_check(load_experiment(self.name).config, self.overrides)

    @functools.cached_property
    def tokenizers(self) -> Tokenizers:
        return TrainingData(self.config).learn_tokenizers(self.config)

    @functools.cached_property
    def pairs(self) -> list[tuple[list[str], list[str]]]:
        """The words of the pairs that jaxmt trains on."""
        location = tokenized_split(self.config, "train")
        assert location
        split, limit = location.read(), self.config.data.max_length
        pairs = ((s.split(), t.split()) for s, t in zip(split.sources, split.targets, strict=True))
        return [pair for pair in pairs if all(0 < len(side) <= limit for side in pair)]

    def text(self, side: int) -> str:
        return "".join(" ".join(pair[side]) + "\n" for pair in self.pairs)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def write(self, name: str, content: str) -> Path:
        path = self.folder() / name
        files.write_text(path, content)
        return path

    def jaxmt(self, *arguments: Any, cache: Path | None = None) -> Command:
        python = [self.release / "bin" / "python", "-P"] if self.release else [sys.executable]
        cache = cache or self.scratch / ("cache_of_release" if self.release else "cache")
        return Command([*python, "-m", "jaxmt", *arguments], {"JAXMT_CACHE_DIR": str(cache)})

    def flags(self, settings: dict[str, Any]) -> list[str]:
        """Neither program scores its model while it is timed."""
        settings = {"train.evaluate": False, **self.data_settings, **self.overrides, **settings}
        return [f"--config={self.name}", *(f"--config.{k}={v}" for k, v in settings.items())]

    @functools.cached_property
    def data_settings(self) -> dict[str, Any]:
        return self.repeated(1)

    def repeated(self, times: int) -> dict[str, Any]:
        """Settings for the corpus that many times over, with the same vocabulary."""
        data, prefix = self.config.data, self.folder() / "train"
        for side, language in enumerate((data.source_lang, data.target_lang)):
            with prefix.with_suffix(f".{language}").open("wb") as stream:
                stream.writelines([self.text(side).encode()] * times)
        return {"data.train": prefix, "data.min_count": data.min_count * times}

    def training(self, settings: dict[str, Any], cache: Path | None = None) -> Training:
        run = RunFolder(self.folder())
        settings = {"train.steps": self.steps, "train.log_every": self.updates, **settings}
        settings["train.checkpoint_every"] = self.steps
        return Training(
            self.jaxmt("train", f"--workdir={run.path}", *self.flags(settings), cache=cache),
            r"^Step (\d+) of",
            lambda line: run.metrics()[int(line[1]) // self.updates - 1]["target_tokens"],
            ready=r"^Training on",
        )

    def flops_per_target_token(self) -> float:
        """A weight costs a multiplication and an addition forwards, and twice that backwards."""
        model, pairs = self.config.model, self.pairs
        size, gates = model.hidden_size, 4 * model.hidden_size
        stack = gates * (model.embed_size + size) + gates * 2 * size * (model.num_layers - 1)
        per_source = stack + size * size
        per_target = stack + gates * size + 2 * size * size + size * len(self.tokenizers[1])
        products = sum(
            len(source) * per_source + (len(target) + 1) * (per_target + 2 * size * len(source))
            for source, target in pairs
        )
        return 6 * products / sum(len(target) + 1 for _, target in pairs)
