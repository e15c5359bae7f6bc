"""Parts 3 and 5: do the papers' large models learn with the papers' optimisers?"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments.accelerator.part import Part
from experiments.common import config_flags
from experiments.curves import curves
from jaxmt.config.config_files import load_experiment
from jaxmt.data import user_files
from jaxmt.store.run_folder import RunFolder

Settings = dict[str, Any]

TRANSLATOR_GIGABYTES, ZAREMBA_GIGABYTES = 12, 5  # device memory for one run, with a margin
TINY = {"model.hidden_size": 8, "model.embed_size": 8, "train.steps": 4, "train.shapes": 1}
TINY |= {"train.checkpoint_every": 2, "train.log_every": 1, "model.num_layers": 1}

# Each run has a variant of `luong` and an attention window. The most important one comes first.
TRANSLATORS = {
    "global-general": ("wmt14", "global"),
    "no-attention": ("wmt14", "none"),
    "local_p-general-code": ("wmt14_code", "local_p"),
}
# The settings that each run of part 5 changes.
ZAREMBA: dict[str, Settings] = {
    "seed-1": {},
    "clip-5": {"train.clip_norm": 5},
    "warm-up": {"train.warmup_steps": 1000},
    "float32": {"train.precision": "float32"},
    "seed-2": {"seed": 2},
    "seed-3": {"seed": 3},
}


def check_data(folder: Path) -> None:
    """Refuse a folder that lacks part 3's training or dev files, before any part begins."""
    for split in "train", "dev":
        user_files.from_files(str(folder / split), ("en", "de"))


def translation(part: Part) -> None:
    """Run part 3. Each model trains until the time is up, so no test set is scored."""
    shared: Settings = {"train.shapes": 2, "train.checkpoint_every": 500, "train.log_every": 20}
    shared |= {"train.dev_beam_size": 1}  # a model that ignores its source has no BLEU
    if data := part.given.data:
        shared |= {f"data.{split}": (data / split).absolute() for split in ("train", "dev")}
    elif part.tiny:
        shared |= {"data.corpus": "toy"}
    else:
        part.figures["skipped"] = "it needs --data=DIR, with train.en, train.de, dev.en and dev.de"
        return
    runs = {
        name: (f"luong:{variant}", shared | {"model.attention.window": window})
        for name, (variant, window) in TRANSLATORS.items()
    }
    tiny = {"train.dev_beam_size": 0, "decode.beam_size": 1}
    _train(part, runs, TRANSLATOR_GIGABYTES, tiny)


def zaremba(part: Part) -> None:
    """Run part 5, which trains Zaremba et al.'s large language model for two epochs."""
    rows = {row.name: row.overrides for row in load_experiment("lm:zaremba").rows}
    shared = rows["large"] | {"train.epochs": 2, "train.checkpoint_every": 500}
    shared |= {"train.log_every": 20, "decode.probe": False}
    runs = {name: ("lm:zaremba", shared | changes) for name, changes in ZAREMBA.items()}
    _train(part, runs, ZAREMBA_GIGABYTES, {"data.corpus": "agreement"})


def _train(
    part: Part, runs: Mapping[str, tuple[str, Settings]], gigabytes: int, tiny: Settings
) -> None:
    """Train the runs, and keep their learning curves in the part's figures.

    Each run is a config's name and further settings, and needs `gigabytes` on the device. The
    settings in `tiny` apply only under --tiny.
    """
    folders, commands = {}, {}
    for name, (config, settings) in runs.items():
        folders[name] = RunFolder(tempfile.mkdtemp(dir=part.scratch))
        flags = config_flags((settings | TINY | tiny) if part.tiny else settings)
        line = "train", f"--config={config}", f"--workdir={folders[name].path}", *flags
        commands[name] = part.python("-m", "jaxmt", *line)

    def observe() -> None:
        part.figures["runs"] = {
            name: {"config": runs[name][0], **curves(run, runs[name][0])}
            for name, run in folders.items()
            if run.exists()
        }

    codes = part.run(commands, part.processes_that_fit(gigabytes), observe)
    for name, figures in part.figures["runs"].items():
        if figures["status"] == "diverged":  # that is a finding, and not a failure of the check
            codes[name] = 0
        elif figures["dev"]:  # it has a dev score, so it counts as done even if time ran out
            codes.setdefault(name, 0)
    part.conclude(commands, codes)
