import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import network_of

WORDS = ["cats", "dogs", "drink", "eat", "milk", "fish", "see", "the", "red", "big"]

# A plain model of words that keeps every pair, so that tests can count batches and words.
TINY = {
    "sweep.seeds": (1,),
    "data.holdout": 0,
    "data.keep_overlap": True,
    "model.bidirectional": False,
    "model.tie_embeddings": "none",
    "train.epochs": 10,
    "train.schedule": "constant",
    "train.warmup_steps": 0,
    "train.label_smoothing": 0.0,
    "decode.length_penalty": 0.0,
    "decode.bleu_tokenize": "none",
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


@contextlib.contextmanager
def started(*arguments, cpu_devices=None, text=True, prelude=""):
    """`jaxmt` in a process group of its own, as a terminal starts it. It ends with the block."""
    environment = dict(os.environ)
    if cpu_devices:
        environment["JAX_PLATFORMS"] = "cpu"
        environment["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={cpu_devices}"
    # Tests that run in the background would pass on a SIGINT that is ignored.
    launch = "import signal as s, runpy; s.signal(s.SIGINT, s.default_int_handler); "
    launch += prelude + "runpy.run_module('jaxmt', run_name='__main__')"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    line = [sys.executable, "-c", launch, *map(str, arguments)]
    with subprocess.Popen(line, env=environment, text=text, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def command(*arguments, stdin=b"", cpu_devices=None):
    """Runs `jaxmt` to a successful end."""
    with started(*arguments, cpu_devices=cpu_devices, text=False) as process:
        output, errors = process.communicate(stdin)
    assert process.returncode == 0, errors.decode()
    return output.decode(), errors.decode()


def wait_until(condition, *processes):
    deadline = time.monotonic() + 300
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def newstest():
    folder = Path(os.environ.get("JAXMT_DATA_DIR", ""), "newstest")
    if not (os.environ.get("JAXMT_DATA_DIR") and folder.is_dir()):
        pytest.skip("needs WMT's newstest2013 and 2014 in $JAXMT_DATA_DIR/newstest")
    return folder


def read_json(path):
    return json.loads(path.read_bytes())


def logged(folder, key):
    return {line["step"]: line[key] for line in RunFolder(folder).metrics() if key in line}


def flat_weights(folder, which="latest"):
    run = RunFolder(folder)
    shapes = network_of(run.config(), run.tokenizers()).weight_shapes
    weights = run.checkpoints.restore(run.checkpoints.find(which), "weights", shapes)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(weights)])


def sacrebleu(hypotheses, reference, *options):
    """The score and the signature that the `sacrebleu` command gives for two files."""
    line = [sys.executable, "-m", "sacrebleu", reference, "-i", hypotheses, "-w", "6", *options]
    found = json.loads(subprocess.check_output([*line, "--force", "-f", "json"]))
    return found["score"], found["signature"]
