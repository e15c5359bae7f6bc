import json
import os
import random
import subprocess
import sys

import jax
import numpy as np

from jaxmt.runs.run_folder import RunFolder
from jaxmt.tasks.translation import TranslationTask

WORDS = ["cats", "dogs", "drink", "eat", "milk", "fish", "see", "the", "red", "big"]

TINY = {
    "data.min_count": 2,
    "model.hidden_size": 32,
    "model.embed_size": 16,
    "model.num_layers": 1,
    "model.dropout": 0.1,
    "model.attention.scale": True,
    "train.batch_size": 8,
    "train.learning_rate": 0.01,
    "train.shapes": 1,
    "train.dev_beam_size": 0,
    "train.devices": 1,
    "decode.beam_size": 4,
}


def write_corpus(folder, pairs=203):
    """The target is the source in capitals. A name, seen once, stays as it is.

    203 training pairs make 26 batches of 8, one of them with 3. Dev and test never change.
    """
    rng = random.Random(0)
    settings = {}
    for split, count in ("dev", 9), ("test", 9), ("train", pairs):
        lines = [rng.sample(WORDS, rng.randint(1, 6)) for _ in range(count)]
        for number, line in enumerate(lines):
            if number % 3 == 0:
                line[rng.randrange(len(line))] = f"{split.title()}{number}"
        capitals = [[word.upper() if word in WORDS else word for word in line] for line in lines]
        write_pair(folder / split, map(" ".join, lines), map(" ".join, capitals))
        settings[f"data.{split}"] = str(folder / split)
    return settings


def write_pair(prefix, sources, targets):
    for language, lines in ("en", sources), ("de", targets):
        prefix.with_suffix(f".{language}").write_bytes("".join(f"{x}\n" for x in lines).encode())
    return str(prefix)


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def plain_config(folder):
    """A config file that changes no default."""
    path = folder / "plain.py"
    path.write_text("import jaxmt\ndef get_config(): return jaxmt.default_config()\n")
    return f"--config={path}"


def command(*arguments, stdin=b"", cpu_devices=None):
    """Runs `jaxmt` in a process of its own."""
    environment = dict(os.environ)
    if cpu_devices:
        environment["JAX_PLATFORMS"] = "cpu"
        environment["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={cpu_devices}"
    done = subprocess.run(
        [sys.executable, "-m", "jaxmt", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=environment,
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def read_json(path):
    return json.loads(path.read_bytes())


def logged(folder, key):
    return {line["step"]: line[key] for line in RunFolder(folder).metrics() if key in line}


def flat_weights(folder, which="latest"):
    run = RunFolder(folder)
    shapes = TranslationTask(run.config(), run.tokenizers()).weight_shapes
    weights = run.checkpoints.restore(run.checkpoints.find(which), "weights", shapes)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(weights)])
