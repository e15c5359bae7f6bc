"""Part 1: the speed of training against PyTorch, of translating, and of alternative kernels."""

import dataclasses
import enum
import json
import os
import re
from typing import Any, NamedTuple

import numpy as np

from experiments.accelerator.part import Part
from experiments.accelerator.turns import Program, time_in_turns
from experiments.benchmark.peers import PyTorch
from experiments.benchmark.processes import Command, Figures, TimedCommand
from experiments.benchmark.workload import WARM_UP_TURNS, Workload
from jaxmt.config.merging import flatten
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder

TURNS, SEEDS, SENTENCES = 3, 3, 2000
ENDLESS = 10**8  # so many updates that a program runs until it is killed
GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE"
UNROLLED_GRAPHS = f"{GRAPHS} --xla_gpu_command_buffer_unroll_loops=true"
BFLOAT16 = {"train.precision": "bfloat16"}
TINY = {"data.corpus": "toy", "model.hidden_size": 8, "model.embed_size": 8, "model.num_layers": 1}
TINY |= {"train.shapes": 1, "train.batch_size": 64}


class Kind(enum.Enum):
    TRAINING = enum.auto()
    PYTORCH_TRAINING = enum.auto()
    TRANSLATION = enum.auto()


class Way(NamedTuple):
    """One way of running a model, whose speed is stored under "ways"."""

    kind: Kind
    settings: dict[str, Any] = {}
    seeds: int = 1
    xla_flags: str = ""
    needs_nvidia: bool = False


# These are timed on both models before any of the CANDIDATES, in case time is short.
WAYS = {
    "auto": Way(Kind.TRAINING),
    "pytorch-auto": Way(Kind.PYTORCH_TRAINING),
    "bfloat16": Way(Kind.TRAINING, BFLOAT16),
    "pytorch-bfloat16": Way(Kind.PYTORCH_TRAINING, BFLOAT16),
    "auto-together": Way(Kind.TRAINING, seeds=SEEDS),
    "bfloat16-together": Way(Kind.TRAINING, BFLOAT16, SEEDS),
    "translation": Way(Kind.TRANSLATION),
}
# Settings and XLA flags that might be faster than the defaults, or whose cost is of interest.
CANDIDATES = {
    "cuda_graphs": Way(Kind.TRAINING, xla_flags=GRAPHS, needs_nvidia=True),
    "cuda_graphs-unrolled": Way(Kind.TRAINING, xla_flags=UNROLLED_GRAPHS, needs_nvidia=True),
    "cublas": Way(Kind.TRAINING, xla_flags="--xla_gpu_enable_triton_gemm=false", needs_nvidia=True),
    "cudnn_lstm": Way(Kind.TRAINING, {"train.cudnn_lstm": True}, needs_nvidia=True),
    "unroll-1": Way(Kind.TRAINING, {"train.unroll": 1}),
    "unroll-1-cuda_graphs-unrolled": Way(
        Kind.TRAINING, {"train.unroll": 1}, xla_flags=UNROLLED_GRAPHS, needs_nvidia=True
    ),
    "deterministic": Way(Kind.TRAINING, {"train.deterministic": True}, needs_nvidia=True),
}
# Under --tiny, the first model is run in every way, and the second only in these.
TINY_WAYS = "auto", "pytorch-auto"


class Model(NamedTuple):
    """A model whose speed is measured."""

    workload: Workload
    gigabytes: float  # device memory for one seed, with a margin
    to_translate: dict[str, Any]  # further settings for timing its translation


def measure(part: Part) -> None:
    """Run part 1: time every way of running each of the two models."""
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
            _time_ways(
                part, name, model, {k: x for k, x in ways.items() if k in TINY_WAYS or not brief}
            )


def _w1(part: Part) -> Model:
    """Return the model of the CPU benchmark, which trains on Multi30k."""
    overrides, updates = (TINY, 5) if part.tiny else ({}, 100)
    workload = Workload("luong:w1", overrides, part.scratch, updates, TURNS)
    return Model(workload, 3, {"train.steps": 10} if part.tiny else {"train.epochs": 3})


def _full_size(part: Part) -> Model:
    """Write a corpus of random words, and return Luong et al.'s 4 × 1000 model for it.

    The sentences have WMT14's mean length. Their lengths vary as much as within one of the recipe's
    eight batch shapes, so only one shape is compiled. The model learns nothing, so its search never
    ends early, and is stopped at the source's length.
    """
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
    # The programs' losses are compared. At the paper's learning rate, rounding alone would soon
    # make them differ.
    overrides |= {"train.learning_rate": 0.01, **(TINY if part.tiny else {})}
    workload = Workload("luong:wmt14", overrides, part.scratch, 5 if part.tiny else 15, TURNS)
    limit = {"decode.max_length_ratio": 1, "decode.max_length_extra": 1}
    return Model(workload, 7, {"train.steps": 1, **limit})


def _describe(workload: Workload) -> Figures:
    """Return a model's figures before anything is timed."""
    return {
        "config": workload.name,
        "synthetic": workload.config.data.corpus != "multi30k",
        "updates_per_turn": workload.updates,
        "mflop_per_target_token": workload.flops_per_target_token() / 1e6,
        "ways": {},
    }


def _time_ways(part: Part, name: str, model: Model, ways: dict[str, Way]) -> None:
    """Time the model in each of these ways, in groups that fit on the device together, and store
    the results under its `name` in the part's figures."""
    figures = part.figures[name]
    groups: list[list[str]] = [[]]
    for key, way in ways.items():
        reason = _why_unmeasurable(part, way)
        figures["ways"][key] = {"unmeasured": reason or "it failed, or the time ran out"}
        if reason:
            continue
        seeds = way.seeds + sum(ways[other].seeds for other in groups[-1])
        capacity = part.processes_that_fit(model.gigabytes * seeds / (len(groups[-1]) + 1))
        if len(groups[-1]) >= capacity:
            groups.append([])
        groups[-1].append(key)

    def record(key: str, measured: Figures) -> None:
        figures["ways"][key.removeprefix(f"{name}, ")] = measured
        figures["ratios"] = ratios(figures["ways"])
        part.save()

    for group in filter(None, groups):
        programs = {f"{name}, {key}": _program(part, model, ways[key]) for key in group}
        time_in_turns(part, programs, TURNS, record)


def _why_unmeasurable(part: Part, way: Way) -> str:
    """Return why this machine cannot run a model in this way, or an empty string if it can."""
    if way.kind is Kind.PYTORCH_TRAINING and part.machine.why_no_pytorch:
        return part.machine.why_no_pytorch
    if way.needs_nvidia and not part.machine.is_nvidia and not part.tiny:
        return "it needs an NVIDIA GPU"
    if way.settings == BFLOAT16 and not part.machine.has_bfloat16:
        return "the device has no bfloat16"
    return ""


def ratios(ways: Figures) -> dict[str, dict[str, float]]:
    """Return the speed of each way of training in jaxmt, divided by that of PyTorch's faster way
    and by that of jaxmt's default."""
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
    """Return the program that runs the model in this way."""
    overrides = model.workload.overrides | way.settings
    workload = dataclasses.replace(model.workload, overrides=overrides)
    if way.kind is Kind.PYTORCH_TRAINING:
        peer = PyTorch(workload, part.given.torch, part.machine.platform == "gpu")
        return Program(
            peer.training(ENDLESS),
            warm_up=2,
            describe=lambda lines: {"losses": [float(line[2]) for line in lines]},
        )

    settings = flatten(workload.config) | model.workload.data_settings | {"train.evaluate": False}
    xla_flags = f"{os.environ.get('XLA_FLAGS', '')} {way.xla_flags}".strip()

    def command(*job: Any) -> Command:
        line = "-m", "experiments.accelerator.programs", json.dumps(job, default=str)
        return part.python(*line, XLA_FLAGS=xla_flags)

    if way.kind is Kind.TRANSLATION:
        job = "translate", settings | model.to_translate, workload.new_folder(), SENTENCES
        report = r"^(\d+) sentences, (\d+) words, (\S+) seconds"
        turns = TimedCommand(command(*job), report, lambda line: int(line[1]))
        return Program(turns, 1, "sentences", lambda lines: _translation_figures(workload, lines))

    runs = [RunFolder(workload.new_folder()) for _ in range(way.seeds)]
    settings |= {"train.steps": ENDLESS, "train.checkpoint_every": ENDLESS}
    settings["train.log_every"] = workload.updates

    def logged(run: RunFolder, line: re.Match) -> Figures:
        """Return the entry of metrics.jsonl for the step that a line of progress names."""
        return run.metrics()[int(line[1]) // workload.updates - 1]

    def describe(lines: list[re.Match]) -> Figures:
        losses = [logged(runs[0], line)["loss"] for line in lines]
        return {"products": runs[0].read_manifest().products, "losses": losses}

    turns = TimedCommand(
        command("train", settings, [run.path for run in runs]),
        rf"^(?:Seed {way.seeds}: )?Step (\d+) of",
        lambda line: sum(logged(run, line)["target_tokens"] for run in runs),
    )
    return Program(turns, WARM_UP_TURNS, describe=describe)


def _translation_figures(workload: Workload, lines: list[re.Match]) -> Figures:
    """Return the size of the translation job, and the time of its first round."""
    sentences, words, seconds = map(float, lines[0].groups())
    return {
        "beam_size": workload.config.decode.beam_size,
        "sentences": int(sentences),
        "words_per_translation": words / sentences,
        "first_seconds_with_compiling": seconds,
    }
