"""What a stored folder gives. The release's answers and today's come from these same calls."""

import dataclasses
import json

import numpy as np

import jaxmt
from tests.release import surface

FOLDERS = surface.HERE / "folders"
DATA = "/data"  # where the release found its input files
PLUGIN = surface.HERE / "own_parts.py"
UPDATES = 4


def moved(value, data):
    """Return `value` with the release's input files in the folder `data`."""
    if isinstance(value, dict):
        return {key: moved(each, data) for key, each in value.items()}
    if isinstance(value, list):
        return [moved(each, data) for each in value]
    is_input = isinstance(value, str) and value.startswith(f"{DATA}/")
    return str(data / value.removeprefix(f"{DATA}/")) if is_input else value


def plugin(case):
    uses_one = any(str(value).startswith("plugin:") for value in case["overrides"].values())
    return {"plugin": str(PLUGIN)} if uses_one else {}


def weights(folder):
    """Return each parameter's shape and norm."""
    arrays = jaxmt.inspect(folder).weights()
    return {name: [list(x.shape), float(np.linalg.norm(x))] for name, x in arrays.items()}


def scores(model, case):
    texts = [case[side] for side in ("sources", "targets") if side in case]
    return dataclasses.asdict(model.score(*texts))


def written(model, case):
    """Return the text and figures of each line's best translation, or of a sampled ending."""
    if "sources" in case:
        lists = model.nbest(case["sources"], 1)
    else:
        prompts = [" ".join(line.split()[:2]) for line in case["targets"]]
        lists = model.sample(prompts, seed=5, max_length=8)
    return [dataclasses.asdict(hypotheses[0]) for hypotheses in lists]


def insides(translator, case):
    trace = translator.trace(case["sources"][:1], case["targets"][:1])[0]
    arrays = {key: getattr(trace, key).tolist() for key in ("log_probs", "attention", "centres")}
    vectors = translator.sentence_vectors(case["sources"][:2]).tolist()
    return {"source": trace.source, "target": trace.target, **arrays, "vectors": vectors}


def updates(folder, after):
    lines = map(json.loads, (folder / "metrics.jsonl").read_bytes().splitlines())
    kept = "step", "epoch", "learning_rate", "loss", "gradient_norm", "target_tokens"
    return [{key: x[key] for key in kept} for x in lines if "loss" in x and x["step"] > after]


def train(case, folder, changes):
    overrides = case["overrides"] | plugin(case) | {"train.log_every": 1} | changes
    return jaxmt.train(case["config"], folder, overrides)


def resumed(case, folder):
    """Return the next few updates, and the perplexities that they lead to."""
    steps = case["overrides"]["train.steps"]
    result = train(case, folder, {"train.steps": steps + UPDATES})
    perplexities = {split: result[split]["perplexity"] for split in ("dev", "test")}
    return {"status": result["status"], "updates": updates(folder, steps), **perplexities}


def begun(case, folder):
    """Return the first few updates from the seed."""
    train(case, folder, {"train.steps": UPDATES, "train.evaluate": False})
    return updates(folder, 0)


def recounted(case, folder):
    result = train(case, folder, {})
    return {split: result[split]["perplexity"] for split in ("dev", "test")}


def arpa(folder):
    """Return the lines of a count-based model's ARPA file, as words and numbers."""

    def field(text):
        try:
            return float(text)
        except ValueError:
            return text

    return [list(map(field, line.split())) for line in surface.command("arpa", folder).splitlines()]
