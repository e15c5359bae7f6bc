"""Check that the recipe of `luong:wmt14` learns, at width 128 on Multi30k.

It trains one model with attention and one without. The optimiser, initialisation, depth, dropout,
loss, attention scores and schedule are the paper's.

Run it in a checkout: python -m experiments.recipe --output experiments/results/recipe.json
"""

import argparse
from pathlib import Path
from typing import Any

import jaxmt
from experiments.benchmark.kernels import machine
from experiments.common import add_set_option, changed_settings
from experiments.curves import curves
from jaxmt.runtime import files, process
from jaxmt.store.run_folder import RunFolder

CONFIG = "luong:wmt14"
SMALL = {"data.corpus": "multi30k", "data.tokenize": "none", "data.vocab_size": 4000}
SMALL |= {"model.hidden_size": 128, "model.embed_size": 128}
SMALL |= {"train.shapes": 2, "train.checkpoint_every": 0, "train.log_every": 50}
WINDOWS = {"global-general": "global", "no-attention": "none"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.recipe", description=__doc__)
    parser.add_argument("--output", type=Path, metavar="JSON", required=True)
    parser.add_argument(
        "--workdir",
        type=Path,
        default="runs/recipe",
        help="the folder for the runs, which resume there",
    )
    parser.add_argument("--only", nargs="+", choices=WINDOWS, default=WINDOWS)
    add_set_option(parser)
    given = parser.parse_args()
    process.set_up()
    runs: dict[str, Any] = {}
    for name in given.only:
        settings = SMALL | {"model.attention.window": WINDOWS[name]} | changed_settings(given)
        run = RunFolder(given.workdir / name)
        result = jaxmt.train(CONFIG, run.path, settings)
        test = {key: result.get("test", {}).get(key) for key in ("perplexity", "bleu", "signature")}
        runs[name] = {"test": test, **curves(run, CONFIG)}
        files.write_json(given.output, {"config": CONFIG, **machine(), "runs": runs})


if __name__ == "__main__":
    main()
