"""Part 1: the speed of training beside PyTorch, of translating, and of other kernels."""

import dataclasses
import json
import os
import re
from typing import Any, NamedTuple

import numpy as np

from experiments.accelerator.part import Part
from experiments.accelerator.turns import Program, time_in_turns
from experiments.benchmark.processes import Training
from experiments.benchmark.pytorch import PyTorch
from experiments.benchmark.workload import WARM_UP_TURNS, Workload
from jaxmt.config.merging import flatten
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder

TURNS, SEEDS, SENTENCES = 3, 3, 2000
ENDLESS = 10**8  # updates
GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE"
BFLOAT16 = {"train.precision": "bfloat16"}
TINY = {"data.corpus": "toy", "model.hidden_size": 8, "model.embed_size": 8, "model.num_layers": 1}
TINY |= {"train.shapes": 1, "train.batch_size": 64}


class Way(NamedTuple):
    kind: str  # jaxmt, pytorch or translation
    settings: dict[str, Any] = {}
    seeds: int = 1
    xla_flags: str = ""
    needs_nvidia: bool = False


# If time is short, every model's first list comes before any second.
WAYS = {
    "auto": Way("jaxmt"),
    "pytorch-auto": Way("pytorch"),
    "bfloat16": Way("jaxmt", BFLOAT16),
    "pytorch-bfloat16": Way("pytorch", BFLOAT16),
    "auto-together": Way("jaxmt", seeds=SEEDS),
    "bfloat16-together": Way("jaxmt", BFLOAT16, SEEDS),
    "translation": Way("translation"),
}
CANDIDATES = {
    "cudnn_lstm": Way("jaxmt", {"train.cudnn_lstm": True}, needs_nvidia=True),
    "cuda_graphs": Way("jaxmt", xla_flags=GRAPHS, needs_nvidia=True),
    "cuda_graphs-unrolled": Way(
        "jaxmt", xla_flags=f"{GRAPHS} --xla_gpu_command_buffer_unroll_loops=true", needs_nvidia=True
    ),
    "unroll-1": Way("jaxmt", {"train.unroll": 1}),
    "unroll-14": Way("jaxmt", {"train.unroll": 14}),
    "deterministic": Way("jaxmt", {"train.deterministic": True}, needs_nvidia=True),
}
# The tiny check tries each kind of program on the second model, and every way on the first.
TINY_WAYS = "auto", "pytorch-auto"


class Model(NamedTuple):
    workload: Workload
    gigabytes: float  # of one seed on the device, with room to spare
    to_translate: dict[str, Any]  # how it is trained, and searches, for that


def measure(part: Part) -> None:
    models = {"w1": _w1(part), "4x1000": _full_size(part)}
    for name, model in list(models.items()):
        try:
            part.figures[name] = _describe(model.workload)
        except InputError as error:  # without Multi30k, the other model can still be measured
            part.fail(name, str(error))
            del models[name]
    for ways in WAYS, CANDIDATES:
        for name, model in models.items():
            brief = part.tiny and name != "w1"
            _time(part, name, model, {k: x for k, x in ways.items() if k in TINY_WAYS or not brief})


def _w1(part: Part) -> Model:
    overrides, updates = (TINY, 5) if part.tiny else ({}, 100)
    workload = Workload("luong:w1", overrides, part.scratch, updates, TURNS)
    return Model(workload, 3, {"train.steps": 10} if part.tiny else {"train.epochs": 3})


def _full_size(part: Part) -> Model:
    """On random words in sentences of WMT14's mean length. They vary as much as those within one
    of that recipe's eight shapes, so one is compiled. Nothing is learned: the search never ends
    early, and is stopped at the source's length."""
    words, pairs = (100, 200) if part.tiny else (50_000, 6400)
    random = np.random.default_rng(0)
    for language in "en", "de":
        lengths = random.integers(22, 28, pairs)
        by_rank = 1 / np.arange(1, words + 1)
        drawn = random.choice(words, lengths.sum() - words, p=by_rank / by_rank.sum())
        stream = random.permutation(np.concatenate([np.arange(words), drawn]))
        lines = np.split(stream, lengths.cumsum()[:-1])
        text = "".join(" ".join(f"w{word}" for word in line) + "\n" for line in lines)
        files.write_text(part.scratch / f"random.{language}", text)
    overrides = {"data.train": part.scratch / "random", "data.tokenize": "none", "train.shapes": 1}
    # At the paper's rate, rounding soon parts two right programs, whose losses are compared here.
    overrides |= {"train.learning_rate": 0.01, **(TINY if part.tiny else {})}
    workload = Workload("luong:wmt14", overrides, part.scratch, 5 if part.tiny else 15, TURNS)
    limit = {"decode.max_length_ratio": 1, "decode.max_length_extra": 1}
    return Model(workload, 7, {"train.steps": 1, **limit})


def _describe(workload: Workload) -> dict[str, Any]:
    return {
        "config": workload.name,
        "synthetic": workload.config.data.corpus != "multi30k",
        "updates_per_turn": workload.updates,
        "mflop_per_target_token": workload.flops_per_target_token() / 1e6,
        "ways": {},
    }


def _time(part: Part, name: str, model: Model, ways: dict[str, Way]) -> None:
    figures = part.figures[name]
    waves: list[list[str]] = [[]]
    for key, way in ways.items():
        reason = _why_not(part, way)
        figures["ways"][key] = {"unmeasured": reason or "it failed, or the time ran out"}
        if reason:
            continue
        seeds = way.seeds + sum(ways[other].seeds for other in waves[-1])
        room = part.at_once(model.gigabytes * seeds / (len(waves[-1]) + 1))
        if len(waves[-1]) >= room:
            waves.append([])
        waves[-1].append(key)

    def keep(key: str, own: dict[str, Any]) -> None:
        figures["ways"][key.removeprefix(f"{name}, ")] = own
        figures["ratios"] = ratios(figures["ways"])
        part.save()

    for wave in filter(None, waves):
        programs = {f"{name}, {key}": _program(part, model, ways[key]) for key in wave}
        time_in_turns(part, programs, TURNS, keep)


def _why_not(part: Part, way: Way) -> str:
    facts = part.machine.facts
    if way.kind == "pytorch" and part.machine.no_peer:
        return part.machine.no_peer
    if way.needs_nvidia and "cuda" not in facts["runtime"] and not part.tiny:
        return "it needs an NVIDIA GPU"
    if way.settings == BFLOAT16 and not facts["has_bfloat16"]:
        return "the device has no bfloat16"
    return ""


def ratios(ways: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Of each way of training in jaxmt: to PyTorch's faster way, and to jaxmt's default."""
    known = {k: x["overall_tokens_per_second"] for k, x in ways.items() if "tokens_per_second" in x}
    ours = {key: speed for key, speed in known.items() if not key.startswith("pytorch")}
    others = {
        "to_pytorch": max((known[key] for key in known.keys() - ours.keys()), default=None),
        "to_auto": ours.get("auto"),
    }
    return {
        name: {key: speed / other for key, speed in ours.items()}
        for name, other in others.items()
        if other
    }


def _program(part: Part, model: Model, way: Way) -> Program:
    overrides = model.workload.overrides | way.settings
    workload = dataclasses.replace(model.workload, overrides=overrides)
    if way.kind == "pytorch":
        peer = PyTorch(workload, part.given.torch, part.machine.platform == "gpu")
        return Program(
            peer.training(ENDLESS), 2, describe=lambda x: {"losses": [float(y[2]) for y in x]}
        )

    settings = flatten(workload.config) | model.workload.data_settings | {"train.evaluate": False}
    xla_flags = f"{os.environ.get('XLA_FLAGS', '')} {way.xla_flags}".strip()

    def command(*job: Any) -> Any:
        line = "-m", "experiments.accelerator.programs", json.dumps(job, default=str)
        return part.python(*line, XLA_FLAGS=xla_flags)

    if way.kind == "translation":
        job = "translate", settings | model.to_translate, workload.folder(), SENTENCES
        report = r"^(\d+) sentences, (\d+) words, (\S+) seconds"
        turns = Training(command(*job), report, lambda line: int(line[1]))
        return Program(turns, 1, "sentences", lambda x: _of_search(workload, x))

    runs = [RunFolder(workload.folder()) for _ in range(way.seeds)]
    settings |= {"train.steps": ENDLESS, "train.checkpoint_every": ENDLESS}
    settings["train.log_every"] = workload.updates

    def logged(run: RunFolder, line: re.Match) -> dict[str, Any]:
        return run.metrics()[int(line[1]) // workload.updates - 1]

    def describe(lines: list[re.Match]) -> dict[str, Any]:
        losses = [logged(runs[0], line)["loss"] for line in lines]
        return {"products": runs[0].read_manifest().products, "losses": losses}

    turns = Training(
        command("train", settings, [run.path for run in runs]),
        rf"^(?:Seed {way.seeds}: )?Step (\d+) of",
        lambda line: sum(logged(run, line)["target_tokens"] for run in runs),
    )
    return Program(turns, WARM_UP_TURNS, describe=describe)


def _of_search(workload: Workload, lines: list[re.Match]) -> dict[str, Any]:
    sentences, words, seconds = map(float, lines[0].groups())
    return {
        "beam_size": workload.config.decode.beam_size,
        "sentences": int(sentences),
        "words_per_translation": words / sentences,
        "first_seconds_with_compiling": seconds,
    }
