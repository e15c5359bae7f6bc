"""The benchmark's workload: a config, its data as plain files for a peer, and the jaxmt commands
that run it."""

import dataclasses
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmark.processes import Command, TimedCommand
from experiments.common import config_flags
from jaxmt.config.config_files import load_experiment
from jaxmt.config.merging import Flat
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
    "model.transformer.pre_norm": True,  # OpenNMT-py has no post-norm
    "train.shapes": 6,
}


class EarlierVersion(NamedTuple):
    """Another version of jaxmt to compare with. Only its command line is used."""

    python: Path
    checkout: Path | None = None  # its source, unless it is installed for that Python


@dataclasses.dataclass
class Workload:
    """A model and its training data, and how many updates of it are timed."""

    name: str  # of the config, such as "luong:w1"
    overrides: dict[str, Any]  # changes to that config, by dotted key
    scratch: Path  # a temporary folder for everything that the commands write
    updates: int  # per turn
    turns: int
    earlier: EarlierVersion | None = None  # the version to run in place of this one

    @property
    def steps(self) -> int:
        """The number of updates in all turns, including the warm-up."""
        return self.updates * (WARM_UP_TURNS + self.turns)

    @functools.cached_property
    def config(self) -> Config:
        return merge_and_check(load_experiment(self.name).config, self.overrides)

    @functools.cached_property
    def tokenizers(self) -> Tokenizers:
        return TrainingData(self.config).learn_tokenizers(self.config)

    @functools.cached_property
    def pairs(self) -> list[tuple[list[str], list[str]]]:
        """The sentence pairs that jaxmt trains on, as lists of words."""
        location = tokenized_split(self.config, "train")
        assert location
        split, limit = location.read(), self.config.data.max_length
        pairs = ((s.split(), t.split()) for s, t in zip(split.sources, split.targets, strict=True))
        return [pair for pair in pairs if all(0 < len(side) <= limit for side in pair)]

    def text(self, side: int) -> str:
        """Return the training text of the source (side 0) or the target (side 1)."""
        return "".join(" ".join(pair[side]) + "\n" for pair in self.pairs)

    def new_folder(self) -> Path:
        """Make and return a new, empty folder in the scratch folder."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def write(self, name: str, content: str) -> Path:
        """Write a file of this name into a new folder, and return its path."""
        path = self.new_folder() / name
        files.write_text(path, content)
        return path

    def jaxmt(self, *arguments: Any, cache: Path | None = None) -> Command:
        """Return the command `jaxmt ARGUMENTS`. Unless `cache` names another folder, all commands
        of one version share a cache."""
        cache = cache or self.scratch / ("earlier_cache" if self.earlier else "cache")
        environment = {"JAXMT_CACHE_DIR": str(cache)}
        if not self.earlier:
            return Command([sys.executable, "-m", "jaxmt", *arguments], environment)
        # Without -P and its own PYTHONPATH, the earlier version could import this one's code.
        environment["PYTHONPATH"] = str(self.earlier.checkout or "")
        return Command([self.earlier.python, "-P", "-m", "jaxmt", *arguments], environment)

    def flags(self, settings: Flat) -> list[str]:
        """Return the flags that select this workload, with further `settings`. Evaluation is turned
        off, because the peer does not score its model while it is timed either."""
        settings = {"train.evaluate": False, **self.data_settings, **self.overrides, **settings}
        return [f"--config={self.name}", *config_flags(settings)]

    @functools.cached_property
    def data_settings(self) -> dict[str, Any]:
        """The settings that make jaxmt read the same plain files as the peer."""
        return self.repeated(1)

    def repeated(self, times: int) -> dict[str, Any]:
        """Write the corpus `times` times over, and return the settings that train on it with an
        unchanged vocabulary."""
        data, prefix = self.config.data, self.new_folder() / "train"
        for side, language in enumerate((data.source_lang, data.target_lang)):
            with prefix.with_suffix(f".{language}").open("wb") as stream:
                stream.writelines([self.text(side).encode()] * times)
        return {"data.train": prefix, "data.min_count": data.min_count * times}

    def training(self, settings: Flat, cache: Path | None = None) -> TimedCommand:
        """Return jaxmt's training command, which prints a line after each turn's updates."""
        run = RunFolder(self.new_folder())
        settings = {"train.steps": self.steps, "train.log_every": self.updates, **settings}
        settings = {**settings, "train.checkpoint_every": self.steps}
        return TimedCommand(
            self.jaxmt("train", f"--workdir={run.path}", *self.flags(settings), cache=cache),
            r"^Step (\d+) of",
            lambda line: run.metrics()[int(line[1]) // self.updates - 1]["target_tokens"],
            ready_pattern=r"^Training on",
        )

    def flops_per_target_token(self) -> float:
        """Return the floating-point operations that training the LSTM model needs per target token.
        Each use of a weight costs a multiplication and an addition in the forward pass, and twice
        that in the backward pass."""
        model, pairs = self.config.model, self.pairs
        size, gates = model.hidden_size, 4 * model.hidden_size
        stack = gates * (model.embed_size + size) + gates * 2 * size * (model.num_layers - 1)
        per_source = stack + size * size
        per_target = stack + gates * size + 2 * size * size + size * len(self.tokenizers[1])
        multiplications = sum(
            len(source) * per_source + (len(target) + 1) * (per_target + 2 * size * len(source))
            for source, target in pairs
        )
        return 6 * multiplications / sum(len(target) + 1 for _, target in pairs)
