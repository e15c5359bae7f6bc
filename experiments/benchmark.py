"""Training speed on the w1 workload: jaxmt and OpenNMT-py 3.5.1 in turns, on this machine's CPU.

    python experiments/benchmark.py --opennmt=VENV

VENV is a virtual environment with OpenNMT-py; docs/performance.md says how to make one. Both
programs use every core. Speed is target tokens (end markers included, padding not) per second
of wall time, over the updates that follow the warm-up.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ml_collections import ConfigDict

from jaxmt.config.config_files import load_experiment
from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation_data import TranslationData

INTERVAL = 50  # updates per line of either log; the first interval is the warm-up

Interval = tuple[float, float]  # target tokens, and tokens per second


def run(command: list[str]) -> str:
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=on_cpu, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def time_jaxmt(folder: Path, steps: int) -> list[Interval]:
    settings = {"steps": steps, "log_every": INTERVAL, "evaluate": False, "checkpoint_every": steps}
    flags = [f"--config.train.{key}={value}" for key, value in settings.items()]
    run(
        [sys.executable, "-m", "jaxmt", "train", "--config=luong:w1", f"--workdir={folder}", *flags]
    )
    lines = RunFolder(folder).metrics()
    return [(line["target_tokens"], line["target_tokens_per_second"]) for line in lines]


def time_opennmt(environment: Path, options: Path) -> list[Interval]:
    log = run(
        [str(environment / "bin" / "python"), "-m", "onmt.bin.train", "-config", str(options)]
    )
    # "bsz: source/target/sentences" per batch, then "source/target tok/s"
    found = re.findall(r"bsz: *\d+/ *(\d+)/ *\d+; *\d+/ *(\d+) tok/s", log)
    return [(int(tokens) * INTERVAL, float(speed)) for tokens, speed in found]


def write_opennmt_options(folder: Path, config: ConfigDict, steps: int) -> Path:
    """The same sentences, vocabularies, model and optimiser. One bucket holds the whole corpus,
    which gives OpenNMT-py batches with the least padding."""
    data = TranslationData.load(config)
    texts = zip(*data.pairs, strict=True)
    for side, lines, words in zip(
        ("src", "tgt"), texts, data.learn_tokenizers(config), strict=True
    ):
        (folder / side).write_text("".join(" ".join(x.split()) + "\n" for x in lines), "utf-8")
        (folder / f"{side}.vocab").write_text("".join(f"{w}\t1\n" for w in words.words), "utf-8")
    model, train = config.model, config.train
    options = {
        "data": {"corpus_1": {"path_src": f"{folder}/src", "path_tgt": f"{folder}/tgt"}},
        "src_vocab": f"{folder}/src.vocab",
        "tgt_vocab": f"{folder}/tgt.vocab",
        "save_model": f"{folder}/model",
        "encoder_type": "rnn",
        "decoder_type": "rnn",
        "rnn_type": "LSTM",
        "layers": model.num_layers,
        "hidden_size": model.hidden_size,
        "word_vec_size": model.embed_size,
        "global_attention": model.attention.score,
        "input_feed": int(model.input_feeding),
        "dropout": [model.dropout],
        "optim": train.optimizer,
        "learning_rate": train.learning_rate,
        "max_grad_norm": train.clip_norm,
        "normalization": "tokens",
        "batch_type": "sents",
        "batch_size": train.batch_size,
        "bucket_size": len(data.pairs),
        "num_workers": 0,
        "train_steps": steps,
        "report_every": INTERVAL,
        "seed": config.seed,
    }
    path = folder / "opennmt.yaml"
    path.write_text(json.dumps(options))
    return path


def steady_speed(intervals: list[Interval]) -> float:
    tokens, speeds = zip(*intervals[1:], strict=True)
    return statistics.harmonic_mean(speeds, weights=tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opennmt", type=Path, required=True, metavar="VENV")
    parser.add_argument("--rounds", type=int, default=1, help="turns that each program takes")
    parser.add_argument("--intervals", type=int, default=2, help=f"of {INTERVAL} timed updates")
    arguments = parser.parse_args()
    steps = INTERVAL * (1 + arguments.intervals)

    speeds: dict[str, list[float]] = {"jaxmt": [], "opennmt": []}
    with tempfile.TemporaryDirectory() as scratch:
        options = write_opennmt_options(Path(scratch), load_experiment("luong:w1").config, steps)
        for turn in range(arguments.rounds):
            speeds["opennmt"].append(steady_speed(time_opennmt(arguments.opennmt, options)))
            speeds["jaxmt"].append(steady_speed(time_jaxmt(Path(scratch, f"run{turn}"), steps)))
    result = {
        "workload": "luong:w1",
        "machine": f"{os.cpu_count()} {platform.machine()} cores",
        "warm_up_updates": INTERVAL,
        "timed_updates": steps - INTERVAL,
        "target_tokens_per_second": speeds,
        "ratio": statistics.median(speeds["jaxmt"]) / statistics.median(speeds["opennmt"]),
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
