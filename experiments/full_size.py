"""Check that Luong et al.'s 4 × 1000 model trains, resumes and translates, without WMT14.

The corpus is synthetic: random words, just enough of them to fill both vocabularies. Run it in a
checkout: python -m experiments.full_size --output experiments/results/full_size.json
"""

import argparse
import random
import resource
import tempfile
from pathlib import Path

import jaxmt
from experiments.common import print_and_store
from jaxmt.runtime import files, process
from jaxmt.store.run_folder import RunFolder

WORDS, LENGTH = 50_000, 10


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.full_size", description=__doc__)
    parser.add_argument("--steps", type=int, default=3, help="updates, the last one after resuming")
    parser.add_argument("--output", type=Path, metavar="JSON")
    given = parser.parse_args()
    process.set_up()
    with tempfile.TemporaryDirectory() as scratch:
        for language in "en", "de":
            words = [f"{language}{n}" for n in random.Random(language).sample(range(WORDS), WORDS)]
            lines = (" ".join(words[i : i + LENGTH]) + "\n" for i in range(0, WORDS, LENGTH))
            files.write_text(Path(scratch, f"train.{language}"), "".join(lines))
        run = RunFolder(f"{scratch}/run")
        settings: dict[str, object] = {"data.train": f"{scratch}/train", "train.log_every": 1}
        settings |= {"model.attention.window": "local_p"}
        for steps in given.steps - 1, given.steps:
            result = jaxmt.train("luong:wmt14", run.path, settings | {"train.steps": steps})
        (translation,) = jaxmt.load(run.path).nbest(["en1 en2 en3."], 1, beam=2)[0]
        report = {
            "synthetic": True,
            "devices": run.read_manifest().devices,
            "status": result["status"],
            "parameters": result["parameters"],
            "losses": [line["loss"] for line in run.metrics()],
            "translation_log_prob": translation.log_prob,
            "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        }
    print_and_store(report, given.output)


if __name__ == "__main__":
    main()
