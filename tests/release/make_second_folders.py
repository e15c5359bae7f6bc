"""How the folders of the second release (commit f860310) were written, as in make_folders.py.

This script runs only against that commit. Each case keeps the command that made its folder, and
leaves as many settings as it can at that release's defaults. All data is synthetic.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import tarfile
from pathlib import Path
from unittest import mock

from jaxmt.training.trainer import Trainer

import jaxmt
from tests.release import make_folders, outputs, surface
from tests.release.make_folders import INPUTS, RUNS, section, store
from tests.release.outputs import DATA, FOLDERS

TABLE = Path(DATA, "table", "pairs.tsv")
OWN_CONFIG = f"{DATA}/table/own_config.py"
PAIRS = section("data", train=f"{INPUTS}/pairs", dev=f"{INPUTS}/held-pairs")
PAIRS |= {"data.test": f"{INPUTS}/held-pairs"}
SIZES = section("model", hidden_size=12, embed_size=12) | section("train", shapes=1, devices=1)
LORA = RUNS["transformer"][1] | section("train", init_from=f"{DATA}/transformer", lora__rank=2)


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


COMMANDS = {
    "subwords": [
        "train",
        "--config=luong:raw",
        *flags(SIZES | section("data", train=TABLE, vocab_size=340) | {"train.batch_size": 8}),
    ],
    "lora": ["train", "--config=luong", *flags(LORA | {"train.steps": 40})],
    "stopped": [
        "train",
        f"--config={OWN_CONFIG}",
        *flags(PAIRS | {"train.precision": "exact_float32"}),
    ],
    "tuned": [
        *("sweep", "run", f"--config={OWN_CONFIG}", "--jobs=1", "--budget=2"),
        "--tune=train.learning_rate=0.02:0.05",
        *flags(PAIRS),
    ],
    "mirror": [
        *("sweep", "run", "--config=luong", "--only=global-general", "--jobs=1"),
        *flags(PAIRS | SIZES | {"train.epochs": 20, "train.precision": "float32"}),
    ],
}


def write_table():
    """Two English verbs have one translation, so held-out references are training targets too."""
    chance, rows = random.Random(2), {}
    animals = {"cat": "Katze", "goat": "Ziege", "owl": "Eule", "bee": "Biene"}
    verbs = {"sees": "sieht", "spots": "sieht", "hears": "hört", "greets": "grüßt"}
    while len(rows) < 2600:
        animal, verb = chance.choice(list(animals)), chance.choice(list(verbs))
        name = "".join(chance.choice("bklmr") + chance.choice("aio") for _ in range(2)).title()
        rows[f"The {animal} {verb} {name}."] = f"Die {animals[animal]} {verbs[verb]} {name}."
    TABLE.parent.mkdir()
    lines = ["German\tEnglish", *(f"{german}\t{english}" for english, german in rows.items())]
    TABLE.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    shutil.copy(surface.HERE / "own_config.py", OWN_CONFIG)


def answers(run, plugin=None):
    held = run / "holdout" / "dev" if (run / "holdout").exists() else INPUTS / "held-pairs"
    sides = (held.with_suffix(x).read_text("utf-8").splitlines()[:6] for x in (".en", ".de"))
    case = dict(zip(("sources", "targets"), sides, strict=True)) | {"overrides": {"train.steps": 1}}
    model = jaxmt.load(run, plugin=plugin)
    found = {"step": model.step, "scores": outputs.scores(model, case)}
    found |= {"written": make_folders.safely_written(model, case), "weights": outputs.weights(run)}
    return case | found | {"overrides": {}}


@contextlib.contextmanager
def interrupted_at(step):
    count = Trainer.count

    def counting(trainer, metrics):
        count(trainer, metrics)
        if trainer.progress.step == step:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(Trainer, "count", counting), contextlib.suppress(BaseException):
        yield


def without_pages(folder):
    for pattern in "report.figures", "report.runs", "report.html":
        for path in list(Path(folder).rglob(pattern)):
            (shutil.rmtree if path.is_dir() else os.remove)(path)


def main():
    os.chdir(DATA)
    for name in "inputs", "transformer":
        with tarfile.open(FOLDERS / f"{name}.tar.xz") as archive:
            archive.extractall(filter="data")
    write_table()
    cases = {name: {"command": command} for name, command in COMMANDS.items()}

    for name in "subwords", "lora":
        surface.command(*COMMANDS[name], f"--workdir={name}")
        cases[name] |= answers(Path(name))

    with interrupted_at(17):
        surface.command(*COMMANDS["stopped"], "--workdir=stopped")
    assert not Path("stopped", "result.json").exists()
    surface.command(*COMMANDS["stopped"], f"--workdir={shutil.copytree('stopped', 'finished')}")
    cases["stopped"]["result"] = surface.read_json(Path("finished", "result.json"))

    surface.command(*COMMANDS["tuned"], "--workdir=tuned")
    cases["tuned"] |= answers(Path("tuned", "location", "seed-1"))
    cases["tuned"] |= json.loads(surface.command("sweep", "status", "tuned", "--json"))
    Path("results").mkdir()
    surface.command("sweep", "report", "tuned", "--store=results/tuned.results.json.gz")
    cases["results"] = {"report": jaxmt.report("results/tuned.results.json.gz").data}
    without_pages("tuned")

    surface.command(*COMMANDS["mirror"], "--workdir=mirrored", f"--mirror=file://{DATA}/mirror")
    cases["mirror"] |= answers(Path("mirrored", "global-general", "seed-1"))
    cases["mirror"]["report"] = surface.read_json(Path("mirrored", "report.json"))

    store("table")
    for name, case in cases.items():
        store(name, case)


if __name__ == "__main__":
    main()
