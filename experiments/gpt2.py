"""Check jaxmt's GPT-2 against the transformers library.

python -m experiments.gpt2 --run=RUN --torch=PYTHON --text=ptb.valid.txt

RUN is a run of `lm:gpt2`, and PYTHON has torch and transformers installed.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.common import print_and_store
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.evaluators import RestoredModel
from jaxmt.tasks.language.engine import StreamEngine
from jaxmt.tasks.load import task_at
from jaxmt.text.lines import Text
from jaxmt.text.pretokenize import undo_treebank_splits
from jaxmt.text.tokenizers.pretrained import LINE_BREAK
from jaxmt.text.tokenizers.words import EOS

PEER = """
import json, sys, numpy, torch, transformers
name, text, output = json.load(sys.stdin)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
ids = tokenizer(text, return_tensors="pt").input_ids
with torch.no_grad():
    logits = transformers.AutoModelForCausalLM.from_pretrained(name).eval()(ids[:, :-1]).logits
pieces = tokenizer.convert_ids_to_tokens(list(range(logits.shape[-1])))
numpy.savez(output, log_probs=logits[0].log_softmax(-1).numpy(), pieces=pieces, ids=ids[0].numpy())
print(transformers.__version__)
"""


def compare(restored: RestoredModel, lines: list[str], python: Path) -> dict[str, Any]:
    """Return the largest difference between the two libraries' log-probabilities, over every
    position of these lines and every subword. Also say whether both tokenise the lines alike."""
    assert isinstance(restored.evaluator.engine, StreamEngine)
    network, stream = restored.evaluator.engine.network, restored.evaluator.engine.stream(lines)
    previous = stream.take(stream.rows(1), 0, len(stream))[0]

    def log_probs(weights: Any) -> Any:
        model = network.model(weights)
        return model.log_probs(model((), jnp.asarray(previous))[1])[0]

    text = "".join(f"\n{undo_treebank_splits(' '.join(line.split()))}" for line in lines) + "\n"
    with tempfile.TemporaryDirectory() as scratch:
        job = json.dumps([network.config.model.pretrained, text, f"{scratch}/peer.npz"])
        version = subprocess.check_output([python, "-I", "-c", PEER], input=job, text=True)
        theirs = dict(np.load(f"{scratch}/peer.npz"))
    numbers = {subword: n for n, subword in enumerate(network.tokenizers[1].names())} | {
        LINE_BREAK: EOS
    }
    columns = np.array([numbers[subword] for subword in theirs["pieces"]])
    ours = np.asarray(jax.jit(log_probs)(restored.weights))[:, columns]
    return {
        "transformers": version.strip(),
        "positions": len(stream),
        "same_tokens": columns[theirs["ids"][1:]].tolist() == stream.ids.tolist(),
        "largest_difference": float(abs(ours - theirs["log_probs"]).max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.gpt2", description=__doc__)
    for name in "run", "torch", "text":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--lines", type=int, default=20, help="how many lines of the text to use")
    parser.add_argument("--output", type=Path, metavar="JSON")
    given = parser.parse_args()
    lines = list(itertools.islice(Text.file(given.text), given.lines))
    task = task_at(given.run)
    result = compare(task.evaluator.restore(task.config, RunFolder(given.run)), lines, given.torch)
    print_and_store(result, given.output)


if __name__ == "__main__":
    main()
